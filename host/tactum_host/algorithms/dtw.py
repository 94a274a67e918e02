"""Dynamic time warping (DTW) of multichannel sequences.

This is the standard, dependent form: all channels share one warp, a cell's cost is the squared
Euclidean distance between two samples, and the distance is the square root of the minimum path
cost. The cost matrix has a row per sample of the first sequence, and a column per sample of the
second. `band` is the Sakoe-Chiba radius in samples, in addition to the difference in length.

Cells on an anti-diagonal are independent, so each diagonal is one vectorized loop. Short sequences
have short diagonals, so several pairs can be interleaved in that loop, one per lane.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.jit import jit

MAX_CELLS = 10**11  # For one distance. It takes about a minute.
MAX_PATH_CELLS = 10**9  # A path stores one byte per cell.
_DIAGONAL_CELLS = 256  # Long enough to fill the vectors, and short enough for the L1 cache.
_PADDING = 8  # Loop counts are rounded up to a multiple of this, since a scalar tail is slower.
_MAX_SCALAR_CELLS = 1500  # Up to this size, interleaving costs more than vectorization saves.
_STEP_BOTH, _STEP_FIRST, _STEP_SECOND = 0, 1, 2  # Which sequence a step advances.
_MAX_MAGNITUDE = 1e100  # Prevents a sum of squares from overflowing.
_NO_STEPS = np.empty(0, np.uint8)
_FASTMATH_FLAGS = {"nnan", "nsz", "contract"}  # No "ninf": the boundary cells are infinite.


class Alignment(NamedTuple):
    """A DTW distance and its warping path.

    Attributes:
        path: (steps, 2) sample indices into the two sequences, from (0, 0) to their last samples.
    """

    distance: float
    path: NDArray[np.intp]


@jit(inline="always")
def _find_diagonal_rows(diagonal: int, rows: int, columns: int, band: int) -> tuple[int, int]:
    """Return the first row and the number of cells of anti-diagonal `diagonal` within `band`.

    The matrix has shape (rows, columns), and a cell is on the diagonal with index row + column.
    """
    low = max(0, diagonal - columns + 1, (diagonal - band - max(0, columns - rows) + 1) // 2)
    high = min(rows - 1, diagonal, (diagonal + band + max(0, rows - columns)) // 2)
    return low, high - low + 1


@jit(fastmath=_FASTMATH_FLAGS, nogil=True)
def _sweep_diagonals(
    first: Floats, second_reversed: Floats, lane_count: int, band: int, steps: NDArray[np.uint8]
) -> Floats:
    """Return the (lane_count,) DTW distances of interleaved pairs of sequences.

    Only the last three diagonals of cumulative costs are stored. Indices are unsigned, because
    numba's check for negative indices would prevent vectorization.

    Args:
        first: The first sequence of each pair, from `_interleave_sequences`.
        second_reversed: The second sequence of each pair, reversed in time and then interleaved.
        steps: Unless empty, receives the step into each cell, diagonal by diagonal. It needs
            _PADDING extra elements.
    """
    channels, unsigned = len(first), np.uint64
    rows = (first.shape[1] - _PADDING) // lane_count
    columns = (second_reversed.shape[1] - _PADDING) // lane_count
    # One diagonal, with an infinite boundary cell at each end.
    stride = (min(rows, columns) + 2) * lane_count + _PADDING
    sums = np.full(3 * stride, np.inf)
    costs = np.empty(stride)
    older, old, new = 0, stride, 2 * stride
    older_low = old_low = step_count = 0
    sums[:lane_count] = 0.0
    for diagonal in range(rows + columns - 1):
        low, cell_count = _find_diagonal_rows(diagonal, rows, columns, band)
        count = unsigned((cell_count * lane_count + _PADDING - 1) // _PADDING * _PADDING)
        first_start = unsigned(low * lane_count)
        second_start = unsigned((columns - 1 - diagonal + low) * lane_count)
        # Three channels per pass, to store each cost less often.
        for c in range(0, channels - 2, 3):
            for k in range(count):
                x = first[c, first_start + k] - second_reversed[c, second_start + k]
                y = first[c + 1, first_start + k] - second_reversed[c + 1, second_start + k]
                z = first[c + 2, first_start + k] - second_reversed[c + 2, second_start + k]
                costs[k] = (costs[k] if c else 0.0) + x * x + y * y + z * z
        for c in range(channels - channels % 3, channels):
            for k in range(count):
                x = first[c, first_start + k] - second_reversed[c, second_start + k]
                costs[k] = (costs[k] if c else 0.0) + x * x
        corner = unsigned(older + (low - older_low) * lane_count)
        above = unsigned(old + (low - old_low) * lane_count)
        left, current = above + unsigned(lane_count), unsigned(new + lane_count)
        for k in range(count):
            sums[current + k] = costs[k] + min(sums[corner + k], sums[above + k], sums[left + k])
        if len(steps):
            start = unsigned(step_count)
            for k in range(count):
                from_corner = sums[corner + k]
                from_above = sums[above + k]
                from_left = sums[left + k]
                side_step = _STEP_FIRST if from_above <= from_left else _STEP_SECOND
                steps[start + k] = (
                    _STEP_BOTH if from_corner <= min(from_above, from_left) else side_step
                )
            step_count += cell_count * lane_count
        for k in range(unsigned(lane_count)):
            sums[unsigned(new) + k] = sums[current + unsigned(cell_count * lane_count) + k] = np.inf
        older, old, new = old, new, older
        older_low, old_low = old_low, low
    return np.sqrt(sums[old + lane_count : old + 2 * lane_count])


@jit()
def _count_cells(rows: int, columns: int, band: int) -> int:
    """Return the number of cells of a (rows, columns) matrix that are within `band`."""
    cells = 0
    for diagonal in range(rows + columns - 1):
        cells += _find_diagonal_rows(diagonal, rows, columns, band)[1]
    return cells


@jit()
def _backtrack_path(
    steps: NDArray[np.uint8], rows: int, columns: int, band: int
) -> NDArray[np.intp]:
    """Return the (length, 2) index pairs of the optimal warping path, traced back through `steps`.

    `steps` holds the move into each cell within `band` of one (rows, columns) cost matrix, ordered
    by anti-diagonal.
    """
    path = np.empty((rows + columns - 1, 2), np.intp)
    row = rows - 1
    column = columns - 1
    path_start = len(path)
    diagonal_start = len(steps) - _PADDING
    for diagonal in range(rows + columns - 2, -1, -1):
        low, cell_count = _find_diagonal_rows(diagonal, rows, columns, band)
        diagonal_start -= cell_count
        if row + column == diagonal:
            path_start -= 1
            path[path_start, 0], path[path_start, 1] = row, column
            step = steps[diagonal_start + row - low]
            row, column = row - (step != _STEP_SECOND), column - (step != _STEP_FIRST)
    return path[path_start:]


@jit()
def _interleave_sequences(sequences: Floats) -> Floats:
    """Interleave `sequences` sample by sample, so that one vectorized loop processes them all.

    (lanes, samples, channels), with one sequence per lane, becomes (channels, samples * lanes +
    _PADDING). Raises `UserError` if a value is NaN or at least _MAX_MAGNITUDE in magnitude.
    """
    lanes, samples, channels = sequences.shape
    interleaved = np.zeros((channels, samples * lanes + _PADDING))
    is_valid = True
    for channel in range(channels):
        for sample in range(samples):
            for lane in range(lanes):
                value = sequences[lane, sample, channel]
                interleaved[channel, sample * lanes + lane] = value
                is_valid &= abs(value) < _MAX_MAGNITUDE
    if not is_valid:
        # numba cannot raise with keyword arguments, so the hint is positional.
        raise UserError(
            "a sequence has a value that is not finite, or is 1e100 or more in magnitude.",
            "Interpolate or remove those samples.",
        )
    return interleaved


@jit(nogil=True)
def _compute_pair_distance(
    first: Floats, second: Floats, band: int, steps: NDArray[np.uint8]
) -> float:
    """Return the DTW distance of two (samples, channels) arrays, and fill `steps` if not empty."""
    interleaved = _interleave_sequences(first[None]), _interleave_sequences(second[None, ::-1])
    return float(_sweep_diagonals(*interleaved, 1, band, steps)[0])


@jit(fastmath=_FASTMATH_FLAGS)
def _compute_scalar_distance(first: Floats, second: Floats) -> float:
    """Return the DTW distance of two (samples, channels) arrays, row by row and with no band.

    Costs are summed in the same order as in `_sweep_diagonals`, so that both round identically.
    """
    channels, sums = first.shape[1], np.full(len(second), np.inf)
    for row in range(len(first)):
        first_sample, corner, left = first[row], np.inf if row else 0.0, np.inf
        for column in range(len(second)):
            second_sample, cost = second[column], 0.0
            for c in range(0, channels - 2, 3):
                x = first_sample[c] - second_sample[c]
                y = first_sample[c + 1] - second_sample[c + 1]
                z = first_sample[c + 2] - second_sample[c + 2]
                cost = (cost if c else 0.0) + x * x + y * y + z * z
            for c in range(channels - channels % 3, channels):
                x = first_sample[c] - second_sample[c]
                cost = (cost if c else 0.0) + x * x
            above = sums[column]
            sums[column] = left = cost + min(corner, above, left)
            corner = above
    return float(np.sqrt(sums[-1]))


@jit()
def _try_scalar_distance(first: Floats, second: Floats) -> float:
    """Return the DTW distance of two short sequences without vectorization, or -1 if unsupported.

    Both must be finite (samples, channels) arrays with the same number of channels, at least two,
    and their cost matrix must have 1 to _MAX_SCALAR_CELLS cells.
    """
    # With one channel, the square would be fused into the path's sum, and round differently.
    if not (
        0 < len(first) * len(second) <= _MAX_SCALAR_CELLS and 1 < first.shape[1] == second.shape[1]
    ):
        return -1.0
    is_valid = True
    for values in first, second:
        for value in values.flat:
            is_valid &= bool(abs(value) < _MAX_MAGNITUDE)
    return _compute_scalar_distance(first, second) if is_valid else -1.0


def _convert_to_sequence(values: ArrayLike) -> Floats:
    """Return `values` as a contiguous (samples, channels) array, with one channel if it is 1-D.

    Raises `UserError` if it is empty or has more than two dimensions.
    """
    sequence = np.ascontiguousarray(values, dtype=np.float64)
    sequence = sequence[:, None] if sequence.ndim == 1 else sequence
    if sequence.ndim != 2 or not sequence.size:
        raise UserError(
            f"a sequence must have shape (samples, channels) or (samples,), got {sequence.shape}.",
            hint="Give at least one sample and one channel.",
        )
    return sequence


def _resolve_band(first: Floats, second: Floats, band: int | None, max_cells: int) -> int:
    """Return `band` limited to the sum of the two lengths, or that sum if `band` is None.

    Raises `UserError` if the channel counts differ, `band` is negative, or the band has more than
    `max_cells` cells.
    """
    if first.shape[-1] != second.shape[-1]:
        raise UserError(
            f"cannot warp {first.shape[-1]} channels onto {second.shape[-1]}.",
            hint="Give both sequences the same channels.",
        )
    if band is not None and band < 0:
        raise UserError(f"band must be at least 0 samples, or None for no band, got {band}.")
    rows, columns = len(first), len(second)
    band = rows + columns if band is None else min(int(band), rows + columns)
    if rows * columns > max_cells and _count_cells(rows, columns, band) > max_cells:
        raise UserError(
            f"warping {rows:,} samples onto {columns:,} takes over {max_cells:,} cells.",
            hint="Resample them to a lower rate, or give a narrower band.",
        )
    return band


def dtw_distance(first: ArrayLike, second: ArrayLike, band: int | None = None) -> float:
    """Return the DTW distance between two sequences of shape (samples, channels) or (samples,).

    `band` is the maximum warp in samples beyond the difference in length, or None for no limit.

    Raises:
        UserError: If a sequence is empty or not finite, the channel counts differ, `band` is
            negative, or the band has more than MAX_CELLS cells.
    """
    a, b = np.ascontiguousarray(first, float), np.ascontiguousarray(second, float)
    if band is None and a.ndim == b.ndim == 2 and (distance := _try_scalar_distance(a, b)) >= 0:
        return distance
    a, b = _convert_to_sequence(a), _convert_to_sequence(b)
    band = _resolve_band(a, b, band, MAX_CELLS)
    return _compute_pair_distance(a, b, band, _NO_STEPS)


def dtw_align(first: ArrayLike, second: ArrayLike, band: int | None = None) -> Alignment:
    """Return the dynamic time warping distance of two sequences, and the matched index pairs.

    The cost matrix may have up to MAX_PATH_CELLS cells within `band`, the maximum warp in samples
    beyond the difference in length. Of steps with equal cost, the path takes the diagonal one.
    """
    a, b = _convert_to_sequence(first), _convert_to_sequence(second)
    band = _resolve_band(a, b, band, MAX_PATH_CELLS)
    steps = np.empty(_count_cells(len(a), len(b), band) + _PADDING, np.uint8)
    distance = _compute_pair_distance(a, b, band, steps)
    return Alignment(distance, _backtrack_path(steps, len(a), len(b), band))


def _group_by_shape(sequences: Sequence[ArrayLike] | Floats) -> list[tuple[list[int], Floats]]:
    """Return, for each distinct shape, the indices of its `sequences` and their stacked array."""
    arrays = list(map(_convert_to_sequence, sequences))
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, sequence in enumerate(arrays):
        groups.setdefault(sequence.shape, []).append(index)
    return [(group, np.stack([arrays[index] for index in group])) for group in groups.values()]


@jit(nogil=True)
def _compute_distance_matrix(firsts: Floats, seconds: Floats, band: int) -> Floats:
    """Return the (len(firsts), len(seconds)) DTW distances between two stacks of sequences.

    Both have shape (sequences, samples, channels). Each lane holds a different one of `seconds`.
    """
    rows, columns = firsts.shape[1], seconds.shape[1]
    distances = np.empty((len(firsts), len(seconds)))
    max_lanes = max(1, _DIAGONAL_CELLS // min(rows, columns, band + 1))
    for start in range(0, len(seconds), max_lanes):
        lane_count = min(max_lanes, len(seconds) - start)
        second = _interleave_sequences(seconds[start : start + lane_count, ::-1])
        for index in range(len(firsts)):
            first = _interleave_sequences(
                np.broadcast_to(firsts[index], (lane_count, rows, firsts.shape[2]))
            )
            lane_distances = _sweep_diagonals(
                first, second, lane_count, band, np.empty(0, np.uint8)
            )
            for lane in range(lane_count):
                distances[index, start + lane] = lane_distances[lane]
    return distances


def dtw_distances(
    firsts: Sequence[ArrayLike] | Floats,
    seconds: Sequence[ArrayLike] | Floats,
    band: int | None = None,
) -> Floats:
    """Return the dynamic time warping distance of every pair, as (len(firsts), len(seconds)).

    The sequences may differ in length.
    """
    distances = np.empty((len(firsts), len(seconds)))
    second_groups = _group_by_shape(seconds)
    for rows, first_stack in _group_by_shape(firsts):
        for columns, second_stack in second_groups:
            resolved_band = _resolve_band(first_stack[0], second_stack[0], band, MAX_CELLS)
            distances[np.ix_(rows, columns)] = _compute_distance_matrix(
                first_stack, second_stack, resolved_band
            )
    return distances
