"""Kinematics of the gun: a gantry translates a pivot, about which up to two tilt axes rotate it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from tactum.arrays import Floats
from tactum.config.schema import NonNegative
from tactum_host.spray.bezier import SurfacePoints
from tactum_host.spray.deposition import Poses

JOINTS = ("x", "y", "z", "tilt_x", "tilt_y")
UNITS = ("mm", "mm", "mm", "deg", "deg")


@dataclass(frozen=True)
class ToolKinematics:
    """The job file's [tool] table. Each joint's field names the rig axis that drives it, if any."""

    pivot_to_nozzle_mm: NonNegative
    x: str = "x"
    y: str = "y"
    z: str | None = None
    tilt_x: str | None = None
    tilt_y: str | None = None
    # The tilt joint on which the other is mounted.
    outer_tilt: Literal["tilt_x", "tilt_y"] = "tilt_y"
    fixed_z_mm: float | None = None

    @property
    def joint_indices(self) -> list[int]:
        """The indices in `JOINTS` of the joints that have an axis."""
        return [n for n, joint in enumerate(JOINTS) if getattr(self, joint) is not None]

    @property
    def axes(self) -> list[str]:
        """The rig axis names, in the order of `JOINTS`."""
        return [getattr(self, JOINTS[column]) for column in self.joint_indices]

    @property
    def has_tilt(self) -> bool:
        """Whether at least one tilt joint has an axis."""
        return self.joint_indices[-1] > 2

    def solve_inverse_kinematics(self, targets: SurfacePoints, stand_off_mm: float) -> Floats:
        """Return (..., axes) positions, in mm and degrees, that point the gun at `targets`.

        The gun is as near the surface normal as the tilt joints allow. The nozzle is `stand_off_mm`
        from the surface, unless `fixed_z_mm` sets its height.
        """
        x, y, z = np.moveaxis(targets.normals, -1, 0)
        has_both_tilts = self.tilt_x is not None and self.tilt_y is not None
        about_x = np.arctan2(
            -y, np.hypot(x, z) if has_both_tilts and self.outer_tilt == "tilt_y" else z
        )
        about_y = np.arctan2(
            x, np.hypot(y, z) if has_both_tilts and self.outer_tilt == "tilt_x" else z
        )
        has_axis = [self.tilt_x is not None, self.tilt_y is not None]
        tilts_deg = np.degrees(np.stack([about_x, about_y], axis=-1)) * has_axis
        gun_z = self._compute_frames(tilts_deg)[..., 2, :]
        reach_mm: float | Floats = stand_off_mm + self.pivot_to_nozzle_mm
        if self.fixed_z_mm is not None:
            reach_mm = (self.fixed_z_mm - targets.points[..., 2:]) / gun_z[..., 2:]
        joints = np.concatenate([targets.points + reach_mm * gun_z, tilts_deg], axis=-1)
        return joints[..., self.joint_indices]

    def compute_poses(self, positions: Floats) -> Poses:
        """Return the nozzle positions and gun frames for (..., axes) `positions` in mm and deg."""
        joints = np.zeros((*positions.shape[:-1], len(JOINTS)))
        joints[..., 2] = self.fixed_z_mm or 0.0
        joints[..., self.joint_indices] = positions
        frames = self._compute_frames(joints[..., 3:])
        return Poses(joints[..., :3] - self.pivot_to_nozzle_mm * frames[..., 2, :], frames)

    def _compute_frames(self, tilts_deg: Floats) -> Floats:
        """Return (..., 3, 3) gun frames, with axes as rows, for (..., 2) tilts about x and y."""
        order = "xy" if self.outer_tilt == "tilt_y" else "XY"
        rotations = Rotation.from_euler(order, tilts_deg.reshape(-1, 2), degrees=True).as_matrix()
        return np.asarray(rotations.swapaxes(1, 2).reshape(*tilts_deg.shape[:-1], 3, 3))
