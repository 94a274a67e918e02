"""Discriminative training of the gestures' mixtures, for maximum mutual information (MMI).

EM fits each gesture independently, and places its Gaussians where the samples are dense. Extended
Baum-Welch then moves them to reduce classification errors.
"""

from collections.abc import Sequence

import numpy as np

from tactum.arrays import Floats
from tactum.recognition.mixture import Mixture, compute_whitening
from tactum_host.algorithms.em import compute_log_likelihoods, compute_weighted_moments
from tactum_host.algorithms.mixture_fitting import subsample_rows

_ITERATIONS = 8
_LIKELIHOOD_SCALE = 0.15  # Factor on log-likelihoods, so that a narrow margin is a partial error.
_MIN_SAMPLE_WEIGHT = 1e-3  # One fully misclassified row has a weight of about 1.
# Every mixture scores every gesture's rows. Work is the rows times the elements of all means.
_MAX_WORK, _MIN_ROWS = 20_000_000, 200
_MIN_MASS = 1e-9  # Prevents division by zero for a Gaussian with no samples.


def _update_mixture(
    mixture: Mixture, samples: Floats, sample_weights: Floats, mass: float, variance_floor: float
) -> Mixture:
    """Return `mixture` after one extended Baum-Welch update.

    The Gaussians move toward the `samples` with positive `sample_weights`, and away from those with
    negative ones. `mass` is the gesture's sample count, which damps the update.
    """
    positive, negative = (
        compute_weighted_moments(
            mixture, samples[signed > _MIN_SAMPLE_WEIGHT], signed[signed > _MIN_SAMPLE_WEIGHT]
        )
        for signed in (sample_weights, -sample_weights)
    )
    net = positive - negative
    net_masses, shifts = net[:, -1, -1], net[:, -1, :-1]
    identity = np.eye(samples.shape[1])
    scatters = net[:, :-1, :-1] + net_masses[:, None, None] * variance_floor * identity
    factors = compute_whitening(mixture)[0]
    contractions = -np.linalg.eigvalsh(factors @ scatters @ factors.transpose(0, 2, 1))[:, 0]
    # The old Gaussian's weight in samples, enough to keep the covariance positive definite.
    smoothing_masses = np.maximum(
        mass * mixture.weights + negative[:, -1, -1], 3 * contractions + 2 * abs(net_masses)
    )
    smoothing_masses += _MIN_MASS
    totals = smoothing_masses + net_masses
    weights = mixture.weights * totals / smoothing_masses
    return Mixture(
        weights / weights.sum(),
        mixture.means + shifts / totals[:, None],
        (scatters + smoothing_masses[:, None, None] * mixture.covariances) / totals[:, None, None],
    )


def train_discriminatively(
    mixtures: Sequence[Mixture],
    samples: Sequence[Floats],
    counts: Sequence[int],
    variance_floor: float,
) -> list[Mixture]:
    """Return one mixture per gesture, refined from `mixtures` by extended Baum-Welch.

    Args:
        samples: Each gesture's (samples, features) array, which may be subsampled.
        counts: Each gesture's sample count before subsampling.
        variance_floor: The floor that was added to every variance in EM.
    """
    max_rows = _MAX_WORK // (len(mixtures) * sum(mixture.means.size for mixture in mixtures))
    samples = [subsample_rows(rows, max(max_rows, _MIN_ROWS)) for rows in samples]
    sizes, pooled = [len(rows) for rows in samples], np.concatenate(samples)
    one_hot_labels, importances = np.repeat(np.eye(len(sizes)), sizes, 1), np.divide(counts, sizes)
    for _ in range(_ITERATIONS):
        nats = _LIKELIHOOD_SCALE * np.array(
            [compute_log_likelihoods(mixture, pooled) for mixture in mixtures]
        )
        likelihoods = np.exp(nats - nats.max(axis=0))
        posteriors = likelihoods / likelihoods.sum(axis=0)
        sample_weights = (one_hot_labels - posteriors) * np.repeat(importances, sizes)
        mixtures = [
            _update_mixture(mixture, pooled, weights, count, variance_floor)
            for mixture, weights, count in zip(mixtures, sample_weights, counts, strict=True)
        ]
    return list(mixtures)
