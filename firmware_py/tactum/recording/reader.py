"""Read a recording in any supported format.

CSV is built in. Other formats are modules registered by file suffix under `tactum.readers`.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

from tactum.errors import UserError
from tactum.plugins import list_plugin_names, load_plugin
from tactum.recording.csv import reader as csv_reader
from tactum.recording.label_file import LABEL_FILE_SUFFIX, get_label_file_path, read_labels
from tactum.recording.logger import log_warning
from tactum.recording.options import DEFAULT_READING_OPTIONS, ReadingOptions
from tactum.recording.recording import Recording

_TEXT_SUFFIXES = ("csv", "tsv", "dat")


class Reader(Protocol):
    """The functions of a module registered under `tactum.readers`."""

    def read_channel_names(self, path: Path, options: ReadingOptions) -> tuple[str, ...]:
        """Return the names of the channels in the file at `path`."""

    def read(
        self, path: Path, channels: Sequence[str] | None, labels: bool, options: ReadingOptions
    ) -> Recording:
        """Read `channels` (None for all) from `path`, and its labels if `labels` is true."""


@cache
def list_recording_suffixes() -> tuple[str, ...]:
    """Return the file suffixes, without the dot, of the built-in and plug-in formats."""
    return (*_TEXT_SUFFIXES, *list_plugin_names("readers"))


def _detect_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, without the dot.

    A ROS 2 bag directory has the suffix of its data files, and any other directory has "".
    """
    if (path / "metadata.yaml").is_file():
        for suffix in "mcap", "db3":
            if any(path.glob(f"*.{suffix}*")):
                return suffix
    return "" if path.is_dir() else path.suffix.lower().removeprefix(".")


def is_recording(path: Path) -> bool:
    """Return whether `path` has a supported format's suffix and is not a label file."""
    is_label_file = path.name.lower().endswith(LABEL_FILE_SUFFIX)
    return _detect_format_suffix(path) in list_recording_suffixes() and not is_label_file


def _select_reader(path: Path) -> Reader:
    """Return the plug-in reader for the suffix of `path`, or else the CSV reader."""
    try:
        suffix = _detect_format_suffix(path)
    except OSError as error:
        raise UserError(
            f"{path}: cannot read ({error.strerror}).", hint="Name a recording."
        ) from error
    if suffix in _TEXT_SUFFIXES or suffix not in list_recording_suffixes():
        return csv_reader
    return load_reader(suffix, path)


def load_reader(suffix: str, path: Path) -> Reader:
    """Load the reader plug-in for `suffix`; raise `UserError` on `path` if its import fails."""
    try:
        reader: Reader = load_plugin("readers", suffix)
    except ImportError as error:
        raise UserError(
            f"{path}: reading this format needs {error.name}, which is not installed.",
            hint="Convert it to CSV with 'tactum convert' on a full install.",
        ) from error
    return reader


def read_channel_names(
    path: str | Path, options: ReadingOptions = DEFAULT_READING_OPTIONS
) -> tuple[str, ...]:
    """Return the channel names of the recording at `path`, reading only its first rows."""
    return _select_reader(Path(path)).read_channel_names(Path(path), options)


def read_recording(
    path: str | Path,
    channels: Sequence[str] | None = None,
    *,
    labels: bool = True,
    options: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> Recording:
    """Read `channels` in the given order, or all channels if None. Names are lower-cased.

    Unless `labels` is false, labels come from the label file or topic in `options`, or else from
    the label file next to the recording, or else from the recording itself. Raises `UserError` if a
    file is unreadable, invalid or ambiguous.
    """
    path = Path(path)
    recording = _select_reader(path).read(
        path, channels, labels and not options.label_file, options
    )
    label_file = options.label_file or get_label_file_path(path)
    label_file_exists = os.path.isfile(label_file)  # noqa: PTH113 (Path's raises if the name is too long)
    if not labels or not (options.label_file or label_file_exists):
        return recording
    if recording.labels is not None:
        if options.label_topic:
            return recording
        log_warning(f"{path}: the labels in {label_file} override those in the recording.")
    return replace(recording, labels=read_labels(label_file, recording))
