"""The `balancer` sensor: an IMU on a simulated two-wheeled robot that the rig's motors drive."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, NonNegative, Positive, read_table
from tactum.errors import UserError
from tactum.recording import Recording, write_recording
from tactum.sensors import Sample
from tactum.sensors.live import INERTIAL_UNITS
from tactum.units import GRAVITY_M_S2
from tactum_sim.motors import Motors
from tactum_sim.scenes.motor_coupling import HasMotors, MotorCoupling
from tactum_sim.scenes.two_wheeler import RobotParameters, TwoWheeler

PUSH_DURATION_S = 0.1
GROUND_TRUTH_UNITS = {"lean": "deg", "place": "m", "wheel_gap": "m"}


@dataclass(frozen=True)
class Push:
    """A horizontal impulse on the body, in N s, applied over `PUSH_DURATION_S` from `at_s`."""

    at_s: NonNegative
    impulse_ns: float


@dataclass(frozen=True)
class BalancerOptions(RobotParameters):
    """The keys of a `[sensor]` table with `kind = "balancer"`."""

    duration_s: Annotated[float, Between(0.1, 3600)] = 10.0
    lean_deg: Annotated[float, Between(-80, 80)] = 0.0
    pushes: tuple[Push, ...] = ()
    imu_height_m: NonNegative = 0.05
    imu_delay_s: Annotated[float, Between(0, 0.1)] = 0.003
    imu_skew_deg: Annotated[float, Between(-10, 10)] = 1.0
    accelerometer_noise: NonNegative = 0.3
    gyro_noise_deg_s: NonNegative = 0.3
    gyro_bias_deg_s: float = 3.0
    gyro_drift_deg_s2: float = 0.01
    silent_from_s: Positive = math.inf
    seed: Annotated[int, Between(0)] = 0
    save: str | None = None


class BalancerSensor:
    """Simulates the robot's body and IMU, and sets the load on the wheels' simulated motors.

    The body is held at `lean_deg` until a wheel first turns.
    """

    channels: Sequence[str] = tuple(INERTIAL_UNITS)
    units: Sequence[str | None] = tuple(INERTIAL_UNITS.values())
    problem: str | None = None

    def __init__(self, options: BalancerOptions, rig: RigConfig) -> None:
        """Create the robot at rest, select the wheel axes of `rig` and queue the first IMU sample.

        Raises:
            UserError: `rig` has no `[balance]` table, or a wheel axis is missing or its unit is not
                a length.
        """
        if rig.balance is None:
            raise UserError(
                'sensor: kind = "balancer" needs a [balance] table, which names the wheel axes.',
                hint="Add that table.",
            )
        self._options, self.robot = options, TwoWheeler(options, math.radians(options.lean_deg))
        self.duration_s: float | None = options.duration_s
        wheel_units = dict.fromkeys((rig.balance.left, rig.balance.right), "m")
        self._coupling = MotorCoupling(rig, wheel_units)
        self._save_path = rig.resolve_path(options.save) if options.save else None
        self._rng = np.random.default_rng(options.seed)
        self._motors: Motors | None = None
        self._time_s, self._push_n, self._is_held = 0.0, 0.0, True
        self._imu_m_s, self._wheel_positions_m = np.zeros(2), self._coupling.read_positions()
        self._delayed_samples = deque([Sample(-options.imu_delay_s, self._sample_imu(step_s=1))])
        self._ground_truth: list[tuple[float, ...]] = []

    def attach(self, board: HasMotors) -> None:
        """Couple the body to the wheel motors of `board`."""
        self._coupling.attach_board(board)
        self._motors, self._wheel_positions_m = board.motors, self._coupling.read_positions()
        self._update_motor_loads(0)

    def read(self, elapsed_s: float) -> list[Sample]:
        """Advance the body to `elapsed_s`, and return the IMU samples whose delay has elapsed."""
        if (step_s := elapsed_s - self._time_s) > 0:
            self._time_s = elapsed_s
            self._advance_body(step_s)
            if elapsed_s < self._options.silent_from_s:
                self._delayed_samples.append(Sample(elapsed_s, self._sample_imu(step_s)))
            self._update_motor_loads(step_s)
        samples, due_s = [], elapsed_s - self._options.imu_delay_s
        while self._delayed_samples and self._delayed_samples[0].time_s <= due_s:
            samples.append(self._delayed_samples.popleft())
        return samples

    def close(self) -> None:
        """Write the robot's true lean, position and wheel travel difference to any `save` file."""
        if self._save_path and len(self._ground_truth) > 1:
            ground_truth = np.array(self._ground_truth)
            names, units = tuple(GROUND_TRUTH_UNITS), tuple(GROUND_TRUTH_UNITS.values())
            write_recording(
                self._save_path, Recording(ground_truth[:, 0], names, units, ground_truth[:, 1:])
            )

    def _advance_body(self, step_s: float) -> None:
        """Advance the body by `step_s` from the wheels' motion, and record the ground truth."""
        robot, wheel_positions_m = self.robot, self._coupling.read_positions()
        wheel_steps_m = wheel_positions_m - self._wheel_positions_m
        self._wheel_positions_m = wheel_positions_m
        self._is_held &= not wheel_steps_m.any()
        if not self._is_held:
            rim_m_s = float(self._coupling.read_velocities().mean())
            robot.advance_body(self._push_n, step_s, float(wheel_steps_m.mean()), rim_m_s)
        if self._save_path:
            gap_m = wheel_positions_m[0] - wheel_positions_m[1]
            self._ground_truth.append(
                (self._time_s, math.degrees(robot.lean_rad), robot.position_m, gap_m)
            )

    def _update_motor_loads(self, step_s: float) -> None:
        """Update the external push, and the motors' time constant and load for the next step."""
        if self._motors is None:
            return
        options, coupling = self._options, self._coupling
        active_pushes = [
            push for push in options.pushes if 0 <= self._time_s - push.at_s < PUSH_DURATION_S
        ]
        self._push_n = sum(push.impulse_ns for push in active_pushes) / PUSH_DURATION_S
        mass_kg, load_n = self.robot.compute_motor_load(self._push_n, step_s)
        stall_n = 2 * options.stall_torque_nm / options.wheel_radius_m
        top_m_s = self._motors["top_speed"][coupling.ports] * coupling.units_per_count
        self._motors["time_constant_s"][coupling.ports] = mass_kg * top_m_s / stall_n
        self._motors["load"][coupling.ports] = 0 if self._is_held else load_n / stall_n

    def _sample_imu(self, step_s: float) -> NDArray[np.float64]:
        """Return an IMU sample with skew, bias and noise: 3 accelerations, then 3 angular rates.

        Units are m/s² and rad/s. Acceleration is the change of velocity since the previous call,
        `step_s` ago.
        """
        options, robot = self._options, self.robot
        tangential_m_s = options.imu_height_m * robot.rate_rad_s
        forward_m_s = robot.speed_m_s + tangential_m_s * math.cos(robot.lean_rad)
        imu_m_s = np.array([forward_m_s, -tangential_m_s * math.sin(robot.lean_rad)])
        forward, upward = (imu_m_s - self._imu_m_s) / step_s + (0, GRAVITY_M_S2)
        self._imu_m_s = imu_m_s
        imu_angle_rad = robot.lean_rad + math.radians(options.imu_skew_deg)
        cos, sin = math.cos(imu_angle_rad), math.sin(imu_angle_rad)
        bias_deg_s = options.gyro_bias_deg_s + options.gyro_drift_deg_s2 * self._time_s
        wy = robot.rate_rad_s + math.radians(bias_deg_s)
        noise_free = (forward * cos - upward * sin, 0, forward * sin + upward * cos, 0, wy, 0)
        noise = 3 * [options.accelerometer_noise] + 3 * [math.radians(options.gyro_noise_deg_s)]
        return np.asarray(noise_free + noise * self._rng.standard_normal(6))


def open_sensor(options: Mapping[str, object], rig: RigConfig, channels: object) -> BalancerSensor:
    """Return the `balancer` sensor that `options` configures. `channels` is ignored."""
    return BalancerSensor(read_table(BalancerOptions, options, "sensor"), rig)
