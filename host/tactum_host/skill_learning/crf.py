"""Leave-one-out labeling of key points with a linear-chain conditional random field (CRF)."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycrfsuite

from tactum.errors import UserError
from tactum_host.skill_learning.alignment import compute_warp
from tactum_host.skill_learning.codebook import (
    Indices,
    compute_features,
    compute_initial_states,
    quantize_sequences,
)
from tactum_host.skill_learning.demonstrations import DemonstrationSet, resample_rows
from tactum_host.skill_learning.hmm import decode_viterbi
from tactum_host.skill_learning.keypoints import KeyPoints

SYMBOL_COUNT = 16  # For each position column and each velocity column.
# Training time is proportional to samples * states^2.
_CELL_COUNT, _MAX_STATES, _SAMPLE_COUNT = 32, 40, 160
_MAX_TRAINING_SEQUENCES = 11
_MIN_KEY_POINTS = 80
_TRAINER_PARAMETERS = {"c2": 0.1, "max_iterations": 20}


@dataclass(frozen=True)
class LabeledSequence:
    """A quantized demonstration, and its state at each sample."""

    symbols: Indices  # (samples, streams): the position streams, then the velocity streams.
    states: Indices


def compute_initial_labels(demo_set: DemonstrationSet) -> list[LabeledSequence]:
    """Return each demonstration's quantized positions and velocities, and a state per sample.

    States are the segments between codebook cell changes in the demonstration with the least
    quantization error. Dynamic time warping transfers them to the other demonstrations.
    """
    features = [resample_rows(rows, _SAMPLE_COUNT) for rows in compute_features(demo_set)]
    best_index, states = compute_initial_states(features, _CELL_COUNT, _MAX_STATES)
    streams = [
        quantize_sequences([rows[:, [column]] for rows in features], SYMBOL_COUNT)[0]
        for column in range(features[0].shape[1])
    ]
    return [
        LabeledSequence(
            np.column_stack(symbols),
            states[np.rint(compute_warp(rows, features[best_index])).astype(int)],
        )
        for rows, symbols in zip(features, zip(*streams, strict=True), strict=True)
    ]


def _format_attributes(symbols: Indices) -> list[list[str]]:
    """Return the CRFsuite attributes of each row of `symbols`, as "stream=symbol" strings."""
    return [[f"{stream}={symbol}" for stream, symbol in enumerate(row)] for row in symbols.tolist()]


def predict_crf_states(training_set: Sequence[LabeledSequence], symbols: Indices) -> Indices:
    """Train a CRF on `training_set`, and return a state for each row of `symbols`.

    The result is the left-right state sequence with the largest product of marginals.
    """
    trainer = pycrfsuite.Trainer("lbfgs", _TRAINER_PARAMETERS, verbose=False)
    tagger = pycrfsuite.Tagger()
    for sequence in training_set:
        trainer.append(_format_attributes(sequence.symbols), list(map(str, sequence.states)))
    state_count = max(sequence.states[-1] for sequence in training_set) + 1
    marginals = np.zeros((len(symbols), state_count))
    with tempfile.TemporaryDirectory() as directory:
        trainer.train(model_path := str(Path(directory) / "model"))
        with tagger.open(model_path):
            tagger.set(_format_attributes(symbols))
            for state in tagger.labels():
                marginals[:, int(state)] = [tagger.marginal(state, n) for n in range(len(symbols))]
    return decode_viterbi(np.log(marginals + 1e-12), np.zeros((state_count, state_count)))


def find_crf_key_points(demo_set: DemonstrationSet) -> tuple[KeyPoints, float]:
    """Return the key points: the samples at which each demonstration enters each motion segment.

    A conditional random field trained on the other demonstrations labels the segments. Also returns
    the fraction of held-out samples whose label equals their initial label from vector
    quantization. Raises `UserError` if there are fewer than two demonstrations.
    """
    if len(demo_set.demonstrations) < 2:
        raise UserError(
            "the crf method needs at least 2 demonstrations for leave-one-out labeling, got "
            f"{len(demo_set.demonstrations)}.",
            hint="Give two or more, or choose another method.",
        )
    initial, labels, agreements = compute_initial_labels(demo_set), [], []
    for index, rows in enumerate(demo_set.trajectories):
        training_set = (initial[index + 1 :] + initial[:index])[:_MAX_TRAINING_SEQUENCES]
        states = predict_crf_states(training_set, initial[index].symbols)
        agreements.append(np.mean(states == initial[index].states))
        labels.append(states[np.rint(np.linspace(0, _SAMPLE_COUNT - 1, len(rows))).astype(int)])
    key_points = KeyPoints.from_states(labels, int(np.argmax(agreements)), _MIN_KEY_POINTS)
    return key_points, float(np.mean(agreements))
