"""Parse lines of numbers into samples, independently of the transport."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tactum.config.schema import Positive
from tactum.errors import UserError, suggest_name
from tactum.recording.columns import Column
from tactum.sensors.live import INERTIAL_UNITS, WRENCH_UNITS, LiveSensor
from tactum.units import conversion_factor

MAX_LINE_BYTES = 1024
TIME_COLUMN, IGNORED_COLUMN = "t", "-"
MAX_CLOCK_DRIFT = 0.01  # relative; covers a microcontroller clocked by a ceramic resonator
CLOCK_JUMP_THRESHOLD_S = 1.0
_SEPARATOR = re.compile(rb"[ \t]*[,;][ \t]*|[ \t]+")


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """The `[sensor]` keys common to `csv_serial` and `csv_udp`.

    Attributes:
        columns: Comma-separated column names, each with an optional unit: "t [ms], fx [N]".
        full_scale: Channel name to the magnitude, in its column's unit, that counts as saturated.
    """

    columns: str
    full_scale: Mapping[str, Positive] = field(default_factory=dict)


class SenderClock:
    """Maps a sender's timestamps to the local clock.

    The offset is that of the line with the lowest latency, and may grow by `MAX_CLOCK_DRIFT`.
    """

    def __init__(self) -> None:
        """Start with no line received, so that the first timestamp sets the offset."""
        self._offset_s = self._sent_s = 0.0
        self._arrived_s = -math.inf

    def convert_to_local_s(self, sent_s: float, arrived_s: float) -> float | None:
        """Convert the sender's timestamp `sent_s` to the local clock; return None if out of order.

        `arrived_s` is the local arrival time. It updates the offset between the clocks, estimated
        as the minimum of `arrived_s - sent_s` with an allowance for drift.
        """
        arrival_gap_s, step_s = arrived_s - self._arrived_s, sent_s - self._sent_s
        if arrival_gap_s > CLOCK_JUMP_THRESHOLD_S or abs(step_s) > CLOCK_JUMP_THRESHOLD_S:
            # The sender restarted, or its clock wrapped.
            self._offset_s = math.inf
        elif step_s < 0:
            return None
        self._offset_s = min(arrived_s - sent_s, self._offset_s + MAX_CLOCK_DRIFT * max(step_s, 0))
        self._sent_s, self._arrived_s = sent_s, arrived_s
        return sent_s + self._offset_s


class CsvLineParser:
    """Parses lines with the columns in `CsvOptions`, and queues their samples on a sensor.

    Attributes:
        units: Channel name to the unit of its output values, or None if unknown.
    """

    def __init__(self, options: CsvOptions, source_name: str) -> None:
        """Parse `options.columns` into the column indices, output units and conversion factors.

        `source_name` identifies the sender in error messages.

        Raises:
            UserError: A column name is empty or repeated, a unit cannot be converted, no column is
                a channel, or `options.full_scale` names an unknown channel.
        """
        columns = [Column.from_title(cell) for cell in options.columns.split(",")]
        names = [column.name for column in columns]
        for name in names:
            if not name or (name != IGNORED_COLUMN and names.count(name) > 1):
                raise UserError(
                    f"sensor.columns has an empty or repeated name, got {options.columns!r}.",
                    hint='Name each column once, as in "t [ms], fx [N], fy [N]", and write '
                    f"{IGNORED_COLUMN} for one to ignore.",
                )
        channels = {
            index: column
            for index, column in enumerate(columns)
            if column.name not in (TIME_COLUMN, IGNORED_COLUMN)
        }
        if not channels:
            raise UserError(
                f"sensor.columns names no channel, got {options.columns!r}.",
                hint="Add one, such as fx.",
            )
        self.units = {column.name: _get_output_unit(column) for column in channels.values()}
        for name in options.full_scale:
            if name not in self.units:
                raise UserError(
                    f"sensor.full_scale: no column {name!r}.", hint=suggest_name(name, self.units)
                )
        self._source_name = source_name
        self._column_count = len(columns)
        self._channel_indices = list(channels)
        self._numeric_indices = [
            index for index, name in enumerate(names) if name != IGNORED_COLUMN
        ]
        self._factors = np.array(
            [_compute_unit_factor(column, _get_output_unit(column)) for column in channels.values()]
        )
        self._full_scales = [
            (names.index(name), limit) for name, limit in options.full_scale.items()
        ]
        self._time_index = names.index(TIME_COLUMN) if TIME_COLUMN in names else None
        if self._time_index is not None:
            self._seconds_per_unit = _compute_unit_factor(columns[self._time_index], "s")
        self._clock = SenderClock()

    def process_line(self, line: bytes, sent_s: float, sensor: LiveSensor) -> None:
        """Queue the sample in `line` on `sensor`, or report to `sensor` why the line is invalid.

        `sent_s` is the latest monotonic time at which the line can have been sent. A blank line is
        ignored.
        """
        if not (line := line.strip()):
            return None
        cells = _SEPARATOR.split(line.removesuffix(b",").removesuffix(b";").rstrip())
        try:
            # Python would read 1_0 as ten.
            if len(cells) != self._column_count or any(
                b"_" in cells[index] for index in self._numeric_indices
            ):
                raise ValueError
            values = np.array([float(cells[index]) for index in self._channel_indices])
            taken_s = self._compute_sample_time_s(cells, sent_s)
        except ValueError:
            return sensor.complain(
                f"{self._source_name} sent {line[:60].decode('latin-1')!a}, which is not "
                f"{self._column_count} columns of numbers. Check sensor.columns and how the "
                "sender is set."
            )
        if taken_s is None or sent_s - taken_s > CLOCK_JUMP_THRESHOLD_S:
            return sensor.complain(
                f"{self._source_name}: the sender's time runs backwards or slow. Check the unit of "
                f"{TIME_COLUMN} in sensor.columns, and that there is one sender."
            )
        is_saturated = any(abs(float(cells[index])) >= limit for index, limit in self._full_scales)
        with np.errstate(over="ignore"):
            return sensor.put(taken_s, values * self._factors, is_saturated)

    def _compute_sample_time_s(self, cells: list[bytes], sent_s: float) -> float | None:
        """Return the line's time on the local clock, or None if the line is out of order.

        Without a time column the result is `sent_s`. Raises `ValueError` for an invalid time cell.
        """
        if self._time_index is None:
            return sent_s
        stated_s = float(cells[self._time_index]) * self._seconds_per_unit
        if not abs(stated_s) < 1e10:  # beyond this a float loses microseconds
            raise ValueError
        return self._clock.convert_to_local_s(stated_s, sent_s)


def _get_output_unit(column: Column) -> str | None:
    """Return the unit that the values of `column` are converted to, or None if unknown.

    A force or torque always has a unit, since the force limits apply to it.
    """
    if column.name in WRENCH_UNITS:
        return WRENCH_UNITS[column.name]
    return column.unit and INERTIAL_UNITS.get(column.name, column.unit)


def _compute_unit_factor(column: Column, unit: str | None) -> float:
    """Return the factor that converts values of `column` to `unit`."""
    return conversion_factor(column.unit, unit, f"sensor.columns, {column.title}")
