"""Field-of-view geometry of a pan-tilt-zoom camera above a pair of tools."""

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.runlog import RunLog

HEIGHT_MM = 150.0  # above the origin; the camera points down when pan and tilt are zero
FIELD_OF_VIEW_DEG = np.array([70.0, 50.0])  # along x and y, at a zoom of 1


def interpolate_poses(log: RunLog) -> Floats:
    """Return a camera's logged pan, tilt and zoom, interpolated at the sensor's sample times.

    The result has shape (samples, 3).
    """
    return np.column_stack(
        [np.interp(log.sample_t_s, log.axes_t_s, axis) for axis in log.positions.T]
    )


def is_in_view(tips_mm: Floats, poses: Floats) -> NDArray[np.bool_]:
    """Return, for each sample, whether every tool tip is within the field of view.

    `tips_mm` is (samples, 3 * tools). `poses` is (samples, 3) or (3,): pan toward x and then tilt
    toward y, in degrees, and zoom.
    """
    x, y, z = (tips_mm[:, direction::3] for direction in range(3))
    pan_deg, tilt_deg, zoom = np.atleast_2d(poses).T[..., None]
    horizontal, depth = _rotate_to_camera(x, HEIGHT_MM - z, pan_deg)
    vertical, depth = _rotate_to_camera(y, depth, tilt_deg)
    half_width, half_height = np.tan(np.radians(FIELD_OF_VIEW_DEG / 2))
    is_visible = (
        np.maximum(np.abs(horizontal) / half_width, np.abs(vertical) / half_height) * zoom <= depth
    )
    return np.asarray(is_visible.all(axis=1))


def _rotate_to_camera(lateral: Floats, depth: Floats, angle_deg: Floats) -> tuple[Floats, Floats]:
    """Return (`lateral`, `depth`) in a frame rotated by `angle_deg` toward positive `lateral`."""
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return lateral * cos - depth * sin, lateral * sin + depth * cos


def compute_best_fixed_coverage(tips_mm: Floats, zoom: float) -> float:
    """Return the largest fraction of samples that a fixed camera at `zoom` could keep in view.

    Pan and tilt are searched from -30 to 30 degrees, in steps of 1 degree.
    """
    angles_deg = range(-30, 31)
    poses = (np.array([pan, tilt, zoom]) for pan in angles_deg for tilt in angles_deg)
    return max(float(is_in_view(tips_mm, pose).mean()) for pose in poses)
