"""The training set: subsampled rows, their cross-validation folds, and their features.

Every sample passes through the recognizer's kernels, but only some are selected as rows. This
bounds the time and memory of training for recordings of any length.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Booleans, Floats, Integers
from tactum.errors import UserError
from tactum.recognition import features, stream, zeroing
from tactum.recognition.features import FeatureSet
from tactum.recognition.zeroing import ZeroingParameters
from tactum_host.algorithms.mixture_fitting import Scaling
from tactum_host.evaluation import UNLABELED, find_run_starts
from tactum_host.training.examples import Demonstration, Examples

Item = TypeVar("Item", bound=np.generic)

FOLD_COUNT = 5
MIN_GESTURE_SAMPLES = 2  # One to fit and one to hold out.
_TARGET_ROW_COUNT = 40_000
_MIN_ROW_RATE_HZ = 20.0
_MIN_GESTURE_ROWS = 200  # The stride leaves each gesture at least this many.
_WINDOW_S = 10.0
_MIN_JOIN_DURATION_S = 2.0


@dataclass(frozen=True, eq=False)
class RowMetadata:
    """The labels and sequence structure of the selected rows.

    Attributes:
        rate_hz: The rate of the rows.
        stride: The number of the library's periods from one row to the next.
        gestures: (rows,) gesture indices.
        folds: (rows,) fold indices.
        is_start: (rows,), true where the recognizer is reset.
        is_break: (rows,), true where a demonstration starts or the gesture changes.
        transition_counts: (folds, from, to) counts of the gestures of consecutive samples.
    """

    rate_hz: float
    stride: int
    gestures: Integers
    folds: Integers
    is_start: Booleans
    is_break: Booleans
    transition_counts: Floats


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The features of the selected rows.

    Attributes:
        features: (rows, features), standardized by `scaling`.
        low: (features,) minimums in the features' own units. A constant feature's range is padded.
        high: The corresponding maximums.
        is_resting: (rows,), true where the sensor was at rest.
    """

    features: Floats
    scaling: Scaling
    low: Floats
    high: Floats
    is_resting: Booleans


class Corpus:
    """Demonstrations in a seeded random order, with their selected rows concatenated.

    A recording of one gesture contains no transition. Most such recordings are therefore joined to
    the previous one without a reset, so that validation penalizes a slow filter.

    Attributes:
        sample_counts: (gestures,) usable samples before subsampling.
        bounds: Demonstration i has the rows from `bounds[i]` up to `bounds[i + 1]`.
        times_s: (rows,) timestamps.
        readings: (rows, channels) raw inputs.
        outputs: (rows, outputs) guidance targets.
        rows: The metadata of the rows.
    """

    def __init__(self, examples: Examples, seed: int) -> None:
        """Assign folds to the demonstrations, shuffle them by `seed`, and subsample their rows.

        Raises:
            UserError: A gesture in `examples` has fewer than `MIN_GESTURE_SAMPLES` usable samples.
        """
        self.examples, self.seed = examples, seed
        gesture_count = len(examples.gestures)
        counts = np.array(
            [
                _count_samples(demonstration.gestures, gesture_count)
                for demonstration in examples.demonstrations
            ]
        )
        self.sample_counts: Integers = counts.sum(axis=0)
        _check_sample_counts(examples, self.sample_counts)
        folds = _assign_folds(examples.demonstrations, counts)
        order = np.random.default_rng(seed).permutation(len(folds))
        self.demonstrations = [examples.demonstrations[index] for index in order]
        folds = [folds[index] for index in order]
        self._is_joined = [
            index % 4 > 0 and _can_join(demonstration)
            for index, demonstration in enumerate(self.demonstrations)
        ]
        stride = _compute_stride(self.sample_counts, examples.rate_hz)
        self._row_masks = _select_rows(
            self.demonstrations, self.sample_counts, stride, examples.rate_hz
        )
        self.bounds = np.cumsum([0, *(mask.sum() for mask in self._row_masks)])
        self.times_s = self._gather_rows(
            [demonstration.times_s for demonstration in self.demonstrations]
        )
        self.readings = self._gather_rows(
            [demonstration.samples for demonstration in self.demonstrations]
        )
        self.outputs = self._gather_rows(
            [demonstration.outputs for demonstration in self.demonstrations]
        )

        labels = self._gather_rows(
            [demonstration.gestures for demonstration in self.demonstrations]
        ).astype(np.int64)
        is_start, is_break = np.zeros((2, len(labels) + 1), bool)
        is_start[self.bounds[:-1][~np.array(self._is_joined)]] = is_break[self.bounds] = True
        is_break[find_run_starts(labels)] = True
        self.rows = RowMetadata(
            rate_hz=examples.rate_hz / stride,
            stride=stride,
            gestures=labels,
            folds=self._gather_rows(folds).astype(np.int64),
            is_start=is_start[:-1],
            is_break=is_break[:-1],
            transition_counts=_count_transitions(self.demonstrations, folds, gesture_count),
        )

    @cached_property
    def is_time_series(self) -> bool:
        """Whether over 80% of consecutive samples share a gesture, unlike in a shuffled table."""
        counts = self.rows.transition_counts.sum(axis=0)
        return bool(np.trace(counts) > 0.8 * counts.sum())

    def compute_features(
        self, feature_set: FeatureSet, zeroing_parameters: ZeroingParameters | None
    ) -> FeatureTable:
        """Return the standardized features of the training rows, a subsample of all samples.

        Every sample passes through sensor offset removal (zeroing) and feature extraction. If
        `zeroing_parameters` is None, no offset is removed and no row is marked as at rest.
        """
        channel_count, rate_hz = len(self.examples.channels), self.examples.rate_hz
        unbounded = np.full(channel_count, np.inf)
        stream_state = stream.stack_states(
            zeroing.create_state(zeroing_parameters, rate_hz),
            features.create_state(feature_set, rate_hz, -unbounded, unbounded, reject=False),
        )
        values = np.empty((len(self.times_s), feature_set.count_features(channel_count)))
        is_resting = np.empty(len(values), bool)
        for index, demonstration in enumerate(self.demonstrations):
            if self._is_joined[index]:
                stream.invalidate_clock(stream_state)
            else:
                stream.reset_state(stream_state)
            row_slice, mask = slice(*self.bounds[index : index + 2]), self._row_masks[index]
            stream.extract_batch(
                stream_state,
                demonstration.samples,
                demonstration.times_s,
                mask,
                values[row_slice],
                is_resting[row_slice],
            )
        scaling, low, high = Scaling.from_samples(values), values.min(axis=0), values.max(axis=0)
        padding = np.where(scaling.is_constant, scaling.scales, 0.0)
        standardized = scaling.standardize_samples(values)
        return FeatureTable(standardized, scaling, low - padding, high + padding, is_resting)

    def _gather_rows(self, arrays: list[NDArray[Item]]) -> NDArray[Item]:
        """Concatenate the selected rows of `arrays`, which has one array per demonstration."""
        return np.concatenate(
            [array[mask] for array, mask in zip(arrays, self._row_masks, strict=True)]
        )


def _count_samples(labels: NDArray[np.int16], gesture_count: int) -> Integers:
    """Return the (gesture_count,) number of samples with each label, ignoring unlabelled ones."""
    return np.bincount(labels[labels != UNLABELED], minlength=gesture_count)


def _check_sample_counts(examples: Examples, counts: Integers) -> None:
    """Raise `UserError` if a gesture has fewer than MIN_GESTURE_SAMPLES usable samples."""
    for name, count in zip(examples.gestures, counts, strict=True):
        if count < MIN_GESTURE_SAMPLES:
            raise UserError(
                f"the gesture {name!r} has {count} usable samples, and training needs at least "
                f"{MIN_GESTURE_SAMPLES}.",
                hint="Record more of it, or correct the label if it is a typo.",
            )


def _can_join(demonstration: Demonstration) -> bool:
    """Return whether `demonstration` has one gesture and lasts at least _MIN_JOIN_DURATION_S."""
    labels, times_s = demonstration.gestures, demonstration.times_s
    is_one_gesture = len(np.unique(labels[labels != UNLABELED])) == 1
    return is_one_gesture and bool(times_s[-1] - times_s[0] >= _MIN_JOIN_DURATION_S)


def _assign_folds(
    demonstrations: tuple[Demonstration, ...], counts: Integers
) -> list[NDArray[np.int8]]:
    """Return the fold index of each sample of each demonstration.

    Whole demonstrations are held out, and are distributed evenly for each gesture. Files with
    adjacent names often share a session or a person, so they share a fold. A gesture that would be
    in only one fold is split into consecutive parts instead.

    `counts` is the (demonstrations, gestures) number of samples.
    """
    rarest_gestures = np.where(counts > 0, (counts > 0).sum(axis=0), np.inf).argmin(axis=1)
    demonstration_folds = np.zeros(len(counts), np.int8)
    for gesture in np.unique(rarest_gestures):
        members = np.flatnonzero(rarest_gestures == gesture)
        demonstration_folds[members] = (
            np.arange(len(members)) * min(FOLD_COUNT, len(members)) // len(members)
        )
    folds = [
        np.full(len(demonstration.gestures), fold)
        for demonstration, fold in zip(demonstrations, demonstration_folds, strict=True)
    ]
    for gesture, gesture_counts in enumerate(counts.T):
        if len(np.unique(demonstration_folds[gesture_counts > 0])) == 1:
            first_ranks = np.cumsum(gesture_counts) - gesture_counts
            for index in np.flatnonzero(gesture_counts):
                ranks = first_ranks[index] + np.arange(gesture_counts[index])
                is_gesture = demonstrations[index].gestures == gesture
                folds[index][is_gesture] = ranks * FOLD_COUNT // gesture_counts.sum()
    return folds


def _compute_stride(counts: Integers, rate_hz: float) -> int:
    """Return the stride that reduces the (gestures,) sample `counts` to _TARGET_ROW_COUNT rows.

    The stride is at least 1, and is limited by _MIN_ROW_RATE_HZ and _MIN_GESTURE_ROWS.
    """
    max_stride = min(rate_hz // _MIN_ROW_RATE_HZ, int(counts.min()) // _MIN_GESTURE_ROWS)
    return int(max(1, min(-(-int(counts.sum()) // _TARGET_ROW_COUNT), max_stride)))


def _select_rows(
    demonstrations: list[Demonstration], counts: Integers, stride: int, rate_hz: float
) -> list[Booleans]:
    """Return a mask for each demonstration that selects every `stride`th sample of each gesture.

    If that exceeds twice _TARGET_ROW_COUNT, a gesture with more than an equal part of that budget
    keeps only evenly spaced windows of up to _WINDOW_S. `counts` is the (gestures,) number of
    samples.
    """
    max_samples = 2 * _TARGET_ROW_COUNT * stride // len(counts)
    is_over_budget = counts.sum() > 2 * _TARGET_ROW_COUNT * stride
    window_length = stride * max(1, int(min(_WINDOW_S * rate_hz, max_samples / 20) // stride))
    seen_counts, masks = np.zeros(len(counts), np.int64), []
    for demonstration in demonstrations:
        mask = np.zeros(len(demonstration.gestures), bool)
        for gesture in np.flatnonzero(_count_samples(demonstration.gestures, len(counts))):
            indices = np.flatnonzero(demonstration.gestures == gesture)
            ranks = seen_counts[gesture] + np.arange(len(indices))
            window_stride = -(-counts[gesture] // max_samples) if is_over_budget else 1
            mask[indices] = (ranks % stride == 0) & (ranks // window_length % window_stride == 0)
            seen_counts[gesture] += len(indices)
        masks.append(mask)
    return masks


def _count_transitions(
    demonstrations: list[Demonstration], folds: list[NDArray[np.int8]], gesture_count: int
) -> Floats:
    """Return the (folds, from, to) counts of the gestures of consecutive labelled samples.

    The end of each recording adds one count, divided equally among all following gestures.
    """
    counts = np.zeros((FOLD_COUNT, gesture_count, gesture_count))
    for demonstration, sample_folds in zip(demonstrations, folds, strict=True):
        is_labeled = demonstration.gestures != UNLABELED
        labels, sample_folds = demonstration.gestures[is_labeled], sample_folds[is_labeled]
        if len(labels):
            np.add.at(counts, (sample_folds[1:], labels[:-1], labels[1:]), 1)
            counts[sample_folds[-1], labels[-1]] += 1 / gesture_count
    return counts
