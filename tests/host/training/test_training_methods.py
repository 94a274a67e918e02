"""The `auto` and `hmm` training methods, on synthetic and real recordings."""

from copy import deepcopy
from dataclasses import replace

import joblib
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from joblib.parallel import ThreadingBackend

from tactum import Recognizer
from tactum.recognition.library import format_library
from tactum.recognition.mixture import Mixture
from tactum.recording import Recording
from tactum_host.algorithms.baum_welch import GaussianHmm, run_baum_welch
from tactum_host.algorithms.em import compute_log_likelihoods
from tactum_host.datasets import find_recordings, read_each
from tactum_host.evaluation import evaluate
from tactum_host.training import corpus, train, train_files
from tactum_host.training.columns import select_columns
from tactum_host.training.examples import build_examples

WRENCH = ("fx", "fy", "fz", "tx", "ty", "tz")
LOADS_N = {"rest": 0, "touch": 3, "press": 20}


def make_recording(samples, labels, rate_hz=50, channels=("fx", "fz")):
    times_s, labels = np.arange(len(samples)) / rate_hz, np.resize(labels, len(samples))
    return Recording(times_s, channels, (None,) * len(channels), samples, labels)


def make_circle(name, seed, rate_hz=50):
    """Return 5 s of a circular force, turning "left" or "right".

    Both directions pass through the same readings, so only history distinguishes them.
    """
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 7) + np.arange(0, 5, 1 / rate_hz) * {"left": 6, "right": -6}[name]
    samples = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    return make_recording(samples + rng.normal(0, 0.2, samples.shape), name, rate_hz)


def make_circles(seeds, rate_hz=50):
    """Return a "left" and a "right" recording for each of `seeds`."""
    return [make_circle(name, seed, rate_hz) for seed in seeds for name in ("left", "right")]


def make_pressing(seed, counts=(100, 100, 100), channels=("fx", "fz"), loads=LOADS_N):
    """Return a recording that holds each of `loads` on its second channel for `counts` samples."""
    samples = np.random.default_rng(seed).normal(0, 0.05, (sum(counts), 2))
    samples[:, 1] += np.repeat(list(loads.values()), counts)
    return make_recording(samples, np.repeat(list(loads), counts), channels=channels)


def add_offsets(recording, offsets):
    return replace(recording, samples=recording.samples + offsets)


def compute_accuracy(library, recordings, reject=True):
    return evaluate(library, recordings, reject).accuracy


@pytest.fixture(scope="module")
def circle_library():
    return train(make_circles(range(3))).library


def test_baum_welch_matches_hmmlearn():
    rng, lengths = np.random.default_rng(0), [300, 1, 150]
    levels = np.repeat(rng.integers(3, size=46), 10)[:451, None]
    samples = rng.normal(size=(451, 2)) + 2 * levels
    initial, transitions = rng.dirichlet([3] * 3), rng.dirichlet([3] * 3, 3)
    start = Mixture(np.full(3, 1 / 3), samples[:3].copy(), np.tile(np.eye(2), (3, 1, 1)))
    is_start = np.isin(np.arange(451), [0, 300, 301])
    actual = run_baum_welch(
        GaussianHmm(start, initial, transitions), samples, is_start, 0.0, 10, 0.0
    )
    reference = GaussianHMM(3, "full", covars_prior=0, n_iter=10, tol=-np.inf, init_params="")
    reference.startprob_, reference.transmat_ = initial, transitions
    reference.means_, reference.covars_ = start.means, start.covariances
    reference.fit(samples, lengths)
    np.testing.assert_allclose(actual.initial, reference.startprob_, atol=1e-8)
    np.testing.assert_allclose(actual.transitions, reference.transmat_, atol=1e-8)
    np.testing.assert_allclose(actual.gaussians.means, reference.means_, atol=1e-8)
    np.testing.assert_allclose(actual.gaussians.covariances, reference.covars_, atol=1e-8)


def test_auto_and_hmm_distinguish_sample_order_but_gmm_does_not(circle_library):
    training_set, test_set = make_circles(range(3)), make_circles([7, 8])
    assert compute_accuracy(circle_library, test_set) > 0.96
    assert compute_accuracy(train(training_set, method="hmm").library, test_set) > 0.85
    assert compute_accuracy(train(training_set, method="gmm").library, test_set) < 0.6


@pytest.mark.parametrize("rate_hz", [20, 400])
def test_auto_library_recognizes_slower_or_faster_sensor(circle_library, rate_hz):
    assert compute_accuracy(circle_library, make_circles([7, 8], rate_hz)) > 0.93


@pytest.mark.parametrize("spacing_s", [0, 1e-5])
def test_train_estimates_rate_of_samples_in_bursts(spacing_s):
    def retime_as_bursts(recording):
        rows = np.arange(len(recording.times_s))
        return replace(recording, times_s=rows // 3 * 0.06 + rows % 3 * spacing_s)

    library = train(list(map(retime_as_bursts, make_circles(range(3))))).library
    assert library.rate_hz == pytest.approx(50, rel=0.01)
    assert compute_accuracy(library, list(map(retime_as_bursts, make_circles([7, 8])))) > 0.93


def test_auto_library_rejects_untrained_rest():
    rng = np.random.default_rng(0)
    shakes = [
        replace(recording, samples=recording.samples * [1, 0.1])
        for recording in make_circles(range(3))
    ]
    library = train(shakes).library
    resting = make_recording(rng.normal(0, 0.01, (200, 2)), "unknown")
    assert compute_accuracy(library, [resting]) == 1
    assert compute_accuracy(library, shakes) > 0.9


def test_train_depends_on_seed_but_not_on_joblib_backend(circle_library):
    class Cluster(ThreadingBackend):
        """A back end that copies each task's arguments, as a remote one would."""

        tasks = 0

        def submit(self, func, callback=None):
            Cluster.tasks += len(func)
            return super().submit(
                lambda: [f(*deepcopy(args)) for f, args, _ in func.items], callback
            )

    with joblib.parallel_config(backend=Cluster()):
        assert format_library(train(make_circles(range(3)), jobs=2).library) == format_library(
            circle_library
        )
    assert Cluster.tasks > 20
    assert format_library(train(make_circles(range(3)), seed=1).library) != format_library(
        circle_library
    )


def test_auto_tolerates_extreme_scales_and_redundant_channels():
    def rescale_and_pad(recording):
        scaled = recording.samples * [1e-6, 1e6]
        samples = np.column_stack([scaled, scaled[:, 0], np.full(len(scaled), 0.1)])
        return make_recording(samples, recording.labels, channels=tuple("abcd"))

    library = train(list(map(rescale_and_pad, make_circles(range(3))))).library
    assert compute_accuracy(library, list(map(rescale_and_pad, make_circles([7, 8])))) > 0.96


def test_auto_recognizes_rare_gesture():
    library = train([make_pressing(seed, (3000, 15, 3000)) for seed in range(3)]).library
    assert evaluate(library, [make_pressing(9, (50, 50, 50))]).recall["touch"] > 0.9


def test_auto_zeroes_forces_up_to_half_the_lightest_load_but_not_accelerations():
    library = train([make_pressing(seed) for seed in range(3)]).library
    assert compute_accuracy(library, [add_offsets(make_pressing(9), [0.8, -0.8])]) > 0.98
    light_loads = {**LOADS_N, "touch": 0.8}
    library = train([make_pressing(seed, loads=light_loads) for seed in range(3)]).library
    assert library.zeroing.limits == pytest.approx((0.4, 0.4), abs=0.02)
    assert compute_accuracy(library, [make_pressing(9, (0, 500, 0), loads=light_loads)]) > 0.98
    library = train([make_pressing(seed, channels=("ax", "az")) for seed in range(3)]).library
    assert (
        compute_accuracy(library, [add_offsets(make_pressing(9, channels=("ax", "az")), 0.8)]) == 0
    )


def test_background_class_rejects_input_that_passes_threshold():
    rng = np.random.default_rng(0)

    def make_trials(name, center, deviation):
        return [make_recording(rng.normal(center, deviation, (150, 2)), name) for _ in range(3)]

    training_set = make_trials("push", 6, 1) + make_trials("pull", -6, 1)
    assert compute_accuracy(train(training_set).library, make_trials("unknown", 7, 0.2)) < 0.1
    library = train(training_set + make_trials("lean", 7, 0.2), background=["Lean"]).library
    assert compute_accuracy(library, make_trials("lean", 7, 0.2)) > 0.95
    assert compute_accuracy(library, make_trials("push", 6, 1)) > 0.85


def test_guidance_is_not_attenuated_by_regularization_and_leaves_recognition_unchanged(
    circle_library,
):
    def add_output_channel(recording):
        samples = np.column_stack([recording.samples, 3 * recording.samples[:, 0]])
        return make_recording(samples, recording.labels, channels=("fx", "fz", "vx"))

    library = train(list(map(add_output_channel, make_circles(range(3)))), guide=["vx"]).library
    assert library.quantized.checksum == circle_library.quantized.checksum
    recognizer, trial = Recognizer(library, reject=False), make_circle("left", 9)
    outputs = np.array([recognizer.guidance()[0] for _ in recognizer.replay(trial)])
    assert np.quantile(abs(outputs - 3 * trial.samples[:, 0]), 0.9) < 0.05


def test_corpus_folds_hold_out_whole_demonstrations_of_every_gesture():
    training_set = make_circles(range(5))
    examples = build_examples(training_set, select_columns(("fx", "fz"), None, (), ""))
    rows = corpus.Corpus(examples, seed=0).rows
    assert (np.ptp(rows.folds.reshape(10, -1), axis=1) == 0).all()
    assert len(set(zip(rows.folds, rows.gestures, strict=True))) == 10


def test_train_subsamples_long_recordings_and_stays_accurate(monkeypatch):
    monkeypatch.setattr(corpus, "_TARGET_ROW_COUNT", 250)
    training = train(make_circles(range(4), rate_hz=1000))
    assert training.held_out.samples <= 500 and training.library.rate_hz == 1000
    assert compute_accuracy(training.library, make_circles([7], rate_hz=1000)) > 0.93


@pytest.fixture(scope="module")
def snap_assembly(real_data):
    """The library trained on the `hiro_snap` data set, and that set's test recordings."""
    library = train_files([real_data / "hiro_snap" / "train"]).library
    return library, list(read_each(find_recordings([real_data / "hiro_snap" / "test"]), WRENCH))


def test_auto_library_tolerates_offset_drift_and_start_in_contact_on_real_data(snap_assembly):
    library, trials = snap_assembly
    min_accuracy, offsets_n = compute_accuracy(library, trials) - 0.01, np.array([1, 1, 1, 0, 0, 0])
    assert (
        compute_accuracy(library, [add_offsets(trial, offsets_n) for trial in trials])
        > min_accuracy
    )
    samples = np.concatenate([trial.samples for trial in trials])
    samples += np.outer(np.linspace(0, 1, len(samples)), offsets_n)
    labels = np.concatenate([trial.labels for trial in trials])
    assert (
        compute_accuracy(library, [make_recording(samples, labels, channels=WRENCH)]) > min_accuracy
    )
    truncated = [
        make_recording(trial.samples[500:], trial.labels[500:], channels=WRENCH) for trial in trials
    ]
    # Errors concentrate late in a trial, so compare on the same samples.
    untruncated = [
        replace(trial, labels=np.where(trial.times_s < trial.times_s[500], "", trial.labels))
        for trial in trials
    ]
    assert compute_accuracy(library, truncated) > compute_accuracy(library, untruncated) - 0.01


def test_auto_library_rejects_other_task_on_real_data(snap_assembly, real_data):
    recognizer, is_rejected = Recognizer(snap_assembly[0]), []
    for recording in read_each(find_recordings([real_data / "bottle_cap"]), WRENCH):
        is_unknown = np.array(
            [decision.gesture == "unknown" for decision in recognizer.replay(recording)]
        )
        is_rejected += list(is_unknown[np.linalg.norm(recording.samples[:, :3], axis=1) > 2])
    assert np.mean(is_rejected) >= 0.9
    assert evaluate(*snap_assembly).unknown_share <= 0.02


@pytest.mark.parametrize("method", ["auto", "gmm"])
@pytest.mark.parametrize("name", ["bottle_cap", "robot_failures"])
def test_integer_scores_select_same_state_as_floats_on_real_data(real_data, name, method):
    library = train_files([real_data / name / "train"], method=method).library
    recognizer, features, integer_states = Recognizer(library, reject=False), [], []
    for recording in read_each(find_recordings([real_data / name]), WRENCH):
        for _ in recognizer.replay(recording):
            features.append(recognizer.features())
            integer_states.append(recognizer.scores().argmax())
    float_states = np.argmax(
        [compute_log_likelihoods(mixture, np.array(features)) for mixture in library.marginals], 0
    )
    assert np.mean(float_states == integer_states) >= 0.999
