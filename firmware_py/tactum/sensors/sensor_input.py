"""A rig's sensor input: calibration, validity checks and force limits."""

import math
from collections.abc import Sequence
from dataclasses import fields

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND, SPI_BACKEND
from tactum.config.rig import RigConfig, SensorConfig
from tactum.config.schema import read_table
from tactum.errors import UserError, add_context
from tactum.link.port import Port
from tactum.plugins import load_plugin
from tactum.sensors import Sample, Sensor
from tactum.sensors.calibration import FORCE_CHANNELS, TORQUE_CHANNELS, compute_calibration
from tactum.sensors.force_limit import LoadLimit, find_load_columns

DEFAULT_STALE_S = 0.1
_SETUP_KEYS = {field.name for field in fields(SensorConfig)}


class SensorInput:
    """A rig's sensor, with its samples calibrated, validated and checked against the load limits.

    On the sim back end, `[sim.sensor]` replaces the sensor if the rig file has it.

    Attributes:
        problem: Why the sensor is currently unusable (stale, saturated or not finite), or None.
        overload: The message of a load limit that the last read exceeded, or None.
    """

    def __init__(
        self, rig: RigConfig, backend: str, required_channels: Sequence[str] | None = None
    ) -> None:
        """Open the sensor plug-in, and configure its calibration, validation and load limits.

        `problem` is set until a sample is received.

        Args:
            rig: The rig configuration, which must have a `[sensor]` table.
            backend: The name of the back end.
            required_channels: The channels to request from the plug-in, or None for all.

        Raises:
            UserError: The sensor settings are invalid, or the sensor cannot be opened. The message
                names the rig file.
        """
        assert rig.sensor is not None
        simulated_options = rig.sim.sensor if backend == SIM_BACKEND else None
        try:
            common_options = {key: value for key, value in rig.sensor.items() if key in _SETUP_KEYS}
            self._config = read_table(SensorConfig, common_options, "sensor")
            driver_options = {
                key: value for key, value in rig.sensor.items() if key not in _SETUP_KEYS
            }
            self._sensor = _open_sensor_plugin(
                rig, dict(simulated_options or driver_options), required_channels, self._config
            )
            try:
                self._configure_checks(
                    rig, backend, is_recording=driver_options.get("kind") == "replay"
                )
            except UserError:
                self._sensor.close()
                raise
        except UserError as error:
            raise add_context(rig.path, error) from error
        self.problem: str | None = "no sample received yet. Check the sensor's cable and power."
        self.overload: str | None = None
        self._last_sample_s = 0.0

    def _configure_checks(self, rig: RigConfig, backend: str, is_recording: bool) -> None:
        """Validate the sensor for `backend`, and set up its limits, calibration and timeout."""
        sensor, config = self._sensor, self._config
        self.channels, self.units = list(sensor.channels), list(sensor.units)
        self.is_simulated = hasattr(sensor, "attach")
        drives_motors = bool(rig.axes) and backend != CPU_BACKEND
        measures_force = not is_recording and find_load_columns(
            "N", FORCE_CHANNELS, self.channels, self.units
        )
        if drives_motors and measures_force and config.max_force_n is None:
            raise UserError(
                "a force sensor on motors needs a limit.", hint="Add sensor.max_force_n."
            )
        if backend == SPI_BACKEND and is_recording and rig.supplies_feedback:
            raise UserError(
                "a recording cannot be a real motor's feedback.", hint="Use a live sensor."
            )
        if backend == SPI_BACKEND and self.is_simulated:
            raise UserError(
                "a simulated sensor cannot guard real motors.", hint="Put it in [sim.sensor]."
            )
        self._limits = [
            LoadLimit(key, limit, unit, find_load_columns(unit, names, self.channels, self.units))
            for key, unit, names in (
                ("max_force_n", "N", FORCE_CHANNELS),
                ("max_torque_nm", "Nm", TORQUE_CHANNELS),
            )
            if (limit := getattr(config, key))
        ]
        # Recorded and simulated values are in the rig's frame already. A recording may have gaps.
        is_live = sensor.duration_s is None
        is_raw = is_live and not self.is_simulated
        self._calibration = (
            compute_calibration(config, self.channels, self.units) if is_raw else None
        )
        self.stale_s = config.stale_s or (DEFAULT_STALE_S if is_live else math.inf)

    @property
    def duration_s(self) -> float | None:
        """The duration of a finite sensor, or None. It shrinks if a simulated task ends early."""
        return self._sensor.duration_s

    def attach_port(self, port: Port) -> None:
        """Connect a simulated sensor to the simulated motors behind `port`. No-op for others."""
        if hasattr(self._sensor, "attach"):
            self._sensor.attach(port)

    def close(self) -> None:
        """Close the sensor."""
        self._sensor.close()

    def read_samples(self, elapsed_s: float, may_move: bool = False) -> list[Sample]:
        """Return the sensor's new samples, calibrated, without the saturated and non-finite ones.

        Sets `problem` to a message if samples are invalid or late, and `overload` to a message if a
        force or torque limit is exceeded.

        Args:
            elapsed_s: The time since the first read.
            may_move: Whether the rig can move. Only then do the load limits trip.
        """
        valid_samples, problem, self.overload = [], None, None
        samples = self._sensor.read(elapsed_s)
        for sample in samples:
            if self._calibration:
                matrix, bias = self._calibration
                sample = sample._replace(values=matrix @ sample.values - bias)
            values, gap_s = sample.values.tolist(), sample.time_s - self._last_sample_s
            self._last_sample_s = sample.time_s
            # A gap that ended between two reads means that the Pi stalled. If the motors are
            # engaged, the core's watchdog reports that instead.
            if gap_s > self.stale_s and not (self.problem or may_move):
                problem = f"no sample received for {gap_s:.2g} s. Check the cable, and CPU load."
            if sample.saturated:
                problem = "the sensor is saturated. Reduce its load, or choose a wider range."
            elif not math.isfinite(sum(values)):
                problem = "a sample value is not a number. Check the sensor's cable and settings."
            else:
                valid_samples.append(sample)
                for limit in self._limits:
                    self.overload = self.overload or limit.check_sample(values, may_move)
        if samples:
            self.problem = problem
        if elapsed_s - self._last_sample_s > self.stale_s:
            cause = self._sensor.problem or "Check its cable and power, or raise sensor.stale_s."
            self.problem = f"no sample received for {self.stale_s:g} s. {cause}"
        return valid_samples


def _open_sensor_plugin(
    rig: RigConfig,
    options: dict[str, object],
    required_channels: Sequence[str] | None,
    config: SensorConfig,
) -> Sensor:
    """Open the sensor plug-in that `options["kind"]` names, removing that key from `options`.

    The plug-in is asked for `required_channels` and the override channels, or for all channels if a
    load limit or a mounting rotation is set.
    """
    try:
        open_sensor = load_plugin("sensors", str(options.pop("kind", "")))
    except UserError as error:
        raise add_context("sensor.kind", error) from error
    # Limits and rotation need every channel, whichever of them the library uses.
    needs_all = config.max_force_n or config.max_torque_nm or any(config.mounting_deg)
    if required_channels is not None:
        required_channels = list(
            dict.fromkeys([*required_channels, *rig.guidance.override.values()])
        )
    sensor: Sensor = open_sensor(options, rig, None if needs_all else required_channels)
    return sensor
