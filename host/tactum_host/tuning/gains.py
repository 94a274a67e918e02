"""Closed-form gains: for probing an unidentified axis, and for moving a roughly identified one."""

from collections.abc import Sequence
from dataclasses import replace

from tactum.config.axes import AxisConfig, ServoConfig
from tactum.machine.core_settings import compute_tick_scale
from tactum.wire import registers as wire
from tactum.wire.boards import CoreSpec
from tactum_host.tuning.motor import Plant

TUNED_KEYS = ("kp", "ki", "kd", "derivative_filter_s", "kv", "ka")
SIGNIFICANT_DIGITS = 4
PROBE_SATURATION_S = 0.06  # an error of this much travel at max_speed gives full effort
PROBE_DERIVATIVE_S = 0.01  # much longer than the core's delay, so the term always adds damping
PROBE_INTEGRAL_RANGE_S = (0.15, 1.0)
MIN_COUNTS_PER_S = 500
CONSERVATIVE_CROSSOVER_RAD_S = 70.0
CONSERVATIVE_EFFORT_PER_COUNT = 0.06
DERIVATIVE_FILTER_S = 0.002


def get_servo(axis: AxisConfig) -> ServoConfig:
    """Return the servo configuration of `axis`, which must be a servo axis."""
    assert axis.servo is not None
    return axis.servo


def replace_gains(servo: ServoConfig, **gains: float) -> ServoConfig:
    """Return `servo` with `gains` replaced, each rounded to `SIGNIFICANT_DIGITS`.

    Rounding here ensures that the gains that are validated are those written to the rig file.
    """
    rounded = {key: float(f"{value:.{SIGNIFICANT_DIGITS}g}") for key, value in gains.items()}
    return replace(servo, **rounded)  # type: ignore[arg-type]


def compute_effort_per_count(axis: AxisConfig, servo: ServoConfig, servo_hz: float) -> float:
    """Return the step in effort that a one-count change of the encoder causes through kp and kd."""
    return (servo.kp + servo.kd / (servo.derivative_filter_s + 1 / servo_hz)) / axis.counts_per_unit


def compute_max_ka(axis: AxisConfig, specs: Sequence[CoreSpec]) -> float:
    """Return the largest acceleration feed-forward gain (ka) that fits every core in `specs`.

    The result is 0.1% below the register's maximum, to allow for rounding.
    """
    max_ka_per_tick = (
        0.999 * wire.GAIN_MANTISSA.max_value * 2.0**wire.ACCELERATION_BITS / wire.FULL_EFFORT
    )
    return max_ka_per_tick * min(compute_tick_scale(axis, spec, 2) for spec in specs)


def add_feed_forward(
    axis: AxisConfig, servo: ServoConfig, plant: Plant, specs: Sequence[CoreSpec]
) -> ServoConfig:
    """Return `servo` with velocity and acceleration feed-forward gains for the motor model `plant`.

    These gains, kv and ka, invert the model: they give the effort that a velocity and an
    acceleration need. ka is capped to fit every core in `specs`.
    """
    kv = axis.counts_per_unit / plant.top_speed
    ka = min(kv * plant.total_time_constant_s, compute_max_ka(axis, specs))
    return replace_gains(servo, kv=kv, ka=ka)


def compute_probe_gains(axis: AxisConfig, stiffness: float = 1) -> ServoConfig:
    """Return low PID gains for an unidentified axis, from its motion limits alone.

    The rig file's gains are not used, since they may be unstable. `stiffness` scales kp, ki and kd.
    The result has no feed-forward and no `max_following_error`.
    """
    speed = max(axis.max_speed, MIN_COUNTS_PER_S / axis.counts_per_unit)
    kp = stiffness / (PROBE_SATURATION_S * speed)
    min_integral_s, max_integral_s = PROBE_INTEGRAL_RANGE_S
    integral_s = min(
        max(2 * axis.max_speed / axis.max_acceleration, min_integral_s), max_integral_s
    )
    gains = {"kp": kp, "ki": kp / integral_s, "kd": kp * PROBE_DERIVATIVE_S, "kv": 0, "ka": 0}
    servo = replace(get_servo(axis), max_following_error=None)
    return replace_gains(servo, **gains, derivative_filter_s=DERIVATIVE_FILTER_S)


def compute_conservative_gains(
    axis: AxisConfig, plant: Plant, specs: Sequence[CoreSpec]
) -> ServoConfig:
    """Return gains whose crossover is low enough to tolerate a factor-of-two error in `plant`.

    The crossover starts at `CONSERVATIVE_CROSSOVER_RAD_S`, and is lowered until one encoder count
    changes the effort by at most `CONSERVATIVE_EFFORT_PER_COUNT` on the fastest core in `specs`.
    """
    servo = add_feed_forward(axis, get_servo(axis), plant, specs)
    crossover_rad_s, lag_s = CONSERVATIVE_CROSSOVER_RAD_S, plant.time_constant_s
    while True:
        lead_s, integral_s = min(lag_s, 4 / crossover_rad_s), 6 / crossover_rad_s
        gain = crossover_rad_s * servo.kv * lag_s / lead_s
        filter_s = DERIVATIVE_FILTER_S * CONSERVATIVE_CROSSOVER_RAD_S / crossover_rad_s
        servo = replace_gains(
            servo,
            kp=gain * (1 + lead_s / integral_s),
            ki=gain / integral_s,
            kd=gain * lead_s,
            derivative_filter_s=filter_s,
        )
        fastest_hz = max(spec.servo_hz for spec in specs)
        if compute_effort_per_count(axis, servo, fastest_hz) <= CONSERVATIVE_EFFORT_PER_COUNT:
            return servo
        crossover_rad_s *= 0.9
