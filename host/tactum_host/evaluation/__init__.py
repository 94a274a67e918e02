"""Metrics of how well a library recognizes labelled recordings.

A segment is a maximal run of samples with one label.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats, Integers
from tactum.errors import UserError
from tactum.recognition.library import UNKNOWN, Library
from tactum.recognition.recognizer import Recognizer
from tactum.recognition.stream import NO_SCORE
from tactum.recording import Recording
from tactum.recording.channels import normalize_name

UNLABELED = -1
_MIN_CONFUSED_FRACTION = 0.05  # Of a gesture's samples.
_MIN_DEMONSTRATIONS = 3  # Of only two demonstrations, neither can be the outlier.
_OUTLIER_DEVIATIONS, _OUTLIER_RECALL_GAP = 3.0, 0.5
_MAD_TO_STANDARD_DEVIATION = 1.4826
_MIN_DEVIATION_NATS = 1.0


@dataclass(frozen=True, eq=False)
class Trial:
    """The labels and decisions of one recording. Each array has shape (samples,).

    Class indices count the library's gestures, then "unknown", then the labels that are not in the
    library.

    Attributes:
        labels: The true class index, or UNLABELED.
        decisions: The recognized class index.
        label_nats: The log-likelihood under the best state of the labelled gesture.
    """

    source: str
    times_s: Floats
    labels: Integers
    decisions: Integers
    label_nats: Floats


@dataclass(frozen=True)
class ConfusedPair:
    """A label that is often recognized as another gesture. The field names are JSON keys.

    Attributes:
        gesture: The label.
        taken_for: The wrong decision.
        share: The fraction of the label's samples that get that decision.
    """

    gesture: str
    taken_for: str
    share: float


@dataclass(frozen=True)
class DemonstrationFit:
    """One gesture in one recording, compared with the same gesture in the other recordings.

    The field names are JSON keys.

    Attributes:
        oddness: How far its median log-likelihood is below that of the median demonstration, in
            robust standard deviations.
        is_odd: Whether its oddness or its recall makes it an outlier.
    """

    source: str
    gesture: str
    recall: float
    oddness: float
    is_odd: bool


@dataclass(frozen=True)
class Evaluation:
    """Recognition metrics over a set of recordings. The field names are JSON keys.

    Attributes:
        samples: The number of labelled samples.
        accuracy: The fraction of those with a correct decision. "unknown" is correct only where it
            is the label.
        unknown_share: The fraction of those that are decided as "unknown".
        confusion: Sample counts by label, then by decision.
        recall: The fraction of each label's samples with a correct decision.
        confused: The confused pairs, largest fraction first.
        demonstrations: The outliers and then the others, each by descending oddness.
        stretches: The number of labelled segments.
        missed_stretches: The number of those with no correct decision.
        median_delay_s: The median time from a segment's start to its first correct decision, or
            None if all segments were missed. `max_delay_s` is the maximum.
        false_switches: The number of changes of decision to a wrong gesture.
        false_switches_per_minute: Their rate over the labelled time, or None if that is zero.
        unlabelled_samples: The number of samples that were replayed but have no label.
        untaught_labels: The labels that are not in the library, for which no decision is correct.
    """

    samples: int
    accuracy: float
    unknown_share: float
    confusion: dict[str, dict[str, int]]
    recall: dict[str, float]
    confused: tuple[ConfusedPair, ...]
    demonstrations: tuple[DemonstrationFit, ...]
    stretches: int
    missed_stretches: int
    median_delay_s: float | None
    max_delay_s: float | None
    false_switches: int
    false_switches_per_minute: float | None
    unlabelled_samples: int
    untaught_labels: tuple[str, ...]


def find_run_starts(values: NDArray[np.generic]) -> Integers:
    """Return the index at which each run of equal elements in the 1-D `values` starts."""
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])


def find_label_runs(recording: Recording) -> tuple[list[str], Integers]:
    """Return each segment's label and sample count. Raise `UserError` if there are no labels."""
    if recording.labels is None:
        raise UserError(
            f"{recording.source}: the recording has no labels.",
            hint="Label each sample with its gesture.",
        )
    labels = np.asarray(recording.labels)
    starts = find_run_starts(labels)
    return list(map(str, labels[starts])), np.diff(starts, append=len(labels))


def compute_segment_delays_s(times_s: Floats, labels: Integers, decisions: Integers) -> Floats:
    """Return the time from each labelled segment's start to its first correct decision.

    The delay is NaN if the segment has none. All arguments have shape (samples,).
    """
    starts = find_run_starts(labels)
    correct_indices = np.r_[np.flatnonzero(decisions == labels), len(labels)]
    first_correct = correct_indices[np.searchsorted(correct_indices, starts)]
    delays_s = times_s[np.minimum(first_correct, len(labels) - 1)] - times_s[starts]
    delays_s[first_correct >= np.r_[starts[1:], len(labels)]] = np.nan
    return np.asarray(delays_s[labels[starts] != UNLABELED])


def count_false_switches(labels: Integers, decisions: Integers, unknown: int = UNLABELED) -> int:
    """Count the changes of decision to a wrong gesture at labelled samples.

    A change to the class index `unknown` starts no action, and so is not counted.
    """
    changes = find_run_starts(decisions)[1:]
    label, decision = labels[changes], decisions[changes]
    return int(((decision != label) & (decision != unknown) & (label != UNLABELED)).sum())


def _estimate_deviation(values: Floats) -> float:
    """Return a robust standard deviation of `values`, from their median absolute deviation."""
    return float(_MAD_TO_STANDARD_DEVIATION * np.median(np.abs(values - np.median(values))))


def _compare_demonstrations(
    trials: Sequence[Trial], gesture: int, name: str
) -> Iterator[DemonstrationFit]:
    """Yield the recall and outlier score of gesture index `gesture` in each trial containing it.

    A trial is one recording's labels and decisions. The score is how far its log-likelihood is
    below the other trials', in robust standard deviations. Yields nothing for fewer than
    _MIN_DEMONSTRATIONS such trials. All statistics are medians, so that an outlier does not shift
    the reference.
    """
    trials = [trial for trial in trials if (trial.labels == gesture).any()]
    if len(trials) < _MIN_DEMONSTRATIONS:
        return
    nats = [trial.label_nats[trial.labels == gesture] for trial in trials]
    recalls = [
        float(np.mean(trial.decisions[trial.labels == gesture] == gesture)) for trial in trials
    ]
    median_nats = np.array([np.median(trial_nats) for trial_nats in nats])
    deviation = max(
        _estimate_deviation(median_nats),
        float(np.median(list(map(_estimate_deviation, nats)))),
        _MIN_DEVIATION_NATS,
    )
    oddnesses = (np.median(median_nats) - median_nats) / deviation
    median_recall = np.median(recalls)
    for trial, recall, oddness in zip(trials, recalls, oddnesses.tolist(), strict=True):
        is_outlier = oddness > _OUTLIER_DEVIATIONS or recall < median_recall - _OUTLIER_RECALL_GAP
        yield DemonstrationFit(trial.source, name, recall, oddness, bool(is_outlier))


def compute_metrics(
    trials: Sequence[Trial], gestures: Sequence[str], untrained_labels: Sequence[str] = ()
) -> Evaluation:
    """Return the accuracy, confusion matrix, delays, false switches and outliers of `trials`.

    A trial holds one recording's true and recognized class indices, which refer to `gestures`, then
    "unknown", then `untrained_labels`.

    Raises:
        UserError: If no sample is labelled with one of `gestures` or "unknown".
    """
    decision_names, unknown = (*gestures, UNKNOWN), len(gestures)
    names = (*decision_names, *untrained_labels)
    # The last row counts the samples with no label.
    counts = np.zeros((len(names) + 1, len(decision_names)), np.int64)
    for trial in trials:
        np.add.at(counts, (trial.labels, trial.decisions), 1)
    totals = counts[:-1].sum(axis=1)
    labels = sorted(np.flatnonzero(totals), key=lambda label: normalize_name(names[label]))
    if not totals[: len(decision_names)].any():
        raise UserError(
            f"no label in the recordings ({', '.join(untrained_labels[:8]) or 'none'}) is a "
            f"gesture of the library ({', '.join(gestures)}).",
            hint="Add a 'label' column, or put each recording in a directory named after its "
            "gesture.",
        )
    fractions = counts[:-1] / np.maximum(totals, 1)[:, None]
    confused = [
        ConfusedPair(names[label], gestures[decision], float(fractions[label, decision]))
        for label, decision in np.argwhere(fractions[:, :unknown] >= _MIN_CONFUSED_FRACTION)
        if label != decision
    ]
    fits = [
        fit
        for gesture, name in enumerate(gestures)
        for fit in _compare_demonstrations(trials, gesture, name)
    ]
    delays_s = np.concatenate(
        [compute_segment_delays_s(trial.times_s, trial.labels, trial.decisions) for trial in trials]
    )
    finite_delays_s = delays_s[np.isfinite(delays_s)]
    false_switches = sum(
        count_false_switches(trial.labels, trial.decisions, unknown) for trial in trials
    )
    duration_s = float(
        sum(np.diff(trial.times_s)[trial.labels[1:] != UNLABELED].sum() for trial in trials)
    )
    return Evaluation(
        samples=int(totals.sum()),
        accuracy=float(np.trace(counts[: len(decision_names)]) / totals.sum()),
        unknown_share=float(counts[:-1, unknown].sum() / totals.sum()),
        confusion={
            names[index]: dict(zip(decision_names, counts[index].tolist(), strict=True))
            for index in labels
        },
        recall={
            names[index]: float(fractions[index, index]) if index <= unknown else 0.0
            for index in labels
        },
        confused=tuple(sorted(confused, key=lambda pair: -pair.share)),
        demonstrations=tuple(sorted(fits, key=lambda fit: (not fit.is_odd, -fit.oddness))),
        stretches=len(delays_s),
        missed_stretches=len(delays_s) - len(finite_delays_s),
        median_delay_s=float(np.median(finite_delays_s)) if finite_delays_s.size else None,
        max_delay_s=float(finite_delays_s.max()) if finite_delays_s.size else None,
        false_switches=false_switches,
        false_switches_per_minute=60 * false_switches / duration_s if duration_s else None,
        unlabelled_samples=int(counts[-1].sum()),
        untaught_labels=tuple(untrained_labels),
    )


def replay_trials(
    library: Library, recordings: Iterable[Recording], reject: bool = True
) -> tuple[list[Trial], list[str]]:
    """Replay each recording from a reset recognizer, as `tactum recognize` does.

    If `reject` is true, background labels count as "unknown". Returns one trial per recording, and
    the labels that are not in `library`.
    """
    recognizer = Recognizer(library, reject)
    index_by_name = {name: index for index, name in enumerate((*library.gestures, UNKNOWN))}
    index_by_key = {normalize_name(name): index for name, index in index_by_name.items()}
    index_by_key[""] = UNLABELED
    if reject:
        index_by_key.update(
            (normalize_name(name), index_by_name[UNKNOWN]) for name in library.background
        )
    state_gestures = np.array([index_by_name[state.gesture] for state in library.states])
    trials: list[Trial] = []
    untrained_labels: list[str] = []
    for recording in recordings:
        labels, lengths = find_label_runs(recording)
        for label in labels:
            if normalize_name(label) not in index_by_key:
                index_by_key[normalize_name(label)] = len(index_by_name) + len(untrained_labels)
                untrained_labels.append(label)
        segment_indices = [index_by_key[normalize_name(label)] for label in labels]
        label_indices = np.repeat(segment_indices, lengths).astype(np.int64)
        decisions, _, scores, _ = recognizer.replay_at_once(recording)
        label_scores = scores.max(
            axis=1, where=state_gestures == label_indices[:, None], initial=NO_SCORE
        )
        times_s = np.asarray(recording.times_s, dtype=np.float64)
        label_nats = library.quantized.to_nats(label_scores)
        trials.append(Trial(recording.source, times_s, label_indices, decisions, label_nats))
    return trials, untrained_labels


def evaluate(library: Library, recordings: Iterable[Recording], reject: bool = True) -> Evaluation:
    """Replay labelled `recordings` through `library`, and return the recognition metrics.

    With `reject=False`, every finite sample gets its most probable gesture.
    """
    trials, untrained_labels = replay_trials(library, recordings, reject)
    return compute_metrics(trials, library.gestures, untrained_labels)
