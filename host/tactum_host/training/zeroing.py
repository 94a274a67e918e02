"""Calibration of the zeroing stage: each channel's stillness band and offset limit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tactum.arrays import Floats
from tactum.recognition.features import FeatureSet
from tactum.recognition.zeroing import ZeroingParameters, compute_settling_periods
from tactum.recording.channels import normalize_name
from tactum_host.algorithms.mixture_fitting import Scaling
from tactum_host.evaluation import find_run_starts
from tactum_host.training.columns import find_wrench_channels
from tactum_host.training.corpus import Corpus

REST_LABEL = "rest"  # A gesture with this name never counts as a load, whatever its readings.
_FORCE_LIMIT_FRACTION, _TORQUE_LIMIT_FRACTION = 0.06, 0.25  # Of the peak in training.
_BAND_PER_LIMIT, _BAND_PER_DEVIATION, _BAND_PER_NOISE = 0.15, 0.03, 5.0
_MAX_UNLOADED_LEVEL, _MAX_UNLOADED_BIAS = 0.3, 0.05  # Fractions of the limits.
_MIN_RESTING_FRACTION = 0.2  # Of a gesture's samples.


def _split_into_blocks(corpus: Corpus) -> Iterator[Floats]:
    """Yield each gesture's readings as (blocks, rows, channels), one settling time per block.

    A block has at least three rows, and never crosses a change of gesture or demonstration.
    """
    rows = corpus.rows
    length = max(3, compute_settling_periods(corpus.examples.rate_hz) // rows.stride)
    segment_numbers = np.cumsum(rows.is_break)
    starts = find_run_starts(segment_numbers)
    block_starts = np.flatnonzero(
        (np.arange(len(segment_numbers)) - starts[segment_numbers - 1]) % length == 0
    )
    block_starts = block_starts[block_starts + length <= len(segment_numbers)]
    is_within_segment = segment_numbers[block_starts] == segment_numbers[block_starts + length - 1]
    block_starts = block_starts[is_within_segment]
    for gesture in range(len(corpus.examples.gestures)):
        gesture_starts = block_starts[rows.gestures[block_starts] == gesture]
        yield corpus.readings[gesture_starts[:, None] + np.arange(length)]


def _estimate_noise(blocks: list[Floats]) -> Floats:
    """Return each channel's noise standard deviation in the gesture where it is lowest.

    `blocks` has one (blocks, rows, channels) array per gesture. The estimate uses second
    differences, which exclude smooth motion.
    """
    deviations = [np.sqrt((np.diff(values, 2, axis=1) ** 2).mean(axis=1) / 6) for values in blocks]
    return np.asarray(
        np.min([np.median(values, axis=0) for values in deviations if len(values)], axis=0)
    )


def _compute_max_offsets(corpus: Corpus) -> Floats:
    """Return the largest sensor offset that may be subtracted from each channel, as (channels,).

    It is a fraction of the peak force or torque in `corpus`, and 0 for other channels.
    """
    peaks = np.quantile(np.abs(corpus.readings), 0.999, axis=0)
    masks = find_wrench_channels(corpus.examples.channels, corpus.examples.units)
    limits = np.zeros(len(peaks))
    for mask, fraction in zip(masks, (_FORCE_LIMIT_FRACTION, _TORQUE_LIMIT_FRACTION), strict=True):
        limits[mask] = fraction * peaks[mask].max(initial=0.0)
    return limits


def _measure_steady_load(blocks: Floats, bands: Floats, limits: Floats) -> float:
    """Return the load that a gesture holds while still, as a fraction of the offset `limits`.

    `blocks` is (blocks, rows, channels) readings, and a block is still if it stays within `bands`
    of its mean. The load is the upper quartile, over still blocks, of the largest mean force or
    torque. The result is infinite if the gesture is never still, or is unloaded when still.
    """
    levels = blocks.mean(axis=1, keepdims=True)
    still_blocks = blocks[(np.abs(blocks - levels) <= bands).all(axis=(1, 2))][..., limits > 0]
    if not still_blocks.size:
        return np.inf
    still_blocks = still_blocks / limits[limits > 0]
    loads = np.abs(still_blocks.mean(axis=1)).max(axis=1)
    biases = np.abs(still_blocks.mean(axis=(0, 1)))
    is_centered = (biases <= 3 * still_blocks.std(axis=(0, 1)) + _MAX_UNLOADED_BIAS).all()
    is_unloaded = is_centered and np.quantile(loads, 0.75) <= _MAX_UNLOADED_LEVEL
    return np.inf if is_unloaded else float(np.quantile(loads, 0.75))


def calibrate_zeroing(corpus: Corpus, background: tuple[str, ...]) -> ZeroingParameters | None:
    """Derive from `corpus` the parameters that detect rest and remove force and torque offsets.

    An offset is limited to a small fraction of the peak wrench in training, and to half the
    lightest steady load of any gesture other than "rest" and those in `background`. Returns None if
    no gesture segment lasts for the settling time that rest detection needs.
    """
    blocks, names = list(_split_into_blocks(corpus)), corpus.examples.gestures
    if not any(map(len, blocks)):
        return None
    deviations, noise = Scaling.from_samples(corpus.readings).scales, _estimate_noise(blocks)

    def compute_bands(limits: Floats) -> Floats:
        """Return each channel's band: how far its readings may vary and still count as at rest.

        A band is a fraction of the channel's maximum offset in `limits`, or of its standard
        deviation if that limit is 0, and is at least `_BAND_PER_NOISE` times the noise.
        """
        min_bands = np.where(limits > 0, _BAND_PER_LIMIT * limits, _BAND_PER_DEVIATION * deviations)
        return np.maximum(min_bands, _BAND_PER_NOISE * noise)

    limits = _compute_max_offsets(corpus)
    loads = [
        _measure_steady_load(gesture_blocks, compute_bands(limits), limits)
        for name, gesture_blocks in zip(names, blocks, strict=True)
        if normalize_name(name) != REST_LABEL and name not in background
    ]
    limits *= min([1.0, *(load / 2 for load in loads)])
    parameters = ZeroingParameters(
        tuple(compute_bands(limits).tolist()), tuple(limits.tolist()), zeroes=bool(limits.any())
    )
    is_resting = corpus.compute_features(FeatureSet(), parameters).is_resting
    gestures = corpus.rows.gestures
    fractions = np.bincount(gestures, is_resting) / np.bincount(gestures)
    resting_gestures = (
        name
        for name, fraction in zip(names, fractions, strict=True)
        if fraction >= _MIN_RESTING_FRACTION
    )
    return replace(parameters, gestures=tuple(resting_gestures))
