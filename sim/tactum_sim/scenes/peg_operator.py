"""A scripted operator who inserts the peg using force feedback.

The operator lands the tilted peg short of the estimated hole position, slides it until its low edge
catches in the hole, levers it upright, and pushes it in. The only input is a delayed
`SceneReading`. An expert and a novice use the same strategy, and differ only in their `SkillLevel`.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tactum_sim.scenes.peg_in_hole import (
    PEG_LENGTH_MM,
    PEG_RADIUS_MM,
    RATE_HZ,
    SceneReading,
    Vector,
)

_UP = np.array([0.0, 0.0, 1.0])
_LANDING_OFFSET_MM = 2 * PEG_RADIUS_MM + 4.0  # puts the low edge on the plate, before the rim
_CONTACT_THRESHOLD_N, _MIN_NORMAL_FORCE_N = 0.5, 2.0
_ADMITTANCE_MM_S_PER_N = 2.1  # the hand's velocity per unit of force error
_MUSCLE_LAG_S = 0.06
_SWAY_N, _SWAY_RAD = 0.6, math.radians(0.6)  # amplitudes of the slow drift in force and tilt

Motion = tuple[Vector, Vector]  # the hand's velocity in mm/s and its tilt rate in rad/s


@dataclass(frozen=True)
class SkillLevel:
    """The gains of a class of operator, and the ranges of its per-trial random parameters."""

    delay_s: tuple[float, float]
    tremor_mm: tuple[float, float]
    hole_error_mm: float  # the maximum error of the estimated hole position, in x and in y
    force_sensitivity: tuple[float, float]  # the perceived fraction of the peg's force
    steering_gain_hz: float  # gain of the lateral steering toward the estimated hole position
    centering_gain_hz: float = 0.0  # gain of the lateral motion away from the sensed contact point
    # The forward force while sliding, levering and inserting.
    forward_n: tuple[float, float, float] = (7.5, 6.0, 3.0)


EXPERT = SkillLevel((0.06, 0.11), (0.015, 0.04), 6.0, (1.0, 1.0), 0.0, 3.0, (2.4, -0.3, -0.7))
NOVICE = SkillLevel((0.2, 0.4), (0.05, 0.15), 7.0, (0.25, 0.6), 1.0)


@dataclass(frozen=True)
class OperatorParameters:
    """An operator's parameters for one trial."""

    start_mm: Vector
    heading_rad: float  # the direction of the slide, from x toward y
    lean_rad: float  # the peg's tilt toward that direction
    estimated_hole_mm: Vector
    estimated_upright_rad: Vector
    speed_scale: float  # 1 is nominal
    force_scale: float  # 1 is nominal
    skill: SkillLevel
    force_sensitivity: float
    delay_s: float
    tremor_mm: float
    tremor_hz: Vector  # for each direction
    sway_hz: Vector  # for each direction, then each tilt

    @classmethod
    def sample_random(cls, rng: np.random.Generator, skill: SkillLevel, hole_mm: Vector) -> Self:
        """Draw a simulated operator's start pose, reaction delay, tremor and other parameters.

        `skill` gives their ranges, and the operator's estimate of the hole is scattered around
        `hole_mm`.
        """
        hole_error_mm = np.array([skill.hole_error_mm, skill.hole_error_mm, 1.0])
        return cls(
            start_mm=rng.uniform([-38.0, -5.0, 22.0], [-30.0, 5.0, 28.0]),
            heading_rad=math.radians(rng.uniform(-15.0, 15.0)),
            lean_rad=math.radians(rng.uniform(12.0, 15.0)),
            estimated_hole_mm=hole_mm + rng.uniform(-hole_error_mm, hole_error_mm),
            estimated_upright_rad=np.radians(rng.uniform(-0.7, 0.7, 2)),
            speed_scale=rng.uniform(0.9, 1.1),
            force_scale=rng.uniform(0.85, 1.15),
            force_sensitivity=rng.uniform(*skill.force_sensitivity),
            skill=skill,
            delay_s=rng.uniform(*skill.delay_s),
            tremor_mm=rng.uniform(*skill.tremor_mm),
            tremor_hz=rng.uniform(8.0, 11.0, 3),
            sway_hz=rng.uniform(0.7, 1.4, 5),
        )

    @property
    def forward(self) -> Vector:
        """The horizontal unit vector along which the operator slides the peg toward the hole."""
        return np.array([math.cos(self.heading_rad), math.sin(self.heading_rad), 0.0])

    @property
    def sideways(self) -> Vector:
        """The horizontal unit vector 90 degrees to the left of `forward`."""
        return np.array([-math.sin(self.heading_rad), math.cos(self.heading_rad), 0.0])

    @property
    def start_tilt_rad(self) -> Vector:
        """The peg's initial tilt about x and y."""
        return self.lean_rad * self.sideways[:2]


class Operator:
    """A four-phase controller (reach, slide, lever, insert) that maps readings to hand motion."""

    def __init__(self, parameters: OperatorParameters) -> None:
        """Start at rest in the reach phase, with an empty delay line of `parameters.delay_s`."""
        self._parameters = parameters
        self._forward, self._sideways = parameters.forward, parameters.sideways
        self._slide_n, self._lever_n, self._insert_n = parameters.skill.forward_n
        self._delay_line: deque[SceneReading] = deque(
            maxlen=1 + round(parameters.delay_s * RATE_HZ)
        )
        self._phase_controller: Callable[[SceneReading], Motion] = self._command_reach
        self._velocity_mm_s, self._tilt_rate_rad_s = np.zeros(3), np.zeros(2)
        self._held_tilt_rad = parameters.start_tilt_rad
        self._landing_z_mm = 0.0

    def compute_motion(self, reading: SceneReading) -> Motion:
        """Take the next `reading`, and return the hand's velocity and tilt rate for one sample.

        The current phase acts on the reading from `delay_s` earlier. Its command is low-pass
        filtered, and tremor is added to the velocity.
        """
        self._delay_line.append(reading)
        velocity_mm_s, tilt_rate_rad_s = self._phase_controller(self._delay_line[0])
        blend = 1 / (RATE_HZ * _MUSCLE_LAG_S)
        self._velocity_mm_s += blend * (velocity_mm_s - self._velocity_mm_s)
        self._tilt_rate_rad_s += blend * (tilt_rate_rad_s - self._tilt_rate_rad_s)
        self._held_tilt_rad += self._tilt_rate_rad_s / RATE_HZ
        tremor_rad_s = 2 * math.pi * self._parameters.tremor_hz
        tremor_mm_s = self._parameters.tremor_mm * tremor_rad_s * np.sin(tremor_rad_s * reading.t_s)
        return self._velocity_mm_s + tremor_mm_s, self._tilt_rate_rad_s.copy()

    def _command_reach(self, perceived: SceneReading) -> Motion:
        """Return the hand's velocity and tilt rate that land the peg on the plate before the hole.

        Switches to the slide phase on contact.
        """
        if self._parameters.force_sensitivity * perceived.world_force_n[2] > _CONTACT_THRESHOLD_N:
            self._landing_z_mm = perceived.tip_mm[2]
            self._phase_controller = self._command_slide
        landing_mm = self._parameters.estimated_hole_mm - _LANDING_OFFSET_MM * self._forward
        remaining_mm = landing_mm - perceived.tip_mm
        remaining_mm[2] = min(remaining_mm[2] + 2.0, -2.0)  # keep descending until contact
        speed_mm_s = 15.0 * self._parameters.speed_scale
        return speed_mm_s * remaining_mm / np.linalg.norm(remaining_mm), np.zeros(2)

    def _command_slide(self, perceived: SceneReading) -> Motion:
        """Return the hand's velocity and tilt rate that slide the peg along the plate to the hole.

        Switches to the lever phase when the peg's edge catches in the hole.
        """
        force_n = perceived.world_force_n
        resistance_n = -force_n @ self._forward
        if self._compute_depth_mm(perceived) > 1.0 and resistance_n > 0.8 * force_n[2]:
            self._phase_controller = self._command_lever
        centering_mm_s = (
            self._parameters.skill.centering_gain_hz
            * self._estimate_contact_offset_mm(perceived)
            * self._sideways
        )
        velocity_mm_s = self._compute_admittance_velocity(
            perceived, down_n=5.0, forward_n=self._slide_n
        )
        return velocity_mm_s - centering_mm_s, np.zeros(2)

    def _estimate_contact_offset_mm(self, perceived: SceneReading) -> float:
        """Return the sideways offset of the contact point from the peg's axis, from the torque."""
        fx, fy, fz, tx, ty, _ = perceived.wrench
        moment_n_mm = np.array([-1e3 * ty - PEG_LENGTH_MM * fx, 1e3 * tx - PEG_LENGTH_MM * fy])
        return float(moment_n_mm @ self._sideways[:2] / max(fz, _MIN_NORMAL_FORCE_N))

    def _command_lever(self, perceived: SceneReading) -> Motion:
        """Return the hand's velocity and tilt rate that press the peg down and turn it upright.

        Switches to the insert phase at 7 mm deep.
        """
        if self._compute_depth_mm(perceived) > 7.0:
            self._phase_controller = self._command_insert
        velocity_mm_s = self._compute_admittance_velocity(
            perceived, down_n=10.0, forward_n=self._lever_n
        )
        return velocity_mm_s, self._compute_straightening_rate(perceived)

    def _command_insert(self, perceived: SceneReading) -> Motion:
        """Return motion that pushes the peg down the hole and keeps it upright."""
        # Pressing against the wall maintains force feedback from the hole.
        velocity_mm_s = self._compute_admittance_velocity(
            perceived, down_n=10.0, forward_n=self._insert_n
        )
        return velocity_mm_s, self._compute_straightening_rate(perceived)

    def _compute_depth_mm(self, perceived: SceneReading) -> float:
        """Return the tip's depth below its height at first contact."""
        return float(self._landing_z_mm - perceived.tip_mm[2])

    def _compute_admittance_velocity(
        self, perceived: SceneReading, down_n: float, forward_n: float
    ) -> Vector:
        """Return a velocity in mm/s that regulates the contact force to `down_n` and `forward_n`.

        The hand complies with sideways forces, and steers toward the estimated hole position.
        """
        parameters = self._parameters
        push_n: Vector = parameters.force_scale * (forward_n * self._forward - down_n * _UP)
        push_n += _SWAY_N * self._compute_sway(perceived)[:3]
        lateral_error_mm = float((parameters.estimated_hole_mm - perceived.tip_mm) @ self._sideways)
        steering_mm_s = parameters.skill.steering_gain_hz * lateral_error_mm * self._sideways
        force_error_n = push_n + parameters.force_sensitivity * perceived.world_force_n
        return _ADMITTANCE_MM_S_PER_N * parameters.speed_scale * force_error_n + steering_mm_s

    def _compute_sway(self, perceived: SceneReading) -> Vector:
        """Return the hand's slow involuntary drift in x, y, z and the two tilts at `perceived.t_s`.

        Each is a sinusoid of amplitude 1.
        """
        return np.sin(2 * math.pi * self._parameters.sway_hz * perceived.t_s)

    def _compute_straightening_rate(self, perceived: SceneReading) -> Vector:
        """Return the tilt rate in rad/s that turns the peg toward the estimated upright."""
        upright_rad = (
            self._parameters.estimated_upright_rad + _SWAY_RAD * self._compute_sway(perceived)[3:]
        )
        remaining_rad = upright_rad - self._held_tilt_rad
        max_rate_rad_s = math.radians(8.0) * self._parameters.speed_scale
        easing_rad = max_rate_rad_s * 0.25  # decelerate when within 0.25 s of the target
        rate_rad_s: Vector = (
            remaining_rad * max_rate_rad_s / max(math.hypot(*remaining_rad), easing_rad)
        )
        return rate_rad_s
