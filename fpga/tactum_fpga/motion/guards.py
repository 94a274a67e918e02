"""The servo program's safety checks. A write to `Output.HALT` halts every axis from the next tick.

Each function appends its instructions to the program `p`.
"""

from tactum.wire.faults import Fault
from tactum.wire.registers import (
    FINE_BITS,
    GAIN_EXPONENT,
    GAIN_MANTISSA,
    AxisFlag,
    Homing,
    Mode,
    Order,
    Setting,
)
from tactum_fpga.motion import variables as v
from tactum_fpga.motion.assembler import Label, Program, get_register
from tactum_fpga.motion.instructions import Output, StatusBit

# In fine counts per tick. Stopping on an exact count can need a final correction this small, in
# either direction.
STANDSTILL_SPEED = 2


def check_switch(p: Program, ramp_label: Label) -> None:
    """Emit the limit switch's debouncing, and the response when the switch opens.

    With `Homing.SEEK` the axis sets its home position; otherwise it latches LIMIT_SWITCH, unless it
    is a `Homing.BYSTANDER` at rest. In each case the code jumps to `ramp_label`. `Homing.HERE` sets
    the home position without the switch.
    """
    homing = get_register(Order.HOMING)
    set_home = Label()
    with p.open_block() as done:
        with p.if_all(homing >= Homing.SEEK):
            p.jump_to(set_home, homing.equals(Homing.HERE))
            p.set_register(v.homed, 0)

        with p.if_all(~v.status.has_bits(StatusBit.SWITCH_OPEN), then_jump_to=done):
            p.set_register(v.release_ticks, v.release_ticks - 1)
            p.jump_to(done, v.release_ticks >= 0)
            p.set_register((v.release_ticks, v.switch), 0)

        p.set_register(v.release_ticks, get_register(Setting.RELEASE_TICKS))
        p.jump_to(done, v.release_ticks.equals(0))
        with p.if_all(~v.switch.equals(0), then_jump_to=done):
            p.set_register(v.switch_position, v.position)

        _record_blocked_direction(p)
        p.jump_to(ramp_label, v.mode < Mode.HOLD)
        p.jump_to(set_home, homing.equals(Homing.SEEK))
        p.set_register(v.mode, Mode.RAMP)
        # A BYSTANDER axis is at rest, so its ramp ends immediately and changes nothing.
        with p.if_all(homing.equals(Homing.BYSTANDER)):
            p.jump_to(ramp_label, v.velocity.high.equals(0))
        p.write_output(Output.HALT, Fault.LIMIT_SWITCH)
        p.jump_to(ramp_label)

        p.bind_label(set_home)
        p.set_register((v.position, v.switch_position), get_register(Setting.HOME_POSITION))
        p.set_register(v.homed, AxisFlag.HOMED)
        p.set_register(v.mode, Mode.RAMP)
        p.write_output(Output.HALT, 0)
        p.jump_to(ramp_label)


def _record_blocked_direction(p: Program) -> None:
    """Emit code that sets the switch flags from the direction of motion as the switch opens.

    Within SWITCH_ZONE of the last opening, the earlier direction is kept: the same switch is
    bouncing as the axis backs off.
    """
    with p.open_block() as done:
        p.set_magnitude(v.temporary, v.position - v.switch_position)
        with p.if_all(v.temporary < get_register(Setting.SWITCH_ZONE)):
            p.jump_to(done, v.last_switch.has_bits(AxisFlag.BLOCKED_UP | AxisFlag.BLOCKED_DOWN))
        p.set_register(v.last_switch, AxisFlag.ON_SWITCH)
        with p.if_all(v.velocity.high > STANDSTILL_SPEED):
            p.set_register(v.last_switch, AxisFlag.ON_SWITCH | AxisFlag.BLOCKED_UP)
        with p.if_all(v.velocity.high < -STANDSTILL_SPEED):
            p.set_register(v.last_switch, AxisFlag.ON_SWITCH | AxisFlag.BLOCKED_DOWN)
    p.set_register(v.switch, v.last_switch)
    p.set_register(v.switch_position, v.position)


def check_motion_limits(p: Program) -> None:
    """Emit the speed, switch back-off and travel checks, which apply whatever the Pi commands."""
    with p.open_block() as done:
        p.set_magnitude(v.temporary, v.measured_velocity)
        with p.if_all(v.temporary >= get_register(Setting.SPEED_LIMIT), then_jump_to=done):
            p.write_output(Output.HALT, Fault.OVERSPEED)
        p.set_magnitude(v.speed, v.velocity.high)
        with p.if_all(v.speed >= get_register(Setting.SPEED_LIMIT), then_jump_to=done):
            p.write_output(Output.HALT, Fault.OVERSPEED)
        p.jump_to(done, ~(v.speed > STANDSTILL_SPEED))

        with p.if_all(~v.switch.equals(0)):
            _check_back_off(p, done)
        with p.if_all(v.homed.has_bits(v.options)):
            _check_travel(p, done)


def _check_back_off(p: Program, done: Label) -> None:
    """Emit the check that an axis on its limit switch moves only slowly, and away from the switch.

    Motion in the direction that opened the switch, or at BACK_OFF_SPEED or more, latches
    LIMIT_SWITCH and jumps to `done`.
    """
    with p.open_block() as allowed:
        with p.open_block() as forbidden:
            p.jump_to(forbidden, v.speed >= get_register(Setting.BACK_OFF_SPEED))
            with p.if_all(v.velocity.high < 0, then_jump_to=forbidden):
                p.jump_to(allowed, ~v.switch.has_bits(AxisFlag.BLOCKED_DOWN))
            p.jump_to(allowed, ~v.switch.has_bits(AxisFlag.BLOCKED_UP))
        p.write_output(Output.HALT, Fault.LIMIT_SWITCH)
        p.jump_to(done)


def _check_travel(p: Program, done: Label) -> None:
    """Emit code that latches the TRAVEL fault if stopping from now would pass a travel limit.

    The stopping distance is the speed times half the stop ramp's duration, less `v.travel_slack`.
    The code either jumps to `done` or falls through.
    """
    half_ticks = distance = v.temporary
    p.set_register(half_ticks, v.speed * get_register(Setting.STOP_TIME_GAIN))
    p.set_register(
        half_ticks, (half_ticks & GAIN_MANTISSA.max_value) + GAIN_EXPONENT.pack(FINE_BITS // 8)
    )
    p.set_register(distance, v.speed * half_ticks - v.travel_slack)
    with p.if_all(v.velocity.high < 0, then_jump_to=done):
        with p.if_all(v.position - distance < get_register(Setting.TRAVEL_LOW)):
            p.write_output(Output.HALT, Fault.TRAVEL)
    with p.if_all(get_register(Setting.TRAVEL_HIGH) - distance < v.position):
        p.write_output(Output.HALT, Fault.TRAVEL)


def check_following_error(p: Program, release_label: Label) -> None:
    """Emit code that brakes and jumps to `release_label` if the position error reaches its limit.

    Such an axis cannot follow a controlled deceleration. The latched fault is the likeliest cause:
    DEAD_ENCODER, REVERSED_ENCODER or FOLLOWING_ERROR.
    """
    p.set_magnitude(v.temporary, v.error)
    with p.if_all(v.temporary >= get_register(Setting.FOLLOWING_LIMIT), then_jump_to=release_label):
        _brake_and_clear_homing(p)
        with p.if_all(~v.status.has_bits(StatusBit.STEPPER)):
            with p.if_all(
                v.quiet_ticks >= get_register(Setting.QUIET_TICKS), then_jump_to=release_label
            ):
                p.write_output(Output.HALT, Fault.DEAD_ENCODER)
            # A load too heavy to stop also moves against the effort, but in the
            # commanded direction.
            with p.open_block() as overshooting:
                with p.if_all(~v.velocity.high.equals(0)):
                    p.jump_to(overshooting, v.velocity.high.has_same_sign(v.measured_velocity))
                with p.if_all(
                    ~v.effort.has_same_sign(v.measured_velocity), then_jump_to=release_label
                ):
                    p.write_output(Output.HALT, Fault.REVERSED_ENCODER)
        p.write_output(Output.HALT, Fault.FOLLOWING_ERROR)


def check_feedback(p: Program, release_label: Label) -> None:
    """Emit code that latches a fault if the Pi's sensor feedback has expired or exceeds its limit.

    The axis then enters its configured rest mode and jumps to `release_label`, in the same tick.
    """
    with p.open_block() as valid:
        with p.open_block() as faulted:
            with p.if_all(get_register(Order.EFFORT_TICKS) < 1, then_jump_to=faulted):
                p.write_output(Output.HALT, Fault.STALE_FEEDBACK)
            limit = get_register(Setting.FOLLOWING_LIMIT)
            with p.if_all(v.error < limit):
                p.jump_to(valid, v.error + limit >= 0)
            p.write_output(Output.HALT, Fault.FEEDBACK_LIMIT)
        p.set_register(v.mode, v.rest_mode)
        p.jump_to(release_label)


def check_stall(p: Program) -> None:
    """Emit code that latches DEAD_ENCODER after STALL_TICKS of high effort with no encoder motion.

    The axis then brakes. The effort, which is the motor drive level, is high if it is at
    EFFORT_LIMIT, or differs by STALL_EFFORT from the effort that held the load.
    """
    p.set_register(v.quiet_ticks, v.quiet_ticks + 1)
    with p.open_block() as done:
        with p.open_block() as high_effort:
            p.set_magnitude(v.temporary, v.effort - v.load_effort)
            p.jump_to(high_effort, v.temporary >= get_register(Setting.STALL_EFFORT))
            p.set_magnitude(v.temporary, v.effort)
            with p.if_all(v.temporary < get_register(Setting.EFFORT_LIMIT), then_jump_to=done):
                p.set_register(v.stall_ticks, 0)
        p.set_register(v.stall_ticks, v.stall_ticks + 1)
        with p.if_all(v.stall_ticks >= get_register(Setting.STALL_TICKS)):
            p.write_output(Output.HALT, Fault.DEAD_ENCODER)
            _brake_and_clear_homing(p)
            p.set_register(v.effort, 0)


def _brake_and_clear_homing(p: Program) -> None:
    """Emit code that enters BRAKE and clears homing, since any such fault may have lost counts."""
    p.set_register(v.mode, Mode.BRAKE)
    p.set_register(v.homed, 0)
