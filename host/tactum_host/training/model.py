"""Hyperparameters, and the fitting of HMM states and transitions to rows of features."""

from dataclasses import dataclass

import numpy as np

from tactum.arrays import Booleans, Floats
from tactum.recognition.decision import NO_CAP_NATS
from tactum.recognition.mixture import Mixture
from tactum_host.algorithms.baum_welch import GaussianHmm, run_baum_welch, split_components
from tactum_host.algorithms.em import MAX_ITERATIONS, TOLERANCE_NATS
from tactum_host.algorithms.mixture_fitting import (
    VARIANCE_FLOOR,
    average_mixtures,
    fit_mixture,
    shrink_covariances,
    subsample_rows,
)
from tactum_host.training.corpus import RowMetadata
from tactum_host.training.discrimination import train_discriminatively

_EARLY_STOP_VALUES = 30_000  # The budget of rows times features, for each gesture.
_EARLY_STOP_ITERATIONS, _EARLY_STOP_TOLERANCE_NATS = 25, 0.005
_HMM_WINDOW_ROWS = 100
_TRANSITION_PSEUDOCOUNT = 0.01  # Keeps possible a transition that no demonstration made.
_MIXING_PROBABILITY = 1e-3  # Of a jump to any state of the gesture, so that no state is absorbing.


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of the features and mixtures. The field names are keys of the JSON report.

    Attributes:
        gaussians: The nominal number of Gaussians per gesture in one fit.
        variance_floor: Added to each variance, as a fraction of the feature's variance over all
            gestures.
        shrinkage: The fraction by which each covariance moves toward the mean of all.
        fits: The number of mixtures to average, with different seeds and adjacent sizes.
        is_chain: Whether each Gaussian is an HMM state of its own, trained by Baum-Welch.
        discriminates: Whether discriminative training follows EM.
        time_constants_s: The time constants of the moving averages and deviations.
        deviation_floor: Added to each moving deviation, as a fraction of the value's standard
            deviation.
        compresses: Whether the values are asinh(reading / knee).
        zeroes: Whether force and torque offsets are subtracted.
        stops_early: Whether EM uses fewer rows and iterations.
    """

    gaussians: int
    variance_floor: float = VARIANCE_FLOOR
    shrinkage: float = 0.0
    fits: int = 1
    is_chain: bool = False
    discriminates: bool = False
    time_constants_s: tuple[float, ...] = ()
    deviation_floor: float = 0.1
    compresses: bool = False
    zeroes: bool = False
    stops_early: bool = False

    @property
    def mixture_count(self) -> int:
        """The number of mixtures per gesture: one per EM fit, plus a widened copy if `fits` > 1."""
        return self.fits + (self.fits > 1)

    @property
    def fit_sizes(self) -> list[int]:
        """The Gaussian count of each EM fit: `gaussians` plus an offset cycling 0, -1, 1."""
        return [self.gaussians + (0, -1, 1)[fit % 3] for fit in range(self.fits)]


@dataclass(frozen=True)
class FilterParameters:
    """The settings of the forward filter. The field names are keys of the JSON report.

    Attributes:
        evidence_weight: The factor on each row's log-likelihoods.
        evidence_cap_nats: Each state's log-likelihood is raised to within this of the best.
        switch_scale: The factor on the demonstrations' rates of transition between gestures. None
            makes all gestures equally probable at every row, which disables filtering.
    """

    evidence_weight: float = 1.0
    evidence_cap_nats: float = NO_CAP_NATS
    switch_scale: float | None = 1.0


NO_FILTER = FilterParameters(switch_scale=None)


@dataclass(frozen=True)
class GestureModel:
    """The fitted densities of all gestures.

    Attributes:
        mixtures: One per gesture.
        hmms: One per gesture if each Gaussian is an HMM state, or None if each gesture is one
            state.
    """

    mixtures: list[Mixture]
    hmms: list[GaussianHmm] | None

    @property
    def states(self) -> list[Mixture]:
        """The mixture of each HMM state, in order of gesture."""
        if self.hmms is None:
            return self.mixtures
        return [state for mixture in self.mixtures for state in split_components(mixture)]

    @property
    def state_gestures(self) -> list[int]:
        """The gesture index of each HMM state."""
        sizes = 1 if self.hmms is None else [len(hmm.initial) for hmm in self.hmms]
        return list(map(int, np.repeat(range(len(self.mixtures)), sizes)))

    def compute_transitions(
        self, transition_counts: Floats, filter_parameters: FilterParameters, stride: int
    ) -> Floats:
        """Return the (from, to) transition probabilities between states, from one row to the next.

        Args:
            transition_counts: (from, to) counts of the gestures of samples one period apart.
            stride: The number of periods from one row to the next.
        """
        gesture_count = len(self.mixtures)
        if filter_parameters.switch_scale is None:
            between = np.full((gesture_count, gesture_count), 1 / gesture_count)
        else:
            between = transition_counts + _TRANSITION_PSEUDOCOUNT
            between *= stride * filter_parameters.switch_scale / between.sum(axis=1, keepdims=True)
            between = np.minimum(between, 1 / gesture_count) * (1 - np.eye(gesture_count))
            between += np.diag(1 - between.sum(axis=1))
        if self.hmms is None:
            return between
        # A stream may enter a gesture at any state, not only where the demonstrations did.
        initial = np.concatenate([(hmm.initial + hmm.gaussians.weights) / 2 for hmm in self.hmms])
        state_gestures = np.array(self.state_gestures)
        state_probabilities = np.tile(initial, (len(initial), 1))
        for gesture, hmm in enumerate(self.hmms):
            within = np.ix_(state_gestures == gesture, state_gestures == gesture)
            mixing = _MIXING_PROBABILITY * hmm.gaussians.weights
            state_probabilities[within] = (1 - _MIXING_PROBABILITY) * hmm.transitions + mixing
        return np.asarray(between[np.ix_(state_gestures, state_gestures)] * state_probabilities)


def _get_stopping_criteria(hyperparameters: Hyperparameters) -> tuple[int, float]:
    """Return the maximum iterations and the tolerance in nats for EM and Baum-Welch."""
    if hyperparameters.stops_early:
        return _EARLY_STOP_ITERATIONS, _EARLY_STOP_TOLERANCE_NATS
    return MAX_ITERATIONS, TOLERANCE_NATS


def _fit_hmm(
    initial_mixture: Mixture,
    features: Floats,
    rows: RowMetadata,
    is_selected: Booleans,
    hyperparameters: Hyperparameters,
) -> GaussianHmm:
    """Fit an HMM by Baum-Welch to the `is_selected` rows, with a state per initial Gaussian.

    With `stops_early`, only evenly spaced windows of _HMM_WINDOW_ROWS rows are used.
    """
    indices = np.flatnonzero(is_selected)
    if hyperparameters.stops_early:
        windows = np.arange(len(indices)) // _HMM_WINDOW_ROWS
        window_stride = -(-len(indices) * features.shape[1] // (2 * _EARLY_STOP_VALUES))
        indices = indices[windows % window_stride == 0]
    is_start = rows.is_break[indices] | (np.diff(indices, prepend=-2) > 1)
    initial_transitions = 0.9 * np.eye(len(initial_mixture.weights)) + 0.1 * initial_mixture.weights
    hmm = GaussianHmm(initial_mixture, initial_mixture.weights, initial_transitions)
    return run_baum_welch(
        hmm,
        features[indices],
        is_start,
        hyperparameters.variance_floor,
        *_get_stopping_criteria(hyperparameters),
    )


def fit_model(
    features: Floats,
    rows: RowMetadata,
    is_selected: Booleans,
    hyperparameters: Hyperparameters,
    seed: int,
) -> GestureModel:
    """Fit a mixture, or an HMM, to each gesture's rows of standardized `features`.

    Only rows where `is_selected` is true are used, unless a gesture has no such row.
    """
    mixtures, hmms, gesture_samples, counts = [], [], [], []
    seeds = np.random.SeedSequence(seed).generate_state(hyperparameters.fits).tolist()
    for gesture in range(rows.transition_counts.shape[1]):
        is_gesture = is_selected & (rows.gestures == gesture)
        if not is_gesture.any():  # Subsampling can leave all rows of a rare gesture in one fold.
            is_gesture = rows.gestures == gesture
        max_rows = (
            _EARLY_STOP_VALUES // features.shape[1]
            if hyperparameters.stops_early
            else len(features)
        )
        samples = subsample_rows(features[is_gesture], max_rows)
        fits = [
            fit_mixture(
                samples,
                size,
                hyperparameters.variance_floor,
                fit_seed,
                *_get_stopping_criteria(hyperparameters),
            )
            for size, fit_seed in zip(hyperparameters.fit_sizes, seeds, strict=True)
        ]
        mixture = average_mixtures(fits, samples)
        if hyperparameters.is_chain:
            hmms.append(_fit_hmm(mixture, features, rows, is_gesture, hyperparameters))
            mixture = hmms[-1].gaussians
        mixtures.append(mixture)
        gesture_samples.append(samples)
        counts.append(int(is_gesture.sum()))
    mixtures = shrink_covariances(mixtures, hyperparameters.shrinkage)
    if hyperparameters.discriminates:
        mixtures = train_discriminatively(
            mixtures, gesture_samples, counts, hyperparameters.variance_floor
        )
    return GestureModel(mixtures, hmms or None)
