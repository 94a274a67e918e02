"""Driver for the ATI Net F/T force/torque sensor.

pynetft reads the scale, receives records and reconnects, in a thread that does not hold the GIL.
"""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, read_table
from tactum.errors import UserError
from tactum.sensors import Sample
from tactum.sensors.device_lock import acquire_device_lock
from tactum.sensors.live import MAX_QUEUED_SAMPLES, WRENCH_UNITS, LiveSensor
from tactum.units import conversion_factor

try:
    import pynetft
except ImportError as error:
    raise UserError(
        "'ati_netft' needs the package pynetft, which is not installed.",
        hint="Run 'sudo apt install libcurl4-openssl-dev', and install Tactum with its extra: "
        "pip install '.[netft]'.",
    ) from error

SATURATED_STATUS_BIT = 1 << 17
HEALTHY_STATUSES = (0, 0x8001_0000)  # the second only reports a user-defined threshold
# Rate limit, since the sensor sends up to 7000 samples/s. The margin over 1 ensures that a stream
# of one sample per control tick passes in full.
SAMPLES_PER_TICK = 1.25
RETRY_INTERVAL_S = 0.25
RECEIVE_TIMEOUT_S = 0.5
HEALTH_CHECK_INTERVAL_S = 0.01
_HOST_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9.\-]{0,252}")
_Port = Annotated[int, Between(1, 65535)]


@dataclass(frozen=True)
class _Options:
    """The `[sensor]` keys of kind `ati_netft`."""

    address: str
    port: _Port = 49152
    http_port: _Port = 80


@cache
def _compute_si_factors(
    force_unit: pynetft.ForceUnit, torque_unit: pynetft.TorqueUnit
) -> NDArray[np.float64]:
    """Return the six factors that convert a wrench in the given units to N and Nm."""
    is_kilopounds = force_unit is pynetft.ForceUnit.KILO_POUND_FORCE
    force_factor = (
        conversion_factor(force_unit.value.replace("klbf", "lbf"), "N") * 1000**is_kilopounds
    )
    return np.repeat([force_factor, conversion_factor(torque_unit.value, "Nm")], 3)


class NetFtSensor(LiveSensor):
    """A Net F/T that streams wrenches over UDP. Construction locks the device and connects."""

    def __init__(self, options: _Options, control_hz: float) -> None:
        """Acquire the device lock and start a `pynetft` client that reconnects automatically.

        The client's sample rate is limited to `SAMPLES_PER_TICK` times `control_hz`, the control
        loop's rate.

        Raises:
            UserError: Another Tactum process holds the device lock.
        """
        self._description = f"the Net F/T at {options.address}"
        super().__init__(
            WRENCH_UNITS, f"{self._description} has not answered. Check its cable and power."
        )
        self._device_lock = acquire_device_lock(f"{self._description}, port {options.port}")
        self._device_error_count, self._last_record_ns, self._last_health_check_s = 0, 0, 0.0
        config = pynetft.Config(
            sensor_host=options.address,
            rdt_port=options.port,
            http_port=options.http_port,
            receive_timeout=RECEIVE_TIMEOUT_S,
            reconnect_initial_delay=RETRY_INTERVAL_S,
            reconnect_max_delay=RETRY_INTERVAL_S,
            sample_rate_limit_hz=SAMPLES_PER_TICK * control_hz,
        )
        self._client = pynetft.Client(config, queue_size=MAX_QUEUED_SAMPLES)
        self._client.start()

    def read(self, elapsed_s: float) -> list[Sample]:
        """Return the new samples in N and Nm, and check the device's health if it is silent."""
        # Never read an empty queue: even with timeout=0, that call sleeps for the timer slack.
        newest = self._client.latest_sample()
        if newest and newest.received_at_ns > self._last_record_ns:
            with suppress(TimeoutError, pynetft.SensorFaultError):
                for record in self._client.samples(timeout=0):
                    self._last_record_ns = record.received_at_ns
                    values = record.wrench * _compute_si_factors(
                        record.force_unit, record.torque_unit
                    )
                    self.put(self._last_record_ns * 1e-9, values)
                    if self._last_record_ns >= newest.received_at_ns:
                        break
        if min(self.silent_s, abs(elapsed_s - self._last_health_check_s)) > HEALTH_CHECK_INTERVAL_S:
            self._last_health_check_s = elapsed_s
            self._check_health()
        return super().read(elapsed_s)

    def close(self) -> None:
        """Stop the stream and release the device lock."""
        self._client.stop()
        self._device_lock.close()

    def _check_health(self) -> None:
        """Report a bad device status or a connection error, and queue a NaN sample on saturation.

        pynetft discards a record with a bad status, and reconnects after `RETRY_INTERVAL_S`.
        """
        health = self._client.health()
        if (
            health.device_error_count > self._device_error_count
            and health.last_status & SATURATED_STATUS_BIT
        ):
            self.put(time.monotonic(), np.full(len(WRENCH_UNITS), np.nan), saturated=True)
        self._device_error_count = health.device_error_count
        if health.last_status not in HEALTHY_STATUSES and (health.last_record_age or 0) < 1:
            hint = (
                "Unload it." if health.last_status & SATURATED_STATUS_BIT else "See its web page."
            )
            self.complain(f"{self._description} reports status {health.last_status:#010x}. {hint}")
        elif health.last_error:
            self.complain(
                f"{self._description} does not stream ({health.last_error}). Check its cable, "
                "sensor.address, that RDT is on in its web page, and that nothing else reads it."
            )


def check_address(address: str, key: str) -> None:
    """Raise `UserError`, naming `key`, unless `address` is an IPv4 address or a host name."""
    if not _HOST_PATTERN.fullmatch(address):
        raise UserError(
            f"{key} must be the Net F/T's IPv4 address or host name, got {address!r}.",
            hint="Give it without a scheme, port or path.",
        )


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> NetFtSensor:
    """Validate the `[sensor]` keys in `options` and start streaming from the Net F/T."""
    config = read_table(_Options, options, "sensor")
    check_address(config.address, "sensor.address")
    return NetFtSensor(config, rig.link.control_hz)
