"""The planning half of a machine, which turns motion commands into plans and needs no core."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np

from tactum.config.rig import RigConfig
from tactum.link.driver import CoreDriver
from tactum.machine.core_settings import compute_tick_scale
from tactum.machine.planning_limits import compute_planning_limits
from tactum.machine.telemetry import AxisReading
from tactum.motion.limits import Limits
from tactum.motion.path import Path
from tactum.system.rate_limiter import Clock
from tactum.wire.boards import CoreSpec

Plan = Callable[[Path, int], Path]  # from the current path and the servo tick to branch at
LimitedPlan = Callable[[Path, int, Limits], Path]


class PlanningMachine(ABC):
    """A rig's axes, and the pending plan that the latest motion command made for them.

    A motion command only replaces `_plan`. A subclass evaluates and executes the plan, provides
    `readings`, and calls `_refresh_limits` whenever the flags in the readings change.

    Attributes:
        core: The driver of the FPGA core, or None if the machine has no core.
        names: The name of each axis, by axis index.
        axes: The configuration of each axis, by axis index.
    """

    core: CoreDriver | None = None

    def __init__(self, rig: RigConfig, spec: CoreSpec, clock: Clock, control_hz: float) -> None:
        """Index the axes of `rig`, and start at servo tick 0 with no plan and no targets.

        `spec` gives the servo rate and the scales of the core, and `control_hz` is the rate of
        control ticks.
        """
        self.rig, self.spec, self.clock, self.control_hz = rig, spec, clock, control_hz
        self.names, self.axes = list(rig.axes), list(rig.axes.values())
        self.tick = 0  # the latest known servo tick, which does not wrap
        self._servo_hz = spec.servo_hz
        self._velocity_scales = [compute_tick_scale(axis, spec, 1) for axis in self.axes]
        self._plan: Plan | None = None
        self._targets: dict[int, float] = {}
        self._cached_limits: Limits | None = None
        self._blocked_directions = [0] * len(self.axes)

    @property
    @abstractmethod
    def readings(self) -> list[AxisReading]:
        """The latest telemetry of each axis."""

    @abstractmethod
    def apply_effort(self, axis_index: int, effort: float, expiry_s: float) -> None:
        """Drive a servo open loop with `effort`, from -1 to 1, for at most `expiry_s`."""

    def is_travel_known(self, axis_index: int) -> bool:
        """Return whether the axis is homed or has no travel limits to locate."""
        return not self.axes[axis_index].travel or self.readings[axis_index].is_homed

    def get_nominal_position(self, axis_index: int) -> float:
        """Return the axis's last target if within half a count of the set-point, else the latter.

        Relative moves start from this position, so that rounding errors do not accumulate.
        """
        reading, target = self.readings[axis_index], self._targets.get(axis_index, math.inf)
        error_counts = target * self.axes[axis_index].counts_per_unit - reading.setpoint_counts
        return target if abs(error_counts) <= 0.5 else reading.setpoint

    def move_to(self, targets: Mapping[int, float], speed_fraction: float = 1) -> None:
        """Queue a jerk-limited move to `targets`, a map from axis index to position.

        Positions are in each axis's unit. Other axes decelerate to rest. `speed_fraction` scales
        each axis's maximum speed.
        """
        self._targets.update(targets)

        target_counts = np.full(len(self.axes), math.nan)
        for axis_index, target in targets.items():
            target_counts[axis_index] = target * self.axes[axis_index].counts_per_unit

        def plan_move(path: Path, tick: int) -> Path:
            """Return the motion path from `tick` to the targets, with other axes stopping."""
            limits = self._get_limits(speed_fraction)
            if len(targets) == len(target_counts):
                return path.move_to(tick, target_counts, limits)
            rest_counts = path.stop(tick, limits).end_counts
            return path.move_to(
                tick, np.where(np.isnan(target_counts), rest_counts, target_counts), limits
            )

        self._plan = plan_move

    def follow_velocities(self, velocities: Mapping[int, float], expiry_s: float) -> None:
        """Queue a ramp to `velocities`, a map from axis index to units per second.

        Other axes, and an axis commanded into its open limit switch, ramp to zero. The motion stops
        unless this is called again within `expiry_s`.
        """
        targets_per_tick = [0.0] * len(self.axes)
        for axis_index, velocity in velocities.items():
            if velocity * self._blocked_directions[axis_index] <= 0:
                targets_per_tick[axis_index] = velocity * self._velocity_scales[axis_index]
        hold_ticks = self._convert_to_ticks(expiry_s)
        self._plan = lambda path, tick: path.follow(
            tick, targets_per_tick, hold_ticks, self._get_limits()
        )

    def submit_plan(self, plan: LimitedPlan) -> None:
        """Queue `plan`, a function that computes a new trajectory, replacing any pending plan.

        It is later called with the current trajectory, the servo tick at which to depart from it,
        and the axis limits.
        """
        self._plan = lambda path, tick: plan(path, tick, self._get_limits())

    def stop_motion(self) -> None:
        """Queue the quickest stop within the limits."""
        self._plan = lambda path, tick: path.stop(tick, self._get_limits())

    def _refresh_limits(self) -> None:
        """Drop the cached motion limits, and reread the direction that each limit switch blocks.

        Both depend on the axes' telemetry flags.
        """
        self._cached_limits = None
        self._blocked_directions = [reading.blocked_direction for reading in self.readings]

    def _get_limits(self, speed_fraction: float = 1) -> Limits:
        """Return the axes' velocity, acceleration, jerk and travel limits in counts and ticks.

        `speed_fraction` scales the maximum speeds. The result is cached if it is 1.
        """
        if speed_fraction != 1:
            return compute_planning_limits(self.axes, self.spec, self.readings, speed_fraction)
        if self._cached_limits is None:
            self._cached_limits = compute_planning_limits(self.axes, self.spec, self.readings)
        return self._cached_limits

    def _convert_to_ticks(self, duration_s: float) -> int:
        """Convert a duration to servo ticks, rounding up to at least 1."""
        return max(1, math.ceil(duration_s * self._servo_hz - 1e-9))
