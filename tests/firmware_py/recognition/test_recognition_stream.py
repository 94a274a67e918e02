"""The recognizer's preprocessing (timing, zeroing, features) and its rejection rules."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from tactum import Library, Recognizer
from tactum.recognition.decision import RejectionParameters
from tactum.recognition.features import FeatureSet
from tactum.recognition.library import GestureState
from tactum.recognition.mixture import Mixture
from tactum.recognition.scorer import pack_tables, score_codes
from tactum.recognition.zeroing import ZeroingParameters

RATE_HZ = 50
HISTORY_FEATURES = FeatureSet(time_constants_s=(0.2,), deviation_floors=(0.1, 0.1))
ZEROING_PARAMETERS = ZeroingParameters(bands=(0.3, 0.3), limits=(2.0, 0.0), gestures=("idle",))


def make_library(centers=None, features=None, **changes):
    """Return a library of a force and an acceleration, with a unit Gaussian in force per
    gesture.
    """
    centers, features = centers or {"idle": 0, "push": 10}, features or FeatureSet()
    feature_count, state_count = features.count_features(2), len(centers)
    covariance = np.diag([1.0] + [100.0] * (feature_count - 1))[None]
    library = Library(
        channels=("fz", "az"),
        units=("N", "g"),
        rate_hz=RATE_HZ,
        low=np.full(feature_count, -20.0),
        high=np.full(feature_count, 20.0),
        states=tuple(
            GestureState(name, Mixture(np.ones(1), center * np.eye(feature_count)[:1], covariance))
            for name, center in centers.items()
        ),
        transitions=np.full((state_count, state_count), 1 / state_count),
        threshold_nats=-3.3 * feature_count - 4,
        features=features,
    )
    return replace(library, **changes)


def compute_features(library, samples, times_s=None):
    recognizer, rows = Recognizer(library), []
    for sample, time_s in zip(samples, times_s or [None] * len(samples), strict=True):
        recognizer.step(sample, time_s)
        rows.append(recognizer.features())
    return np.array(rows)


def make_constant_samples(*segments):
    """Return samples that hold each (force in N, duration in s) of `segments` in turn."""
    forces = np.concatenate(
        [[force_n] * round(duration_s * RATE_HZ) for force_n, duration_s in segments]
    )
    return np.column_stack([forces, np.ones(len(forces))])


def compute_zeroed_samples(samples):
    return compute_features(make_library(zeroing=ZEROING_PARAMETERS), samples)


def recognize_gestures(library, samples, reject=True):
    return [decision.gesture for decision in map(Recognizer(library, reject).step, samples)]


def make_sinusoids(times_s):
    return np.column_stack([5 * np.sin(5 * times_s), np.cos(3 * times_s)])


def test_features_match_scipy_filter():
    samples = np.random.default_rng(0).normal(size=(400, 2))
    actual = compute_features(
        make_library(features=replace(HISTORY_FEATURES, knees=(0.5, 2.0))), samples
    )
    decay = np.exp(-1 / (0.2 * RATE_HZ))
    values = np.arcsinh(samples / [0.5, 2.0])
    averages = lfilter([1 - decay], [1, -decay], values, axis=0)
    deviations = lfilter([1 - decay], [1, -decay], abs(values - averages), axis=0)
    expected = np.hstack([values, averages, np.log(deviations + 0.1)])
    np.testing.assert_allclose(actual[300:], expected[300:], atol=1e-9)
    np.testing.assert_allclose(actual[4, 2:4], values[:5].mean(axis=0))


@pytest.mark.parametrize("rate_hz", [12.5, 37, 1000])
def test_features_are_independent_of_sample_rate_and_jitter(rate_hz):
    library, uniform_times_s = make_library(features=HISTORY_FEATURES), np.arange(0, 4, 1 / RATE_HZ)
    times_s = np.arange(0, 3.9, 1 / rate_hz)
    times_s += np.random.default_rng(0).uniform(0, 0.8 / rate_hz, len(times_s))
    actual = compute_features(library, make_sinusoids(times_s), list(times_s))[times_s > 1, 2:]
    uniform_features = compute_features(library, make_sinusoids(uniform_times_s))[:, 2:]
    expected = np.column_stack(
        [np.interp(times_s[times_s > 1], uniform_times_s, column) for column in uniform_features.T]
    )
    assert abs(actual - expected).max() < 0.35  # features are resampled to the nearest period
    assert (
        abs(compute_features(library, make_sinusoids(times_s))[times_s > 1, 2:] - expected).max()
        > 0.7
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_feature_history_ignores_invalid_sample(bad):
    library = make_library(features=HISTORY_FEATURES, zeroing=ZEROING_PARAMETERS)
    samples = make_sinusoids(np.arange(50) / 10)
    actual = compute_features(library, np.insert(samples, 20, [bad, 0], axis=0))
    np.testing.assert_array_equal(actual[21:], compute_features(library, samples)[20:])


def test_feature_history_resets_after_long_gap():
    rows = compute_features(
        make_library(features=HISTORY_FEATURES), [[9, 0], [9, 0], [4, 0]], [0, 0.02, 5]
    )
    assert rows[-1, 2] == 4


def test_zeroing_removes_rest_offset_from_force_only():
    rows = compute_zeroed_samples(make_constant_samples((1.5, 1), (11.5, 1)))
    np.testing.assert_allclose(rows, make_constant_samples((0, 1), (10, 1)), atol=1e-9)


def test_zeroing_tracks_drift_at_rest_and_after_load():
    samples = make_constant_samples((0, 10), (10, 15), (0, 10))
    samples[:, 0] += np.linspace(0, 1.5, len(samples))
    forces = compute_zeroed_samples(samples)[:, 0]
    assert abs(forces[:500]).max() < 0.05 and abs(forces[-480:]).max() < 0.05
    assert forces[1249] > 10.6


@pytest.mark.parametrize(
    "samples",
    [
        make_constant_samples((10, 60)),
        make_constant_samples((0, 1), (1.5, 120)),
        make_constant_samples((0, 1), (10, 0.5), (1.5, 120)),
    ],
    ids=["a start in contact", "a light load", "a light load after a tap"],
)
def test_zeroing_preserves_sustained_load(samples):
    np.testing.assert_allclose(compute_zeroed_samples(samples), samples, atol=1e-12)


def test_zeroing_ignores_brief_initial_light_force():
    samples = make_constant_samples((1, 0.1), (10, 1))
    np.testing.assert_array_equal(compute_zeroed_samples(samples)[5:], samples[5:])


def test_recognizer_allows_only_rest_gestures_at_rest():
    samples = make_constant_samples((0, 1), (0.5, 0.02), (-0.5, 0.02), (0, 1))
    assert set(recognize_gestures(make_library(zeroing=ZEROING_PARAMETERS), samples)) == {"idle"}
    shake_library = make_library(
        {"shake": 0, "push": 10}, zeroing=replace(ZEROING_PARAMETERS, gestures=())
    )
    actual = recognize_gestures(shake_library, samples)
    assert set(actual[:50] + actual[65:]) == {"unknown"} and actual[51] == "shake"


@pytest.mark.parametrize("force", [-10, 0], ids=["like nothing", "like another gesture"])
def test_recognizer_rejects_first_mismatching_sample_despite_smoothing(force):
    sticky = np.eye(2) * (1 - 2e-9) + 1e-9
    library = make_library(transitions=sticky, evidence_weight=0.01, evidence_cap_nats=5)
    samples = make_constant_samples((10, 5), (force, 0.1))
    assert recognize_gestures(library, samples)[249:252] == ["push", "unknown", "unknown"]
    assert recognize_gestures(library, samples, reject=False)[-1] == "push"


def test_recognizer_rejects_sustained_but_not_brief_poor_fit():
    # At its mean a gesture scores -4.14 nats, and 2.5 N away 3.1 less.
    library = make_library(rejection=RejectionParameters(usual_nats=-4.2, tolerance_nats=2.0))
    actual = recognize_gestures(
        library, make_constant_samples((12.5, 0.2), (10, 2), (12.5, 2), (10, 0.02))
    )
    assert set(actual[:130]) == {"push"} and set(actual[140:-1]) == {"unknown"}
    assert actual[-1] == "push"


def test_recognizer_reports_background_as_unknown_immediately():
    sticky = np.eye(2) * (1 - 2e-9) + 1e-9
    library = make_library({"bump": 8.5, "push": 10}, transitions=sticky, background=("bump",))
    samples = make_constant_samples((10, 1), (8.5, 2))
    assert recognize_gestures(library, samples) == ["push"] * 50 + ["unknown"] * 100
    assert recognize_gestures(library, samples, reject=False)[-1] == "bump"


def test_recognizer_on_core_scores_once_per_slow_sample_with_saved_library(tmp_path):
    class Core:
        exchanges = 0

        def load_library(self, quantized):
            self.tables = pack_tables(quantized)

        def score(self, codes):
            self.exchanges += 1
            score_codes(self.tables, codes, scores := np.empty(2, np.int32))
            return scores

    sticky = np.eye(2) * 0.98 + 0.01
    library = make_library(
        features=HISTORY_FEATURES,
        zeroing=ZEROING_PARAMETERS,
        transitions=sticky,
        evidence_weight=0.1,
    )
    library.save(tmp_path / "a.tactum")
    core, times_s = Core(), np.arange(100) / 7
    on_core = Recognizer(Library.load(tmp_path / "a.tactum"), core=core)
    expected = list(map(Recognizer(library).step, 2 * make_sinusoids(times_s) + 1, times_s))
    assert list(map(on_core.step, 2 * make_sinusoids(times_s) + 1, times_s)) == expected
    assert core.exchanges == 100 and len({gesture for gesture, _ in expected}) == 3
