"""Rows for training and evaluation."""

import json
import pickle
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.speed.candidates import build_peer_process, probe_call, probe_command
from benchmarks.speed.checks import assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import (
    EM_VARIANCE_FLOOR,
    convert_to_sklearn,
    draw_samples,
    generate_gesture_recording,
    generate_library,
    generate_mixture,
    save_recordings,
)
from benchmarks.speed.rows import register_row
from benchmarks.speed.rows.recognition import REPLAY_PROBE, save_models
from tactum import Library, Recognizer
from tactum.recording import Recording
from tactum_host import GestureClassifier
from tactum_host.algorithms.em import compute_log_likelihoods, run_em
from tactum_host.evaluation import evaluate
from tactum_host.training import train

TRAINING_SIZE = "10 trials of 1,000 samples, 4 gestures"
EM_PROBE = (
    "EM, once for each fold and once for all",
    ["tactum_host.algorithms.mixture_fitting:run_em"],
)
KERNEL_TARGETS = [
    "tactum_host.algorithms.em:_run_e_step",
    "tactum.recognition.scorer:_score_batch",
    "tactum.recognition.decision:decide_batch",
    "tactum.recognition.stream:extract_batch",
]


def generate_trials(case: BenchmarkCase) -> tuple[list[Recording], Recording]:
    """Return training trials, and one longer test trial from the same random library."""
    true_library = generate_library(case.rng, 4, 4, rate_hz=100.0)
    trials = [
        generate_gesture_recording(case.rng, true_library, 1000) for _ in range(10 * case.scale)
    ]
    return trials, generate_gesture_recording(case.rng, true_library, 10_000)


def concatenate_trials(trials: list[Recording]):
    samples = np.concatenate([trial.samples for trial in trials])
    return samples, np.concatenate([trial.labels for trial in trials])


def fit_mixtures(samples, labels):
    return {
        name: GaussianMixture(4, random_state=0).fit(samples[labels == name])
        for name in np.unique(labels)
    }


def predict_with_peer(models, samples):
    """Return the name of the maximum-likelihood model for each sample."""
    nats = [model.score_samples(samples) for model in models.values()]
    return np.array(list(models))[np.argmax(nats, axis=0)]


def assert_accuracy_matches(library: Library, models, test_set: Recording):
    """Assert that the accuracy of `library` exceeds that of the peer's `models` minus 0.03."""
    actual = evaluate(library, [test_set], reject=False).accuracy
    expected = np.mean(predict_with_peer(models, test_set.samples) == test_set.labels)
    assert_true(actual > expected - 0.03, f"accuracy of {actual:.1%} against {expected:.1%}")


@register_row("`tactum train`, which searches", TRAINING_SIZE)
def prepare_train_auto(case: BenchmarkCase) -> Comparison:
    trials, test_set = generate_trials(case)
    save_recordings("trials", trials)
    argv = "train", "trials", "-o", "a.tactum", "--jobs", 1
    return Comparison(
        **probe_command(
            "imports, and compiled EM and scoring", ["imports", *KERNEL_TARGETS], *argv
        ),
        check=lambda _: assert_accuracy_matches(
            Library.load("a.tactum"), fit_mixtures(*concatenate_trials(trials)), test_set
        ),
    )


def build_train_comparison(case: BenchmarkCase, method, peer_name, check) -> Comparison:
    trials, test_set = generate_trials(case)
    save_recordings("trials", trials)
    argv = "train", "trials", "-o", "a.tactum", "--method", method, "--gaussians", 4, "--jobs", 1
    return Comparison(
        **probe_command(
            "imports, and compiled EM and scoring", ["imports", *KERNEL_TARGETS], *argv
        ),
        peers={
            f"polars, {peer_name}": build_peer_process("train", "trials", method, 4, "a.pickle")
        },
        check=lambda *_: check(
            Library.load("a.tactum"), pickle.loads(Path("a.pickle").read_bytes()), test_set
        ),
    )


@register_row("`tactum train --method gmm --gaussians 4`", TRAINING_SIZE)
def prepare_train_gmm(case: BenchmarkCase) -> Comparison:
    return build_train_comparison(case, "gmm", "scikit-learn", assert_accuracy_matches)


@register_row("`tactum train --method hmm --gaussians 4`", TRAINING_SIZE)
def prepare_train_hmm(case: BenchmarkCase) -> Comparison:
    def check_intervals(library: Library, models, test_set: Recording):
        """Assert that both label over 70% of the intervals correctly, Tactum at the last sample."""

        actual = [decision.gesture for decision in Recognizer(library, False).replay(test_set)]
        intervals = np.split(test_set.samples, len(test_set.samples) // 250)
        expected = [
            max(models, key=lambda name: models[name].score(interval)) for interval in intervals
        ]
        for predictions in actual[249::250], expected:
            assert_true(np.mean(predictions == test_set.labels[::250]) > 0.7)

    return build_train_comparison(case, "hmm", "hmmlearn", check_intervals)


@register_row("`tactum evaluate`", "10 trials of 6,000 samples")
def prepare_evaluate_command(case: BenchmarkCase) -> Comparison:
    library = save_models(case)
    save_recordings(
        "trials",
        (generate_gesture_recording(case.rng, library, 6000) for _ in range(10 * case.scale)),
    )
    return Comparison(
        **probe_command(*REPLAY_PROBE, "evaluate", "a.tactum", "trials", "--json"),
        peers={"polars, scikit-learn": build_peer_process("recognize", "a.pickle", "trials")},
        check=lambda actual, expected: build_tolerance_check(0.002)(
            json.loads(actual)["accuracy"], float(expected.split()[0])
        ),
    )


@register_row("`train`, by `gmm` with 4 Gaussians", TRAINING_SIZE)
def prepare_train(case: BenchmarkCase) -> Comparison:
    trials, test_set = generate_trials(case)
    return Comparison(
        **probe_call(
            *EM_PROBE,
            lambda: train(trials, method="gmm", gaussians=4, jobs=1).library,
        ),
        peers={"scikit-learn": lambda: fit_mixtures(*concatenate_trials(trials))},
        check=lambda library, models: assert_accuracy_matches(library, models, test_set),
    )


@register_row("`evaluate`", "60,000 samples")
def prepare_evaluate(case: BenchmarkCase) -> Comparison:
    library = generate_library(case.rng)
    models = dict(zip(library.gestures, map(convert_to_sklearn, library.marginals), strict=True))
    trial = generate_gesture_recording(case.rng, library, 60_000 * case.scale)
    return Comparison(
        lambda: evaluate(library, [trial]).accuracy,
        {"scikit-learn": lambda: np.mean(predict_with_peer(models, trial.samples) == trial.labels)},
        build_tolerance_check(0.002),
    )


@register_row("`GestureClassifier.fit`, by `gmm` with 4 Gaussians", TRAINING_SIZE)
def prepare_classifier_fit(case: BenchmarkCase) -> Comparison:
    trials, test_set = generate_trials(case)
    samples, labels = concatenate_trials(trials)
    model, groups = GestureClassifier("gmm", 4), np.arange(len(labels)) // 1000

    def check_accuracy(actual, models):
        predictions = actual.predict(test_set.samples), predict_with_peer(models, test_set.samples)
        build_tolerance_check(0.03)(*np.mean(predictions == test_set.labels, axis=1))

    return Comparison(
        **probe_call(
            *EM_PROBE,
            lambda: model.fit(samples, labels, groups),
        ),
        peers={"scikit-learn": lambda: fit_mixtures(samples, labels)},
        check=check_accuracy,
    )


@register_row("`GestureClassifier.predict`", "10,000 samples, 4 gestures")
def prepare_classifier_predict(case: BenchmarkCase) -> Comparison:
    true_library = generate_library(case.rng, 4, 4)
    train_set, test_set = (
        generate_gesture_recording(case.rng, true_library, 10_000 * n) for n in (1, case.scale)
    )
    model = GestureClassifier("gmm", 4).fit(train_set.samples, train_set.labels)
    models = dict(
        zip(model.classes_, map(convert_to_sklearn, model.library_.marginals), strict=True)
    )
    return Comparison(
        **probe_call(
            "the compiled steps",
            ["tactum.recognition.stream:process_batch"],
            lambda: model.predict(test_set.samples),
        ),
        peers={"scikit-learn": lambda: predict_with_peer(models, test_set.samples)},
        check=lambda actual, expected: assert_true(np.mean(actual == expected) > 0.99),
    )


@register_row("EM, 20 iterations", "10,000 samples, 8 Gaussians")
def prepare_em(case: BenchmarkCase) -> Comparison:
    samples = draw_samples(case.rng, generate_mixture(case.rng, 6), 10_000 * case.scale)
    initial_mixture = generate_mixture(case.rng, 6)
    peer = GaussianMixture(
        8,
        tol=0,
        reg_covar=EM_VARIANCE_FLOOR,
        max_iter=20,
        init_params="random_from_data",
        weights_init=initial_mixture.weights,
        means_init=initial_mixture.means,
        precisions_init=np.linalg.inv(initial_mixture.covariances),
    )
    return Comparison(
        lambda: run_em(initial_mixture, samples, EM_VARIANCE_FLOOR, 20, tolerance_nats=0),
        {"scikit-learn": lambda: peer.fit(samples)},
        lambda actual, expected: build_tolerance_check(1e-5)(
            compute_log_likelihoods(actual, samples).mean(), expected.score(samples)
        ),
    )
