"""Standardization, initialization, fitting and regularization of Gaussian mixtures.

Mixtures are fitted to standardized columns, so that the result does not depend on units.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.recognition.mixture import Mixture
from tactum_host.algorithms.em import MAX_ITERATIONS, TOLERANCE_NATS, run_em

VARIANCE_FLOOR = 1e-6  # Fraction of each channel's variance over all gestures.
_TAIL_WEIGHT, _TAIL_VARIANCE = 0.05, 0.1  # The variance is a fraction of the gesture's own.
_RELATIVE_TOLERANCE = 1e-12
_GRID_STEP = 2.0**-20  # In standard deviations.


@dataclass(frozen=True)
class Scaling:
    """An affine map of each column to zero mean and unit variance.

    Attributes:
        centers: (columns,) means.
        scales: (columns,) standard deviations. A constant column has its magnitude instead, or 1 if
            that is zero.
        is_constant: (columns,), true where the column varies only by rounding error.
    """

    centers: Floats
    scales: Floats
    is_constant: NDArray[np.bool_]

    @staticmethod
    def from_samples(samples: Floats) -> "Scaling":
        """Return the scaling that standardizes the columns of (samples, columns) `samples`."""
        centers = samples.mean(axis=0)
        # The mean of a constant column has rounding error, so its deviation is not exactly 0.
        is_constant = np.ptp(samples, axis=0) <= _RELATIVE_TOLERANCE * np.abs(centers)
        scales = np.where(is_constant, np.abs(centers), samples.std(axis=0))
        return Scaling(centers, np.where(scales > 0, scales, 1.0), is_constant)

    def concatenate_columns(self, other: "Scaling") -> "Scaling":
        """Return the scaling of this one's columns followed by those of `other`."""
        return Scaling(*map(np.append, astuple(self), astuple(other)))

    def standardize_samples(self, samples: Floats) -> Floats:
        """Return `samples` in standard deviations from the centers, rounded to _GRID_STEP."""
        # A change of units alters the last bits. Rounding keeps that from breaking ties.
        return np.round((samples - self.centers) / self.scales / _GRID_STEP) * _GRID_STEP

    def unscale_mixture(self, mixture: Mixture) -> Mixture:
        """Convert a mixture over standardized columns to the columns' original units."""
        return Mixture(
            mixture.weights,
            mixture.means * self.scales + self.centers,
            mixture.covariances * np.outer(self.scales, self.scales),
        )


def subsample_rows(samples: Floats, max_count: int) -> Floats:
    """Return a view of at most `max_count` evenly spaced rows of `samples`."""
    return samples[:: -(-len(samples) // max_count)]


def select_kmeans_seeds(samples: Floats, count: int, seed: int) -> Floats:
    """Return `count` rows of `samples`, selected by greedy k-means++ with random seed `seed`.

    Importing scikit-learn's implementation would take longer than most training runs.
    """
    rng, squared_norms = np.random.RandomState(seed), np.einsum("ij,ij->i", samples, samples)
    candidates = rng.choice(len(samples), 1, p=np.full(len(samples), 1 / len(samples)))
    rows, nearest_squares = [], np.full(len(samples), np.inf)
    for _ in range(count):
        products = samples[candidates] @ samples.T
        squares = -2 * products + squared_norms[candidates, None] + squared_norms
        squares = squares.clip(0, nearest_squares)
        totals = squares @ np.ones((len(samples), 1))
        best = totals.argmin()
        rows.append(candidates[best])
        nearest_squares = squares[best]
        draws = totals[best] * rng.uniform(size=2 + int(np.log(count)))
        candidates = np.searchsorted(nearest_squares.cumsum(), draws).clip(max=len(samples) - 1)
    return samples[rows]


def fit_mixture(
    samples: Floats,
    gaussian_count: int,
    variance_floor: float = VARIANCE_FLOOR,
    seed: int = 0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance_nats: float = TOLERANCE_NATS,
) -> Mixture:
    """Fit a mixture to standardized (samples, dimensions) `samples` by EM from k-means++ seeds.

    The mixture has fewer than `gaussian_count` Gaussians if there are under `dimensions + 1`
    samples for each, or if seeds coincide. `variance_floor` is added to every variance.
    """
    sample_count, dimensions = samples.shape
    gaussian_count = min(gaussian_count, sample_count // (dimensions + 1))
    if gaussian_count > 1:
        seeds = np.unique(select_kmeans_seeds(samples, gaussian_count, seed), axis=0)
    else:
        seeds, max_iterations = samples.mean(axis=0, keepdims=True), 1
    # Narrow, equal spheres make the first E step assign each sample to its nearest seed.
    spheres = np.tile(VARIANCE_FLOOR * np.eye(dimensions), (len(seeds), 1, 1))
    initial_mixture = Mixture(np.full(len(seeds), 1 / len(seeds)), seeds, spheres)
    return run_em(initial_mixture, samples, variance_floor, max_iterations, tolerance_nats)


def average_mixtures(mixtures: Sequence[Mixture], samples: Floats) -> Mixture:
    """Return the mean density of `mixtures`, which depends less on EM's initialization.

    Many narrow Gaussians would reject samples just outside the training data, so a low-weight copy
    of the first mixture is added, widened by a fraction of the variance of `samples`. A single
    mixture is returned unchanged.
    """
    if len(mixtures) == 1:
        return mixtures[0]
    widened = mixtures[0].covariances + _TAIL_VARIANCE * np.diag(samples.var(axis=0))
    tail = Mixture(_TAIL_WEIGHT * len(mixtures) * mixtures[0].weights, mixtures[0].means, widened)
    parts = zip(*map(astuple, [*mixtures, tail]), strict=True)
    weights, means, covariances = map(np.concatenate, parts)
    return Mixture(weights / weights.sum(), means, covariances)


def shrink_covariances(mixtures: Sequence[Mixture], fraction: float) -> list[Mixture]:
    """Return `mixtures` with each covariance moved by `fraction` toward the mean of all.

    This is the shrinkage of regularized discriminant analysis. A few demonstrations estimate a
    gesture's mean better than its covariance.
    """
    pooled = np.mean(
        [np.tensordot(mixture.weights, mixture.covariances, 1) for mixture in mixtures], axis=0
    )
    return [
        replace(mixture, covariances=(1 - fraction) * mixture.covariances + fraction * pooled)
        for mixture in mixtures
    ]
