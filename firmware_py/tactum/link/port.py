"""The interface between the driver and a back end: SPI transfers and a clock."""

from typing import Protocol


class Port(Protocol):
    """An SPI connection to a core. The spidev, simulator and cocotb back ends each implement it."""

    def transfer(self, data: bytes) -> bytes:
        """Send `data` in one full-duplex transfer, and return the bytes received.

        Chip select stays asserted throughout.
        """
        ...

    def now_s(self) -> float:
        """Return monotonic time in seconds, which is simulated time in a simulator."""
        ...

    def sleep(self, duration_s: float) -> None:
        """Wait for `duration_s` on the clock of `now_s`."""
