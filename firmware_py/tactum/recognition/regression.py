"""Gaussian mixture regression: the expected outputs and their variances, given the inputs."""

import math

import numpy as np
from numpy.typing import NDArray

from tactum.jit import jit
from tactum.recognition.mixture import Mixture, compute_whitening

# Whitened inputs are clamped to this many standard deviations, to prevent overflow.
_MAX_DEVIATIONS = 1e12


def build_regression_table(mixture: Mixture, input_count: int) -> NDArray[np.float64]:
    """Pack `mixture` for `regress_outputs`. Its first `input_count` dimensions are the inputs.

    The result has shape (gaussians, inputs + outputs, inputs + 2). Let r be the inputs minus their
    means. The row of an input holds its row of the whitening factor U, its mean, and the log peak.
    The row of an output holds its gains on U r, its mean, and its variance conditional on the
    inputs.
    """
    factors, log_peaks = compute_whitening(mixture.compute_marginal(input_count))
    table = np.zeros((*mixture.means.shape, input_count + 2))
    table[:, :input_count, :input_count] = factors
    table[:, input_count:, :input_count] = (
        mixture.covariances[:, input_count:, :input_count] @ factors.mT
    )
    table[:, :, input_count] = mixture.means
    table[:, :input_count, input_count + 1] = log_peaks[:, None]
    explained_variances = (table[:, input_count:, :input_count] ** 2).sum(axis=2)
    variances = np.diagonal(mixture.covariances, axis1=1, axis2=2)[:, input_count:]
    table[:, input_count:, input_count + 1] = np.maximum(variances - explained_variances, 0)
    return table


@jit()
def regress_outputs(
    table: NDArray[np.float64],
    sample: NDArray[np.float64],
    outputs: NDArray[np.float64],
    variances: NDArray[np.float64],
) -> None:
    """Compute the conditional mean and variance of each output at `sample`, in place.

    Args:
        table: The result of `build_regression_table`.
        sample: The inputs. Any further elements are ignored.
        outputs: (outputs,), which must be zero on entry. Receives the means.
        variances: (outputs,). Receives the sum of the variances within and between Gaussians.
    """
    input_count = table.shape[2] - 2
    whitened = np.empty(input_count)
    best_score, total_weight = -math.inf, 0.0
    variances[:] = 0.0
    for k in range(len(table)):
        score = table[k, 0, input_count + 1]
        for i in range(input_count):
            z = 0.0
            for j in range(i + 1):
                z += table[k, i, j] * (sample[j] - table[k, j, input_count])
            whitened[i] = z if abs(z) < _MAX_DEVIATIONS else _MAX_DEVIATIONS
            if z <= -_MAX_DEVIATIONS:
                whitened[i] = -_MAX_DEVIATIONS
            score -= 0.5 * whitened[i] * whitened[i]
        # Weights are kept relative to the best Gaussian so far, so they never all underflow.
        ratio = math.exp(-abs(score - best_score))
        old_scale, new_weight = (ratio, 1.0) if score > best_score else (1.0, ratio)
        best_score = max(best_score, score)
        total_weight = old_scale * total_weight + new_weight
        responsibility = new_weight / total_weight
        for i in range(len(outputs)):
            expected = table[k, input_count + i, input_count]
            for j in range(input_count):
                expected += table[k, input_count + i, j] * whitened[j]
            difference = expected - outputs[i]
            conditional_variance = table[k, input_count + i, input_count + 1]
            outputs[i] = (1 - responsibility) * outputs[i] + responsibility * expected
            running_variance = variances[i] + responsibility * difference * difference
            weighted_variance = responsibility * conditional_variance
            variances[i] = (1 - responsibility) * running_variance + weighted_variance
