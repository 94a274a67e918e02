"""Correction of raw sensor readings for mounting rotation, offsets and the tool's weight."""

from collections.abc import Sequence

import numpy as np

from tactum.arrays import Floats
from tactum.config.rig import SensorConfig
from tactum.errors import UserError
from tactum.units import conversion_factor

FORCE_CHANNELS, TORQUE_CHANNELS = ("fx", "fy", "fz"), ("tx", "ty", "tz")
_VECTOR_CHANNELS = (FORCE_CHANNELS, TORQUE_CHANNELS, ("ax", "ay", "az"), ("wx", "wy", "wz"))


def compute_rotation_matrix(roll_pitch_yaw_deg: Sequence[float]) -> Floats:
    """Return the (3, 3) matrix that rotates about the rig's fixed x, then y, then z axis."""
    rotation = np.eye(3)
    for axis, angle in enumerate(np.radians(roll_pitch_yaw_deg)):
        axis_rotation, plane = np.eye(3), [(axis + 1) % 3, (axis + 2) % 3]
        axis_rotation[np.ix_(plane, plane)] = [
            [np.cos(angle), -np.sin(angle)],
            [np.sin(angle), np.cos(angle)],
        ]
        rotation = axis_rotation @ rotation
    return rotation


def compute_calibration(
    config: SensorConfig, channels: Sequence[str], units: Sequence[str | None]
) -> tuple[Floats, Floats] | None:
    """Return (matrix, bias) such that `matrix @ values - bias` is the corrected sensor reading.

    `matrix` applies the mounting rotation, and `bias` is the sensor's offset plus the load of the
    tool's weight. Returns None if no correction is needed. The sensor's orientation is assumed
    constant, as on a Cartesian stage.
    """
    matrix, bias = np.eye(len(channels)), np.zeros(len(channels))
    rotation = compute_rotation_matrix(config.mounting_deg)
    for names in _VECTOR_CHANNELS if any(config.mounting_deg) else ():
        columns = [channels.index(name) for name in names if name in channels]
        if columns and (len(columns) < 3 or len({units[column] for column in columns}) > 1):
            raise UserError(
                f"sensor.mounting_deg needs all of {', '.join(names)}, in one unit.",
                hint="Send all three, or rotate them before they are sent.",
            )
        if columns:
            matrix[np.ix_(columns, columns)] = rotation

    weight_n = config.tool_mass_kg * np.array(config.gravity)
    for names, unit, offset, load in (
        (FORCE_CHANNELS, "N", config.offset_n, weight_n),
        (TORQUE_CHANNELS, "Nm", config.offset_nm, np.cross(config.tool_centre_m, weight_n)),
    ):
        for name, value in zip(names, offset + load, strict=True):
            if value and name in channels:
                column = channels.index(name)
                bias[column] = value * conversion_factor(unit, units[column], f"sensor, {name}")
    return (matrix, bias) if any(config.mounting_deg) or bias.any() else None
