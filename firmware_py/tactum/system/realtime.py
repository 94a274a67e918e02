"""Process settings for low wake-up latency, and systemd notifications."""

import ctypes
import gc
import os
import resource
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

REAL_TIME_PRIORITY = 40  # below the kernel's interrupt threads, on which SPI and the sensors depend
SWITCH_INTERVAL_S = 100e-6  # how long another thread may hold the GIL
GC_THRESHOLD_OBJECTS = 5000
NOTIFY_INTERVAL_S = 0.5
# Pages are locked as they are first used. Locking all that is mapped would take 490 MB, not 160.
_MCL_CURRENT_FUTURE_ON_FAULT = 7


@contextmanager
def enter_real_time_mode(request_priority: bool) -> Iterator[bool]:
    """Disable automatic garbage collection, and shorten the thread switch interval, until exit.

    If `request_priority`, also try to get real-time priority. Yields whether the process has it.
    """
    interval_s, was_collecting = sys.getswitchinterval(), gc.isenabled()
    gc.collect()
    gc.freeze()  # so that a collection between ticks scans few objects
    gc.disable()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    has_priority = request_priority and _raise_priority()
    try:
        yield has_priority
    finally:
        if has_priority:
            os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
        sys.setswitchinterval(interval_s)
        gc.unfreeze()
        if was_collecting:
            gc.enable()


def _raise_priority() -> bool:
    """Switch to SCHED_FIFO and lock memory if its limit allows. Return whether FIFO was granted."""
    try:
        os.sched_setscheduler(
            0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(REAL_TIME_PRIORITY)
        )
    except (OSError, AttributeError):  # not allowed, or not Linux
        return False
    # Under a finite limit, locking future pages would make later allocations fail.
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY:
        ctypes.CDLL(None).mlockall(_MCL_CURRENT_FUTURE_ON_FAULT)
    return True


def collect_garbage_if_due() -> None:
    """Collect garbage if enough objects have accumulated. Call between ticks.

    A normal tick creates no reference cycles, but a rejected command's traceback does.
    """
    if gc.get_count()[0] > GC_THRESHOLD_OBJECTS:
        gc.collect()


class SystemdNotifier:
    """A client of systemd's notification socket, which does nothing outside a service."""

    def __init__(self) -> None:
        """Read the socket address from `NOTIFY_SOCKET`, where a leading "@" means abstract."""
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._next_notification_s = 0.0

    def send_notification(self, state: str) -> None:
        """Send `state`, such as "READY=1", without blocking and ignoring errors."""
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
                sender.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

    def notify_watchdog(self) -> None:
        """Send "WATCHDOG=1", at most once per `NOTIFY_INTERVAL_S`."""
        if self._address and (now_s := time.monotonic()) >= self._next_notification_s:
            self._next_notification_s = now_s + NOTIFY_INTERVAL_S
            self.send_notification("WATCHDOG=1")
