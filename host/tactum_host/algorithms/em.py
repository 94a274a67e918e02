"""Expectation-maximization (EM) for Gaussian mixtures with full covariances.

Equations are those of Pérez-del-Pulgar et al., Electronics 2019, 8, 772.

A Gaussian's moments are the weighted sum over samples of r r', where r is the sample minus the
Gaussian's mean, with a 1 appended. Their last row therefore holds the first moments and the mass.
"""

import math

import numpy as np

from tactum.arrays import Floats
from tactum.jit import jit
from tactum.recognition.mixture import Mixture, compute_whitening

TOLERANCE_NATS = 1e-3  # Per sample. This is the paper's threshold C.
MAX_ITERATIONS = 100
_BLOCK_SIZE = 256  # Samples per block, so that they stay in cache and the inner loops vectorize.
_NEGLIGIBLE_NATS = -37.0  # Below this, exp() is lost to rounding when added to 1.
_FASTMATH_FLAGS = {"reassoc", "contract"}
_NO_PRIORS, _NO_WEIGHTS = np.empty((0, 0)), np.empty(0)


@jit(fastmath=_FASTMATH_FLAGS, nogil=True)
def _run_e_step(
    blocks: Floats,
    sample_count: int,
    means: Floats,
    factors: Floats,
    log_peaks: Floats,
    log_priors: Floats,
    weights: Floats,
    sample_nats: Floats,
    moments: Floats,
) -> None:
    """Run the E step: fill `sample_nats`, and accumulate the moments for the M step.

    Args:
        blocks: (blocks, dimensions, _BLOCK_SIZE) samples, of which `sample_count` are valid.
        means: (gaussians, dimensions).
        factors: (gaussians, inputs, inputs) whitening factors. Only the first `inputs` dimensions
            determine the responsibilities.
        log_peaks: (gaussians,) weighted log densities at the means.
        log_priors: (gaussians, samples) terms added to the log densities, or empty.
        weights: (samples,) weights in the moments, or empty for 1.
        sample_nats: (samples,). Receives each sample's log-likelihood.
        moments: (gaussians, dimensions + 1, dimensions + 1). The moments are added to its lower
            triangles. If it is empty, the samples are only scored.
    """
    gaussian_count, input_count, _ = factors.shape
    dimensions = blocks.shape[1]
    responsibilities = np.empty((gaussian_count, _BLOCK_SIZE))
    residuals = np.empty((dimensions + 1, _BLOCK_SIZE))
    row = np.empty(_BLOCK_SIZE)
    for block in range(len(blocks)):
        size = min(_BLOCK_SIZE, sample_count - block * _BLOCK_SIZE)
        for k in range(gaussian_count):
            for n in range(size):
                responsibilities[k, n] = log_peaks[k]
            for n in range(size if len(log_priors) else 0):
                responsibilities[k, n] += log_priors[k, block * _BLOCK_SIZE + n]
            for i in range(input_count):
                mean = means[k, i]
                for n in range(size):
                    residuals[i, n] = blocks[block, i, n] - mean
                    row[n] = 0.0
                for j in range(i + 1):
                    factor = factors[k, i, j]
                    for n in range(size):
                        row[n] += factor * residuals[j, n]
                for n in range(size):
                    responsibilities[k, n] -= 0.5 * row[n] * row[n]
        for n in range(size):
            best = responsibilities[0, n]
            for k in range(1, gaussian_count):
                best = max(best, responsibilities[k, n])
            total = 0.0
            for k in range(gaussian_count):
                difference = responsibilities[k, n] - best
                responsibilities[k, n] = (
                    math.exp(difference) if difference > _NEGLIGIBLE_NATS else 0.0
                )
                total += responsibilities[k, n]
            row[n] = 1.0 / total
            sample_nats[block * _BLOCK_SIZE + n] = best + math.log(total)
        for n in range(size if len(weights) else 0):
            row[n] *= weights[block * _BLOCK_SIZE + n]
        for k in range(len(moments)):
            for n in range(size):
                responsibilities[k, n] *= row[n]
                residuals[dimensions, n] = 1.0
            for i in range(dimensions):
                mean = means[k, i]
                for n in range(size):
                    residuals[i, n] = blocks[block, i, n] - mean
            for i in range(dimensions + 1):
                for j in range(i + 1):
                    total = 0.0
                    for n in range(size):
                        total += responsibilities[k, n] * residuals[i, n] * residuals[j, n]
                    moments[k, i, j] += total


@jit(nogil=True)
def _symmetrize_matrices(matrices: Floats) -> None:
    """Copy the lower triangle of each of `matrices` to its upper triangle, in place."""
    for matrix in matrices:
        for i in range(len(matrix)):
            for j in range(i):
                matrix[j, i] = matrix[i, j]


@jit(nogil=True)
def _run_m_step(
    moments: Floats, means: Floats, variance_floor: float
) -> tuple[Floats, Floats, Floats]:
    """Return each Gaussian's mass, mean and covariance from its symmetric `moments` about `means`.

    `variance_floor` is added to every variance.
    """
    gaussian_count, last = means.shape
    masses, new_means = np.empty(gaussian_count), np.empty((gaussian_count, last))
    covariances = np.empty((gaussian_count, last, last))
    for k in range(gaussian_count):
        # The constant prevents division by zero for a Gaussian with no samples.
        mass = masses[k] = moments[k, last, last] + 1e-14
        for i in range(last):
            shift = moments[k, last, i] / mass
            new_means[k, i] = means[k, i] + shift
            for j in range(last):
                second_moment = moments[k, i, j] / mass + (variance_floor if i == j else 0.0)
                covariances[k, i, j] = second_moment - shift * (moments[k, last, j] / mass)
    return masses, new_means, covariances


def _split_into_blocks(samples: Floats) -> Floats:
    """Rearrange (samples, dimensions) as zero-padded (blocks, dimensions, _BLOCK_SIZE)."""
    padded = np.pad(samples, ((0, -len(samples) % _BLOCK_SIZE), (0, 0)))
    blocks = padded.reshape(-1, _BLOCK_SIZE, samples.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(blocks, dtype=np.float64)


def _sum_moments(
    mixture: Mixture,
    blocks: Floats,
    sample_count: int,
    means: Floats,
    log_priors: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """Return each Gaussian's weighted sum of r r' over samples, and each sample's log-likelihood.

    r is a sample from `blocks` minus the Gaussian's row of `means`, with a 1 appended. The
    responsibilities come from `mixture`, which may cover only the leading dimensions of `means`.
    The other arguments are as for `_run_e_step`.
    """
    gaussian_count, dimensions = means.shape
    scores = np.empty(sample_count)
    moments = np.zeros((gaussian_count, dimensions + 1, dimensions + 1))
    _run_e_step(
        blocks,
        sample_count,
        means,
        *compute_whitening(mixture),
        log_priors,
        weights,
        scores,
        moments,
    )
    _symmetrize_matrices(moments)
    return moments, scores


def compute_weighted_moments(mixture: Mixture, samples: Floats, weights: Floats) -> Floats:
    """Return each Gaussian's sum of r r' over `samples`, weighted by responsibility and `weights`.

    r is the sample minus the Gaussian's mean, with a 1 appended. `weights` has shape (samples,),
    and the result (gaussians, dimensions + 1, dimensions + 1).
    """
    blocks = _split_into_blocks(samples)
    return _sum_moments(mixture, blocks, len(samples), mixture.means, _NO_PRIORS, weights)[0]


def _run_iteration(
    mixture: Mixture,
    blocks: Floats,
    sample_count: int,
    means: Floats,
    variance_floor: float,
    log_priors: Floats = _NO_PRIORS,
) -> tuple[Mixture, float]:
    """Run one E and one M step. Return the new mixture and the old one's mean log-likelihood."""
    moments, scores = _sum_moments(mixture, blocks, sample_count, means, log_priors, _NO_WEIGHTS)
    masses, means, covariances = _run_m_step(moments, means, variance_floor)
    return Mixture(masses / masses.sum(), means, covariances), float(scores.sum() / sample_count)


def compute_log_likelihoods(mixture: Mixture, samples: Floats) -> Floats:
    """Return the floating-point log density of each row of `samples`, in nats."""
    scores = np.empty(len(samples))
    means = np.ascontiguousarray(mixture.means)
    blocks, no_moments = _split_into_blocks(samples), np.empty((0, 0, 0))
    factors, peaks = compute_whitening(mixture)
    _run_e_step(
        blocks, len(scores), means, factors, peaks, _NO_PRIORS, _NO_WEIGHTS, scores, no_moments
    )
    return scores


def run_em(
    initial_mixture: Mixture,
    samples: Floats,
    variance_floor: float,
    max_iterations: int = MAX_ITERATIONS,
    tolerance_nats: float = TOLERANCE_NATS,
) -> Mixture:
    """Fit a mixture to (samples, dimensions) `samples` by EM (equations 5 to 10).

    `variance_floor` is added to every variance. Iteration stops when the log-likelihood per sample
    changes by less than `tolerance_nats`, or after `max_iterations`.
    """
    blocks, mixture, previous_score = _split_into_blocks(samples), initial_mixture, -math.inf
    for _ in range(max_iterations):
        mixture, score = _run_iteration(
            mixture, blocks, len(samples), mixture.means, variance_floor
        )
        if abs(score - previous_score) < tolerance_nats:
            break
        previous_score = score
    return mixture


def refit_with_priors(
    mixture: Mixture, samples: Floats, log_priors: Floats, variance_floor: float
) -> Mixture:
    """Run one EM iteration with (gaussians, samples) `log_priors` instead of the log weights."""
    offsets = np.ascontiguousarray(log_priors - np.log(mixture.weights)[:, None])
    blocks = _split_into_blocks(samples)
    return _run_iteration(mixture, blocks, len(samples), mixture.means, variance_floor, offsets)[0]


def extend_to_outputs(mixture: Mixture, samples: Floats, variance_floor: float) -> Mixture:
    """Refit a mixture over the leading columns of `samples` to all columns, in one EM iteration."""
    input_count = mixture.means.shape[1]
    output_means = np.tile(samples[:, input_count:].mean(axis=0), (len(mixture.weights), 1))
    means = np.hstack([mixture.means, output_means])
    blocks = _split_into_blocks(samples)
    return _run_iteration(mixture, blocks, len(samples), means, variance_floor)[0]
