"""Write a run log from a real-time loop without blocking it."""

import errno
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from select import select
from typing import Self

from tactum.errors import RigError, UserError
from tactum.runlog.codec import RecordCodec
from tactum.runlog.format import DEFAULT_FILE_MB, DEFAULT_KEEP_FILES, GAP_EVENT, LogHeader

PIPE_BYTES = 1 << 20  # Linux's limit without privileges: about 5 s of a 1 kHz rig
EVENT_RESERVE_BYTES = 1 << 18  # extra buffer for events, so that faults are dropped last
CLOSE_TIMEOUT_S = 30.0  # maximum wait for the writer process after the run stops


class RunLogWriter:
    """A context manager that sends records to a child process, which encodes and writes them.

    No write blocks: when the pipe is full, records are dropped and counted in `dropped_records`.
    With `lossless`, the default for a simulated run, the caller blocks instead. Any data loss is
    described by `problem`, and printed on standard error at exit.

    A file that reaches `file_mb`, or already exists at `path`, is rotated to a numbered name. At
    most `keep_files` files are kept.
    """

    def __init__(
        self,
        path: Path | str,
        header: LogHeader,
        lossless: bool | None = None,
        file_mb: float = DEFAULT_FILE_MB,
        keep_files: int = DEFAULT_KEEP_FILES,
    ) -> None:
        """Create the record codec and store the settings. `__enter__` starts the child process.

        `file_mb` is in units of 10^6 bytes. If `lossless` is None, `header.simulated` is used.
        """
        self.path, self.header = Path(path), header
        self.dropped_records = 0
        self._lossless = header.simulated if lossless is None else lossless
        self._rotation_limits = {"file_bytes": round(file_mb * 1e6), "keep_files": keep_files}
        self._codec = RecordCodec(header)
        self._pending_bytes = bytearray()  # events, and the remainder of a partly written record
        self._failure_reason: str | None = None
        self._has_readings = False
        self._reported_drop_count = 0
        self._last_drop_s = 0.0

    def __enter__(self) -> Self:
        """Start the writer process at normal priority, and wait until it is ready.

        Raises `UserError` if `path` cannot be written, and `RigError` if the process does not
        start.
        """
        config = {
            "path": str(self._prepare_path()),
            "header": asdict(self.header),
            "started_ns": time.time_ns(),
            **self._rotation_limits,
        }
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tactum.runlog.writer_process", json.dumps(config)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._record_pipe, self._status_pipe = self.process.stdin, self.process.stdout
        self._record_descriptor = self._record_pipe.fileno()
        with suppress(OSError, AttributeError):  # not Linux
            os.sched_setscheduler(self.process.pid, os.SCHED_OTHER, os.sched_param(0))
        with suppress(OSError, AttributeError):
            fcntl.fcntl(self._record_descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.set_blocking(self._record_descriptor, self._lossless)
        if not self._status_pipe.readline():
            self.process.communicate()
            raise RigError(
                f"{self.path}: the log's writer process did not start.",
                hint="See its output on standard error.",
            )
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Send the pending records, and wait for the writer process to finish the log.

        Unless the writer is lossless, the wait ends after `CLOSE_TIMEOUT_S`.
        """
        deadline_s = time.monotonic() + CLOSE_TIMEOUT_S
        self._queue_gap_event()
        if error_type is None or self._has_readings:
            self._pending_bytes += self._codec.encode_end()
        self._flush_pending()
        while self._pending_bytes and _wait_until_writable(self._record_descriptor, deadline_s):
            self._flush_pending()
        with self._record_pipe, self._status_pipe:
            self._record_pipe.close()
            try:
                self.process.wait(None if self._lossless else deadline_s - time.monotonic())
            except subprocess.TimeoutExpired:
                self._failure_reason = "the disk does not answer"
            else:
                reason = self._status_pipe.read().decode().strip() or None
                self._failure_reason = (
                    "its writer was killed" if self.process.returncode else reason
                )
        if self.problem:
            print(f"tactum: {self.problem}", file=sys.stderr)

    @property
    def problem(self) -> str | None:
        """A message that explains why the log is incomplete, or None if no data was lost."""
        if self._failure_reason is not None:
            return (
                f"{self.path}: part of the run is not in the log ({self._failure_reason}). The "
                "run was not affected. Free some space or log to another disk."
            )
        if self.dropped_records:
            return (
                f"{self.path}: {self.dropped_records} records are missing because the log fell "
                "behind. The run was not affected. Log to a faster disk."
            )
        return None

    def write_sample(
        self,
        t_s: float,
        values: Iterable[float],
        gesture: str,
        confidence: float,
        guidance: Iterable[float] | None,
        label: str | None = None,
    ) -> None:
        """Log a sensor sample with its recognized `gesture`, `confidence` and `guidance` outputs.

        `label` is the true gesture, if known.
        """
        self._has_readings = True
        self._send_record(
            t_s, self._codec.encode_sample(t_s, values, gesture, confidence, guidance, label)
        )

    def write_axes(
        self,
        t_s: float,
        setpoints: Iterable[float],
        positions: Iterable[float],
        efforts: Iterable[float],
    ) -> None:
        """Log all axes at time `t_s`. Positions are in each axis's unit, and efforts in [-1, 1]."""
        self._has_readings = True
        self._send_record(t_s, self._codec.encode_axes(t_s, setpoints, positions, efforts))

    def write_event(self, t_s: float, kind: str, text: str) -> None:
        """Log an event of a `kind` such as "state", "binding" or "fault"."""
        self._send_record(t_s, self._codec.encode_event(t_s, kind, text), EVENT_RESERVE_BYTES)

    def _send_record(self, t_s: float, record: bytes, reserve_bytes: int = 0) -> None:
        """Write `record` to the pipe, or drop it if more than `reserve_bytes` are still pending."""
        if self._pending_bytes:
            self._flush_pending()
        if len(self._pending_bytes) > reserve_bytes:
            self.dropped_records += 1
            self._last_drop_s = t_s
            return
        if not self._pending_bytes:
            self._queue_gap_event()
        self._pending_bytes += record
        self._flush_pending()

    def _queue_gap_event(self) -> None:
        """Queue a log event that counts the records dropped since the previous such
        event, if any.
        """
        if drop_count := self.dropped_records - self._reported_drop_count:
            self._reported_drop_count += drop_count
            text = f"{drop_count} records were dropped because the log fell behind"
            self._pending_bytes += self._codec.encode_event(self._last_drop_s, GAP_EVENT, text)

    def _flush_pending(self) -> None:
        """Write as many pending bytes as the pipe accepts; discard all if the pipe is broken."""
        try:
            del self._pending_bytes[: os.write(self._record_descriptor, self._pending_bytes)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # reported by `__exit__`
            self._pending_bytes.clear()

    def _prepare_path(self) -> Path:
        """Create the log's directory and return the log's real path.

        Raises `UserError` if the path is not a regular file, is locked by another run or is not
        writable, since the writer process would fail unnoticed. A full disk is not an error here,
        so that the run can proceed.
        """
        target = Path(os.path.realpath(self.path))
        try:
            if os.path.lexists(target) and not target.is_file():
                raise UserError(
                    f"{self.path}: this is not a regular file.", hint="Choose another name."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                with target.open("rb") as existing_file:
                    fcntl.flock(existing_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            tempfile.TemporaryFile(dir=target.parent).close()
        except BlockingIOError as error:
            raise UserError(
                f"{self.path}: another run logs here.", hint="Choose another name."
            ) from error
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise UserError(
                    f"{self.path}: cannot write the log ({error.strerror}).",
                    hint="Choose a writable directory.",
                ) from error
        return target


def _wait_until_writable(descriptor: int, deadline_s: float) -> bool:
    """Wait until `descriptor` is writable; return False if monotonic `deadline_s` passes first."""
    return bool(select([], [descriptor], [], max(0.0, deadline_s - time.monotonic()))[1])
