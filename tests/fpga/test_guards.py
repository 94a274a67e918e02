"""Boundary cases of the core's safety checks: both directions, deadlines and reconnection."""

import pytest

from tactum.link.driver import CoreDriver
from tactum.machine.core_settings import UNUSED_PORT_SETTINGS
from tactum.runtime.recovery import RECOVERABLE_FAULTS
from tactum.wire.faults import Fault
from tactum.wire.fields import sign_extend_word
from tactum.wire.frames import SEQUENCE, Command, Outcome, State
from tactum_sim import pins
from tests.support.rig_bench import (
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)

both_directions = pytest.mark.parametrize("sign", [1, -1])


def make_armed_bench(*axes):
    rig = make_rig(*axes)
    return Bench(rig, make_compiled_board(rig)).arm_axes()


def test_move_is_accepted_until_its_deadline_tick():
    core, outcomes = make_armed_bench(make_servo_axis()).core, {}
    for lead_ticks in range(-3, 6):
        deadline_tick = core.execute_command(Command.STATUS).tick + lead_ticks
        reply = core.send_move(deadline_tick)
        outcomes[sign_extend_word(deadline_tick - reply.tick)] = reply.outcome
    assert {-1, 0} < set(outcomes)
    assert outcomes == {
        margin_ticks: Outcome.LATE if margin_ticks < 0 else Outcome.DONE
        for margin_ticks in outcomes
    }


def test_watchdog_is_not_fed_by_late_move():
    bench = make_armed_bench(make_servo_axis())
    for _ in range(15):
        reply = bench.core.send_move(bench.machine.tick - 1)
        assert reply.outcome is Outcome.LATE
        bench.board.sleep(0.004)
    assert reply.faults == Fault.WATCHDOG


def test_watchdog_expires_while_halted():
    bench = make_armed_bench(make_servo_axis(after_fault="coast"))
    bench.machine.halt_motion()
    bench.board.sleep(0.03)
    assert bench.motor_pins
    bench.board.sleep(0.03)
    assert not bench.motor_pins
    assert bench.core.execute_command(Command.STATUS).faults == Fault.WATCHDOG


@both_directions
def test_overspeed_detects_runaway_load_with_setpoint_at_rest(sign):
    gains = {"max_effort": 0.1, "max_following_error": 100, "stall_s": 5}
    bench = make_armed_bench(make_servo_axis(servo=gains))
    bench.motors["load"] = 0.6 * sign
    bench.run_for(0.06)
    assert bench.fault_names == {"overspeed"}


@both_directions
def test_switch_back_off_is_limited_to_home_speed(sign):
    bench = make_armed_bench(
        make_servo_axis(switch=True, home_speed=20, servo={"effort_ramp_s": 0.01})
    )
    bench.start_cruising(-10 * sign)
    bench.board.force_high(pins.SWITCH)
    bench.wait_for_fault()
    bench.reset_faults()
    bench.arm_axes().start_cruising(10 * sign)
    bench.machine.apply_effort(0, 0.05 * sign, 1)
    bench.run_for(0.1)
    assert not bench.fault_names and 5 < sign * bench.get_true_speed_mm_s() < 20
    bench.machine.apply_effort(0, 0.15 * sign, 1)  # for half of max_speed
    bench.run_for(0.1)
    assert bench.fault_names == {"limit_switch"}


@both_directions
def test_servo_anti_windup_limits_overshoot_after_jam(sign):
    bench = make_armed_bench(
        make_servo_axis(servo={"max_effort": 0.4, "stall_s": 5}, sim={"friction": 1.0})
    )
    bench.move_by(x=1.5 * sign)
    bench.run_for(0.2)
    bench.motors["friction"], reached_mm = 0.02, []
    bench.on_tick = lambda: reached_mm.append(sign * bench.get_true_position_mm())
    bench.run_for(0.1)
    assert 1.45 < max(reached_mm) < 1.8


def test_invert_motor_corrects_reversed_stepper():
    bench = make_armed_bench(make_stepper_axis(invert_motor=True))
    bench.move_by(x=1)
    bench.run_for(0.01)
    assert (bench.machine.readings[0].position, bench.get_true_position_mm()) == (1, 1)


def test_stop_ends_unexpired_direct_effort():
    bench = make_armed_bench(make_servo_axis())
    bench.machine.apply_effort(0, 0.1, 10)
    bench.run_for(0.05)
    assert bench.get_true_speed_mm_s() > 20
    bench.machine.stop_motion()
    bench.run_for(0.06)
    assert bench.machine.is_at_rest and abs(bench.get_true_speed_mm_s()) < 5


def test_reset_faults_keeps_emergency_stop_not_yet_reported():
    bench = make_armed_bench(make_servo_axis())
    bench.board.sleep(0.06)
    assert bench.wait_for_fault() == {"watchdog"}
    for is_open in (True, False):
        bench.board.force_high(pins.STOP_LOOP, is_open)
        bench.board.sleep(0.001)
    bench.machine.reset_faults(only_if=RECOVERABLE_FAULTS)
    assert bench.fault_names == {"watchdog", "emergency_stop"}


def test_connect_halts_axes_without_fault():
    bench = make_armed_bench(make_stepper_axis())
    bench.start_cruising()
    core = CoreDriver(bench.board)
    assert not core.execute_command(Command.STATUS).state & State.RUNNING
    assert not core.wait_until_settled().faults


def test_connect_halts_core_with_frame_lost_at_sequence_wrap():
    board = make_compiled_board(
        make_rig(make_stepper_axis(port=7))
    )  # any reply fits this core's polls
    core = CoreDriver(board)
    core.configure_axes(60_000, [UNUSED_PORT_SETTINGS] * core.spec.axes)
    assert core.execute_command(Command.ARM).state & State.RUNNING
    while core._sequence != SEQUENCE.max_value:
        core.execute_command(Command.STATUS)

    def drop_first_connect(data):
        if data[0] != Command.CONNECT:
            return type(board).transfer(board, data)
        del board.transfer
        return bytes(len(data))

    board.transfer = drop_first_connect
    assert not CoreDriver(board).execute_command(Command.STATUS).state & State.RUNNING
