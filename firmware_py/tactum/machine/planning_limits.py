"""The planner's limits, which depend on each axis's homing and limit switch."""

from collections.abc import Sequence

from tactum.config.axes import AxisConfig
from tactum.machine.core_settings import MAX_POSITION_COUNTS, compute_tick_scale
from tactum.machine.telemetry import AxisReading
from tactum.motion.limits import Limits
from tactum.wire.boards import CoreSpec


def compute_planning_limits(
    axes: Sequence[AxisConfig],
    spec: CoreSpec,
    readings: Sequence[AxisReading],
    speed_fraction: float = 1,
) -> Limits:
    """Compute the limits of all axes in counts and servo ticks, scaling `max_speed`."""
    rows = [
        _compute_axis_limits(*pair, spec, speed_fraction)
        for pair in zip(axes, readings, strict=True)
    ]
    return Limits(*zip(*rows, strict=True))


def _compute_axis_limits(
    axis: AxisConfig, reading: AxisReading, spec: CoreSpec, speed_fraction: float
) -> tuple[float, ...]:
    """Return one axis's (velocity, acceleration, jerk, low, high) limits in counts and ticks.

    Travel limits apply only once the axis is homed. An unhomed axis with a travel, and any axis on
    its switch, is limited to its creep speed.
    """
    low, high, speed = -MAX_POSITION_COUNTS, MAX_POSITION_COUNTS, axis.max_speed * speed_fraction
    if axis.travel and reading.is_homed:
        low, high = (round(end * axis.counts_per_unit) for end in axis.travel)
    if reading.is_on_switch or (axis.travel and not reading.is_homed):
        speed = min(speed, axis.creep_speed)
    rates = enumerate((speed, axis.max_acceleration, axis.max_jerk), start=1)
    return (*(rate * compute_tick_scale(axis, spec, order) for order, rate in rates), low, high)
