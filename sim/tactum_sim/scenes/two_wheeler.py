"""Dynamics of a rigid body on two wheels that do not slip, in SI units. Forward lean is positive.

With s the wheels' travel relative to the body, and F their motors' force at the rim:

    A s'' + D lean'' = F + Q1
    D s'' + E lean'' = Q2

Eliminating lean'' gives the motors an effective mass and load that vary slowly. The motors
therefore run in the simulator's inner loop like any other, and the body's motion is computed from
theirs.
"""

import math
from dataclasses import dataclass

from tactum.config.schema import Positive
from tactum.units import GRAVITY_M_S2

FALLEN_RAD = math.radians(80)


@dataclass(frozen=True)
class RobotParameters:
    """The masses, dimensions and motor torque of a two-wheeled robot."""

    body_kg: Positive = 0.9
    centre_height_m: Positive = 0.08  # above the axle
    gyration_m: Positive = 0.06  # the body's radius of gyration about its center of mass
    wheel_kg: Positive = 0.05
    wheel_radius_m: Positive = 0.04
    stall_torque_nm: Positive = 0.35  # of each motor


class TwoWheeler:
    """The state of the body: its lean and lean rate, and the axle's position and speed."""

    def __init__(self, parameters: RobotParameters, lean_rad: float) -> None:
        """Start the body at rest at position 0, leaning forward from upright by `lean_rad`."""
        self.parameters, self.lean_rad, self.rate_rad_s = parameters, lean_rad, 0.0
        self.position_m = self.speed_m_s = 0.0  # of the axle
        self._rim_m_s = 0.0

    def compute_motor_load(self, push_n: float, step_s: float) -> tuple[float, float]:
        """Return the effective mass in kg and the opposing force in N on both motors together.

        The values apply to the next `step_s`, under the horizontal force `push_n`.
        """
        a, d, e, q1, q2 = self._compute_coefficients(push_n, step_s)
        return (a, 0.0) if self._has_fallen else (a - d * d / e, d * q2 / e - q1)

    def advance_body(self, push_n: float, step_s: float, rolled_m: float, rim_m_s: float) -> None:
        """Advance the body by `step_s` under the horizontal force `push_n`.

        During the step the rims moved `rolled_m` relative to the body, and reached the speed
        `rim_m_s`. The lean of a fallen body stays constant.
        """
        _, d, e, _, q2 = self._compute_coefficients(push_n, step_s)
        unforced_rad = (self.rate_rad_s + q2 / e * step_s / 2) * step_s
        lean_change_rad = unforced_rad - d / e * (rolled_m - self._rim_m_s * step_s)
        self.rate_rad_s += (q2 * step_s - d * (rim_m_s - self._rim_m_s)) / e
        if self._has_fallen:
            lean_change_rad = self.rate_rad_s = 0.0
        self.lean_rad, self._rim_m_s = self.lean_rad + lean_change_rad, rim_m_s
        self.position_m += rolled_m + self.parameters.wheel_radius_m * lean_change_rad
        self.speed_m_s = rim_m_s + self.parameters.wheel_radius_m * self.rate_rad_s

    @property
    def _has_fallen(self) -> bool:
        """Whether the lean is at least FALLEN_RAD in either direction."""
        return abs(self.lean_rad) >= FALLEN_RAD

    def _compute_coefficients(
        self, push_n: float, step_s: float
    ) -> tuple[float, float, float, float, float]:
        """Return the inertias A, D, E and generalized forces Q1, Q2 at the middle of `step_s`.

        The equations of motion are `A s'' + D lean'' = F + Q1` and `D s'' + E lean'' = Q2`, where s
        is the wheels' travel relative to the body and F is the motors' force at the rim. `push_n`
        is horizontal, and acts at the body's center of mass.
        """
        parameters, lean_rad = self.parameters, self.lean_rad + self.rate_rad_s * step_s / 2
        mass = parameters.body_kg
        height = parameters.centre_height_m
        radius = parameters.wheel_radius_m
        ahead_m, above_m = height * math.sin(lean_rad), height * math.cos(lean_rad)
        a = mass + 3 * parameters.wheel_kg  # two uniform discs, including their rotational inertia
        d = a * radius + mass * above_m
        e = mass * (parameters.gyration_m**2 + height**2 + above_m * radius) + d * radius
        q1 = push_n + mass * ahead_m * self.rate_rad_s**2
        q2 = mass * GRAVITY_M_S2 * ahead_m + push_n * above_m + radius * q1
        return a, d, e, q1, q2
