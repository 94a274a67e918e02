"""Tests of partial and intermittent encoder and limit switch failures."""

import pytest

from tactum.errors import RigError, UserError
from tactum.machine import operations
from tactum_sim import pins
from tests.support.rig_bench import (
    COUNTS_PER_MM,
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)


def make_armed_bench(*axes):
    rig = make_rig(*axes)
    return Bench(rig, make_compiled_board(rig)).arm_axes()


@pytest.mark.parametrize("wire", [pins.ENCODER_A, pins.ENCODER_B])
def test_dead_encoder_latches_with_one_broken_wire(wire):
    bench = make_armed_bench(make_servo_axis()).home_axes()
    bench.board.force_high(wire)
    bench.machine.move_to({0: 0.5})
    assert bench.wait_for_fault() == {"dead_encoder"}
    assert abs(bench.get_true_position_mm()) < 12
    assert not bench.machine.readings[0].is_homed


def test_following_error_clears_homing():
    bench = make_armed_bench(make_servo_axis(servo={"max_following_error": 0.2})).home_axes()
    bench.start_cruising(60)
    bench.motors["encoder_sign"] = 0
    assert bench.wait_for_fault() == {
        "following_error"
    }  # latches before the dead-encoder check can
    assert not bench.machine.readings[0].is_homed


def test_direct_effort_expires_with_dead_encoder():
    bench = make_armed_bench(make_servo_axis())
    bench.motors["encoder_sign"] = 0
    bench.run_operation(operations.jog_axis_with_effort(bench.machine, "x", 0.15, 0.05))
    bench.run_for(0.1)
    assert (bench.machine.readings[0].effort, bench.get_true_speed_mm_s()) == (0, 0)


def test_servo_holds_heavy_load_without_stall_fault():
    bench = make_armed_bench(make_servo_axis(sim={"load": 0.6, "brake": True}))
    bench.run_for(0.6)
    assert not bench.fault_names
    assert bench.get_true_position_mm() == pytest.approx(0, abs=0.03)


def test_servo_on_slow_axis_holds_rising_load_without_fault():
    bench = make_armed_bench(make_servo_axis(sim={"brake": True}, max_speed=10))
    for load in range(1, 6):
        bench.motors["load"] = load / 20
        bench.run_for(0.02)
    bench.run_for(0.3)
    assert not bench.fault_names


def test_speed_estimate_ignores_single_count_of_coarse_encoder():
    gains = {"kp": 0.1, "ki": 0.5, "kd": 0, "kv": 1 / 100, "ka": 0, "stall_s": 1}
    axis = make_servo_axis(
        gains,
        {"top_speed": 100},
        counts_per_unit=4,
        max_speed=30,
        max_acceleration=60,
        max_jerk=600,
    )
    bench = make_armed_bench(axis)
    for step in range(6):
        bench.machine.apply_effort(0, 0.08, 0.3 + step / 97)
        bench.run_for(0.3)
        before, starts = bench.motors["position"][0], bench.machine.start_count
        bench.wait_until(lambda starts=starts: bench.machine.start_count > starts)
        bench.run_for(0.1)
        assert bench.motors["position"][0] - before < 5


@pytest.mark.parametrize("end", [-3, 3])
def test_direct_effort_moves_inward_from_either_travel_limit(end):
    bench = make_armed_bench(make_servo_axis(travel=(-3, 3))).home_axes()
    bench.move_to(x=end)
    bench.run_for(0.1)
    bench.run_operation(operations.jog_axis_with_effort(bench.machine, "x", -end / 40, 0.05))
    assert abs(bench.get_true_position_mm()) < 2.8


def test_limit_switch_keeps_blocked_direction_after_bounce():
    bench = make_armed_bench(make_servo_axis(switch=True))
    bench.motors["switch_high"] = 3 * COUNTS_PER_MM
    bench.start_cruising()
    bench.wait_for_fault()
    bench.reset_faults()
    bench.arm_axes().machine.follow_velocities({0: -10}, 10)
    bench.wait_until(lambda: not bench.machine.readings[0].is_on_switch)
    bench.board.force_high(pins.SWITCH)
    assert bench.wait_for_fault() == {"limit_switch"}
    assert bench.machine.readings[0].blocked_direction == 1


def test_limit_switch_latches_fault_during_halt():
    bench = make_armed_bench(make_servo_axis(switch=True))
    bench.start_cruising()
    bench.motors["switch_high"] = bench.motors["position"][0] + 0.5 * COUNTS_PER_MM
    bench.machine.halt_motion()
    assert bench.wait_for_fault() == {"limit_switch"}


def test_homing_rejects_ambiguous_open_switch_on_chain():
    axis = make_stepper_axis(switch=True, travel=(0, 50), home="low")
    bench = make_armed_bench(axis, axis)
    bench.machine.follow_velocities({0: 10, 1: -10}, 10)
    bench.run_for(0.02)
    for port in range(2):
        bench.board.force_high(pins.SWITCH + port)
    bench.wait_for_fault()
    bench.reset_faults()
    with pytest.raises(UserError, match="whose"):
        bench.arm_axes().home_axes()


def test_homing_aborts_back_off_from_stuck_switch():
    bench = make_armed_bench(
        make_stepper_axis(switch=True, travel=(0, 100), home="low", sim={"start": 1})
    )
    bench.on_tick = lambda: (
        bench.get_true_position_mm() <= 0 and bench.board.force_high(pins.SWITCH)
    )
    with pytest.raises(RigError, match="does not close"):
        bench.home_axes()
    assert bench.get_true_position_mm() < 4


def test_relative_moves_do_not_drift():
    bench = make_armed_bench(make_stepper_axis())
    for _ in range(10):
        bench.move_by(x=0.0333)
    assert bench.machine.readings[0].setpoint == 0.33
