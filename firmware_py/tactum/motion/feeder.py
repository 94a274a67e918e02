"""Streaming of a path's upcoming segments into the core's segment queues."""

from collections.abc import Sequence

import numpy as np

from tactum.arrays import Integers
from tactum.jit import jit
from tactum.motion.kernel import kernel
from tactum.motion.path import Path
from tactum.motion.segment_table import list_segments
from tactum.wire import frames, registers
from tactum.wire.boards import MAX_AXES
from tactum.wire.registers import ORDERS, QUEUE, QUEUE_SEGMENTS, SEGMENT_WORDS, Order
from tactum.wire.segments import MAX_SEGMENT_TICKS

# The segments per axis that fit in a frame, in addition to two block headers and the orders. An
# axis that receives external feedback receives no segments.
_AXIS_WORDS = frames.compute_max_move_words(MAX_AXES) // MAX_AXES
SEGMENTS_PER_FRAME = (_AXIS_WORDS - 2 - (Order.FEEDBACK - ORDERS.start)) // SEGMENT_WORDS
_RING_CAPACITY = QUEUE_SEGMENTS - 1  # A full ring would be indistinguishable from an empty one.
_QUEUE_START = QUEUE.start

# Columns of a ring, the int64 row that mirrors one queue: the axis's port, the number of queued
# segments that may not have started, the slot after the last segment, whether the segments extend
# to the end of the path, and from `_START_TICKS` on the start tick of each.
_PORT, _COUNT, _TAIL, _HAS_PATH_END, _START_TICKS = range(5)

_encode_segment = jit()(registers.encode_segment)
_encode_block_header = jit()(frames.encode_block_header)


class SegmentFeeder:
    """The host's mirror of the core's segment queues, which are empty when the core starts.

    Segments carry their start ticks, so overwriting the later ones truncates the current one
    without a discontinuity. Call `prepare_blocks` for each frame, and `commit_blocks` only if the
    core accepts the frame.

    Attributes:
        path: The path that the committed queues follow.
    """

    def __init__(self, path: Path, ports: Sequence[int], horizon_ticks: int) -> None:
        """Allocate the host's record of each axis's queue of motion segments in the FPGA core.

        Args:
            path: The initial motion path, which counts as committed. The queues start empty.
            ports: The core's port index for each axis.
            horizon_ticks: How many servo ticks past the current tick to fill the queues.
        """
        self.path = self._prepared_path = path
        self._horizon_ticks = horizon_ticks
        self._rings = np.zeros((len(ports), _START_TICKS + QUEUE_SEGMENTS), np.int64)
        self._rings[:, _PORT], self._rings[:, _HAS_PATH_END] = ports, True
        self._prepared_rings = self._rings.copy()
        self._words = np.zeros(MAX_AXES * _AXIS_WORDS, np.uint32)

    def prepare_blocks(self, path: Path, executed_tick: int, now_tick: int) -> tuple[bytes, int]:
        """Encode the segments that refill the queues, switching to `path` if every queue can.

        If a queue cannot switch yet, the blocks continue the current path.

        Args:
            executed_tick: The core is known to have executed every tick before this one.
            now_tick: The estimate of the core's current tick.

        Returns:
            The register blocks to send, and the tick before which they must arrive.
        """
        word_count, deadline_tick = _refill_queues(
            path.tables,
            self._rings,
            self._prepared_rings,
            self._words,
            path is not self.path,
            path.start_tick,
            executed_tick,
            now_tick,
            self._horizon_ticks,
        )
        if word_count < 0:
            return self.prepare_blocks(self.path, executed_tick, now_tick)
        self._prepared_path = path
        return self._words[:word_count].astype(">u4").tobytes(), deadline_tick

    def commit_blocks(self) -> None:
        """Adopt the path and queue state of the last `prepare_blocks`, which the core accepted."""
        self.path = self._prepared_path
        self._rings, self._prepared_rings = self._prepared_rings, self._rings


@jit()
def _refill_queues(
    tables: Integers,
    rings: Integers,
    new_rings: Integers,
    words: np.ndarray,
    is_new_path: bool,
    start_tick: int,
    executed_tick: int,
    now_tick: int,
    horizon_ticks: int,
) -> tuple[int, int]:
    """Encode the next segments of every axis into `words`, and update `new_rings` to match.

    Args:
        tables: The path's segment tables, (axes, rows, columns).
        rings: The committed mirror of the queues, one row per axis. Not modified.
        new_rings: Output. The mirror as it will be if the core accepts the words.
        words: Output. uint32 register blocks, at most one per axis.
        is_new_path: Whether the path replaces the queued segments from `start_tick` on.
        executed_tick: Segments that start before this tick have left the queues.
        horizon_ticks: How far past `now_tick` to fill the queues.

    Returns:
        The number of words, or -1 if a queue cannot switch to the new path yet; and the tick before
            which the words must arrive.
    """
    deadline_tick = start_tick if is_new_path else now_tick + horizon_ticks // 2
    horizon_tick, word_count = now_tick + horizon_ticks, 0
    segments = np.empty((2, SEGMENTS_PER_FRAME + 1), np.int64)
    for axis in range(len(rings)):
        ring = new_rings[axis]
        replaced_count = _copy_ring_range(
            rings[axis], ring, executed_tick, start_tick if is_new_path else 1 << 62
        )
        queued_count = ring[_COUNT]
        if is_new_path:
            # The queue must hold the old path up to `start_tick`, and have space for the new path.
            if (
                not (ring[_HAS_PATH_END] or replaced_count)
                or queued_count + SEGMENTS_PER_FRAME > _RING_CAPACITY
            ):
                return -1, 0
            resume_tick, first_index = start_tick, 0
        elif (
            ring[_HAS_PATH_END]
            or queued_count == 0
            or ring[_START_TICKS + queued_count - 1] > horizon_tick
        ):
            # If the queue is empty, there is no tick to resume from: the core reports an underrun.
            continue
        else:
            resume_tick, first_index = ring[_START_TICKS + queued_count - 1], 1

        cover_tick = max(horizon_tick, resume_tick)
        window_end_tick = cover_tick + MAX_SEGMENT_TICKS + 1
        segment_count = list_segments(tables[axis], resume_tick, window_end_tick, segments)
        if ring[_HAS_PATH_END] and queued_count + replaced_count == 0 and segment_count == 1:
            continue  # The axis is at rest on both the old path and the new one.
        # The core treats its last segment as the end, so send one that starts after the horizon.
        stop_index = first_index
        max_stop_index = min(
            segment_count, first_index + min(SEGMENTS_PER_FRAME, _RING_CAPACITY - queued_count)
        )
        while stop_index < max_stop_index and (
            stop_index == 0 or segments[0, stop_index - 1] <= cover_tick
        ):
            stop_index += 1
        ring[_HAS_PATH_END] = (
            stop_index == segment_count
            and segments[0, stop_index - 1] + MAX_SEGMENT_TICKS < window_end_tick
        )
        if stop_index > first_index:
            deadline_tick = min(deadline_tick, segments[0, first_index])
            word_count = _append_block(ring, segments[:, first_index:stop_index], words, word_count)
    return word_count, deadline_tick


@kernel
def _copy_ring_range(ring: Integers, new_ring: Integers, first_tick: int, stop_tick: int) -> int:
    """Copy the segments of `ring` that start in [`first_tick`, `stop_tick`) to `new_ring`.

    A ring is the host's record of one axis's circular segment queue in the FPGA core. The write
    index of `new_ring` is rewound over the segments that start later. Returns their number.
    """
    count = dropped_count = 0
    for index in range(ring[_COUNT]):
        start_tick = ring[_START_TICKS + index]
        if start_tick >= stop_tick:
            dropped_count += 1
        elif start_tick >= first_tick:
            new_ring[_START_TICKS + count] = start_tick
            count += 1
    new_ring[_COUNT], new_ring[_HAS_PATH_END] = count, ring[_HAS_PATH_END]
    new_ring[_TAIL] = (ring[_TAIL] - dropped_count) % QUEUE_SEGMENTS
    return dropped_count


@kernel
def _append_block(ring: Integers, segments: Integers, words: np.ndarray, word_count: int) -> int:
    """Record `segments` in `ring`, and encode them as one register write at `words[word_count:]`.

    `ring` is the host's record of one axis's circular segment queue in the FPGA core. `segments` is
    (2, n): start ticks, then jerks. Returns the new word count.
    """
    segment_count = segments.shape[1]
    offset = _QUEUE_START + SEGMENT_WORDS * ring[_TAIL]
    words[word_count] = _encode_block_header(ring[_PORT], offset, SEGMENT_WORDS * segment_count)
    for index in range(segment_count):
        word_index = word_count + 1 + SEGMENT_WORDS * index
        words[word_index], words[word_index + 1] = _encode_segment(
            segments[0, index], segments[1, index]
        )
        ring[_START_TICKS + ring[_COUNT] + index] = segments[0, index]
    ring[_COUNT] += segment_count
    ring[_TAIL] = (ring[_TAIL] + segment_count) % QUEUE_SEGMENTS
    return word_count + 1 + SEGMENT_WORDS * int(segment_count)
