"""The rig axes that a job uses: their limits, and validation of a skill by the playback planner."""

import math
from dataclasses import asdict

import numpy as np

from tactum.arrays import Floats
from tactum.config.rig import RigConfig
from tactum.errors import UserError, suggest_name
from tactum.machine.core_settings import (
    MAX_POSITION_COUNTS,
    compute_core_settings,
    compute_tick_scale,
)
from tactum.motion.limits import Limits
from tactum.motion.path import Path
from tactum.recording.channels import normalize_name
from tactum.skills.axis_trajectory import ChannelAxisMap, extract_axis_limits
from tactum.skills.retiming import compute_limit_fractions
from tactum.skills.skill import Skill
from tactum.skills.spline_path import MAX_STEP_TICKS, OutOfTravelError, plan_spline_path
from tactum.units import conversion_factor
from tactum.wire.boards import get_core_spec
from tactum_host.spray.job import Job
from tactum_host.spray.kinematics import JOINTS, UNITS

RATE_KEYS = ("max_speed", "max_acceleration", "max_jerk")
_DECIMALS = 6


class RigAxes:
    """The axes of [tool], in mm and degrees, followed by the trigger axis in its own unit.

    Attributes:
        names: The rig's name for each axis.
        limits: (3, axes), the speed, acceleration and jerk limits in those units and seconds.
    """

    def __init__(self, job: Job, rig: RigConfig) -> None:
        """Look up the tool and trigger axes of `job` in `rig`, and convert their rate limits.

        Raises:
            UserError: An axis is missing, is repeated or has an incompatible unit, or the core
                cannot represent the rig's limits.
        """
        keys = [f"tool.{JOINTS[column]}" for column in job.tool.joint_indices]
        self.names = job.tool.axes
        if job.trigger:
            keys, self.names = [*keys, "trigger.axis"], [*self.names, job.trigger.axis]
        for key, name in zip(keys, self.names, strict=True):
            if name not in rig.axes:
                raise UserError(
                    f"{key}: {rig.path} has no axis {name!r}.", hint=suggest_name(name, rig.axes)
                )
            if self.names.count(name) > 1:
                raise UserError(
                    f"{key}: axis {name!r} is named twice.",
                    hint="Give each joint, and the trigger, a different axis.",
                )
        self._axes, self._spec = [rig.axes[name] for name in self.names], get_core_spec(rig.board)
        compute_core_settings(rig, self._spec)  # Raises for limits that the core cannot represent.
        self._units = [UNITS[column] for column in job.tool.joint_indices]
        self._units += [axis.unit for axis in self._axes[len(self._units) :]]
        triples = zip(self._axes, self._units, keys, strict=True)
        factors = [conversion_factor(axis.unit, unit, key) for axis, unit, key in triples]
        self._rates = np.array([[getattr(axis, rate) for axis in self._axes] for rate in RATE_KEYS])
        self.limits: Floats = self._rates * factors

    def build_skill(self, points: Floats, step_s: float) -> Skill:
        """Return a skill with the (rows, axes) B-spline control `points`, `step_s` apart.

        The skill is marked as paced, which means that it must not be retimed.
        """
        channels, duration_s = tuple(map(normalize_name, self.names)), step_s * (len(points) - 1)
        points = points.round(_DECIMALS)
        return Skill("spray", channels, tuple(self._units), duration_s, points, paced=True)

    def compute_limit_fractions(self, skill: Skill) -> Floats:
        """Return the peak speed, acceleration and jerk of `skill` as fractions of `limits`.

        The shape is (3, axes). `skill` must be paced: its samples are B-spline control points at a
        fixed time step.
        """
        trace = skill.trace()
        return compute_limit_fractions(trace.samples, trace.times_s[1], self.limits)

    def build_channel_map(self, skill: Skill) -> ChannelAxisMap:
        """Return the mapping of each axis to the channel of the same name in `skill`."""
        pairs = zip(self.names, self._axes, strict=True)
        return ChannelAxisMap(
            skill, {name: extract_axis_limits(asdict(axis)) for name, axis in pairs}, {}
        )

    def validate_playback(self, skill: Skill) -> None:
        """Plan `skill` as the rig will; raise `UserError` if it leaves the travel or is slowed."""
        trajectory = self.build_channel_map(skill).build_trajectory()
        counts = trajectory.points * [axis.counts_per_unit for axis in self._axes]
        step_ticks = trajectory.step_s * self._spec.servo_hz
        if step_ticks > MAX_STEP_TICKS:
            raise UserError(
                f"the coat would take {skill.duration_s / 60:.0f} minutes, which is too slow for "
                "a skill.",
                hint="Spray several thinner coats, or increase the gun's flow.",
            )
        limits, axes = self._build_planner_limits(), list(range(len(self._axes)))
        start = Path.at_rest(0, np.clip(np.rint(counts[0]), limits.low, limits.high).astype(int))
        try:
            path = plan_spline_path(start, 0, axes, counts, step_ticks, False, limits)
        except OutOfTravelError as error:
            axis, positions = self._axes[error.axis], trajectory.points[:, error.axis]
            positions = np.append(positions, error.counts / axis.counts_per_unit)
            low, high = limits.integers[error.axis, -2:] / axis.counts_per_unit
            raise UserError(
                f"the passes and their turns need {self.names[error.axis]} from "
                f"{positions.min():.4g} to {positions.max():.4g} {axis.unit}, and its travel is "
                f"{low:g} to {high:g}.",
                hint="Move or rotate the panel, or shorten the stand-off.",
            ) from error
        if path.end_tick > (len(counts) + 2) * math.ceil(step_ticks - 1e-9):
            raise UserError(
                "the axes' resolution is too coarse to play the skill at its planned speed.",
                hint="Check counts_per_unit in the rig file.",
            )

    def _build_planner_limits(self) -> Limits:
        """Return the axes' rate and travel limits in counts and servo ticks."""
        scales = [
            [compute_tick_scale(axis, self._spec, n) for axis in self._axes] for n in (1, 2, 3)
        ]
        travels = [
            np.rint(np.multiply(axis.travel, axis.counts_per_unit))
            if axis.travel
            else (-MAX_POSITION_COUNTS, MAX_POSITION_COUNTS)
            for axis in self._axes
        ]
        return Limits(*(self._rates * scales), *np.array(travels).T)
