"""Retiming of a trajectory: slowing it where the axes' limits require, along the same path.

The result is the control points of a uniform cubic B-spline. Their first, second and third
differences bound its speed, acceleration and jerk. `points` is (rows, axes), and `limits` is (3,
axes): speed, acceleration and jerk.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tactum.arrays import Floats

MAX_POINTS = 2048  # Few enough to convert to segments within one control tick.
MIN_STEP_S = 0.01  # Long enough for one frame and one queue to cover ample time.
LIMIT_FRACTION = 0.9  # Of each limit; the remainder is reserved for a change of goal.
DERIVATIVE_ORDERS = np.array([[1], [2], [3]])
_RAMP_FRACTIONS = 0.4 * 0.6 ** np.arange(10)
_SPEED_FRACTIONS = (1.0, 0.85, 0.7)  # Below 1 leaves a margin for changes of speed.


def compute_peak_differences(points: Floats) -> Floats:
    """Return the largest absolute first, second and third differences of `points`: (3, axes).

    The end points are repeated, so the differences include starting from rest and stopping.
    """
    differences, peaks = np.pad(points.T, ((0, 0), (2, 2)), "edge"), []
    for _ in DERIVATIVE_ORDERS:
        differences = np.diff(differences)
        peaks.append(np.abs(differences).max(axis=1))
    return np.array(peaks)


def compute_min_step(points: Floats, limits: Floats) -> float:
    """Return the minimum time between `points` that respects `limits`, in their unit of time."""
    return float(((compute_peak_differences(points) / limits) ** (1 / DERIVATIVE_ORDERS)).max())


def compute_limit_fractions(points: Floats, step_s: float, limits: Floats) -> Floats:
    """Return each axis's peak speed, acceleration and jerk as fractions of `limits`: (3, axes)."""
    return np.asarray(compute_peak_differences(points) / step_s**DERIVATIVE_ORDERS / limits)


def retime_trajectory(points: Floats, duration_s: float, limits: Floats) -> tuple[Floats, float]:
    """Return rest-to-rest control points that follow `points`, and their time step in seconds.

    `points` is evenly spaced over `duration_s`. The result is the shortest of several candidates
    that stay within `LIMIT_FRACTION` of `limits`, and is never faster than the input.
    """
    limits = LIMIT_FRACTION * limits
    points = _evaluate_spline(points, np.linspace(0, 1, min(max(len(points), 200), MAX_POINTS)))
    min_steps_s = np.zeros(len(points) - 1)
    for order, limit in enumerate(limits, start=1):
        order_steps_s = (np.abs(np.diff(points, order, axis=0)) / limit).max(axis=1) ** (1 / order)
        min_steps_s = np.maximum(
            min_steps_s, np.pad(order_steps_s, (order // 2, (order - 1) // 2), "edge")
        )
    candidates = [
        _resample_with_ramps(
            points,
            np.maximum(min_steps_s / speed_fraction, duration_s / len(min_steps_s)),
            ramp_fraction,
            limits,
        )
        for ramp_fraction in _RAMP_FRACTIONS
        for speed_fraction in _SPEED_FRACTIONS
    ]
    return min(candidates, key=lambda candidate: len(candidate[0]) * candidate[1])


def _resample_with_ramps(
    points: Floats, steps_s: Floats, ramp_fraction: float, limits: Floats
) -> tuple[Floats, float]:
    """Resample `points` evenly in time, and return control points and their step in seconds.

    `steps_s` is the minimum duration of each interval of `points`. The start, the stop and each
    change of speed are smoothed over `ramp_fraction` of the duration.
    """
    window_radius = math.ceil(ramp_fraction * len(steps_s) / 2)
    padded_steps_s = np.pad(steps_s, window_radius, "edge")
    steps_s = sliding_window_view(padded_steps_s, 2 * window_radius + 1).max(axis=1)
    times_s = np.append(0, np.cumsum(steps_s))
    max_count = (MAX_POINTS - 4) / (1 + ramp_fraction)
    count = int(np.clip(times_s[-1] / MIN_STEP_S, 8, max_count))
    phases = np.interp(
        np.linspace(0, times_s[-1], count + 1), times_s, np.linspace(0, 1, len(points))
    )
    window = np.hanning(int(ramp_fraction * count) + 3)[1:-1]
    progress = np.append(0, np.cumsum(np.convolve(np.diff(phases), window)))
    control_points = _evaluate_spline(points, progress / progress[-1])
    step_s = max(times_s[-1] / count, compute_min_step(control_points, limits), MIN_STEP_S)
    return control_points, step_s


def _evaluate_spline(points: Floats, phases: Floats) -> Floats:
    """Evaluate the cubic B-spline of `points` at `phases`: 0 is the first point and 1 the last."""
    padded = np.pad(points, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    indices = phases * (len(points) - 1)
    rows = np.minimum(indices.astype(int), len(points) - 2)
    u = (indices - rows)[:, None]
    weights = (1 - u) ** 3, 3 * u**3 - 6 * u**2 + 4, -3 * u**3 + 3 * u**2 + 3 * u + 1, u**3
    return np.asarray(sum(weight * padded[rows + k] for k, weight in enumerate(weights)) / 6)
