"""Driver for the InvenSense MPU-6050 accelerometer and gyroscope on I2C."""

import errno
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from smbus2 import SMBus

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, read_table
from tactum.errors import UserError
from tactum.sensors.device_lock import acquire_device_lock
from tactum.sensors.live import INERTIAL_UNITS
from tactum.sensors.threaded import SensorError, ThreadedSensor, describe_device_error
from tactum.units import conversion_factor

# Register addresses. The filter, gyroscope and accelerometer registers follow DIVIDER.
DIVIDER, INTERRUPT_ENABLE, INTERRUPT_STATUS, POWER, IDENTITY = 0x19, 0x38, 0x3A, 0x6B, 0x75
RESET, WAKE_ON_GYRO_CLOCK, DATA_READY, MPU6050_IDENTITY = 0x80, 0x01, 0x01, 0x68
READING = struct.Struct(">B3h2x3h")  # status, acceleration, temperature (skipped), angular rate
COUNTS_PER_G = {2: 16384, 4: 8192, 8: 4096, 16: 2048}
COUNTS_PER_DEG_S = {250: 131.0, 500: 65.5, 1000: 32.8, 2000: 16.4}
RANGE_SHIFT = 3
SATURATION_COUNTS = 32_700  # just below full scale, which the filter's output approaches slowly
# Bandwidth in Hz and delay in seconds of each low-pass filter setting, from setting 1.
FILTERS = ((188, 0.002), (98, 0.003), (44, 0.0049), (21, 0.0085), (10, 0.0138), (5, 0.019))
INTERNAL_HZ = 1000
SETTLE_S = 0.1
WAKE_S = 0.01  # delay after waking before the registers accept writes
STREAM_TIMEOUT_S = 0.5
POLL_START_FRACTION = 0.8  # of the sample period, before polling for the next sample


@dataclass(frozen=True)
class _Options:
    """The `[sensor]` keys of kind `mpu6050`."""

    device: str = "/dev/i2c-1"
    address: Annotated[int, Between(0x68, 0x69)] = 0x68
    rate_hz: Annotated[float, Between(20, 1000)] = 100.0
    range_g: int = 8
    range_deg_s: int = 2000


class Mpu6050Sensor(ThreadedSensor):
    """An MPU-6050, polled by a thread, which outputs acceleration in m/s^2 and rates in rad/s."""

    def __init__(self, device: str, options: _Options) -> None:
        """Compute the register settings and scale factors from `options`, and lock the device.

        `device` is the path of the I2C bus, which is not opened until `start`.

        Raises:
            UserError: `options.range_g` or `options.range_deg_s` is unsupported, or another Tactum
                process holds the device lock.
        """
        self._device, self._address = device, options.address
        self._description = f"{device}, address {options.address:#x}"
        super().__init__(
            INERTIAL_UNITS, f"{self._description} has no new sample. Check the MPU-6050's power."
        )
        divider = round(INTERNAL_HZ / options.rate_hz)
        self._period_s = divider / INTERNAL_HZ
        # The widest filter that does not alias.
        filter_index = next(
            index
            for index, (bandwidth_hz, _) in enumerate(FILTERS)
            if 2 * bandwidth_hz * self._period_s <= 1
        )
        self._filter_delay_s = FILTERS[filter_index][1]
        self._settings = [
            divider - 1,
            filter_index + 1,
            _encode_range("range_deg_s", options.range_deg_s, COUNTS_PER_DEG_S),
            _encode_range("range_g", options.range_g, COUNTS_PER_G),
        ]
        units_per_count = (
            conversion_factor("g", "m/s^2") / COUNTS_PER_G[options.range_g],
            conversion_factor("deg/s", "rad/s") / COUNTS_PER_DEG_S[options.range_deg_s],
        )
        self._scales = np.repeat(units_per_count, 3)
        self._device_lock = acquire_device_lock(self._description)

    def close(self) -> None:
        """Stop the polling thread and release the device lock."""
        super().close()
        self._device_lock.close()

    def explain(self, error: OSError) -> str:
        """Return the message and corrective action for an I2C `error`."""
        if error.errno in (errno.ENXIO, errno.EIO, errno.EREMOTEIO, errno.ETIMEDOUT):
            return (
                f"nothing answers on {self._description}. Check power, SDA, SCL and sensor.address."
            )
        missing_hint = "Put dtparam=i2c_arm=on in /boot/firmware/config.txt, and restart."
        return describe_device_error(self._device, error, "i2c", missing_hint)

    def stream(self) -> None:
        """Configure the chip and poll for samples, until none is ready for `STREAM_TIMEOUT_S`."""
        with closing(SMBus()) as bus:
            bus.open(self._device)
            self._configure_chip(bus)
            poll_s = last_sample_s = time.monotonic()
            while poll_s - last_sample_s < STREAM_TIMEOUT_S:
                previous_poll_s, poll_s = poll_s, time.monotonic()
                # One burst read keeps the six values simultaneous, and clears the status.
                block = bus.read_i2c_block_data(self._address, INTERRUPT_STATUS, READING.size)
                status, *counts = READING.unpack(bytes(block))
                if not status & DATA_READY:
                    self.pause()
                    continue
                self._check_settings(bus)
                # The sample became ready between the previous poll and this one.
                ready_s = poll_s - min(poll_s - previous_poll_s, self._period_s) / 2
                last_sample_s = poll_s
                is_saturated = max(map(abs, counts)) >= SATURATION_COUNTS
                self.put(ready_s - self._filter_delay_s, self._scales * counts, is_saturated)
                self.pause(max(0, poll_s + POLL_START_FRACTION * self._period_s - time.monotonic()))

    def _configure_chip(self, bus: SMBus) -> None:
        """Check the chip's identity, then reset it, wake it and write its settings."""
        if (identity := bus.read_byte_data(self._address, IDENTITY)) != MPU6050_IDENTITY:
            raise SensorError(
                f"the chip on {self._description} has identity {identity:#x}, but an MPU-6050 has "
                f"{MPU6050_IDENTITY:#x}. Fit a genuine MPU-6050, or send this chip's readings as "
                "CSV."
            )
        bus.write_byte_data(self._address, POWER, RESET)
        self.pause(SETTLE_S)
        bus.write_byte_data(self._address, POWER, WAKE_ON_GYRO_CLOCK)
        self.pause(WAKE_S)
        bus.write_i2c_block_data(self._address, DIVIDER, self._settings)
        bus.write_byte_data(self._address, INTERRUPT_ENABLE, DATA_READY)
        self.pause(SETTLE_S)
        self.complain(None)

    def _check_settings(self, bus: SMBus) -> None:
        """Read the settings back, and raise `SensorError` if they have changed.

        I2C has no checksum. This check detects a bus that reads as all ones, and lost range
        settings.
        """
        if bus.read_i2c_block_data(self._address, DIVIDER, len(self._settings)) != self._settings:
            raise SensorError(
                f"the MPU-6050 on {self._description} lost its settings. Check its power, and "
                "shorten its wires."
            )


def _encode_range(key: str, full_scale: int, ranges: Mapping[int, float]) -> int:
    """Return the register value for `full_scale`; raise `UserError` if it is not in `ranges`."""
    if full_scale not in ranges:
        raise UserError(
            f"sensor.{key} must be a supported range, got {full_scale}.",
            hint=f"Choose from: {', '.join(map(str, ranges))}.",
        )
    return list(ranges).index(full_scale) << RANGE_SHIFT


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> Mpu6050Sensor:
    """Validate the `[sensor]` keys in `options` and start polling the MPU-6050."""
    config = read_table(_Options, options, "sensor")
    sensor = Mpu6050Sensor(str(rig.resolve_path(config.device)), config)
    sensor.start()
    return sensor
