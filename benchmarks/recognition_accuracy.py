"""Compare each method's error, delay and false switches with scikit-learn's classifiers.

    python -m benchmarks.recognition_accuracy DATA [--only SET...]

Rejection is disabled, and everything runs on one core.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.recognition_sets import (
    Split,
    compute_peer_error,
    concatenate_labels,
    generate_folds,
    insert_pauses,
    join_shuffled,
    load_train_test_split,
    run_parts,
)
from tactum import Library, Recognizer
from tactum.arrays import Floats
from tactum.recording import Recording
from tactum_host.evaluation import Evaluation, Trial, compute_metrics, evaluate
from tactum_host.terminal.tables import format_table
from tactum_host.training import train
from tactum_host.training.trainer import METHODS

BOOSTING = "gradient boosting"


def compute_features(library: Library, recording: Recording) -> Floats:
    recognizer = Recognizer(library, reject=False)
    return np.array([recognizer.features() for _ in recognizer.replay(recording)])


def evaluate_boosting(
    library: Library, train_set: Sequence[Recording], test_set: Sequence[Recording]
) -> Evaluation:
    """Train and evaluate a per-sample gradient boosting classifier on the features of `library`."""
    gestures, truth = np.unique(concatenate_labels(train_set), return_inverse=True)
    features = np.concatenate([compute_features(library, recording) for recording in train_set])
    peer = HistGradientBoostingClassifier(random_state=0).fit(features, truth)
    trials = [
        Trial(
            recording.source,
            recording.times_s,
            labels=np.searchsorted(gestures, concatenate_labels([recording])),
            decisions=peer.predict(compute_features(library, recording)),
            label_nats=np.zeros(len(recording.times_s)),
        )
        for recording in test_set
    ]
    return compute_metrics(trials, gestures.tolist())


def compare_methods(splits: Iterable[Split]) -> None:
    """Print each method's error, pooled over `splits`, and its median delay and false switches."""
    results: dict[str, list[Evaluation]] = defaultdict(list)
    peer_errors = []
    for train_set, test_set in splits:
        peer_errors.append(compute_peer_error(train_set, test_set))
        for method in METHODS:
            library = train(train_set, method=method, jobs=1).library
            results[method].append(evaluate(library, test_set, reject=False))
            if method == "auto":
                results[BOOSTING].append(evaluate_boosting(library, train_set, test_set))
    sample_counts = [evaluation.samples for evaluation in results["auto"]]
    baseline_error = np.average(peer_errors, weights=sample_counts)
    header = "method", "error", "share", "delay s", "false switches/min"
    rows = [header, ("scikit-learn mixtures", f"{baseline_error:.2%}", "1.00", None, None)]
    for method in *METHODS, BOOSTING:
        evaluations = results[method]
        error = np.average(
            [1 - evaluation.accuracy for evaluation in evaluations], weights=sample_counts
        )
        delay_s = np.median([evaluation.median_delay_s for evaluation in evaluations])
        switches = np.median([evaluation.false_switches_per_minute for evaluation in evaluations])
        cells = f"{error:.2%}", f"{error / baseline_error:.2f}", f"{delay_s:.2f}", f"{switches:.1f}"
        rows.append((method, *cells))
    print(format_table(rows), flush=True)


def build_holdout_part(
    dataset_name: str, transform: Callable[[list[Recording]], list[Recording]]
) -> Callable[[Path], None]:
    """Return a part that trains on a dataset's `train/` and tests on `transform` of its `test/`."""

    def run_part(data_directory: Path) -> None:
        train_set, test_set = load_train_test_split(data_directory / dataset_name)
        compare_methods([(train_set, transform(test_set))])

    return run_part


def generate_paused_copies(recordings: list[Recording]) -> list[Recording]:
    """Return five copies of each recording, each with different random pauses."""
    rng = np.random.default_rng(0)
    return [insert_pauses(recording, rng) for recording in recordings for _ in range(5)]


PARTS: dict[str, Callable[[Path], None]] = {
    "watch_exercises": build_holdout_part(
        "watch_exercises", lambda test_set: [join_shuffled(test_set)]
    ),
    "bottle_cap": lambda data_directory: compare_methods(
        generate_folds(data_directory / "bottle_cap", 12, 1)
    ),
    "robot_failures": lambda data_directory: compare_methods(
        generate_folds(data_directory / "robot_failures", 5, 2)
    ),
    "hiro_snap": build_holdout_part("hiro_snap", list),
    "hiro_snap_paused": build_holdout_part("hiro_snap", generate_paused_copies),
}

if __name__ == "__main__":
    with threadpool_limits(1):
        run_parts("Compare each method with scikit-learn's classifiers.", PARTS)
