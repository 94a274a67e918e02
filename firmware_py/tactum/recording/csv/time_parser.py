"""Convert a CSV time column to seconds, from numbers in any time unit or from timestamps."""

import math
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recording.columns import Column
from tactum.recording.csv.numbers import NumberParser, normalize_number
from tactum.recording.csv.timestamps import compute_elapsed_s, is_timestamp, parse_timestamps
from tactum.recording.logger import log_warning
from tactum.recording.times import check_time_order, compute_median_step, is_unambiguously_seconds
from tactum.units import conversion_factor

_TICKS_PER_SECOND = (1.0, 1e3, 1e6, 1e9)
_UNIX_TIME_RANGE_S = (1e9, 4e9)  # the years 2001 to 2096


class TimeParser:
    """Accumulates a file's time column one chunk at a time, then converts it to seconds."""

    def __init__(self, column: Column, number_parser: NumberParser, error_context: str) -> None:
        """Create empty chunk lists for the time column `column`.

        `number_parser` is shared with the file's other columns, and `error_context` identifies the
        file in error messages.
        """
        self._column = column
        self._number_parser = number_parser
        self._error_context = error_context
        self._tick_chunks: list[NDArray[np.float64]] = []
        self._timestamp_chunks: list[NDArray[np.int64]] = []
        self._line_number_chunks: list[NDArray[np.int64]] = []
        self._origin = Decimal(0)

    @property
    def accepts_floats(self) -> bool:
        """Whether the cells so far are numbers other than Unix time, so floats lose no digits."""
        return bool(self._tick_chunks) and not self._origin

    def append_floats(self, ticks: NDArray[np.float64], line_numbers: range) -> None:
        """Append a chunk of already parsed times, in the file's unit. Requires `accepts_floats`."""
        self._line_number_chunks.append(np.arange(line_numbers.start, line_numbers.stop))
        self._tick_chunks.append(ticks.copy())

    def append_cells(self, cells: Sequence[str], line_numbers: Sequence[int]) -> None:
        """Parse and append a chunk of time cells.

        The file's first cell selects timestamps or numbers. Unix time is stored relative to that
        cell, subtracted in decimal arithmetic.
        """
        is_first = not self._line_number_chunks
        self._line_number_chunks.append(np.array(line_numbers))
        if self._timestamp_chunks or (is_first and is_timestamp(cells[0])):
            self._timestamp_chunks.append(
                parse_timestamps(cells, line_numbers, self._error_context)
            )
            return
        ticks = self._number_parser.parse_column(cells, line_numbers, self._column.title)
        if is_first and _UNIX_TIME_RANGE_S[0] <= ticks[0] < math.inf:
            self._origin = _parse_decimal(cells[0])
        if self._origin and np.isfinite(ticks).all():  # a float would lose digits of Unix time
            ticks = np.array([float(_parse_decimal(cell) - self._origin) for cell in cells])
        self._tick_chunks.append(ticks)

    def convert_to_seconds(
        self, time_unit: str | None, stated_rate_hz: float | None
    ) -> tuple[NDArray[np.float64], float]:
        """Return all times in seconds, and the Unix time in seconds subtracted from them, or 0.

        The unit of a numeric column is that in its title, or else `time_unit`, or else inferred.
        Raises `UserError` if the times are out of order or the unit cannot be inferred.
        """
        line_numbers = np.concatenate(self._line_number_chunks)
        if self._timestamp_chunks:
            times = compute_elapsed_s(
                np.concatenate(self._timestamp_chunks), line_numbers, self._error_context
            )
        else:
            times = np.concatenate(self._tick_chunks)
        check_time_order(times, line_numbers, f"{self._error_context}, line")
        if len(times) > 10 * (1 + np.count_nonzero(np.diff(times))):
            log_warning(
                f"{self._error_context}: many rows share each time. --sample-rate spaces them "
                "evenly."
            )
        if self._timestamp_chunks:
            return times, 0.0
        if unit := self._column.unit or time_unit:
            ticks_per_second = conversion_factor(
                "s", unit, f"{self._error_context}, {self._column.title}"
            )
            # Round, because 1 / 1e-9 is slightly less than 1e9.
            ticks_per_second = float(f"{ticks_per_second:.15g}")
        else:
            ticks_per_second = self._infer_ticks_per_second(times, stated_rate_hz, line_numbers[0])
        return times / ticks_per_second, float(self._origin) / ticks_per_second

    def _infer_ticks_per_second(
        self, ticks: NDArray[np.float64], stated_rate_hz: float | None, line: int
    ) -> float:
        """Infer the scale of the unitless times `ticks` in units per second, such as 1000 for ms.

        The unit must make the first value a plausible Unix time, or the median step match
        `stated_rate_hz`, the file's declared sample rate. Otherwise it is seconds, if that is
        unambiguous. Raises `UserError`, citing `line`, if the unit is ambiguous.
        """
        step, (earliest_s, latest_s) = compute_median_step(ticks), _UNIX_TIME_RANGE_S
        for ticks_per_second in _TICKS_PER_SECOND:
            is_unix_time = earliest_s <= float(self._origin) / ticks_per_second < latest_s
            if is_unix_time and step <= ticks_per_second:
                return ticks_per_second
            if stated_rate_hz and math.isclose(
                step * stated_rate_hz, ticks_per_second, rel_tol=0.1
            ):
                return ticks_per_second
        if stated_rate_hz and step == 1:  # the column is a sample index
            return stated_rate_hz
        if is_unambiguously_seconds(ticks):
            return 1.0
        if self._column.name == "t" and step == 1:  # in Tactum's own files, t is in seconds
            log_warning(
                f"{self._error_context}: t steps by 1, read as seconds. If not, give --time-unit."
            )
            return 1.0
        raise UserError(
            f"{self._error_context}, line {line}: {self._column.title!r} steps by {step:.6g} and "
            "states no unit.",
            hint="Give --time-unit s, ms, us, ns or days, or head the column like 'time [ms]'. "
            "If it counts samples, give --sample-rate.",
        )


def _parse_decimal(cell: str) -> Decimal:
    """Parse a numeric `cell` without rounding; return 0 if `Decimal` cannot represent it."""
    try:
        return Decimal(normalize_number(cell).replace(",", "."))
    except InvalidOperation:  # a finite float whose exponent is out of Decimal's range
        return Decimal(0)
