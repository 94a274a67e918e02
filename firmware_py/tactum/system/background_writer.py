"""Non-blocking text output, for loops that must not wait for a disk, a pipe or a terminal."""

import fcntl
import os
import select
import stat
import termios
import threading
from collections import deque
from collections.abc import Callable
from typing import Self, TextIO

CLOSE_TIMEOUT_S = 5.0  # Bounds the final flush, since the reader may have stopped reading.
READER_POLL_MS = 1


def _is_pipe(file: TextIO) -> bool:
    """Return whether `file` is a pipe or FIFO; False if it has no file descriptor."""
    try:
        return stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
    except OSError:  # The stream has no file descriptor.
        return False


class BackgroundLineWriter:
    """Context manager that writes queued lines to a stream from a background thread.

    Attributes:
        dropped_count: Number of lines discarded because the queue was full.
        error: The error that terminated the thread, or None.
    """

    def __init__(
        self,
        file: TextIO,
        capacity: int = 1000,
        after_flush: Callable[[], object] = lambda: None,
        latest_only: bool = False,
    ) -> None:
        """Prepare the writer. The thread starts when the context is entered.

        Args:
            capacity: Queue length in lines. When the queue is full, the oldest line is dropped.
            after_flush: Called on the thread after each flush.
            latest_only: If `file` is a pipe whose reader lags, write only the newest line.
        """
        self._file, self._after_flush = file, after_flush
        self._skips_for_slow_reader = latest_only and _is_pipe(file)
        self._lines: deque[str] = deque(maxlen=capacity)
        self._has_work, self._is_closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run_writer, name="tactum-lines", daemon=True)
        self.dropped_count = 0
        self.error: OSError | None = None

    def __enter__(self) -> Self:
        """Start the writer thread and return this writer."""
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Signal the thread to write the queued lines and exit; wait up to `CLOSE_TIMEOUT_S`."""
        self._is_closing = True
        self._has_work.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def write(self, line: str) -> None:
        """Queue `line`, which includes its newline, without blocking."""
        self.dropped_count += len(self._lines) == self._lines.maxlen
        self._lines.append(line)
        if not self._has_work.is_set():
            self._has_work.set()

    def _wait_for_reader(self) -> None:
        """Block until the pipe is empty or closing, discarding all but the newest queued line.

        A pipe buffers hundreds of lines, which would be seconds old when a slow reader got to them.
        """
        error_poller = select.poll()
        error_poller.register(self._file, select.POLLERR)
        while any(fcntl.ioctl(self._file, termios.FIONREAD, bytes(4))) and not self._is_closing:
            if error_poller.poll(READER_POLL_MS):
                return
            while len(self._lines) > 1:
                self._lines.popleft()

    def _run_writer(self) -> None:
        """Write and flush queued lines until the context exits, or an `OSError` sets `error`."""
        try:
            while self._lines or not self._is_closing:
                self._has_work.wait()
                self._has_work.clear()
                if self._skips_for_slow_reader:
                    self._wait_for_reader()
                is_last = self._is_closing
                self._file.write("".join([self._lines.popleft() for _ in range(len(self._lines))]))
                self._file.flush()
                self._after_flush()
                if is_last:
                    return
        except OSError as error:
            self.error = error
