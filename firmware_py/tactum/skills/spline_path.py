"""A path that moves to the start of a cubic B-spline and follows it, in counts and servo ticks.

The control points are quantized to a grid whose spacing is a multiple of the cube of their step, so
each spline piece is one segment with an integer jerk. The core's integrator then gives exactly a
weighted mean of the nearest points. It never drifts, and the points' differences bound the speed,
acceleration and jerk on every tick.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tactum.arrays import Floats, Integers
from tactum.errors import UserError
from tactum.motion import segment_table
from tactum.motion.exact_stop import correct_residual
from tactum.motion.kernel import kernel
from tactum.motion.limits import ONE_COUNT, Limits
from tactum.motion.path import Path
from tactum.motion.tick_profile import ZERO, RateLimits
from tactum.skills.goal_adaptation import compute_smooth_step, correct_endpoint, is_monotone
from tactum.skills.retiming import (
    DERIVATIVE_ORDERS,
    MAX_POINTS,
    compute_min_step,
    compute_peak_differences,
)

MAX_STEP_TICKS = 1 << 15  # At this step the grid spacing is an eighth of a count.
_MONOTONE_TOLERANCE = 0.01  # A reversal under this fraction of the remaining distance is ignored.
_MIN_GRID_SPACING = 1 << 28  # In 2^-48 counts. A float holds any position on this grid exactly.


class OutOfTravelError(UserError):
    """A spline would take the axis with index `axis` to `counts`, outside its travel limits."""

    def __init__(self, axis: int, counts: float) -> None:
        """Format the error message and hint, and store `axis` and `counts` as attributes."""
        super().__init__(
            f"axis {axis} would reach {counts:.0f} counts, outside its travel limits.",
            hint="Change the start or the goal.",
        )
        self.axis, self.counts = axis, counts


@dataclass(frozen=True)
class _Spline:
    """A uniform cubic B-spline over all axes.

    Attributes:
        origin: (axes,), the start position in counts.
        offsets: (rows, axes), the control points in counts from `origin`. The first row is zero,
            and the last is whole counts.
        step_ticks: The length of one piece.
        first_tick: The tick at which the first piece starts.
        planner_axes: The axes that steering has transferred to the planner. Their offsets are 0.
    """

    origin: Integers
    offsets: Floats
    step_ticks: int
    first_tick: int
    planner_axes: tuple[int, ...] = ()

    @property
    def jerk_unit(self) -> int:
        """The jerk, in 2^-48 counts, of a third difference of one quantization step in the points.

        The control points are rounded to such steps, so every jerk is an integer multiple of this.
        """
        return max(1, _MIN_GRID_SPACING // self.step_ticks**3)

    @property
    def grid_counts(self) -> float:
        """The quantization step of the control points in counts, which makes every jerk
        an integer.
        """
        return self.jerk_unit * self.step_ticks**3 / ONE_COUNT

    def quantize_offsets(self) -> Floats:
        """Return the control points relative to `origin`, in whole steps of `grid_counts` counts.

        They are truncated toward the origin, and so never move outward.
        """
        return np.trunc(self.offsets / self.grid_counts)

    def compute_peak_rates(self) -> Floats:
        """Return upper bounds on speed, acceleration and jerk, in counts and ticks: (3, axes)."""
        steps = float(self.step_ticks) ** DERIVATIVE_ORDERS
        return np.asarray(
            compute_peak_differences(self.quantize_offsets()) * self.grid_counts / steps
        )


class SplinePath(Path):
    """A `Path` that follows a B-spline, and whose goal can be changed while it plays."""

    __slots__ = ("_spline",)

    def __init__(
        self,
        previous_path: Path,
        tick: int,
        spline: _Spline,
        limits: Limits,
        plan: Path | None = None,
    ) -> None:
        """Build a motion path from `tick` that follows `previous_path` and then the B-`spline`.

        It switches at the first polynomial piece of `spline` that starts at or after `tick`. The
        spline's `planner_axes`, which a change of goal took off the spline, follow the path `plan`
        instead.
        """
        started_pieces = max(0, -((spline.first_tick - tick) // spline.step_ticks))
        grid = np.pad(spline.quantize_offsets().astype(np.int64).T, ((0, 0), (2, 2)), "edge")
        jerks = np.ascontiguousarray(np.diff(grid, 3)[:, started_pieces:] * spline.jerk_unit)
        row_count = (
            previous_path.tables[:, 0, segment_table.LAST_ROW].max()
            + jerks.shape[1]
            + segment_table.ROW_COUNT
        )
        tables = np.empty((previous_path.axes, row_count, segment_table.COLUMN_COUNT), np.int64)
        end_counts = spline.origin + np.rint(spline.offsets[-1]).astype(np.int64)
        join_tick = spline.first_tick + started_pieces * spline.step_ticks
        axes = np.delete(np.arange(previous_path.axes), list(spline.planner_axes))
        _write_spline_tables(
            tables,
            previous_path.tables,
            axes,
            tick,
            join_tick,
            jerks,
            spline.step_ticks,
            end_counts,
            limits.integers,
        )
        if plan is not None:
            planner_axes = list(spline.planner_axes)
            tables[planner_axes, : segment_table.ROW_COUNT] = plan.tables[planner_axes]
        super().__init__(tick, tables)
        self._spline = spline

    def steer_to(self, tick: int, goals: Mapping[int, float], limits: Limits) -> Path:
        """Return a path from `tick` that ends at `goals`, a map from axis index to counts.

        An axis that would overshoot its new goal slows down, and any other change is blended in.
        Raises `UserError` if the change cannot be made within `limits`.
        """
        spline = self._spline
        fixed_index = max(0, (tick - spline.first_tick) // spline.step_ticks + 1)
        change = np.zeros(self.axes)
        for axis, counts in goals.items():
            change[axis] = round(counts) - self.end_counts[axis]
        if fixed_index >= len(spline.offsets):
            return self.move_to(tick, self.end_counts + change, limits)
        end_counts = self.end_counts + change
        spline = self._shorten_overshooting_axes(tick, fixed_index, change, limits)
        # The remaining change is blended in.
        change = end_counts - spline.origin - np.rint(spline.offsets[-1])
        plan = None
        if planner_axes := list(spline.planner_axes):
            targets = self.stop(tick, limits).end_counts
            targets[planner_axes], change[planner_axes] = end_counts[planner_axes], 0
            plan = self.move_to(tick, targets, limits)
        return SplinePath(
            self, tick, _blend_goal_change(spline, fixed_index, change, limits), limits, plan
        )

    def _shorten_overshooting_axes(
        self, tick: int, fixed_index: int, change: Floats, limits: Limits
    ) -> _Spline:
        """Return the spline with each monotone axis that would overshoot its new goal shortened.

        `change` is each axis's change of goal in counts. Points up to `fixed_index` are in use at
        `tick` and do not change. An axis that cannot be shortened within `limits` is added to
        `planner_axes`.
        """
        spline, rates = self._spline, _compute_rate_limits(limits)
        offsets, planner_axes = spline.offsets.copy(), list(spline.planner_axes)
        current_offsets = self.state_at(tick)[0] - spline.origin
        for axis in np.flatnonzero(change).tolist():
            sign = -np.sign(change[axis])
            forward_offsets = sign * offsets[:, axis]
            goal = np.rint(forward_offsets[-1]) - abs(change[axis])
            reached = 0.0
            if fixed_index:
                reached = min(sign * current_offsets[axis], forward_offsets[fixed_index])
            remaining_offsets = forward_offsets[max(fixed_index - 2, 0) :]
            if goal < reached or not is_monotone(remaining_offsets, _MONOTONE_TOLERANCE):
                continue
            for candidate in _generate_shortened_offsets(forward_offsets, fixed_index, goal):
                peaks = replace(spline, offsets=candidate[:, None]).compute_peak_rates()[:, 0]
                if (peaks <= rates[:, axis]).all():
                    offsets[:, axis] = sign * candidate
                    break
            else:
                offsets[:, axis] = 0
                planner_axes.append(axis)
        return replace(spline, offsets=offsets, planner_axes=tuple(planner_axes))


def _generate_shortened_offsets(
    forward_offsets: Floats, fixed_index: int, goal: float
) -> Iterator[Floats]:
    """Yield variants of the rising `forward_offsets` that end at `goal`, the smoothest first.

    The steps after `fixed_index` blend into a scaled copy of themselves, over half as many steps in
    each variant. If `fixed_index` is 0 the spline has not started, so no blend is needed.
    """
    steps = np.diff(forward_offsets[fixed_index:])
    blend_steps = len(steps) if fixed_index else 1
    while blend_steps:
        blend = compute_smooth_step(np.arange(1, len(steps) + 1) / blend_steps)[:, 0]
        fading_steps, scalable_steps = steps * (1 - blend), np.maximum(steps, 0) * blend
        remaining_distance = goal - forward_offsets[fixed_index] - fading_steps.sum()
        if remaining_distance >= 0 and scalable_steps.any():
            new_steps = fading_steps + scalable_steps * remaining_distance / scalable_steps.sum()
            tail = np.minimum(forward_offsets[fixed_index] + np.cumsum(new_steps), goal)
            yield np.concatenate([forward_offsets[: fixed_index + 1], tail[:-1], [goal]])
        blend_steps //= 2


def _blend_goal_change(
    spline: _Spline, fixed_index: int, change: Floats, limits: Limits
) -> _Spline:
    """Return `spline` with `change`, in counts, blended into the points after `fixed_index`.

    The blend is doubled in length, extending the spline, until it is within `limits`. Raises
    `UserError` if it grows too long, or `OutOfTravelError` if it leaves the travel.
    """
    blend_steps = max(len(spline.offsets) - 1 - fixed_index, 2)
    while fixed_index + blend_steps <= 4 * MAX_POINTS:
        added_rows = fixed_index + blend_steps + 1 - len(spline.offsets)
        offsets = np.pad(spline.offsets, ((0, added_rows), (0, 0)), "edge")
        blend = compute_smooth_step(np.arange(blend_steps + 1) / blend_steps)
        offsets[fixed_index:] += change * blend
        steered = replace(spline, offsets=offsets)
        if ((peaks := steered.compute_peak_rates()) <= _compute_rate_limits(limits)).all():
            _check_travel(steered, peaks, limits)
            return steered
        blend_steps *= 2
    raise UserError(
        "the new goal is too far away to steer to within the axes' limits.",
        hint="Stop the skill, and play it again with that goal.",
    )


def plan_spline_path(
    path: Path,
    tick: int,
    axes: Sequence[int],
    points: Floats,
    step_ticks: float,
    relative: bool,
    limits: Limits,
) -> SplinePath:
    """Plan a move from `path` at `tick` to the first of `points`, and then along their B-spline.

    Args:
        axes: The axis index of each column of `points`. Other axes come to rest.
        points: (rows, len(axes)) control points in counts.
        step_ticks: The time between points. It is increased if `limits` require that.
        relative: Whether to translate the spline to start where the axes come to rest.

    Raises:
        OutOfTravelError: The spline, or a stop from it, would leave the travel.
        UserError: The step would exceed `MAX_STEP_TICKS`.
    """
    origin, offsets = path.stop(tick, limits).end_counts, np.zeros((len(points), path.axes))
    relative_points = points - points[0]
    if relative:
        offsets[:, axes] = correct_endpoint(relative_points, np.rint(relative_points[-1]))
    else:
        start_counts = np.rint(np.clip(points[0], -(2.0**40), 2.0**40))
        offsets[:, axes] = correct_endpoint(relative_points, np.rint(points[-1]) - start_counts)
        origin[axes] = start_counts
    needed_ticks = max(step_ticks, compute_min_step(offsets, _compute_rate_limits(limits)), 1)
    while needed_ticks <= MAX_STEP_TICKS:
        spline = _Spline(origin, offsets, math.ceil(needed_ticks - 1e-9), tick)
        if ((peaks := spline.compute_peak_rates()) <= _compute_rate_limits(limits)).all():
            _check_travel(spline, peaks, limits)
            lead_in = path.move_to(tick, origin, limits)
            spline = replace(spline, first_tick=max(lead_in.end_tick, tick))
            return SplinePath(lead_in, tick, spline, limits)
        needed_ticks = 1.05 * spline.step_ticks  # Quantization pushed a peak over its limit.
    raise UserError(
        f"the skill would take too long: its step must be at most {MAX_STEP_TICKS} servo "
        f"ticks, got {needed_ticks:.0f}.",
        hint="Play it faster, or check its units.",
    )


def _compute_rate_limits(limits: Limits) -> Floats:
    """Return the (3, axes) rate limits in counts and ticks, less a margin for float rounding."""
    return np.asarray(limits.integers[:, :3].T * ((1 - 1e-12) / ONE_COUNT))


def _check_travel(spline: _Spline, peaks: Floats, limits: Limits) -> None:
    """Raise `OutOfTravelError` if `spline`, or a stop from it, would pass a travel limit.

    A stop just before a reversal ends slightly beyond the reversal. `peaks`, from
    `compute_peak_rates`, bounds that margin.
    """
    stop_margin_counts = (peaks[1] ** 3 / (6 * limits.jerk**2))[:, None]
    offsets = spline.quantize_offsets() * spline.grid_counts
    for sign, bounds in (-1, limits.integers[:, 3]), (1, limits.integers[:, 4]):
        positions = np.ascontiguousarray(sign * offsets.T)
        rises = positions - np.minimum.accumulate(positions, axis=1)
        falls = positions - np.minimum.accumulate(positions[:, ::-1], axis=1)[:, ::-1]
        margins = np.minimum(stop_margin_counts, np.minimum(rises, falls))
        max_offsets = (positions + margins).max(axis=1)
        reached = sign * spline.origin + max_offsets
        for axis in np.flatnonzero((reached > sign * bounds) & positions.any(axis=1)):
            raise OutOfTravelError(int(axis), sign * reached[axis])


@kernel
def _write_spline_tables(
    tables: Integers,
    old_tables: Integers,
    axes: Integers,
    tick: int,
    join_tick: int,
    jerks: Integers,
    step_ticks: int,
    end_counts: Integers,
    limits: Integers,
) -> None:
    """Write to `tables`, for each of `axes`, the old path from `tick` and then the spline.

    From `join_tick`, each of the axis's `jerks` (2^-48 counts) applies for `step_ticks`. The table
    then ends exactly on the axis's `end_counts`. `limits` is `Limits.integers`.
    """
    for axis in axes:
        table = tables[axis]
        segment_table.copy_remainder(table, old_tables[axis], tick)
        segment_table.append_segment(
            table, ZERO, join_tick - segment_table.get_end_state(table).tick
        )
        segment_table.truncate_table(table, segment_table.compute_state_at(table, join_tick))
        for jerk in jerks[axis]:
            segment_table.append_segment(table, jerk, step_ticks)
        table[0, segment_table.STOPPING_TICK] = segment_table.get_end_state(table).tick
        table[0, segment_table.MOVE_VMAX] = 0
        table[0, segment_table.AMAX] = limits[axis, 1]
        table[0, segment_table.JMAX] = limits[axis, 2]
        correct_residual(
            table, end_counts[axis], RateLimits(limits[axis, 0], limits[axis, 1], limits[axis, 2])
        )


@cache
def load_spline_kernels() -> None:
    """Plan a trivial spline once, so that numba loads its kernels before the control loop runs."""
    points, limits = np.array([[0.0], [1.0]]), Limits(1.0, 0.1, 0.01)
    plan_spline_path(Path.at_rest(0, [0]), 0, [0], points, 1, True, limits)
