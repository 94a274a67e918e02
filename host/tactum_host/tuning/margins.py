"""Stability margins and ultimate gain of the linear servo loop, without friction or rounding."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.config.axes import ServoConfig
from tactum.jit import jit
from tactum_host.tuning.motor import Plant

MIN_RAD_S = 0.05
FREQUENCY_COUNT = 300
MAX_GAIN_MARGIN_DB = 100.0


class Margins(NamedTuple):
    """The phase margin and gain margin of a loop."""

    phase_deg: float  # negative if the loop is unstable
    gain_db: float  # for a gain increase or decrease, whichever is smaller


class LinearLoop:
    """A plant's frequency response under a sampled servo: zero-order hold and one tick of delay."""

    def __init__(self, plant: Plant, counts_per_unit: float, servo_hz: float) -> None:
        """Precompute the log gain and phase of `plant` up to 90% of the Nyquist frequency.

        The response is from duty to position in the axis's unit, which is `counts_per_unit` encoder
        counts. `servo_hz` is the sampling rate.
        """
        self._tick_s = 1 / servo_hz
        rad_s = np.geomspace(MIN_RAD_S, 0.9 * math.pi * servo_hz, FREQUENCY_COUNT)
        if plant.spring_rad_s:  # add frequencies around the narrow antiresonance and resonance
            frequency_ratios = np.geomspace(
                0.9, 1.1 * math.sqrt(1 + plant.spring_inertia), FREQUENCY_COUNT // 3
            )
            rad_s = np.union1d(rad_s, plant.spring_rad_s * frequency_ratios)
        s, self._rad_s = 1j * rad_s, rad_s
        self._z = np.exp(s * self._tick_s)
        spring = plant.spring_rad_s * (plant.spring_rad_s + 2 * plant.spring_damping * s)
        inertia_s = plant.time_constant_s * (1 + plant.spring_inertia * spring / (s**2 + spring))
        motor = plant.top_speed / counts_per_unit / (s * (inertia_s * s + 1))
        response = motor * (1 - 1 / self._z) / (s * self._tick_s) / self._z
        self._log_gain, self._phase = np.log(np.abs(response)), np.unwrap(np.angle(response))

    def compute_margins(self, servo: ServoConfig) -> Margins:
        """Return the stability margins of the loop under the PID gains of `servo`."""
        gains = servo.kp, servo.ki, servo.kd, servo.derivative_filter_s
        return Margins(
            *_compute_margins(self._z, self._log_gain, self._phase, self._tick_s, *gains)
        )

    def compute_ultimate_gain(self) -> tuple[float, float]:
        """Return the kp at which the loop is marginally stable, and its period in seconds."""
        crossing_index = int(np.argmax(self._phase < -math.pi))
        pair = [crossing_index, crossing_index - 1]
        log_gain = np.interp(-math.pi, self._phase[pair], self._log_gain[pair])
        rad_s = np.interp(-math.pi, self._phase[pair], self._rad_s[pair])
        return math.exp(-log_gain), 2 * math.pi / float(rad_s)

    def apply_ziegler_nichols(self, servo: ServoConfig) -> ServoConfig:
        """Return `servo` with classic Ziegler-Nichols PID gains.

        The derivative filter has the customary time constant of a tenth of the derivative time.
        """
        gain, period_s = self.compute_ultimate_gain()
        kp, derivative_s = 0.6 * gain, period_s / 8
        ki, kd = kp / (period_s / 2), kp * derivative_s
        return replace(servo, kp=kp, ki=ki, kd=kd, derivative_filter_s=derivative_s / 10)


@jit()
def _compute_margins(
    z: NDArray[np.complex128],
    plant_log_gain: Floats,
    plant_phase: Floats,
    tick_s: float,
    kp: float,
    ki: float,
    kd: float,
    filter_s: float,
) -> tuple[float, float]:
    """Return the phase margin in degrees and the gain margin in dB of a PID loop.

    The plant's natural-log gain and unwrapped phase in radians are given at the unit-circle points
    `z`, in ascending frequency. Each margin is the minimum over all interpolated crossings. The
    phase margin is -180 if the loop gain is still above 1 at the highest frequency.
    """
    filter_coefficient = tick_s / (tick_s + filter_s)
    phase_margin, gain_margin = math.inf, MAX_GAIN_MARGIN_DB
    last_gain = last_phase_distance = 0.0
    for index in range(len(z)):
        z_minus_one = z[index] - 1
        pid = (
            kp
            + ki * tick_s / z_minus_one
            + kd * filter_coefficient / tick_s * z_minus_one / (z_minus_one + filter_coefficient)
        )
        gain = plant_log_gain[index] + 0.5 * math.log(pid.real**2 + pid.imag**2)
        phase_distance = plant_phase[index] + math.atan2(pid.imag, pid.real) + math.pi
        if index and gain * last_gain <= 0:
            phase_change = phase_distance - last_phase_distance
            crossing = last_phase_distance + phase_change * last_gain / (last_gain - gain)
            phase_margin = min(phase_margin, crossing)
        if index and phase_distance * last_phase_distance <= 0:
            phase_drop = last_phase_distance - phase_distance
            crossing = last_gain + (gain - last_gain) * last_phase_distance / phase_drop
            gain_margin = min(gain_margin, abs(crossing) * 20 / math.log(10))
        last_gain, last_phase_distance = gain, phase_distance
    if last_gain > 0:
        phase_margin = -math.pi
    return math.degrees(min(phase_margin, math.pi)), gain_margin
