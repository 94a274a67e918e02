"""Simulation of a plant under the core's integer servo step: rounding, saturation and delay."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.config.axes import AxisConfig, ServoConfig
from tactum.config.rig import RigConfig
from tactum.jit import jit
from tactum.machine.core_settings import FINE_PER_COUNT, compute_core_settings
from tactum.motion.servo import ServoGains, ServoState, apply_gain, step_servo
from tactum.wire.boards import NO_WIRING, CoreSpec
from tactum.wire.registers import (
    ACCELERATION_BITS,
    COMMAND_FRACTION_BITS,
    FULL_EFFORT,
    Setting,
)
from tactum_host.tuning.motor import Plant, advance_motor
from tactum_host.tuning.trial import CRITERIA, SETTLE_S, Trace, Trial

MAX_STEP_S = 0.25e-3
STEPS_PER_TIME_CONSTANT = 20
_ACCELERATION_SCALE = 1 << ACCELERATION_BITS


class ServoRegisters(NamedTuple):
    """The integer settings of the servo and its guards.

    Each field except `gains` is looked up by its name in `Setting`.
    """

    gains: ServoGains
    duty_gain: int
    speed_filter: int
    speed_limit: int
    following_limit: int
    stall_effort: int
    stall_ticks: int


class TrialMetrics(NamedTuple):
    """The metrics of one simulated trial."""

    cost: float  # the criterion, in counts and seconds
    overshoot: float
    peak_effort: float
    # Each guard's peak value relative to its threshold. The guard trips at 1.
    following_ratio: float
    speed_ratio: float
    stall_ratio: float

    @property
    def trips_guard(self) -> bool:
        """Whether the following-error, speed or stall guard would trip."""
        return max(self.following_ratio, self.speed_ratio, self.stall_ratio) >= 1


def compute_servo_registers(axis: AxisConfig, servo: ServoConfig, spec: CoreSpec) -> ServoRegisters:
    """Return the settings that the core `spec` would get for `axis` with the gains of `servo`.

    Raises:
        UserError: A gain or limit is outside the range of its register.
    """
    rig = RigConfig(axes={"tuned": replace(axis, servo=servo, port=0)})
    settings = compute_core_settings(rig, replace(spec, wiring_checksum=NO_WIRING))[0]
    gains = ServoGains(*(settings[Setting[name.upper()]] for name in ServoGains._fields))
    return ServoRegisters(
        gains, *(settings[Setting[name.upper()]] for name in ServoRegisters._fields[1:])
    )


class TrialSimulator:
    """A trial's set-points on one core, sampled once for many simulations."""

    def __init__(self, trial: Trial, spec: CoreSpec, criterion: str = "itae") -> None:
        """Sample the set-points of `trial` in fixed point at the servo rate of `spec`.

        `criterion` is a key of `CRITERIA`, and selects the time weights and the error's exponent.
        """
        self.trial, self.spec = trial, spec
        moves = trial.sample_setpoints(spec.servo_hz)
        self._ends = np.cumsum([move.shape[1] for move in moves])
        self._t_s = np.concatenate([np.arange(move.shape[1]) for move in moves]) / spec.servo_hz
        scaled = np.hstack(moves).T * [FINE_PER_COUNT, FINE_PER_COUNT, _ACCELERATION_SCALE]
        self._setpoints = np.ascontiguousarray(np.floor(scaled), np.int64)
        time_power, self._error_power = CRITERIA[criterion]
        self._weights = self._t_s**time_power / spec.servo_hz
        self._readings = np.empty((2, len(self._t_s)))

    def simulate_trial(self, plant: Plant, registers: ServoRegisters) -> TrialMetrics:
        """Simulate the test moves on the motor model `plant`, with the servo settings `registers`.

        Returns the error integral, the overshoot, the peak effort, and the peak following error,
        speed and stall time as fractions of their fault thresholds.
        """
        tick_s, start = 1 / self.spec.servo_hz, self.trial.start
        step_s = min(MAX_STEP_S, plant.time_constant_s / STEPS_PER_TIME_CONSTANT)
        metrics = _simulate_servo_loop(
            plant.create_state(start),
            tuple(registers.gains),
            registers[1:],
            round(SETTLE_S * self.spec.servo_hz),
            self._setpoints,
            self._ends,
            self._weights,
            self._error_power,
            self.spec.tick_cycles,
            tick_s,
            math.ceil(tick_s / step_s),
            self._readings,
        )
        return TrialMetrics(*metrics)

    def simulate_traces(self, plant: Plant, registers: ServoRegisters) -> list[Trace]:
        """Return the simulated time, set-point, position and effort of each test move.

        `plant` is the motor model, and `registers` holds the servo's integer gains and limits.
        """
        self.simulate_trial(plant, registers)
        rows = np.vstack([self._t_s, self._setpoints[:, 0] / FINE_PER_COUNT, self._readings])
        return [Trace(*move) for move in np.split(rows, self._ends[:-1], axis=1)]


@jit()
def _simulate_servo_loop(
    motors: NDArray[Any],
    gain_registers: tuple[int, ...],
    other_registers: tuple[int, ...],
    settling_ticks: int,
    setpoints: NDArray[np.int64],
    move_ends: NDArray[np.int64],
    weights: Floats,
    error_power: int,
    tick_cycles: int,
    tick_s: float,
    substep_count: int,
    readings: Floats,
) -> tuple[float, float, float, float, float, float]:
    """Simulate the closed loop tick by tick, and return the fields of `TrialMetrics`.

    Args:
        motors: A one-record motor state, which is advanced in place.
        gain_registers: The fields of `ServoGains`.
        other_registers: The remaining fields of `ServoRegisters`.
        settling_ticks: The ticks before the first move, which do not count toward the cost.
        setpoints: (ticks, 3) fixed-point position, velocity and acceleration.
        move_ends: The exclusive end tick of each move, including its dwell.
        weights: (ticks,) weights of the error in the cost.
        error_power: The exponent of the error in the cost, 1 or 2.
        tick_cycles: Clock cycles per servo tick, which is the PWM resolution.
        tick_s: The servo period.
        substep_count: Physics steps per servo tick.
        readings: (2, ticks) output for the position in counts and the effort.
    """
    motor, gains = motors[0], ServoGains(*gain_registers)
    duty_gain, speed_filter, speed_limit, following_limit, stall_effort, stall_ticks = (
        other_registers
    )
    state = ServoState(0, 0, 0)
    filtered_position = last_moved_position = setpoints[0, 0]
    load_effort, duty = 0, 0.0
    cost = overshoot = 0.0
    move_start = peak_effort = peak_error = peak_speed = stall_count = peak_stall_count = 0
    for end in move_ends:
        target = setpoints[end - 1, 0]
        inverse_distance = 1 / (target - setpoints[move_start, 0])
        # The first move is preceded by settling ticks, in which the newly armed servo holds the
        # first set-point and takes up the load.
        for signed_tick in range(move_start or -settling_ticks, end):
            tick = max(signed_tick, 0)
            feedback = math.floor(motor.position + 0.5) * FINE_PER_COUNT
            error = setpoints[tick, 0] - feedback
            if abs(feedback - last_moved_position) > FINE_PER_COUNT:
                last_moved_position, load_effort, stall_count = feedback, state.integral, 0
            state = step_servo(gains, state, error, setpoints[tick, 1], setpoints[tick, 2])
            # One tick of delay: the pins output the previous tick's pulse during this tick.
            for substep in range(substep_count):
                pulse = min(max(abs(duty) * substep_count - substep, 0.0), 1.0)
                advance_motor(motor, math.copysign(pulse, duty), 1.0, 0.0, tick_s / substep_count)
            cycles = apply_gain(state.effort, duty_gain) >> COMMAND_FRACTION_BITS
            duty = (cycles + (cycles < 0)) / tick_cycles

            error_counts = abs(error) / FINE_PER_COUNT
            error_term = error_counts * error_counts if error_power == 2 else error_counts
            cost += weights[tick] * (signed_tick >= 0) * error_term
            overshoot = max(overshoot, (feedback - target) * inverse_distance * (signed_tick >= 0))
            speed = apply_gain(feedback - filtered_position, speed_filter)
            filtered_position += speed
            effort = abs(state.effort)
            exceeds_stall_effort = abs(state.effort - load_effort) >= stall_effort
            stall_count = (
                stall_count + 1 if exceeds_stall_effort or effort >= gains.effort_limit else 0
            )
            peak_effort, peak_error = max(peak_effort, effort), max(peak_error, abs(error))
            peak_speed = max(peak_speed, abs(speed))
            peak_stall_count = max(peak_stall_count, stall_count)
            readings[0, tick] = feedback / FINE_PER_COUNT
            readings[1, tick] = state.effort / FULL_EFFORT
        move_start = end
    return (
        cost,
        overshoot,
        peak_effort / FULL_EFFORT,
        peak_error / following_limit,
        peak_speed / speed_limit,
        peak_stall_count / stall_ticks,
    )
