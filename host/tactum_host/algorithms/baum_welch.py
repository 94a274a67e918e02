"""Baum-Welch training of a continuous hidden Markov model (HMM) with one Gaussian per state."""

import math
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Booleans, Floats
from tactum.jit import jit
from tactum.recognition.mixture import Mixture
from tactum_host.algorithms.em import compute_log_likelihoods, refit_with_priors

_PSEUDOCOUNT = 1e-100  # Keeps every path possible, so that no sum is zero.


@dataclass(frozen=True)
class GaussianHmm:
    """An HMM whose states each emit from one Gaussian.

    Attributes:
        gaussians: One component per state. Its weight is the fraction of time in that state.
        initial: (states,) probabilities of a sequence's first state.
        transitions: (from, to) probabilities.
    """

    gaussians: Mixture
    initial: Floats
    transitions: Floats


def split_components(mixture: Mixture) -> list[Mixture]:
    """Return each component of `mixture` as a mixture of one Gaussian with weight 1."""
    pairs = zip(mixture.means, mixture.covariances, strict=True)
    return [Mixture(np.ones(1), mean[None], covariance[None]) for mean, covariance in pairs]


@jit(nogil=True)
def run_forward_backward(
    emissions: Floats, is_start: Booleans, initial: Floats, transitions: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Run the forward-backward algorithm, with Rabiner's scaling, on concatenated sequences.

    Args:
        emissions: (samples, states) likelihoods. Each row may have its own scale.
        is_start: (samples,), true at the first sample of each sequence.
        initial: (states,) probabilities of a sequence's first state.
        transitions: (from, to) probabilities.

    Returns:
        priors: (samples, states), each state's unnormalized probability given all the other
            samples. Multiplied by `emissions`, it is proportional to the posterior.
        initial_counts: (states,) expected counts of initial states.
        transition_counts: (from, to) expected counts of transitions.
        log_likelihood: The total over all sequences, in nats.
    """
    sample_count, state_count = emissions.shape
    priors, forward = np.zeros((sample_count, state_count)), np.empty((sample_count, state_count))
    scales = np.zeros(sample_count)
    for n in range(sample_count):
        for j in range(state_count):
            for i in range(0 if is_start[n] else state_count):
                priors[n, j] += forward[n - 1, i] * transitions[i, j]
            if is_start[n]:
                priors[n, j] = initial[j]
            scales[n] += priors[n, j] * emissions[n, j]
        for j in range(state_count):
            forward[n, j] = priors[n, j] * emissions[n, j] / scales[n]
    backward, next_backward = np.ones(state_count), np.empty(state_count)
    initial_counts = np.zeros(state_count)
    transition_counts = np.zeros((state_count, state_count))
    log_likelihood = 0.0
    for n in range(sample_count - 1, -1, -1):
        log_likelihood += math.log(scales[n])
        for j in range(state_count):
            priors[n, j] *= backward[j]
            next_backward[j] = emissions[n, j] * backward[j] / scales[n]
        for i in range(state_count):
            if is_start[n]:
                initial_counts[i] += forward[n, i] * backward[i]
                backward[i] = 1.0
                continue
            backward[i] = 0.0
            for j in range(state_count):
                backward[i] += transitions[i, j] * next_backward[j]
                transition_counts[i, j] += forward[n - 1, i] * transitions[i, j] * next_backward[j]
    return priors, initial_counts, transition_counts, log_likelihood


def normalize_counts(counts: Floats) -> Floats:
    """Return `counts` as positive probabilities that sum to 1 along the last axis."""
    counts = counts + _PSEUDOCOUNT
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def run_baum_welch(
    hmm: GaussianHmm,
    samples: Floats,
    is_start: Booleans,
    variance_floor: float,
    max_iterations: int,
    tolerance_nats: float,
) -> GaussianHmm:
    """Return the HMM that Baum-Welch iterations reach from `hmm`.

    Args:
        samples: (samples, dimensions) concatenated sequences.
        is_start: (samples,), true at the first sample of each sequence.
        variance_floor: Added to every variance.
        tolerance_nats: Iteration stops when the log-likelihood per sample changes by less.
    """
    previous_score = -math.inf
    for _ in range(max_iterations):
        scores = np.column_stack(
            [compute_log_likelihoods(state, samples) for state in split_components(hmm.gaussians)]
        )
        peaks = scores.max(axis=1, keepdims=True)
        priors, initial_counts, transition_counts, score = run_forward_backward(
            np.exp(scores - peaks), is_start, hmm.initial, hmm.transitions
        )
        gaussians = refit_with_priors(
            hmm.gaussians, samples, np.log(priors.T + _PSEUDOCOUNT**3), variance_floor
        )
        hmm = GaussianHmm(
            gaussians, normalize_counts(initial_counts), normalize_counts(transition_counts)
        )
        score = (score + peaks.sum()) / len(samples)
        if abs(score - previous_score) < tolerance_nats:
            break
        previous_score = score
    return hmm
