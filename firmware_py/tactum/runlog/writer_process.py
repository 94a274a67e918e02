"""The process that writes a run log from the encoded records on its standard input.

Its only argument is its configuration, as JSON. It prints an empty line when it is ready, and on
exit a line with the reason that records were lost, which is empty if none were.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select
from typing import Any

from tactum.runlog.codec import Message, RecordCodec
from tactum.runlog.format import EVENT_TOPIC, GAP_EVENT, LogHeader
from tactum.runlog.log_file import LogFile

SYNC_INTERVAL_S = 0.5
RETRY_INTERVAL_S = 5.0
# Sleeping between reads means that the control loop's writes seldom have to wake a blocked reader.
POLL_INTERVAL_S = 0.02
MAX_BUFFERED_EVENTS = 1000
_READ_BYTES = 1 << 16
_STDERR_DESCRIPTOR = 2


class LogWriterProcess:
    """Writes messages to rotating log files, and recovers from I/O errors.

    While no file is open, events are buffered and all other messages are dropped.

    Attributes:
        failure_reason: The description of the latest I/O error, or None if there was none.
    """

    def __init__(
        self,
        path: Path,
        header: LogHeader,
        started_ns: int,
        file_bytes: int,
        keep_files: int,
        now_s: Callable[[], float] = time.monotonic,
    ) -> None:
        """Store the log settings, and start with no open file and no buffered events.

        Args:
            path: The path of the current log file.
            header: The header to write to each file.
            started_ns: The run's start, in nanoseconds since the Unix epoch.
            file_bytes: The file size at which to rotate.
            keep_files: The maximum number of files to keep.
            now_s: The monotonic clock that schedules retries and syncs, in seconds.
        """
        self._path, self._header, self._started_ns = path, header, started_ns
        self._file_bytes, self._keep_files, self._now_s = file_bytes, keep_files, now_s
        self._file: LogFile | None = None
        self._buffered_events: list[Message] = []
        self._part_count, self._has_readings, self._is_failing = 0, False, False
        self._next_retry_s = self._next_sync_s = now_s()
        self._latest_t_s = 0.0
        self.failure_reason: str | None = None

    def write_message(self, topic: str, fields: dict[str, Any]) -> None:
        """Write one message, first starting a new file if the current one is full or none is open.

        No file is created before the first sample or axis reading, or within `RETRY_INTERVAL_S` of
        an I/O error.
        """
        # A run that fails before its first reading must not rotate an older log out.
        self._has_readings = self._has_readings or topic != EVENT_TOPIC
        self._latest_t_s = fields["t_s"]
        with self._handle_io_errors():
            if self._file and self._file.size_bytes >= self._file_bytes:
                self._file.finish_file(ends_run=False)
                self._file = None
            if self._file is None and self._has_readings and self._now_s() >= self._next_retry_s:
                self._open_next_file()
            if self._file:
                self._file.add_message(topic, fields)
        if (
            self._file is None
            and topic == EVENT_TOPIC
            and len(self._buffered_events) < MAX_BUFFERED_EVENTS
        ):
            self._buffered_events.append((topic, fields))

    def sync_if_due(self) -> None:
        """Sync the open file to disk if `SYNC_INTERVAL_S` has passed since the last sync."""
        if self._file and self._now_s() >= self._next_sync_s:
            self._next_sync_s = self._now_s() + SYNC_INTERVAL_S
            with self._handle_io_errors():
                self._file.sync_to_disk()

    def close(self, has_ended: bool) -> None:
        """Finish the log, and mark it as unfinished unless the run `has_ended` normally.

        If no file is open, one is created, unless the run neither ended normally nor logged a
        reading.
        """
        with self._handle_io_errors():
            if self._file is None and (self._has_readings or has_ended):
                self._open_next_file()
            if self._file:
                self._file.finish_file(has_ended)

    def _open_next_file(self) -> None:
        """Create the run's next file, and write the buffered events to it."""
        file = LogFile(
            self._path, self._header, self._started_ns, self._part_count, self._keep_files
        )
        self._file, self._part_count = file, self._part_count + 1
        for message in self._buffered_events:
            file.add_message(*message)
        self._buffered_events, self._is_failing = [], False

    @contextmanager
    def _handle_io_errors(self) -> Iterator[None]:
        """Suppress an `OSError`, close the log file and schedule a retry.

        The first error of a series also buffers a log event that reports the lost records, and
        prints a warning on standard error.
        """
        try:
            yield
        except OSError as error:
            if self._file:
                self._file.close_without_index()
            self._file, self._next_retry_s = None, self._now_s() + RETRY_INTERVAL_S
            self.failure_reason = error.strerror or repr(error)
            if not self._is_failing:
                self._is_failing = True
                text = (
                    "records were lost because the log could not be written "
                    f"({self.failure_reason})"
                )
                gap = {"t_s": self._latest_t_s, "kind": GAP_EVENT, "text": text}
                self._buffered_events.append((EVENT_TOPIC, gap))
                _write_line(f"tactum: {self._path}: {text}. Trying again.", _STDERR_DESCRIPTOR)


def _write_line(line: str, descriptor: int) -> None:
    """Write `line` and a newline to the file `descriptor`, ignoring I/O errors."""
    with suppress(OSError):  # the reader may have exited
        os.write(descriptor, f"{line}\n".encode(errors="replace"))


def main(config: dict[str, Any]) -> None:
    """Write the records on standard input to the log, until the pipe closes.

    `config` holds the `LogWriterProcess` arguments, with `path` as text and `header` as a dict.
    """
    # Exit only when the pipe closes, so that the log records the stop that these signals cause.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    header = LogHeader(**config.pop("header"))
    codec = RecordCodec(header)
    writer = LogWriterProcess(Path(config.pop("path")), header, **config)
    input_descriptor, status_descriptor = sys.stdin.fileno(), sys.stdout.fileno()
    _write_line("", status_descriptor)
    while True:
        chunk = b""
        is_readable = select([input_descriptor], [], [], POLL_INTERVAL_S)[0]
        if is_readable and not (chunk := os.read(input_descriptor, _READ_BYTES)):
            break
        for message in codec.decode_chunk(chunk):
            writer.write_message(*message)
        writer.sync_if_due()
        if len(chunk) < _READ_BYTES // 2:
            time.sleep(POLL_INTERVAL_S)
    writer.close(codec.has_ended)
    _write_line(writer.failure_reason or "", status_descriptor)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
