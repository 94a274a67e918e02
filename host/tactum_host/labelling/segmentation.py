"""Change-point segmentation of a recording by mean and variance, and clustering of the segments.

A segment is modelled as an independent Gaussian on each channel. Starting from short blocks, the
two adjacent segments that lose the least log-likelihood by sharing a model are merged repeatedly.
The same loss then clusters the segments, adjacent or not, into gestures.

A segment's statistics have shape (3, channels): the count, sum and sum of squares of its
standardized readings.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.recording import Recording
from tactum.recording.times import compute_median_step

MAX_SEGMENTS = 1000
_MAX_BLOCKS = 20_000
_BLOCKS_PER_MIN_SEGMENT = 4
# Fraction of a channel's total variance, so that all low-variance segments get the same model.
_VARIANCE_FLOOR = 0.03
_MIN_CUT_GAIN_NATS = 1.5  # Per channel, and per sample of a minimum-length segment.
_MAX_CLUSTER_LOSS_NATS = 0.1  # Per channel and sample, for two segments to be one gesture.


def _compute_cumulative_statistics(recording: Recording) -> Floats:
    """Return the running count, sum and sum of squares of the standardized `recording`.

    The shape is (samples + 1, 3, channels), with one entry per prefix. Constant channels are
    dropped, and missing readings contribute nothing.
    """
    values = np.ma.masked_invalid(recording.samples)
    is_varying = np.ma.filled(values.max(axis=0) > values.min(axis=0), False)
    values = values[:, is_varying] if is_varying.any() else np.ma.zeros((len(values), 1))
    standardized = np.ma.filled((values - values.mean(axis=0)) / values.std(axis=0), 0.0)
    sums = np.zeros((len(standardized) + 1, 3, standardized.shape[1]))
    sums[1:, 0] = ~np.ma.getmaskarray(values)
    sums[1:, 1] = standardized
    sums[1:, 2] = standardized**2
    return np.cumsum(sums, axis=0, out=sums)


def _compute_cost(statistics: Floats) -> Floats:
    """Return each segment's negative log-likelihood under its own Gaussian, averaged over channels.

    `statistics` is (..., 3, channels): the count, sum and sum of squares of the readings. Terms
    that cancel when merged and separate segments are compared are omitted.
    """
    count, total, squares = np.moveaxis(statistics, -2, 0)
    divisor = np.maximum(count, 1)
    variance = np.maximum(squares / divisor - (total / divisor) ** 2, 0)
    return np.asarray(0.5 * (count * np.log(variance + _VARIANCE_FLOOR)).mean(axis=-1))


def _compute_merge_loss(first: Floats, second: Floats) -> Floats:
    """Return the log-likelihood lost if two segments share one Gaussian per channel.

    `first` and `second` hold each segment's count, sum and sum of squares per channel. The loss is
    averaged over channels.
    """
    return _compute_cost(first + second) - _compute_cost(first) - _compute_cost(second)


def _compute_cut_gain(
    cumulative: Floats, start: int, cuts: int | NDArray[np.intp], end: int
) -> Floats:
    """Return the log-likelihood gained by splitting samples `start:end` at each index in `cuts`.

    Each part gets its own Gaussian per channel. `cumulative` holds the running count, sum and sum
    of squares of the readings.
    """
    return _compute_merge_loss(
        cumulative[cuts] - cumulative[start], cumulative[end] - cumulative[cuts]
    )


def _merge_blocks(cumulative: Floats, min_length: int, segment_count: int | None) -> list[int]:
    """Segment a recording by repeatedly merging the most similar adjacent blocks of samples.

    Returns the segments' boundary indices, including both ends. `cumulative` holds the running
    count, sum and sum of squares of the readings. Merging stops at `segment_count` segments. If
    that is None, it stops when every boundary gains enough log-likelihood, every segment has
    `min_length` samples, and there are at most MAX_SEGMENTS.
    """
    sample_count = len(cumulative) - 1
    block_count = max(
        segment_count or 1, min(_MAX_BLOCKS, sample_count * _BLOCKS_PER_MIN_SEGMENT // min_length)
    )
    edges: list[int] = np.unique(np.linspace(0, sample_count, block_count + 1).astype(int)).tolist()
    block_statistics = np.diff(cumulative[edges], axis=0)
    # gains[i] is for the cut at edges[i + 1].
    gains = _compute_merge_loss(block_statistics[:-1], block_statistics[1:])
    lengths = np.diff(edges)
    while len(edges) - 1 > (segment_count or 1):
        weakest = int(np.argmin(gains))
        is_gain_sufficient = (
            segment_count is not None or gains[weakest] > _MIN_CUT_GAIN_NATS * min_length
        )
        if is_gain_sufficient and (segment_count is None or len(lengths) <= 2 * segment_count):
            if (is_short := lengths < min_length).any():
                weakest = int(np.argmin(np.where(is_short[:-1] | is_short[1:], gains, np.inf)))
            elif segment_count is None and len(lengths) <= MAX_SEGMENTS:
                break
        del edges[weakest + 1]
        lengths[weakest + 1] += lengths[weakest]
        gains, lengths = np.delete(gains, weakest), np.delete(lengths, weakest)
        for cut in range(max(weakest - 1, 0), min(weakest + 1, len(gains))):
            gains[cut] = _compute_cut_gain(cumulative, *edges[cut : cut + 3])
    return edges


def _refine_edges(cumulative: Floats, edges: list[int], min_length: int) -> list[int]:
    """Move each interior segment boundary in `edges` to the most likely split between neighbors.

    `edges` holds sample indices, and is modified in place and returned. A moved boundary leaves at
    least `min_length` samples on each side.
    """
    for index in range(1, len(edges) - 1):
        start, end = edges[index - 1], edges[index + 1]
        if len(cuts := np.arange(start + min_length, end - min_length + 1)):
            edges[index] = int(cuts[np.argmax(_compute_cut_gain(cumulative, start, cuts, end))])
    return edges


def _cluster_segments(statistics: Floats, gesture_count: int | None) -> NDArray[np.intp]:
    """Return each segment's gesture index, in order of appearance, by average-linkage clustering.

    `statistics` has shape (segments, 3, channels). Clusters merge until `gesture_count` remain or,
    if that is None, while the loss is at most _MAX_CLUSTER_LOSS_NATS.
    """
    clusters = np.arange(len(statistics))
    # Normalize per sample. Otherwise a short segment would merge cheaply with any cluster.
    models = statistics / np.maximum(statistics[:, :1], 1)
    sizes = np.ones(len(clusters))
    losses = np.array([_compute_merge_loss(model, models) / 2 for model in models])
    np.fill_diagonal(losses, np.inf)
    for _ in range(len(clusters) - (gesture_count or 1)):
        target, merged = divmod(int(np.argmin(losses)), len(losses))
        if gesture_count is None and losses[target, merged] > _MAX_CLUSTER_LOSS_NATS:
            break
        losses[target] = losses[:, target] = np.average(
            losses[[target, merged]], axis=0, weights=sizes[[target, merged]]
        )
        losses[merged] = losses[:, merged] = np.inf
        sizes[target] += sizes[merged]
        clusters[clusters == merged] = target
    order = list(dict.fromkeys(clusters.tolist()))
    return np.array(list(map(order.index, clusters.tolist())))


def segment_gestures(
    recording: Recording,
    min_duration_s: float = 0.5,
    segment_count: int | None = None,
    gesture_count: int | None = None,
) -> NDArray[np.intp]:
    """Segment `recording`, and return each sample's gesture index, in order of appearance from 0.

    Args:
        min_duration_s: The minimum duration of a segment.
        segment_count: The number of segments, or None to estimate it.
        gesture_count: The number of distinct gestures. If None, it equals `segment_count`, or is
            estimated if that is None too.

    Raises:
        UserError: If a count or the duration is out of range.
    """
    sample_count = len(recording.times_s)
    max_count = min(sample_count, MAX_SEGMENTS)
    for count in segment_count, gesture_count:
        if count is not None and not 1 <= count <= max_count:
            raise UserError(
                f"{recording.source}: the number of segments or gestures must be 1 to "
                f"{max_count}, got {count}.",
                hint="Change --pieces or --names.",
            )
    if not 0 < min_duration_s < np.inf:
        raise UserError(
            f"the minimum segment duration must be finite and above 0 s, got {min_duration_s}.",
            hint="Change --shortest.",
        )
    step_s = compute_median_step(recording.times_s) or min_duration_s
    min_length = max(2, round(min(min_duration_s / step_s, sample_count)))
    cumulative = _compute_cumulative_statistics(recording)
    edges = _merge_blocks(cumulative, min_length, segment_count)
    if segment_count is None and gesture_count is not None and len(edges) <= gesture_count:
        edges = _merge_blocks(cumulative, min_length, gesture_count)
    edges = _refine_edges(cumulative, edges, min_length)
    statistics = np.array([cumulative[end] - cumulative[start] for start, end in pairwise(edges)])
    return np.repeat(_cluster_segments(statistics, gesture_count or segment_count), np.diff(edges))
