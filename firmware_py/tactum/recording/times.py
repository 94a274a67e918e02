"""Validate arrays of sample times, and estimate their period."""

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError

_SPREADSHEET_DAYS = (36_892, 71_590)  # the years 2001 to 2096, as spreadsheet day numbers
_MIN_STEP_S = 1e-6
_MAX_TIME = 1e30  # in any unit


def check_time_order(
    times: NDArray[np.float64], row_numbers: NDArray[np.int64], error_context: str
) -> None:
    """Raise `UserError` if `times` are not finite, decrease, or are constant over 3 or more rows.

    The message starts with `error_context`, such as "trial.csv, line", and the offending entry of
    `row_numbers`.
    """
    if (invalid_rows := np.flatnonzero(~(np.abs(times) < _MAX_TIME))).size:
        raise UserError(
            f"{error_context} {row_numbers[invalid_rows[0]]}: the time is "
            f"{times[invalid_rows[0]]}.",
            hint="Give every row a finite time.",
        )
    if (decreasing_rows := np.flatnonzero(np.diff(times) < 0)).size:
        row = decreasing_rows[0] + 1
        raise UserError(
            f"{error_context} {row_numbers[row]}: time runs backwards, by "
            f"{times[row - 1] - times[row]:.6g}.",
            hint="Sort the rows by time, or save each trial as a separate file.",
        )
    if len(times) > 2 and times[0] == times[-1]:
        raise UserError(
            f"{error_context} {row_numbers[-1]}: the time has not advanced since the start.",
            hint="Record it with more digits, or give --sample-rate.",
        )


def compute_median_step(times: NDArray[np.float64]) -> float:
    """Return the median positive difference between consecutive `times`, or 0 if all are equal."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def is_unambiguously_seconds(times: NDArray[np.float64]) -> bool:
    """Return whether unitless sample `times` can only be seconds.

    That holds if they are constant, or if their median step is from 1e-6 to below 0.99 and they do
    not resemble spreadsheet day numbers.
    """
    if not (step := compute_median_step(times)):
        return True
    may_be_days = _SPREADSHEET_DAYS[0] <= times[0] < _SPREADSHEET_DAYS[1] and step < 1e-4
    return _MIN_STEP_S <= step < 0.99 and not may_be_days
