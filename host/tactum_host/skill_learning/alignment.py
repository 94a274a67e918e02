"""Alignment of demonstrations to a common time base by dynamic time warping (DTW)."""

import numpy as np

from tactum.arrays import Floats
from tactum_host.algorithms.dtw import dtw_align
from tactum_host.skill_learning.demonstrations import (
    DemonstrationSet,
    interpolate_rows,
    resample_rows,
    smooth_rows,
)

_TIME_WEIGHT = 0.3  # Enough to order the samples of a pause.
_WARP_SMOOTHING_FRACTION = 0.01
_ITERATIONS = 3


def append_time_column(rows: Floats, weight: float = _TIME_WEIGHT) -> Floats:
    """Return `rows` with a last column that rises linearly from 0 to `weight`."""
    return np.column_stack([rows, np.linspace(0, weight, len(rows))])


def compute_warp(rows: Floats, reference: Floats) -> Floats:
    """Return, for each of `rows`, the fractional index of its DTW match in `reference`.

    The first and last rows map to the first and last rows of `reference`.
    """
    alignment = dtw_align(append_time_column(rows), append_time_column(reference))
    row_indices, reference_indices = alignment.path.T
    indices = np.bincount(row_indices, reference_indices) / np.bincount(row_indices)
    indices[0], indices[-1] = 0, len(reference) - 1
    return np.asarray(indices)


def align_demonstrations(demo_set: DemonstrationSet) -> Floats:
    """Return (demonstrations, rows, channels): the demonstrations warped to their mean timing.

    Each iteration warps them onto the mean of the previous iteration.
    """
    row_count = demo_set.mean_row_count
    scales = demo_set.compute_scales()
    trajectories = demo_set.trajectories
    stack = np.array([resample_rows(rows, row_count) for rows in trajectories])
    last_indices = np.array([len(rows) - 1 for rows in trajectories])
    for _ in range(_ITERATIONS if len(stack) > 1 else 0):
        mean = stack.mean(axis=0) * scales
        indices = np.column_stack([compute_warp(mean, rows * scales) for rows in trajectories])
        indices = smooth_rows(indices, _WARP_SMOOTHING_FRACTION * row_count)
        mean_phase = (indices / last_indices).mean(axis=1)
        indices = interpolate_rows(
            indices, np.interp(np.linspace(0, 1, row_count), mean_phase, np.arange(row_count))
        )
        stack = np.array(
            [interpolate_rows(*pair) for pair in zip(trajectories, indices.T, strict=True)]
        )
    return stack
