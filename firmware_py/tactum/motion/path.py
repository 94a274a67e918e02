"""The host's bit-exact model of the core's set-point integrators, in counts and servo ticks."""

from functools import cache
from operator import index

import numpy as np
from numpy.typing import ArrayLike

from tactum.arrays import Floats, Integers
from tactum.errors import UserError
from tactum.motion import segment_table
from tactum.motion.axes import check_axis_values, stack_axis_values
from tactum.motion.integrator import SetPoint
from tactum.motion.limits import ONE_COUNT, Limits
from tactum.motion.replan import ACCEPTED, plan_follow, plan_move_to
from tactum.wire.segments import MAX_COUNTS

__all__ = ["Limits", "Path"]


_INTEGER, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_INFINITE_TICK = 1 << 62
_MAX_HOLD_TICKS = 1 << 48
_INITIAL_SEGMENT_CAPACITY = 32


class Path:
    """The immutable set-point trajectory of all axes from `start_tick` on.

    Every path ends at rest on whole counts. `move_to`, `follow` and `stop` return a new path that
    starts at `tick` with exactly this path's state at that tick. A tick before `start_tick` raises
    `ValueError`.
    """

    __slots__ = ("_start_tick", "_tables")

    def __init__(self, start_tick: int, tables: Integers) -> None:
        """Wrap the segment tables of a motion path, without copying or validating them.

        Args:
            start_tick: The first servo tick at which the motion path is defined.
            tables: One int64 table per axis, in the layout of `tactum.motion.segment_table`.
        """
        self._start_tick = start_tick
        self._tables = tables

    @classmethod
    def at_rest(cls, tick: int, counts: ArrayLike) -> "Path":
        """Return a path that starts at `tick`, with each axis at rest at its entry of `counts`.

        The first call loads or compiles the planner's kernels, so that no later call blocks on
        that.
        """
        _load_kernels()
        return _build_stationary_path(index(tick), counts)

    @property
    def axes(self) -> int:
        """The number of axes."""
        return len(self._tables)

    @property
    def tables(self) -> Integers:
        """(axes, rows, columns): each axis's constant-jerk segments, for numba kernels to read.

        After a header row, each row holds a segment's start tick, exact start state and jerk. See
        `segment_table`.
        """
        return self._tables

    @property
    def start_tick(self) -> int:
        """The first tick for which the path is defined."""
        return self._start_tick

    @property
    def end_tick(self) -> int:
        """The first tick from which every axis is at rest."""
        return int(self._get_end_values(segment_table.TICK).max())

    @property
    def end_counts(self) -> Integers:
        """(axes,): the final positions, in whole counts."""
        return self._get_end_values(segment_table.COUNTS)

    def move_to(self, tick: int, targets: ArrayLike, limits: Limits) -> "Path":
        """Plan a move to the whole counts nearest `targets`, with all axes finishing together.

        From rest the move is a straight line. A target outside the travel limits raises
        `UserError`, unless the axis is already outside them and the target is no further out.
        """
        tick, target_counts, tables = self._prepare_plan_arguments(tick, targets, limits)
        axis = plan_move_to(tables, self._tables, tick, target_counts, limits.integers)
        if axis != ACCEPTED:
            low, high = limits.integers[axis, -2:]
            check_axis_values(
                "the target",
                target_counts,
                np.arange(self.axes) != axis,
                f"from {low} to {high} counts",
            )
        return Path(tick, tables)

    def follow(self, tick: int, velocities: ArrayLike, hold_ticks: int, limits: Limits) -> "Path":
        """Plan a change to `velocities`, clamped to `limits`, and a stop after `hold_ticks`.

        `velocities` is in counts per tick. An axis stops earlier where that is needed to rest on a
        travel limit. An axis outside its travel moves only inward.
        """
        tick, target_velocities, tables = self._prepare_plan_arguments(tick, velocities, limits)
        if not 0 <= hold_ticks <= _MAX_HOLD_TICKS:
            raise UserError(f"hold_ticks must be from 0 to {_MAX_HOLD_TICKS}, got {hold_ticks}.")
        axis = plan_follow(
            tables, self._tables, tick, target_velocities, index(hold_ticks), limits.integers
        )
        if axis != ACCEPTED:
            check_axis_values(
                "the velocity", target_velocities, ~np.isnan(target_velocities), "a number"
            )
        return Path(tick, tables)

    def stop(self, tick: int, limits: Limits) -> "Path":
        """Plan the minimum-time stop of each axis on a whole count."""
        return self.follow(tick, np.zeros(self.axes), 0, limits)

    def segments(
        self, axis: int, start_tick: int | None = None, stop_tick: int | None = None
    ) -> tuple[Integers, Integers]:
        """Return the start ticks and jerks, in 2^-48 counts, of the segments of `axis`.

        The path's last segment is the final rest, with zero jerk. `start_tick` and `stop_tick`
        select a window: its first segment starts at `start_tick`, and segments that start at or
        after `stop_tick` are omitted.
        """
        start = self._start_tick if start_tick is None else self._check_tick(start_tick)
        stop = _INFINITE_TICK if stop_tick is None else index(stop_tick)
        segments = np.empty((2, _INITIAL_SEGMENT_CAPACITY), np.int64)
        count = segment_table.list_segments(self._tables[axis], start, stop, segments)
        if count > _INITIAL_SEGMENT_CAPACITY:
            segments = np.empty((2, count), np.int64)
            segment_table.list_segments(self._tables[axis], start, stop, segments)
        return segments[0, :count], segments[1, :count]

    def state_at(self, tick: int) -> tuple[Floats, Floats, Floats]:
        """Return each axis's position, velocity and acceleration before `tick` executes."""
        states = np.empty((3, self.axes))
        segment_table.sample_tables(self._tables, self._check_tick(tick), states)
        return states[0], states[1], states[2]

    def exact_state_at(self, tick: int, axis: int) -> SetPoint:
        """Return the state of `axis` before `tick` executes, in the core's fixed-point integers."""
        state = segment_table.compute_state_at(self._tables[axis], self._check_tick(tick))
        position = state.counts * ONE_COUNT + state.fraction
        return SetPoint(position, state.velocity, state.acceleration)

    def _get_end_values(self, column: int) -> Integers:
        """Return `column` of the last row in use of each axis's segment table."""
        last_rows = self._tables[:, 0, segment_table.LAST_ROW]
        return np.asarray(self._tables[np.arange(self.axes), last_rows, column])

    def _check_tick(self, tick: int) -> int:
        """Return `tick` as an int, or raise `ValueError` if it is before `start_tick`."""
        if tick < self._start_tick:
            raise ValueError(f"tick {tick} is before the path's start at {self._start_tick}")
        return index(tick)

    def _prepare_plan_arguments(
        self, tick: int, values: ArrayLike, limits: Limits
    ) -> tuple[int, Floats, Integers]:
        """Return the validated `tick`, `values` as a float array, and uninitialized new tables.

        Raises `UserError` unless `values` and `limits` have one entry per axis.
        """
        array, shape = np.asarray(values, _FLOAT), self._tables.shape
        if not array.flags.carray:
            array = array.copy()  # A strided or read-only array would make numba compile again.
        if array.ndim != 1 or not len(array) == len(limits.integers) == shape[0]:
            raise UserError(
                f"the path has {shape[0]} axes, but got {values!r} and limits for "
                f"{len(limits.integers)}.",
                hint="Give a list with one value per axis, and limits to match.",
            )
        return (
            self._check_tick(tick),
            array,
            np.empty((shape[0], segment_table.ROW_COUNT, segment_table.COLUMN_COUNT), _INTEGER),
        )


def _build_stationary_path(tick: int, counts: ArrayLike) -> Path:
    """Return a path at rest at `counts` from `tick` on, without loading the kernels."""
    (row,) = stack_axis_values(["counts"], [counts])
    is_valid = (np.abs(row) <= MAX_COUNTS) & (row == np.rint(row))
    check_axis_values(
        "the position", row, is_valid, f"a whole count from -{MAX_COUNTS} to {MAX_COUNTS}"
    )
    tables = np.zeros((len(row), segment_table.ROW_COUNT, segment_table.COLUMN_COUNT), np.int64)
    tables[:, 0, segment_table.LAST_ROW] = 1
    tables[:, 0, segment_table.TRANSITION_END_TICK] = tables[:, 1, segment_table.TICK] = tick
    tables[:, 1, segment_table.COUNTS] = row
    return Path(tick, tables)


@cache
def _load_kernels() -> None:
    """Call each planning and sampling kernel once, so that numba loads or compiles it."""
    limits = Limits(1.0, 0.1, 0.01)
    path = _build_stationary_path(0, [0]).move_to(0, [1], limits).stop(1, limits)
    path.segments(0)
    path.state_at(1)
