"""Detection and unwrapping of angle channels.

`columns` is one channel of each demonstration, and `times_s` holds their sample times.
"""

import math

import numpy as np

from tactum.arrays import Floats
from tactum.units import conversion_factor, is_convertible

_ANGLE_NAMES = ("roll", "pitch", "yaw")
_NEIGHBOR_STEPS = 3  # On each side of a jump.
_TOLERANCE_TURNS = 0.02  # Allows for noise and encoder resolution.


def unwrap_channel(
    columns: list[Floats], times_s: list[Floats], name: str, unit: str | None
) -> float | None:
    """Unwrap `columns` in place if they are angles, and shift each to the turn of the first.

    Returns the period if any sample changed, and None otherwise.
    """
    if unit is None:
        period = _infer_period(columns, times_s, name)
    else:
        period = conversion_factor("turn", unit) if is_convertible(unit, "turn") else None
    if period is None or not _is_within_period(columns, period):
        return None
    was_wrapped = False
    for index, (column, column_times_s) in enumerate(zip(columns, times_s, strict=True)):
        turns = np.append(0, np.cumsum(_detect_wraps(column / period, column_times_s)))
        if index:
            turns += np.round((column.mean() - columns[0].mean()) / period - turns.mean())
        column -= period * turns
        was_wrapped |= bool(turns.any())
    return period if was_wrapped else None


def _infer_period(columns: list[Floats], times_s: list[Floats], name: str) -> float | None:
    """Return the period, 360 or 2 pi, of a channel with no unit, or None if it is no angle.

    A channel is an angle if it has jumps and all are wraps, or if `name` is roll, pitch or yaw.
    """
    max_abs_value = max(np.abs(column).max() for column in columns)
    steps = np.abs(np.concatenate([np.diff(column) for column in columns]))
    for period in 360.0, math.tau:
        if max_abs_value <= 2 * period and _is_within_period(columns, period):
            pairs = zip(columns, times_s, strict=True)
            wrap_count = sum(
                np.count_nonzero(_detect_wraps(column / period, column_times_s))
                for column, column_times_s in pairs
            )
            if wrap_count and (name in _ANGLE_NAMES or wrap_count == (steps > period / 4).sum()):
                return period
    if name not in _ANGLE_NAMES:
        return None
    # No demonstration wraps, but they may lie on opposite sides of the discontinuity.
    return math.tau if max_abs_value <= math.tau * (0.5 + _TOLERANCE_TURNS) else 360.0


def _is_within_period(columns: list[Floats], period: float) -> bool:
    """Return whether the range of every column is at most one `period`, within tolerance."""
    return all(np.ptp(column) <= period * (1 + _TOLERANCE_TURNS) for column in columns)


def _detect_wraps(turns: Floats, times_s: Floats) -> Floats:
    """Return the signed number of whole turns that wrap in each step of `turns`: (samples - 1,).

    A jump counts as a wrap only if what remains of it resembles the neighboring steps.
    """
    steps, intervals_s = np.diff(turns), np.maximum(np.diff(times_s), 1e-12)
    wraps = np.round(steps)
    regular_steps = np.flatnonzero(wraps == 0)
    for jump in np.flatnonzero(wraps):
        insertion_index = int(np.searchsorted(regular_steps, jump))
        window_start = max(insertion_index - _NEIGHBOR_STEPS, 0)
        neighbors = regular_steps[window_start : insertion_index + _NEIGHBOR_STEPS]
        # Scale for a gap in the recording, across which the step is larger.
        expected_steps = (
            steps[neighbors] * np.maximum(intervals_s[jump] / intervals_s[neighbors], 1)
            if len(neighbors)
            else np.zeros(1)
        )
        residual = abs(steps[jump] - wraps[jump] - expected_steps.mean())
        if residual > np.abs(expected_steps).max() + _TOLERANCE_TURNS:
            wraps[jump] = 0
    return np.asarray(wraps)
