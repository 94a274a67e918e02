"""Kernels that replace every axis's segment table from a given tick: moves and velocity following.

`tables` (output) and `old_tables` are (axes, rows, columns), as `segment_table` describes.
`limits`, as an array, is `Limits.integers`. Targets and the travel limits `low` and `high` are in
whole counts. Other quantities are in 2^-48 counts and servo ticks unless stated. `plan_move_to` and
`plan_follow` return the index of the first axis whose request is invalid, or `ACCEPTED`.
"""

from math import ceil, isnan, sqrt

import numpy as np

from tactum.arrays import Floats, Integers
from tactum.motion import profile
from tactum.motion.exact_stop import (
    append_approach,
    append_stop,
    compute_gap,
    compute_gap_after,
    compute_mirrored_rates,
    compute_stop_count,
    correct_residual,
    plan_cruise_entry,
    try_append_cruise_and_stop,
)
from tactum.motion.kernel import inlined, kernel
from tactum.motion.limits import ONE_COUNT
from tactum.motion.segment_table import (
    AMAX,
    GAP,
    JMAX,
    MOVE_VMAX,
    PREVIOUS_AMAX,
    PREVIOUS_JMAX,
    SPEED,
    STOPPING_TICK,
    TARGET,
    TRANSITION_END_TICK,
    TickState,
    append_pieces,
    compute_distance_to,
    compute_state_at,
    copy_remainder,
    get_end_state,
    start_table,
)
from tactum.motion.tick_profile import (
    ZERO,
    RateLimits,
    compute_ramp_down_gain,
    compute_stop_distance,
    convert_to_floats,
    count_ticks,
    estimate_distance,
    integrate_pieces,
    plan_velocity_change,
)
from tactum.wire.segments import MAX_COUNTS

ACCEPTED = -1
_LOW, _HIGH = 3, 4
_COLLINEARITY_TOLERANCE = 1e-4
_NO_LINE = (0.0, 0.0, 0.0)
_SYNC_TOLERANCE_TICKS = 1.0


@inlined
def _get_rate_limits(limits: Integers, axis: int) -> RateLimits:
    """Return the velocity, acceleration and jerk limits of `axis`."""
    return RateLimits(limits[axis, 0], limits[axis, 1], limits[axis, 2])


@kernel
def _is_settled_speed_within_limit(v: int, a: int, jmax: int, vmax: int) -> bool:
    """Return whether the speed is within `vmax` after `a` has ramped to zero at `jmax`.

    Computed in floats, because the velocity can exceed 64 bits when `jmax` is low.
    """
    if abs(a) <= jmax:
        return abs(v) <= vmax
    # Discrete ticks gain up to jmax / 8 more velocity than continuous time does.
    settled_velocity = profile.compute_settled_velocity(v - 0.5 * a, float(a), float(jmax))
    return abs(settled_velocity) + jmax / 8 <= vmax


@kernel
def _compute_overtravel(
    state: TickState, offset: float, v: int, a: int, rates: RateLimits, low: int, high: int
) -> float:
    """Return how far a minimum-time stop goes outside [`low`, `high`], or 0 if it stays inside.

    The stop starts with (`v`, `a`) at the distance `offset` from the position of `state`. A
    reversal during the stop is taken into account.
    """
    stop_offset = reversal_offset = compute_stop_distance(v, a, rates)
    settled_velocity = v + compute_ramp_down_gain(a, rates.jerk)
    if float(v) * settled_velocity < 0:  # The axis reverses during the ramp-down.
        jerk = -rates.jerk if a > 0 else rates.jerk
        slope = abs(a + 0.5 * jerk)
        ticks = int(2 * abs(v) / (slope + sqrt(max(slope * slope - 2.0 * v * jerk, 0.0))))
        reversal_offset = estimate_distance(v, a, jerk, ticks)
    above = offset + max(stop_offset, reversal_offset) - compute_distance_to(state, high)
    below = compute_distance_to(state, low) - offset - min(stop_offset, reversal_offset)
    return max(above, below, 0.0)


@kernel
def _append_limit_transition(
    table: Integers, previous_rates: RateLimits, rates: RateLimits, low: int, high: int
) -> None:
    """Brake under the limits `previous_rates` until it is safe to switch to the limits `rates`.

    It is safe once `rates` can keep the axis within its speed limit and the travel [`low`, `high`].
    Appends to the axis's segment `table` the first of these that suffices: nothing, a ramp of the
    acceleration to zero, or a stop.
    """
    state = get_end_state(table)
    v, a = state.velocity, state.acceleration
    settled_velocity = v + compute_ramp_down_gain(a, previous_rates.jerk)
    min_overtravel = _compute_overtravel(state, 0.0, v, a, previous_rates, low, high)
    ramp_down = plan_velocity_change(v, a, settled_velocity, previous_rates, ZERO)
    for ticks in (ZERO, count_ticks(ramp_down)):
        offset, v_end, a_end = integrate_pieces(v, a, ramp_down, ticks)
        if (
            _is_settled_speed_within_limit(
                v_end, a_end, rates.jerk, max(rates.velocity, abs(settled_velocity))
            )
            and _compute_overtravel(state, offset, v_end, a_end, rates, low, high) <= min_overtravel
            # A replan during the ramp-down falls back on the previous limits.
            and _compute_overtravel(state, offset, v_end, a_end, previous_rates, low, high)
            <= min_overtravel
        ):
            append_pieces(table, ramp_down, ticks)
            return
    append_stop(table, previous_rates)


@inlined
def _restart_table(
    table: Integers, old_table: Integers, tick: int, rates: RateLimits, low: int, high: int
) -> None:
    """Start an axis's segment `table` from the state of `old_table` at `tick`, under `rates`.

    If the limits `rates` changed while the axis is moving, a transition is appended: braking under
    the old limits until the new ones are safe. The header row records both sets of limits and the
    tick at which the transition ends.
    """
    state = compute_state_at(old_table, tick)
    start_table(table, state)
    if tick < old_table[0, TRANSITION_END_TICK]:
        previous_rates = RateLimits(
            rates.velocity, old_table[0, PREVIOUS_AMAX], old_table[0, PREVIOUS_JMAX]
        )
    else:
        previous_rates = RateLimits(rates.velocity, old_table[0, AMAX], old_table[0, JMAX])
    if previous_rates != rates and (state.velocity or state.acceleration):
        _append_limit_transition(table, previous_rates, rates, low, high)
    table[0, AMAX], table[0, JMAX] = rates.acceleration, rates.jerk
    table[0, PREVIOUS_AMAX] = previous_rates.acceleration
    table[0, PREVIOUS_JMAX] = previous_rates.jerk
    table[0, TRANSITION_END_TICK] = get_end_state(table).tick


@inlined
def _is_stopping(old_table: Integers, tick: int, rates: RateLimits) -> bool:
    """Return whether `old_table` is in its final minimum-time stop at `tick`, under `rates`.

    `old_table` lists one axis's planned constant-jerk segments. Such a stop must be copied, because
    replanning it would postpone the final correction onto a whole count.
    """
    has_same_limits = old_table[0, AMAX] == rates.acceleration and old_table[0, JMAX] == rates.jerk
    return bool(has_same_limits and tick >= old_table[0, STOPPING_TICK])


@kernel
def _append_exact_move(
    table: Integers, target: int, gap: float, speed: int, rates: RateLimits, limits: RateLimits
) -> None:
    """Extend an axis's segment `table` to approach `target` at `speed` and rest exactly on it.

    The approach and the stop use `rates`, and the correction of the last fraction of a count uses
    the axis's full `limits`. `gap` is `target` minus the end of a minimum-time stop from the
    current end of `table`. Sets `STOPPING_TICK`.
    """
    append_approach(table, target, gap, speed, rates, limits)
    table[0, STOPPING_TICK] = get_end_state(table).tick
    append_stop(table, rates)
    if rates != limits:
        table[0, STOPPING_TICK] = get_end_state(table).tick
    correct_residual(table, target, limits)


@kernel
def _compute_line_limits(
    tables: Integers, targets: Integers, limits: Integers
) -> tuple[float, float, float]:
    """Return (vmax, amax, jmax) per unit of distance for a straight move to `targets`.

    Returns `_NO_LINE` if there is no distance to go, if the end states of `tables` are neither at
    rest nor moving along that line, or if its limits would cause an overspeed or an overshoot.
    """
    lead_state, lead_distance = get_end_state(tables[0]), 0.0
    for axis in range(len(tables)):
        state = get_end_state(tables[axis])
        distance = compute_distance_to(state, targets[axis])
        if state.velocity * distance < 0:
            return _NO_LINE
        if abs(distance) > abs(lead_distance):
            lead_state, lead_distance = state, distance
    if lead_distance == 0:
        return _NO_LINE
    vmax = amax = jmax = np.inf
    for axis in range(len(tables)):
        length = abs(compute_distance_to(get_end_state(tables[axis]), targets[axis]))
        vmax = min(vmax, limits[axis, 0] / length)
        amax = min(amax, limits[axis, 1] / length)
        jmax = min(jmax, limits[axis, 2] / length)
    for axis in range(len(tables)):
        state = get_end_state(tables[axis])
        distance = compute_distance_to(state, targets[axis])
        v, a = state.velocity, state.acceleration
        if (
            state.tick != lead_state.tick
            or abs(v - lead_state.velocity * distance / lead_distance)
            > _COLLINEARITY_TOLERANCE * vmax * abs(distance)
            or abs(a - lead_state.acceleration * distance / lead_distance)
            > _COLLINEARITY_TOLERANCE * amax * abs(distance)
        ):
            return _NO_LINE
        if v or a:
            # The line's lower limits must not cause an overspeed or an overshoot.
            axis_limits = _get_rate_limits(limits, axis)
            rates = _scale_line_limits(axis_limits, (vmax, amax, jmax), distance)
            if (
                not _is_settled_speed_within_limit(v, a, rates.jerk, axis_limits.velocity)
                or (v + compute_ramp_down_gain(a, rates.jerk)) * distance < 0
                or compute_gap(state, targets[axis], rates) * distance < 0
            ):
                return _NO_LINE
    return vmax, amax, jmax


@inlined
def _scale_line_limits(
    axis_limits: RateLimits, line_limits: tuple[float, float, float], distance: float
) -> RateLimits:
    """Return `line_limits` times an axis's `distance` to its target, capped at `axis_limits`."""
    length = max(abs(distance), 1.0)
    return RateLimits(
        min(ceil(line_limits[0] * length), axis_limits.velocity),
        min(ceil(line_limits[1] * length), axis_limits.acceleration),
        min(ceil(line_limits[2] * length), axis_limits.jerk),
    )


@kernel
def _synchronize_axes(
    tables: Integers, tick: int, limits: Integers, gaps: Floats, speeds: Floats
) -> None:
    """Write to `speeds` the cruise speeds at which all axes finish together with the slowest.

    Also writes to `gaps` each axis's target minus the end of its minimum-time stop. The targets are
    read from the `TARGET` field of the segment `tables`, and durations are measured from `tick`.
    """
    for axis in range(len(tables)):
        gaps[axis] = compute_gap(
            get_end_state(tables[axis]), tables[axis, 0, TARGET], _get_rate_limits(limits, axis)
        )
    min_durations, slowest_axis = speeds, 0  # `speeds` holds the durations until the last loop.
    for axis in range(len(tables)):
        v, a = compute_mirrored_rates(get_end_state(tables[axis]), gaps[axis])
        vmax, amax, jmax = convert_to_floats(_get_rate_limits(limits, axis))
        min_durations[axis] = profile.compute_duration_bound(
            v, a, abs(gaps[axis]), vmax, amax, jmax
        )
        if min_durations[axis] > min_durations[slowest_axis]:
            slowest_axis = axis
    max_duration = 0.0
    for order_index in range(len(tables)):
        axis = (
            slowest_axis if order_index == 0 else 0 if order_index == slowest_axis else order_index
        )
        state, gap = get_end_state(tables[axis]), gaps[axis]
        if not gap:
            min_durations[axis] = np.inf
        elif state.tick - tick + min_durations[axis] + _SYNC_TOLERANCE_TICKS >= max_duration:
            # Only an axis that may be the slowest needs its exact duration.
            v, a = compute_mirrored_rates(state, gap)
            vmax, amax, jmax = convert_to_floats(_get_rate_limits(limits, axis))
            approach = profile.plan_approach(v, a, abs(gap), vmax, amax, jmax, 0.05)
            min_durations[axis] = approach.duration
            max_duration = max(max_duration, state.tick - tick + min_durations[axis])
    for axis in range(len(tables)):
        state, gap = get_end_state(tables[axis]), gaps[axis]
        v, a = compute_mirrored_rates(state, gap)
        vmax, amax, jmax = convert_to_floats(_get_rate_limits(limits, axis))
        duration = max_duration - (state.tick - tick)
        speeds[axis] = profile.find_speed_for_duration(
            v, a, abs(gap), min_durations[axis], duration, vmax, amax, jmax, _SYNC_TOLERANCE_TICKS
        )


@kernel
def plan_move_to(
    tables: Integers, old_tables: Integers, tick: int, target_counts: Floats, limits: Integers
) -> int:
    """Write to `tables` a move from the state of `old_tables` at `tick` to `target_counts`.

    Targets are rounded to whole counts. If they and the rate limits are those of the previous move,
    the remainder of that move is copied. Returns `ACCEPTED`, or the index of the first axis whose
    target is NaN or out of range.
    """
    axis_count = len(tables)
    targets = tables[:, 0, TARGET]
    is_unchanged = True
    for axis in range(axis_count):
        if not abs(target_counts[axis]) <= MAX_COUNTS:
            return axis
        target = targets[axis] = int(np.rint(target_counts[axis]))
        rates, low, high = _get_rate_limits(limits, axis), limits[axis, _LOW], limits[axis, _HIGH]
        _restart_table(tables[axis], old_tables[axis], tick, rates, low, high)
        if not low <= target <= high:
            stop_count = compute_stop_count(get_end_state(tables[axis]), rates, low, high)
            if not min(low, stop_count) <= target <= max(high, stop_count):
                return axis
        previous_rates = RateLimits(
            old_tables[axis, 0, MOVE_VMAX], old_tables[axis, 0, AMAX], old_tables[axis, 0, JMAX]
        )
        is_unchanged &= previous_rates == rates and get_end_state(old_tables[axis]).counts == target
    if is_unchanged:
        for axis in range(axis_count):
            copy_remainder(tables[axis], old_tables[axis], tick)
        return ACCEPTED

    line_limits = _compute_line_limits(tables, targets, limits)
    scratch = tables.view(np.float64)[:, 0]
    gaps, speeds = scratch[:, GAP], scratch[:, SPEED]
    if line_limits == _NO_LINE:
        _synchronize_axes(tables, tick, limits, gaps, speeds)
    for axis in range(axis_count):
        table, target, axis_limits = tables[axis], targets[axis], _get_rate_limits(limits, axis)
        has_same_target = get_end_state(old_tables[axis]).counts == target
        if has_same_target and _is_stopping(old_tables[axis], tick, axis_limits):
            copy_remainder(table, old_tables[axis], tick)
        elif line_limits != _NO_LINE:
            state = get_end_state(table)
            rates = _scale_line_limits(axis_limits, line_limits, compute_distance_to(state, target))
            _append_exact_move(
                table, target, compute_gap(state, target, rates), rates.velocity, rates, axis_limits
            )
        else:
            speed = min(ceil(speeds[axis]), axis_limits.velocity)
            if try_append_cruise_and_stop(table, target, gaps[axis], speed, axis_limits):
                table[0, STOPPING_TICK] = get_end_state(table).tick
                correct_residual(table, target, axis_limits)
            else:
                _append_exact_move(table, target, gaps[axis], speed, axis_limits, axis_limits)
        table[0, MOVE_VMAX] = axis_limits.velocity
    return ACCEPTED


@kernel
def _plan_axis_follow(
    table: Integers,
    old_table: Integers,
    tick: int,
    velocity: int,
    expiry_tick: int,
    rates: RateLimits,
    low: int,
    high: int,
) -> None:
    """Write to `table` one axis's change to `velocity`, and a stop from `expiry_tick` on.

    The motion starts from the state of `old_table` at `tick`. If the stop would pass `low` or
    `high`, the axis stops earlier and rests on that limit.
    """
    _restart_table(table, old_table, tick, rates, low, high)
    state = get_end_state(table)
    sign, travel_limit = (1, high) if velocity > 0 else (-1, low)
    is_stopping = _is_stopping(old_table, tick, rates)
    is_driven = velocity != 0 and expiry_tick > state.tick
    gap = compute_gap(state, travel_limit, rates) if is_driven else 0.0
    if sign * gap > 0 and not (is_stopping and get_end_state(old_table).counts == travel_limit):
        pieces = plan_cruise_entry(state, velocity, rates)
        expiry_gap = compute_gap_after(state, pieces, expiry_tick - state.tick, travel_limit, rates)
        if sign * expiry_gap <= 0:
            _append_exact_move(table, travel_limit, gap, abs(velocity), rates, rates)
            return
        append_pieces(table, pieces, expiry_tick - state.tick)
        state = get_end_state(table)
    elif is_stopping:
        copy_remainder(table, old_table, tick)
        return
    target = compute_stop_count(state, rates, low, high)
    _append_exact_move(
        table, target, compute_gap(state, target, rates), rates.velocity, rates, rates
    )
    table[0, STOPPING_TICK] = state.tick


@kernel
def plan_follow(
    tables: Integers,
    old_tables: Integers,
    tick: int,
    velocities: Floats,
    hold_ticks: int,
    limits: Integers,
) -> int:
    """Write to `tables` each axis's change to its velocity, and a stop after `hold_ticks`.

    The motion starts from the state of `old_tables` at `tick`. `velocities` is in counts per tick,
    and is clamped to `limits`. Returns `ACCEPTED`, or the index of the first axis whose velocity is
    NaN.
    """
    for axis in range(len(tables)):
        if isnan(velocities[axis]):
            return axis
        rates, low, high = _get_rate_limits(limits, axis), limits[axis, _LOW], limits[axis, _HIGH]
        velocity = int(min(max(velocities[axis] * ONE_COUNT, -rates.velocity), rates.velocity))
        _plan_axis_follow(
            tables[axis], old_tables[axis], tick, velocity, tick + hold_ticks, rates, low, high
        )
        tables[axis, 0, MOVE_VMAX] = 0
    return ACCEPTED
