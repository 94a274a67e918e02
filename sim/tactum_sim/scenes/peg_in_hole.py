"""MuJoCo scene of a round peg in a compliant hand, above a plate with a tight, unchamfered hole.

The world's z is up, and its origin is the nominal center of the hole's opening. The hand is a
spring and damper between a commanded pose and the peg's tip. There is no gravity, as if the tool's
weight were supported and subtracted from the sensor's reading.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]

RATE_HZ = 100.0
PEG_RADIUS_MM = 10.0
PEG_LENGTH_MM = 60.0  # from the tip to the sensor
CLEARANCE_MM = 0.3  # between diameters; up to 0.5 mm at the corners of the hole's facets
HOLE_DEPTH_MM = 35.0
SEATED_DEPTH_MM = HOLE_DEPTH_MM - 0.5
FORCE_NOISE_N = 0.05
TORQUE_NOISE_NM = 0.002

_PHYSICS_STEPS_PER_SAMPLE = 20
_HOLE_FACETS = 24
PLATE_RADIUS_MM = 40.0
_ALIGNED_DEPTH_MM = 8.0  # the clearance allows this depth only within about 2 degrees of upright
_M_PER_MM = 1e-3


class Stage(StrEnum):
    """The task's phase, determined from the contacts and independent of the operator's intent."""

    APPROACH = "approach"  # no contact yet
    SURFACE_CONTACT = "surface_contact"  # the peg has touched the plate
    LEVER_EFFECT = "lever_effect"  # the peg's edge has entered the hole and touched its wall
    INSERTION = "insertion"  # the peg is aligned well enough to slide down


@dataclass(frozen=True)
class SceneReading:
    """The noisy wrench and the peg's pose at one sample."""

    t_s: float
    wrench: Vector  # on the peg, in the sensor's frame: fx, fy, fz in N, then tx, ty, tz in Nm
    tip_mm: Vector  # the center of the peg's end face
    tilt_rad: Vector  # about x, then y
    world_force_n: Vector  # the wrench's force, rotated into the world frame


class PegInHole:
    """The scene, advanced one sample at a time by a commanded velocity of the hand.

    `tip_mm` and `tilt_rad` are the peg's initial pose, and `hole_mm` and `hole_tilt_rad` the hole's
    pose. `rng` generates the sensor's offset and noise.
    """

    def __init__(
        self,
        tip_mm: ArrayLike,
        tilt_rad: ArrayLike,
        rng: np.random.Generator,
        hole_mm: ArrayLike = (0.0, 0.0, 0.0),
        hole_tilt_rad: ArrayLike = (0.0, 0.0),
    ) -> None:
        """Compile the MuJoCo model, draw the sensor's offset and take the reading at time 0.

        `tip_mm` and `hole_mm` are (x, y, z) in the world frame, and the tilts are about x, then y.
        `stage` starts as APPROACH.
        """
        self.stage = Stage.APPROACH
        self._hole_mm = np.asarray(hole_mm, dtype=float)
        self._model = mujoco.MjModel.from_xml_string(_build_scene_xml(self._hole_mm, hole_tilt_rad))
        self._data = mujoco.MjData(self._model)
        self._data.qpos[:] = self._data.ctrl[:] = _build_joint_vector(tip_mm, tilt_rad)
        mujoco.mj_forward(self._model, self._data)
        self._rng = rng
        self._noise = np.repeat([FORCE_NOISE_N, TORQUE_NOISE_NM], 3)
        # The residual offset after zeroing the sensor.
        self._offset = rng.normal(0.0, 0.5 * self._noise)
        self._sample_count = 0
        self.reading = self._build_reading(np.zeros(6))

    def advance_sample(self, velocity_mm_s: ArrayLike, tilt_rate_rad_s: ArrayLike) -> SceneReading:
        """Move the hand's commanded pose for one sample period, and return the new reading.

        `velocity_mm_s` is (3,), and `tilt_rate_rad_s` is (2,), about x and y. The peg follows as
        far as the contacts allow. The wrench is the mean over the period.
        """
        data = self._data
        increment = _build_joint_vector(velocity_mm_s, tilt_rate_rad_s) * self._model.opt.timestep
        wrench = np.zeros(6)
        for _ in range(_PHYSICS_STEPS_PER_SAMPLE):
            data.ctrl += increment
            mujoco.mj_step(self._model, data)
            wrench -= data.sensordata  # MuJoCo reports the force of the wrist on the peg
        self._sample_count += 1
        self.reading = self._build_reading(wrench / _PHYSICS_STEPS_PER_SAMPLE)
        self._advance_stage()
        return self.reading

    @property
    def hand_mm(self) -> Vector:
        """The commanded tip position, as a robot's encoders report it, ignoring contact."""
        return np.asarray(self._data.ctrl[:3] / _M_PER_MM)

    @property
    def depth_mm(self) -> float:
        """The depth of the tip below the hole's opening; negative above it."""
        return float(self._hole_mm[2] - self.reading.tip_mm[2])

    @property
    def seated(self) -> bool:
        """Whether the peg is fully inserted."""
        return is_seated(self.reading.tip_mm - self._hole_mm)

    @property
    def has_left_plate(self) -> bool:
        """Whether the tip is well below the plate's surface but outside the hole."""
        tip_from_hole_mm = self.reading.tip_mm - self._hole_mm
        return self.depth_mm > _ALIGNED_DEPTH_MM and not _is_over_hole(tip_from_hole_mm)

    @property
    def penetration_mm(self) -> float:
        """The largest overlap of the soft contacts, which must be well below the clearance."""
        return float(-self._data.contact.dist.min(initial=0.0) / _M_PER_MM)

    def _build_reading(self, true_wrench: Vector) -> SceneReading:
        """Return a reading of the current pose, with offset and noise added to `true_wrench`."""
        wrench = true_wrench + self._rng.normal(self._offset, self._noise)
        return SceneReading(
            t_s=self._sample_count / RATE_HZ,
            wrench=wrench,
            tip_mm=self._data.qpos[:3] / _M_PER_MM,
            tilt_rad=self._data.qpos[3:].copy(),
            world_force_n=self._data.site_xmat[0].reshape(3, 3) @ wrench[:3],
        )

    def _advance_stage(self) -> None:
        """Advance `stage`, the task phase, according to the peg's depth and contacts.

        The phases are approach, surface contact (any contact), lever effect (a mostly horizontal
        contact normal) and insertion (deeper than `_ALIGNED_DEPTH_MM` in the hole).
        """
        # The vertical component of each contact normal.
        upward = np.abs(self._data.contact.frame[:, 2])
        if self.depth_mm > _ALIGNED_DEPTH_MM and not self.has_left_plate:
            self.stage = Stage.INSERTION
        elif self.stage is Stage.APPROACH and len(upward):
            self.stage = Stage.SURFACE_CONTACT
        elif self.stage is Stage.SURFACE_CONTACT and (upward < 0.5).any():
            self.stage = Stage.LEVER_EFFECT


def _is_over_hole(tip_from_hole_mm: Vector) -> bool:
    """Return whether the tip is within one peg radius of the hole's center, horizontally."""
    return math.hypot(*tip_from_hole_mm[:2]) < PEG_RADIUS_MM


def is_seated(tip_from_hole_mm: Vector) -> bool:
    """Return whether a tip at this offset from the hole's opening is fully inserted."""
    return _is_over_hole(tip_from_hole_mm) and bool(-tip_from_hole_mm[2] > SEATED_DEPTH_MM)


def _build_joint_vector(linear_mm: ArrayLike, angular_rad: ArrayLike) -> Vector:
    """Return the five joint values: x, y and z converted to meters, then the two tilts."""
    return np.concatenate([np.asarray(linear_mm, dtype=float) * _M_PER_MM, np.asarray(angular_rad)])


def _build_plate_xml() -> str:
    """Return the plate's MJCF: a ring of boxes and a floor, as MuJoCo needs convex shapes."""
    inner_m, outer_m = (PEG_RADIUS_MM + CLEARANCE_MM / 2) * _M_PER_MM, PLATE_RADIUS_MM * _M_PER_MM
    middle_m, depth_m = (inner_m + outer_m) / 2, HOLE_DEPTH_MM * _M_PER_MM
    size = f"{outer_m - middle_m} {outer_m * math.tan(math.pi / _HOLE_FACETS)} {depth_m / 2}"
    blocks = [
        f'<geom type="box" size="{size}" euler="0 0 {angle}" '
        f'pos="{middle_m * math.cos(angle)} {middle_m * math.sin(angle)} {-depth_m / 2}"/>'
        for angle in np.linspace(0, 2 * math.pi, _HOLE_FACETS, endpoint=False)
    ]
    floor = f'<geom type="box" size="{outer_m} {outer_m} 0.005" pos="0 0 {-depth_m - 0.005}"/>'
    return "\n".join([*blocks, floor])


def _build_scene_xml(hole_mm: Vector, hole_tilt_rad: ArrayLike) -> str:
    """Return the MJCF model of the scene, with the hole at `hole_mm` and `hole_tilt_rad`."""
    position, euler_angles = (
        " ".join(map(str, np.ravel(vector))) for vector in (hole_mm * _M_PER_MM, hole_tilt_rad)
    )
    length_m = PEG_LENGTH_MM * _M_PER_MM
    return f"""
    <mujoco model="peg in hole">
      <compiler angle="radian"/>
      <option timestep="{1 / RATE_HZ / _PHYSICS_STEPS_PER_SAMPLE}" gravity="0 0 0"
              integrator="implicitfast" cone="elliptic">
        <flag multiccd="disable"/>
      </option>
      <default>
        <geom friction="0.3" solref="0.006 1" solimp="0.95 0.99 0.0001"/>
        <default class="shift">
          <joint type="slide" damping="60"/> <position kp="1200"/>
        </default>
        <default class="tilt">
          <joint type="hinge" damping="0.3" armature="0.002"/> <position kp="4"/>
        </default>
      </default>
      <worldbody>
        <body name="plate" pos="{position}" euler="{euler_angles} 0">{_build_plate_xml()}</body>
        <body name="hand">
          <inertial pos="0 0 {length_m}" mass="0.8" diaginertia="0.001 0.001 0.001"/>
          <joint name="x" class="shift" axis="1 0 0"/>
          <joint name="y" class="shift" axis="0 1 0"/>
          <joint name="z" class="shift" axis="0 0 1"/>
          <joint name="tilt_x" class="tilt" axis="1 0 0"/>
          <joint name="tilt_y" class="tilt" axis="0 1 0"/>
          <body name="peg">
            <geom type="cylinder" size="{PEG_RADIUS_MM * _M_PER_MM} {length_m / 2}"
                  pos="0 0 {length_m / 2}" density="7800"/>
            <site name="sensor" pos="0 0 {length_m}"/>
          </body>
        </body>
      </worldbody>
      <actuator>
        <position joint="x" class="shift"/>
        <position joint="y" class="shift"/>
        <position joint="z" class="shift"/>
        <position joint="tilt_x" class="tilt"/>
        <position joint="tilt_y" class="tilt"/>
      </actuator>
      <sensor> <force site="sensor"/> <torque site="sensor"/> </sensor>
    </mujoco>
    """
