"""Compare the window classifiers with the default recognizer.

    python -m benchmarks.windows WINDOWS

WINDOWS has train/ and test/, each with one directory of equal-length recordings per class.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import RepeatedStratifiedKFold
from threadpoolctl import threadpool_limits

from tactum.arrays import Floats
from tactum.recording import read_channel_names
from tactum.recording.times import compute_median_step
from tactum_host import (
    DtwClassifier,
    GestureClassifier,
    GplvmClassifier,
)
from tactum_host.datasets import find_recordings, read_each
from tactum_host.terminal.progress import open_progress_bar
from tactum_host.terminal.tables import format_table

Labels = NDArray[np.str_]

WINDOW_FRACTIONS = (0.2, 0.4, 0.6, 0.8, 1.0)
FOLD_COUNT, REPEAT_COUNT = 5, 3


def read_windows(directory: Path) -> tuple[Floats, Labels, float]:
    """Return the windows (count, samples, channels), their labels, and the sample rate in Hz."""
    paths = find_recordings([directory])
    recordings = list(read_each(paths, read_channel_names(paths[0])))
    windows = np.array([recording.samples for recording in recordings])
    labels = np.array([path.parent.name for path in paths])
    return windows, labels, 1 / compute_median_step(recordings[0].times_s)


def count_errors(
    train: tuple[Floats, Labels], test: tuple[Floats, Labels], rate_hz: float, lengths: list[int]
) -> NDArray[np.int64]:
    """Count misclassified test windows, as (len(lengths), 3): DTW, GP-LVM, default recognizer."""
    (windows, labels), (test_windows, test_labels) = train, test
    window_count, sample_count, _ = windows.shape
    # The default is causal: train it once, and take its decision after `length` samples.
    default = GestureClassifier(rate_hz=rate_hz).fit(
        np.concatenate(windows),
        labels.repeat(sample_count),
        groups=np.arange(window_count).repeat(sample_count),
    )
    streamed = np.array([default.predict(window) for window in test_windows])
    decisions = [
        [
            DtwClassifier(length).fit(windows, labels).predict(test_windows),
            GplvmClassifier(length).fit(windows, labels).predict(test_windows),
            streamed[:, length - 1],
        ]
        for length in lengths
    ]
    return np.asarray((np.array(decisions) != test_labels).sum(axis=2))


def print_errors(directory: Path) -> None:
    """Print the error rate by window length, under cross-validation and on `test/`."""
    (*train, rate_hz), (*test, _) = (
        read_windows(directory / "train"),
        read_windows(directory / "test"),
    )
    windows, labels = map(np.concatenate, zip(train, test, strict=True))
    lengths = [max(1, round(fraction * windows.shape[1])) for fraction in WINDOW_FRACTIONS]
    splitter = RepeatedStratifiedKFold(n_splits=FOLD_COUNT, n_repeats=REPEAT_COUNT, random_state=0)
    validation_errors = np.zeros((len(lengths), 3))
    with open_progress_bar() as progress:
        for fold_index, split in enumerate(splitter.split(windows, labels)):
            progress("folds", fold_index, FOLD_COUNT * REPEAT_COUNT)
            train_fold, held_out = ((windows[rows], labels[rows]) for rows in split)
            validation_errors += count_errors(train_fold, held_out, rate_hz, lengths) / (
                REPEAT_COUNT * len(labels)
            )
    test_errors = count_errors(tuple(train), tuple(test), rate_hz, lengths) / len(test[1])
    for title, errors in ("cross-validation", validation_errors), ("test/", test_errors):
        rows = [(n, *map("{:.1%}".format, row)) for n, row in zip(lengths, errors, strict=True)]
        header = "samples", "DTW", "GP-LVM and SVM", "default"
        print(f"\nError per window, {title}\n{format_table([header, *rows])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("windows", type=Path, metavar="WINDOWS", help="labelled windows")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        print_errors(arguments.windows)


if __name__ == "__main__":
    main()
