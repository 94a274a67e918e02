"""Incremental writing of a demonstration to CSV, so that an interrupted one is kept."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tactum.errors import RigError, UserError
from tactum.recording.text import escape_formula, format_csv
from tactum.system.background_writer import BackgroundLineWriter

MAX_BACKLOG_ROWS = 500_000
SYNC_INTERVAL_S = 0.5
MAX_ROW_BYTES = 1 << 16
POSITION_HISTORY_LENGTH = 256


class Recorder:
    """Writes one row per sample, with the axis positions interpolated to the sample's time."""

    def __init__(self, writer: BackgroundLineWriter, has_labels: bool) -> None:
        """Start with no pending samples, no position history and a `row_count` of 0.

        `writer` receives the CSV rows. If `has_labels` is true, each row ends with a label column.
        """
        self._writer, self._has_labels = writer, has_labels
        self._pending_samples: deque[tuple[float, list[float], str]] = deque()
        self._position_history: deque[tuple[float, Sequence[float]]] = deque(
            maxlen=POSITION_HISTORY_LENGTH
        )
        self._first_s: float | None = None
        self.row_count = 0

    def add_sample(self, time_s: float, values: list[float], label: str) -> None:
        """Queue a sample until positions at or after `time_s` are available."""
        self._pending_samples.append((time_s, values, label))

    def add_positions(self, time_s: float, positions: Sequence[float]) -> None:
        """Store the axis positions at `time_s`, and write the queued samples up to that time.

        Raises `RigError` if the background writer has failed or dropped a row.
        """
        if self._writer.error or self._writer.dropped_count:
            reason = self._writer.error.strerror if self._writer.error else "the disk is too slow"
            raise RigError(f"the recording stops early: {reason}. The earlier rows are kept.")
        self._position_history.append((time_s, positions))
        while self._pending_samples and self._pending_samples[0][0] <= time_s:
            self._write_row(*self._pending_samples.popleft())

    def flush(self) -> None:
        """Write all queued samples, using the last known positions."""
        while self._pending_samples and self._position_history:
            self._write_row(*self._pending_samples.popleft())

    def _write_row(self, time_s: float, values: list[float], label: str) -> None:
        """Write one row, with interpolated positions and a time relative to the first row."""
        later = self._position_history[-1]
        for earlier in reversed(self._position_history):
            if earlier[0] <= time_s:
                break
            later = earlier
        positions = [
            float(np.interp(time_s, (earlier[0], later[0]), pair))
            for pair in zip(earlier[1], later[1], strict=True)
        ]
        self._first_s = time_s if self._first_s is None else self._first_s
        row = [round(time_s - self._first_s, 6), *values, *positions]
        self._writer.write(format_csv([[*row, *[escape_formula(label)] * self._has_labels]]))
        self.row_count += 1


@contextmanager
def open_recorder(
    path: Path, columns: Sequence[tuple[str, str | None]], has_labels: bool
) -> Iterator[Recorder]:
    """Create a CSV file at `path`, which must not exist, and yield a recorder that appends to it.

    `columns` gives the (name, unit) of each column after the time. On exit, the file is truncated
    to whole rows, or deleted if it has none.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("x", encoding="utf-8", newline="")
    except FileExistsError as error:
        raise UserError(f"{path}: it exists already.", hint="Choose another name.") from error
    except OSError as error:
        raise UserError(
            f"{path}: cannot write ({error.strerror}).", hint="Choose another path."
        ) from error
    synced_s = 0.0

    def sync_if_due() -> None:
        """Call `os.fsync` on the file if more than `SYNC_INTERVAL_S` has passed since the last."""
        nonlocal synced_s
        if time.monotonic() - synced_s > SYNC_INTERVAL_S:
            synced_s = time.monotonic()
            os.fsync(file.fileno())

    writer = BackgroundLineWriter(file, MAX_BACKLOG_ROWS, sync_if_due)
    recorder = Recorder(writer, has_labels)
    try:
        with file, writer:
            names = [escape_formula(f"{name} [{unit}]" if unit else name) for name, unit in columns]
            writer.write(format_csv([["t [s]", *names, *["label"] * has_labels]]))
            try:
                yield recorder
            finally:
                recorder.flush()
    except OSError as error:
        raise RigError(f"{path}: the recording stops early: {error.strerror}.") from error
    finally:
        if recorder.row_count:
            _truncate_partial_row(path)
        else:
            path.unlink()


def _truncate_partial_row(path: Path) -> None:
    """Remove an incomplete last row, which a full disk can leave."""
    with suppress(OSError), path.open("r+b") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_ROW_BYTES))
        file.truncate(start + file.read().rfind(b"\n") + 1)
        os.fsync(file.fileno())
