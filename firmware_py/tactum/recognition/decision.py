"""The decision stage: a forward filter over HMM states, and the tests that reject a sample.

The threshold test uses the current sample alone, so its latency does not depend on the filter's
smoothing. The deficit test is stricter, and rejects input that fits poorly for longer than the
transients of a trained gesture. A sample's deficit is the amount by which its best score is below
the training reference.

All parameters and mutable state are in one float64 array, `filter_state`, of shape (_TRANSITIONS +
states, MAX_STATES). Scores are integer log-likelihoods in units of 1 / SCORE_PER_NAT nat. A period
is one sample interval at the library's rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.jit import jit
from tactum.recognition.quantize import Scores
from tactum.wire.boards import MAX_STATES
from tactum.wire.scores import SCORE_PER_NAT

NO_STATE = -1  # The state index of a rejected sample.
NO_CAP_NATS = 300.0  # So large that it only prevents the probabilities from underflowing.

# Rows of `filter_state`. Each has a column per HMM state, except _SCALARS and PROBABILITIES.
#   _GESTURES         the state's gesture index
#   _MAY_REST         1 if the state may be decided while the sensor is at rest
#   _IS_BACKGROUND    1 if the state is reported as unknown
#   _INITIAL          the state's probability after a reset
#   _EVIDENCE         the latest sample's weighted, capped likelihood, relative to the best state's
#   _PRIOR            the state's probability before that evidence; _POSTERIOR, after it
#   PROBABILITIES     the posterior summed by gesture, with a column per gesture
#   _TRANSITIONS + i  the probability of a transition from state i in one period
_SCALARS, _GESTURES, _MAY_REST, _IS_BACKGROUND, _INITIAL = range(5)
_EVIDENCE, _PRIOR, _POSTERIOR, PROBABILITIES, _TRANSITIONS = range(5, 10)
# Columns of the _SCALARS row. _WEIGHT is per score unit, and _MIN_EVIDENCE is the evidence at _CAP.
_WEIGHT, _CAP, _MIN_EVIDENCE, _THRESHOLD = range(4)
# A _DEFICIT_GAIN of 0 disables the deficit test. The other three, like _CAP and _THRESHOLD, are in
# score units.
_REFERENCE, _TOLERANCE, _DEFICIT_GAIN, _MEAN_DEFICIT = range(4, 8)

_DEFICIT_TIME_CONSTANT_S, _MIN_DEFICIT_PERIODS = 0.5, 10


@dataclass(frozen=True)
class RejectionParameters:
    """Parameters of the deficit test. The field names are keys of the library file.

    Attributes:
        usual_nats: The reference log-likelihood from training.
        tolerance_nats: A sample is unknown if both its deficit below the reference and the moving
            average of that deficit exceed this value.
    """

    usual_nats: float
    tolerance_nats: float


def compute_deficit_gain(rate_hz: float) -> float:
    """Return the gain per sample period at `rate_hz` of the deficit's exponential moving average.

    The deficit is how far a sample's best log-likelihood is below the training reference.
    """
    return 1 / max(_DEFICIT_TIME_CONSTANT_S * rate_hz, _MIN_DEFICIT_PERIODS)


def create_filter_state(
    state_gestures: Sequence[int], transitions: Floats, weight: float, cap_nats: float
) -> Floats:
    """Return the array of parameters and initial probabilities of the HMM's forward filter.

    All rejection tests are disabled. Gestures start equally probable, as do the states within each
    gesture.

    Args:
        state_gestures: The gesture index of each HMM state.
        transitions: (from, to) transition probabilities per sample period.
        weight: The factor on each sample's log-likelihoods.
        cap_nats: Each state's log-likelihood is raised to within this of the best state's.
    """
    state_count, cap_nats = len(state_gestures), min(cap_nats, NO_CAP_NATS)
    filter_state = np.zeros((_TRANSITIONS + state_count, MAX_STATES))
    min_evidence = math.exp(-weight * cap_nats)
    filter_state[_SCALARS, :4] = (
        weight / SCORE_PER_NAT,
        cap_nats * SCORE_PER_NAT,
        min_evidence,
        -np.inf,
    )
    filter_state[_GESTURES, :state_count] = state_gestures
    filter_state[_MAY_REST] = True
    states_per_gesture = np.bincount(state_gestures)
    initial_probabilities = 1 / (len(states_per_gesture) * states_per_gesture[list(state_gestures)])
    filter_state[_INITIAL, :state_count] = initial_probabilities
    filter_state[_TRANSITIONS:, :state_count] = transitions
    reset_state(filter_state)
    return filter_state


def set_rejection(
    filter_state: Floats,
    threshold_nats: float,
    may_rest: Sequence[bool],
    is_background: Sequence[bool],
) -> None:
    """Enable the threshold, rest and background tests in `filter_state`.

    Args:
        threshold_nats: The minimum log-likelihood, with the library's `offset_nats` subtracted.
        may_rest: For each HMM state, whether it may be decided while the sensor is at rest.
        is_background: For each HMM state, whether it is reported as unknown.
    """
    filter_state[_SCALARS, _THRESHOLD] = np.rint(threshold_nats * SCORE_PER_NAT)
    filter_state[_MAY_REST, : len(may_rest)] = may_rest
    filter_state[_IS_BACKGROUND, : len(is_background)] = is_background


def set_deficit_test(
    filter_state: Floats, reference_nats: float, tolerance_nats: float, rate_hz: float
) -> None:
    """Make `filter_state` reject samples whose log-likelihood stays far below `reference_nats`.

    A sample is rejected if both its deficit, the shortfall of its best log-likelihood, and the
    moving average of the deficit exceed `tolerance_nats`. `reference_nats` has the library's
    `offset_nats` subtracted. `rate_hz` is the library's sample rate.
    """
    scalars = (
        reference_nats * SCORE_PER_NAT,
        tolerance_nats * SCORE_PER_NAT,
        compute_deficit_gain(rate_hz),
    )
    filter_state[_SCALARS, _REFERENCE : _DEFICIT_GAIN + 1] = scalars


@jit(_nrt=False)
def _compute_mean_deficit(
    mean_deficit: float, score: float, reference: float, threshold: float, gain: float
) -> float:
    """Return `mean_deficit`, the moving average of `reference` - score, updated with `score`.

    `score` is raised to at least `threshold`, so that the effect of one outlier decays quickly. A
    score above `reference` has no deficit. `gain` is limited to 1, and the other arguments share
    one unit.
    """
    deficit = max(reference - max(score, threshold), 0.0)
    return mean_deficit + min(gain, 1.0) * (deficit - mean_deficit)


@jit(nogil=True)
def compute_required_tolerances(
    best_scores: Floats, reference: float, threshold: float, gain: float
) -> Floats:
    """Return for each sample the lesser of its deficit and the deficit's moving average.

    The deficit is `reference` minus the sample's best log-likelihood, and the result is the minimum
    tolerance at which the sample is not rejected for it. `best_scores` is (samples,) in time order,
    one sample period apart. It, `reference`, `threshold` and the result share one unit. `gain` is
    from `compute_deficit_gain`.
    """
    tolerances, mean_deficit = np.empty(len(best_scores)), 0.0
    for row, score in enumerate(best_scores):
        mean_deficit = _compute_mean_deficit(mean_deficit, score, reference, threshold, gain)
        tolerances[row] = min(mean_deficit, reference - score)
    return tolerances


@jit(_nrt=False)
def _check_score(filter_state: Floats, best_score: float, periods: int) -> bool:
    """Return whether a sample's highest log-likelihood, `best_score`, is high enough to accept.

    It must reach the threshold in `filter_state`. If the deficit test is enabled, its shortfall
    from the training reference, or that shortfall's moving average, must also be within the
    tolerance. That average is advanced by `periods` sample periods.
    """
    scalars = filter_state[_SCALARS]
    if scalars[_DEFICIT_GAIN]:
        gain = periods * scalars[_DEFICIT_GAIN]
        mean_deficit = _compute_mean_deficit(
            scalars[_MEAN_DEFICIT], best_score, scalars[_REFERENCE], scalars[_THRESHOLD], gain
        )
        scalars[_MEAN_DEFICIT] = mean_deficit
        if min(mean_deficit, scalars[_REFERENCE] - best_score) > scalars[_TOLERANCE]:
            return False
    return bool(best_score >= scalars[_THRESHOLD])


@jit(_nrt=False)
def reset_state(filter_state: Floats) -> None:
    """Restore the initial HMM state probabilities in `filter_state`, and clear the mean deficit.

    The mean deficit is the moving average of the log-likelihood's shortfall from its reference.
    """
    filter_state[_SCALARS, _MEAN_DEFICIT] = 0.0
    for state in range(MAX_STATES):
        probability = filter_state[_INITIAL, state]
        filter_state[_PRIOR, state] = filter_state[_POSTERIOR, state] = probability


@jit(_nrt=False)
def _advance_filter(filter_state: Floats, state_count: int, periods: int) -> None:
    """Run `periods` steps of the forward algorithm, updating the _PRIOR and _POSTERIOR rows.

    Every step applies the same _EVIDENCE row. If `periods` is 0, no transition is applied, and the
    evidence replaces that of the previous sample.
    """
    for _ in range(max(periods, 1)):
        if periods:
            for to_state in range(state_count):
                prior = 0.0
                for from_state in range(state_count):
                    prior += (
                        filter_state[_POSTERIOR, from_state]
                        * filter_state[_TRANSITIONS + from_state, to_state]
                    )
                filter_state[_PRIOR, to_state] = prior
        total = 0.0
        for state in range(state_count):
            filter_state[_POSTERIOR, state] = (
                filter_state[_PRIOR, state] * filter_state[_EVIDENCE, state]
            )
            total += filter_state[_POSTERIOR, state]
        for state in range(state_count):
            filter_state[_POSTERIOR, state] /= total


@jit(_nrt=False)
def _find_best_state(filter_state: Floats, state_count: int) -> int:
    """Return the most probable state of the most probable gesture.

    Also fills the PROBABILITIES row of `filter_state` from the posterior.
    """
    for state in range(state_count):
        filter_state[PROBABILITIES, state] = 0.0
    for state in range(state_count):
        gesture = int(filter_state[_GESTURES, state])
        filter_state[PROBABILITIES, gesture] += filter_state[_POSTERIOR, state]
    best_state, best_probability = 0, -1.0
    for state in range(state_count):
        probability = filter_state[PROBABILITIES, int(filter_state[_GESTURES, state])]
        is_likelier = filter_state[_POSTERIOR, state] > filter_state[_POSTERIOR, best_state]
        if probability > best_probability or (probability == best_probability and is_likelier):
            best_state, best_probability = state, probability
    return best_state


@jit(_nrt=False)
def decide_state(
    filter_state: Floats, scores: Scores, periods: int, is_resting: bool
) -> tuple[int, float]:
    """Update `filter_state` with one sample, and return its HMM state and confidence.

    A sample whose best score fails the threshold or deficit test does not advance the filter.

    Args:
        scores: (states,) integer scores of the sample.
        periods: The periods since the previous sample.
        is_resting: Whether the sensor is at rest.

    Returns:
        The state index and its gesture's probability, or (NO_STATE, 0.0) if the sample is rejected.
    """
    state_count, top_scorer = len(scores), 0
    for state in range(state_count):
        if scores[state] > scores[top_scorer]:
            top_scorer = state
    if not _check_score(filter_state, float(scores[top_scorer]), periods):
        return NO_STATE, 0.0
    for state in range(state_count):
        score_gap = float(scores[top_scorer]) - float(scores[state])
        if score_gap < filter_state[_SCALARS, _CAP]:
            filter_state[_EVIDENCE, state] = math.exp(-filter_state[_SCALARS, _WEIGHT] * score_gap)
        else:
            filter_state[_EVIDENCE, state] = filter_state[_SCALARS, _MIN_EVIDENCE]
    _advance_filter(filter_state, state_count, periods)
    best_state = _find_best_state(filter_state, state_count)
    if filter_state[_IS_BACKGROUND, best_state] or filter_state[_IS_BACKGROUND, top_scorer]:
        return NO_STATE, 0.0
    if is_resting and not filter_state[_MAY_REST, best_state]:
        return NO_STATE, 0.0
    # The filter can lag in a gesture whose states all score below the threshold on this sample.
    gesture = filter_state[_GESTURES, best_state]
    for state in range(state_count):
        if (
            filter_state[_GESTURES, state] == gesture
            and scores[state] >= filter_state[_SCALARS, _THRESHOLD]
        ):
            return best_state, min(1.0, filter_state[PROBABILITIES, int(gesture)])
    return NO_STATE, 0.0


@jit(nogil=True)
def decide_batch(
    filter_state: Floats, scores: Scores, is_start: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Return the forward filter's decided HMM state for each sample, or NO_STATE if rejected.

    `scores` is (samples, states) integer log-likelihoods, one sample period apart. Updates
    `filter_state`, and resets it before each row where `is_start` is true. The sensor is never
    taken to be at rest.
    """
    states = np.empty(len(scores), np.int64)
    for row in range(len(scores)):
        if is_start[row]:
            reset_state(filter_state)
        states[row] = decide_state(filter_state, scores[row], 1, False)[0]
    return states
