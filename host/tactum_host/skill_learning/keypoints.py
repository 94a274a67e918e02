"""A trajectory fitted through the key points of all demonstrations, after Vakanski et al.

A key point is the sample at which a demonstration enters a state. If the demonstration skips that
state the key point is null: it keeps the indices aligned across demonstrations, and is excluded
from the fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline, make_smoothing_spline

from tactum.arrays import Floats
from tactum_host.skill_learning.alignment import compute_warp
from tactum_host.skill_learning.codebook import (
    Indices,
    compute_features,
    compute_initial_states,
    quantize_with_time,
)
from tactum_host.skill_learning.demonstrations import DemonstrationSet, interpolate_rows
from tactum_host.skill_learning.hmm import LeftRightHmm

# With the paper's 256 symbols, demonstrations have few in common, and each state fits only a few
# demonstrations.
_SYMBOL_COUNT, _MAX_STATES = 32, 150
# In RMS spreads. A cluster's weight falls from 1 to _MIN_WEIGHT between them.
_TIGHT_SPREAD, _LOOSE_SPREAD = 0.5, 2.0
_MIN_WEIGHT = 0.05  # At zero, the spline would be free to leave the demonstrations.
_BANDWIDTHS = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0)  # Of the spline, in key point spacings.
_MAX_ERROR_RATIO = 1.3
_TIME_BINS = 500
_MIN_KEY_POINTS = 60


@dataclass(frozen=True)
class KeyPoints:
    """The location of each key point in each demonstration."""

    rows: Floats  # (demonstrations, key points): fractional row indices, NaN for a null.
    reference: int  # The index of the demonstration that the others are aligned to.

    @staticmethod
    def from_states(labels: Sequence[Indices], reference: int, min_count: int) -> "KeyPoints":
        """Return the key points: the rows at which each state sequence in `labels` enters a state.

        States are subdivided equally if that is needed to reach `min_count` key points. The last
        sample is always a key point. `reference` is the index of the demonstration that the others
        are aligned to.
        """
        state_count = max(sequence[-1] for sequence in labels) + 1
        subdivisions = np.linspace(0, 1, -(-min_count // state_count), endpoint=False)
        table = []
        for sequence in labels:
            edges = np.searchsorted(sequence, np.arange(state_count + 1))
            lengths = np.where(np.diff(edges) > 0, np.diff(edges), np.nan)
            rows = edges[:-1, None] + lengths[:, None] * subdivisions
            table.append(np.minimum(np.append(rows, np.inf), len(sequence) - 1))
        return KeyPoints(np.array(table), reference)

    @property
    def null_fraction(self) -> float:
        """The fraction of key points (state entries) that are NaN because the state was skipped."""
        return float(np.isnan(self.rows).mean())


def find_hmm_key_points(demo_set: DemonstrationSet) -> KeyPoints:
    """Train a left-right HMM on the quantized demonstrations, and return their key points.

    A key point is the sample at which a demonstration enters a state. The reference for alignment
    is the demonstration with the highest log-likelihood per sample.
    """
    features = compute_features(demo_set)
    initial_index, states = compute_initial_states(features, _SYMBOL_COUNT, _MAX_STATES)
    sequences = [symbols[:, None] for symbols in quantize_with_time(features, _SYMBOL_COUNT)[0]]
    initial_model = LeftRightHmm.from_labels(sequences[initial_index], states, _SYMBOL_COUNT)
    model = initial_model.run_baum_welch(sequences)
    reference = np.argmax(
        [model.compute_log_likelihood(sequence) / len(sequence) for sequence in sequences]
    )
    labels = [model.decode_states(sequence) for sequence in sequences]
    return KeyPoints.from_states(labels, int(reference), _MIN_KEY_POINTS)


def compute_cluster_weights(spreads: Floats) -> Floats:
    """Return a spline weight per cluster that falls linearly from 1 to 0.05 as its spread grows.

    A cluster is the corresponding points of all demonstrations, and `spreads` holds each cluster's
    standard deviation.
    """
    rms_spread = max(np.sqrt(np.mean(spreads**2)), 1e-12)
    return np.clip(
        (_LOOSE_SPREAD - spreads / rms_spread) / (_LOOSE_SPREAD - _TIGHT_SPREAD), _MIN_WEIGHT, 1
    )


def fit_key_point_curve(demo_set: DemonstrationSet, key_points: KeyPoints) -> Floats:
    """Return one (rows, channels) trajectory: a smoothing spline through all `key_points`.

    A key point is the sample at which a demonstration enters a state. The points are aligned by
    dynamic time warping, and weigh more where the demonstrations agree.
    """
    rows = key_points.rows[:, ~np.isnan(key_points.rows).all(axis=0)]
    is_present = ~np.isnan(rows)
    scales = demo_set.compute_scales()
    trajectories = demo_set.trajectories
    reference = _retime_to_mean(
        trajectories[key_points.reference], rows, key_points.reference, demo_set.mean_row_count
    )
    pairs = list(zip(trajectories, np.nan_to_num(rows), strict=True))
    points = np.array([interpolate_rows(trajectory, indices) for trajectory, indices in pairs])
    times = np.empty(rows.shape)
    for index, (trajectory, key_rows) in enumerate(pairs):
        warp = compute_warp(trajectory * scales, reference * scales)
        times[index] = interpolate_rows(warp[:, None], key_rows)[:, 0]
    clusters = np.where(is_present[..., None], points * scales, np.nan)
    weights = compute_cluster_weights(np.sqrt(np.nanvar(clusters, axis=0).sum(axis=1))) * is_present
    spline = _fit_smoothing_spline(
        times[is_present] / (len(reference) - 1),
        points[is_present],
        weights[is_present],
        rows.shape[1],
        scales,
    )
    return np.asarray(spline(np.linspace(0, 1, len(reference))))


def _retime_to_mean(
    trajectory: Floats, key_rows: Floats, demo_index: int, row_count: int
) -> Floats:
    """Resample `trajectory` to `row_count` rows, so that each segment has its mean duration.

    `key_rows` is (demonstrations, segments): the row at which each segment starts, or NaN if it is
    skipped. `trajectory` is the demonstration `demo_index`.
    """
    # A skipped state has zero duration: it begins where the next state does.
    mean_key_rows = np.fmin.accumulate(key_rows[:, ::-1], axis=1)[:, ::-1].mean(axis=0)
    is_present = ~np.isnan(key_rows[demo_index])
    indices = np.interp(
        np.linspace(0, mean_key_rows[-1], row_count),
        mean_key_rows[is_present],
        key_rows[demo_index, is_present],
    )
    return interpolate_rows(trajectory, indices)


def _fit_smoothing_spline(
    times: Floats, points: Floats, weights: Floats, cluster_count: int, scales: Floats
) -> BSpline:
    """Return the stiffest smoothing spline whose error is within 1.3 times the lowest.

    `times` is in [0, 1]. Errors are weighted by `weights` per point and `scales` per channel. With
    fewer than five distinct times, the result is a linear interpolant.
    """
    # Merge points with nearly equal times, because the spline requires distinct times.
    bins = np.unique(np.rint(times * _TIME_BINS), return_inverse=True)[1]
    bin_weights = np.bincount(bins, weights)
    columns = np.column_stack([times, points]).T
    merged = np.column_stack(
        [np.bincount(bins, weights * column) / bin_weights for column in columns]
    )
    if len(merged) < 5:
        return make_interp_spline(merged[:, 0], merged[:, 1:], k=1)
    selected_spline, min_error = None, math.inf
    for bandwidth in _BANDWIDTHS:
        stiffness = bin_weights.sum() * (bandwidth / cluster_count) ** 4
        spline = make_smoothing_spline(merged[:, 0], merged[:, 1:], bin_weights, stiffness)
        error = weights @ (((spline(times) - points) * scales) ** 2).sum(axis=1)
        if error > _MAX_ERROR_RATIO * min_error:
            break
        selected_spline, min_error = spline, min(min_error, error)
    return selected_spline
