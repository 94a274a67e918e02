"""One axis of a path as an int64 table: a row per segment, with the exact state at its start.

A `table` is (rows, `COLUMN_COUNT`), and a path's `tables` stacks one per axis. Row 0 is the header.
The segments start at row 1, with the columns `TICK` to `JERK`. The last row in use is the open end,
which has zero jerk and lasts indefinitely.

A position needs 80 bits, so it is split into whole counts and a fraction. The fraction, velocity,
acceleration and jerk are in 2^-48 counts and servo ticks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Integers
from tactum.motion.kernel import inlined, kernel
from tactum.motion.limits import ONE_COUNT
from tactum.motion.tick_profile import (
    ONE,
    PIECE_COUNT,
    ZERO,
    JerkPieces,
    advance_rates,
    compute_sixfold_mean_velocity,
    estimate_distance,
)
from tactum.wire.segments import MAX_SEGMENT_TICKS

# At most 8 segments brake under the previous limits, 9 follow a velocity, 12 approach a count and 8
# stop. The residual correction takes 3 for every 6 or more bits.
ROW_COUNT = 72
COLUMN_COUNT = 11
TICK, COUNTS, FRACTION, VELOCITY, ACCELERATION, JERK = range(6)

# Header fields, in row 0. From STOPPING_TICK on, the table is the minimum-time stop onto its last
# count. MOVE_VMAX is zero unless the table was planned as a move.
LAST_ROW, STOPPING_TICK, MOVE_VMAX, AMAX, JMAX = range(5)
# Until TRANSITION_END_TICK the axis brakes under the limits of an earlier path.
TRANSITION_END_TICK, PREVIOUS_AMAX, PREVIOUS_JMAX = range(5, 8)
# Scratch header fields, used during planning. GAP and SPEED hold float64 bit patterns.
TARGET, GAP, SPEED = range(8, COLUMN_COUNT)

_INVERSE_OF_3 = np.uint64(0xAAAA_AAAA_AAAA_AAAB)  # modulo 2^64


class TickState(NamedTuple):
    """The exact state of one axis before `tick` executes.

    The position is `counts` + `fraction` * 2^-48, with `fraction` in [0, 2^48).
    """

    tick: int
    counts: int
    fraction: int
    velocity: int
    acceleration: int


@inlined
def advance_state(state: TickState, jerk: int, ticks: int) -> TickState:
    """Return the exact state after `ticks` of constant `jerk`.

    Arithmetic modulo 2^64 gives the fraction, and floats are precise enough for the whole counts.
    """
    v, a = state.velocity, state.acceleration
    sixfold_velocity = compute_sixfold_mean_velocity(v, a, jerk, ticks)
    sixfold_distance = np.uint64(ticks) * np.uint64(sixfold_velocity)
    wrapped_distance = (sixfold_distance >> np.uint64(1)) * _INVERSE_OF_3
    wrapped_position = wrapped_distance + np.uint64(state.fraction)
    fraction = int(np.int64(wrapped_position & np.uint64(ONE_COUNT - 1)))
    distance = estimate_distance(v, a, jerk, ticks)
    whole_counts = (distance + (state.fraction - fraction)) * (1 / ONE_COUNT)
    v, a = advance_rates(v, a, jerk, ticks)
    return TickState(state.tick + ticks, state.counts + int(np.rint(whole_counts)), fraction, v, a)


@inlined
def compute_distance_to(state: TickState, counts: int) -> float:
    """Return the whole-count position `counts` minus that of `state`, in 2^-48 counts."""
    return float(counts - state.counts) * ONE_COUNT - state.fraction


@inlined
def _read_row(table: Integers, row: int) -> TickState:
    """Return the tick, position, velocity and acceleration at the start of the segment in `row`."""
    return TickState(
        table[row, TICK],
        table[row, COUNTS],
        table[row, FRACTION],
        table[row, VELOCITY],
        table[row, ACCELERATION],
    )


@inlined
def _write_row(table: Integers, row: int, state: TickState, jerk: int) -> None:
    """Write a segment's start `state` and `jerk` to `row`."""
    table[row, TICK], table[row, COUNTS], table[row, FRACTION] = state[:3]
    table[row, VELOCITY], table[row, ACCELERATION] = state[3:]
    table[row, JERK] = jerk


@inlined
def _write_end_row(table: Integers, row: int, state: TickState) -> None:
    """Make `row` the last row of the segment `table`: zero jerk from `state` on, indefinitely."""
    table[0, LAST_ROW] = row
    _write_row(table, row, state, ZERO)


@inlined
def _find_row(table: Integers, tick: int) -> int:
    """Return the last row that starts at or before `tick`, or row 1 if there is none."""
    row, stride = 1, 64
    while row + stride < table[0, LAST_ROW] and table[row + stride, TICK] <= tick:
        row += stride  # A skill has thousands of rows.
    while row < table[0, LAST_ROW] and table[row + 1, TICK] <= tick:
        row += 1
    return row


@inlined
def get_end_state(table: Integers) -> TickState:
    """Return the tick, position, velocity and acceleration after the last segment of `table`."""
    return _read_row(table, table[0, LAST_ROW])


@inlined
def compute_state_at(table: Integers, tick: int) -> TickState:
    """Return an axis's exact position, velocity and acceleration before `tick` executes.

    `table` lists the axis's constant-jerk segments. Past the last one, the jerk is zero.
    """
    row = _find_row(table, tick)
    return advance_state(_read_row(table, row), table[row, JERK], tick - table[row, TICK])


@inlined
def start_table(table: Integers, state: TickState) -> None:
    """Empty an axis's `table` of constant-jerk segments, so that the next one starts at `state`."""
    _write_end_row(table, ONE, state)


@kernel
def truncate_table(table: Integers, state: TickState) -> None:
    """Cut an axis's `table` of constant-jerk segments at `state`, which must lie on its
    trajectory.
    """
    row = _find_row(table, state.tick)
    _write_end_row(table, row + (table[row, TICK] < state.tick), state)


@inlined
def _append_row(
    table: Integers, row: int, state: TickState, jerk: int, ticks: int
) -> tuple[int, TickState]:
    """Append `ticks` of `jerk` to the segment `table`, whose last row is `row`, at `state`.

    A previous segment with the same jerk is extended instead. Returns the new last row and its
    state, which the caller must store with `_write_end_row`. Raises `OverflowError` if the table is
    full.
    """
    if ticks <= 0:
        return row, state
    if row == 1 or table[row - 1, JERK] != jerk:
        if row + 1 == len(table):
            raise OverflowError("the path needs more segments than its segment table has rows")
        _write_row(table, row, state, jerk)
        row += 1
    return row, advance_state(state, jerk, ticks)


@kernel
def append_segment(table: Integers, jerk: int, ticks: int) -> None:
    """Extend `table` by `ticks` of constant `jerk`. Does nothing unless `ticks` is positive."""
    row, state = _append_row(table, table[0, LAST_ROW], get_end_state(table), jerk, ticks)
    _write_end_row(table, row, state)


@kernel
def append_pieces(table: Integers, pieces: JerkPieces, ticks: int) -> None:
    """Append the first `ticks` of the constant-jerk `pieces` to an axis's segment `table`.

    Any ticks beyond the end of `pieces` have zero jerk.
    """
    row, state = table[0, LAST_ROW], get_end_state(table)
    for piece in range(PIECE_COUNT):
        length = min(pieces.ticks[piece], ticks)
        row, state = _append_row(table, row, state, pieces.jerks[piece], length)
        ticks -= length
    row, state = _append_row(table, row, state, ZERO, ticks)
    _write_end_row(table, row, state)


@kernel
def copy_remainder(table: Integers, old_table: Integers, tick: int) -> None:
    """Overwrite `table` with the header of `old_table` and its segments from `tick` on."""
    first_row = _find_row(old_table, tick)
    start_table(table, compute_state_at(old_table, tick))
    table[1, JERK] = old_table[first_row, JERK]
    for column in range(TARGET):
        table[0, column] = old_table[0, column]
    table[0, LAST_ROW] -= first_row - 1
    for row in range(2, table[0, LAST_ROW] + 1):
        for column in range(JERK + 1):
            table[row, column] = old_table[row + first_row - 1, column]


@kernel
def list_segments(table: Integers, start_tick: int, stop_tick: int, segments: Integers) -> int:
    """Write the segments active in [`start_tick`, `stop_tick`) to `segments`; return their count.

    `segments` is (2, capacity): start ticks, then jerks. The first starts at `start_tick`, and one
    longer than `MAX_SEGMENT_TICKS` is split. Segments beyond the capacity are counted but not
    written.
    """
    row, tick, count = _find_row(table, start_tick), start_tick, 0
    while tick < stop_tick:
        if count < segments.shape[1]:
            segments[0, count], segments[1, count] = tick, table[row, JERK]
        count += 1
        if row == table[0, LAST_ROW]:
            break
        tick += MAX_SEGMENT_TICKS - (tick - table[row, TICK]) % MAX_SEGMENT_TICKS
        if tick >= table[row + 1, TICK]:
            row += 1
            tick = table[row, TICK]
    return count


@kernel
def sample_tables(tables: Integers, tick: int, states: NDArray[np.float64]) -> None:
    """Write the position, velocity and acceleration at `tick` to `states`, (3, axes), in counts."""
    for axis in range(len(tables)):
        state = compute_state_at(tables[axis], tick)
        states[0, axis] = state.counts + state.fraction / ONE_COUNT
        states[1, axis] = state.velocity / ONE_COUNT
        states[2, axis] = state.acceleration / ONE_COUNT
