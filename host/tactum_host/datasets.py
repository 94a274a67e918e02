"""Discovery and reading of labelled recordings on disk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tactum.errors import UserError
from tactum.recording import ReadingOptions, Recording, read_recording
from tactum.recording.options import DEFAULT_READING_OPTIONS
from tactum.recording.reader import is_recording, list_recording_suffixes
from tactum_host.terminal.progress import Progress, ignore_progress


def find_recordings(data: Iterable[str | Path]) -> list[Path]:
    """Return the files in `data`, and the recordings under the directories in `data`.

    The result has no duplicates, and is sorted by resolved path.

    Raises:
        UserError: If a path does not exist, or a directory contains no recording.
    """
    paths_by_real_path: dict[Path, Path] = {}
    for path in map(Path, data):
        if not path.exists():
            raise UserError(f"{path}: there is no such file or directory.", hint="Check the path.")
        files = _list_recordings(path) if path.is_dir() and not is_recording(path) else [path]
        if not files:
            suffixes = ", ".join(f".{suffix}" for suffix in list_recording_suffixes())
            raise UserError(
                f"{path}: the directory has no {suffixes} file.",
                hint="Give the path of a recording, or of a directory that contains recordings.",
            )
        paths_by_real_path.update((file.resolve(), file) for file in files)
    return [paths_by_real_path[key] for key in sorted(paths_by_real_path)]


def _list_recordings(directory: Path) -> list[Path]:
    """Return the recordings under `directory`, recursively, except for hidden paths."""
    paths = [
        path
        for path in directory.rglob("*")
        if is_recording(path)
        # Editors, notebooks and macOS create hidden copies.
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    # The files in a ROS bag's directory are parts of one recording.
    bag_directories = {path for path in paths if path.is_dir()}
    return [path for path in paths if path.parent not in bag_directories]


def read_labeled_recording(
    path: Path, channels: Sequence[str], reading: ReadingOptions = DEFAULT_READING_OPTIONS
) -> Recording:
    """Read `channels` of a recording. Without labels, its directory's name is the label."""
    recording = read_recording(path, channels, options=reading)
    if recording.labels is not None:
        return recording
    directory_name = (
        path.parent.name if path.parent.name not in ("", "..") else path.parent.resolve().name
    )
    return replace(recording, labels=np.full(len(recording.times_s), directory_name))


def read_each(
    paths: Sequence[Path],
    channels: Sequence[str],
    progress: Progress = ignore_progress,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> Iterator[Recording]:
    """Yield `channels` of the recording at each of `paths`, calling `progress` after each.

    A recording without labels is labelled with its directory's name.

    Raises:
        UserError: If `reading` names a label file and there is more than one path.
    """
    if reading.label_file is not None and len(paths) > 1:
        raise UserError(
            f"{reading.label_file}: a label file fits one recording, got {len(paths)} recordings.",
            hint="Omit --labels, and put each label file next to its recording, as "
            "trial.labels.csv for trial.csv.",
        )
    for done, path in enumerate(paths, start=1):
        yield read_labeled_recording(path, channels, reading)
        progress("reading", done, len(paths))
