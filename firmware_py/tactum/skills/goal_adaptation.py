"""Adaptation of a trajectory to a new start and goal.

`points` is (rows, channels), evenly spaced in time. `start` and `goal` are (channels,).
"""

import numpy as np

from tactum.arrays import Floats


def is_monotone(values: Floats, tolerance: float = 0.002) -> bool:
    """Return whether 1-D `values` rise, with every reversal under `tolerance` times the rise."""
    max_drawdown = (np.maximum.accumulate(values) - values).max()
    return bool(max_drawdown < tolerance * (values[-1] - values[0]))


def compute_smooth_step(phases: Floats) -> Floats:
    """Return the (n, 1) minimum-jerk step from 0 to 1 at (n,) `phases`, clipped to [0, 1]."""
    phase = np.clip(phases, 0, 1)[:, None]
    return np.asarray(phase**3 * (10 - 15 * phase + 6 * phase**2))


def compute_scale_per_unit(points: Floats) -> Floats:
    """Return each channel's change in scale factor per unit change of its start-to-goal distance.

    A channel that runs directly from start to goal scales with that distance, and so stays
    monotone. A channel that returns near its start would be amplified without bound, so its value
    is 0 and it keeps its amplitude.
    """
    distance, span = points[-1] - points[0], np.ptp(points, axis=0)
    directness = np.abs(distance) / np.where(span > 0, span, 1)
    weight = np.clip(4 * directness - 2, 0, 1)  # 0 up to a directness of 1/2, rising to 1 at 3/4.
    weight[np.abs(distance) < 1e-100] = 0  # Too small to divide by.
    return np.asarray(weight / np.where(weight > 0, distance, 1))


def adapt_endpoints(points: Floats, start: Floats, goal: Floats) -> Floats:
    """Return `points` translated to `start`, then scaled and corrected to end exactly at `goal`."""
    offsets = points - points[0]
    scale_change = compute_scale_per_unit(points) * (goal - start - offsets[-1])
    return correct_endpoint(start + offsets * (1 + scale_change), goal)


def correct_endpoint(points: Floats, goal: Floats) -> Floats:
    """Return a copy of `points` that ends at `goal`, with the error blended in at minimum jerk."""
    corrected = points + compute_smooth_step(np.linspace(0, 1, len(points))) * (goal - points[-1])
    corrected[-1] = goal
    return np.asarray(corrected)
