"""Select and group a log's columns into line charts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.runlog import RunLog

LINES_PER_CHART = 6
_QUANTITY_BY_UNIT = {"N": "Force", "Nm": "Torque"}
_QUANTITY_BY_CHANNEL = {
    letter + direction: name
    for letter, name in (("f", "Force"), ("t", "Torque"))
    for direction in "xyz"
}


@dataclass(frozen=True, eq=False)
class Chart:
    """The data of one panel: up to `LINES_PER_CHART` named lines over the times `t_s`."""

    title: str
    t_s: NDArray[np.float64]
    names: list[str]
    lines: NDArray[np.float64]  # (times, names)
    references: NDArray[np.float64] | None  # drawn wide and pale behind the lines


def build_sensor_charts(log: RunLog) -> list[Chart]:
    """Return charts of the sensor channels, grouped by quantity and unit."""
    header = log.header
    titles = [
        _format_title(
            _QUANTITY_BY_UNIT.get(unit or "") or _QUANTITY_BY_CHANNEL.get(name, "Sensor"), unit
        )
        for name, unit in zip(header.channels, header.channel_units, strict=True)
    ]
    return list(_group_columns(titles, log.sample_t_s, header.channels, log.values))


def build_confidence_charts(log: RunLog) -> list[Chart]:
    """Return the chart of the recognizer's confidence, or none if the log has no gestures."""
    if not log.header.gestures:
        return []
    return list(_group_columns(["Confidence"], log.sample_t_s, [""], log.confidences[:, None]))


def build_guidance_charts(log: RunLog) -> list[Chart]:
    """Return charts of the guidance outputs, grouped by unit."""
    titles = [_format_title("Guidance", unit) for unit in log.header.output_units]
    return list(_group_columns(titles, log.sample_t_s, log.header.outputs, log.guidance))


def build_position_charts(log: RunLog) -> list[Chart]:
    """Return charts of the measured positions with their set-points, grouped by unit."""
    titles = [_format_title("Set-point and encoder", unit) for unit in log.header.axis_units]
    return list(_group_columns(titles, log.axes_t_s, log.header.axes, log.positions, log.setpoints))


def build_servo_charts(log: RunLog) -> list[Chart]:
    """Return charts of the following errors, grouped by unit, and of the efforts in percent."""
    axes = log.header.axes
    titles = [_format_title("Set-point minus encoder", unit) for unit in log.header.axis_units]
    return [
        *_group_columns(titles, log.axes_t_s, axes, log.following_errors),
        *_group_columns(["Motor effort [%]"] * len(axes), log.axes_t_s, axes, 100 * log.efforts),
    ]


def _format_title(title: str, unit: str | None) -> str:
    """Return "`title` [`unit`]", or `title` alone if there is no unit."""
    return f"{title} [{unit}]" if unit else title


def _group_columns(
    titles: Sequence[str],
    t_s: NDArray[np.float64],
    names: Sequence[str],
    lines: NDArray[np.float64],
    references: NDArray[np.float64] | None = None,
) -> Iterator[Chart]:
    """Yield a chart for each group of up to `LINES_PER_CHART` columns with the same title.

    `titles` and `names` have one entry per column of `lines`. A chart with no finite value is
    omitted.
    """
    for title in dict.fromkeys(titles):
        matching_columns = [
            column for column, column_title in enumerate(titles) if column_title == title
        ]
        for start in range(0, len(matching_columns), LINES_PER_CHART):
            columns = matching_columns[start : start + LINES_PER_CHART]
            if np.isfinite(chart_lines := lines[:, columns]).any():
                chart_references = None if references is None else references[:, columns]
                yield Chart(
                    title, t_s, [names[column] for column in columns], chart_lines, chart_references
                )
