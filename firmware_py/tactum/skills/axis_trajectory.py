"""Conversion of a skill to control points for a rig's axes. It is too slow for the control loop."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tactum.arrays import Floats
from tactum.errors import UserError, suggest_name
from tactum.recording.channels import find_channels, normalize_name
from tactum.skills.retiming import (
    LIMIT_FRACTION,
    MAX_POINTS,
    MIN_STEP_S,
    compute_limit_fractions,
    retime_trajectory,
)
from tactum.skills.skill import MAX_ABS_VALUE, Skill
from tactum.units import conversion_factor


class AxisLimits(NamedTuple):
    """An axis's unit, and its limits in that unit and seconds. The fields are rig file keys."""

    unit: str
    max_speed: float
    max_acceleration: float
    max_jerk: float


def extract_axis_limits(axis: Mapping[str, Any]) -> AxisLimits:
    """Return the `AxisLimits` in `axis`, a mapping with the keys of a rig file's axis table."""
    return AxisLimits(*(axis[key] for key in AxisLimits._fields))


@dataclass(frozen=True, eq=False)
class AxisTrajectory:
    """The control points of a uniform cubic B-spline for some of a rig's axes.

    Attributes:
        axes: The axis names.
        points: (rows, axes), in the axes' units.
        step_s: The time between points.
        relative: Whether the trajectory starts wherever the axes come to rest.
    """

    axes: tuple[str, ...]
    points: Floats
    step_s: float
    relative: bool

    def encode_request(self) -> dict[str, Any]:
        """Return the fields of a `play` request.

        The points are base64-encoded float64, since decimal text would take the rig too long to
        parse.
        """
        points = b64encode(self.points.astype("<f8").tobytes()).decode()
        return {
            "axes": self.axes,
            "points": points,
            "duration_s": self.step_s * len(self.points),
            "relative": self.relative,
        }

    @staticmethod
    def decode_request(
        axes: tuple[str, ...], encoded_points: str, duration_s: float, relative: bool
    ) -> "AxisTrajectory":
        """Return the trajectory that `encode_request` encoded, or raise `UserError` if invalid."""
        hint = "Send them with 'tactum play'."
        try:
            points = np.frombuffer(b64decode(encoded_points), "<f8").reshape(-1, len(set(axes)))
        except ValueError as error:
            raise UserError(
                "points must be base64-encoded float64 rows with one value per axis.", hint=hint
            ) from error
        is_valid = points.shape[1] == len(axes) and (np.abs(points) <= MAX_ABS_VALUE).all()
        if not (is_valid and 2 <= len(points) <= MAX_POINTS):
            raise UserError(
                f"points must be 2 to {MAX_POINTS} rows of finite values within 1e12, for distinct "
                f"axes, got {len(points)} rows for {', '.join(axes)}.",
                hint=hint,
            )
        return AxisTrajectory(axes, points, max(duration_s / len(points), MIN_STEP_S), relative)


class ChannelAxisMap:
    """A mapping from a rig's axes to the skill channels that they play, with unit conversion.

    Attributes:
        axes: The names of the mapped axes.
        channels: The channel that each of `axes` plays.
    """

    def __init__(
        self, skill: Skill, axis_limits: Mapping[str, AxisLimits], axis_channels: Mapping[str, str]
    ) -> None:
        """Map axes to skill channels as in `axis_channels` or, if it is empty, by equal names.

        Raises `UserError` if no axis is mapped, a name is unknown, units are incompatible, or a
        paced skill (one whose timing is fixed) has an unmapped channel.
        """
        self._skill = skill
        pairs = axis_channels or {
            axis: axis for axis in axis_limits if normalize_name(axis) in skill.channels
        }
        if not pairs:
            raise UserError(
                f"no axis of the rig is named after a channel of the skill: "
                f"{', '.join(skill.channels)}.",
                hint="Map each axis to a channel with axes.",
            )
        for axis in pairs:
            if axis not in axis_limits:
                raise UserError(f"there is no axis {axis!r}.", hint=suggest_name(axis, axis_limits))
        self.axes = tuple(pairs)
        self._columns = find_channels(skill.channels, list(pairs.values()), "the skill")
        self.channels = [skill.channels[column] for column in self._columns]
        if skill.paced and (unmapped := [c for c in skill.channels if c not in self.channels]):
            raise UserError(
                f"no axis plays {', '.join(unmapped)}, and a paced skill needs all its channels.",
                hint="Map an axis to each channel with axes, or plan the skill again for this rig.",
            )
        self._unit_factors = [
            conversion_factor(skill.units[column], axis_limits[axis].unit, f"axis {axis}")
            for axis, column in zip(self.axes, self._columns, strict=True)
        ]
        self._limits = np.array([axis_limits[axis][1:] for axis in self.axes]).T

    def convert_to_axes(self, values: Mapping[str, float]) -> dict[str, float]:
        """Convert `values`, by channel name, to positions of the mapped axes in their units."""
        triples = zip(self.axes, self.channels, self._unit_factors, strict=True)
        return {axis: values[name] * factor for axis, name, factor in triples if name in values}

    def convert_to_channels(self, positions: Mapping[str, float]) -> dict[str, float]:
        """Convert `positions`, by axis name, to values of the mapped channels in their units."""
        triples = zip(self.axes, self.channels, self._unit_factors, strict=True)
        return {name: positions[axis] / factor for axis, name, factor in triples}

    def build_stop_trajectory(self) -> AxisTrajectory:
        """Return a relative trajectory of zero length, which only brings the axes to rest."""
        return AxisTrajectory(self.axes, np.zeros((2, len(self.axes))), MIN_STEP_S, relative=True)

    def build_trajectory(
        self,
        start: Mapping[str, float] | None = None,
        goal: Mapping[str, float] | None = None,
        speed: float = 1.0,
    ) -> AxisTrajectory:
        """Return B-spline control points that play the skill within the mapped axes' limits.

        `start` and `goal` override the skill's end points by channel, and `speed` multiplies its
        demonstrated speed, as in `Skill.trace`. The motion is slowed where the limits require it,
        except that a paced skill (one whose timing is fixed) raises `UserError` instead.
        """
        trace = self._skill.trace(start, goal, speed)
        points = trace.samples[:, self._columns] * self._unit_factors
        relative = self._skill.frame == "start" and not (start or goal)
        if self._skill.paced:
            step_s = trace.times_s[-1] / (len(points) - 1)
            self._check_paced_limits(points, step_s)
            return AxisTrajectory(self.axes, points, step_s, relative)
        return AxisTrajectory(
            self.axes, *retime_trajectory(points, trace.times_s[-1], self._limits), relative
        )

    def _check_paced_limits(self, points: Floats, step_s: float) -> None:
        """Raise `UserError` if control `points`, `step_s` apart, are too fast to play unchanged.

        `step_s` must be at least `MIN_STEP_S`, and each axis must stay within `LIMIT_FRACTION` of
        its speed, acceleration and jerk limits.
        """
        hint = "Play it at a lower speed, or plan it again for this rig."
        if step_s < MIN_STEP_S * (1 - 1e-9):
            raise UserError(
                "the points of a paced skill must be at least 10 ms apart, got "
                f"{1000 * step_s:.3g} ms.",
                hint=hint,
            )
        fractions = compute_limit_fractions(points, step_s, self._limits)
        order, axis = np.unravel_index(fractions.argmax(), fractions.shape)
        if fractions[order, axis] > LIMIT_FRACTION:
            raise UserError(
                f"the paced skill needs {fractions[order, axis]:.0%} of the "
                f"{AxisLimits._fields[order + 1]} of {self.axes[axis]}, and at most "
                f"{LIMIT_FRACTION:.0%} is allowed.",
                hint=hint,
            )
