"""Cross-validation of one set of hyperparameters, with the integer scorer and the real filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats, Integers
from tactum.recognition import decision
from tactum.recognition.quantize import quantize_mixtures
from tactum.recognition.scorer import Scorer
from tactum.wire.scores import MAX_LIBRARY_WORDS
from tactum_host.evaluation import compute_segment_delays_s, count_false_switches
from tactum_host.training.corpus import FeatureTable, RowMetadata
from tactum_host.training.model import FilterParameters, Hyperparameters, fit_model

# Weight of the mean per-gesture error, so that a rare gesture still matters.
_BALANCED_ERROR_WEIGHT = 0.1
_FALSE_SWITCH_COST_S = 0.01  # A false switch costs as much as an error of this duration.
_DELAY_LIMIT_S, _COST_PER_EXCESS_DELAY_S = 0.7, 0.2  # These apply to the median delay.
_MIN_DELAY_LIMIT_ROWS = 14
_COST_TIE_RATIO = 1.05


@dataclass(frozen=True, eq=False)
class ValidationResult:
    """The held-out performance of `hyperparameters` with its best `filter_parameters`.

    Attributes:
        cost: The value that the search minimizes, from `_compute_cost`.
        decisions: (rows,) gesture indices.
        label_nats: (rows,) log-likelihoods under the labelled gesture, in the features' own units.
        best_nats: (rows,) log-likelihoods under the best state, sorted by fold as they were
            filtered.
    """

    hyperparameters: Hyperparameters
    filter_parameters: FilterParameters
    cost: float
    decisions: Integers
    label_nats: Floats
    best_nats: Floats


def _compute_cost(labels: Integers, decisions: Integers, rate_hz: float) -> float:
    """Return the error rate of `decisions`, plus penalties for false switches and a long delay.

    `labels` and `decisions` are (rows,) gesture indices at `rate_hz`.
    """
    is_wrong = labels != decisions
    gesture_errors = np.bincount(labels, is_wrong) / np.bincount(labels)
    cost = is_wrong.mean() + _BALANCED_ERROR_WEIGHT * (gesture_errors.mean() - is_wrong.mean())
    false_switches_per_row = count_false_switches(labels, decisions) / len(labels)
    cost += false_switches_per_row * min(1, _FALSE_SWITCH_COST_S * rate_hz)
    delays_s = compute_segment_delays_s(np.arange(len(labels)) / rate_hz, labels, decisions)
    finite_delays_s = delays_s[np.isfinite(delays_s)]
    delay_limit_s = max(_DELAY_LIMIT_S, _MIN_DELAY_LIMIT_ROWS / rate_hz)
    excess_delay = (
        max(0.0, np.median(finite_delays_s) / delay_limit_s - 1) if finite_delays_s.size else 0.0
    )
    return float(cost + _COST_PER_EXCESS_DELAY_S * _DELAY_LIMIT_S * excess_delay)


def cross_validate(
    table: FeatureTable,
    rows: RowMetadata,
    hyperparameters: Hyperparameters,
    filters: Sequence[FilterParameters],
    seed: int,
) -> ValidationResult:
    """Cross-validate gesture recognition with `hyperparameters` on the features in `table`.

    Each fold is scored by a model fitted to the others, and decoded with each of the HMM forward
    `filters`. The result uses the first filter whose cost (error rate plus penalties for false
    switches and delay) is within _COST_TIE_RATIO of the minimum.
    """
    low, high = table.scaling.standardize_samples(np.array([table.low, table.high]))
    decisions = np.empty((len(filters), len(rows.folds)), np.int64)
    best_nats, label_nats = np.empty((2, len(rows.folds)))
    for fold in np.unique(rows.folds):
        is_held_out = rows.folds == fold
        model = fit_model(table.features, rows, ~is_held_out, hyperparameters, seed)
        quantized = quantize_mixtures(model.states, low, high, MAX_LIBRARY_WORDS)
        scores = Scorer(quantized).score_batch(table.features[is_held_out])
        state_gestures, nats = np.array(model.state_gestures), quantized.to_nats(scores)
        best_nats[is_held_out] = nats.max(axis=1)
        is_label_state = state_gestures == rows.gestures[is_held_out, None]
        label_nats[is_held_out] = nats.max(axis=1, where=is_label_state, initial=-np.inf)
        transition_counts = rows.transition_counts.sum(axis=0) - rows.transition_counts[fold]
        for filter_parameters, filter_decisions in zip(filters, decisions, strict=True):
            filter_state = decision.create_filter_state(
                model.state_gestures,
                model.compute_transitions(transition_counts, filter_parameters, rows.stride),
                filter_parameters.evidence_weight,
                filter_parameters.evidence_cap_nats,
            )
            state_indices = decision.decide_batch(filter_state, scores, rows.is_start[is_held_out])
            filter_decisions[is_held_out] = state_gestures[state_indices]
    fold_order = np.argsort(rows.folds, kind="stable")
    costs = [
        _compute_cost(rows.gestures[fold_order], filter_decisions[fold_order], rows.rate_hz)
        for filter_decisions in decisions
    ]
    best_index = int(np.argmax(np.array(costs) <= _COST_TIE_RATIO * min(costs)))
    offset_nats = -np.log(table.scaling.scales).sum()
    return ValidationResult(
        hyperparameters,
        filters[best_index],
        costs[best_index],
        decisions[best_index].copy(),
        label_nats + offset_nats,
        best_nats[fold_order] + offset_nats,
    )
