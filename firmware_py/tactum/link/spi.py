"""The `spi` back end: a real board on Linux's spidev."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.link.transport import LinkError

MIN_SLEEP_S = 100e-6  # Linux oversleeps by about this much, so shorter sleeps are skipped
_SPIDEV_PATH_PATTERN = re.compile(r"/dev/spidev(\d+)\.(\d+)")


class SpiPort:
    """A `Port` on an open `spidev.SpiDev`."""

    def __init__(self, device: Any) -> None:
        """Wrap `device`, a `spidev.SpiDev` that the caller has already opened and configured."""
        self._device = device

    def transfer(self, data: bytes) -> bytes:
        """Send `data` and return the bytes received; raise `LinkError` if the kernel refuses."""
        # `xfer` holds chip select. It also keeps the GIL, which could be slow to reacquire.
        try:
            return bytes(self._device.xfer(data))
        except OSError as error:
            raise LinkError(
                f"the SPI transfer failed: {error}.", hint="Check the kernel log."
            ) from error

    def set_clock(self, clock_hz: int) -> None:
        """Set the SCK frequency of later transfers; raise `LinkError` if the kernel refuses."""
        try:
            self._device.max_speed_hz = clock_hz
        except OSError as error:
            raise LinkError(
                f"SPI cannot run at {clock_hz} Hz: {error}.", hint="Use a lower frequency."
            ) from error

    def now_s(self) -> float:
        """Return the system's monotonic time, in seconds."""
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        """Sleep for `duration_s`, or return immediately if that is under `MIN_SLEEP_S`."""
        if duration_s >= MIN_SLEEP_S:
            time.sleep(duration_s)


def _open_device(device: Any, path: str) -> None:
    """Open the `spidev.SpiDev` `device` on `path`, by bus and chip select number if possible.

    Other paths need `open_path`, which spidev added in 3.8; Debian 12 ships 3.6.
    """
    if match := _SPIDEV_PATH_PATTERN.fullmatch(os.path.realpath(path)):
        device.open(*map(int, match.groups()))
    elif hasattr(device, "open_path"):
        device.open_path(path)
    else:
        raise UserError(
            f"{path}: this version of spidev opens only paths of the form /dev/spidevBUS.CS.",
            hint="Set link.device to one like /dev/spidev0.0, or to a symbolic link to one.",
        )


@contextmanager
def open_port(rig: RigConfig) -> Iterator[SpiPort]:
    """Open and exclusively lock `rig.link.device`, and yield it in SPI mode 0 at `link.clock_hz`.

    Raises:
        UserError: spidev is not installed, or the device is locked or cannot be opened.
    """
    try:
        import spidev
    except ImportError as error:
        raise UserError(
            "the spi back end needs the spidev package.",
            hint="Run 'pip install spidev', or try --backend sim.",
        ) from error
    path = rig.link.device
    with closing(spidev.SpiDev()) as device:
        try:
            _open_device(device, path)
            fcntl.flock(device.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            device.mode = 0
            device.max_speed_hz = rig.link.clock_hz
        except BlockingIOError as error:
            raise UserError(
                f"{path}: another Tactum process has locked the device.",
                hint="Stop that process first.",
            ) from error
        except OSError as error:
            raise UserError(
                f"{path}: cannot open the SPI device ({error.strerror}).",
                hint="Put dtparam=spi=on in /boot/firmware/config.txt and join the spi group, or "
                "try --backend sim.",
            ) from error
        yield SpiPort(device)
