"""Driver for a device that sends lines of numbers in UDP datagrams."""

import errno
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Annotated

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, read_table
from tactum.errors import UserError
from tactum.sensors.csv_lines import CsvLineParser, CsvOptions
from tactum.sensors.threaded import POLL_S, ThreadedSensor

MAX_DATAGRAM_BYTES = 4096
BURST_DATAGRAMS = 8
RECEIVE_BUFFER_BYTES = 1 << 15  # small, so that excess datagrams are dropped, not read late


@dataclass(frozen=True, kw_only=True)
class _Options(CsvOptions):
    """The `[sensor]` keys of kind `csv_udp`."""

    port: Annotated[int, Between(1, 65535)]
    listen: str = "127.0.0.1"
    sender: str | None = None


class CsvUdpSensor(ThreadedSensor):
    """A sensor that listens on a UDP port and reads one sample per text line."""

    def __init__(self, options: _Options) -> None:
        """Build the line parser from `options`. The UDP socket is not bound until `start`."""
        self._options, self._description = options, f"UDP port {options.port} of {options.listen}"
        self._line_parser = CsvLineParser(options, f"the sender to {self._description}")
        is_local = IPv4Address(options.listen).is_loopback
        hint = " For one on another computer, set sensor.listen." if is_local else ""
        super().__init__(
            self._line_parser.units,
            f"nothing comes to {self._description}. Start the sender.{hint}",
        )

    def explain(self, error: OSError) -> str:
        """Return the message and corrective action for a socket `error`."""
        hint = "Set sensor.listen to an address of this computer, and sensor.port above 1023."
        if error.errno == errno.EADDRINUSE:
            hint = "Stop the program that has it, or change sensor.port."
        return f"cannot listen on {self._description} ({error.strerror}). {hint}"

    def stream(self) -> None:
        """Bind the port and process datagrams, pausing after at most `BURST_DATAGRAMS`."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            listener.bind((self._options.listen, self._options.port))
            listener.settimeout(POLL_S)
            self.complain(None)
            while True:
                self.pause()
                for _ in range(BURST_DATAGRAMS):
                    try:
                        datagram, (sender, _) = listener.recvfrom(MAX_DATAGRAM_BYTES + 1)
                    except TimeoutError:
                        break
                    self._process_datagram(datagram, sender, time.monotonic())

    def _process_datagram(self, datagram: bytes, sender: str, arrived_s: float) -> None:
        """Parse each line of `datagram`, or report that its sender is wrong or it is too large."""
        if self._options.sender not in (None, sender):
            self.complain(f"{self._description} hears only from {sender}. Check sensor.sender.")
        elif len(datagram) > MAX_DATAGRAM_BYTES:
            self.complain(
                f"{self._description} gets datagrams of over {MAX_DATAGRAM_BYTES} bytes. Send "
                "fewer lines in each."
            )
        else:
            for line in datagram.splitlines():
                self._line_parser.process_line(line, arrived_s, self)


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> CsvUdpSensor:
    """Validate the `[sensor]` keys in `options` and start listening on the UDP port."""
    config = read_table(_Options, options, "sensor")
    for key, address in ("listen", config.listen), ("sender", config.sender):
        try:
            IPv4Address(config.listen if address is None else address)
        except ValueError as error:
            raise UserError(
                f"sensor.{key} must be an IPv4 address, got {address!r}.",
                hint="Write it like 127.0.0.1.",
            ) from error
    sensor = CsvUdpSensor(config)
    sensor.start()
    return sensor
