"""Simulation of the coat that a motion deposits, from the axis positions alone."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline
from scipy.spatial import KDTree

from tactum.arrays import Floats
from tactum.skills.skill import Skill
from tactum_host.spray.bezier import compute_dot, compute_norm
from tactum_host.spray.deposition import Grid, Poses
from tactum_host.spray.job import Job

_POINTS_PER_RADIUS = 13
_GRID_SIZE_RANGE = (81, 1001)
_SAMPLES_PER_RADIUS = 16
_MAX_AIM_SAMPLES = 5000
_NEWTON_ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class Coat:
    """A simulated coat, and the aiming errors of the motion that deposited it.

    Attributes:
        thickness_um: The thickness at each point of `grid`.
        sprayed_um_mm2: The volume that left the gun, including overspray.
        spots: (samples, 3), where the gun's axis intersects the panel; NaN where it misses.
        stand_off_error_mm: The maximum deviation from the specified stand-off.
        normal_error_deg: The maximum angle between the gun's axis and the surface normal.
        clearance_mm: The minimum distance from the nozzle to the panel.
    """

    grid: Grid
    thickness_um: Floats
    sprayed_um_mm2: float
    spots: Floats
    stand_off_error_mm: float
    normal_error_deg: float
    clearance_mm: float

    @property
    def mean_um(self) -> float:
        """The area-weighted mean thickness."""
        return float(self.grid.area_fractions @ self.thickness_um)

    @property
    def variation_percent(self) -> float:
        """The area-weighted standard deviation of the thickness, as a percentage of the mean."""
        return 100 * self.grid.compute_variation(self.thickness_um)

    def compute_metrics(self) -> dict[str, float]:
        """Return the paint thickness statistics, on-panel percentage, aiming errors and clearance.

        The keys are those of the JSON report.
        """
        deposited_um_mm2 = float(self.grid.areas_mm2 @ self.thickness_um)
        return {
            "mean_um": self.mean_um,
            "least_um": float(self.thickness_um.min()),
            "most_um": float(self.thickness_um.max()),
            "variation_percent": self.variation_percent,
            "on_panel_percent": 100 * deposited_um_mm2 / self.sprayed_um_mm2,
            "stand_off_error_mm": self.stand_off_error_mm,
            "normal_error_deg": self.normal_error_deg,
            "clearance_mm": self.clearance_mm,
        }


def build_fine_grid(job: Job) -> Grid:
    """Return the sample points on the panel at which the final paint thickness is evaluated.

    There are about `_POINTS_PER_RADIUS` per spray radius, more than are used to optimize the
    passes.
    """
    counts = _POINTS_PER_RADIUS * np.array(job.panel.size_mm) / job.spray.radius_mm
    return Grid(job.panel, *np.clip(counts, *_GRID_SIZE_RANGE).astype(int))


def simulate_motion_coat(job: Job, positions: Floats, dwells_s: Floats) -> Coat:
    """Return the coat deposited by an open gun that stays at each of `positions` for `dwells_s`.

    `positions` is (samples, axes), with a column per axis of [tool], in mm and degrees.
    """
    grid, poses = build_fine_grid(job), job.tool.compute_poses(positions[None])
    thickness_um = grid.compute_deposits_um(job.spray, poses, dwells_s[None, :, None])[0, 0]
    nozzles, frames = (array[0, :: math.ceil(len(positions) / _MAX_AIM_SAMPLES)] for array in poses)
    tree = KDTree(grid.points, compact_nodes=False)
    spots, distances_mm, cosines = _intersect_gun_axes(job, grid, tree, Poses(nozzles, frames))
    return Coat(
        grid,
        thickness_um,
        sprayed_um_mm2=job.spray.flow_um_mm2_s * float(dwells_s.sum()),
        spots=spots,
        stand_off_error_mm=float(np.abs(distances_mm - job.spray.stand_off_mm).max(initial=0)),
        normal_error_deg=math.degrees(math.acos(cosines.min(initial=1))),
        clearance_mm=float(tree.query(nozzles, eps=0.01)[0].min()),
    )


def simulate_skill_coat(job: Job, skill: Skill) -> Coat:
    """Simulate the paint that the gun deposits while it plays `skill`, including its turns.

    `skill` must be paced: its samples are B-spline control points at a fixed time step.
    """
    trace = skill.trace()
    points = np.pad(trace.samples[:, : len(job.tool.axes)], ((2, 2), (0, 0)), "edge")
    poses = job.tool.compute_poses(points)
    spots = poses.nozzles - job.spray.stand_off_mm * poses.frames[:, 2]
    max_step_mm = compute_norm(np.diff(spots, axis=0)).max()
    subdivisions = int(
        np.clip(_SAMPLES_PER_RADIUS * max_step_mm / min(job.spray.radii_mm) + 1, 2, 200)
    )
    steps = (np.arange((len(points) - 3) * subdivisions) + 0.5) / subdivisions
    positions = BSpline(np.arange(len(points) + 4) - 3, points, 3)(steps)
    return simulate_motion_coat(
        job, positions, np.full(len(steps), trace.times_s[1] / subdivisions)
    )


def _intersect_gun_axes(
    job: Job, grid: Grid, tree: KDTree, poses: Poses
) -> tuple[Floats, Floats, Floats]:
    """Intersect the gun's axis with the panel for each of `poses`, by Newton's method.

    `tree` indexes `grid.points`, for the initial guess. Returns the (poses, 3) intersections, NaN
    for a miss; and, for the hits only, the nozzle's distance in mm and the cosine of its angle to
    the normal.
    """
    gun_z = poses.frames[:, 2]
    _, nearest = tree.query(poses.nozzles - job.spray.stand_off_mm * gun_z)
    columns, rows = np.unravel_index(nearest, grid.shape)
    solutions = np.column_stack([grid.u[columns], grid.v[rows], np.zeros(len(gun_z))])
    for _ in range(_NEWTON_ITERATIONS):
        samples = job.panel.evaluate_points(*solutions.T[:2])
        residuals = poses.nozzles - solutions[:, 2:] * gun_z - samples.points
        jacobians = np.stack([samples.along, samples.across, gun_z], axis=-1)
        solutions += np.linalg.solve(jacobians + 1e-12 * np.eye(3), residuals[..., None])[..., 0]
        solutions[:, :2] = np.clip(solutions[:, :2], -0.1, 1.1)
    is_hit = (np.abs(solutions[:, :2] - 0.5) <= 0.5).all(axis=1) & (compute_norm(residuals) < 0.01)
    spots = np.where(is_hit[:, None], samples.points, np.nan)
    return spots, solutions[is_hit, 2], compute_dot(samples.normals, gun_z)[is_hit]
