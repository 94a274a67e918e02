"""Checks of the SPI link and the core. They send no command that configures, arms or disarms."""

import os
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from tactum.config.rig import RigConfig
from tactum.diagnostics.check_result import CheckResult, parse_problem
from tactum.errors import UserError
from tactum.link.driver import CoreDriver
from tactum.link.port import Port
from tactum.link.transport import LinkError
from tactum.machine.core_settings import compute_core_settings
from tactum.machine.telemetry import decode_faults
from tactum.wire.boards import MAX_SPI_HZ
from tactum.wire.faults import Fault
from tactum.wire.frames import Command, State

# 1 MHz is omitted, because a Pi 4 is reported to release chip select early near that rate.
CLOCKS_HZ = (500_000, 2_000_000, 4_000_000, 6_000_000, 8_000_000, 12_000_000, MAX_SPI_HZ)
FRAMES_PER_CLOCK = 200
PATTERN_BYTES = 64
_WIRING_HINT = "Shorten the wires and run a ground wire beside SCLK."


@runtime_checkable
class ClockedPort(Port, Protocol):
    """A port whose SPI clock rate can be changed."""

    def set_clock(self, clock_hz: int) -> None:
        """Set the SPI clock rate of subsequent transfers."""


def check_spi_device(rig: RigConfig) -> CheckResult:
    """Check that the rig's SPI device exists and that this user may read and write it."""
    path = Path(rig.link.device)
    if not os.access(path, os.F_OK):
        hint = (
            "Put dtparam=spi=on in /boot/firmware/config.txt and restart, or correct link.device. "
            "Without a Pi, try --backend sim."
        )
        return CheckResult("permissions", "failed", f"there is no {path}", hint)
    if not os.access(path, os.R_OK | os.W_OK):
        hint = "Run 'sudo adduser $USER spi', and log in again."
        return CheckResult("permissions", "failed", f"no permission to open {path}", hint)
    return CheckResult("permissions", "ok", f"{path} can be read and written")


def connect_core(port: Port) -> CoreDriver:
    """Return a driver for the core on `port`, retrying at the slowest clock if the link fails.

    The retry lets a later check report that `link.clock_hz` is too high.
    """
    if isinstance(port, ClockedPort):
        with suppress(LinkError):
            return CoreDriver(port)
        port.set_clock(CLOCKS_HZ[0])
    return CoreDriver(port)


def check_connected_core(core: CoreDriver, rig: RigConfig) -> Iterator[CheckResult]:
    """Yield the results of the identity, bitstream, fault and, on real SPI, clock checks."""
    spec = core.spec
    yield CheckResult(
        "identity",
        "ok",
        f"a Tactum core at {spec.clock_hz / 1e6:g} MHz, with {spec.axes} axes, a "
        f"{spec.servo_hz:g} Hz servo and {spec.library_words} library words",
    )
    try:
        compute_core_settings(rig, spec)  # This also checks the core's pin assignment.
        yield CheckResult("bitstream", "ok", "it can run this rig")
    except UserError as error:
        yield CheckResult.from_error("bitstream", error)
    yield _check_faults(core, rig)
    if isinstance(port := core.port, ClockedPort):
        yield _check_spi_clock(core, port, rig.link.clock_hz)


def _check_faults(core: CoreDriver, rig: RigConfig) -> CheckResult:
    """Return a failure if the emergency stop is open, or a warning if faults are latched."""
    reply = core.execute_command(Command.STATUS)
    if reply.state & State.STOP_OPEN:
        return CheckResult.from_error("faults", parse_problem(Fault.EMERGENCY_STOP.meaning))
    if faults := decode_faults(rig, reply):
        names = ", ".join(fault.name for fault in faults)
        hint = "Start 'tactum run', see 'tactum status', and run 'tactum reset'."
        return CheckResult("faults", "warning", f"latched earlier: {names}", hint)
    return CheckResult("faults", "ok", "none, and the emergency stop's loop is closed")


def _check_spi_clock(core: CoreDriver, port: ClockedPort, configured_hz: int) -> CheckResult:
    """Find the highest error-free SPI clock, and check that `configured_hz` is below it.

    Leaves `port` at the lower of those two rates.
    """
    max_clean_hz, failing_hz = 0, None
    for clock_hz in sorted({*CLOCKS_HZ, configured_hz}):
        if not _is_error_free(core, port, clock_hz):
            failing_hz = clock_hz
            break
        max_clean_hz = clock_hz
    port.set_clock(min(configured_hz, max_clean_hz or CLOCKS_HZ[0]))
    if not max_clean_hz:
        return CheckResult("spi clock", "failed", "frames are damaged at every clock", _WIRING_HINT)
    detail = (
        f"clean up to {max_clean_hz / 1e6:g} MHz, and link.clock_hz is {configured_hz / 1e6:g} MHz"
    )
    if failing_hz is None or configured_hz < max_clean_hz:
        return CheckResult("spi clock", "ok", detail)
    # Suggest the next lower clock, as a margin.
    safe_hz = max((hz for hz in CLOCKS_HZ if hz < max_clean_hz), default=max_clean_hz)
    hint = f"{_WIRING_HINT} Or set link.clock_hz to {safe_hz}."
    return CheckResult(
        "spi clock", "failed" if configured_hz > max_clean_hz else "warning", detail, hint
    )


class _RequestCounter:
    """Port wrapper that counts requests, to detect the driver's silent retries."""

    def __init__(self, port: Port) -> None:
        """Wrap `port` with a `request_count` of 0, and delegate `now_s` and `sleep` to it."""
        self._port, self.request_count = port, 0
        self.now_s, self.sleep = port.now_s, port.sleep

    def transfer(self, data: bytes) -> bytes:
        """Forward a transfer, and count it as a request unless `data` is all zeros."""
        self.request_count += any(data)
        return self._port.transfer(data)


def _is_error_free(core: CoreDriver, port: ClockedPort, clock_hz: int) -> bool:
    """Return whether `FRAMES_PER_CLOCK` random frames all pass at `clock_hz` without a retry."""
    counter, rng = _RequestCounter(port), random.Random(clock_hz)
    core.port = counter
    try:
        port.set_clock(clock_hz)
        for frame_number in range(1, FRAMES_PER_CLOCK + 1):
            # STATUS takes no payload, so the core verifies this frame's CRC and then rejects it.
            core.send_request(Command.STATUS, rng.randbytes(PATTERN_BYTES))
            if counter.request_count > frame_number:
                return False
    except LinkError:
        return False
    finally:
        core.port = port
    return True
