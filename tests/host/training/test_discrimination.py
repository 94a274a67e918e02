"""Discriminative training of mixtures."""

import numpy as np
import pytest

from tactum_host.algorithms.em import compute_log_likelihoods, compute_weighted_moments
from tactum_host.algorithms.mixture_fitting import fit_mixture
from tactum_host.training.discrimination import train_discriminatively

VARIANCE_FLOOR = 1e-6


def make_skewed_samples(seed):
    """Return two overlapping gestures' samples, one log-normal, with a constant channel."""
    rng = np.random.default_rng(seed)
    values = -rng.lognormal(0, 1, 2000), rng.normal(0, 1, 500)
    return [np.column_stack([column, np.zeros(len(column))]) for column in values]


def count_errors(mixtures, samples):
    scores = ([compute_log_likelihoods(mixture, rows) for mixture in mixtures] for rows in samples)
    return sum(np.sum(np.argmax(nats, axis=0) != gesture) for gesture, nats in enumerate(scores))


def test_discrimination_reduces_held_out_errors_and_keeps_variance_floor():
    training_samples = make_skewed_samples(0)
    fitted = [fit_mixture(rows, 1, VARIANCE_FLOOR) for rows in training_samples]
    refined = train_discriminatively(
        fitted, training_samples, [len(rows) for rows in training_samples], VARIANCE_FLOOR
    )
    assert count_errors(refined, make_skewed_samples(1)) < 0.8 * count_errors(
        fitted, make_skewed_samples(1)
    )
    assert [mixture.covariances[0, 1, 1] for mixture in refined] == pytest.approx(
        [VARIANCE_FLOOR, VARIANCE_FLOOR]
    )


def test_discrimination_leaves_single_gesture_unchanged():
    samples = make_skewed_samples(0)[0]
    fitted = fit_mixture(samples, 3, VARIANCE_FLOOR)
    (refined,) = train_discriminatively([fitted], [samples], [len(samples)], VARIANCE_FLOOR)
    assert refined.means == pytest.approx(fitted.means)
    assert refined.covariances == pytest.approx(fitted.covariances)


def test_weighted_moments_treat_weight_as_repeat_count():
    samples, copies = make_skewed_samples(0)[0], np.random.default_rng(0).integers(4, size=2000)
    mixture, repeated = fit_mixture(samples, 3, VARIANCE_FLOOR), np.repeat(samples, copies, axis=0)
    expected = compute_weighted_moments(mixture, repeated, np.ones(len(repeated)))
    assert compute_weighted_moments(mixture, samples, copies.astype(float)) == pytest.approx(
        expected
    )
