"""A left-right hidden Markov model (HMM) over one or more streams of symbols.

A transition stays in a state, advances by one, or skips one. A sequence starts in the first state
and ends in the last. `symbols` is (samples, streams).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.jit import jit
from tactum_host.algorithms.baum_welch import normalize_counts, run_forward_backward
from tactum_host.skill_learning.codebook import Indices

MAX_JUMP = 2
_ITERATIONS = 4
# The fraction of a state's emission probability that is spread over all symbols.
_EMISSION_SMOOTHING = 0.02


@jit()
def decode_viterbi(log_emissions: Floats, log_transitions: Floats) -> Indices:
    """Return the most likely left-right state sequence, from state 0 to the last reachable state.

    `log_emissions` is (samples, states), and `log_transitions` is (from, to).
    """
    sample_count, state_count = log_emissions.shape
    scores, jumps = np.full(state_count, -np.inf), np.zeros((sample_count, state_count), np.int8)
    scores[0] = 0.0
    for n in range(1, sample_count):
        for j in range(state_count - 1, -1, -1):
            best_score = -np.inf
            for jump in range(min(j, MAX_JUMP) + 1):
                score = scores[j - jump] + log_transitions[j - jump, j]
                if score > best_score:
                    best_score, jumps[n, j] = score, jump
            scores[j] = best_score + log_emissions[n, j]
    path = np.empty(sample_count, np.intp)
    state = min(state_count - 1, MAX_JUMP * (sample_count - 1))
    for n in range(sample_count - 1, -1, -1):
        path[n] = state
        state -= jumps[n, state]
    return path


@dataclass(frozen=True)
class LeftRightHmm:
    """The transition and emission probabilities. Streams are independent given the state."""

    transitions: Floats  # (from, to)
    emissions: Floats  # (streams, symbols, states)

    @staticmethod
    def from_labels(symbols: Indices, states: Indices, symbol_count: int) -> "LeftRightHmm":
        """Estimate a model from one sequence whose `states` are known."""
        posteriors = np.eye(states[-1] + 1)[states]
        state_count = posteriors.shape[1]
        exit_probabilities = 1 / np.maximum(posteriors.sum(axis=0), 2)[:, None]
        stay_weights = (1 - exit_probabilities) * np.eye(state_count)
        jump_weights = np.eye(state_count, k=1) + np.eye(state_count, k=MAX_JUMP) / 4
        transition_weights = stay_weights + exit_probabilities * jump_weights
        return LeftRightHmm(
            normalize_counts(transition_weights),
            _estimate_emissions(_count_emissions(symbols, posteriors, symbol_count)),
        )

    def run_baum_welch(self, sequences: Sequence[Indices]) -> "LeftRightHmm":
        """Return a model re-estimated on `sequences` by Baum-Welch.

        This model's transitions act as a prior, so that a skip stays possible.
        """
        model = self
        for _ in range(_ITERATIONS):
            transition_counts = self.transitions.copy()
            emission_counts = np.zeros_like(self.emissions)
            for symbols in sequences:
                posteriors, sequence_transitions, _ = model._run_e_step(symbols)
                transition_counts += sequence_transitions
                emission_counts += _count_emissions(symbols, posteriors, emission_counts.shape[1])
            transition_counts = np.triu(np.tril(transition_counts, MAX_JUMP))
            model = LeftRightHmm(
                normalize_counts(transition_counts), _estimate_emissions(emission_counts)
            )
        return model

    def compute_log_likelihood(self, symbols: Indices) -> float:
        """Return the log-likelihood of `symbols` in nats, over all paths to the last state."""
        return self._run_e_step(symbols)[2]

    def decode_states(self, symbols: Indices) -> Indices:
        """Return the most likely state at each sample of `symbols`."""
        return decode_viterbi(self._compute_log_emissions(symbols), np.log(self.transitions))

    def _compute_log_emissions(self, symbols: Indices) -> Floats:
        """Return the log-probability of each sample in each state: (samples, states)."""
        tables = zip(np.log(self.emissions), symbols.T, strict=True)
        return np.asarray(sum(table[stream] for table, stream in tables))

    def _run_e_step(self, symbols: Indices) -> tuple[Floats, Floats, float]:
        """Return the state posteriors, the expected transition counts and the log-likelihood."""
        scores = self._compute_log_emissions(symbols)
        scores[-1, :-1] = -np.inf
        peaks = scores.max(axis=1, keepdims=True)
        emissions, is_start = np.exp(scores - peaks), np.arange(len(scores)) == 0
        initial = normalize_counts(np.eye(len(self.transitions))[0])
        priors, _, transition_counts, score = run_forward_backward(
            emissions, is_start, initial, self.transitions
        )
        posteriors = priors * emissions
        return (
            posteriors / posteriors.sum(axis=1, keepdims=True),
            transition_counts,
            score + peaks.sum(),
        )


def _count_emissions(symbols: Indices, posteriors: Floats, symbol_count: int) -> Floats:
    """Return (streams, symbols, states) counts, weighted by the (samples, states) `posteriors`."""
    return np.array([np.eye(symbol_count)[stream].T @ posteriors for stream in symbols.T])


def _estimate_emissions(counts: Floats) -> Floats:
    """Normalize (streams, symbols, states) `counts` over symbols, and mix in a uniform floor."""
    frequencies = normalize_counts(counts.transpose(0, 2, 1)).transpose(0, 2, 1)
    return np.asarray(
        (1 - _EMISSION_SMOOTHING) * frequencies + _EMISSION_SMOOTHING / counts.shape[1]
    )
