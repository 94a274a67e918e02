"""The best rasters of constant speed and spacing, as baselines for a plan.

A raster has the plan's stand-off, aim and overrun, and at most as many passes. It ignores the rig's
limits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from tactum.arrays import Floats
from tactum_host.spray.bezier import compute_norm
from tactum_host.spray.coat import Coat, build_fine_grid, simulate_motion_coat
from tactum_host.spray.job import Job
from tactum_host.spray.passes import (
    build_coarse_grid,
    compute_middle_width_mm,
    compute_parallel_lines,
    compute_pass_samples,
    convert_offsets_to_v,
)

_LINES_PER_RADIUS = 20
_SPACING_COUNT, _SHIFT_COUNT = 200, 21


@dataclass(frozen=True)
class Raster:
    """A raster's settings and its simulated coat. The settings' names are JSON report keys."""

    layout: str  # "parallel" on the surface, or "fanned" with the panel's edges.
    steady: str  # What moves at constant speed: the "spot" or the "nozzle".
    passes: int
    spacing_mm: float
    speed_mm_s: float
    coat: Coat


def generate_best_rasters(job: Job, max_passes: int) -> Iterator[Raster]:
    """Yield four baseline coats, each the most even found with constant pass spacing and speed.

    Passes are parallel or diverge with the panel's edges (`layout`), and either the aim point or
    the nozzle has constant speed (`steady`). Up to `max_passes` are selected from a family of
    closely spaced lines, and then simulated at full resolution.
    """
    u = compute_pass_samples(job)
    grid = build_coarse_grid(job)
    line_spacing_mm = job.spray.radius_mm / _LINES_PER_RADIUS
    lines_per_side = math.ceil(
        (job.panel.size_mm[1] / 2 + 1.5 * job.spray.radius_mm) / line_spacing_mm
    )
    offsets_mm = np.linspace(
        -lines_per_side * line_spacing_mm, lines_per_side * line_spacing_mm, 2 * lines_per_side + 1
    )
    fanned = np.tile(convert_offsets_to_v(job, offsets_mm)[:, None], len(u))
    layouts = {
        "fanned": fanned,
        "parallel": compute_parallel_lines(
            job, u, fanned[lines_per_side], line_spacing_mm, lines_per_side
        ),
    }
    fine_u = np.linspace(u[0], u[-1], 3 * len(u))
    for layout, lines in layouts.items():
        positions, distances_mm = _compute_sweep(job, u, lines)
        deposits = grid.compute_deposits_um(
            job.spray, job.tool.compute_poses(positions), distances_mm
        )
        for steady_index, steady in enumerate(("spot", "nozzle")):
            gram = (deposits[:, steady_index] * grid.area_fractions) @ deposits[:, steady_index].T
            means = deposits[:, steady_index] @ grid.area_fractions
            best_offsets_mm = _find_best_offsets(job, gram, means, offsets_mm, max_passes)
            v = CubicSpline(u, CubicSpline(offsets_mm, lines)(best_offsets_mm), axis=1)(fine_u)
            path, steps_mm = _compute_sweep(job, fine_u, v)
            evaluation_grid = build_fine_grid(job)
            at_unit_speed = evaluation_grid.compute_deposits_um(
                job.spray, job.tool.compute_poses(path), steps_mm[..., [steady_index]]
            )
            speed_mm_s = (
                float(at_unit_speed.sum(axis=(0, 1)) @ evaluation_grid.area_fractions)
                / job.coat.thickness_um
            )
            coat = simulate_motion_coat(
                job, np.concatenate(path), steps_mm[..., steady_index].ravel() / speed_mm_s
            )
            yield Raster(
                layout, steady, len(v), best_offsets_mm[1] - best_offsets_mm[0], speed_mm_s, coat
            )


def _compute_sweep(job: Job, u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Return the axis positions that aim the gun along surface curves, and the mm moved per sample.

    Each row of `v` is one curve's surface parameter at each of `u`. The distances are (lines,
    samples, 2): that of the aim point on the panel, then that of the nozzle.
    """
    samples = job.panel.evaluate_points(u, v)
    positions = job.tool.solve_inverse_kinematics(samples, job.spray.stand_off_mm)
    curves = samples.points, job.tool.compute_poses(positions).nozzles
    distances_mm = [compute_norm(np.gradient(curve, axis=1)) for curve in curves]
    return positions, np.stack(distances_mm, axis=-1)


def _find_best_offsets(
    job: Job, gram: Floats, means: Floats, offsets_mm: Floats, max_passes: int
) -> Floats:
    """Return the evenly spaced pass offsets, in mm from the center line, that coat most evenly.

    The search is over count, spacing and shift. `gram` and `means` are the area-weighted inner
    products and means of the paint thicknesses from candidate lines at `offsets_mm`. A pass between
    two lines is modeled as their linear blend.
    """
    best_score, best_mm = np.inf, offsets_mm[:2]
    lines, radius_mm = np.arange(len(offsets_mm)), job.spray.radius_mm
    for count in range(max(2, max_passes - 2), max_passes + 1):
        min_span_mm = max(compute_middle_width_mm(job) - radius_mm, radius_mm / 10)
        for span_mm in np.linspace(min_span_mm, np.ptp(offsets_mm), _SPACING_COUNT):
            max_shift_mm = min((np.ptp(offsets_mm) - span_mm) / 2, radius_mm / 2)
            shifts_mm = np.linspace(-max_shift_mm, max_shift_mm, _SHIFT_COUNT)[:, None]
            candidates_mm = np.linspace(-span_mm / 2, span_mm / 2, count) + shifts_mm
            line_indices = np.interp(candidates_mm, offsets_mm, lines)[..., None]
            blends = np.maximum(1 - np.abs(line_indices - lines), 0).sum(axis=1)
            scores = np.sum(blends @ gram * blends, axis=1) / (blends @ means + 1e-12) ** 2
            scores[blends @ means <= 0] = np.inf
            if scores.min() < best_score:
                best_score, best_mm = scores.min(), candidates_mm[scores.argmin()]
    return best_mm
