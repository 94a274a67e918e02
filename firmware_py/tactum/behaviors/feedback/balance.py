"""The outer position loop of a balancing robot, around the core's tilt loop."""

import math
from collections.abc import Sequence

from tactum.config.feedback import BalanceConfig
from tactum.config.rig import RigConfig
from tactum.machine.telemetry import AxisReading
from tactum.scalars import clamp_symmetric
from tactum.units import GRAVITY_M_S2, conversion_factor

SPEED_FILTER_S = 0.03
TRIM_POLE_RATIO = 0.2
STEERING_TIME_CONSTANT_S = 0.1  # of the correction of one wheel's lead over the other
MAX_OFFSET_M = 0.3  # from further away, the robot returns at a constant speed
MAX_WHEEL_LEAD_M = 0.03  # the same clamp, for one wheel's lead over the mean
# Either magnitude alone saturates the friction compensation.
FRICTION_SPEED_M_S = 0.01
FRICTION_ERROR_DEG = 0.1


class BalancePositionLoop:
    """Returns a balancing robot to its origin by leaning it toward the origin.

    The gains place two poles at -1 / `return_s`. A third, slower pole belongs to an integrator,
    `trim_deg`, which finds the tilt at which the robot actually balances.
    """

    def __init__(self, rig: RigConfig, balance: BalanceConfig) -> None:
        """Look up the wheel axes in `rig`, and zero the odometry and tilt-offset integrator."""
        self._balance, names = balance, (balance.left, balance.right)
        self.axis_indices = [list(rig.axes).index(name) for name in names]
        axes = [rig.axes[name] for name in names]
        self._servos = [axis.servo for axis in axes if axis.servo]
        self._to_m = [conversion_factor(axis.unit, "m") for axis in axes]
        self._time_s: float | None = None
        self._positions_m, self._filtered_positions_m = [0.0, 0.0], [0.0, 0.0]
        self._speeds_m_s, self._origins_m = [0.0, 0.0], [0.0, 0.0]
        self._step_s = self.trim_deg = 0.0

    @property
    def speed_m_s(self) -> float:
        """The mean filtered speed of the two wheels."""
        return sum(self._speeds_m_s) / 2

    @property
    def offset_m(self) -> float:
        """The distance ahead of the position at which balancing started."""
        return (sum(self._positions_m) - sum(self._origins_m)) / 2

    def update_odometry(self, readings: Sequence[AxisReading], time_s: float) -> None:
        """Update each wheel's position and filtered speed from telemetry taken at `time_s`."""
        pairs = zip(self.axis_indices, self._to_m, strict=True)
        self._positions_m = [readings[index].position * to_m for index, to_m in pairs]
        if self._time_s is None:
            self._time_s, self._filtered_positions_m = time_s, list(self._positions_m)
        self._step_s, self._time_s = time_s - self._time_s, time_s
        for side, position_m in enumerate(self._positions_m):
            filter_lag_m = position_m - self._filtered_positions_m[side]
            speed_m_s = filter_lag_m / (SPEED_FILTER_S + self._step_s)
            self._filtered_positions_m[side] += speed_m_s * self._step_s
            self._speeds_m_s[side] = speed_m_s

    def reset_state(self) -> None:
        """Restart the speed filter, because the encoder counts may jump, as in homing."""
        self._time_s = None

    def set_origin(self) -> None:
        """Take the current wheel positions as the target, and zero the tilt-offset integrator."""
        self._origins_m, self.trim_deg = list(self._positions_m), 0.0

    def compute_efforts(self, tilt_error_deg: float) -> dict[int, float]:
        """Return each wheel's feedforward effort by axis index, and update `trim_deg`.

        Each effort is the sum of a command to lean toward the starting position, friction
        compensation, and steering that keeps the wheels' distances equal. `trim_deg` integrates the
        position error to find the tilt at which the robot balances. `tilt_error_deg` is the tilt
        minus its target.
        """
        pole, max_lean_deg = 1 / self._balance.return_s, self._balance.max_lean_deg
        trim_pole = TRIM_POLE_RATIO * pole
        deg_per_m_s2 = math.degrees(1 / GRAVITY_M_S2)
        offset_m = clamp_symmetric(self.offset_m, MAX_OFFSET_M)
        speed_gain, offset_gain = 2 * pole + trim_pole, pole * (pole + 2 * trim_pole)
        braking_m_s2 = speed_gain * self.speed_m_s + offset_gain * offset_m
        lean_deg = clamp_symmetric(braking_m_s2 * deg_per_m_s2 + self.trim_deg, max_lean_deg)
        trim_deg = self.trim_deg + pole**2 * trim_pole * offset_m * self._step_s * deg_per_m_s2
        self.trim_deg = clamp_symmetric(trim_deg, max_lean_deg / 2)
        # Friction opposes the rolling direction or, at a standstill, the commanded direction.
        commanded_direction = clamp_symmetric((lean_deg - tilt_error_deg) / FRICTION_ERROR_DEG, 1)
        friction = self._balance.friction * clamp_symmetric(
            self.speed_m_s / FRICTION_SPEED_M_S + commanded_direction, 1
        )
        efforts = {}
        for side, servo in enumerate(self._servos):
            lead_m = self._positions_m[side] - self._origins_m[side] - self.offset_m
            # The core cancels each wheel's back-EMF, which would damp a turn. Restore that damping.
            excess_m_s = self._speeds_m_s[side] - self.speed_m_s
            excess_m_s += clamp_symmetric(lead_m, MAX_WHEEL_LEAD_M) / STEERING_TIME_CONSTANT_S
            steering = -servo.kv * excess_m_s / self._to_m[side]
            efforts[self.axis_indices[side]] = servo.kp * lean_deg + friction + steering
        return efforts
