"""Translate other programs' column names for wrenches, poses, twists and IMUs to Tactum's.

A title consists of a sensor, a quantity and an axis: `field.wrench.force.x`, `objectLeftFx (N)`,
`Linear Acceleration x`, `actual_TCP_force_0`. It is translated only if all axes of the quantity are
present and any stated unit is compatible.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tactum.errors import UserError, suggest_name
from tactum.recording.columns import FORCE_CHANNELS, TORQUE_CHANNELS, Column
from tactum.units import is_convertible, is_known_unit


class _Quantity(NamedTuple):
    """A vector quantity: its standard channel names, SI unit, title pattern and axis names."""

    names: tuple[str, ...]
    unit: str | None  # in SI, which ROS and Universal Robots use throughout
    name_pattern: str  # regular expression for the words before the axis
    axes: tuple[str, ...] = ("x", "y", "z")


_FORCE = _Quantity(FORCE_CHANNELS, "N", "forces?|f")
_TORQUE = _Quantity(TORQUE_CHANNELS, "N*m", "torques?|moments?|t|m")
_ACCELERATION = _Quantity(
    ("ax", "ay", "az"), "m/s^2", "(?<!angular )(linear )?acc(el(eration|erometer)?)?|a"
)
_ANGULAR_VELOCITY = _Quantity(
    ("wx", "wy", "wz"), "rad/s", "angular vel(ocity)?|(?<!accel )angular|gyr(o|oscope)?|w"
)
_VELOCITY = _Quantity(("vx", "vy", "vz"), "m/s", "(linear )?vel(ocity)?|(?<!accel )linear|v")
_POSITION = _Quantity(("x", "y", "z"), "m", "pos(ition)?|translation|")
_QUATERNION = _Quantity(
    ("qx", "qy", "qz", "qw"), None, "orientation|rotation|quat(ernion)?|q", ("x", "y", "z", "w")
)
_ANGLES = _Quantity(("roll", "pitch", "yaw"), "rad", "", ("roll", "pitch", "yaw"))
_ROTATION_VECTOR = _Quantity(("rx", "ry", "rz"), "rad", "")
_TITLE_QUANTITIES = (
    _FORCE,
    _TORQUE,
    _ACCELERATION,
    _ANGULAR_VELOCITY,
    _VELOCITY,
    _QUATERNION,
    _ANGLES,
    _POSITION,
)
_RTDE_QUANTITIES = {
    "actual_tcp_force": (_FORCE, _TORQUE),
    "actual_tcp_pose": (_POSITION, _ROTATION_VECTOR),
    "actual_tcp_speed": (_VELOCITY, _ANGULAR_VELOCITY),
    "actual_tool_accelerometer": (_ACCELERATION,),
}
_ROS_METADATA = re.compile(r"field\.header\..*|field\..*covariance\d+|field\.layout\..*")
_GENERIC_NAME_PARTS = re.compile(r"^field(_|$)|((^|_)(wrench|pose|twist|transform))+$")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_MAX_TITLE_LENGTH = 200


class _Interpretation(NamedTuple):
    """One interpretation of a column title as an axis of a sensor's quantity."""

    sensor: str
    quantity: _Quantity
    axis: int
    unit: str | None


def _extract_sensor_name(title: str, words: str) -> str:
    """Return the sensor name in the prefix of `title` that `words` came from.

    The name is in lower case, with underscores for punctuation and without generic parts such as
    `field` and `wrench`. It does not depend on the letter case of `title`.
    """
    character_count = sum(map(str.isalnum, words))
    prefix_match = re.match(rf"(?:[\W_]*[^\W_]){{{character_count}}}", title.lower())
    prefix = prefix_match[0] if prefix_match else ""
    return _GENERIC_NAME_PARTS.sub("", re.sub(r"[\W_]+", "_", prefix).strip("_"))


def _interpret_axis_title(column: Column) -> Iterator[_Interpretation]:
    """Yield the sensor, quantity, axis and unit, if any, in a column title such as `Force X`."""
    title, unit = column.title, column.unit
    unit_suffix_match = re.fullmatch(r"(.*[xyz])[_ /]+(\S+)", title, re.IGNORECASE)  # Fx_N
    if unit_suffix_match and unit is None and is_known_unit(unit_suffix_match[2]):
        title, unit = unit_suffix_match[1], unit_suffix_match[2]
    words = " ".join(re.findall(r"[^\W_]+", _CAMEL_CASE_BOUNDARY.sub(" ", title))).lower()
    is_ros = title.lower().startswith(("field.", "/")) and not unit
    for quantity in _TITLE_QUANTITIES:
        unit_fits = bool(unit and quantity.unit and is_convertible(unit, quantity.unit))
        if unit and is_known_unit(unit) and not unit_fits:
            continue
        # A compatible unit is enough evidence to split a word such as "leftfx".
        sensor = "(?P<sensor>.*?)" if unit_fits else "(?P<sensor>|.*? )"
        axes = "|".join(quantity.axes)
        match = re.fullmatch(rf"{sensor}(?P<kind>{quantity.name_pattern}) ?(?P<axis>{axes})", words)
        # The axis may come first, as in "X Force".
        if match is None and (axis_first_match := re.fullmatch(rf"({axes}) (\w+)", words)):
            match = re.fullmatch(
                rf"(?P<sensor>)(?P<kind>{quantity.name_pattern}) (?P<axis>.)",
                f"{axis_first_match[2]} {axis_first_match[1]}",
            )
        if match and (match["kind"] or unit_fits or quantity is _ANGLES):
            name = _extract_sensor_name(title, match["sensor"])
            axis = quantity.axes.index(match["axis"])
            yield _Interpretation(
                name or "unnamed", quantity, axis, quantity.unit if is_ros else unit
            )
            return


def _interpret_indexed_axis(column: Column, columns: Sequence[Column]) -> Iterator[_Interpretation]:
    """Yield the sensor, quantity, axis and unit, if any, of a column name that ends in an index.

    Examples are `actual_tcp_force_0` and `pose.0`. A pose is recognized only if its elements 3 to 6
    in `columns` form a unit quaternion.
    """
    if not (match := re.fullmatch(r"(.*)([._])(\d)", column.name)):
        return
    stem, index = match[1], int(match[3])
    if index < 3 * len(quantities := _RTDE_QUANTITIES.get(stem, ())):
        quantity = quantities[index // 3]
        yield _Interpretation("actual_tcp", quantity, index % 3, column.unit or quantity.unit)
    elif stem.endswith("pose") and index < 3:
        # Seven values are a position and a quaternion if the last four have unit norm. The index of
        # the quaternion's w is unknown, so those four keep their names.
        values = {
            sibling.name: sibling.first_value
            for sibling in columns
            if sibling.first_value is not None
        }
        last_four = [
            values.get(f"{stem}{match[2]}{sibling_index}", math.nan)
            for sibling_index in range(3, 7)
        ]
        if math.isclose(math.hypot(*last_four), 1, abs_tol=1e-3):
            yield _Interpretation(_extract_sensor_name(stem, stem), _POSITION, index, column.unit)


def _find_complete_quantities(
    columns: Sequence[Column],
) -> dict[_Quantity, dict[str, dict[int, _Interpretation]]]:
    """Return the quantities, such as force, for which `columns` has every axis of a sensor.

    The result maps quantity, sensor name and column index to that column's parsed axis and unit.
    """
    groups = defaultdict[tuple[_Quantity, str], dict[int, _Interpretation]](dict)
    for index, column in enumerate(columns):
        if column.name and len(column.title) <= _MAX_TITLE_LENGTH:
            for interpretation in (
                *_interpret_axis_title(column),
                *_interpret_indexed_axis(column, columns),
            ):
                groups[interpretation.quantity, interpretation.sensor][index] = interpretation
    complete = defaultdict[_Quantity, dict[str, dict[int, _Interpretation]]](dict)
    for (quantity, sensor), interpretations in groups.items():
        axis_indices = sorted(entry.axis for entry in interpretations.values())
        if axis_indices == list(range(len(quantity.axes))):
            complete[quantity][sensor] = interpretations
    for sensor, interpretations in list(complete[_TORQUE].items()):
        # Without a force from the same sensor, mx may be a magnetic field and tx a translation.
        index, interpretation = next(iter(interpretations.items()))
        is_explicit_torque = re.search("torque|moment", columns[index].name)
        has_unit = interpretation.unit and is_known_unit(interpretation.unit)
        if sensor not in complete[_FORCE] and not is_explicit_torque and not has_unit:
            del complete[_TORQUE][sensor]
    return complete


def _select_sensors(sensors: Sequence[str], requested_names: Sequence[str]) -> list[str]:
    """Return the `sensors` that match any of `requested_names` exactly, or else as a substring."""
    keys = [_extract_sensor_name(name, name) or name for name in requested_names]
    return [
        sensor
        for sensor in sensors
        if any(key == sensor or (key not in sensors and key in sensor) for key in keys)
    ]


def translate_columns(
    columns: Sequence[Column], sensors: Sequence[str], error_context: str
) -> list[Column]:
    """Return `columns` with Tactum's names and units wherever a quantity is recognized.

    If several sensors measure a quantity, their channels are prefixed with the sensor name, except
    for one that `sensors` selects. Raises `UserError` if an entry of `sensors` matches none of
    those.
    """
    translated = [
        replace(column, name="" if _ROS_METADATA.fullmatch(column.name) else column.name)
        for column in columns
    ]
    existing_names = {column.name for column in translated}
    quantities = _find_complete_quantities(translated)
    competing_sensors = sorted(
        {sensor for by_sensor in quantities.values() if len(by_sensor) > 1 for sensor in by_sensor}
    )
    for name in sensors:
        if competing_sensors and not _select_sensors(competing_sensors, [name]):
            raise UserError(
                f"{error_context}: no sensor is called {name!r}.",
                hint=suggest_name(name, competing_sensors),
            )
    requested_sensors = _select_sensors(competing_sensors, sensors)
    for quantity, by_sensor in quantities.items():
        current_names = {
            translated[index].name
            for sensor_columns in by_sensor.values()
            for index in sensor_columns
        }
        conflicting_names = existing_names.intersection(quantity.names) - current_names
        if conflicting_names or current_names.issuperset(quantity.names):
            continue  # the file already uses the standard names
        # A competing sensor gets the standard names only if selected. Otherwise one sensor's force
        # could be combined with another's torque.
        selected_sensors = [
            sensor
            for sensor in by_sensor
            if sensor in requested_sensors or sensor not in competing_sensors
        ]
        for sensor, interpretations in by_sensor.items():
            prefix = "" if selected_sensors == [sensor] else f"{sensor}_"
            for index, interpretation in interpretations.items():
                translated[index] = replace(
                    translated[index],
                    name=prefix + quantity.names[interpretation.axis],
                    unit=interpretation.unit,
                    sensor=prefix[:-1] if len(selected_sensors) != 1 else "",
                )
    return [replace(column, name=column.name.removeprefix("field.")) for column in translated]
