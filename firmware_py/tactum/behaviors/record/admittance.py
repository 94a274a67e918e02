"""Admittance control, which lets a hand on the force sensor lead the rig."""

from collections import deque

import numpy as np

from tactum.config.rig import LeadConfig
from tactum.errors import UserError, suggest_name
from tactum.machine.machine import Machine
from tactum.machine.operations import COMMAND_EXPIRY_S
from tactum.sensors import Sample
from tactum.sensors.calibration import FORCE_CHANNELS, TORQUE_CHANNELS
from tactum.sensors.sensor_input import SensorInput
from tactum.units import conversion_factor

ZEROING_WINDOW_S = 0.5
MAX_ZERO_FRACTION = 0.25  # of the full-speed load: a larger mean is assumed to be a hand


class AdmittanceController:
    """Moves each axis at a speed proportional to its load beyond a deadband.

    Motion starts only after the sensor has been steady and nearly unloaded for `ZEROING_WINDOW_S`.
    """

    def __init__(self, machine: Machine, lead: LeadConfig, sensor: SensorInput) -> None:
        """Map each axis in `lead` to its load column and scale, with the sensor not yet zeroed.

        Raises `UserError` if an axis's channel is not a force or torque channel of `sensor`, or its
        unit cannot be converted to N or Nm.
        """
        self._machine, self._deadband = machine, lead.deadband
        self._axis_indices = [machine.names.index(name) for name in lead.axes]
        self._columns, load_scales = [], []
        for name, channel in lead.axes.items():
            error_context = f"{machine.rig.path}: lead.axes.{name}"
            load_channels = FORCE_CHANNELS + TORQUE_CHANNELS
            available_channels = [name for name in sensor.channels if name in load_channels]
            if channel not in available_channels:
                raise UserError(
                    f"{error_context}: the sensor has no load {channel!r}.",
                    hint=suggest_name(channel, available_channels),
                )
            self._columns.append(column := sensor.channels.index(channel))
            unit, full_speed_load = (
                ("N", lead.full_speed_n)
                if channel in FORCE_CHANNELS
                else ("Nm", lead.full_speed_nm)
            )
            load_scales.append(
                conversion_factor(sensor.units[column], unit, error_context) / full_speed_load
            )
        self._load_scales = np.array(load_scales)
        self._zeroing_window: deque[tuple[float, np.ndarray]] = deque()
        self._zero: np.ndarray | None = None

    @property
    def is_zeroed(self) -> bool:
        """Whether the force sensor's offset, its mean reading while unloaded, has been measured."""
        return self._zero is not None

    def handle_sample(self, sample: Sample, may_move: bool) -> None:
        """Set each axis's velocity in proportion to its load in `sample` beyond the deadband.

        Nothing moves unless `may_move`. Until the sensor's offset is known, `sample` is only used
        to measure it.
        """
        loads = sample.values[self._columns] * self._load_scales
        if self._zero is None:
            self._update_zeroing(sample.time_s, loads)
        elif may_move:
            # The initial load may have been an offset or a resting hand, so no load between it and
            # 0 causes motion.
            low, high = np.minimum(self._zero, 0), np.maximum(self._zero, 0)
            excess_loads = loads - np.clip(loads, low - self._deadband, high + self._deadband)
            axes, active_range = self._machine.axes, 1 - self._deadband
            speeds = {
                index: excess_load / active_range * axes[index].max_speed
                for index, excess_load in zip(
                    self._axis_indices, excess_loads.tolist(), strict=True
                )
            }
            self._machine.follow_velocities(speeds, COMMAND_EXPIRY_S)

    def _update_zeroing(self, time_s: float, loads: np.ndarray) -> None:
        """Collect `loads`, and take their mean as the sensor's offset if they are steady and small.

        The mean is over `ZEROING_WINDOW_S`. `loads` are fractions of the load for full speed.
        """
        self._zeroing_window.append((time_s, loads))
        if time_s - self._zeroing_window[0][0] < ZEROING_WINDOW_S:
            return
        window = np.array([loads for _, loads in self._zeroing_window])
        self._zeroing_window.clear()
        mean = window.mean(axis=0)
        if np.abs(window - mean).max() < self._deadband and np.abs(mean).max() < MAX_ZERO_FRACTION:
            self._zero = mean
