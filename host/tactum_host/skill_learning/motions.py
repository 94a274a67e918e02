"""Position- and scale-invariant recognition of whole motions by their DMP weights."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import affinity_propagation
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.skills.dmp import INTEGRATION_STEPS, MIN_WEIGHTS
from tactum_host.skill_learning.codebook import Indices
from tactum_host.skill_learning.demonstrations import MIN_SAMPLES, interpolate_rows, smooth_rows
from tactum_host.skill_learning.dmp import fit_primitive

DEFAULT_GAUSSIAN_COUNT = 10  # Few, so that a slightly delayed feature activates the same Gaussian.
_SMOOTHING_FRACTION = 0.01  # Keeps noise during a pause from adding arc length.
_RIDGE = 1e-2  # Regularizes the end weights, which have little effect on the rollout.


def compute_motion_weights(
    motions: Sequence[ArrayLike], gaussians: int = DEFAULT_GAUSSIAN_COUNT
) -> Floats:
    """Return (motions, gaussians * channels): the flattened DMP weights of each motion.

    Each motion is (samples, channels), and is first normalized in position, speed and size. Raises
    `UserError` if there are no motions, too few `gaussians`, or a motion is invalid.
    """
    arrays = [np.asarray(motion, dtype=np.float64) for motion in motions]
    if not arrays or gaussians < MIN_WEIGHTS:
        raise UserError(
            f"at least 1 motion and {MIN_WEIGHTS} Gaussians are required, got {len(arrays)} "
            f"motions and gaussians={gaussians}."
        )
    rows = []
    for index, motion in enumerate(arrays):
        has_valid_shape = motion.ndim == 2 and motion.shape[1:] == arrays[0].shape[1:]
        if not (has_valid_shape and len(motion) >= MIN_SAMPLES and np.isfinite(motion).all()):
            raise UserError(
                f"motion {index}, of shape {motion.shape}, cannot be fitted.",
                hint=f"Give at least {MIN_SAMPLES} finite samples of the same channels, as "
                "(samples, channels).",
            )
        shape = _resample_by_arc_length(motion - motion[0])
        size = np.linalg.norm(shape.std(axis=0)) or 1.0
        rows.append(fit_primitive(shape / size, gaussians, _RIDGE).weights.ravel())
    return np.array(rows)


def _resample_by_arc_length(motion: Floats) -> Floats:
    """Return `motion` smoothed and resampled at equal arc lengths.

    People repeat a path far better than its timing, and timing differences would shift the weights.
    """
    motion = smooth_rows(motion, _SMOOTHING_FRACTION * len(motion))
    arc_lengths = np.append(0, np.cumsum(np.linalg.norm(np.diff(motion, axis=0), axis=1)))
    even_lengths = np.linspace(0, arc_lengths[-1], INTEGRATION_STEPS + 1)
    return interpolate_rows(motion, np.interp(even_lengths, arc_lengths, np.arange(len(motion))))


def _find_exemplars(weights: Floats) -> Indices:
    """Return the exemplar row indices by affinity propagation, or the medoid's if it finds none."""
    similarities = -cdist(weights, weights, "sqeuclidean")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "All samples have mutually equal")
        exemplars, _ = affinity_propagation(
            similarities, damping=0.7, max_iter=1000, random_state=0
        )
    return np.asarray(exemplars if len(exemplars) else [similarities.sum(axis=1).argmax()], np.intp)


def cluster_motions(
    motions: Sequence[ArrayLike], gaussians: int = DEFAULT_GAUSSIAN_COUNT
) -> Indices:
    """Cluster unlabeled `motions`, and return the index of each one's exemplar motion.

    Each motion is (samples, channels), and is described by `gaussians` DMP weights per channel.
    """
    weights = compute_motion_weights(motions, gaussians)
    exemplars = _find_exemplars(weights)
    return np.asarray(exemplars[cdist(weights, weights[exemplars]).argmin(axis=1)])


class MotionClassifier(ClassifierMixin, BaseEstimator):
    """A nearest-exemplar classifier of motions, each an array of (samples, channels).

    Attributes:
        gaussians: The number of DMP weights per channel that describe a motion.
        exemplars_: The weights of the exemplar motions, one per row.
        exemplar_labels_: The label of each exemplar.
    """

    def __init__(self, gaussians: int = DEFAULT_GAUSSIAN_COUNT) -> None:
        """Store the hyperparameter `gaussians`. The classifier has no exemplars until `fit`."""
        self.gaussians = gaussians

    def fit(self, motions: Sequence[ArrayLike], labels: ArrayLike) -> Self:
        """Select the exemplars of each class from `motions`, which have one label each."""
        weights, labels = compute_motion_weights(motions, self.gaussians), np.asarray(labels)
        if labels.shape != (len(weights),):
            raise UserError(
                f"labels must have shape ({len(weights)},), got {labels.shape}.",
                hint="Give one label per motion.",
            )
        self.classes_ = np.unique(labels)
        members = [np.flatnonzero(labels == label) for label in self.classes_]
        exemplar_indices = np.concatenate(
            [rows[_find_exemplars(weights[rows])] for rows in members]
        )
        self.exemplars_, self.exemplar_labels_ = weights[exemplar_indices], labels[exemplar_indices]
        return self

    def predict(self, motions: Sequence[ArrayLike]) -> NDArray[Any]:
        """Return the label of the nearest exemplar for each of `motions`."""
        check_is_fitted(self)
        weights = compute_motion_weights(motions, self.gaussians)
        if weights.shape[1] != self.exemplars_.shape[1]:
            raise UserError(
                "the motions have a different number of channels from those given to fit.",
                hint="Give the same channels.",
            )
        return np.asarray(self.exemplar_labels_[cdist(weights, self.exemplars_).argmin(axis=1)])
