"""The servo program, which runs for each axis on every tick.

It measures the position, advances the set-point, checks the limits and drives the output. The
functions here run at elaboration: each appends its instructions to the program `p`. `v` holds the
program's variables.
"""

from functools import cache

from tactum.wire.faults import Fault
from tactum.wire.registers import (
    COMMAND_FRACTION_BITS,
    FINE_BITS,
    ILLEGAL_TRANSITIONS,
    JERK_OFFSET,
    QUEUE,
    SEGMENT_JERK_HIGH,
    SEGMENT_START,
    SEGMENT_WORDS,
    Mode,
    Option,
    Order,
    Setting,
    encode_gain,
)
from tactum_fpga.motion import guards
from tactum_fpga.motion import variables as v
from tactum_fpga.motion.assembler import (
    Expression,
    Label,
    Program,
    RegisterPair,
    get_register,
    get_segment_word,
)
from tactum_fpga.motion.instructions import Op, Output, StatusBit

ONE_COUNT = 1 << FINE_BITS
QUEUE_REGISTERS = (v.queue_head, v.queue_tail, *map(get_register, Order))
MOTION_REGISTERS = (*v.velocity, *v.acceleration, *v.jerk)


@cache
def build_servo_program() -> Program:
    """Assemble the program that the FPGA's servo processor runs for each axis on every tick.

    It measures the position, advances the set-point, checks the limits and drives the motor output.
    The result is cached and must not be modified.
    """
    p = Program()
    passive, not_following, driven, finish = Label(), Label(), Label(), Label()

    with p.if_all(v.status.has_bits(StatusBit.RESTART), then_jump_to=passive):
        reset_axis_state(p)
    update_measurements(p)
    select_mode(p)
    guards.check_switch(p, ramp_label=not_following)

    with p.open_block() as follow_start:
        p.jump_to(follow_start, v.mode >= Mode.FOLLOW)
        p.bind_label(not_following)
        p.jump_to(passive, v.mode < Mode.HOLD)
        with p.if_all(v.options.has_bits(Option.SUPPLIED_FEEDBACK), then_jump_to=passive):
            p.set_register(v.mode, v.rest_mode)
        ramp_down(p)
        p.jump_to(driven)
    with p.open_block() as setpoint_updated:
        with p.if_all(v.mode >= Mode.EFFORT, then_jump_to=setpoint_updated):
            track_motion(p)
        follow_queue(p)
    guards.check_motion_limits(p)

    p.bind_label(driven)
    with p.open_block() as effort_ready:
        with p.open_block() as error_ready:
            with p.if_all(v.mode >= Mode.EFFORT, then_jump_to=error_ready):
                with p.if_all(v.mode.equals(Mode.EFFORT), then_jump_to=effort_ready):
                    slew_effort(p)
                p.set_register(v.error, -get_register(Order.FEEDBACK))
                guards.check_feedback(p, release_label=passive)
                p.set_register(v.integral, get_register(Order.EFFORT))
            p.set_register(v.error, v.setpoint.high - v.counts)
            guards.check_following_error(p, release_label=passive)
            with p.if_all(v.status.has_bits(StatusBit.STEPPER), then_jump_to=finish):
                output_step_distance(p)
        compute_servo_effort(p)
    guards.check_stall(p)
    p.write_output(Output.COMMAND, v.effort * get_register(Setting.DUTY_GAIN))

    p.bind_label(finish)
    publish_status(p)
    p.bind_label(passive)
    release_axis(p)
    publish_status(p)
    return p


def reset_axis_state(p: Program) -> None:
    """Emit the start-up after a reset or CONFIGURE.

    The code applies the PINS setting, and clears the position, homing, switch state and queue.
    """
    p.write_output(Output.PINS, get_register(Setting.PINS))
    p.set_register((v.last_counts, v.filtered_counts), v.counts)
    p.set_register(
        (v.position, v.homed, v.switch, v.last_switch, v.release_ticks, v.mode, *QUEUE_REGISTERS), 0
    )


def update_measurements(p: Program) -> None:
    """Emit the update of the position, the stall detector's reference and the measured velocity."""
    displacement = v.counts - v.last_counts
    p.set_register(v.position, displacement * encode_gain(1 / ONE_COUNT) + v.position)
    p.set_register(v.last_counts, v.counts)
    # An encoder with one broken wire still toggles by one count, at any motor speed.
    p.set_magnitude(v.temporary, v.counts - v.last_motion_counts)
    with p.if_all(v.temporary > ONE_COUNT):
        p.set_register(v.last_motion_counts, v.counts)
        p.set_register(v.load_effort, v.integral)
        p.set_register((v.quiet_ticks, v.stall_ticks), 0)
    lag = v.counts - v.filtered_counts
    p.set_register(v.measured_velocity, lag * get_register(Setting.SPEED_FILTER))
    p.set_register(v.filtered_counts, v.measured_velocity + v.filtered_counts)


def select_mode(p: Program) -> None:
    """Emit code that selects the axis's control mode from the core's flags and the Pi's commands.

    While running, the axis follows its segment queue unless the Pi commands an effort or supplies
    feedback. Otherwise the code clears the queue and those commands, and the axis ramps down, rests
    or, if disarmed, coasts.
    """
    with p.open_block() as done:
        with p.if_all(v.status.has_bits(StatusBit.RUNNING), then_jump_to=done):
            p.jump_to(done, v.mode >= Mode.EFFORT)
            with p.if_all(v.options.has_bits(Option.SUPPLIED_FEEDBACK), then_jump_to=done):
                select_feedback_mode(p)
            p.set_register(v.mode, Mode.FOLLOW)
            p.jump_to(done, get_register(Order.EFFORT_TICKS).equals(0))
            p.jump_to(done, v.status.has_bits(StatusBit.STEPPER))
            p.set_register(v.mode, Mode.EFFORT)

        p.set_register(QUEUE_REGISTERS, 0)
        with p.if_all(~v.status.has_bits(StatusBit.ARMED), then_jump_to=done):
            p.set_register(v.mode, Mode.COAST)
        with p.if_all(v.mode >= Mode.RAMP, then_jump_to=done):
            p.set_register(v.mode, Mode.RAMP)
        with p.if_all(v.mode.equals(Mode.HOLD), v.status.has_bits(StatusBit.FAULTED)):
            p.set_register(v.mode, v.rest_mode)


def select_feedback_mode(p: Program) -> None:
    """Emit the mode selection for an axis whose control error the Pi supplies from a sensor.

    The axis's gains do not apply to its encoder, so it stays in its rest mode until the Pi sends a
    command. It then enters FEEDBACK if the command has a feedback value, or else EFFORT (open
    loop).
    """
    with p.open_block() as done:
        with p.if_all(get_register(Order.EFFORT_TICKS).equals(0), then_jump_to=done):
            p.set_register(v.mode, v.rest_mode)
        with p.if_all(get_register(Order.FEEDBACK).equals(0), then_jump_to=done):
            p.set_register(v.mode, Mode.EFFORT)
        p.set_register(v.filtered_error, -get_register(Order.FEEDBACK))  # avoids a derivative kick
        p.set_register(v.mode, Mode.FEEDBACK)


def follow_queue(p: Program) -> None:
    """Emit code that advances the set-point by one tick along the queued constant-jerk segments.

    It starts the next segment if that is due, and integrates the jerk. An empty queue latches
    UNDERRUN unless the velocity, acceleration and jerk are all zero.
    """
    p.set_register(v.travel_slack, get_register(Setting.TRAVEL_SLACK))
    with p.open_block() as jerk_ready:
        with p.if_all(v.queue_head.equals(v.queue_tail), then_jump_to=jerk_ready):
            for word in MOTION_REGISTERS:
                with p.if_all(~word.equals(0), then_jump_to=jerk_ready):
                    p.write_output(Output.HALT, Fault.UNDERRUN)
        p.write_output(Output.SEGMENT, v.queue_head)
        first_word, second_word = get_segment_word(0), get_segment_word(1)
        with p.if_all(~(first_word ^ v.tick).has_bits(SEGMENT_START.pack(SEGMENT_START.max_value))):
            p.set_register(
                v.jerk.high, (first_word & SEGMENT_JERK_HIGH.max_value) - (JERK_OFFSET >> 32)
            )
            p.set_register(v.jerk.low, second_word)
            p.set_register(v.queue_head, (v.queue_head + SEGMENT_WORDS) & len(QUEUE) - 1)
    p.add_pair(v.acceleration, v.jerk)
    p.add_pair(v.velocity, v.acceleration)
    p.add_pair(v.setpoint, v.velocity)


def ramp_down(p: Program) -> None:
    """Emit one tick of the stop ramp, which needs no input from the Pi.

    The set-point decelerates at a constant rate, and then holds the nearest whole count.
    """
    deceleration = RegisterPair(get_register(Setting.STOP_LOW), get_register(Setting.STOP_HIGH))
    with p.open_block() as done:
        p.jump_to(done, v.mode.equals(Mode.HOLD))
        p.negate_pair(v.acceleration, deceleration)
        with p.if_all(v.velocity.high < 0):
            p.set_register(v.acceleration.low, deceleration.low)
            p.set_register(v.acceleration.high, deceleration.high)
        p.add_pair(v.velocity, v.acceleration)
        with p.if_all(v.velocity.high.has_same_sign(v.acceleration.high), then_jump_to=done):
            p.set_register((*MOTION_REGISTERS, v.setpoint.low), 0)
            p.set_register(v.setpoint.high, (v.setpoint.high + ONE_COUNT // 2) & -ONE_COUNT)
            p.set_register(v.mode, Mode.HOLD)
        p.add_pair(v.setpoint, v.velocity)


def track_motion(p: Program) -> None:
    """Emit code that copies the measured position and velocity to the set-point.

    It runs in the EFFORT and FEEDBACK modes, so that position control can resume without a
    discontinuity. It also counts down `Order.EFFORT_TICKS`, and halts all axes when that expires.
    """
    p.set_register(v.setpoint.high, v.counts)
    p.set_register((*MOTION_REGISTERS, v.setpoint.low), 0)
    p.set_register(v.travel_slack, 2)  # allows the jitter of an axis at rest on its travel limit
    p.set_register(v.velocity.high, v.measured_velocity)
    remaining_ticks = get_register(Order.EFFORT_TICKS)
    p.set_register(remaining_ticks, remaining_ticks - 1)
    with p.if_all(remaining_ticks < 1):
        p.write_output(Output.HALT, 0)


def slew_effort(p: Program) -> None:
    """Emit code that moves the motor drive level, `v.effort`, toward the Pi's open-loop command.

    The command is clamped to EFFORT_LIMIT, and the change per tick to EFFORT_SLEW.
    """
    p.set_register((v.error, v.filtered_error), 0)
    p.set_register(v.temporary, get_register(Order.EFFORT))
    clamp_register(p, v.temporary, get_register(Setting.EFFORT_LIMIT))
    p.set_register(v.temporary, v.temporary - v.effort)
    clamp_register(p, v.temporary, get_register(Setting.EFFORT_SLEW))
    p.set_register(v.effort, v.temporary + v.effort)
    # For a bumpless transfer, set the integral so that the servo would output this effort. Skip
    # that if the axis is not moving, so that the effort ends when it expires: the axis may be
    # pressing on an obstacle, or the encoder may be dead.
    with p.if_all(v.quiet_ticks.equals(0)):
        p.set_register(v.temporary, v.velocity.high * get_register(Setting.KV))
        p.set_register(v.integral, v.effort - v.temporary)


def compute_servo_effort(p: Program) -> None:
    """Emit the PID controller with feed-forward and anti-windup, which sets `v.effort`.

    The result equals the software model's in `tactum.motion.servo`, bit for bit.
    """
    limit, error_change = get_register(Setting.EFFORT_LIMIT), v.temporary
    p.set_register(error_change, v.error - v.filtered_error)
    p.set_register(
        v.filtered_error, error_change * get_register(Setting.DERIVATIVE_FILTER) + v.filtered_error
    )
    p.set_register(v.effort, error_change * get_register(Setting.KD) + v.integral)
    p.set_register(v.effort, v.error * get_register(Setting.KP) + v.effort)
    p.set_register(v.effort, v.velocity.high * get_register(Setting.KV) + v.effort)
    scaled_acceleration = v.acceleration.high.apply_op(Op.SHIFT_IN, v.acceleration.low)
    p.set_register(v.effort, scaled_acceleration * get_register(Setting.KA) + v.effort)

    with p.open_block() as integrated:
        with p.open_block() as limited:
            with p.if_all(v.effort + limit < 0, then_jump_to=limited):
                p.set_register(v.effort, -limit)
                p.jump_to(integrated, v.error < 0)
            with p.if_all(v.effort > limit):
                p.set_register(v.effort, limit)
                p.jump_to(integrated, v.error >= 0)
        p.set_register(v.integral, v.error * get_register(Setting.KI) + v.integral)
        clamp_register(p, v.integral, limit)


def output_step_distance(p: Program) -> None:
    """Emit the output of this tick's distance to the step generator.

    The rounding remainder carries into the next tick.
    """
    resolution = ONE_COUNT >> COMMAND_FRACTION_BITS
    p.write_output(Output.COMMAND, (v.setpoint.high & -resolution) - v.stepped_position)
    p.set_register(v.stepped_position, v.setpoint.high & -resolution)


def release_axis(p: Program) -> None:
    """Emit the code for an axis that is not driven: output zero, and reset the controller.

    No state remains that could move the axis when it is armed again. A stepper loses its homing.
    """
    p.set_register((v.setpoint.high, v.stepped_position, v.last_motion_counts), v.counts)
    p.set_register(
        (*MOTION_REGISTERS, v.setpoint.low, v.error, v.filtered_error, v.integral, v.effort), 0
    )
    p.set_register((v.load_effort, v.quiet_ticks, v.stall_ticks), 0)
    p.write_output(Output.COMMAND, 0)
    with p.if_all(v.status.has_bits(StatusBit.STEPPER)):
        p.set_register(v.homed, 0)  # an unpowered stepper can slip unmeasured


def publish_status(p: Program) -> None:
    """Emit the end of an axis's tick: output the mode, and update the telemetry flags."""
    p.write_output(Output.MODE, v.mode)
    illegal_transitions = v.status & ILLEGAL_TRANSITIONS.pack(ILLEGAL_TRANSITIONS.max_value)
    p.set_register(v.flags, illegal_transitions + v.mode + v.homed + v.switch)
    p.finish_axis()


def clamp_register(p: Program, value: Expression, limit: Expression) -> None:
    """Emit code that clamps the register `value` to the range from `-limit` to `limit`."""
    with p.open_block() as done:
        with p.if_all(value + limit < 0, then_jump_to=done):
            p.set_register(value, -limit)
        with p.if_all(value > limit):
            p.set_register(value, limit)
