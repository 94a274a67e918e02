"""The behavior of a rig whose servos take their feedback from its sensor."""

import math
from collections.abc import Sequence

from tactum.behaviors.feedback.balance import BalancePositionLoop
from tactum.behaviors.feedback.tilt import TiltFilter
from tactum.config.feedback import TILT_FEEDBACK
from tactum.config.rig import RigConfig
from tactum.errors import UserError, suggest_name
from tactum.events import EventLogger
from tactum.ipc.status import BehaviorStatus
from tactum.machine.machine import Machine
from tactum.machine.operations import build_not_homed_error
from tactum.sensors import Sample
from tactum.sensors.sensor_input import SensorInput
from tactum.units import conversion_factor

_INERTIAL_UNITS = {"ax": "m/s^2", "az": "m/s^2", "wy": "rad/s"}


def get_feedback_units(rig: RigConfig, sensor: SensorInput) -> dict[str, str | None]:
    """Return the unit of each feedback channel that the rig's servos use.

    Tilt is estimated, in degrees, unless the sensor has a channel of that name. Raises `UserError`
    if a channel is missing, or a balancing rig's tilt is not in degrees.
    """
    available_units = {
        TILT_FEEDBACK: "deg",
        **dict(zip(sensor.channels, sensor.units, strict=True)),
    }
    units = {}
    for name, axis in rig.axes.items():
        if axis.feedback in available_units:
            units[axis.feedback] = available_units[axis.feedback]
        elif axis.feedback:
            raise UserError(
                f"{rig.path}: axes.{name}.servo.feedback: the sensor has no channel "
                f"{axis.feedback!r}.",
                hint=suggest_name(axis.feedback, available_units),
            )
    if (
        rig.balance
        and conversion_factor(units[TILT_FEEDBACK], "deg", f"{rig.path}: {TILT_FEEDBACK}") != 1
    ):
        raise UserError(
            f"{rig.path}: the sensor's {TILT_FEEDBACK} must be in deg, got {units[TILT_FEEDBACK]}.",
            hint="Send it in deg.",
        )
    return units


class ExternalFeedbackBehavior:
    """Sends sensor values, or the estimated tilt, to servos as their feedback.

    Only a new sample renews the feedback, so the core detects a sensor that has stopped.
    """

    def __init__(self, machine: Machine, sensor: SensorInput, event_logger: EventLogger) -> None:
        """Map feedback channels to sensor columns, and create any tilt filter and position loop.

        Tilt is estimated only if a servo uses it and `sensor` has no such channel. Raises
        `UserError` if a required channel is missing or has an unusable unit.
        """
        rig = machine.rig
        self._machine, self._event_logger = machine, event_logger
        self._servos = {
            index: axis.servo
            for index, axis in enumerate(machine.axes)
            if axis.servo and axis.servo.feedback
        }
        self._channel_names = list(get_feedback_units(rig, sensor))
        self._columns = {
            name: sensor.channels.index(name)
            for name in self._channel_names
            if name in sensor.channels
        }
        self._tilt_filter: TiltFilter | None = None
        if TILT_FEEDBACK in self._channel_names and TILT_FEEDBACK not in self._columns:
            self._tilt_filter = TiltFilter()
            self._inertial_columns = _find_inertial_columns(sensor, str(rig.path))
        self._position_loop = BalancePositionLoop(rig, rig.balance) if rig.balance else None
        self._values: dict[str, float] = {}
        self._is_supplying, self._speed_m_s = False, 0.0
        self._last_message = ""

    def attach_core(self) -> None:
        """Stop sending sensor feedback to the servos, because the core has been reconfigured."""
        self.cancel_motion()

    def handle_samples(self, samples: Sequence[Sample], origin_s: float, may_move: bool) -> bool:
        """Update and log the feedback, and send it to the servos if `may_move`. Return False.

        The feedback's expiry counts from the time of the newest sample.
        """
        machine, position_loop = self._machine, self._position_loop
        if not may_move:
            self.cancel_motion()
        if not samples:
            return False
        if position_loop:
            position_loop.update_odometry(machine.readings, machine.reply.request_time_s)
        self._update_feedback_values(samples)
        self._event_logger.log_feedback(
            origin_s + samples[-1].time_s, map(self._values.__getitem__, self._channel_names)
        )
        if may_move and (self._is_supplying or self._try_close_loop()):
            age_s = self._event_logger.time_s - origin_s - samples[-1].time_s
            efforts: dict[int, float] = {}
            if position_loop:
                tilt_error_deg = self._compute_deviation(position_loop.axis_indices[0])
                efforts = position_loop.compute_efforts(tilt_error_deg)
            for index, servo in self._servos.items():
                expiry_s = servo.feedback_expiry_s - age_s
                machine.supply_feedback(
                    index, self._compute_deviation(index), efforts.get(index, 0.0), expiry_s
                )
        return False

    def cancel_motion(self) -> None:
        """Stop sending sensor feedback to the servos, and halt the core if it was using it."""
        if self._is_supplying and self._machine.is_running:
            self._machine.halt_motion()
        self._is_supplying = False
        if self._position_loop:
            self._position_loop.reset_state()

    def get_status(self) -> BehaviorStatus:
        """Return the feedback values, and the gyroscope bias and balance state where they apply."""
        status: BehaviorStatus = {"feedback": self._values}
        if self._tilt_filter:
            status["gyro_bias_deg_s"] = math.degrees(self._tilt_filter.bias_rad_s)
        if position_loop := self._position_loop:
            status["balance"] = {
                "offset_m": position_loop.offset_m,
                "trim_deg": position_loop.trim_deg,
            }
        return status

    def _compute_deviation(self, axis_index: int) -> float:
        """Return a servo's feedback minus its target, negated if `invert_feedback` is set.

        An estimated tilt's deviation is wrapped to ±180 degrees.
        """
        servo = self._servos[axis_index]
        deviation = self._values[str(servo.feedback)] - servo.feedback_target
        if self._tilt_filter and servo.feedback == TILT_FEEDBACK:
            deviation = math.remainder(deviation, 360)
        return -deviation if servo.invert_feedback else deviation

    def _update_feedback_values(self, samples: Sequence[Sample]) -> None:
        """Take the feedback from the newest sample, and run the tilt filter on all `samples`."""
        latest = samples[-1].values
        self._values = {name: float(latest[column]) for name, column in self._columns.items()}
        if self._tilt_filter:
            # While the robot is carried, wheel speed does not indicate its speed.
            speed_m_s = (
                self._position_loop.speed_m_s if self._position_loop and self._is_supplying else 0.0
            )
            speed_change_m_s = (
                (speed_m_s - self._speed_m_s) / len(samples) if self._is_supplying else 0
            )
            self._speed_m_s = speed_m_s
            for sample in samples:
                values = sample.values.tolist()
                ax, az, wy = (values[column] * factor for column, factor in self._inertial_columns)
                self._tilt_filter.update_estimate(sample.time_s, ax, az, wy, speed_change_m_s)
            if not self._is_supplying:
                self._tilt_filter.restart_if_diverged()
            self._values[TILT_FEEDBACK] = math.degrees(self._tilt_filter.tilt_rad)

    def _try_close_loop(self) -> bool:
        """Enable sensor feedback to the servos if possible, and return whether it is enabled.

        Each servo with travel limits must be homed, and any tilt estimate must have settled.
        """
        machine = self._machine
        for index in self._servos:
            if not machine.is_travel_known(index):
                self._log_if_changed(str(build_not_homed_error(machine.names[index])))
                return False
        if self._tilt_filter and not self._tilt_filter.is_settled:
            self._log_if_changed("finding the tilt; hold it still")
            return False
        self._last_message = ""
        self._log_if_changed("balancing" if self._position_loop else "closing the loop")
        self._is_supplying = True
        if self._position_loop:
            self._position_loop.set_origin()
        return True

    def _log_if_changed(self, text: str) -> None:
        """Log `text` as a feedback event, unless it repeats the previous one."""
        if text != self._last_message:
            self._last_message = text
            self._event_logger.log_event("feedback", text)


def _find_inertial_columns(sensor: SensorInput, error_context: str) -> list[tuple[int, float]]:
    """Return (column, factor to SI) for ax, az and wy. Raises `UserError` if one is unusable."""
    if missing := [name for name in _INERTIAL_UNITS if name not in sensor.channels]:
        raise UserError(
            f"{error_context}: {TILT_FEEDBACK} is estimated from {', '.join(_INERTIAL_UNITS)}, "
            f"but the sensor has no {missing[0]}.",
            hint=f"Use an IMU, or send a channel named {TILT_FEEDBACK}.",
        )
    columns = [sensor.channels.index(name) for name in _INERTIAL_UNITS]
    if not all(sensor.units[column] for column in columns):
        raise UserError(
            f"{error_context}: {TILT_FEEDBACK} needs the units of {', '.join(_INERTIAL_UNITS)}.",
            hint="Give those columns their units.",
        )
    return [
        (column, conversion_factor(sensor.units[column], unit, f"{error_context}, {name}"))
        for column, (name, unit) in zip(columns, _INERTIAL_UNITS.items(), strict=True)
    ]
