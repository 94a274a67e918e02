"""Resample signals of different rates to common sample times."""

import numpy as np
from numpy.typing import NDArray

from tactum.recording.times import compute_median_step

_STALE_PERIODS = 10
_STALE_S = 1.0


def resample_zero_order_hold(
    source_times_s: NDArray[np.float64], values: NDArray[np.float64], times_s: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the latest of `values` at each of `times_s`, as a running rig would have seen it.

    Topics never start together, so the first value also covers the 1.5 sample periods before it.
    The result is NaN before that, and after both 10 periods and 1 s without a new value.
    """
    period_s = compute_median_step(source_times_s)
    latest_indices = np.maximum(np.searchsorted(source_times_s, times_s, "right") - 1, 0)
    age_s = times_s - source_times_s[latest_indices]
    max_age_s = max(_STALE_S, _STALE_PERIODS * period_s) if period_s else np.inf
    is_valid = (-1.5 * period_s <= age_s) & (age_s <= max_age_s)
    return np.where(is_valid, values[latest_indices], np.nan)
