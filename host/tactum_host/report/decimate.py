"""Reduce long series to screen resolution, preserving peaks and brief intervals."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def select_peak_indices(values: NDArray[np.float64], bins: int) -> NDArray[np.intp]:
    """Return the sorted indices of both ends of `values` and of each bin's minimum and maximum.

    All indices are returned if there are at most 2 * `bins` values.
    """
    count = len(values)
    if count <= 2 * bins:
        return np.arange(count)
    bin_size = -(-count // bins)
    rows = np.pad(values, (0, -count % bin_size), mode="edge").reshape(-1, bin_size)
    is_nan = np.isnan(rows)
    min_offsets = np.where(is_nan, np.inf, rows).argmin(axis=1)
    max_offsets = np.where(is_nan, -np.inf, rows).argmax(axis=1)
    starts = np.arange(len(rows)) * bin_size
    indices: NDArray[np.intp] = np.unique(
        np.r_[0, starts + min_offsets, starts + max_offsets, count - 1]
    )
    return indices


def merge_spans(
    spans: Iterable[tuple[float, float]], resolution: float
) -> list[tuple[float, float]]:
    """Widen sorted (start, end) `spans` to at least `resolution`, and merge those that touch."""
    merged: list[tuple[float, float]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            start = merged.pop()[0]
        merged.append((start, max(end, start + resolution)))
    return merged
