"""Extension of a mixture over features to the guidance outputs."""

import numpy as np
from numpy.typing import NDArray

from tactum.recognition.mixture import Mixture
from tactum_host.algorithms.em import extend_to_outputs
from tactum_host.algorithms.mixture_fitting import VARIANCE_FLOOR


def add_outputs(mixture: Mixture, samples: NDArray[np.float64], channel_count: int) -> Mixture:
    """Return `mixture` extended to the outputs, with its marginal over the features unchanged.

    Each Gaussian gets a least-squares linear fit to its own samples, so that regularization for
    recognition does not attenuate guidance. The fit uses only the channels' current values, because
    with their moving averages guidance would lag the operator.

    Args:
        samples: Standardized rows of the features followed by the outputs.
        channel_count: The number of leading features that are current values.
    """
    feature_count = mixture.means.shape[1]
    if samples.shape[1] == feature_count:
        return mixture
    joint = extend_to_outputs(mixture, samples, VARIANCE_FLOOR)
    values, outputs = slice(channel_count), slice(feature_count, None)
    sample_cross_covariances = joint.covariances[:, values, outputs]
    # Without the ridge, a Gaussian with few samples would extrapolate their noise.
    variances = np.diagonal(mixture.covariances, axis1=1, axis2=2)
    ridge = variances[:, None, values] * np.eye(channel_count)
    ridge /= np.maximum(1.0, joint.weights * len(samples))[:, None, None] ** 2
    value_covariances = joint.covariances[:, values, values] + ridge
    gains = np.linalg.solve(value_covariances, sample_cross_covariances).mT
    shifts = (mixture.means - joint.means[:, :feature_count])[:, values, None]
    means = joint.means[:, outputs] + (gains @ shifts)[..., 0]
    cross_covariances = gains @ mixture.covariances[:, values]
    output_covariances = (
        cross_covariances[..., values] @ gains.mT
        + joint.covariances[:, outputs, outputs]
        - gains @ sample_cross_covariances
    )
    covariances = np.block(
        [[mixture.covariances, cross_covariances.mT], [cross_covariances, output_covariances]]
    )
    return Mixture(mixture.weights, np.hstack([mixture.means, means]), covariances)
