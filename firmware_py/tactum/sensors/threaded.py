"""The base class of sensors with blocking I/O, read by a thread that reconnects on failure."""

import errno
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from tactum.sensors import Sample
from tactum.sensors.live import LiveSensor

POLL_S = 0.05  # maximum wait for the device, which bounds the latency of `close`
RETRY_INTERVAL_S = 0.25
# Pause after each read, so that a high data rate cannot starve the control loop of the GIL.
YIELD_INTERVAL_S = 0.0003
CLOSE_TIMEOUT_S = 2.0
PRIORITY_SYNC_INTERVAL_S = 1.0


class SensorError(Exception):
    """A failed connection to a sensor. The message gives the cause, then the corrective action."""


class _ClosedError(Exception):
    """Raised by `pause` to exit `stream` once the sensor is closed."""


class ThreadedSensor(LiveSensor):
    """A `LiveSensor` whose thread calls `stream` again whenever it returns or fails.

    A subclass implements `stream` and `explain`, and its user calls `start`.
    """

    def __init__(self, units: Mapping[str, str | None], when_silent: str) -> None:
        """Create the sample queue and the daemon reader thread, without starting the thread."""
        super().__init__(units, when_silent)
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._stream_until_closed, name="tactum-sensor", daemon=True
        )
        self._next_priority_sync_s = 0.0

    def stream(self) -> None:
        """Connect, and `put` samples until the connection fails.

        An implementation must call `pause` at least every `POLL_S`.
        """
        raise NotImplementedError

    def explain(self, error: OSError) -> str:
        """Return the `problem` text for an `error` from `stream`: the cause, then the fix."""
        raise NotImplementedError

    def start(self) -> None:
        """Start the reader thread."""
        self._thread.start()

    def pause(self, duration_s: float = YIELD_INTERVAL_S) -> None:
        """Sleep for `duration_s`; raise `_ClosedError` to exit `stream` if the sensor is closed."""
        if self._closing.wait(duration_s):
            raise _ClosedError

    def read(self, elapsed_s: float) -> list[Sample]:
        """Return the queued samples, and periodically give the thread the caller's priority."""
        if (now_s := time.monotonic()) >= self._next_priority_sync_s:
            self._next_priority_sync_s = now_s + PRIORITY_SYNC_INTERVAL_S
            self._sync_thread_priority()
        return super().read(elapsed_s)

    def close(self) -> None:
        """Signal the thread to stop, and wait up to `CLOSE_TIMEOUT_S` for it."""
        self._closing.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _stream_until_closed(self) -> None:
        """Call `stream` repeatedly, reporting its errors and waiting between attempts."""
        with suppress(_ClosedError):
            while True:
                try:
                    self.stream()
                except SensorError as error:
                    self.complain(str(error))
                except OSError as error:
                    self.complain(self.explain(error))
                self.pause(RETRY_INTERVAL_S)

    def _sync_thread_priority(self) -> None:
        """Give the reader thread the calling thread's scheduling policy and priority, if permitted.

        Otherwise any process could delay a real-time caller by preempting the thread while it holds
        the GIL.
        """
        if self._thread.is_alive() and (thread_id := self._thread.native_id):
            with suppress(OSError, AttributeError):  # not allowed, or not Linux
                os.sched_setscheduler(thread_id, os.sched_getscheduler(0), os.sched_getparam(0))


def describe_device_error(path: str, error: OSError, group: str, missing_hint: str) -> str:
    """Return the cause of an `error` on the device file `path`, then the corrective action.

    `group` is the Unix group that may open the device. `missing_hint` is the corrective action if
    the file does not exist.
    """
    if error.errno == errno.ENOENT:
        return f"{path} is not there. {missing_hint}"
    if error.errno in (errno.EACCES, errno.EPERM):
        return f"{path} denies you access. Join the {group} group, and log in again."
    if error.errno in (errno.EAGAIN, errno.EBUSY):
        return f"{path} is in use by another program. Stop that one."
    return f"{path} failed ({error.strerror or error}). Check the cable, and sensor.device."
