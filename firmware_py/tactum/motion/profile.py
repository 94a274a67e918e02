"""Kernels for the time-optimal, jerk-limited profile of one axis in continuous time.

Every profile is built from one shape, the minimum-time change of velocity. To end at rest on a
target, an axis accelerates toward its cruise speed and at some time switches to the minimum-time
stop. The end position increases with the switch time, so one root search covers all the seven-phase
shapes.

`p`, `v` and `a` are position, velocity and acceleration, in any consistent units. A `gap` is the
distance from the end of the minimum-time stop to the target. Callers mirror their axis so that the
gap is positive.
"""

from math import copysign, sqrt
from typing import NamedTuple

from tactum.motion.kernel import inlined, kernel

_RELATIVE_ROUNDING_ERROR = 2.0**-51
_MAX_ITERATIONS = 200
_NEWTON_STEPS = 8


class VelocityChange(NamedTuple):
    """A change of velocity in three phases: ramp the acceleration to `peak`, hold it, ramp to 0.

    `times` and `jerks` hold the duration and jerk of each phase.
    """

    times: tuple[float, float, float]
    jerks: tuple[float, float, float]
    peak: float


class Approach(NamedTuple):
    """The timing of a move: the time spent in each `VelocityChange` phase, then in the cruise."""

    times: tuple[float, float, float]
    cruise: float
    duration: float  # Including the stop.


@inlined
def advance_state(
    p: float, v: float, a: float, jerk: float, t: float
) -> tuple[float, float, float]:
    """Return the position, velocity and acceleration after time `t` at constant `jerk`."""
    acceleration_change = jerk * t
    return (
        p + t * (v + t * (0.5 * a + acceleration_change * (1 / 6))),
        v + t * (a + 0.5 * acceleration_change),
        a + acceleration_change,
    )


@inlined
def compute_settled_velocity(v: float, a: float, jmax: float) -> float:
    """Return the velocity after the acceleration `a` has ramped to zero at the jerk `jmax`."""
    return v + a * abs(a) * (0.5 / jmax)


@inlined
def plan_velocity_change(
    v: float, a: float, goal: float, amax: float, jmax: float
) -> VelocityChange:
    """Return the minimum-time change to the velocity `goal`, ending with zero acceleration."""
    excess = goal - compute_settled_velocity(v, a, jmax)
    # A tie must resolve symmetrically under mirroring, because callers mix both orientations.
    sign = copysign(1.0, excess if excess else a)
    excess, a = sign * excess, sign * a
    jerk, inverse_jmax = sign * jmax, 1 / jmax
    if a > amax:
        times = ((a - amax) * inverse_jmax, excess / amax, amax * inverse_jmax)
        return VelocityChange(times, (-jerk, 0.0, -jerk), sign * amax)
    peak_squared = jmax * excess + max(a, 0.0) ** 2
    if peak_squared >= amax * amax:
        peak = amax
        ramp_time = (amax - a) * inverse_jmax
        hold_time = (peak_squared - amax * amax) * inverse_jmax / amax
    else:
        peak = sqrt(peak_squared)
        # The first expression equals the second, but avoids its cancellation error.
        ramp_time, hold_time = excess / (peak + a) if a > 0 else (peak - a) * inverse_jmax, 0.0
    return VelocityChange(
        (ramp_time, hold_time, peak * inverse_jmax), (jerk, 0.0, -jerk), sign * peak
    )


@inlined
def compute_duration(change: VelocityChange) -> float:
    """Return the total time of the three phases of `change`."""
    return change.times[0] + change.times[1] + change.times[2]


@inlined
def _compute_change_distance(v: float, a: float, goal: float, change: VelocityChange) -> float:
    """Return the signed distance covered by `change`, from (`v`, `a`) to the velocity `goal`."""
    ramp_time, hold_time, ramp_down_time = change.times
    p, v, _ = advance_state(0.0, v, a, change.jerks[0], ramp_time)
    return (
        p
        + hold_time * (v + 0.5 * hold_time * change.peak)
        + ramp_down_time * (goal - ramp_down_time * change.peak * (1 / 6))
    )


@inlined
def compute_stop_distance(v: float, a: float, amax: float, jmax: float) -> float:
    """Return the signed distance covered by the minimum-time stop from (`v`, `a`)."""
    return _compute_change_distance(v, a, 0.0, plan_velocity_change(v, a, 0.0, amax, jmax))


@kernel
def _find_switch_time(
    v: float, a: float, jerk: float, max_time: float, distance: float, gap: float,
    amax: float, jmax: float, tolerance: float,
) -> tuple[float, float]:  # fmt: skip
    """Find how long to apply `jerk` so that a minimum-time stop then ends at `distance`.

    Uses Newton's method, safeguarded by bisection on [0, `max_time`], to within the time
    `tolerance`. `gap` is how far short a stop at time 0 would end. Returns the time at which the
    stop begins, and its duration.
    """
    low_time, high_time, t, stop_time = 0.0, max_time, max_time, 0.0
    for _ in range(_MAX_ITERATIONS):
        p_switch, v_switch, a_switch = advance_state(0.0, v, a, jerk, t)
        stop = plan_velocity_change(v_switch, a_switch, 0.0, amax, jmax)
        stop_time = compute_duration(stop)
        braking_distance = _compute_change_distance(v_switch, a_switch, 0.0, stop)
        error = p_switch + braking_distance - distance
        if abs(error) <= _RELATIVE_ROUNDING_ERROR * (abs(p_switch) + abs(braking_distance)):
            break
        if error > 0:
            high_time = t
        else:
            low_time = t
        slope = 0.5 * (jerk - stop.jerks[0]) * stop.times[0] * (stop_time + stop.times[1])
        if error > 3 * gap:
            # Far from the root, distance grows as a power of t and Newton's method converges
            # slowly.
            next_t = t * (gap / (error + gap)) ** ((error + gap) / (t * slope))
        else:
            next_t = t - error / slope
        if slope > 0 and abs(next_t - t) <= max(tolerance, _RELATIVE_ROUNDING_ERROR * t):
            break
        if not low_time < next_t < high_time:
            next_t = 0.5 * (low_time + high_time)
            if not low_time < next_t < high_time:
                break
        t = next_t
    return t, stop_time


@inlined
def compute_duration_bound(
    v: float, a: float, gap: float, speed: float, amax: float, jmax: float
) -> float:
    """Return an upper bound on the time to accelerate from (`v`, `a`) toward `speed`, then stop.

    The move, which `plan_approach` plans, ends `gap` beyond where an immediate minimum-time stop
    would. The bound is exact if the move reaches `speed`.
    """
    change = plan_velocity_change(v, a, speed, amax, jmax)
    stop_time = compute_duration(plan_velocity_change(speed, 0.0, 0.0, amax, jmax))
    remaining_distance = (
        gap
        + compute_stop_distance(v, a, amax, jmax)
        - _compute_change_distance(v, a, speed, change)
    )
    return (
        compute_duration(change)
        + stop_time
        + max(remaining_distance / speed - 0.5 * stop_time, 0.0)
    )


@kernel
def plan_approach(
    v: float, a: float, gap: float, speed: float, amax: float, jmax: float, tolerance: float
) -> Approach:
    """Return the phase durations of the minimum-time move from (`v`, `a`) to rest at a target.

    The target lies `gap` beyond the end of an immediate minimum-time stop. The move cruises at
    `speed` if it is long enough. `tolerance` is that of the time at which braking begins.
    """
    distance = gap + compute_stop_distance(v, a, amax, jmax)
    change = plan_velocity_change(v, a, speed, amax, jmax)
    stop = plan_velocity_change(speed, 0.0, 0.0, amax, jmax)
    cruise_distance = (
        distance
        - _compute_change_distance(v, a, speed, change)
        - 0.5 * speed * compute_duration(stop)
    )
    if cruise_distance >= 0:
        cruise_time = cruise_distance / speed
        return Approach(
            change.times,
            cruise_time,
            compute_duration(change) + cruise_time + compute_duration(stop),
        )

    phase = 0
    while phase < 2:
        p_end, v_end, _ = advance_state(0.0, v, a, change.jerks[phase], change.times[phase])
        gap_end = distance - p_end - compute_stop_distance(v_end, change.peak, amax, jmax)
        if gap_end <= 0:
            break
        distance, gap, v, a, phase = distance - p_end, gap_end, v_end, change.peak, phase + 1
    t, stop_time = _find_switch_time(
        v, a, change.jerks[phase], change.times[phase], distance, gap, amax, jmax, tolerance
    )
    ramp_time, hold_time, _ = change.times
    if phase == 0:
        times = (t, 0.0, 0.0)
    elif phase == 1:
        times = (ramp_time, t, 0.0)
    else:
        times = (ramp_time, hold_time, t)
    return Approach(times, 0.0, times[0] + times[1] + times[2] + stop_time)


@inlined
def _solve_cruise_speed(
    v: float, a: float, gap: float, speed: float, duration: float,
    vmax: float, amax: float, jmax: float, tolerance: float,
) -> float:  # fmt: skip
    """Find the cruise speed at which the move lasts `duration`, by Newton's method from `speed`.

    Returns 0 if the iteration fails to converge in (0, `vmax`), or the solution has no cruise.
    """
    distance = gap + compute_stop_distance(v, a, amax, jmax)
    for _ in range(_NEWTON_STEPS):
        change = plan_velocity_change(v, a, speed, amax, jmax)
        stop = plan_velocity_change(speed, 0.0, 0.0, amax, jmax)
        cruise_time = duration - compute_duration(change) - compute_duration(stop)
        error = (
            distance
            - _compute_change_distance(v, a, speed, change)
            - speed * (cruise_time + 0.5 * compute_duration(stop))
        )
        if abs(error) <= tolerance * speed:
            return speed if cruise_time >= tolerance else 0.0
        speed += error / (cruise_time + 0.5 * (change.times[2] + stop.times[2]))
        if not 0 < speed < vmax:
            break
    return 0.0


@kernel
def find_speed_for_duration(
    v: float, a: float, gap: float, min_duration: float, duration: float,
    vmax: float, amax: float, jmax: float, tolerance: float,
) -> float:  # fmt: skip
    """Find the cruise speed that lengthens a move from `min_duration` to `duration`.

    `min_duration` is the duration at `vmax`. The move ends at most `tolerance` early.
    """
    if duration - min_duration <= tolerance:
        return vmax
    target_duration = duration - 0.5 * tolerance
    initial_speed = gap * vmax / (gap + vmax * (target_duration - min_duration))
    speed = _solve_cruise_speed(
        v, a, gap, initial_speed, target_duration, vmax, amax, jmax, 0.5 * tolerance
    )
    if speed:
        return speed

    # The Anderson-Björck method on speed * time error, which tends to `gap` at zero speed.
    low_speed = 0.0
    low_error = gap
    high_speed = vmax
    high_error = vmax * (min_duration - target_duration)
    was_late = False
    for _ in range(_MAX_ITERATIONS):
        speed = low_speed + (high_speed - low_speed) * (low_error / (low_error - high_error))
        if not low_speed < speed < high_speed:
            speed = 0.5 * (low_speed + high_speed)
            if not low_speed < speed < high_speed:
                break
        approach = plan_approach(v, a, gap, speed, amax, jmax, 0.05 * tolerance)
        time_error = approach.duration - target_duration
        if abs(time_error) <= 0.5 * tolerance:
            return speed
        error = speed * time_error
        if time_error > 0:
            if was_late:
                high_error *= 1 - error / low_error if error < 0.9 * low_error else 0.5
            low_speed, low_error = speed, error
        else:
            if not was_late:
                low_error *= 1 - error / high_error if error > 0.9 * high_error else 0.5
            high_speed, high_error = speed, error
        was_late = time_error > 0
    return high_speed


@kernel
def compute_acceleration_for_duration(
    v: float, a: float, goal: float, duration: float, amax: float, jmax: float
) -> float:
    """Return the acceleration limit, at most `amax`, that reaches velocity `goal` in `duration`."""
    excess = goal - compute_settled_velocity(v, a, jmax)
    excess, a = abs(excess), a if excess >= 0 else -a
    remaining_time = duration - abs(a) / jmax
    if excess == 0 or remaining_time <= 0:
        return amax
    if excess <= a * remaining_time:
        return min(excess / remaining_time, amax)
    span = duration + a / jmax
    area = excess + max(a, 0.0) ** 2 / jmax
    return min(2 * area / (span + sqrt(max(span * span - 4 * area / jmax, 0.0))), amax)


@kernel
def plan_overspeed_braking(
    v: float, a: float, vmax: float, amax: float, jmax: float
) -> tuple[float, float, float]:
    """Return (jerk, ramp time, hold time) that bring the speed within `vmax` in minimum time.

    This is the change to the opposite speed limit, truncated once the speed is within `vmax`. All
    three are zero if neither the current nor the settled velocity exceeds `vmax`.
    """
    settled_v = compute_settled_velocity(v, a, jmax)
    overspeed_v = settled_v if abs(settled_v) > vmax * (1 + 1e-12) else v
    if abs(overspeed_v) <= vmax * (1 + 1e-12):
        return 0.0, 0.0, 0.0
    sign = 1.0 if overspeed_v > 0 else -1.0
    v, a = sign * v, sign * a
    change = plan_velocity_change(v, a, -vmax, amax, jmax)
    jerk, (ramp_time, hold_time, _) = change.jerks[0], change.times
    v_ramped = advance_state(0.0, v, a, jerk, ramp_time)[1]
    if v_ramped > vmax:
        return sign * jerk, ramp_time, min(hold_time, (v_ramped - vmax) / amax)
    root = sqrt(max(a * a - 2 * jerk * (v - vmax), 0.0))
    crossing_time = (a + root) / jmax if a >= 0 else 2 * (v - vmax) / (root - a)
    return sign * jerk, min(max(crossing_time, 0.0), ramp_time), 0.0
