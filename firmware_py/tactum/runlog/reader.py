"""Read a run log, whether complete or truncated."""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
from mcap.records import Channel, Footer, McapRecord, Message, Metadata

from tactum.errors import UserError, add_context
from tactum.runlog.format import (
    AXES_TOPIC,
    EVENT_TOPIC,
    FORMAT_VERSION,
    METADATA_NAME,
    SAMPLE_TOPIC,
    UNFINISHED_METADATA_NAME,
    LogHeader,
)
from tactum.runlog.records import read_intact_records, read_top_level_records
from tactum.runlog.rotation import is_rotated_file, list_log_files
from tactum.system.files import open_input
from tactum.system.json_document import parse_json
from tactum.system.validation import Text, convert_value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_FILE_BYTES = 2 << 30  # more than log.file_mb allows
MAX_COLUMNS = 2000
_MAX_TIME_S, _MAX_AXIS_VALUE = 1e10, 1e100
# The metadata is a log's second record, and a file that is not a log may be huge.
_METADATA_SEARCH_RECORDS = 8


class LogEvent(NamedTuple):
    """An event at run time `t_s`, of a `kind` such as "state" or "fault"."""

    t_s: float
    kind: str
    text: str


@dataclass(frozen=True, eq=False)
class RunLog:
    """A logged run as arrays with one row per record. Non-finite values are read as NaN."""

    header: LogHeader
    sample_t_s: NDArray[np.float64]  # (samples,)
    values: NDArray[np.float64]  # (samples, channels)
    gestures: NDArray[np.object_]  # (samples,) names
    confidences: NDArray[np.float64]  # (samples,)
    guidance: NDArray[np.float64]  # (samples, outputs)
    labels: NDArray[np.object_]  # (samples,) true gestures, "" where not known
    axes_t_s: NDArray[np.float64]  # (readings,)
    setpoints: NDArray[np.float64]  # (readings, axes)
    positions: NDArray[np.float64]  # (readings, axes)
    efforts: NDArray[np.float64]  # (readings, axes)
    events: tuple[LogEvent, ...]
    complete: bool  # False if the run was killed or is still running, or the file is corrupt
    missing_files: int = 0  # files of this run that rotation or a user has deleted

    @property
    def following_errors(self) -> NDArray[np.float64]:
        """Set-point minus measured position, shape (readings, axes), in each axis's unit."""
        return self.setpoints - self.positions


class _LogPart(NamedTuple):
    """The metadata of one file of a run log."""

    path: Path
    header: LogHeader
    started_ns: str | None  # identifies the run
    part_index: int


def is_run_log(path: Path) -> bool:
    """Return whether `path` is a readable MCAP file with run metadata, of any format version."""
    try:
        return _read_metadata(path) is not None
    except OSError:
        return False


def read_log_header(path: Path) -> LogHeader:
    """Return the header of the log at `path`, or raise `UserError` if it is not a valid log."""
    with _convert_to_user_errors(path):
        return _read_part(path).header


def read_run_log(path: Path | str, on_progress: Callable[[float], None] | None = None) -> RunLog:
    """Read the intact records of the run that `path` belongs to, from all its rotated files.

    `on_progress` is called with the fraction read. Raises `UserError` if `path` is unreadable or is
    not a valid log.
    """
    with _convert_to_user_errors(path):
        parts = _find_parts(Path(path))
        builder = _RunLogBuilder(parts[0].header)
        for files_read, part in enumerate(parts):
            builder.start_file()
            with open_input(part.path) as file:
                if (size_bytes := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                    raise UserError(
                        f"{part.path}: a log file is at most 2 GiB, got {size_bytes:,} bytes.",
                        hint="Check the path.",
                    )
                for index, record in enumerate(read_intact_records(file)):
                    builder.add_record(record)
                    if on_progress and index % 10_000 == 0:
                        on_progress((files_read + min(1.0, file.tell() / size_bytes)) / len(parts))
        return builder.build_log(missing_files=parts[-1].part_index + 1 - len(parts))


@contextmanager
def _convert_to_user_errors(path: Path | str) -> Iterator[None]:
    """Re-raise I/O errors and errors from malformed content as a `UserError` about `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path}: cannot read ({error.strerror}).", hint="Check the path."
        ) from error
    except UserError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise _build_invalid_log_error(path) from error


def _find_parts(path: Path) -> list[_LogPart]:
    """Return the existing files of the run that `path` belongs to, in the order written."""
    files = (
        list_log_files(Path(os.path.realpath(path))) if path.is_file() or not path.exists() else []
    )
    # A power cut during rotation leaves no file with the unnumbered name.
    requested_part = _read_part(
        path if path.exists() or not files or is_rotated_file(path) else files[-1]
    )
    parts = {requested_part.part_index: requested_part}
    for file in files if requested_part.started_ns else ():
        with suppress(UserError), _convert_to_user_errors(file):
            if (part := _read_part(file)).started_ns == requested_part.started_ns:
                parts.setdefault(part.part_index, part)
    return [parts[part_index] for part_index in sorted(parts)]


def _build_invalid_log_error(path: Path | str) -> UserError:
    """Return the `UserError` that reports that the file at `path` is not a run log."""
    return UserError(
        f"{path}: this is not a run's log.", hint="Make one with 'tactum run RIG --log FILE'."
    )


def _read_metadata(path: Path) -> dict[str, str] | None:
    """Return the run metadata from the first records of `path`, or None if there is none."""
    with open_input(path) as file:
        for record in islice(read_top_level_records(file), _METADATA_SEARCH_RECORDS):
            if isinstance(record, Metadata) and record.name == METADATA_NAME:
                return record.metadata
    return None


def _read_part(path: Path) -> _LogPart:
    """Return a log file's validated header, run start time and index among its run's files.

    Raises `UserError` if `path` is not a run log, or has another format version.
    """
    if (metadata := _read_metadata(path)) is None:
        raise _build_invalid_log_error(path)
    if (version := int(metadata["version"])) != FORMAT_VERSION:
        raise UserError(
            f"{path}: this log has format version {version!r:.40}, and this Tactum reads "
            f"version {FORMAT_VERSION}.",
            hint="Use the version of Tactum that wrote it.",
        )
    if not 0 <= (part_index := int(metadata.get("part", 0))) < 1 << 32:
        raise _build_invalid_log_error(path)
    try:
        header = _parse_header(metadata["header"])
    except UserError as error:
        raise add_context(path, error) from error
    return _LogPart(path, header, metadata.get("started_ns"), part_index)


def _parse_header(text: str) -> LogHeader:
    """Parse and validate the JSON `text` of a log header."""
    entries = parse_json(text)
    convert_value([entries["rig_name"], entries["backend"]], list[Text])
    convert_value(entries["gestures"], list[Text])
    for key in "channels", "outputs", "axes":
        if len(names := convert_value(entries[key], list[Text])) > MAX_COLUMNS:
            raise UserError(
                f"a log has at most {MAX_COLUMNS:,} {key}, got {len(names):,}.",
                hint="Check where it came from.",
            )
        if len(set(names)) < len(names):
            raise ValueError(f"the header's {key} contain a duplicate name")
    for key in "channel_units", "output_units", "axis_units":
        convert_value(entries.get(key, []), list[Text | None])
    return LogHeader(**entries)


class _RunLogBuilder:
    """Accumulates messages in packed arrays, since an hour's log holds millions of them."""

    def __init__(self, header: LogHeader) -> None:
        """Create empty sample, axis and event buffers for a log with the columns in `header`."""
        self._header = header
        self._topics: dict[int, str] = {}
        self._samples, self._axes = array("d"), array("d")
        self._gestures: list[str] = []
        self._labels: list[str] = []
        self._interned_names: dict[str, str] = {}  # interns the gesture and label strings
        self._events: list[LogEvent] = []
        self._has_footer = self._is_unfinished = False

    def start_file(self) -> None:
        """Reset the per-file state: channel IDs, and the footer and unfinished flags."""
        self._topics, self._has_footer, self._is_unfinished = {}, False, False

    def add_record(self, record: McapRecord) -> None:
        """Store a message, or update the per-file state from any other MCAP record."""
        if isinstance(record, Message):
            self._add_message(self._topics[record.channel_id], orjson.loads(record.data))
        elif isinstance(record, Channel):
            self._topics[record.id] = record.topic
        elif isinstance(record, Footer):
            self._has_footer = True
        elif isinstance(record, Metadata) and record.name == UNFINISHED_METADATA_NAME:
            self._is_unfinished = True

    def _add_message(self, topic: str, message: dict[str, Any]) -> None:
        """Append a decoded message to the arrays of its `topic`. Other topics are ignored."""
        if topic == SAMPLE_TOPIC:
            self._samples.extend(_extract_values(message, ("t_s", "confidence")))
            self._samples.extend(_extract_values(message["values"], self._header.channels))
            self._samples.extend(_extract_values(message["guidance"], self._header.outputs))
            gesture, label = message["gesture"], message.get("label", "")
            self._gestures.append(self._interned_names.setdefault(gesture, gesture))
            self._labels.append(self._interned_names.setdefault(label, label))
        elif topic == AXES_TOPIC:
            self._axes.append(message["t_s"])
            for key in ("setpoints", "positions", "efforts"):
                self._axes.extend(_extract_values(message[key], self._header.axes))
        elif topic == EVENT_TOPIC:
            kind, text = convert_value([message["kind"], message["text"]], list[Text])
            self._events.append(LogEvent(convert_value(message["t_s"], float), kind, text))

    def build_log(self, missing_files: int) -> RunLog:
        """Return a `RunLog` of the samples, axis readings and events added so far.

        `missing_files` counts the run's files that no longer exist. Raises `ValueError` if a time
        or an axis value is out of range.
        """
        import numpy as np  # deferred: the writer process imports this package without NumPy

        header = self._header
        guidance_column = 2 + len(header.channels)
        samples = np.asarray(self._samples).reshape(-1, guidance_column + len(header.outputs))
        axes = np.asarray(self._axes).reshape(-1, 1 + 3 * len(header.axes))
        convert_value(list(self._interned_names), list[Text])
        times_s = np.r_[samples[:, 0], axes[:, 0], [event.t_s for event in self._events]]
        if not (np.abs(times_s) <= _MAX_TIME_S).all() or (np.abs(axes) > _MAX_AXIS_VALUE).any():
            raise ValueError("a time or an axis value is out of range")
        samples[np.isinf(samples)] = np.nan
        setpoints, positions, efforts = np.hsplit(axes[:, 1:], 3)
        return RunLog(
            header=header,
            sample_t_s=samples[:, 0],
            values=samples[:, 2:guidance_column],
            gestures=np.array(self._gestures, dtype=object),
            confidences=samples[:, 1],
            guidance=samples[:, guidance_column:],
            labels=np.array(self._labels, dtype=object),
            axes_t_s=axes[:, 0],
            setpoints=setpoints,
            positions=positions,
            efforts=efforts,
            events=tuple(self._events),
            complete=self._has_footer and not self._is_unfinished,
            missing_files=missing_files,
        )


def _extract_values(fields: dict[str, float], names: Sequence[str]) -> list[float]:
    """Return the value in `fields` of each of `names`, or NaN where it is missing."""
    return [fields.get(name, math.nan) for name in names]
