"""Driver for the Robotiq FT 300 and FT 300-S force/torque sensors in streaming mode."""

import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import serial

from tactum.config.rig import RigConfig
from tactum.config.schema import read_table
from tactum.sensors.live import WRENCH_UNITS
from tactum.sensors.serial_sensor import SerialSensor

BAUD = 19200
FRAME = struct.Struct("<2x6h2x")
FRAME_START = b"\x20\x4e"
COUNTS_PER_UNIT = np.repeat([100.0, 1000.0], 3)
RATED_COUNTS = 30_000  # 300 N and 30 Nm
STOP_STREAM = b"\xff" * 50
# Modbus: slave 9, write registers, start address 410, count 1, 2 bytes, value 0x0200.
START_STREAM = struct.pack(">BBHHBH", 9, 16, 410, 1, 2, 0x0200)
MAX_STOP_ATTEMPTS = 6
STOP_WAIT_S = 0.05  # time to transmit a stop command, and the silence that confirms it
MODE_CHANGE_S = 0.1  # time for the sensor to return to Modbus mode
STREAM_TIMEOUT_S = 1.0


def _compute_crc_table_entry(remainder: int) -> int:
    """Return the CRC-16/MODBUS lookup table entry for the byte value `remainder`."""
    for _ in range(8):
        remainder = remainder >> 1 ^ 0xA001 * (remainder & 1)
    return remainder


_CRC_TABLE = [_compute_crc_table_entry(byte) for byte in range(256)]


def compute_modbus_crc(data: bytes) -> bytes:
    """Return the CRC-16/MODBUS of `data` as two little-endian bytes."""
    remainder = 0xFFFF
    for byte in data:
        remainder = remainder >> 8 ^ _CRC_TABLE[(remainder ^ byte) & 0xFF]
    return remainder.to_bytes(2, "little")


def _stop_stream(port: serial.Serial) -> None:
    """Send the stop command until the port is silent, at most `MAX_STOP_ATTEMPTS` times.

    The RS-485 line is half duplex, so the command can collide with the stream.
    """
    for _ in range(MAX_STOP_ATTEMPTS):
        port.write(STOP_STREAM)
        time.sleep(STOP_WAIT_S)
        port.read(port.in_waiting)
        time.sleep(STOP_WAIT_S)
        if not port.in_waiting:
            return


@dataclass(frozen=True)
class _Options:
    """The `[sensor]` keys of kind `ft300`."""

    device: str


class Ft300Sensor(SerialSensor):
    """An FT 300 on an RS-485 serial port, which outputs wrenches in N and Nm."""

    def __init__(self, device: str) -> None:
        """Set the FT 300's baud rate and channels. `device` is not opened until `start`."""
        super().__init__(
            device, BAUD, WRENCH_UNITS, "Check the FT 300's power and its RS-485 wires."
        )

    def stream(self) -> None:
        """Open the port, restart the sensor's stream and read frames; stop the stream on exit."""
        with self.open_port() as port:
            try:
                # The sensor ignores Modbus while streaming, which an earlier run may have left on.
                _stop_stream(port)
                self.pause(MODE_CHANGE_S)
                port.read(port.in_waiting)
                port.write(START_STREAM + compute_modbus_crc(START_STREAM))
                self._read_frames(port)
            finally:
                with suppress(OSError):
                    _stop_stream(port)

    def _read_frames(self, port: serial.Serial) -> None:
        """Queue a sample for each frame with a valid CRC, and resynchronize after other bytes.

        Returns after `STREAM_TIMEOUT_S` without a frame, since a sensor that lost power must be
        restarted.
        """
        started_s, pending, stray_bytes = time.monotonic(), b"", 0
        while min(self.silent_s, time.monotonic() - started_s) < STREAM_TIMEOUT_S:
            chunk, arrived_s = self.receive_bytes(port)
            pending += chunk
            while len(pending) >= FRAME.size:
                body, crc = pending[: FRAME.size - 2], pending[FRAME.size - 2 : FRAME.size]
                if body.startswith(FRAME_START) and compute_modbus_crc(body) == crc:
                    counts = FRAME.unpack_from(pending)
                    taken_s = arrived_s - len(pending) * self.byte_duration_s
                    is_saturated = max(map(abs, counts)) >= RATED_COUNTS
                    self.put(taken_s, np.array(counts) / COUNTS_PER_UNIT, is_saturated)
                    pending, stray_bytes = pending[FRAME.size :], 0
                else:
                    start = pending.find(FRAME_START, 1)
                    skipped = start if start > 0 else len(pending) - 1
                    pending, stray_bytes = pending[skipped:], stray_bytes + skipped
            if stray_bytes > 2 * FRAME.size:
                self.complain(
                    f"{self.device} sends no intact FT 300 frame. Check that it is the sensor's "
                    "port, and that the two RS-485 wires are not swapped."
                )


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> Ft300Sensor:
    """Validate the `[sensor]` keys in `options` and start streaming from the FT 300."""
    sensor = Ft300Sensor(str(rig.resolve_path(read_table(_Options, options, "sensor").device)))
    sensor.start()
    return sensor
