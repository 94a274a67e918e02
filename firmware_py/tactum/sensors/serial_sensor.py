"""The base class of sensors on a serial port."""

import os
import select
import termios
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import serial

from tactum.sensors.threaded import POLL_S, SensorError, ThreadedSensor, describe_device_error

BITS_PER_BYTE = 10  # including the start and stop bits
CHUNK_BYTES = 1024
WRITE_TIMEOUT_S = 0.5


class SerialSensor(ThreadedSensor):
    """A `ThreadedSensor` on a serial port. `hint` is the corrective action if no data arrives."""

    def __init__(self, device: str, baud: int, units: Mapping[str, str | None], hint: str) -> None:
        """Store the port settings and compute `byte_duration_s`, without opening `device`."""
        super().__init__(units, f"{device} sends nothing. {hint}")
        self.device, self._baud = device, baud
        self.byte_duration_s = BITS_PER_BYTE / baud

    def explain(self, error: OSError) -> str:
        """Return the message and corrective action for a serial port `error`."""
        missing_hint = (
            "Plug the sensor in, and give its name in /dev/serial/by-id as sensor.device."
        )
        return describe_device_error(self.device, error, "dialout", missing_hint)

    @contextmanager
    def open_port(self) -> Iterator[serial.Serial]:
        """Open the port exclusively, in low-latency mode if supported, and close it on exit.

        Raises `SensorError` if the port cannot be configured for the baud rate.
        """
        try:
            port = serial.Serial(
                self.device, self._baud, write_timeout=WRITE_TIMEOUT_S, exclusive=True
            )
        except (ValueError, termios.error) as error:
            raise SensorError(
                f"{self.device} cannot run at {self._baud} baud. Check it and sensor.device."
            ) from error
        with port:
            # Otherwise an FTDI adapter buffers bytes for 16 ms. Other ports may reject the call.
            with suppress(ValueError, NotImplementedError):
                port.set_low_latency_mode(True)
            self.complain(None)
            yield port

    def receive_bytes(self, port: serial.Serial) -> tuple[bytes, float]:
        """Wait up to `POLL_S`; return the bytes received, if any, and the monotonic time.

        Raises `SensorError` if the device has been unplugged.
        """
        self.pause()
        if not select.select([port], [], [], POLL_S)[0]:
            return b"", time.monotonic()
        if not (chunk := os.read(port.fileno(), CHUNK_BYTES)):
            raise SensorError(f"{self.device} was unplugged. Plug it in again.")
        return chunk, time.monotonic()
