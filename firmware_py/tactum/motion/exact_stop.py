"""Kernels that extend one axis's segment table until the axis rests exactly on a whole count.

As in continuous time, the axis accelerates toward a cruise velocity and then switches to the
minimum-time stop. The switch is a whole tick plus one tick of partial jerk, chosen so that the stop
ends a fraction of a count short. `correct_residual` then closes that distance, so the axis never
overshoots.

Ticks are servo ticks, `target` is in whole counts, and every other distance, velocity, acceleration
and jerk is in 2^-48 counts. A `gap` is the signed distance from the end of the minimum-time stop to
the target. `rates` are the limits that shape the profile; `limits` are the axis's full limits,
which may be higher.
"""

from math import ceil, floor, sqrt

from tactum.arrays import Integers
from tactum.motion import profile
from tactum.motion.kernel import inlined, kernel
from tactum.motion.limits import ONE_COUNT
from tactum.motion.segment_table import (
    TickState,
    append_pieces,
    append_segment,
    compute_distance_to,
    get_end_state,
    truncate_table,
)
from tactum.motion.tick_profile import (
    ONE,
    ZERO,
    JerkPieces,
    RateLimits,
    compute_ramp_down_gain,
    compute_stop_distance,
    convert_to_floats,
    count_ticks,
    get_jerk_at,
    integrate_pieces,
    plan_stop,
    plan_velocity_change,
)

# Bounds the relative error of a distance summed in floats.
_RELATIVE_ROUNDING_ERROR = 2.0**-47
# The cruise velocity may be off by `velocity >> 30`: a quarter of a tick in four hours.
_VELOCITY_TOLERANCE_SHIFT = 30
_WHOLE_COUNT_TOLERANCE = 1e-6


@inlined
def compute_gap(state: TickState, target: int, rates: RateLimits) -> float:
    """Return `target` minus the end of the minimum-time stop from `state`, in 2^-48 counts."""
    return compute_distance_to(state, target) - compute_stop_distance(
        state.velocity, state.acceleration, rates
    )


@inlined
def compute_mirrored_rates(state: TickState, gap: float) -> tuple[float, float]:
    """Return the continuous-time velocity and acceleration at `state`, negated unless `gap` > 0.

    The velocity is corrected by half a tick of acceleration, so that the continuous motion passes
    through the discrete positions.
    """
    sign = 1.0 if gap > 0 else -1.0
    return sign * (state.velocity - 0.5 * state.acceleration), sign * state.acceleration


@inlined
def plan_cruise_entry(state: TickState, velocity: int, rates: RateLimits) -> JerkPieces:
    """Return the constant-jerk pieces that reach the cruise `velocity` from `state` soonest.

    `velocity` is clamped so that it stays within `rates.velocity` even with its tolerance.
    """
    max_velocity = rates.velocity - (rates.velocity >> _VELOCITY_TOLERANCE_SHIFT)
    goal = min(max(velocity, -max_velocity), max_velocity)
    return plan_velocity_change(
        state.velocity, state.acceleration, goal, rates, abs(goal) >> _VELOCITY_TOLERANCE_SHIFT
    )


@kernel
def compute_gap_after(
    state: TickState, pieces: JerkPieces, ticks: int, target: int, rates: RateLimits
) -> float:
    """Return `target` minus the end of a minimum-time stop begun after `ticks` of `pieces`.

    The constant-jerk `pieces` start at `state`, and velocity is constant past their end. The result
    is in 2^-48 counts.
    """
    distance, v, a = integrate_pieces(state.velocity, state.acceleration, pieces, ticks)
    distance += float(v) * max(ticks - count_ticks(pieces), 0)
    return compute_distance_to(state, target) - distance - compute_stop_distance(v, a, rates)


@kernel
def _find_switch_tick(
    state: TickState,
    pieces: JerkPieces,
    target: int,
    gap: float,
    end_gap: float,
    speed: int,
    rates: RateLimits,
) -> tuple[int, float, float]:
    """Find the last tick of `pieces` from which the minimum-time stop ends short of `target`.

    A gap is `target` minus the end of that stop. `gap` and `end_gap` are the gaps at the start and
    end of the constant-jerk `pieces`, which accelerate toward `speed`. Returns the tick offset from
    `state`, the gap at that tick and the gap one tick later.
    """
    sign = 1.0 if gap > 0 else -1.0
    margin = _RELATIVE_ROUNDING_ERROR * (abs(compute_distance_to(state, target)) + abs(gap))
    v, a = compute_mirrored_rates(state, gap)
    _, amax, jmax = convert_to_floats(rates)
    times = profile.plan_approach(v, a, abs(gap), float(speed), amax, jmax, 0.1).times
    low_tick, high_tick = 0, count_ticks(pieces)
    tick, stride = int(times[0] + times[1] + times[2]), 1
    while high_tick - low_tick > 1:
        tick = min(max(tick, low_tick + 1), high_tick - 1)
        tick_gap = compute_gap_after(state, pieces, tick, target, rates)
        # The continuous-time estimate is nearly always exact: search outward from it, then bisect.
        if sign * tick_gap >= margin:
            low_tick, gap, tick = tick, tick_gap, min(tick + stride, (tick + high_tick) >> 1)
        else:
            high_tick, end_gap, tick = tick, tick_gap, max(tick - stride, (low_tick + tick) >> 1)
        stride = min(2 * stride, high_tick)
    return low_tick, gap, end_gap


@kernel
def _append_partial_jerk_tick(
    table: Integers,
    target: int,
    continue_jerk: int,
    gap: float,
    continue_gap: float,
    rates: RateLimits,
    max_residual: float,
) -> None:
    """Append one tick to `table`, after which the stop ends at most `max_residual` short.

    The jerk lies between that of stopping now, which leaves `gap` to `target`, and `continue_jerk`,
    which leaves `continue_gap`. Nothing is appended if stopping now is already close enough.
    """
    state = get_end_state(table)
    v, a, distance = state.velocity, state.acceleration, compute_distance_to(state, target)
    sign = 1.0 if gap > continue_gap else -1.0
    margin = _RELATIVE_ROUNDING_ERROR * abs(distance)
    target_gap = margin + 0.5 * max_residual
    if sign * gap <= margin + max_residual:
        return
    stop_jerk = get_jerk_at(plan_stop(v, a, rates), ZERO)
    undershoot_jerk, overshoot_jerk = stop_jerk, continue_jerk
    # The gap is piecewise linear in the jerk, so the secant method converges in a few steps.
    previous_jerk = undershoot_jerk
    previous_error = sign * gap - target_gap
    jerk = overshoot_jerk
    error = sign * continue_gap - target_gap
    iteration = 0
    while abs(overshoot_jerk - undershoot_jerk) > 1:
        min_jerk = min(undershoot_jerk, overshoot_jerk) + 1
        max_jerk = max(undershoot_jerk, overshoot_jerk) - 1
        secant_jerk = jerk - error * (jerk - previous_jerk) / (error - previous_error)
        previous_jerk, previous_error = jerk, error
        if iteration < 8 and min_jerk - 1 <= secant_jerk <= max_jerk + 1:
            jerk = min(max(int(secant_jerk), min_jerk), max_jerk)
        else:
            jerk = (min_jerk + max_jerk) >> 1
        v_next = v + a + jerk
        next_gap = distance - v_next - compute_stop_distance(v_next, a + jerk, rates)
        error = sign * next_gap - target_gap
        iteration += 1
        if error < -0.5 * max_residual:
            overshoot_jerk = jerk
        else:
            undershoot_jerk = jerk
            if error <= 0.5 * max_residual:
                break
    if undershoot_jerk != stop_jerk:
        append_segment(table, undershoot_jerk, ONE)


@inlined
def _compute_max_residual(limits: RateLimits) -> int:
    """Return the longest distance, in 2^-48 counts, that `correct_residual` closes in 3 ticks."""
    return min(limits.jerk >> 1, limits.acceleration, limits.velocity)


@kernel
def append_approach(
    table: Integers, target: int, gap: float, speed: int, rates: RateLimits, limits: RateLimits
) -> None:
    """Extend `table` to the tick from which the minimum-time stop ends just short of `target`.

    `table` lists one axis's constant-jerk segments. The axis accelerates toward `speed` under
    `rates`, and cruises if there is distance left. `gap` is `target` minus the end of a stop from
    the current end of `table`. The stop itself is not appended.
    """
    state, max_residual = get_end_state(table), float(_compute_max_residual(limits))
    sign = 1 if gap > 0 else -1
    rounding_error = _RELATIVE_ROUNDING_ERROR * abs(compute_distance_to(state, target))
    if abs(gap) <= max_residual + rounding_error:
        return
    pieces = plan_cruise_entry(state, sign * speed, rates)
    ticks = count_ticks(pieces)
    end_gap = compute_gap_after(state, pieces, ticks, target, rates)
    margin = _RELATIVE_ROUNDING_ERROR * (abs(compute_distance_to(state, target)) + abs(gap))
    if sign * end_gap < margin:
        ticks, gap, next_gap = _find_switch_tick(state, pieces, target, gap, end_gap, speed, rates)
        append_pieces(table, pieces, ticks)
    else:
        append_pieces(table, pieces, ticks)
        state = get_end_state(table)
        braking_distance = compute_stop_distance(state.velocity, state.acceleration, rates)
        while True:  # Repeat near the end of a long cruise, where floats are more precise.
            distance = compute_distance_to(get_end_state(table), target)
            gap = distance - braking_distance
            cruise_ticks = int((gap - _RELATIVE_ROUNDING_ERROR * distance) / state.velocity)
            if cruise_ticks <= 0:
                break
            append_segment(table, get_jerk_at(pieces, ticks), cruise_ticks)
        next_gap = gap - state.velocity
    _append_partial_jerk_tick(
        table, target, get_jerk_at(pieces, ticks), gap, next_gap, rates, max_residual
    )


@kernel
def try_append_cruise_and_stop(
    table: Integers, target: int, gap: float, speed: int, rates: RateLimits
) -> bool:
    """Extend `table` to rest just short of `target` in closed form, if the move has a cruise.

    The stop applies one integer jerk for `ramp_ticks`, and its opposite `span_ticks` later.
    Applying a fraction of that jerk one tick early shortens the move in exact proportion, so no
    search is needed.

    Returns False, with `table` as it was, if `gap` is zero, the move is too short to reach `speed`,
    or rounding `speed` would cost half a tick.
    """
    if not gap:
        return False
    state, sign = get_end_state(table), 1 if gap > 0 else -1
    ramp_ticks = int(min(rates.acceleration / rates.jerk, sqrt(speed / rates.jerk))) + 1
    span_ticks = max(
        int(speed / min(rates.acceleration, ramp_ticks * rates.jerk)) + 1, ramp_ticks + 1
    )
    jerk = speed // (ramp_ticks * span_ticks)
    velocity = sign * jerk * ramp_ticks * span_ticks
    if abs(gap) >= 0.5 * jerk * float(speed):
        return False  # Rounding the speed to a multiple of an integer jerk could cost half a tick.
    pieces = plan_velocity_change(state.velocity, state.acceleration, velocity, rates, ZERO)
    append_pieces(table, pieces, count_ticks(pieces))
    ticks_to_target = compute_distance_to(get_end_state(table), target) / velocity
    half_stop_ticks = 0.5 * (ramp_ticks + span_ticks - 2)
    cruise_ticks = ticks_to_target * (1 - _RELATIVE_ROUNDING_ERROR) - half_stop_ticks
    if cruise_ticks < 0:
        truncate_table(table, state)
        return False
    early_jerk = ceil((int(cruise_ticks) + 1 - cruise_ticks) * jerk)
    leading_jerk = sign * early_jerk
    full_jerk = sign * jerk
    trailing_jerk = sign * (jerk - early_jerk)
    pieces = JerkPieces(
        (
            int(cruise_ticks),
            ONE,
            ramp_ticks - 1,
            ONE,
            span_ticks - ramp_ticks - 1,
            ONE,
            ramp_ticks - 1,
            ONE,
        ),
        (
            ZERO,
            -leading_jerk,
            -full_jerk,
            -trailing_jerk,
            ZERO,
            leading_jerk,
            full_jerk,
            trailing_jerk,
        ),
    )
    append_pieces(table, pieces, count_ticks(pieces))
    return True


@kernel
def append_stop(table: Integers, rates: RateLimits) -> None:
    """Append to an axis's segment `table` the constant-jerk segments of the minimum-time stop.

    The stop respects the limits `rates`, and may end between whole counts.
    """
    state = get_end_state(table)
    stop = plan_stop(state.velocity, state.acceleration, rates)
    append_pieces(table, stop, count_ticks(stop))


@kernel
def correct_residual(table: Integers, target: int, limits: RateLimits) -> None:
    """Extend `table`, which ends at rest a fraction of a count away, exactly onto `target`.

    Jerks of k, -2k and k for n ticks each move the axis by k n^3 and end at rest. Each round leaves
    a residual below n^3, and the last round has n = 1.
    """
    state = get_end_state(table)
    residual = (target - state.counts) * ONE_COUNT - state.fraction
    sign, residual = 1 if residual > 0 else -1, abs(residual)
    while residual:
        ticks = 1
        if residual > _compute_max_residual(limits):
            jerk_limited_ticks = (residual / (limits.jerk >> 1)) ** (1 / 3)
            ticks += int(
                max(
                    jerk_limited_ticks,
                    sqrt(residual / limits.acceleration),
                    residual / limits.velocity,
                    1,
                )
            )
        jerk, residual = divmod(residual, ticks * ticks * ticks)
        for weight in (1, -2, 1):
            append_segment(table, weight * sign * jerk, ticks)


@kernel
def compute_stop_count(state: TickState, rates: RateLimits, low: int, high: int) -> int:
    """Return the whole-count position on which a stop from `state` ends soonest.

    The end of the minimum-time stop is rounded in the direction of motion. It is rounded inward if
    it is outside the travel [`low`, `high`], in counts, and to the nearest count if the stop is
    shorter than half a count.
    """
    braking_counts = compute_stop_distance(state.velocity, state.acceleration, rates) / ONE_COUNT
    stop_offset = state.fraction / ONE_COUNT + braking_counts
    nearest = floor(stop_offset + 0.5)
    if abs(stop_offset - nearest) <= _WHOLE_COUNT_TOLERANCE:
        return state.counts + nearest
    if stop_offset > high - state.counts:
        return state.counts + floor(stop_offset)
    if stop_offset < low - state.counts:
        return state.counts + ceil(stop_offset)
    if abs(braking_counts) < 0.5:
        return state.counts + nearest  # Always rounding forward would make a very slow axis drift.
    settled_velocity = state.velocity + compute_ramp_down_gain(state.acceleration, rates.jerk)
    direction = settled_velocity if settled_velocity else state.velocity
    return state.counts + (ceil(stop_offset) if direction > 0 else floor(stop_offset))
