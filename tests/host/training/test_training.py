"""EM, GGDS, the `gmm` method, column selection, evaluation and `GestureClassifier`."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.cluster import kmeans_plusplus
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tactum import Recognizer, UserError
from tactum.recognition.mixture import Mixture
from tactum.recording import Recording
from tactum_host import GestureClassifier
from tactum_host.algorithms.em import compute_log_likelihoods, run_em
from tactum_host.algorithms.mixture_fitting import select_kmeans_seeds
from tactum_host.evaluation import evaluate
from tactum_host.training import train
from tactum_host.training.columns import compute_rate_of_change, select_columns
from tactum_host.training.ggds import (
    compute_detection_scores,
    compute_log_likelihood_ratios,
    compute_size_score,
)

CENTERS_N = {"press": (0, 0, 8), "rest": (0, 0, 0), "slide": (6, 0, 8)}


def make_demonstration(seed, count=150):
    """Return `count` samples of each of three gestures at 100 Hz.

    x moves only during "slide", at 2 mm/s per newton of fy.
    """
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(CENTERS_N), count)
    forces = np.repeat(list(CENTERS_N.values()), count, axis=0) + rng.normal(0, 0.5, (3 * count, 3))
    times_s = np.arange(3 * count) / 100
    forces[:, 1] = np.sin(4 * times_s + seed)
    x_mm = np.cumsum(2 * forces[:, 1] * (labels == "slide")) / 100
    samples = np.column_stack([forces, x_mm])
    return Recording(times_s, ("fx", "fy", "fz", "x"), ("N", "N", "N", "mm"), samples, labels)


@pytest.fixture(scope="module")
def recordings():
    return [make_demonstration(seed) for seed in range(4)]


@pytest.fixture(scope="module")
def training(recordings):
    return train(recordings, guide=["x_rate"], method="gmm")


def replay_gestures(library, recording):
    return [decision.gesture for decision in Recognizer(library).replay(recording)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("count", "dimensions"), [(100, 1), (256, 3), (700, 6)])
def test_em_matches_scikit_learn(count, dimensions):
    rng = np.random.default_rng(count)
    samples = rng.normal(size=(count, dimensions)) + 3 * rng.integers(3, size=(count, 1))
    start = Mixture(np.full(3, 1 / 3), samples[:3].copy(), np.tile(np.eye(dimensions), (3, 1, 1)))
    actual = run_em(start, samples, variance_floor=1e-4, max_iterations=12, tolerance_nats=0)
    reference = GaussianMixture(3, tol=0, reg_covar=1e-4, max_iter=12, weights_init=start.weights)
    reference.set_params(means_init=start.means, precisions_init=start.covariances).fit(samples)
    np.testing.assert_allclose(actual.weights, reference.weights_, atol=1e-9)
    np.testing.assert_allclose(actual.means, reference.means_, atol=1e-9)
    np.testing.assert_allclose(actual.covariances, reference.covariances_, atol=1e-9)
    np.testing.assert_allclose(
        compute_log_likelihoods(actual, samples), reference.score_samples(samples)
    )


@pytest.mark.parametrize("seed", range(20))
def test_kmeans_seeds_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    # Rounding adds ties.
    samples = rng.normal(size=rng.integers([30, 1], [2000, 17])).round(seed % 4)
    count = rng.integers(2, 17)
    expected = kmeans_plusplus(samples, count, random_state=seed)[0]
    np.testing.assert_array_equal(select_kmeans_seeds(samples, count, seed), expected)


def test_ggds_uses_least_confusable_gesture():
    # Unit Gaussians with two samples at each mean: the ratio at distance d is -d^2.
    centers = [0.0, 1.0, 5.0]
    mixtures = [Mixture(np.ones(1), np.array([[center]]), np.ones((1, 1, 1))) for center in centers]
    samples = [np.full((2, 1), center) for center in centers]
    assert compute_detection_scores(
        compute_log_likelihood_ratios(mixtures, samples)
    ) == pytest.approx([-25, -16, -25])
    assert compute_size_score(mixtures, samples) == pytest.approx(-16)


def test_gmm_selects_size_with_lowest_worst_ggds(training):
    assert list(training.size_scores) == list(range(1, 9))
    worst = max(fit.ggds_nats for fit in training.fits)
    assert worst == pytest.approx(min(training.size_scores.values()), rel=0.05)
    assert training.size_scores[training.gaussians] == min(training.size_scores.values())


def test_gesture_fit_margin_is_to_nearest_gesture(recordings):
    fits = train(recordings, method="gmm", gaussians=1).fits
    assert [fit.nearest_rival for fit in fits] == ["slide", "press", "press"]
    distances = np.array([6, 8, 6]) / 0.5
    assert [fit.margin_nats for fit in fits] == pytest.approx(distances**2 / 2, rel=0.15)


def test_gmm_selects_size_of_single_gesture_by_bic():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(900, 2)) + 20 * rng.integers(3, size=(900, 1))
    recording = Recording(np.arange(900.0), ("a", "b"), (None, None), samples, np.full(900, "all"))
    assert train([recording], method="gmm").gaussians == 3


def test_gmm_library_recognizes_and_guides_held_out_trial(training):
    library, trial = training.library, make_demonstration(9)
    assert (library.channels, library.rate_hz) == (("fx", "fy", "fz"), 100)
    assert (library.outputs, library.output_units) == (("x_rate",), ("mm/s",))
    assert evaluate(library, [trial]).accuracy > 0.98
    recognizer = Recognizer(library)
    guided = np.array([recognizer.guidance()[0] for _ in recognizer.replay(trial)])
    expected = 2 * trial.samples[:, 1] * (trial.labels == "slide")
    assert np.quantile(abs(guided - expected), 0.95) < 0.1
    assert recognizer.step([6, 0, 0]).gesture == "unknown"


def test_guide_option_does_not_change_recognition(recordings, training):
    unguided, guided = train(recordings, method="gmm").library, training.library
    assert unguided.quantized.checksum == guided.quantized.checksum
    assert unguided.threshold_nats == pytest.approx(guided.threshold_nats)


def test_train_is_invariant_to_channel_scale_and_offset(recordings, training):
    def rescale_recording(recording):
        return replace(
            recording, samples=recording.samples * [1e-6, 1e6, 4.448, 25.4] + [0, 0, 9, 0]
        )

    other = train(list(map(rescale_recording, recordings)), guide=["x_rate"], method="gmm")
    assert other.size_scores == pytest.approx(training.size_scores)
    trial = make_demonstration(9)
    trial = replace(trial, samples=trial.samples * 1.2)
    expected = replay_gestures(training.library, trial)
    assert "unknown" in expected
    assert replay_gestures(other.library, rescale_recording(trial)) == expected


def test_train_converts_units_and_channel_order(recordings, training):
    last = recordings[-1]
    samples = last.samples[:, ::-1] / 1000
    other = replace(last, channels=last.channels[::-1], units=("m", *["kN"] * 3), samples=samples)
    mixed = train([*recordings[:-1], other], guide=["x_rate"], method="gmm").library
    for actual, expected in zip(mixed.states, training.library.states, strict=True):
        np.testing.assert_allclose(actual.mixture.means, expected.mixture.means, atol=1e-6)


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_train_tolerates_constant_and_duplicate_channels(recordings, constant):
    def add_redundant_channels(recording):
        forces = recording.samples[:, :3]
        samples = np.column_stack([forces, forces[:, 0], np.full(len(forces), constant)])
        return Recording(recording.times_s, tuple("abcde"), (None,) * 5, samples, recording.labels)

    library = train(list(map(add_redundant_channels, recordings))).library
    assert evaluate(library, [add_redundant_channels(make_demonstration(9))]).accuracy > 0.98


def test_train_reports_excluded_samples_and_merges_label_spellings():
    recording = make_demonstration(0)
    recording.samples[10, 0], recording.labels[20:23], recording.labels[30] = np.nan, "", "PRESS"
    training = train([recording], gaussians=1)
    assert [(fit.gesture, fit.samples) for fit in training.fits][:2] == [
        ("press", 146),
        ("rest", 150),
    ]
    assert "3 of 450 samples for no gesture, the first at t = 0.2 s" in training.notes[0]
    assert "1 of 450 samples for a missed reading" in training.notes[1]


def test_rejection_threshold_is_robust_to_one_outlier():
    recording = make_demonstration(0)
    recording.samples[200, 1] = 60
    library = train([recording], gaussians=1).library
    assert Recognizer(library).step([6, 0, -4]).gesture == "unknown"


def test_train_rejects_label_with_one_sample():
    recording = make_demonstration(0)
    recording.labels[5] = "pres"
    with pytest.raises(UserError, match="'pres' has 1 usable sample"):
        train([recording])


@pytest.mark.parametrize(
    ("available", "guide", "inputs", "sources"),
    [
        ("x tz fx ax", "DX", "fx tz", [("x", True)]),
        ("x dx wz ax", "dx x_rate", "ax wz", [("dx", False), ("x", True)]),
        ("fx fy fz", "fz dfx/dt", "fx fy", [("fz", False), ("fx", True)]),
        ("b wx a v", "v", "a b wx", [("v", False)]),
    ],
)
def test_select_columns_picks_default_inputs_and_parses_rate_names(
    available, guide, inputs, sources
):
    columns = select_columns(available.split(), None, guide.split(), "a.csv")
    assert columns.inputs == tuple(inputs.split())
    assert [(output.channel, output.is_rate) for output in columns.outputs] == sources


def test_rate_of_change_handles_close_timestamps_and_wrapped_angles():
    times_s = np.array([0, 0.1, 0.1, 0.1001, 0.25, 0.3, 0.4])
    angles_deg = (170 + 50 * times_s + 180) % 360 - 180
    assert compute_rate_of_change(times_s, angles_deg, "deg", 0.1) == pytest.approx(np.full(7, 50))


def test_evaluate_matches_precomputed_metrics(training):
    performed = "rest rest slide rest rest rest press far press press press rest"
    label_text = "rest rest rest rest press press press press PRESS - slide wave"
    samples = np.array([CENTERS_N.get(name, (99, 0, 0)) for name in performed.split()], dtype=float)
    labels = np.array([name.strip("-") for name in label_text.split()])
    trial = Recording(np.arange(12.0), ("fx", "fy", "fz"), ("N",) * 3, samples, labels)
    result = evaluate(training.library, [trial])
    assert (result.samples, result.accuracy, result.unknown_share) == (11, 5 / 11, 1 / 11)
    assert result.confusion["press"] == {"press": 2, "rest": 2, "slide": 0, "unknown": 1}
    assert result.recall == {"press": 0.4, "rest": 0.75, "slide": 0, "wave": 0}
    assert (result.stretches, result.missed_stretches) == (4, 2)
    assert (result.median_delay_s, result.max_delay_s) == (1, 2)
    assert (result.false_switches, result.false_switches_per_minute) == (2, 12)
    assert (result.unlabelled_samples, result.untaught_labels) == (1, ("wave",))


@parametrize_with_checks([GestureClassifier(gaussians=1)])
def test_gesture_classifier_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_gesture_classifier_cross_validates_in_pipeline(recordings):
    samples = np.concatenate([recording.samples[:, :3] for recording in recordings])
    labels = np.concatenate([recording.labels for recording in recordings])
    pipeline = make_pipeline(StandardScaler(), GestureClassifier())
    trials = np.repeat(range(4), 450)
    assert cross_val_score(pipeline, samples, labels, groups=trials, cv=GroupKFold(2)).min() > 0.99
