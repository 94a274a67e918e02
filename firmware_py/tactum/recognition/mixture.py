"""Gaussian mixtures with full covariances, and their whitening transform."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Mixture:
    """A Gaussian mixture with full covariance matrices."""

    weights: NDArray[np.float64]  # (gaussians,), summing to 1
    means: NDArray[np.float64]  # (gaussians, dimensions)
    covariances: NDArray[np.float64]  # (gaussians, dimensions, dimensions)

    def compute_marginal(self, input_count: int) -> "Mixture":
        """Return the marginal mixture over the first `input_count` dimensions."""
        return Mixture(
            self.weights,
            self.means[:, :input_count],
            self.covariances[:, :input_count, :input_count],
        )


@cache  # EM whitens on every iteration, and np.tril would rebuild this mask each time.
def _get_lower_triangle_mask(size: int) -> NDArray[np.bool_]:
    """Return a cached (`size`, `size`) mask that is true on and below the diagonal."""
    return np.tri(size, dtype=bool)


def compute_whitening(mixture: Mixture) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the whitening factor U and the log peak c of each Gaussian.

    A Gaussian's weighted log density at x is c - |U (x - mean)|^2 / 2.

    Returns:
        The lower-triangular factors, (gaussians, dimensions, dimensions), and the log peaks in
            nats, (gaussians,).

    Raises:
        numpy.linalg.LinAlgError: If a covariance is not positive definite.
    """
    # Factor the correlations: channels may differ in scale by many orders of magnitude.
    deviations = np.sqrt(mixture.covariances.diagonal(0, 1, 2))[:, None, :]
    correlations = mixture.covariances / deviations / deviations.transpose(0, 2, 1)
    inverses = np.linalg.inv(np.linalg.cholesky(correlations))
    factors = np.where(_get_lower_triangle_mask(inverses.shape[1]), inverses, 0.0) / deviations
    log_determinants = np.log(factors.diagonal(0, 1, 2)).sum(axis=1)
    constant = 0.5 * mixture.means.shape[1] * np.log(2 * np.pi)
    return factors, np.log(mixture.weights) + log_determinants - constant
