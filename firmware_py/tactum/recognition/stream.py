"""The per-sample pipeline: clock, zeroing, features, scoring and decision.

Recognition runs these kernels one sample at a time, and training loops over the same kernels.

They all mutate `state`, a float64 array of MAX_FEATURES columns. Its first row holds the current
sample, which is zeroed in place. The state arrays of `zeroing`, `features` and (optionally)
`decision` follow in that order.
"""

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Booleans, Floats
from tactum.jit import jit
from tactum.recognition import decision, features, scorer, zeroing
from tactum.recognition.decision import NO_STATE
from tactum.recognition.quantize import Scores
from tactum.wire.boards import MAX_FEATURES

# Rows of `state`. The public ones hold the input sample, its features and each gesture's
# probability.
SAMPLE = 0
_ZEROING_START = SAMPLE + 1
_FEATURES_START = _ZEROING_START + zeroing.ROW_COUNT
_DECISION_START = _FEATURES_START + features.ROW_COUNT
FEATURES = _FEATURES_START + features.FEATURES
PROBABILITIES = _DECISION_START + decision.PROBABILITIES

REJECTED = -1  # The period count of a sample that is not finite or is out of range.
NO_SCORE = int(np.iinfo(np.int32).min)  # The score of such a sample, for every state.


def stack_states(
    zeroing_state: Floats, feature_state: Floats, filter_state: Floats | None = None
) -> Floats:
    """Stack a zero row for the input sample and the three stages' arrays into one new array.

    The stages are sensor zeroing, feature extraction and the HMM filter. `extract_batch` needs no
    `filter_state`.
    """
    stages = [zeroing_state, feature_state]
    if filter_state is not None:
        stages.append(filter_state)
    return np.vstack([np.zeros(MAX_FEATURES), *stages])


def reset_state(state: Floats) -> None:
    """Clear the sensor's zero offsets and the features' moving averages in `state`.

    The HMM filter then resets at the next finite sample.
    """
    zeroing.reset_state(state[_ZEROING_START:_FEATURES_START])
    features.reset_state(state[_FEATURES_START:_DECISION_START])


def invalidate_clock(state: Floats) -> None:
    """Make the next sample count as one period after the last, regardless of its timestamp."""
    features.invalidate_clock(state[_FEATURES_START:_DECISION_START])


@jit(_nrt=False)
def prepare_features(state: Floats, time_s: float) -> int:
    """Subtract the sensor's offsets from the SAMPLE row of `state`, and compute its FEATURES row.

    `time_s` is the sample's timestamp, or NaN for one period after the previous sample. Returns the
    sample periods since that sample, or REJECTED if this one is not finite or is out of range.
    """
    return _prepare_features(state, time_s)


@jit(_nrt=False)
def decide_from_scores(state: Floats, scores: Scores, periods: int) -> tuple[int, float]:
    """Update the HMM filter in `state` with a sample's (states,) log-likelihoods, `scores`.

    `periods` is the number of sample periods since the previous sample, from `prepare_features`.
    Returns the most probable gesture's best HMM state and that gesture's probability, or (NO_STATE,
    0.0) if the sample is rejected.
    """
    return _decide_from_scores(state, scores, periods)


@jit(_nrt=False)
def process_sample(
    tables: Floats, state: Floats, scores: Scores, time_s: float
) -> tuple[int, float]:
    """Classify the sensor reading in the SAMPLE row of `state`: zero it, score it and filter it.

    `tables` holds the Gaussian mixtures, from `pack_tables`. Fills (states,) `scores` with integer
    log-likelihoods computed on the CPU. Returns the HMM state index and its gesture's probability,
    or (NO_STATE, 0.0) if the sample is rejected.
    """
    periods = _prepare_features(state, time_s)
    if periods == REJECTED:
        scores[:] = NO_SCORE
        return NO_STATE, 0.0
    scorer.score_features(tables, state[FEATURES], scores)
    return _decide_from_scores(state, scores, periods)


@jit(nogil=True)
def process_batch(
    tables: Floats,
    state: Floats,
    samples: Floats,
    times_s: Floats,
    state_indices: NDArray[np.intp],
    confidences: Floats,
    scores: Scores,
    probabilities: Floats,
) -> None:
    """Classify each row of (samples, channels) `samples` in time order, with `process_sample`.

    Fills one row per sample of `state_indices` (the decided HMM states), `confidences`, (samples,
    states) log-likelihood `scores` and (samples, gestures) `probabilities`. The last may have no
    columns, and is zero in the rows of rejected samples.
    """
    for row in range(len(samples)):
        for channel in range(samples.shape[1]):
            state[SAMPLE, channel] = samples[row, channel]
        state_indices[row], confidences[row] = process_sample(
            tables, state, scores[row], times_s[row]
        )
        for gesture in range(probabilities.shape[1]):
            probabilities[row, gesture] = (
                0.0 if state_indices[row] == NO_STATE else state[PROBABILITIES, gesture]
            )


@jit(nogil=True)
def extract_batch(
    state: Floats,
    samples: Floats,
    times_s: Floats,
    is_selected: Booleans,
    feature_rows: Floats,
    is_resting: Booleans,
) -> None:
    """Zero each row of (samples, channels) `samples` and compute its features, for training.

    For each sample where `is_selected` is true, fills the next row of (selected, features)
    `feature_rows` and of (selected,) `is_resting`, which says whether the sensor is at rest.
    """
    row = 0
    for index in range(len(samples)):
        for channel in range(samples.shape[1]):
            state[SAMPLE, channel] = samples[index, channel]
        _prepare_features(state, times_s[index])
        if is_selected[index]:
            for feature in range(feature_rows.shape[1]):
                feature_rows[row, feature] = state[FEATURES, feature]
            is_resting[row] = zeroing.is_resting(state[_ZEROING_START:_FEATURES_START])
            row += 1


@jit(inline="always")
def _prepare_features(state: Floats, time_s: float) -> int:
    """Subtract the sensor's offsets from the SAMPLE row of `state`, and compute its FEATURES row.

    Returns the sample periods from the previous sample to `time_s`, or REJECTED if the sample is
    not finite or is out of range. This is `prepare_features`, for inlining into the other kernels.
    """
    sample, feature_state = state[SAMPLE], state[_FEATURES_START:_DECISION_START]
    periods = features.advance_clock(feature_state, sample, time_s)
    if periods < 0:
        return REJECTED
    if features.is_history_empty(feature_state) and len(state) > _DECISION_START:
        decision.reset_state(state[_DECISION_START:])
    zeroing.zero_sample(state[_ZEROING_START:_FEATURES_START], sample, periods)
    return periods if features.extract_features(feature_state, sample, periods) else REJECTED


@jit(inline="always")
def _decide_from_scores(state: Floats, scores: Scores, periods: int) -> tuple[int, float]:
    """Update the HMM filter in `state` with a sample's (states,) log-likelihoods, `scores`.

    Returns the decided HMM state and its gesture's probability, or (NO_STATE, 0.0) if the sample is
    rejected. This is `decide_from_scores`, for inlining into the other kernels.
    """
    is_resting = zeroing.is_resting(state[_ZEROING_START:_FEATURES_START])
    return decision.decide_state(state[_DECISION_START:], scores, periods, is_resting)
