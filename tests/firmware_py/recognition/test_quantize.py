"""Quantization: accuracy against floating point, capacity limits and validation."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from tactum.errors import UserError
from tactum.recognition.mixture import Mixture
from tactum.recognition.quantize import compute_max_gaussians, quantize_mixtures
from tactum.recognition.scorer import Scorer
from tests.support.scoring_cases import make_random_library, make_random_mixtures


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def compute_float_nats(mixtures, samples):
    def score_mixture(mixture):
        parts = zip(mixture.means, mixture.covariances, strict=True)
        densities = [multivariate_normal(*part).logpdf(samples) for part in parts]
        return logsumexp(densities, axis=0, b=mixture.weights[:, None])

    return np.column_stack([score_mixture(mixture) for mixture in mixtures])


def compute_integer_nats(library, samples):
    return library.to_nats(Scorer(library).score_batch(samples))


def fit_and_score(classes, samples, gaussians, variance_floor=1e-6):
    """Fit a mixture per class. Return scikit-learn's and the integer scorer's log-likelihoods."""
    with threadpool_limits(1):
        fits = [
            GaussianMixture(gaussians, reg_covar=variance_floor, tol=0.02, random_state=0).fit(
                class_samples
            )
            for class_samples in classes
        ]
    pooled = np.concatenate(classes)
    mixtures = [Mixture(fit.weights_, fit.means_, fit.covariances_) for fit in fits]
    library = quantize_mixtures(mixtures, pooled.min(axis=0), pooled.max(axis=0))
    expected = np.column_stack([fit.score_samples(samples) for fit in fits])
    return expected, compute_integer_nats(library, samples)


@pytest.mark.parametrize("features", [1, 2, 3, 4, 6, 7, 17, 32])
def test_quantize_scores_match_float_log_likelihoods(rng, features):
    mixtures = make_random_mixtures(rng, features, [1, 4, 8])
    library = quantize_mixtures(mixtures, [-5] * features, [5] * features)
    samples = rng.normal(size=(300, features))
    np.testing.assert_allclose(
        compute_integer_nats(library, samples),
        compute_float_nats(mixtures, samples),
        rtol=1e-3,
        atol=0.01,
    )


def test_quantize_is_invariant_to_scale_and_origin(rng):
    mixtures, samples = make_random_mixtures(rng, 4, [3, 3]), rng.normal(size=(200, 4))
    scale, origin = np.array([1e-6, 1e6, 1.0, 37.0]), np.array([1e-4, -3e6, 1000.0, 0.0])
    converted = [
        Mixture(
            mixture.weights,
            mixture.means * scale + origin,
            mixture.covariances * np.outer(scale, scale),
        )
        for mixture in mixtures
    ]
    original = quantize_mixtures(mixtures, [-5] * 4, [5] * 4)
    rescaled = quantize_mixtures(converted, origin - 5 * scale, origin + 5 * scale)
    assert rescaled.image.tolist() == original.image.tolist()
    np.testing.assert_allclose(
        compute_integer_nats(rescaled, samples * scale + origin) + np.log(scale).sum(),
        compute_integer_nats(original, samples),
        atol=1e-6,
    )


@pytest.mark.parametrize("extra", [lambda x: np.full(len(x), 7.0), lambda x: x[:, 0]])
def test_quantize_preserves_decisions_with_constant_or_duplicate_feature(rng, extra):
    classes = [rng.normal(center, 1, (1000, 3)) for center in (-0.7, 0.7)]
    classes = [np.column_stack([samples, extra(samples)]) for samples in classes]
    expected, actual = fit_and_score(classes, np.concatenate(classes), gaussians=2)
    assert np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)) >= 0.999
    assert np.median(np.abs(actual - expected)) < 0.03


def test_quantize_keeps_gaussian_narrower_than_one_code_best_at_its_mean():
    mean = np.array([[0.123456, -0.654321]])
    narrow, broad = (
        Mixture(np.ones(1), mean, np.eye(2)[None] * variance) for variance in (1e-18, 1e-4)
    )
    scores = Scorer(quantize_mixtures([broad, narrow], [-1, -1], [1, 1])).score(mean[0])
    assert scores.argmax() == 1


def test_quantize_handles_gaussian_much_wider_than_range():
    wide = Mixture(np.ones(1), np.zeros((1, 2)), 1e14 * (np.ones((1, 2, 2)) + 1e-4 * np.eye(2)))
    narrow = replace(wide, covariances=1e8 * np.eye(2)[None])
    samples = np.array([[0.0, 0.0], [1e5, 1e5]])
    actual = compute_integer_nats(
        quantize_mixtures([wide, narrow], [-1e3, -1e3], [1e3, 1e3]), samples
    )
    np.testing.assert_allclose(actual, compute_float_nats([wide, narrow], samples), rtol=0.01)


def test_quantize_scores_outliers_accurately_until_saturation():
    mixture = Mixture(np.ones(1), np.zeros((1, 1)), np.full((1, 1, 1), 1.0))
    library = quantize_mixtures([mixture], [-200], [200])
    deviations = np.array([[10.0], [63.0], [65.0], [-150.0], [250.0], [300.0], [-1e9]])
    actual = compute_integer_nats(library, deviations)[:, 0]
    np.testing.assert_allclose(
        actual[:5], compute_float_nats([mixture], deviations[:5])[:, 0], rtol=2e-3
    )
    assert actual[4] > actual[5] == actual[6]


def test_pack_features_writes_big_endian_words_with_first_feature_in_low_half(rng):
    packed = make_random_library(rng, 5, [1]).pack_features(np.int16([1, -2, 0x1234, 4, -32768]))
    assert packed.hex(" ", 4) == "fffe0001 00041234 00008000"


@pytest.mark.parametrize("features", [1, 6, 32])
def test_quantize_accepts_max_gaussians_and_rejects_one_more(rng, features):
    limit, bounds = compute_max_gaussians(features, 1000), ([-5] * features, [5] * features)
    image = quantize_mixtures(make_random_mixtures(rng, features, [limit]), *bounds, 1000).image
    assert len(image) <= 1000 < len(image) + len(image) // limit
    with pytest.raises(UserError, match=f"{limit + 1} Gaussians.*holds {limit}.*--gaussians"):
        quantize_mixtures(make_random_mixtures(rng, features, [limit, 1]), *bounds, 1000)


@pytest.mark.parametrize(
    ("features", "states", "message"),
    [(33, 1, "33 features.*--channels"), (2, 33, "33 states.*Split"), (2, 0, "0 states")],
)
def test_quantize_rejects_feature_or_state_count_out_of_range(rng, features, states, message):
    with pytest.raises(UserError, match=message):
        make_random_library(rng, features, [1] * states)


@pytest.mark.parametrize(
    "damage",
    [
        {"weights": np.array([-1.0])},
        {"means": np.array([[0.0, np.nan]])},
        {"means": np.zeros((1, 3))},
        {"covariances": np.zeros((1, 2, 2))},
    ],
)
def test_quantize_rejects_invalid_mixture(rng, damage):
    valid, corrupted = make_random_mixtures(rng, 2, [1, 1])
    with pytest.raises(UserError, match="state 1 of the library"):
        quantize_mixtures([valid, replace(corrupted, **damage)], [-5, -5], [5, 5])


@pytest.mark.parametrize("high", [[5, -6], [5, np.inf], [5]])
def test_quantize_rejects_invalid_range(rng, high):
    with pytest.raises(UserError, match="range"):
        quantize_mixtures(make_random_mixtures(rng, 2, [1]), [-5, -5], high)


def read_labeled_samples(directory):
    """Return the wrench or IMU samples, and their labels, of all CSV files under `directory`."""
    rows = []
    for path in sorted(directory.rglob("*.csv")):
        with path.open() as file:
            rows += [{"label": path.parent.name} | row for row in csv.DictReader(file)]
    wrench, imu = ["fx", "fy", "fz", "tx", "ty", "tz"], ["ax", "ay", "az", "wx", "wy", "wz"]
    channels = wrench if "fx" in rows[0] else imu
    samples = np.array([[row[name] for name in channels] for row in rows], float)
    return samples, np.array([row["label"] for row in rows])


@pytest.mark.parametrize("name", ["hiro_snap", "bottle_cap", "watch_exercises", "robot_failures"])
def test_quantize_decisions_match_floating_point_on_real_data(real_data, name):
    (train, labels), (test, _) = (
        read_labeled_samples(real_data / name / split) for split in ("train", "test")
    )
    samples = (np.concatenate([train, test]) - train.mean(axis=0)) / train.std(axis=0)
    classes = [samples[: len(train)][labels == label] for label in np.unique(labels)]
    classes = [class_samples[:: 1 + len(class_samples) // 1500] for class_samples in classes]
    for gaussians in (1, 3, 8):
        expected, actual = fit_and_score(classes, samples, gaussians)
        assert np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)) >= 0.999
