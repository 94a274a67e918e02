"""Behavioral tests of the core, through its pins and the real driver.

Each scenario takes `make_bench`, a function that returns a `Bench` for one axis. Every scenario
runs twice: on the compiled core, and on the generated Verilog under cocotb.
"""

import random

import numpy as np
import pytest

from tactum.errors import RigError, UserError
from tactum.link.driver import CoreResetError
from tactum.machine import operations
from tactum.machine.core_settings import UNUSED_PORT_SETTINGS
from tactum.motion.integrator import SetPoint
from tactum.motion.servo import ServoGains, ServoState, step_servo
from tactum.wire import frames
from tactum.wire.fields import sign_extend_word
from tactum.wire.frames import Command, Outcome, State
from tactum.wire.registers import (
    FULL_EFFORT,
    QUEUE,
    SETTINGS,
    Mode,
    Setting,
    Telemetry,
    encode_segment,
)
from tactum_sim import pins
from tests.support.rig_bench import COUNTS_PER_MM, make_servo_axis, make_stepper_axis, pack_block
from tests.support.scoring_cases import (
    compute_reference_scores,
    make_random_library,
    make_test_codes,
)

SCENARIOS = {}


def register_scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def check_scores(core, seed=3, samples=4):
    """Load a random library into `core`, and compare its scores with the integer reference."""
    rng = np.random.default_rng(seed)
    library = make_random_library(rng, 6, [3, 1, 4])
    core.load_library(library)
    for codes in make_test_codes(rng, 6)[:samples]:
        assert core.score(codes).tolist() == list(compute_reference_scores(library, codes))


def check_servo_arithmetic(core, seed, ticks=24):
    """Compare the core's error and effort with the software model; return the distinct efforts.

    The gains and jerks are random. The motor must be locked, so that the segments alone determine
    both values.
    """
    rng = random.Random(seed)

    def make_random_gain(*exponents):
        return rng.choice(exponents) << 16 | rng.randrange(1 << 16)

    gains = ServoGains(
        make_random_gain(1, 2),
        make_random_gain(2, 3),
        make_random_gain(1, 2),
        make_random_gain(2),
        make_random_gain(1, 2),
        make_random_gain(2, 3),
        FULL_EFFORT // 2,
    )
    disabled_limits = dict.fromkeys(
        (Setting.SPEED_LIMIT, Setting.FOLLOWING_LIMIT, Setting.STALL_TICKS), 1 << 29
    )
    settings = dict.fromkeys(Setting, 0) | disabled_limits
    settings |= {Setting[name.upper()]: word for name, word in gains._asdict().items()}
    core.execute_command(Command.DISARM)
    core.configure_axes(60_000, [settings] + [UNUSED_PORT_SETTINGS] * (core.spec.axes - 1))

    arm_tick = core.execute_command(Command.ARM).tick
    start_tick = arm_tick + 6
    jerks = {start_tick + n: rng.randrange(-(1 << 43), 1 << 43) for n in range(0, ticks, 3)}
    words = [
        word
        for segment in (*jerks.items(), (start_tick + 5000, 0))
        for word in encode_segment(*segment)
    ]
    assert core.send_move(start_tick, pack_block(0, QUEUE.start, words)).outcome is Outcome.DONE

    state, tick, efforts = ServoState(), start_tick, set()
    setpoint, jerk = SetPoint.at_rest(0), 0
    while tick < start_tick + ticks:
        reply = core.execute_command(Command.STATUS)
        reply_tick = arm_tick + sign_extend_word(reply.tick - arm_tick)
        for tick in range(tick, reply_tick):  # noqa: B020
            jerk = jerks.get(tick, jerk)
            position, velocity, acceleration = setpoint = setpoint.advance_tick(jerk)
            state = step_servo(gains, state, position >> 32, velocity >> 32, acceleration >> 24)
        tick = max(start_tick, reply_tick)
        assert not reply.faults
        assert sign_extend_word(reply.body[Telemetry.ERROR]) == setpoint.position >> 32
        assert sign_extend_word(reply.body[Telemetry.EFFORT]) == state.effort
        efforts.add(state.effort)
    return efforts


@register_scenario
def check_scores_match_reference(make_bench):
    check_scores(make_bench(make_servo_axis()).core)


@register_scenario
def check_servo_matches_reference(make_bench):
    core = make_bench(make_servo_axis()).core
    assert len(check_servo_arithmetic(core, 1) | check_servo_arithmetic(core, 2)) > 10


@register_scenario
def check_servo_reaches_target(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes().home_axes()
    bench.move_to(x=3)
    bench.run_for(0.03)
    assert bench.machine.readings[0].setpoint == 3
    assert bench.get_true_position_mm() == pytest.approx(3, abs=0.04)


@register_scenario
def check_inverted_bridge_moves_backward(make_bench):
    axis = make_servo_axis(driver="bridge", invert_motor=True, servo={"invert_encoder": True})
    bench = make_bench(axis).arm_axes()
    bench.move_by(x=-2)
    assert bench.get_true_position_mm() == pytest.approx(-2, abs=0.1)


@register_scenario
def check_stepper_loses_no_steps(make_bench):
    bench = make_bench(make_stepper_axis()).arm_axes().home_axes()
    bench.machine.move_to({0: 5})
    bench.run_for(0.02)
    bench.move_to(x=-1.23)
    bench.run_for(0.005)
    assert bench.motors["position"][0] == -123
    assert bench.machine.readings[0].position == -1.23


@register_scenario
def check_no_motion_until_armed(make_bench):
    bench = make_bench(make_servo_axis(driver="bridge"))
    segments = pack_block(0, QUEUE.start, encode_segment(bench.machine.tick + 9, 1 << 46))
    assert bench.core.send_move(bench.machine.tick + 9, segments).outcome is Outcome.NOT_RUNNING
    assert not (bench.board.trace_outputs(0.012) & ~1).any()
    bench.arm_axes().run_for(0.012)
    assert bench.motor_pins
    assert bench.get_true_position_mm() == 0


@register_scenario
def check_emergency_stop_disables_outputs_and_latches(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes()
    bench.start_cruising()
    bench.board.force_high(pins.STOP_LOOP)
    bench.board.sleep(12 / bench.core.spec.clock_hz)
    assert not bench.motor_pins
    assert bench.wait_for_fault() == {"emergency_stop"}
    with pytest.raises(RigError, match="emergency stop"):
        bench.reset_faults()
    bench.board.force_high(pins.STOP_LOOP, False)
    bench.run_for(0.008)
    assert bench.core.send_request(Command.ARM).outcome is Outcome.NOT_READY
    bench.reset_faults()
    assert not bench.fault_names
    assert not bench.motor_pins


@register_scenario
def check_watchdog_ramps_down_and_holds_loaded_axis(make_bench):
    bench = make_bench(make_servo_axis(sim={"load": 0.2})).arm_axes()
    bench.start_cruising()
    for _ in range(4):  # only MOVE feeds the watchdog
        bench.board.sleep(0.009)
        assert not bench.core.execute_command(Command.STATUS).faults
    bench.board.sleep(0.016)
    assert 20 < bench.get_true_speed_mm_s() < 70, "the axis should be partway through its stop ramp"
    assert bench.wait_for_fault() == {"watchdog"}
    bench.run_for(0.03)
    assert bench.machine.readings[0].mode is Mode.HOLD
    assert bench.get_true_position_mm() == pytest.approx(
        bench.machine.readings[0].setpoint, abs=0.1
    )


@register_scenario
def check_underrun_ramps_down_then_coasts(make_bench):
    bench = make_bench(make_servo_axis(after_fault="coast")).arm_axes()
    tick, jerk = bench.core.execute_command(Command.STATUS).tick + 4, 1 << 43
    words = [*encode_segment(tick, jerk), *encode_segment(tick + 10, 0)]
    bench.core.send_move(tick, pack_block(0, QUEUE.start, words))
    assert bench.wait_for_fault() == {"underrun"}
    bench.run_for(0.008)
    assert bench.machine.readings[0].mode is Mode.COAST
    assert not bench.motor_pins


@register_scenario
def check_limit_switch_stops_axis_and_allows_back_off(make_bench):
    bench = make_bench(make_servo_axis(switch=True, home_speed=60)).arm_axes()
    bench.motors["switch_high"] = 3 * COUNTS_PER_MM
    bench.start_cruising()
    assert bench.wait_for_fault() == {"limit_switch"}
    assert 3 < bench.get_true_position_mm() < 4
    bench.reset_faults()
    bench.arm_axes()
    with pytest.raises(UserError, match="other way"):
        bench.move_by(x=1)
    bench.move_by(x=-2)
    assert not bench.fault_names
    assert bench.get_true_position_mm() < 2.2


@register_scenario
def check_homing_finds_switch(make_bench):
    axis = make_servo_axis(
        switch=True, travel=(0.5, 10), home="low", home_speed=40, sim={"start": 1}
    )
    bench = make_bench(axis).arm_axes().home_axes()
    reading = bench.machine.readings[0]
    assert reading.is_homed
    assert not reading.is_on_switch
    assert reading.position == pytest.approx(
        bench.get_true_position_mm(), abs=0.06
    )  # one tick at home_speed


@register_scenario
def check_overpowered_axis_latches_following_error(make_bench):
    bench = make_bench(make_servo_axis(servo={"max_effort": 0.1, "stall_effort": 0.1})).arm_axes()
    bench.start_cruising(100)
    assert bench.wait_for_fault() == {"following_error"}
    assert bench.machine.readings[0].mode is Mode.BRAKE
    assert bench.machine.faults[0].axes == ["x"]


@register_scenario
def check_encoder_failure_during_move_latches_dead_encoder(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes().home_axes()
    bench.start_cruising()
    bench.motors["encoder_sign"] = 0
    assert bench.wait_for_fault() == {"dead_encoder"}
    assert not bench.machine.readings[0].is_homed


@register_scenario
def check_effort_without_counts_latches_dead_encoder(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes()
    bench.motors["encoder_sign"] = 0
    bench.machine.move_to({0: 1.5})  # too short for a following error
    assert bench.wait_for_fault() == {"dead_encoder"}


@register_scenario
def check_reversed_encoder_is_detected(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes()
    bench.motors["encoder_sign"] = -1
    bench.machine.move_to({0: 1})
    assert "reversed_encoder" in bench.wait_for_fault()
    assert abs(bench.get_true_position_mm()) < 6


@register_scenario
def check_direct_effort_latches_overspeed(make_bench):
    bench = make_bench(make_servo_axis(servo={"effort_ramp_s": 0.02})).arm_axes()
    bench.machine.apply_effort(0, 0.5, 10)
    assert bench.wait_for_fault() == {"overspeed"}
    assert bench.machine.readings[0].mode is Mode.HOLD


@register_scenario
def check_direct_effort_stops_at_travel_limit(make_bench):
    axis = make_servo_axis(travel=(-4, 4), servo={"effort_ramp_s": 0.01})
    bench = make_bench(axis).arm_axes().home_axes()
    bench.machine.apply_effort(0, -0.2, 10)
    assert bench.wait_for_fault() == {"travel"}
    assert -4.25 < bench.get_true_position_mm() < -3.9


@register_scenario
def check_direct_effort_expires(make_bench):
    bench = make_bench(make_servo_axis(servo={"effort_ramp_s": 0.01})).arm_axes()
    bench.machine.apply_effort(0, 0.15, 0.02)
    bench.wait_until(lambda: bench.machine.start_count == 2)
    bench.run_for(0.02)
    assert not bench.fault_names
    assert bench.get_true_position_mm() > 0.3
    assert abs(bench.get_true_speed_mm_s()) < 5


@register_scenario
def check_fpga_reset_stops_motors_and_disconnects(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes().home_axes()
    bench.start_cruising()
    bench.board.force_high(pins.RESET)
    bench.board.sleep(4 / bench.core.spec.clock_hz)
    assert not bench.motor_pins
    bench.board.force_high(pins.RESET, False)
    with pytest.raises(CoreResetError):
        bench.tick()
    with pytest.raises(CoreResetError):
        bench.core.send_request(Command.ARM)
    bench.core.connect()
    assert bench.core.send_request(Command.ARM).outcome is Outcome.NOT_READY
    bench.machine.configure_core()
    assert not bench.machine.readings[0].is_homed


@register_scenario
def check_rearming_holds_current_position(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes()
    bench.start_cruising()
    bench.machine.disarm_axes()
    bench.motors["velocity"] = 0
    bench.run_for(0.008)
    rest_position_mm = bench.get_true_position_mm()
    bench.arm_axes().run_for(0.07)  # longer than the old queue's duration
    assert bench.get_true_position_mm() == pytest.approx(rest_position_mm, abs=0.011)


@register_scenario
def check_corrupt_or_duplicate_frame_is_ignored(make_bench):
    bench = make_bench(make_servo_axis())
    port, core = bench.board, bench.core

    def read_last_sequence():
        return core._read_identity(0x8000)[frames.Identity.LAST_SEQUENCE]

    initial_sequence = read_last_sequence()
    arm_frame = frames.encode_frame(Command.ARM, initial_sequence + 1)
    for bit in range(0, 64, 5):
        port.transfer((int.from_bytes(arm_frame) ^ 1 << bit).to_bytes(8))
    port.transfer(arm_frame[:-1])
    port.transfer(frames.encode_frame(Command.ARM, initial_sequence + 2))
    assert read_last_sequence() == initial_sequence
    assert not bench.motor_pins

    assert (
        core.execute_command(Command.ARM).state & State.ARMED
    )  # the frame that was corrupted above
    core.execute_command(Command.DISARM)
    core.wait_until_settled()
    port.transfer(arm_frame)
    assert not core.execute_command(Command.STATUS).state & State.ARMED


@register_scenario
def check_gains_and_library_are_locked_while_armed(make_bench):
    bench = make_bench(make_servo_axis()).arm_axes()
    core, tick = bench.core, bench.machine.tick + 500
    for command in (Command.CONFIGURE, Command.LOAD, Command.SEAL):
        assert core.send_request(command, bytes(8)).outcome is Outcome.ARMED
    # A valid block followed by one that writes a setting: neither may take effect.
    valid_block = pack_block(0, QUEUE.start, encode_segment(bench.machine.tick + 14, 1 << 46))
    assert (
        core.send_move(tick, valid_block + pack_block(0, SETTINGS.start, [0])).outcome
        is Outcome.MALFORMED
    )
    assert core.send_move(tick, valid_block + valid_block[:-4]).outcome is Outcome.MALFORMED
    assert core.send_move(bench.machine.tick - 1, valid_block).outcome is Outcome.LATE
    bench.run_for(0.016)
    assert not bench.fault_names
    assert bench.machine.readings[0].setpoint == 0


@register_scenario
def check_encoder_counts_during_fault_and_reports_illegal_transitions(make_bench):
    bench = make_bench(make_servo_axis())
    bench.board.force_high(pins.STOP_LOOP)
    bench.motors["encoder_position"] = -37
    bench.run_for(0.008)
    assert bench.machine.readings[0].position == -0.37
    bench.board.invert_inputs(pins.ENCODER_A, pins.ENCODER_B)
    bench.run_for(0.008)
    assert bench.machine.illegal_transition_counts == [1]


@register_scenario
def check_emergency_stop_clears_stepper_homing(make_bench):
    bench = make_bench(make_stepper_axis()).arm_axes().home_axes()
    bench.start_cruising()
    bench.run_operation(operations.stop_machine(bench.machine))
    assert bench.machine.readings[0].is_homed
    bench.start_cruising()
    bench.board.force_high(pins.STOP_LOOP)
    bench.wait_for_fault()
    assert not bench.machine.readings[0].is_homed


def make_feedback_axis(**changes):
    """Return a servo axis whose feedback the Pi supplies, with an error limit of 10."""
    servo = {"feedback": "tilt", "kp": 0.02, "ki": 0, "kd": 1e-4, "kv": 0, "ka": 0}
    return make_servo_axis(servo=servo | {"max_following_error": 10, "stall_s": 9}, **changes)


def stream_feedback(bench, value, duration_s, effort=0):
    """Run for `duration_s`, and supply `value` as axis 0's feedback on every control tick."""
    bench.on_tick = lambda: bench.machine.supply_feedback(0, value, effort, 0.012)
    bench.run_for(duration_s)
    bench.on_tick = lambda: None


@register_scenario
def check_supplied_feedback_has_no_derivative_kick(make_bench):
    bench = make_bench(make_feedback_axis(sim={"friction": 1})).arm_axes()
    assert bench.machine.readings[0].mode is Mode.BRAKE, "the axis has no position gains for HOLD"
    stream_feedback(bench, 4, 0.012, effort=0.03)
    assert bench.machine.readings[0].mode is Mode.FEEDBACK
    assert bench.machine.readings[0].effort == pytest.approx(0.03 - 0.02 * 4, abs=1e-4)
    bench.machine.supply_feedback(0, -3, 0, 0.012)
    bench.update()
    bench.board.sleep(0.0015)
    reply = bench.core.execute_command(Command.STATUS)
    effort = sign_extend_word(reply.body[Telemetry.EFFORT]) / FULL_EFFORT
    # The derivative's filter halves the step of 7 on each tick after the first.
    remaining_step = 7 / 2 ** (sign_extend_word(reply.tick - bench.machine.reply.tick) - 1)
    assert remaining_step > 0.5
    assert effort == pytest.approx(0.02 * 3 + 1e-4 * remaining_step / 0.002, abs=1e-3)


@register_scenario
def check_stale_feedback_disables_motor_with_link_active(make_bench):
    bench = make_bench(make_feedback_axis(after_fault="coast")).arm_axes()
    stream_feedback(bench, -4, 0.012)
    bench.run_for(0.008)
    assert bench.motor_pins
    bench.run_for(0.008)
    assert not bench.motor_pins
    assert bench.wait_for_fault() == {"stale_feedback"}


@register_scenario
def check_feedback_limit_disables_motor_in_both_directions(make_bench):
    bench = make_bench(make_feedback_axis(after_fault="coast"))
    for sign in (1, -1):
        bench.reset_faults()
        bench.arm_axes()
        stream_feedback(bench, 9.9 * sign, 0.008)
        assert not bench.fault_names
        stream_feedback(bench, 1e9 * sign, 0.012)
        assert not bench.motor_pins
        assert bench.wait_for_fault() == {"feedback_limit"}


@register_scenario
def check_supplied_feedback_overspeed_brakes_without_ramp(make_bench):
    bench = make_bench(make_feedback_axis()).arm_axes()
    stream_feedback(bench, -1, 0.03, effort=0.9)
    assert bench.fault_names == {"overspeed"}
    assert bench.machine.readings[0].mode is Mode.BRAKE


@register_scenario
def check_encoder_servo_ignores_supplied_feedback(make_bench):
    bench = make_bench(make_servo_axis(servo={"max_following_error": 1})).arm_axes()
    stream_feedback(bench, 0.5, 0.016)
    assert bench.machine.readings[0].mode is Mode.EFFORT
    assert bench.machine.readings[0].effort == 0
