"""A rig's axes on its core: arming, faults, and one frame per control tick."""

import math
from collections.abc import Set

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.link.driver import CoreDriver
from tactum.link.transport import Reply, build_invalid_reply_error
from tactum.machine.core_settings import (
    FINE_PER_COUNT,
    MAX_ERROR_COUNTS,
    compute_core_settings,
    compute_feedback_scale,
)
from tactum.machine.planning import LimitedPlan, PlanningMachine
from tactum.machine.telemetry import AxisReading, LatchedFault, decode_axis_readings, decode_faults
from tactum.motion.feeder import SegmentFeeder
from tactum.motion.path import Path
from tactum.scalars import clamp_symmetric
from tactum.skills.spline_path import load_spline_kernels
from tactum.wire.fields import WORD_MASK, sign_extend_word
from tactum.wire.frames import MAX_WATCHDOG_TICKS, Command, Outcome, State, encode_block, pack_words
from tactum.wire.registers import (
    FULL_EFFORT,
    ILLEGAL_TRANSITIONS,
    MODE,
    ORDERS,
    TELEMETRY_WORDS,
    Homing,
    Mode,
    Telemetry,
)

MIN_SERVO_TICKS_PER_CONTROL_TICK = 4
MAX_REPLY_AGE_CONTROL_TICKS = 2.5
PLAN_LEAD_FRACTION = 0.75  # of a control tick, reserved for planning and sending


def load_motion_kernels() -> None:
    """Compile or load the numba kernels for feeding paths and splines, ahead of the first tick."""
    rest_path = Path.at_rest(0, [0])
    SegmentFeeder(rest_path, [0], 1).prepare_blocks(rest_path, 0, 0)
    load_spline_kernels()


class Machine(PlanningMachine):
    """The axes of a rig, driven through a core.

    Motion commands only store a pending plan or order, which `update_core` evaluates and sends.
    Construction leaves the core configured and disarmed.

    Attributes:
        reply: The core's latest reply.
        external_feedback_axes: The indices of the servos whose feedback comes from the sensor.
        illegal_transition_counts: The total of illegal encoder transitions, by axis index.
        late_frame_count: The number of MOVE frames that the core rejected as late.
    """

    core: CoreDriver

    def __init__(self, rig: RigConfig, core: CoreDriver) -> None:
        """Compute the timing and settings, load the motion kernels, then disarm and set up `core`.

        The control rate is `rig.link.control_hz`, capped according to the core's servo rate. Raises
        `UserError` if `rig` does not match the core, or a setting is out of the core's range.
        """
        control_hz = min(rig.link.control_hz, core.spec.servo_hz / MIN_SERVO_TICKS_PER_CONTROL_TICK)
        super().__init__(rig, core.spec, core.port, control_hz)
        self.core = core
        self._watchdog_ticks = min(self._convert_to_ticks(rig.link.watchdog_s), MAX_WATCHDOG_TICKS)
        # Queue past the watchdog timeout, so that a hung Pi trips the watchdog before an underrun.
        self._horizon_ticks = self._watchdog_ticks + self._convert_to_ticks(2 / self.control_hz)
        self._min_lead_ticks = self._lead_ticks = self._convert_to_ticks(
            PLAN_LEAD_FRACTION / self.control_hz
        )
        self._settings = compute_core_settings(rig, core.spec)
        self._feeder: SegmentFeeder | None = None
        self._orders: dict[int, bytes] = {}
        self._ports = rig.ports
        self.external_feedback_axes = [
            index for index, axis in enumerate(self.axes) if axis.feedback
        ]
        self._readings: list[AxisReading] | None = None
        self._flags: tuple[int, ...] = ()
        self.illegal_transition_counts = [0] * len(self.axes)
        self.late_frame_count = 0
        self.start_count = 0  # the number of times that the core has entered the running state
        self._software_faults: dict[str, LatchedFault] = {}  # faults that the Pi detected
        load_motion_kernels()  # slow, so done before the watchdog runs
        self.configure_core()

    def configure_core(self) -> None:
        """Wait for a newly connected core to settle, disarm it, and write this rig's settings."""
        self.spec = self.core.spec  # `CoreDriver.connect` replaces it
        self._is_engaged, self._flags, self.tick = False, (), 0
        self._clear_motion()
        if self.core.execute_command(Command.STATUS).state & State.ARMED:
            self.core.wait_until_settled()
        self.core.execute_command(Command.DISARM)
        self._process_reply(self.core.configure_axes(self._watchdog_ticks, self._settings))

    @property
    def readings(self) -> list[AxisReading]:
        """The telemetry of each axis in the latest reply, decoded on first use."""
        if self._readings is None:
            self._readings = decode_axis_readings(self.rig, self.reply)
        return self._readings

    @property
    def is_armed(self) -> bool:
        """Whether the core is armed, which includes holding position after a fault."""
        return bool(self.reply.state & State.ARMED)

    @property
    def is_settled(self) -> bool:
        """Whether the core has left the running state and finished ramping down."""
        return bool(self.reply.state & State.SETTLED)

    @property
    def is_engaged(self) -> bool:
        """Whether arming was requested, with no fault or disarm since.

        This stays true between a halt and the automatic restart, while `is_running` is false.
        """
        return self._is_engaged

    @property
    def is_running(self) -> bool:
        """Whether the core is in the running state, in which it accepts motion."""
        return self._feeder is not None

    @property
    def path(self) -> Path | None:
        """The planned motion of all axes that the core last accepted, or None unless running."""
        return self._feeder.path if self._feeder else None

    @property
    def is_at_rest(self) -> bool:
        """Whether the core is running, its planned motion has ended, and no command is left.

        A command is a pending motion plan, a queued per-axis order, or an applied effort.
        """
        if self._feeder is None or self._plan or self._orders or self.applies_effort:
            return False
        return not self.axes or self._feeder.path.end_tick <= self.tick

    @property
    def applies_effort(self) -> bool:
        """Whether any axis is driven by a direct effort or external feedback instead of a path."""
        return any(reading.mode >= Mode.EFFORT for reading in self.readings)

    @property
    def follows_feedback(self) -> bool:
        """Whether any servo is closing its loop on external feedback."""
        return any(reading.mode is Mode.FEEDBACK for reading in self.readings)

    @property
    def faults(self) -> list[LatchedFault]:
        """All latched faults: those that the Pi detected, then the core's."""
        latched = decode_faults(self.rig, self.reply) if self.reply.faults else []
        return [*self._software_faults.values(), *latched] if self._software_faults else latched

    def arm_axes(self) -> None:
        """Request arming, which the first `update_core` that finds the core settled performs.

        Raises `UserError` if a fault is latched.
        """
        if faults := self.faults:
            raise UserError(f"cannot arm: {faults[0]}", hint="Then run 'tactum reset'.")
        self._is_engaged = True

    def disarm_axes(self) -> None:
        """Send DISARM at once, and cancel any request to arm."""
        self._is_engaged = False
        self._process_reply(self.core.execute_command(Command.DISARM))

    def halt_motion(self) -> None:
        """Send HALT, so that the core ramps every axis down by itself.

        If the machine is still engaged, `update_core` then restarts the core from rest.
        """
        self._process_reply(self.core.execute_command(Command.HALT))

    def latch_fault(self, name: str, meaning: str) -> None:
        """Latch a fault that the Pi detected and disengage. The core ramps down and holds."""
        self._software_faults.setdefault(name, LatchedFault(name, [], meaning))
        self._is_engaged = False
        if self.is_running:
            self.halt_motion()

    def reset_faults(self, only_if: Set[str] | None = None) -> None:
        """Clear all latched faults, in the Pi and in the core.

        With `only_if`, read the core's status first, and clear nothing unless every fault's name is
        in `only_if`.
        """
        if only_if is not None:
            self._process_reply(self.core.execute_command(Command.STATUS))
            if not {fault.name for fault in self.faults} <= only_if:
                return
        self._software_faults.clear()
        self._process_reply(self.core.execute_command(Command.RESET))

    def validate_plan(self, plan: LimitedPlan) -> None:
        """Dry-run the motion planner `plan` from the current trajectory, to raise any error now.

        The result is discarded. Does nothing unless the core is running.
        """
        if path := self.path:
            plan(path, max(self.tick, path.start_tick), self._get_limits())

    def stop_motion(self) -> None:
        """Queue the quickest stop within the limits.

        If any homing, effort or feedback order was issued since the core started running, halt the
        core too, which cancels the order.
        """
        super().stop_motion()
        if self._has_issued_orders and self.is_running:
            self.halt_motion()

    def apply_effort(self, axis_index: int, effort: float, expiry_s: float) -> None:
        """Queue an order to drive a servo open loop with `effort`, from -1 to 1.

        Unless the order is renewed within `expiry_s`, the core halts and holds.
        """
        self._queue_order(
            axis_index, round(effort * FULL_EFFORT), self._convert_to_ticks(expiry_s), Homing.NONE
        )

    def supply_feedback(
        self, axis_index: int, feedback: float, effort: float, expiry_s: float
    ) -> None:
        """Queue an order for a servo to drive `feedback` to zero, with `effort` as feedforward.

        `feedback` is the deviation from the target, in the feedback channel's unit, and `effort` is
        clamped to [-1, 1]. Unless the order is renewed within `expiry_s`, the core cuts the drive.
        """
        servo = self.axes[axis_index].servo
        assert servo is not None
        counts = clamp_symmetric(feedback * compute_feedback_scale(servo), MAX_ERROR_COUNTS)
        effort_word = round(clamp_symmetric(effort, 1) * FULL_EFFORT)
        self._queue_order(
            axis_index,
            effort_word,
            self._convert_to_ticks(expiry_s),
            Homing.NONE,
            round(counts * FINE_PER_COUNT) | 1,
        )

    def queue_homing_order(self, axis_index: int, order: Homing) -> None:
        """Queue the homing command `order`, such as seeking the limit switch, for one axis.

        Every other axis gets `Homing.BYSTANDER`, since it may be on the same switch chain.
        """
        for index in range(len(self.axes)):
            self._queue_order(index, 0, 0, order if index == axis_index else Homing.BYSTANDER)

    def update_core(self) -> None:
        """Send the core the frame that its state calls for. Call once per control tick.

        The frame is ARM if arming is pending, MOVE with the pending plan and orders while running,
        an empty MOVE to feed the watchdog while otherwise armed, or else STATUS.

        Raises `UserError`, and drops the pending plan, if the plan is infeasible.
        """
        # After a long wait or a clock jump, read the servo tick instead of estimating it.
        reply_age_s = self.clock.now_s() - self.reply.request_time_s
        if reply_age_s > MAX_REPLY_AGE_CONTROL_TICKS / self.control_hz:
            self._process_reply(self.core.execute_command(Command.STATUS))
        if self._is_engaged and self.is_settled:
            self._start_running()
        elif self._feeder and self.axes:
            self._send_motion(self._feeder)
        elif self.is_armed:
            deadline_tick = self._estimate_tick() + self._horizon_ticks // 2
            self._process_reply(self.core.send_move(deadline_tick))
        else:
            self._process_reply(self.core.execute_command(Command.STATUS))

    def _start_running(self) -> None:
        """Send ARM and, if the core starts running, begin a new path at rest on the set-points."""
        self._process_reply(self.core.send_request(Command.ARM))
        if self.reply.state & State.RUNNING:
            self._clear_motion()
            counts = [reading.setpoint_counts for reading in self.readings] or [0]
            self._feeder = SegmentFeeder(
                Path.at_rest(self.tick, counts), self.rig.ports, self._horizon_ticks
            )
            self.start_count += 1

    def _send_motion(self, feeder: SegmentFeeder) -> None:
        """Evaluate the pending plan, and send the next segments and any orders in one MOVE frame.

        The plan stays pending until the core accepts its path. A late frame doubles the planning
        lead, up to half the horizon, and each accepted frame shortens the lead by one tick.
        """
        now_tick, path = self._estimate_tick(), feeder.path
        if self._plan:
            plan, self._plan = self._plan, None  # so that a rejected plan is not retried
            path = plan(path, max(now_tick + self._lead_ticks, path.start_tick))
            if self.external_feedback_axes:
                self._check_feedback_axes_stationary(path)
            self._plan = plan
        blocks, deadline_tick = feeder.prepare_blocks(path, self.tick, now_tick)
        reply = self.core.send_move(deadline_tick, b"".join((blocks, *self._orders.values())))
        if reply.outcome is Outcome.DONE:
            feeder.commit_blocks()
            self._orders.clear()
            if feeder.path is path:
                self._plan = None
            self._lead_ticks = max(self._min_lead_ticks, self._lead_ticks - 1)
        elif reply.outcome is Outcome.LATE:
            # The core keeps its old queue. Replan on the next tick with a longer lead.
            self.late_frame_count += 1
            self._lead_ticks = min(2 * self._lead_ticks, self._horizon_ticks // 2)
        self._process_reply(reply)

    def _check_feedback_axes_stationary(self, path: Path) -> None:
        """Raise `UserError` if `path` moves an axis that has external feedback."""
        for axis_index in self.external_feedback_axes:
            if path.segments(axis_index)[1].any():
                raise UserError(
                    f"{self.names[axis_index]} follows {self.axes[axis_index].feedback}, "
                    "and no path can be planned for it.",
                    hint="To test its motor, jog it with --effort.",
                )

    def _queue_order(self, axis_index: int, *order_words: int) -> None:
        """Queue an axis's effort, expiry, homing and feedback words for the next MOVE frame.

        `order_words` are the values of the leading `Order` registers, and replace any already
        queued for the axis.
        """
        words = [word & WORD_MASK for word in order_words]
        self._orders[axis_index] = pack_words(
            encode_block(self._ports[axis_index], ORDERS.start, words)
        )
        self._has_issued_orders = True

    def _process_reply(self, reply: Reply) -> None:
        """Update the tick, cached telemetry and transition counts from `reply`.

        A fault disengages the machine, and a core that is not running clears all motion state.
        Raises `LinkError` if an axis reports an unknown mode.
        """
        self.reply = reply
        self.tick += sign_extend_word(reply.tick - self.tick)
        self._readings = None
        # The flags seldom change, so values derived from them are cached.
        if (flags := reply.body[Telemetry.FLAGS :: TELEMETRY_WORDS]) != self._flags:
            if max(map(MODE.unpack, flags)) >= len(Mode):
                raise build_invalid_reply_error("an axis is in no known mode")
            for axis_index, port in enumerate(self._ports if self._flags else ()):
                new_count = ILLEGAL_TRANSITIONS.unpack(flags[port])
                old_count = ILLEGAL_TRANSITIONS.unpack(self._flags[port])
                increment = (new_count - old_count) & ILLEGAL_TRANSITIONS.max_value
                self.illegal_transition_counts[axis_index] += increment
            self._flags = flags
            self._refresh_limits()
        if reply.faults:
            self._is_engaged = False
        if not reply.state & State.RUNNING:
            self._clear_motion()

    def _clear_motion(self) -> None:
        """Discard the trajectory being sent to the core, and any pending plan and axis commands."""
        self._feeder, self._plan, self._orders, self._has_issued_orders = None, None, {}, False

    def _estimate_tick(self) -> int:
        """Extrapolate the core's current servo tick from the latest reply and the time since."""
        reply_age_s = self.clock.now_s() - self.reply.request_time_s
        return self.tick + math.floor(reply_age_s * self._servo_hz)
