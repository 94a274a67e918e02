"""Selection of the start, distances and rates of tuning trials.

Positions are in counts, relative to the axis's initial position.
"""

import math

import numpy as np

from tactum.config.axes import AxisConfig
from tactum.errors import UserError
from tactum.motion.planner import plan_move
from tactum_host.tuning.gains import get_servo
from tactum_host.tuning.motor import Plant
from tactum_host.tuning.trial import (
    Trial,
    compute_default_distance,
    compute_max_rates,
    compute_move_distances,
)

UNHOMED_TRAVEL_FRACTION = 0.08  # the maximum move of an axis before it is homed
PROBE_SPEED_FRACTION = 0.4
PROBE_S = 0.3  # the probe's distance, as time at the probe speed
MIN_PROBE_RAMP_S = 0.12  # the motor may be unable to reach the axis's max_acceleration
PROBE_DWELL_S = 0.08
MIN_PROBE_COUNTS = 60
CLEARANCE_FRACTION = 0.01  # of the travel, kept clear at each end
MAX_MOVE_S = 20.0
MIN_MOVE_COUNTS = 10
MOVE_EFFORT_FRACTION = 0.8  # of the available effort; the remainder is reserved for feedback
MIN_SPEED_SCALE = 0.05


def plan_probe_trial(
    name: str, axis: AxisConfig, origin: int | None, distance: float | None
) -> Trial:
    """Return a slow, short trial for an unidentified axis.

    `origin` is the initial position in homed counts. If it is None the axis is not homed, and the
    trial moves away from the home switch at the homing speed. `distance`, in the axis's unit, caps
    the move; None selects the default.

    Raises:
        UserError: The move would be too long, too short or outside the travel.
    """
    speed, acceleration, jerk = compute_max_rates(axis)
    if origin is None:
        assert axis.travel is not None
        max_distance = UNHOMED_TRAVEL_FRACTION * (axis.travel[1] - axis.travel[0])
        start = 0
        distance_counts = min(max_distance, abs(distance or max_distance)) * axis.counts_per_unit
        distance_counts *= 1 if axis.home == "low" else -1
        speed = axis.creep_speed * axis.counts_per_unit
    else:
        start, distance_counts = _choose_move_range(name, axis, origin, distance)
        speed *= PROBE_SPEED_FRACTION
    probe_counts = math.copysign(
        min(abs(distance_counts), max(speed * PROBE_S, MIN_PROBE_COUNTS)), distance_counts
    )
    rates = speed, min(acceleration / 2, speed / MIN_PROBE_RAMP_S), jerk / 2
    _check_move_length(name, axis, probe_counts, speed)
    return Trial(start, (round(probe_counts), round(probe_counts / 3)), rates, PROBE_DWELL_S)


def plan_full_trial(
    name: str,
    axis: AxisConfig,
    origin: int,
    distance: float | None,
    plant: Plant,
    effort_fraction: float = MOVE_EFFORT_FRACTION,
) -> Trial:
    """Return a trial of a long and a short move at the axis's limits, slowed if `plant` needs it.

    Args:
        name: The axis's name, for error messages.
        axis: The axis's configuration.
        origin: Its initial position, in homed counts.
        distance: The signed long move in the axis's unit, or None for the default.
        plant: The identified model.
        effort_fraction: The fraction of the effort left after load and friction that a move may
            need.

    Raises:
        UserError: The move would be too long, too short or outside the travel, or the load leaves
            too little effort.
    """
    start, distance_counts = _choose_move_range(name, axis, origin, distance)
    rates = compute_max_rates(axis)
    _check_move_length(name, axis, distance_counts, rates[0])
    max_effort = get_servo(axis).max_effort
    peak_load = max(
        abs(plant.compute_load(start + fraction * distance_counts)) for fraction in (0, 0.5, 1)
    )
    allowed_effort = effort_fraction * (max_effort - peak_load - plant.friction)
    trial, speed_scale = Trial(start, compute_move_distances(round(distance_counts)), rates), 1.0
    while compute_peak_motion_effort(trial.scale_speed(speed_scale), plant) > allowed_effort:
        if (speed_scale := 0.9 * speed_scale) < MIN_SPEED_SCALE:
            raise UserError(
                f"{name}'s load and friction need an effort of {peak_load + plant.friction:.2f}, "
                f"which leaves too little of the maximum of {max_effort:g} for motion.",
                hint="Raise max_effort or --effort, or reduce the load.",
            )
    return trial.scale_speed(speed_scale)


def compute_peak_motion_effort(trial: Trial, plant: Plant) -> float:
    """Return the peak effort that the motor model `plant` needs for the first move of `trial`.

    The result is a fraction of full effort, and excludes load and friction.
    """
    move = plan_move([0], [trial.distances[0]], *trial.rates)
    _, velocity, acceleration = np.hstack(
        [move.at(t_s) for t_s in np.linspace(0, move.duration / 2, 200)]
    )
    return float(
        np.abs(velocity + plant.total_time_constant_s * acceleration).max() / plant.top_speed
    )


def _choose_move_range(
    name: str, axis: AxisConfig, origin: int, distance: float | None
) -> tuple[int, float]:
    """Return the start position and the signed distance of the long move, in counts.

    If `distance` is None, the default distance is used, toward the side with more travel.

    Raises:
        UserError: `distance` would leave the travel.
    """
    distance_counts = (distance or compute_default_distance(axis)) * axis.counts_per_unit
    if not axis.travel:
        return 0, distance_counts
    low, high = (end * axis.counts_per_unit - origin for end in axis.travel)
    clearance = CLEARANCE_FRACTION * (high - low)
    low, high = low + clearance, high - clearance
    start = round(min(max(0, low), high))
    if distance is None:
        return start, distance_counts if high - start >= start - low - 1 else -distance_counts
    if not low <= start + distance_counts <= high:
        min_distance, max_distance = ((end - start) / axis.counts_per_unit for end in (low, high))
        raise UserError(
            f"--distance must be from {min_distance:.4g} to {max_distance:.4g} to keep {name} "
            f"within its travel, got {distance:g}."
        )
    return start, distance_counts


def _check_move_length(name: str, axis: AxisConfig, counts: float, speed: float) -> None:
    """Raise `UserError` if `counts` takes over `MAX_MOVE_S` or is under `MIN_MOVE_COUNTS`.

    `speed` is in counts/s.
    """
    if abs(counts) > MAX_MOVE_S * speed:
        raise UserError(
            f"{name} would take over {MAX_MOVE_S:g} s to move "
            f"{abs(counts) / axis.counts_per_unit:g} {axis.unit}.",
            hint="Give a shorter --distance.",
        )
    if abs(counts) < MIN_MOVE_COUNTS:
        raise UserError(
            f"{name} would move only {abs(counts) / axis.counts_per_unit:g} {axis.unit}, which is "
            f"under {MIN_MOVE_COUNTS} counts.",
            hint="Increase --distance or the travel, or use a finer encoder.",
        )
