"""Optimization of each pass's path and speed, for an even coat within the axes' limits.

A pass is v as a function of u, with a dwell time at each u. Both are corrected by a few spline
weights, which Levenberg-Marquardt fits to the target thickness on a coarse grid. `limits` is (3,
axes): speed, acceleration and jerk.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import solve

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum_host.spray.bezier import SurfacePoints, compute_norm
from tactum_host.spray.deposition import Grid
from tactum_host.spray.job import Job

_OVERRUN_RADII = 1.1  # Over 1, because a convex panel curves away and widens the spot.
_SAMPLES_PER_RADIUS = 5
_GRID_COLUMNS = 33  # The thickness changes slowly along a pass.
_REGULARIZATION = 0.004  # The variation that costs as much as weights of 1. This limits overspray.
_LIMIT_WEIGHTS = (0.5, 3.0, 20.0)  # Penalty weights, tried in order until the limits hold.
_MAX_LIMIT_FRACTION = 1.03
_START_MARGINS_RADII = (0.0, 0.45)  # The initial offset of the outer passes beyond the edges.
_DIFFERENCE_STEP = 1e-3
_MAX_ITERATIONS = 30


class Passes(NamedTuple):
    """The axis positions, in mm and degrees, and the dwell time at each sample of each pass."""

    positions: Floats  # (passes, samples, axes), all in the direction of increasing u.
    dwells_s: Floats  # (passes, samples)


def compute_pass_samples(job: Job) -> Floats:
    """Return evenly spaced values of u, the surface parameter along a pass of the spray gun.

    They extend past the panel's edges, 0 and 1, until the spray no longer reaches the panel.
    """
    ends = job.panel.evaluate_points([[0.0], [1.0]], np.linspace(0, 1, 17))
    rates_mm = (ends.areas / compute_norm(ends.across)).min(axis=1)
    start_overrun, end_overrun = _OVERRUN_RADII * job.spray.radius_mm / rates_mm
    length_mm = job.panel.size_mm[0] * (1 + start_overrun + end_overrun)
    count = int(np.clip(_SAMPLES_PER_RADIUS * length_mm / min(job.spray.radii_mm), 40, 3000))
    return np.linspace(-start_overrun, 1 + end_overrun, count)


def build_coarse_grid(job: Job) -> Grid:
    """Return the sparse sample points on the panel at which the pass optimizer evaluates
    thickness.
    """
    rows = math.ceil(8 * job.panel.size_mm[1] / job.spray.radius_mm)
    return Grid(job.panel, _GRID_COLUMNS, max(rows, _GRID_COLUMNS))


def convert_offsets_to_v(job: Job, offsets_mm: Floats) -> Floats:
    """Convert distances from the panel's center line to v, the surface parameter across the passes.

    `offsets_mm` are measured on the surface, halfway along the passes (u = 1/2).
    """
    v_margin = 2 * job.spray.radius_mm / job.panel.size_mm[1] + 0.5
    v = np.linspace(-v_margin, 1 + v_margin, 2001)
    samples = job.panel.evaluate_points(0.5, v)
    distances_mm = cumulative_trapezoid(
        np.abs(samples.areas) / compute_norm(samples.along), v, initial=0
    )
    return np.asarray(
        np.interp(offsets_mm, distances_mm - np.interp([0, 1], v, distances_mm).mean(), v)
    )


def compute_middle_width_mm(job: Job) -> float:
    """Return the panel's width perpendicular to the passes, measured on the surface at u = 1/2."""
    samples = job.panel.evaluate_points(0.5, v := np.linspace(0, 1, 201))
    return float(np.trapezoid(samples.areas / compute_norm(samples.along), v))


def _build_spline_basis(u: Floats, basis_count: int) -> Floats:
    """Return the (len(u), `basis_count`) design matrix of a clamped uniform cubic B-spline."""
    knots = np.linspace(u[0], u[-1], basis_count - 2)
    return np.asarray(BSpline.design_matrix(u, np.pad(knots, 3, "edge"), 3).toarray())


def compute_parallel_lines(
    job: Job, u: Floats, center_line: Floats, spacing_mm: float, lines_per_side: int
) -> Floats:
    """Return `center_line` and `lines_per_side` parallel curves on each side of it on the panel.

    A curve is the surface parameter v at each of `u`, so the shape is (2 * `lines_per_side` + 1,
    len(u)). Adjacent curves are `spacing_mm` apart on the surface along their whole length.
    """
    abscissas = np.linspace(-1, 1, len(u))
    basis = np.polynomial.chebyshev.chebvander(abscissas, 8)
    derivative_matrix = np.gradient(basis, u, axis=0, edge_order=2) @ np.linalg.pinv(basis)

    def compute_v_per_mm(v: Floats) -> Floats:
        """Return, at each u, the change in v per mm of offset perpendicular to the curve `v`."""
        samples = job.panel.evaluate_points(u, v)
        tangents = samples.along + np.clip(derivative_matrix @ v, -3, 3)[:, None] * samples.across
        return np.asarray(compute_norm(tangents) / np.maximum(samples.areas, min_area))

    min_area = 0.05 * job.panel.evaluate_points(0.5, 0.5).areas.item()
    lines = {0: center_line}
    for side in -1, 1:
        for n in range(0, side * lines_per_side, side):
            midpoint = lines[n] + side * spacing_mm / 2 * compute_v_per_mm(lines[n])
            lines[n + side] = lines[n] + side * spacing_mm * compute_v_per_mm(midpoint)
    return np.array([lines[n] for n in sorted(lines)])


def compute_initial_lines(job: Job, pass_count: int) -> list[Floats]:
    """Return alternative layouts of the gun's passes, from which the optimizer starts.

    Each is (`pass_count`, samples) values of v, the surface parameter across the passes. Thickness
    ripple vanishes at certain spacings, so the cost has several minima. Two layouts diverge with
    the panel's edges, and one is parallel. Layouts on which the extrapolated surface folds are
    dropped, and `UserError` is raised if none remains.
    """
    u = compute_pass_samples(job)
    radius_mm = job.spray.radius_mm
    fractions = np.linspace(-0.5, 0.5, pass_count)
    spans_mm = (
        compute_middle_width_mm(job) + 2 * radii * radius_mm for radii in _START_MARGINS_RADII
    )
    candidates = [
        np.tile(convert_offsets_to_v(job, fractions * span)[:, None], len(u)) for span in spans_mm
    ]
    spacing_mm, center_line = radius_mm / 4, np.full(len(u), convert_offsets_to_v(job, np.zeros(1)))
    lines = compute_parallel_lines(
        job, u, center_line, spacing_mm, math.ceil(job.panel.size_mm[1] / 2 / spacing_mm) + 4
    )
    on_panel = np.flatnonzero((np.abs(lines[:, np.abs(u - 0.5) <= 0.5] - 0.5) <= 0.5).any(axis=1))
    line_indices = np.linspace(on_panel[0] - 0.5, on_panel[-1] + 0.5, pass_count)
    candidates.append(CubicSpline(np.arange(len(lines)), lines)(line_indices))
    valid_candidates = [v for v in candidates if job.panel.evaluate_points(u, v).areas.min() > 0]
    if valid_candidates:
        return valid_candidates
    raise UserError(
        "the surface pinches or folds where it is extrapolated past its ends for the overrun.",
        hint="Change surface.passes_along, or use a smaller spot.",
    )


class PassFitter:
    """A Levenberg-Marquardt fit of the passes' lateral shifts and dwell times to the target coat.

    The unknown `weights` have a row per pass: the shift weights, in pass spacings, followed by the
    weights of the logarithm of the dwell time.
    """

    def __init__(self, job: Job, limits: Floats, lines: Floats) -> None:
        """Set up the optimization of the gun's paths and dwell times for the thickness in `job`.

        `lines` holds the initial paths, as (passes, samples) values of the lateral surface
        parameter v. Rates over `limits`, the (3, axes) speed, acceleration and jerk, are penalized.
        """
        self._job, self._limits, self._grid = job, limits, build_coarse_grid(job)
        self._limit_weight = _LIMIT_WEIGHTS[0]
        self._u = u = compute_pass_samples(job)
        self._v, self._v_spacings = lines, np.gradient(lines, axis=0)
        areas = self._evaluate_surface(lines).areas
        # Initially, each sample sprays the volume that its own strip of the panel needs.
        volumes = areas * self._v_spacings * (u[1] - u[0]) * job.coat.thickness_um
        self._dwells_s = volumes / job.spray.flow_um_mm2_s
        control_point_count = job.panel.control_points.shape[1]
        self._shift_basis, self._dwell_basis = (
            _build_spline_basis(u, min(control_point_count, 8) + n) for n in (2, 4)
        )
        self._weights_shape = len(lines), self._shift_basis.shape[1] + self._dwell_basis.shape[1]

    def build_initial_passes(self) -> Passes:
        """Return the axis positions and dwell times of the gun's passes before any optimization."""
        return self._build_passes(np.zeros(self._weights_shape))

    def fit(self) -> tuple[float, Passes]:
        """Optimize the gun's paths and dwell times for an even coat; return (cost, passes).

        The penalty on exceeding the axes' rate limits is raised until they hold. The passes may
        still exceed them at the highest penalty.
        """
        weights = np.zeros(self._weights_shape)
        for limit_weight in _LIMIT_WEIGHTS:
            self._limit_weight = limit_weight
            passes = self._build_passes(weights := self._minimize_cost(weights))
            rate_fractions = compute_rate_fractions_with_margin(passes, self._limits)
            if max(fractions.max() for fractions in rate_fractions) <= _MAX_LIMIT_FRACTION:
                break
        return self._compute_cost(weights), passes

    def _minimize_cost(self, weights: Floats) -> Floats:
        """Return the spline weights of lowest cost that Levenberg-Marquardt finds from `weights`.

        The weights correct each pass's path and dwell times. The cost is mainly the thickness
        error.
        """
        cost, damping = self._compute_cost(weights), 1e-3
        for _ in range(_MAX_ITERATIONS):
            hessian, gradient = self._build_normal_equations(weights)
            while damping < 1e4:
                damped = hessian + damping / len(weights) * np.eye(len(gradient))
                step = solve(damped, -gradient, assume_a="sym").reshape(self._weights_shape)
                trial = weights + step / max(1, 2 * np.abs(step).max())
                if (trial_cost := self._compute_cost(trial)) < cost:
                    break
                damping *= 5
            else:
                break
            improvement = 1 - trial_cost / cost
            weights, cost = trial, trial_cost
            damping /= 8
            if improvement < 0.005 and damping < 1e-3:
                break
        return weights

    def _evaluate_surface(self, v: Floats) -> SurfacePoints:
        """Return the surface points at `v`, (passes, samples), and the passes' values of u."""
        return self._job.panel.evaluate_points(self._u, v)

    def _build_passes(self, weights: Floats, extra_shift: float = 0.0) -> Passes:
        """Return the axis positions and dwell times of the initial passes, corrected by `weights`.

        Each row of `weights` holds one pass's spline coefficients: for its lateral shift, then for
        the log of its dwell time. All passes are also shifted laterally by `extra_shift` pass
        spacings.
        """
        shift_weights, dwell_weights = np.split(weights, [self._shift_basis.shape[1]], axis=1)
        samples = self._evaluate_surface(
            self._v + self._v_spacings * (shift_weights @ self._shift_basis.T + extra_shift)
        )
        positions = self._job.tool.solve_inverse_kinematics(samples, self._job.spray.stand_off_mm)
        return Passes(positions, self._dwells_s * np.exp(dwell_weights @ self._dwell_basis.T))

    def _compute_deposits(self, passes: Passes, basis: Floats) -> Floats:
        """Return each pass's paint thickness at each panel sample, as a fraction of the target.

        Each column of `basis` multiplies the dwell times along the pass, and gives one set of
        thicknesses. The shape is (passes, basis columns, grid points).
        """
        dwells_s = passes.dwells_s[..., None] * basis / self._job.coat.thickness_um
        poses = self._job.tool.compute_poses(passes.positions)
        return self._grid.compute_deposits_um(self._job.spray, poses, dwells_s)

    def _compute_limit_residuals(self, passes: Passes) -> Floats:
        """Return (passes, n) penalty residuals: the weighted excess of each rate over its limit."""
        fractions = np.concatenate(compute_rate_fractions_with_margin(passes, self._limits), axis=1)
        weight = self._limit_weight / math.sqrt(passes.dwells_s.size)
        return np.asarray(weight * np.maximum(fractions - 1, 0).reshape(len(fractions), -1))

    def _compute_cost(self, weights: Floats) -> float:
        """Return the mean squared relative thickness error, plus regularization and penalties."""
        passes = self._build_passes(weights)
        errors = self._compute_deposits(passes, np.ones(1)).sum(axis=(0, 1)) - 1
        regularization = _REGULARIZATION**2 * np.mean(weights**2)
        return float(
            self._grid.area_fractions @ errors**2
            + regularization
            + np.sum(self._compute_limit_residuals(passes) ** 2)
        )

    def _build_normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the Gauss-Newton matrix J'J and the gradient J'r for the flattened `weights`."""
        passes = self._build_passes(weights)
        shifted = self._build_passes(weights, _DIFFERENCE_STEP)
        rows = self._compute_deposits(passes, np.hstack([self._shift_basis, self._dwell_basis]))
        shift_count = self._shift_basis.shape[1]
        errors = rows[:, :shift_count].sum(axis=(0, 1)) - 1  # A B-spline basis sums to 1.
        rows[:, :shift_count] = (
            self._compute_deposits(shifted, self._shift_basis) - rows[:, :shift_count]
        ) / _DIFFERENCE_STEP
        sqrt_area_fractions = np.sqrt(self._grid.area_fractions)
        jacobian = rows.reshape(weights.size, -1) * sqrt_area_fractions
        regularization = _REGULARIZATION**2 / weights.size
        hessian = jacobian @ jacobian.T + regularization * np.eye(weights.size)
        gradient = jacobian @ (errors * sqrt_area_fractions) + regularization * weights.ravel()
        if (residuals := self._compute_limit_residuals(passes)).any():
            displacements = shifted.positions - passes.positions
            trials = [
                *(passes._replace(positions=passes.positions + displacements * shift[:, None])
                  for shift in self._shift_basis.T),
                *(passes._replace(dwells_s=passes.dwells_s * (1 + _DIFFERENCE_STEP * dwell_column))
                  for dwell_column in self._dwell_basis.T),
            ]  # fmt: skip
            differences = [self._compute_limit_residuals(trial) - residuals for trial in trials]
            blocks = np.stack(differences, axis=1) / _DIFFERENCE_STEP
            for n, block in enumerate(blocks):
                block_slice = slice(n * len(block), (n + 1) * len(block))
                hessian[block_slice, block_slice] += block @ block.T
                gradient[block_slice] += block @ residuals[n]
        return hessian, gradient


def compute_sample_times_s(dwells_s: Floats) -> Floats:
    """Return the time of each sample from the start of its pass, by integrating `dwells_s`."""
    return np.asarray(cumulative_trapezoid(dwells_s, axis=-1, initial=0))


def compute_rate_fractions(passes: Passes, limits: Floats) -> list[Floats]:
    """Return the absolute speed, acceleration and jerk of `passes` as fractions of `limits`.

    The array for derivative n is (passes, samples - n, axes).
    """
    times_s = compute_sample_times_s(passes.dwells_s)[..., None]
    rates = passes.positions
    fractions = []
    for order, limit in enumerate(limits, start=1):
        rates = order * np.diff(rates, axis=1) / (times_s[:, order:] - times_s[:, :-order])
        fractions.append(np.abs(rates) / limit)
    return fractions


def compute_rate_fractions_with_margin(passes: Passes, limits: Floats) -> list[Floats]:
    """Return the speed, acceleration and jerk of `passes` as fractions of `limits`, with a margin.

    The speed and acceleration at each end of a pass are increased, to cover their change while the
    acceleration ramps to zero past that end.
    """
    fractions = compute_rate_fractions(passes, limits)
    (speed, acceleration, jerk), ends = limits, np.s_[:, [0, -1]]
    end_dwells_s = passes.dwells_s[ends][..., None]
    fractions[1][ends] += fractions[2][ends] * jerk * end_dwells_s / acceleration
    end_acceleration = fractions[1][ends] * acceleration
    fractions[0][ends] += end_acceleration * (end_dwells_s + end_acceleration / jerk) / (2 * speed)
    return fractions
