"""Conversion of the rig file's axes to the core's settings, in counts, ticks and fixed point."""

import math

from tactum.config.axes import AxisConfig, ServoConfig, StepperConfig
from tactum.config.rig import RigConfig
from tactum.config.wiring import check_core_wiring
from tactum.errors import UserError
from tactum.motion.limits import LIMIT_RANGES
from tactum.wire import registers as wire
from tactum.wire.boards import CoreSpec
from tactum.wire.registers import Driver, Mode, Option, Setting, encode_gain
from tactum.wire.segments import FRACTION_BITS, MAX_COUNTS_PER_TICK, MAX_COUNTS_PER_TICK2

FINE_PER_COUNT = 1 << wire.FINE_BITS
MAX_POSITION_COUNTS = 1 << 29  # the core compares positions by the sign of a 32-bit difference
MAX_ERROR_COUNTS = 16_000  # the core subtracts one fine error from another
FEEDBACK_LIMIT_COUNTS = 8000  # external feedback at max_following_error, in counts
MAX_STOP_RAMP_S = 5.0
SPEED_FILTER_RANGE_S = (0.005, 0.25)  # the range of the speed filter's time constant
SPEED_RIPPLE_FRACTION = 0.05  # of max_speed: the single-count ripple that the filter aims for
OVERSPEED_RATIO = 1.2
DEFAULT_FOLLOWING_S = 0.02  # of travel at full speed
DEFAULT_STALL_FRACTION = 0.4  # of max_effort
QUIET_S = 0.005
SWITCH_RELEASE_S = 0.01
SWITCH_ZONE_S = 0.1  # of travel at home_speed

# A port with no motor is a stepper that never steps, so that nothing on its pins can fault it.
UNUSED_PORT_SETTINGS = dict.fromkeys(Setting, 0) | {
    Setting.PINS: wire.PIN_DRIVER.pack(Driver.STEP_DIR),
    Setting.SPEED_LIMIT: FINE_PER_COUNT,
    Setting.FOLLOWING_LIMIT: FINE_PER_COUNT,
}


def compute_core_settings(rig: RigConfig, spec: CoreSpec) -> list[dict[Setting, int]]:
    """Convert the rig's axis settings to register values for each motor port of the FPGA core.

    Unused ports are included. Raises `UserError` if the rig does not match the core, or a value is
    out of the core's range.
    """
    check_core_wiring(rig, spec)
    port_settings = [UNUSED_PORT_SETTINGS] * spec.axes
    for (name, axis), port in zip(rig.axes.items(), rig.ports, strict=True):
        builder = _AxisSettingsBuilder(f"{rig.path}: axes.{name}", axis, spec)
        port_settings[port] = builder.build_settings()
    return port_settings


def compute_tick_scale(axis: AxisConfig, spec: CoreSpec, order: int) -> float:
    """Return the factor from units per second^`order` to counts per servo tick^`order`."""
    return axis.counts_per_unit / spec.servo_hz**order


def compute_feedback_scale(servo: ServoConfig) -> float:
    """Return the factor from a servo's external feedback to the core's error counts."""
    assert servo.max_following_error is not None  # the rig file requires it with feedback
    return FEEDBACK_LIMIT_COUNTS / servo.max_following_error


def get_stall_effort(servo: ServoConfig) -> float:
    """Return the effort threshold for stall detection: `stall_effort`, or 40% of `max_effort`."""
    return servo.stall_effort or DEFAULT_STALL_FRACTION * servo.max_effort


class _AxisSettingsBuilder:
    """Converts and range-checks the settings of one axis."""

    def __init__(self, error_context: str, axis: AxisConfig, spec: CoreSpec) -> None:
        """Choose the speed filter gain of `axis`, clamped according to `SPEED_FILTER_RANGE_S`.

        `error_context` is the prefix of error messages, which identifies the axis.
        """
        self._error_context, self._axis, self._spec = error_context, axis, spec
        max_gain, min_gain = map(self._compute_filter_gain, SPEED_FILTER_RANGE_S)
        ripple_gain = SPEED_RIPPLE_FRACTION * axis.max_speed * self._compute_scale(1)
        self._speed_filter_gain = min(max_gain, max(ripple_gain, min_gain))

    def build_settings(self) -> dict[Setting, int]:
        """Return the axis's register values for the core: motor, pin and safety-limit settings.

        Raises `UserError` for a value out of range.
        """
        axis = self._axis
        self._convert_in_range(
            "max_speed", axis.max_speed, 1, 16 / FINE_PER_COUNT, MAX_COUNTS_PER_TICK
        )
        self._convert_in_range(
            "max_acceleration", axis.max_acceleration, 2, *LIMIT_RANGES["acceleration"]
        )
        self._convert_in_range("max_jerk", axis.max_jerk, 3, *LIMIT_RANGES["jerk"])
        self._convert_in_range(
            "home_speed", axis.creep_speed, 1, 3 / FINE_PER_COUNT, MAX_COUNTS_PER_TICK
        )
        settings = dict.fromkeys(Setting, 0)
        settings |= (
            self._build_servo_settings(axis.servo) if axis.servo else self._build_stepper_settings()
        )
        settings[Setting.PINS] |= wire.PIN_DRIVER.pack(Driver[axis.driver.upper()])
        settings[Setting.PINS] |= wire.PIN_INVERT_MOTOR.pack(axis.invert_motor)
        return settings | self._build_guard_settings(
            slack_counts=settings[Setting.FOLLOWING_LIMIT] // FINE_PER_COUNT + 1
        )

    def _build_guard_settings(self, slack_counts: int) -> dict[Setting, int]:
        """Return the register values for overspeed, limit switch, stop ramp, home and travel.

        `slack_counts` is the tolerance, in position counts, of the core's check of the travel
        limits.
        """
        axis = self._axis
        stop_acceleration = axis.stop_acceleration or axis.max_acceleration
        min_deceleration = (
            OVERSPEED_RATIO * axis.max_speed / MAX_STOP_RAMP_S * self._compute_scale(2)
        )
        deceleration = self._convert_in_range(
            "stop_acceleration", stop_acceleration, 2, min_deceleration, MAX_COUNTS_PER_TICK2
        )
        stop_high, stop_low = divmod(round(deceleration * 2**FRACTION_BITS), 1 << 32)
        low, high = (self._convert_to_counts("travel", end) for end in axis.travel or (0, 0))
        return {
            Setting.SPEED_FILTER: encode_gain(self._speed_filter_gain),
            Setting.SPEED_LIMIT: self._compute_overspeed_threshold(axis.max_speed),
            Setting.BACK_OFF_SPEED: self._compute_overspeed_threshold(axis.creep_speed),
            Setting.RELEASE_TICKS: self._convert_to_ticks(SWITCH_RELEASE_S) if axis.switch else 0,
            Setting.SWITCH_ZONE: math.ceil(
                axis.creep_speed * SWITCH_ZONE_S * self._compute_scale(0)
            ),
            Setting.STOP_LOW: stop_low,
            Setting.STOP_HIGH: stop_high,
            Setting.STOP_TIME_GAIN: encode_gain(1 / (2 * deceleration * FINE_PER_COUNT)),
            Setting.HOME_POSITION: self._convert_to_counts(
                "home_position", axis.effective_home_position
            ),
            Setting.TRAVEL_LOW: low,
            Setting.TRAVEL_HIGH: high,
            Setting.TRAVEL_SLACK: slack_counts,
            Setting.OPTIONS: self._encode_options(),
        }

    def _encode_options(self) -> int:
        """Return the OPTIONS word: the travel guard, external feedback and the after-fault mode."""
        axis, rest_mode = self._axis, Mode[self._axis.after_fault.upper()]
        options = Option.GUARD_TRAVEL if axis.travel else 0
        if axis.feedback:  # the axis has no position gains, so it cannot hold
            return options | Option.SUPPLIED_FEEDBACK | min(rest_mode, Mode.BRAKE)
        return options | rest_mode

    def _build_servo_settings(self, servo: ServoConfig) -> dict[Setting, int]:
        """Return a servo's gains, effort limits, following limit and stall settings."""
        servo_hz, full_effort = self._spec.servo_hz, wire.FULL_EFFORT
        derivative_filter = self._compute_filter_gain(servo.derivative_filter_s)
        per_fine = full_effort / FINE_PER_COUNT
        per_error = per_fine / (
            compute_feedback_scale(servo) if servo.feedback else self._compute_scale(0)
        )
        gain_scales = {
            Setting.KP: per_error,
            Setting.KI: per_error / servo_hz,
            Setting.KD: per_error * servo_hz * derivative_filter,
            Setting.KV: per_fine / self._compute_scale(1),
            Setting.KA: full_effort / 2**wire.ACCELERATION_BITS / self._compute_scale(2),
        }
        # By default, the following limit never trips before the effort saturates.
        default_following_error = max(
            self._axis.max_speed * DEFAULT_FOLLOWING_S, servo.max_effort / servo.kp
        )
        following_limit_counts = min(
            max(default_following_error * self._compute_scale(0), 10), MAX_ERROR_COUNTS
        )
        if servo.feedback:
            following_limit_counts = FEEDBACK_LIMIT_COUNTS
        elif max_error := servo.max_following_error:
            following_limit_counts = self._convert_in_range(
                "servo.max_following_error", max_error, 0, 2, MAX_ERROR_COUNTS
            )
        if get_stall_effort(servo) > servo.max_effort:
            raise UserError(
                f"{self._error_context}.servo.stall_effort must be at most max_effort = "
                f"{servo.max_effort:g}, got {get_stall_effort(servo):g}."
            )
        duty_units = self._spec.tick_cycles << wire.COMMAND_FRACTION_BITS
        return {
            **{
                gain: self._encode_servo_gain(gain, servo, scale)
                for gain, scale in gain_scales.items()
            },
            Setting.PINS: wire.PIN_INVERT_ENCODER.pack(servo.invert_encoder),
            Setting.DERIVATIVE_FILTER: encode_gain(derivative_filter),
            Setting.EFFORT_LIMIT: round(servo.max_effort * full_effort),
            Setting.EFFORT_SLEW: full_effort // self._convert_to_ticks(servo.effort_ramp_s),
            Setting.DUTY_GAIN: encode_gain(duty_units / full_effort),
            Setting.FOLLOWING_LIMIT: round(following_limit_counts * FINE_PER_COUNT),
            Setting.STALL_EFFORT: round(get_stall_effort(servo) * full_effort),
            Setting.STALL_TICKS: self._convert_to_ticks(servo.stall_s),
            Setting.QUIET_TICKS: self._convert_to_ticks(QUIET_S),
        }

    def _build_stepper_settings(self) -> dict[Setting, int]:
        """Return a stepper's pulse timing and following limit, and check its `max_speed`."""
        stepper = self._axis.stepper or StepperConfig()
        pulse_cycles = self._convert_to_cycles("pulse_s", stepper.pulse_s)
        setup_cycles = self._convert_to_cycles("direction_setup_s", stepper.direction_setup_s)
        # Leave margin for the pulses to catch up after a direction change, and for overspeed.
        max_steps_per_tick = (
            self._spec.tick_cycles / max(2 * pulse_cycles, setup_cycles) / OVERSPEED_RATIO
        )
        steps_per_tick = self._convert_in_range(
            "max_speed", self._axis.max_speed, 1, 0, max_steps_per_tick
        )
        return {
            Setting.PINS: wire.PIN_PULSE_CYCLES.pack(pulse_cycles - 1)
            | wire.PIN_SETUP_CYCLES.pack(setup_cycles - 1),
            # Steps are output one tick after they are computed, and counted one tick later.
            Setting.FOLLOWING_LIMIT: round(
                (2 * OVERSPEED_RATIO * steps_per_tick + 4) * FINE_PER_COUNT
            ),
        }

    def _compute_scale(self, order: int) -> float:
        """Return the factor from units per second^`order` to counts per servo tick^`order`."""
        return compute_tick_scale(self._axis, self._spec, order)

    def _convert_in_range(
        self, key: str, value: float, order: int, low: float, high: float
    ) -> float:
        """Convert `value` to counts per tick^`order`, in which it must be from `low` to `high`.

        Raises `UserError`, naming the rig key `key`, if it is not.
        """
        scale = self._compute_scale(order)
        if not low <= value * scale <= high:
            raise UserError(
                f"{self._error_context}.{key} is {value:g}, but with "
                f"{self._axis.counts_per_unit:g} counts per {self._axis.unit} and a "
                f"{self._spec.servo_hz:g} Hz servo it must be from {low / scale:.4g} to "
                f"{high / scale:.4g}.",
                hint="Change it, or check counts_per_unit.",
            )
        return value * scale

    def _convert_to_counts(self, key: str, position: float) -> int:
        """Convert the position under the rig key `key` to whole counts, checking its range."""
        return round(
            self._convert_in_range(key, position, 0, -MAX_POSITION_COUNTS, MAX_POSITION_COUNTS)
        )

    def _encode_servo_gain(self, setting: Setting, servo: ServoConfig, scale: float) -> int:
        """Encode the gain of `servo` that `setting` names, times `scale`, checking its range."""
        key = setting.name.lower()
        value, max_gain = getattr(servo, key), wire.GAIN_MANTISSA.max_value
        if value and not wire.MIN_GAIN <= value * scale <= max_gain:
            raise UserError(
                f"{self._error_context}.servo.{key} is {value:g}, but must be 0 or from "
                f"{wire.MIN_GAIN / scale:.4g} to {max_gain / scale:.4g} to fit the core's "
                "gain format."
            )
        return encode_gain(value * scale)

    def _convert_to_cycles(self, key: str, duration_s: float) -> int:
        """Convert the stepper duration `key` to at least 2 clock cycles, rounding up.

        Raises `UserError` if the duration does not fit its register field.
        """
        max_duration_s = (wire.PIN_PULSE_CYCLES.max_value + 1) / self._spec.clock_hz
        if duration_s > max_duration_s:
            raise UserError(
                f"{self._error_context}.stepper.{key} must be at most {max_duration_s:.2g} s, got "
                f"{duration_s:g}."
            )
        return max(2, math.ceil(duration_s * self._spec.clock_hz - 1e-9))

    def _convert_to_ticks(self, duration_s: float) -> int:
        """Convert a duration to the nearest number of servo ticks, at least 1."""
        return max(1, round(duration_s * self._spec.servo_hz))

    def _compute_filter_gain(self, time_constant_s: float) -> float:
        """Return the per-tick gain of a first-order low-pass filter with this time constant."""
        return 1 / (1 + time_constant_s * self._spec.servo_hz)

    def _compute_overspeed_threshold(self, speed: float) -> int:
        """Return the overspeed fault threshold, in 1 / `FINE_PER_COUNT` counts per tick.

        This is `speed` times `OVERSPEED_RATIO`, plus the ripple that single counts cause.
        """
        return round(
            (OVERSPEED_RATIO * speed * self._compute_scale(1) + self._speed_filter_gain)
            * FINE_PER_COUNT
        )
