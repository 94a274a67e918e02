"""Gaussian mixture regression (GMR) on time, from one mixture over time and all channels."""

import numpy as np

from tactum.arrays import Floats
from tactum.recognition.mixture import Mixture
from tactum.recognition.regression import build_regression_table, regress_outputs
from tactum_host.algorithms.em import run_em
from tactum_host.algorithms.mixture_fitting import Scaling, subsample_rows

_GAUSSIAN_COUNTS = (8, 16, 32, 64)
_VARIANCE_FLOOR = 1e-4
_MAX_SAMPLES = 10_000
_ITERATIONS = 10  # With more, Gaussians drift from their time slices to fit single demonstrations.
FIT_TOLERANCE = 0.01  # RMS error, as a fraction of the motion's size.


def compute_rms_error(curve: Floats, target: Floats, scales: Floats) -> float:
    """Return the RMS distance between the (rows, channels) arrays `curve` and `target`.

    Each channel is first multiplied by its factor in `scales`.
    """
    return float(np.linalg.norm((curve - target) * scales) / np.sqrt(len(curve)))


def regress_on_time(stack: Floats, scales: Floats) -> Floats:
    """Return the (rows, channels) trajectory from Gaussian mixture regression of `stack` on time.

    `stack` is the aligned demonstrations, as (demonstrations, rows, channels). The number of
    Gaussians doubles from 8 to 64 until the curve is within tolerance of their mean, with channels
    weighted by `scales`.
    """
    phases = np.broadcast_to(np.linspace(0, 1, stack.shape[1])[:, None], (*stack.shape[:2], 1))
    by_time = np.concatenate([phases, stack], axis=2).transpose(1, 0, 2)
    scaling = Scaling.from_samples(by_time.reshape(-1, by_time.shape[2]))
    by_time = (by_time - scaling.centers) / scaling.scales
    max_time_steps = max(200, _MAX_SAMPLES // len(stack))
    samples = subsample_rows(by_time, max_time_steps).reshape(-1, by_time.shape[2])
    for gaussian_count in _GAUSSIAN_COUNTS:
        mixture = run_em(
            _initialize_mixture(samples, gaussian_count), samples, _VARIANCE_FLOOR, _ITERATIONS
        )
        table, curve = build_regression_table(mixture, 1), np.zeros(stack.shape[1:])
        for sample, outputs in zip(np.ascontiguousarray(by_time[:, 0]), curve, strict=True):
            regress_outputs(table, sample, outputs, np.zeros_like(outputs))
        curve = curve * scaling.scales[1:] + scaling.centers[1:]
        if compute_rms_error(curve, stack.mean(axis=0), scales) < 2 * FIT_TOLERANCE:
            break
    return curve


def _initialize_mixture(samples: Floats, gaussian_count: int) -> Mixture:
    """Return a mixture with one Gaussian for each equal slice of the time-ordered `samples`."""
    slices = np.array_split(samples, gaussian_count)
    floor = _VARIANCE_FLOOR * np.eye(samples.shape[1])
    means = np.array([time_slice.mean(axis=0) for time_slice in slices])
    covariances = np.array([np.cov(time_slice.T, bias=True) + floor for time_slice in slices])
    return Mixture(np.full(gaussian_count, 1 / gaussian_count), means, covariances)
