"""Dataset loading, splits and disturbances shared by the recognition benchmarks."""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

from tactum.arrays import Floats
from tactum.recording import Recording, read_channel_names
from tactum_host.datasets import find_recordings, read_each
from tactum_host.training.columns import select_columns

Split = tuple[list[Recording], list[Recording]]  # (training set, test set)

PEER_GAUSSIAN_COUNTS = (1, 2, 4, 8)
PEER_MAX_SAMPLES = 4000  # per gesture


def run_parts(description: str, parts: Mapping[str, Callable[[Path], None]]) -> None:
    """Parse `DATA [--only PART...]`, and call each selected part with the data directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA", help="the directory of the datasets")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"\n{name}", flush=True)
        parts[name](arguments.data)


def load_recordings(directory: Path) -> list[Recording]:
    """Read the six sensor channels of every recording under `directory`."""
    paths = find_recordings([directory])
    columns = select_columns(read_channel_names(paths[0]), None, (), str(directory))
    return list(read_each(paths, columns.inputs))


def load_train_test_split(directory: Path) -> Split:
    return load_recordings(directory / "train"), load_recordings(directory / "test")


def concatenate_labels(recordings: Sequence[Recording]) -> NDArray[np.str_]:
    return np.concatenate(
        [recording.labels for recording in recordings if recording.labels is not None]
    )


def concatenate_samples(recordings: Sequence[Recording]) -> Floats:
    return np.concatenate([recording.samples for recording in recordings])


def generate_folds(directory: Path, fold_count: int, repeat_count: int) -> Iterator[Split]:
    """Yield cross-validation splits over the whole files of both `train/` and `test/`.

    The splits are stratified by each file's first label, unless all files start with the same one.
    """
    recordings = load_recordings(directory)
    first_labels = [concatenate_labels([recording])[0] for recording in recordings]
    splitter = RepeatedStratifiedKFold if len(set(first_labels)) > 1 else RepeatedKFold
    for indices in splitter(n_splits=fold_count, n_repeats=repeat_count, random_state=0).split(
        first_labels, first_labels
    ):
        yield [recordings[n] for n in indices[0]], [recordings[n] for n in indices[1]]


def build_uniform_recording(
    template: Recording, samples: Floats, labels: NDArray[np.str_]
) -> Recording:
    """Return `template` with new samples and labels, evenly spaced at its median sample period."""
    times_s = np.arange(len(samples)) * np.median(np.diff(template.times_s))
    return replace(template, times_s=times_s, samples=samples, labels=labels)


def join_shuffled(recordings: Sequence[Recording], seed: int = 0) -> Recording:
    """Concatenate `recordings` in a seeded random order into one recording."""
    shuffled = [recordings[n] for n in np.random.default_rng(seed).permutation(len(recordings))]
    return build_uniform_recording(
        recordings[0], concatenate_samples(shuffled), concatenate_labels(shuffled)
    )


def insert_pauses(recording: Recording, rng: np.random.Generator) -> Recording:
    """Return `recording` with five random samples each held for 0.5 to 3 s."""
    repeats = np.ones(len(recording.times_s), int)
    periods = rng.uniform(0.5, 3, 5) / np.median(np.diff(recording.times_s))
    repeats[rng.integers(len(repeats), size=5)] = periods
    rows = np.repeat(np.arange(len(repeats)), repeats)
    return build_uniform_recording(
        recording, recording.samples[rows], concatenate_labels([recording])[rows]
    )


def compute_peer_error(train_set: Sequence[Recording], test_set: Sequence[Recording]) -> float:
    """Return the per-sample test error of one scikit-learn mixture per gesture.

    The Gaussian count is chosen on the test set, which favors the peer.
    """
    samples, labels = concatenate_samples(train_set), concatenate_labels(train_set)
    gestures = np.unique(labels)
    gesture_samples = [samples[labels == gesture] for gesture in gestures]
    gesture_samples = [rows[:: 1 + len(rows) // PEER_MAX_SAMPLES] for rows in gesture_samples]
    errors = []
    for gaussian_count in PEER_GAUSSIAN_COUNTS:
        models = [
            GaussianMixture(gaussian_count, random_state=0).fit(rows) for rows in gesture_samples
        ]
        scores = [model.score_samples(concatenate_samples(test_set)) for model in models]
        errors.append(
            float(np.mean(gestures[np.argmax(scores, axis=0)] != concatenate_labels(test_set)))
        )
    return min(errors)
