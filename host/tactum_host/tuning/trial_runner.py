"""Execution of tuning trials on a rig, using only the link to the core.

Gains can change only while the core is disarmed, and the core then loses its homing. Each armed
period therefore ends at the initial positions, where the axes rested unpowered, and the runner
tracks each axis's displacement across armed periods.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from tactum.config.axes import AxisConfig, ServoConfig
from tactum.config.rig import RigConfig
from tactum.errors import RigError, UserError
from tactum.link.driver import CoreDriver
from tactum.link.transport import LinkError
from tactum.machine import operations
from tactum.machine.homing import home_axes
from tactum.machine.machine import Machine
from tactum.motion.limits import Limits
from tactum.motion.path import Path
from tactum.system.rate_limiter import RateLimiter
from tactum.system.realtime import enter_real_time_mode
from tactum_host.tuning.gains import get_servo
from tactum_host.tuning.trial import SETTLE_S, Trace, Trial

MIN_CONTROL_HZ = 250.0
POSITIONING_SPEED_FRACTION = 0.5
RINGING_REVERSALS = 8  # reversals between the two effort limits, within one move
STATIONARY_CHECK_S = 0.2
MAX_DRIFT_COUNTS = 3


class AxisFaultError(RigError):
    """A guard tripped on an axis, which different gains might have avoided."""


class _RingingError(AxisFaultError):
    """The effort oscillates between its limits.

    No guard has tripped yet, so the axes can return to their initial positions before disarming.
    """


@dataclass(frozen=True)
class SafetyHooks:
    """Callbacks through which the user and the interlocks control tuning on real hardware.

    Attributes:
        before_arming: Called before each armed period. Raises to prevent arming.
        on_tick: Called on every control tick. Raises to stop all motion.
        may_disarm: Polled on every tick after an aborted move. The axes hold position until it
            returns True.
    """

    before_arming: Callable[[], None] = lambda: None
    on_tick: Callable[[], None] = lambda: None
    may_disarm: Callable[[], bool] = lambda: True


class TrialRunner:
    """Arms a rig with given gains, runs trials on the axes in `names`, and records the traces.

    Positions are in counts. Those of a `Trial` or `Trace` are relative to the axis's initial
    position.

    Attributes:
        is_hardware: Whether the core drives real motors.
        origins: Each axis's initial position in homed coordinates, once it is known.
    """

    def __init__(
        self,
        rig: RigConfig,
        core: CoreDriver,
        names: Iterable[str],
        hooks: SafetyHooks,
        is_hardware: bool,
    ) -> None:
        """Write the axis settings of `rig` to `core`, without arming it.

        The control rate is raised to at least `MIN_CONTROL_HZ`. Only the origins of axes with `home
        = "here"` are known initially.

        Raises:
            RigError: The core has a latched fault.
        """
        link = replace(rig.link, control_hz=max(rig.link.control_hz, MIN_CONTROL_HZ))
        self.rig, self.core, self.is_hardware = replace(rig, link=link), core, is_hardware
        self._hooks, self._names = hooks, list(names)
        self._displacements = dict.fromkeys(rig.axes, 0)
        self.origins = {
            name: round(axis.effective_home_position * axis.counts_per_unit)
            for name in self._names
            if (axis := rig.axes[name]).home == "here"
        }
        self._machine: Machine
        self._configure_machine(self.rig.axes)
        if faults := self._machine.faults:
            raise RigError(str(faults[0]), hint="Then start 'tactum run' and run 'tactum reset'.")

    @contextmanager
    def arm_temporarily(self, servos: Mapping[str, ServoConfig]) -> Iterator[None]:
        """Arm the rig for the duration of a `with` block, and always disarm it afterwards.

        Axes in `servos` use those gains, and the others use the rig file's. After a normal exit or
        ringing, the tuned axes return to their initial positions. After any other exception except
        a link failure, they stop and hold until `SafetyHooks.may_disarm` returns True.

        Raises:
            AxisFaultError: An axis faulted or rang.
            RigError: A real axis moves while disarmed, or the rig failed in another way.
            UserError: A tuned axis is on its limit switch.
        """
        ringing_error = None
        if self.is_hardware:
            self._require_stationary()
        self._hooks.before_arming()
        # Switching the garbage collector's mode is slow, so do it before the axes are unpowered.
        with enter_real_time_mode(request_priority=self.is_hardware):
            self._machine.update_core()
            self._accumulate_displacements()
            self._configure_machine(
                {name: self._build_axis_config(name, servos.get(name)) for name in self.rig.axes}
            )
            try:
                self._hooks.on_tick()
                self._run_operation(operations.arm_machine(self._machine))
                self.home_axes([name for name in self._names if name in self.origins])
                self._run_ticks_for(SETTLE_S)
                self._require_off_switches()
                try:
                    yield
                except _RingingError as error:
                    ringing_error = error
                for name in self._names:
                    self._move_and_settle(name, 0)
            except BaseException as error:
                if not isinstance(error, LinkError):
                    self._stop_and_hold()
                if isinstance(error, RigError) and any(
                    fault.axes for fault in self._machine.faults
                ):
                    raise AxisFaultError(str(self._machine.faults[0])) from error
                raise
            finally:
                with suppress(LinkError):  # the watchdog then stops the axes
                    self._machine.disarm_axes()
        if ringing_error:
            raise ringing_error

    def home_axes(self, names: Iterable[str]) -> None:
        """Home the axes in `names` one at a time, and record their initial positions in `origins`.

        An origin is where the axis was when tuning began, in homed counts.
        """
        for name in names:
            self._run_operation(home_axes(self._machine, [name]))
            self.origins.setdefault(name, self._compute_origin_offset(name))

    def clear_faults(self) -> None:
        """Reset the faults of a simulated core.

        Do not call this on a board, where a fault must stay latched for the user.
        """
        self.core.wait_until_settled()
        self._machine.reset_faults()

    def run_trial(self, name: str, trial: Trial) -> tuple[list[Trace], Trace]:
        """Run `trial` on the axis `name` of the armed rig.

        Returns:
            One trace per move, timed from that move's start, and one trace of the whole trial.

        Raises:
            AxisFaultError: The effort reversed between its limits `RINGING_REVERSALS` times in one
                move.
        """
        machine = self._machine
        index = machine.names.index(name)
        servo_hz = self.core.spec.servo_hz
        axis = self.rig.axes[name]
        saturation_effort = 0.999 * get_servo(axis).max_effort
        self._move_and_settle(name, trial.start)
        rows, start_ticks = list[tuple[float, ...]](), []
        for target in trial.targets:
            core_target = target + self._compute_origin_offset(name)
            self._start_move(index, core_target, trial.compute_rates_per_tick(servo_hz))
            dwell_ticks = round(trial.dwell_s * servo_hz)
            reversal_count = 0
            last_saturated_effort = 0.0
            while not (machine.is_at_rest and machine.tick >= self._path.end_tick + dwell_ticks):
                self._run_tick()
                reading, displacement = machine.readings[index], self._displacements[name]
                error = (reading.setpoint - reading.position) * axis.counts_per_unit
                if not rows or machine.tick > rows[-1][0]:
                    rows.append((machine.tick, displacement + error, displacement, reading.effort))
                if abs(reading.effort) >= saturation_effort:
                    reversal_count += last_saturated_effort * reading.effort < 0
                    last_saturated_effort = reading.effort
                if reversal_count >= RINGING_REVERSALS:
                    raise _RingingError(f"ringing on {name}: its effort swung from limit to limit.")
            start_ticks.append(self._path.start_tick)
        ticks, *columns = np.array(rows, float).T
        move_traces = []
        for start, end in zip(start_ticks, [*start_ticks[1:], math.inf], strict=True):
            in_move = (ticks >= start) & (ticks < end)
            move_traces.append(
                Trace((ticks[in_move] - start) / servo_hz, *(column[in_move] for column in columns))
            )
        return move_traces, Trace(ticks / servo_hz, *columns)

    @property
    def _path(self) -> Path:
        """The planned set-point trajectory. Raises `RigError` after a fault, a disarm or a halt."""
        operations.require_engaged(self._machine)
        if self._machine.path is None:
            raise RigError(
                "the core halted unexpectedly.", hint="Run 'tactum doctor', and tune again."
            )
        return self._machine.path

    def _configure_machine(self, axes: Mapping[str, AxisConfig]) -> None:
        """Create a new motion controller, which writes the settings of `axes` to the core."""
        self._machine = Machine(replace(self.rig, axes=axes), self.core)
        self._rate_limiter = RateLimiter(self.core.port, self._machine.control_hz)
        self._last_readings = self._machine.readings

    def _build_axis_config(self, name: str, servo: ServoConfig | None) -> AxisConfig:
        """Return the configuration of the axis `name` with `servo`, or with its own gains if None.

        An axis whose origin is known is set to home at its current position, so it does not seek
        its switch again.
        """
        axis = self.rig.axes[name]
        if name in self.origins:
            position = (self.origins[name] + self._displacements[name]) / axis.counts_per_unit
            axis = replace(axis, home="here", home_position=position)
        return replace(axis, servo=servo or axis.servo)

    def _require_stationary(self) -> None:
        """Raise `RigError` if an axis drifts by over `MAX_DRIFT_COUNTS` in `STATIONARY_CHECK_S`."""
        self._machine.update_core()
        self._accumulate_displacements()
        initial_displacements = dict(self._displacements)
        self.core.port.sleep(STATIONARY_CHECK_S)
        self._machine.update_core()
        self._accumulate_displacements()
        for name, displacement in self._displacements.items():
            if (drift := abs(displacement - initial_displacements[name])) > MAX_DRIFT_COUNTS:
                raise RigError(
                    f"{name} moves while it is disarmed: {drift} counts in "
                    f"{STATIONARY_CHECK_S:g} s, and at most {MAX_DRIFT_COUNTS} are allowed.",
                    hint="Fit a brake, or rest the axis where it stays unpowered, and tune again.",
                )

    def _require_off_switches(self) -> None:
        """Raise `UserError` if an axis that is being tuned is on its limit switch."""
        for name, reading in zip(self.rig.axes, self._machine.readings, strict=True):
            if reading.is_on_switch and name in self._names:
                raise UserError(
                    f"{name} is on its limit switch.", hint="Jog it off the switch, and tune again."
                )

    def _compute_origin_offset(self, name: str) -> int:
        """Return the initial position of the axis `name` in the core's current coordinates."""
        position = self._machine.readings[self._machine.names.index(name)].position
        return round(position * self.rig.axes[name].counts_per_unit) - self._displacements[name]

    def _move_and_settle(self, name: str, counts: int) -> None:
        """Move the axis `name` to `counts` from its initial position, and wait for it to settle.

        The move is at reduced speed, and the target of a homed axis is clamped to its travel. An
        axis whose set-point is already at the target does not move or wait.
        """
        machine, axis = self._machine, self.rig.axes[name]
        index = machine.names.index(name)
        reading = machine.readings[index]
        target = (counts + self._compute_origin_offset(name)) / axis.counts_per_unit
        if axis.travel and reading.is_homed:
            target = min(max(target, axis.travel[0]), axis.travel[1])
        if abs(target - reading.setpoint) * axis.counts_per_unit > 0.5:
            machine.move_to({index: target}, POSITIONING_SPEED_FRACTION)
            self._run_operation(operations.wait_until(machine, lambda: machine.is_at_rest))
            self._run_ticks_for(SETTLE_S)

    def _start_move(self, index: int, target: int, rates: list[float]) -> None:
        """Start a move of the axis `index` to `target`, in core counts clamped to the travel.

        `rates` caps the speed, acceleration and jerk, in counts and servo ticks.
        """

        def plan_path(path: Path, tick: int, limits: Limits) -> Path:
            """Return the motion path with the move from `tick`, within `limits` and `rates`."""
            rate_limits = np.array([limits.velocity, limits.acceleration, limits.jerk])
            rate_limits[:, index] = np.minimum(rate_limits[:, index], rates)
            targets = path.end_counts
            targets[index] = np.clip(target, limits.low[index], limits.high[index])
            speed, acceleration, jerk = rate_limits
            return path.move_to(
                tick, targets, Limits(speed, acceleration, jerk, limits.low, limits.high)
            )

        self._machine.submit_plan(plan_path)

    def _run_ticks_for(self, duration_s: float) -> None:
        """Run control ticks for `duration_s`."""
        for _ in range(round(duration_s * self._machine.control_hz)):
            self._run_tick()

    def _run_operation(self, operation: operations.Operation) -> None:
        """Run control ticks until `operation` finishes."""
        for _ in operation:
            self._run_tick()

    def _run_tick(self) -> None:
        """Run one control tick with the safety hook; raise if the rig has faulted or disarmed."""
        self._hooks.on_tick()
        self._update_machine()
        operations.require_engaged(self._machine)

    def _update_machine(self) -> None:
        """Exchange commands and readings with the core, then wait for the next control period.

        Each axis's displacement from its initial position is updated from the new readings.
        """
        self._machine.update_core()
        self._accumulate_displacements()
        self._rate_limiter.wait_for_tick()

    def _accumulate_displacements(self) -> None:
        """Add each axis's motion since the previous readings to its displacement."""
        readings = self._machine.readings
        for (name, axis), previous, current in zip(
            self.rig.axes.items(), self._last_readings, readings, strict=True
        ):
            # Homing changes the coordinate without any motion.
            if previous.is_homed or not current.is_homed:
                position_change = current.position - previous.position
                self._displacements[name] += round(position_change * axis.counts_per_unit)
        self._last_readings = readings

    def _stop_and_hold(self) -> None:
        """Stop the axes, then hold them until the rig disarms or `may_disarm` returns True."""
        with suppress(LinkError, UserError):
            for _ in operations.stop_machine(self._machine):
                self._update_machine()
            while self._machine.is_armed and not self._hooks.may_disarm():
                self._update_machine()
