"""Machine on the compiled core: motion, faults, homing and link errors."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tactum.errors import RigError, UserError
from tactum.link.driver import CoreDriver
from tactum.link.transport import LinkError
from tactum.machine import operations
from tactum.wire import frames
from tactum.wire.boards import CoreSpec
from tactum.wire.frames import Command, Outcome
from tactum.wire.registers import QUEUE, Mode, encode_segment
from tactum_sim import pins
from tactum_sim.board import SimulatedBoard
from tactum_sim.motors import create_motors
from tests.support.faulty_link import run_with_link_faults
from tests.support.rig_bench import (
    Bench,
    PathChecker,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
    pack_block,
)
from tests.support.scoring_cases import make_random_library

LOW_ACCELERATION = {"max_acceleration": 1000, "max_jerk": 20_000}


def make_bench(*axes, **options):
    rig = make_rig(*axes, **options)
    return Bench(rig, make_compiled_board(rig))


def test_move_to_tracks_path_bit_exactly_with_random_retargeting():
    bench = make_bench(make_servo_axis(), make_stepper_axis()).arm_axes().home_axes()
    checker, rng = PathChecker(bench), random.Random(1)
    for _ in range(120):
        targets = {axis: rng.randrange(-300, 300) / 100 for axis in range(2)}
        bench.machine.move_to(targets)
        bench.run_for(rng.choice([0.004, 0.008, 0.03, 0.08]))
    bench.wait_until(lambda: bench.machine.is_at_rest)
    bench.run_for(0.01)
    assert checker.check_count > 900
    assert [reading.setpoint for reading in bench.machine.readings] == list(targets.values())
    assert bench.get_true_position_mm(1) == targets[1]


def test_move_reaches_targets_on_eight_axes():
    axes = [make_stepper_axis(port=7 - port) for port in range(7)] + [make_servo_axis(port=0)]
    bench = make_bench(*axes).arm_axes().home_axes()
    PathChecker(bench)
    bench.move_to(**{name: index - 3.5 for index, name in enumerate(bench.machine.names)})
    bench.run_for(0.02)
    assert [bench.get_true_position_mm(7 - n) for n in range(8)] == pytest.approx(
        np.arange(8) - 3.5, abs=0.05
    )


def test_move_longer_than_segment_and_tick_counter_ends_exactly():
    rig = make_rig(make_stepper_axis(max_speed=10.5), control_hz=50, watchdog_s=0.2)
    minimal_spec = CoreSpec(clock_hz=500_000, tick_cycles=500, axes=1, library_words=512)
    bench = Bench(rig, SimulatedBoard(minimal_spec, create_motors(rig, 1))).arm_axes()
    PathChecker(bench)
    bench.run_operation(
        operations.move_axes(bench.machine, {"x": 700.01}, relative=True), timeout_s=70
    )
    bench.run_for(0.02)
    assert bench.machine.tick > (1 << 16) + 100
    assert bench.motors["position"][0] == 70_001
    assert bench.machine.readings[0].position == 700.01


@pytest.fixture(scope="module")
def real_time_bench():
    """A four-axis bench at the iCEBreaker's real clock and rates."""
    return (
        make_bench(*[make_servo_axis(**LOW_ACCELERATION)] * 4, clock="real").arm_axes().home_axes()
    )


def test_move_to_takes_effect_within_two_control_ticks(real_time_bench):
    machine = real_time_bench.machine
    checker = PathChecker(real_time_bench)
    machine.move_to(dict.fromkeys(range(4), 50))
    real_time_bench.run_for(0.02)
    for target in (-50, 50, -50):
        request_tick = machine.tick  # just after a frame was sent: the worst case
        machine.move_to(dict.fromkeys(range(4), target))
        real_time_bench.run_for(0.005)
        old, new = checker.paths[-2:]
        assert new.start_tick + 1 - request_tick <= 2 * 20  # plus one tick to reach the pins
        assert new.exact_state_at(new.start_tick, 0) == old.exact_state_at(new.start_tick, 0)
    assert machine.late_frame_count == 0


def test_machine_tolerates_20_ms_wake_up_delay(real_time_bench):
    machine, board = real_time_bench.machine, real_time_bench.board
    checker = PathChecker(real_time_bench)
    machine.move_to({0: 20})
    real_time_bench.run_for(0.004)
    board.sleep(0.02)  # between ticks
    real_time_bench.run_for(0.002)

    def transfer_late(data):  # and between planning and sending
        del board.transfer
        board.sleep(0.02)
        return board.transfer(data)

    board.transfer, late_frames = transfer_late, machine.late_frame_count
    machine.move_to({0: -3})
    real_time_bench.run_for(0.03)
    assert machine.late_frame_count == late_frames + 1
    assert checker.paths[-1].end_counts[0] == -300
    assert not real_time_bench.fault_names


def test_follow_stops_at_travel_limits_with_random_velocity():
    bench = make_bench(make_servo_axis(travel=(-5, 8), **LOW_ACCELERATION)).arm_axes().home_axes()
    rng, setpoints = random.Random(2), []
    bench.on_tick = lambda: setpoints.append(bench.machine.readings[0].setpoint)
    for bias in (300, -300):
        for _ in range(130):
            bench.machine.follow_velocities({0: bias + rng.uniform(-320, 320)}, 0.1)
            bench.tick()
    assert (min(setpoints), max(setpoints)) == (-5, 8)
    assert not bench.fault_names


def test_follow_expires_unless_renewed():
    bench = make_bench(make_servo_axis()).arm_axes()
    bench.machine.follow_velocities({0: 50}, 0.1)
    bench.run_for(0.2)
    assert bench.machine.is_at_rest
    assert bench.get_true_position_mm() == pytest.approx(5, abs=0.1)


def test_core_guards_speed_and_travel_against_invalid_segments():
    for axis, fault in (
        (make_servo_axis(), "overspeed"),
        (make_servo_axis(travel=(-1, 0.1)), "travel"),
    ):
        bench = make_bench(axis).arm_axes().home_axes()
        tick = bench.core.execute_command(Command.STATUS).tick + 3
        segments = (tick, 1 << 45), (tick + 4, 0), (tick + 999, 0)
        words = [word for segment in segments for word in encode_segment(*segment)]
        bench.core.send_move(tick, pack_block(0, QUEUE.start, words))
        bench.board.sleep(0.035)
        assert bench.wait_for_fault() == {fault}


def test_direct_effort_transitions_are_bumpless():
    bench = make_bench(make_servo_axis(sim={"load": 0.3, "friction": 0.05})).arm_axes()
    bench.run_for(0.4)
    history = []
    bench.on_tick = lambda: history.append(bench.machine.readings[0])
    bench.run_operation(operations.jog_axis_with_effort(bench.machine, "x", 0.31, 0.05))
    bench.run_for(0.05)
    assert {reading.mode for reading in history} >= {Mode.EFFORT, Mode.FOLLOW}
    assert min(reading.effort for reading in history) > 0.24
    assert max(abs(a.effort - b.effort) for a, b in pairwise(history)) < 0.07
    assert np.ptp([reading.position for reading in history]) < 0.1


def test_servo_limits_effort_without_integral_windup():
    servo = {"max_effort": 0.4, "stall_s": 5}
    bench = make_bench(make_servo_axis(servo=servo, sim={"friction": 1.0})).arm_axes()
    history = []
    bench.on_tick = lambda: history.append(bench.machine.readings[0])
    bench.move_by(x=1.5)
    bench.run_for(0.5)
    bench.machine.apply_effort(0, 0.9, 0.05)
    bench.run_for(0.02)
    assert max(reading.effort for reading in history) == pytest.approx(0.4)

    bench = make_bench(make_servo_axis(servo=servo, sim={"friction": 1.0})).arm_axes()
    bench.on_tick = lambda: history.append(bench.machine.readings[0])
    bench.move_by(x=1.5)
    bench.run_for(0.5)
    bench.motors["friction"] = 0.02
    bench.run_for(0.2)
    assert max(reading.position for reading in history) < 1.5 + 0.3


@pytest.mark.parametrize(
    ("after_fault", "min_mm", "max_mm"), [("hold", 0, 0.1), ("brake", 3, 9), ("coast", 15, 99)]
)
def test_after_fault_mode_determines_drift_of_loaded_axis(after_fault, min_mm, max_mm):
    bench = make_bench(
        make_servo_axis(driver="bridge", after_fault=after_fault, sim={"load": 0.2})
    ).arm_axes()
    bench.run_for(0.2)
    bench.board.sleep(0.15)
    assert min_mm <= abs(bench.get_true_position_mm()) < max_mm
    assert bench.wait_for_fault() == {"watchdog"}


def test_reset_keeps_held_axis_in_position():
    bench = make_bench(make_servo_axis(sim={"load": 0.2})).arm_axes()
    bench.start_cruising()
    bench.board.sleep(0.3)
    bench.wait_for_fault()
    held_mm = bench.get_true_position_mm()
    with pytest.raises(UserError, match="tactum reset"):
        bench.arm_axes()
    bench.reset_faults()
    bench.run_for(0.1)
    assert not bench.machine.is_running
    bench.arm_axes().run_for(0.1)
    assert bench.get_true_position_mm() == pytest.approx(held_mm, abs=0.03)


def test_fault_on_one_axis_ramps_others_down():
    bench = make_bench(make_servo_axis(), make_stepper_axis()).arm_axes().home_axes()
    bench.machine.follow_velocities({0: 50, 1: 50}, 10)
    bench.run_for(0.04)
    bench.motors["encoder_sign"][0] = 0
    assert bench.wait_for_fault() == {"dead_encoder"}
    bench.run_for(0.01)
    stepper = bench.machine.readings[1]
    assert bench.machine.faults[0].axes == ["x"]
    assert (stepper.mode, stepper.is_homed, stepper.position) == (
        Mode.HOLD,
        True,
        bench.get_true_position_mm(1),
    )


def test_new_connection_ramps_down_and_disarms():
    bench = make_bench(make_stepper_axis()).arm_axes()
    bench.start_cruising()
    moving_mm = bench.get_true_position_mm()
    new_bench = Bench(bench.rig, bench.board)
    assert new_bench.get_true_position_mm() - moving_mm > 0.6, "the axis must ramp down"
    assert not new_bench.machine.is_armed
    assert not new_bench.motor_pins


def test_homing_handles_axes_on_shared_switch_chain():
    axis = make_servo_axis(
        switch=True, travel=(0, 10), home="high", home_position=10.5, home_speed=30
    )
    bench = make_bench(axis, axis, switch_chain=True).arm_axes()
    bench.home_axes()
    assert not bench.fault_names
    positions = [reading.position for reading in bench.machine.readings]
    assert positions == pytest.approx(
        [bench.get_true_position_mm(0), bench.get_true_position_mm(1)], abs=0.05
    )
    assert 9 < min(positions) <= max(positions) <= 10


def test_homing_fails_with_missing_or_already_open_switch():
    axis = make_servo_axis(switch=True, travel=(0, 4), home="low", home_speed=50)
    bench = make_bench(axis).arm_axes()
    bench.motors["switch_low"] = -np.inf
    with pytest.raises(RigError, match="found no switch"):
        bench.home_axes()

    bench = make_bench(axis)
    bench.board.force_high(pins.SWITCH)
    bench.run_for(0.01)
    with pytest.raises(UserError, match="which end"):
        bench.arm_axes().home_axes()


def test_core_blocks_motion_further_into_limit_switch():
    bench = make_bench(make_servo_axis(switch=True)).arm_axes()
    bench.motors["switch_high"] = 100
    bench.start_cruising()
    bench.wait_for_fault()
    bench.reset_faults()
    bench.arm_axes().machine.move_to({0: 50})  # bypasses the operations' checks
    stopped_mm = bench.get_true_position_mm()
    assert bench.wait_for_fault() == {"limit_switch"}
    assert bench.get_true_position_mm() - stopped_mm < 0.1


def test_core_scores_only_with_valid_library_checksum():
    core = make_bench().core
    library = make_random_library(np.random.default_rng(0), 6, [2, 2])
    features = library.pack_features(np.zeros(6, np.int16))
    assert core.send_request(Command.SCORE, features, 2).outcome is Outcome.NO_LIBRARY
    core.load_library(library)
    assert core.send_request(Command.SCORE, features + bytes(4), 2).outcome is Outcome.MALFORMED
    library.image[5] ^= 1
    with pytest.raises(RigError, match="checksum"):
        core.load_library(library)
    assert core.send_request(Command.SCORE, features, 2).outcome is Outcome.NO_LIBRARY


def test_path_is_unaffected_by_corrupted_truncated_repeated_or_dropped_frames():
    counts = run_with_link_faults(8000, seed=1)
    assert min(counts[kind] for kind in ("corrupted", "cut", "repeated", "dropped")) > 400
    assert counts["set-points checked"] > 500
    assert counts["stopped by watchdog"] > 0


def make_bit_shifter(bits):
    def shift_bits(data):
        value = int.from_bytes(data)
        value = value >> bits if bits > 0 else value << -bits
        return (value & (1 << 8 * len(data)) - 1).to_bytes(len(data))

    return shift_bits


@pytest.mark.parametrize(
    ("mosi", "miso", "message"),
    [
        (bytes, lambda data: bytes(len(data)), "MISO is stuck low"),
        (bytes, lambda data: b"\xff" * len(data), "MISO is stuck high"),
        (bytes, make_bit_shifter(1), "MISO is shifted: it arrives 1 bit late"),
        (bytes, make_bit_shifter(-1), "MISO is shifted: it arrives 1 bit early"),
        (lambda data: bytes(len(data)), bytes, "Check the MOSI wire"),
        (bytes, lambda data: data[:2] + data[:1:-1], "fails its CRC"),
    ],
)
def test_driver_diagnoses_wiring_fault(mosi, miso, message):
    board = make_compiled_board(make_rig())
    transfer = board.transfer
    board.transfer = lambda data: miso(transfer(mosi(data)))
    with pytest.raises(LinkError, match=message):
        CoreDriver(board)


def test_driver_rejects_other_protocol_version(monkeypatch):
    board = make_compiled_board(make_rig())
    monkeypatch.setattr(frames, "PROTOCOL_VERSION", 99)
    with pytest.raises(LinkError, match="flash the board again"):
        CoreDriver(board)
