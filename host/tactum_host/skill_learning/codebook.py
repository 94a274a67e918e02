"""Linde-Buzo-Gray (LBG) vector quantization, and the initial key points that it gives."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq

from tactum.arrays import Floats
from tactum_host.algorithms.mixture_fitting import subsample_rows
from tactum_host.skill_learning.alignment import append_time_column
from tactum_host.skill_learning.demonstrations import DemonstrationSet, smooth_rows

Indices = NDArray[np.intp]

_MAX_SAMPLES = 6000
_ITERATIONS = 8
_SPLIT_FRACTION = 0.1  # Of a cell's standard deviation.
_VELOCITY_SMOOTHING_FRACTION = 0.005
_VELOCITY_WEIGHT = 0.5
_TIME_WEIGHT = 2.0  # Gives a pause, or a second pass through a region, separate cells.


def fit_lbg_codebook(samples: Floats, size: int) -> Floats:
    """Return at most `size` centroids of `samples`, by repeated splitting and Lloyd iterations.

    `size` should be a power of two. Empty cells are dropped.
    """
    centroids, cells = samples.mean(axis=0, keepdims=True), np.zeros(len(samples), np.intp)
    for _ in range(size.bit_length() - 1):
        perturbations = _SPLIT_FRACTION * np.array(
            [
                _compute_principal_axis(samples[cells == cell] - centroid)
                for cell, centroid in enumerate(centroids)
            ]
        )
        centroids = np.vstack([centroids - perturbations, centroids + perturbations])
        for _ in range(_ITERATIONS):
            cells = np.unique(vq(samples, centroids)[0], return_inverse=True)[1]
            sums = np.column_stack([np.bincount(cells, column) for column in samples.T])
            centroids = sums / np.bincount(cells)[:, None]
    return np.asarray(centroids)


def _compute_principal_axis(offsets: Floats) -> Floats:
    """Return the first principal axis of the centered `offsets`, times its standard deviation."""
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    return np.asarray(directions[:, -1] * np.sqrt(abs(variances[-1])))


def quantize_sequences(sequences: Sequence[Floats], size: int) -> tuple[list[Indices], Floats]:
    """Fit one codebook of at most `size` symbols to all `sequences`, and encode each with it.

    Returns the symbols of each sequence, and each sequence's mean squared distortion.
    """
    codebook = fit_lbg_codebook(subsample_rows(np.vstack(sequences), _MAX_SAMPLES), size)
    encodings = [vq(sequence, codebook) for sequence in sequences]
    distortions = np.array([np.mean(distances**2) for _, distances in encodings])
    return [symbols.astype(np.intp) for symbols, _ in encodings], distortions


def compute_features(demo_set: DemonstrationSet) -> list[Floats]:
    """Return each demonstration's position columns followed by as many velocity columns.

    Both are dimensionless, and independent of the demonstration's duration. Channels with a scale
    of zero are omitted.
    """
    scales = demo_set.compute_scales()
    is_used = (scales > 0) | ~scales.any()
    positions = [(rows * scales)[:, is_used] for rows in demo_set.trajectories]
    velocities = [
        np.gradient(smooth_rows(rows, _VELOCITY_SMOOTHING_FRACTION * len(rows)), axis=0) * len(rows)
        for rows in positions
    ]
    rms_speed = max(np.sqrt((np.vstack(velocities) ** 2).sum(axis=1).mean()), 1e-9)
    pairs = zip(positions, velocities, strict=True)
    return [np.hstack([rows, rates * _VELOCITY_WEIGHT / rms_speed]) for rows, rates in pairs]


def quantize_with_time(features: Sequence[Floats], size: int) -> tuple[list[Indices], Floats]:
    """Vector-quantize `features`, with normalized time appended, into at most `size` symbols.

    Returns the symbols of each sequence, and each sequence's mean squared quantization error.
    """
    return quantize_sequences([append_time_column(rows, _TIME_WEIGHT) for rows in features], size)


def compute_initial_states(
    features: Sequence[Floats], cell_count: int, max_states: int
) -> tuple[int, Indices]:
    """Return the index of the demonstration with the least quantization error, and its states.

    `features` are vector-quantized into at most `cell_count` cells. The states number consecutive
    segments, with one entry per sample. A new state starts wherever the cell changes, unless that
    would make a state shorter than 2 samples or 1 / `max_states` of the demonstration.
    """
    symbols, distortions = quantize_with_time(features, cell_count)
    best_index = int(np.argmin(distortions))
    sample_count, starts = len(symbols[best_index]), [0]
    min_state_length = max(2, sample_count / max_states)
    for row in np.flatnonzero(np.diff(symbols[best_index])) + 1:
        if starts[-1] + min_state_length <= row <= sample_count - min_state_length:
            starts.append(int(row))
    return best_index, np.searchsorted(starts, np.arange(sample_count), side="right") - 1
