"""Rows for dynamic time warping and the window classifiers."""

from functools import partial

import numpy as np
from dtaidistance import dtw_cc, dtw_ndim

from benchmarks.speed.candidates import probe_call
from benchmarks.speed.checks import assert_decisions_agree, assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import WRENCH_CHANNELS
from benchmarks.speed.rows import register_row
from tactum.recording import Recording
from tactum_host import (
    DtwClassifier,
    GplvmClassifier,
    dtw_align,
    dtw_distance,
    dtw_distances,
    opening_window,
)


def generate_random_walks(case: BenchmarkCase, walk_count, sample_count):
    return case.rng.normal(size=(walk_count, sample_count, 6)).cumsum(axis=1)


def compute_peer_distances(queries, references):
    """Return dtaidistance's DTW distances, as (len(queries), len(references))."""
    sequences, query_count = np.concatenate([queries, references]), len(queries)
    distances = dtw_ndim.distance_matrix(
        sequences,
        block=((0, query_count), (query_count, len(sequences))),
        compact=True,
        use_c=True,
        parallel=False,
    )
    return np.reshape(distances, (query_count, -1))


def build_distance_comparison(case: BenchmarkCase, sample_count) -> Comparison:
    a, b = generate_random_walks(case, 2, sample_count * case.scale)
    peers = {"dtaidistance": partial(dtw_cc.distance_ndim, a, b)}
    return Comparison(partial(dtw_distance, a, b), peers, build_tolerance_check(1e-9))


@register_row("`dtw_distance`", "100 samples of 6 channels")
def prepare_dtw_distance(case: BenchmarkCase) -> Comparison:
    return build_distance_comparison(case, 100)


@register_row("`dtw_distance`, a short pair", "15 samples of 6 channels")
def prepare_short_dtw_distance(case: BenchmarkCase) -> Comparison:
    comparison = build_distance_comparison(case, 15)
    comparison.lower_bound = (
        "the same call on one sample",
        partial(dtw_distance, *generate_random_walks(case, 2, 1)),
    )
    return comparison


@register_row("`dtw_align`", "100 samples of 6 channels")
def prepare_dtw_align(case: BenchmarkCase) -> Comparison:
    a, b = generate_random_walks(case, 2, 100 * case.scale)
    peers = {"dtaidistance": partial(dtw_cc.warping_path_ndim, a, b, 6)}
    return Comparison(lambda: dtw_align(a, b).path, peers, np.testing.assert_array_equal)


@register_row("`dtw_distances`", "100 by 100 windows of 15 samples")
def prepare_dtw_distances(case: BenchmarkCase) -> Comparison:
    pair = generate_random_walks(case, 100 * case.scale, 15), generate_random_walks(case, 100, 15)
    peers = {"dtaidistance": partial(compute_peer_distances, *pair)}
    return Comparison(partial(dtw_distances, *pair), peers, build_tolerance_check(1e-9))


def generate_labeled_windows(case: BenchmarkCase, *counts):
    """Return (windows, labels) for each of `counts`: noisy copies of three random walks."""
    shapes = generate_random_walks(case, 3, 15)
    labels = [np.arange(count) % 3 for count in counts]
    return [
        (shapes[classes] + case.rng.normal(size=(len(classes), 15, 6)), classes)
        for classes in labels
    ]


@register_row("`DtwClassifier`, fit and predict", "100 windows of 15 samples, and 100 to name")
def prepare_dtw_classifier(case: BenchmarkCase) -> Comparison:
    (windows, labels), (test_set, _) = generate_labeled_windows(case, 100 * case.scale, 100)
    return Comparison(
        **probe_call(
            "compiled warping, and scikit-learn's checks and vote",
            [
                "tactum_host.algorithms.dtw:_compute_distance_matrix",
                "tactum_host.contact_intent.classifiers:validate_data",
                "sklearn.neighbors:KNeighborsClassifier.fit",
                "sklearn.neighbors:KNeighborsClassifier.predict_proba",
            ],
            lambda: DtwClassifier().fit(windows, labels).predict(test_set),
        ),
        peers={
            "dtaidistance": lambda: labels[compute_peer_distances(test_set, windows).argmin(axis=1)]
        },
        check=assert_decisions_agree,
    )


@register_row("`GplvmClassifier`, fit and predict", "50 windows of 15 samples, and 20 to name")
def prepare_gplvm_classifier(case: BenchmarkCase) -> Comparison:
    (windows, labels), (test_set, test_labels) = generate_labeled_windows(case, 50 * case.scale, 20)
    return Comparison(
        **probe_call(
            "SciPy's optimiser, on dense algebra",
            ["tactum_host.contact_intent.gplvm:minimize"],
            lambda: GplvmClassifier().fit(windows, labels).predict(test_set),
        ),
        check=lambda predictions: assert_true(np.mean(predictions == test_labels) > 0.8),
    )


@register_row("`opening_window`", "3,000 samples of 6 channels")
def prepare_opening_window(case: BenchmarkCase) -> Comparison:
    times_s = np.arange(3000 * case.scale) / 1000
    samples = 0.1 * case.rng.normal(size=(len(times_s), 6))
    samples[len(samples) // 2 :] += 3
    recording = Recording(times_s, WRENCH_CHANNELS, (None,) * 6, samples)

    def extract_with_numpy():
        start_s = times_s[np.argmax(np.linalg.norm(samples[:, :3], axis=1) > 2)]
        window_times_s = start_s + np.linspace(0, 0.3, 15)
        return np.column_stack(
            [np.interp(window_times_s, times_s, channel) for channel in samples.T]
        )

    def run_lower_bound():
        return np.isfinite(samples).all(), [
            np.interp(1.0, times_s, channel) for channel in samples.T
        ]

    return Comparison(
        partial(opening_window, recording, 0.3, 15),
        {"NumPy": extract_with_numpy},
        build_tolerance_check(1e-9),
        ("finding missed readings, and interpolating", run_lower_bound),
    )
