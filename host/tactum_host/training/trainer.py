"""The training pipeline, from recordings to a library and its report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tactum.errors import UserError, suggest_name
from tactum.recognition.library import GestureState, Library
from tactum.recognition.mixture import Mixture
from tactum.recording import ReadingOptions, Recording, read_channel_names
from tactum.recording.channels import normalize_name
from tactum.recording.options import DEFAULT_READING_OPTIONS
from tactum.wire.boards import DEFAULT_BOARD, get_core_spec
from tactum_host.algorithms.mixture_fitting import Scaling
from tactum_host.datasets import find_recordings, read_each
from tactum_host.evaluation import Evaluation, Trial, compute_metrics
from tactum_host.terminal.progress import Progress, ignore_progress
from tactum_host.training.columns import select_columns
from tactum_host.training.corpus import Corpus
from tactum_host.training.examples import Examples, build_examples
from tactum_host.training.ggds import compute_detection_scores, compute_log_likelihood_ratios
from tactum_host.training.guidance import add_outputs
from tactum_host.training.model import FilterParameters, GestureModel, Hyperparameters, fit_model
from tactum_host.training.rejection import calibrate_rejection
from tactum_host.training.search import HyperparameterSearch
from tactum_host.training.validation import ValidationResult
from tactum_host.training.zeroing import calibrate_zeroing

METHODS = {
    "auto": HyperparameterSearch.search_auto,
    "gmm": HyperparameterSearch.search_gmm,
    "hmm": HyperparameterSearch.search_hmm,
}
BACKGROUND_LABEL = "background"  # A gesture with this name needs no --background.
MAX_JOBS = 1024
_MAX_SEED = 2**32 - 1


class TrainingOptions(TypedDict, total=False):
    """The keyword arguments of `train_examples`."""

    method: str
    gaussians: int | None
    board: str
    background: Sequence[str]
    seed: int
    jobs: int
    progress: Progress


@dataclass(frozen=True)
class GestureFit:
    """How well one gesture is separated from the others. The field names are JSON keys.

    The last three fields are None if the library has only one gesture.

    Attributes:
        samples: The number of usable samples.
        gaussians: The number of Gaussians in its mixture.
        ggds_nats: Its gesture detection score, over all its samples. Lower is better.
        nearest_rival: The other gesture under which its samples are most likely.
        margin_nats: Its mean log-likelihood per sample, minus that under `nearest_rival`.
    """

    gesture: str
    samples: int
    gaussians: int
    ggds_nats: float | None = None
    nearest_rival: str | None = None
    margin_nats: float | None = None


@dataclass(frozen=True)
class TrainingResult:
    """A trained library, with the selected settings and the cross-validation results.

    Attributes:
        recipe: The selected hyperparameters.
        smoothing: The selected filter parameters.
        size_scores: For `gmm`, Algorithm 1's SCORE for each number of Gaussians tried.
        fits: Each gesture's separation from the others.
        held_out: The evaluation of each demonstration by a model that was not trained on it.
        trials: The decisions from which `held_out` was computed.
        notes: Messages on which samples were excluded, and why.
    """

    library: Library
    method: str
    recipe: Hyperparameters
    smoothing: FilterParameters
    size_scores: dict[int, float]
    fits: tuple[GestureFit, ...]
    held_out: Evaluation
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]

    @property
    def gaussians(self) -> int:
        """The nominal number of Gaussians per gesture, over all averaged fits."""
        return self.recipe.mixture_count * self.recipe.gaussians


def _resolve_background(examples: Examples, names: Sequence[str]) -> tuple[str, ...]:
    """Return the gestures that match `names` or BACKGROUND_LABEL, in the examples' spelling.

    Raises `UserError` if one of `names` is not a gesture.
    """
    for name in names:
        if normalize_name(name) not in map(normalize_name, examples.gestures):
            raise UserError(
                f"--background: no sample is labelled {name!r}.",
                hint=suggest_name(name, examples.gestures),
            )
    keys = {BACKGROUND_LABEL, *map(normalize_name, names)}
    return tuple(name for name in examples.gestures if normalize_name(name) in keys)


def _check_gaussian_count(search: HyperparameterSearch, method: str, board: str) -> None:
    """Raise `UserError` if the user's number of Gaussians is below 1 or does not fit `board`."""
    capacity = search.compute_capacity(Hyperparameters(1, is_chain=method == "hmm"))
    examples = search.corpus.examples
    if search.gaussians is not None and not 1 <= search.gaussians <= capacity:
        raise UserError(
            f"--gaussians is {search.gaussians}, but with {len(examples.gestures)} gestures on "
            f"{len(examples.channels)} channels, the {board} board holds 1 to {capacity} per "
            "gesture.",
            hint="Choose a number in that range.",
        )


def _compute_gesture_fits(
    corpus: Corpus, mixtures: Sequence[Mixture], features: NDArray[np.float64]
) -> tuple[GestureFit, ...]:
    """Return each gesture's sample and Gaussian counts, and its separation from the others.

    Separation is computed from the corpus's standardized `features`, as log-likelihood ratios
    against the least similar other gesture (GGDS) and the most similar one (the margin).
    """
    names, counts = corpus.examples.gestures, corpus.sample_counts.tolist()
    fits = list(map(GestureFit, names, counts, (len(mixture.weights) for mixture in mixtures)))
    if len(names) == 1:
        return tuple(fits)
    samples = [features[corpus.rows.gestures == gesture] for gesture in range(len(names))]
    row_counts = [[len(rows)] for rows in samples]
    ratios_per_sample = compute_log_likelihood_ratios(mixtures, samples) / row_counts
    return tuple(
        replace(
            fit,
            ggds_nats=float(score * fit.samples),
            nearest_rival=names[np.nanargmax(ratios)],
            margin_nats=float(-np.nanmax(ratios)),
        )
        for fit, ratios, score in zip(
            fits, ratios_per_sample, compute_detection_scores(ratios_per_sample), strict=True
        )
    )


def _build_states(
    search: HyperparameterSearch, hyperparameters: Hyperparameters, model: GestureModel
) -> tuple[GestureState, ...]:
    """Return each HMM state's mixture over the features and guidance outputs, in original units.

    The mixtures of `model` cover only standardized features. Raises `UserError` if a gesture has no
    row with all outputs.
    """
    corpus, table = search.corpus, search.get_feature_table(hyperparameters)
    has_outputs = np.isfinite(corpus.outputs).all(axis=1)
    for gesture, name in enumerate(corpus.examples.gestures):
        if not has_outputs[corpus.rows.gestures == gesture].any():
            raise UserError(
                f"no sample of {name!r} has finite values for all guided outputs.",
                hint="Record the channels named in --guide for every gesture.",
            )
    output_scaling = Scaling.from_samples(corpus.outputs[has_outputs])
    joint = np.hstack([table.features, output_scaling.standardize_samples(corpus.outputs)])
    scaling = table.scaling.concatenate_columns(output_scaling)
    channel_count = len(corpus.examples.channels)
    extended = [
        add_outputs(mixture, joint[has_outputs & (corpus.rows.gestures == gesture)], channel_count)
        for gesture, mixture in enumerate(model.mixtures)
    ]
    model = replace(model, mixtures=list(map(scaling.unscale_mixture, extended)))
    names = (corpus.examples.gestures[gesture] for gesture in model.state_gestures)
    return tuple(map(GestureState, names, model.states))


def _build_library(
    search: HyperparameterSearch,
    best: ValidationResult,
    model: GestureModel,
    background: tuple[str, ...],
) -> Library:
    """Assemble the library from `model` and the `best` validation, and calibrate rejection."""
    examples = search.corpus.examples
    rows = search.corpus.rows
    table = search.get_feature_table(best.hyperparameters)
    transitions = model.compute_transitions(
        rows.transition_counts.sum(axis=0), best.filter_parameters, rows.stride
    )
    # The filter was selected at the rate of the rows, and will run on every sample.
    stride = 1 if best.filter_parameters.switch_scale is None else rows.stride
    threshold_nats, rejection = calibrate_rejection(best.best_nats, rows.rate_hz, bool(search.rest))
    return Library(
        channels=examples.channels,
        units=examples.units,
        rate_hz=examples.rate_hz,
        low=table.low,
        high=table.high,
        states=_build_states(search, best.hyperparameters, model),
        transitions=(transitions + (stride - 1) * np.eye(len(transitions))) / stride,
        threshold_nats=threshold_nats,
        rejection=rejection,
        outputs=examples.outputs,
        output_units=examples.output_units,
        features=search.build_feature_set(best.hyperparameters),
        zeroing=search.rest and replace(search.rest, zeroes=best.hyperparameters.zeroes),
        evidence_weight=best.filter_parameters.evidence_weight / stride,
        evidence_cap_nats=best.filter_parameters.evidence_cap_nats,
        background=background,
    )


def _build_held_out_trials(corpus: Corpus, best: ValidationResult) -> tuple[Trial, ...]:
    """Split the held-out decisions of `best` into one trial per demonstration, sorted by source."""
    row_slices, labels = starmap(slice, pairwise(corpus.bounds)), corpus.rows.gestures
    trials = [
        Trial(
            demonstration.source,
            corpus.times_s[rows],
            labels[rows],
            best.decisions[rows],
            best.label_nats[rows],
        )
        for demonstration, rows in zip(corpus.demonstrations, row_slices, strict=True)
        if rows.start < rows.stop
    ]
    return tuple(sorted(trials, key=lambda trial: trial.source))


def train_examples(
    examples: Examples,
    *,
    method: str = "auto",
    gaussians: int | None = None,
    board: str = DEFAULT_BOARD,
    background: Sequence[str] = (),
    seed: int = 0,
    jobs: int = -1,
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Search for hyperparameters, fit the final model to all rows, and return the result.

    Args:
        method: "auto", "gmm" or "hmm".
        gaussians: The number of Gaussians per gesture, or None to search for it.
        board: The board whose memory must hold the library.
        background: Labels to train and then report as unknown.
        seed: The same examples and seed give the same library.
        jobs: The number of parallel validations, or -1 for one per core.
        progress: Called as `progress(stage, done, total)`.

    Raises:
        UserError: If an option is invalid, or a gesture has too few usable samples.
    """
    if method not in METHODS:
        raise UserError(f"there is no method {method!r}.", hint=suggest_name(method, METHODS))
    if not 0 <= seed <= _MAX_SEED:
        raise UserError(f"--seed must be 0 to {_MAX_SEED}, got {seed}.")
    if not 0 < abs(jobs) <= MAX_JOBS:
        raise UserError(f"--jobs must be 1 to {MAX_JOBS:,}, or -1 for one per core, got {jobs}.")
    background, corpus = _resolve_background(examples, background), Corpus(examples, seed)
    uses_zeroing = method == "auto" and corpus.is_time_series
    zeroing_parameters = calibrate_zeroing(corpus, background) if uses_zeroing else None
    search = HyperparameterSearch(
        corpus, zeroing_parameters, gaussians, get_core_spec(board).library_words, jobs, progress
    )
    _check_gaussian_count(search, method, board)
    with threadpool_limits(1):  # The matrices are small, and joblib already uses the cores.
        best = METHODS[method](search)
        features = search.get_feature_table(best.hyperparameters).features
        model = fit_model(features, corpus.rows, corpus.rows.folds >= 0, best.hyperparameters, seed)
    trials = _build_held_out_trials(corpus, best)
    return TrainingResult(
        library=_build_library(search, best, model, background),
        method=method,
        recipe=best.hyperparameters,
        smoothing=best.filter_parameters,
        size_scores=search.size_scores,
        fits=_compute_gesture_fits(corpus, model.mixtures, features),
        held_out=compute_metrics(trials, examples.gestures),
        trials=trials,
        notes=examples.notes,
    )


def train(
    recordings: Sequence[Recording],
    *,
    channels: Sequence[str] | None = None,
    guide: Sequence[str] = (),
    **options: Unpack[TrainingOptions],
) -> TrainingResult:
    """Train a library on labelled `recordings`.

    Args:
        channels: The input channels. The default is the wrench, or else the IMU, or else all.
        guide: The guidance outputs: channels, or their rates of change such as "x_rate".
        options: As for `train_examples`. They match the options of `tactum train`.
    """
    if not recordings:
        raise UserError("there are no recordings to train on.", hint="Give at least one.")
    columns = select_columns(recordings[0].channels, channels, guide, recordings[0].source)
    return train_examples(build_examples(recordings, columns), **options)


def train_files(
    data: Iterable[str | Path],
    *,
    channels: Sequence[str] | None = None,
    guide: Sequence[str] = (),
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
    **options: Unpack[TrainingOptions],
) -> TrainingResult:
    """Train a gesture library on the labelled recordings in the files and directories of `data`.

    Only the input `channels` and the columns for the guidance outputs `guide` are read, with the
    options in `reading`. The other arguments are as for `train`.
    """
    paths = find_recordings(data)
    if not paths:
        raise UserError("there are no recordings to train on.", hint="Name a file or a directory.")
    # Use every file's channels, so that a file that lacks one is rejected in any sort order.
    available = dict.fromkeys(name for path in paths for name in read_channel_names(path, reading))
    columns = select_columns(list(available), channels, guide, str(paths[0]))
    recordings = read_each(
        paths, columns.required_channels, options.get("progress", ignore_progress), reading
    )
    return train_examples(build_examples(list(recordings), columns), **options)
