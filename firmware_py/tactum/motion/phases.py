"""Kernels that plan several axes in continuous time, as constant-jerk phases that end together.

A `request` is (7, axes), with the rows `POSITION` to `JMAX`. A `plan` is (axes, `PHASE_COUNT`,
`FIELD_COUNT`), and `phases` is one axis of it. Unused phases have zero length, and the last phase
has infinite length. Any consistent units will do. `to_rest` says whether the target is a position
to rest at, or else a velocity.
"""

from math import inf, isfinite

import numpy as np

from tactum.arrays import Floats
from tactum.motion.kernel import inlined, kernel
from tactum.motion.profile import (
    VelocityChange,
    advance_state,
    compute_acceleration_for_duration,
    compute_duration,
    compute_settled_velocity,
    compute_stop_distance,
    find_speed_for_duration,
    plan_approach,
    plan_overspeed_braking,
    plan_velocity_change,
)

State = tuple[float, float, float]
AxisRequest = tuple[float, float, float, float, float, float, float]

# Row indices of a request. The first three are also field indices of a phase.
POSITION, VELOCITY, ACCELERATION, TARGET, VMAX, AMAX, JMAX = range(7)
JERK, START, LENGTH = range(3, 6)
FIELD_COUNT = 6

_BRAKE, _CHANGE, _CRUISE, _STOP, _END = 0, 2, 5, 6, 9
PHASE_COUNT = _END + 1

# A position this close to its target, relative to its size, differs only by rounding.
_POSITION_ROUNDING = 2.0**-44
_RATE_ROUNDING = 1e-12
_COLLINEARITY_TOLERANCE = 1e-9


@inlined
def _get_axis_request(request: Floats, axis_index: int) -> AxisRequest:
    """Return one axis's (position, velocity, acceleration, target, vmax, amax, jmax) in
    `request`.
    """
    column = request[:, axis_index]
    return column[0], column[1], column[2], column[3], column[4], column[5], column[6]


@inlined
def _write_phase(phase: Floats, state: State, jerk: float, length: float) -> State:
    """Write the start `state`, `jerk` and `length` to `phase`, and return the state at its end."""
    phase[POSITION], phase[VELOCITY], phase[ACCELERATION] = state
    phase[JERK], phase[LENGTH] = jerk, length
    return advance_state(state[0], state[1], state[2], jerk, length)


@inlined
def _write_velocity_change(
    phases: Floats, state: State, change: VelocityChange, times: State
) -> State:
    """Write the phases of `change`, lasting `times`, to `phases[:3]`, and return the end state.

    A complete first ramp ends exactly on `change.peak`; otherwise a long hold would drift.
    """
    p, v, a = _write_phase(phases[0], state, change.jerks[0], times[0])
    hold_acceleration = change.peak if times[0] == change.times[0] else a
    state = _write_phase(phases[1], (p, v, hold_acceleration), 0.0, times[1])
    return _write_phase(phases[2], state, change.jerks[2], times[2])


@kernel
def _write_overspeed_braking(phases: Floats, axis_request: AxisRequest) -> tuple[State, float]:
    """Write the two phases that bring an overspeed within vmax. They are empty if there is none.

    Returns the state after them, with the position relative to the start, and the signed gap from
    the end of a minimum-time stop to the target. A gap within rounding error is returned as 0.
    """
    v = axis_request[VELOCITY]
    a = axis_request[ACCELERATION]
    vmax = axis_request[VMAX]
    amax = axis_request[AMAX]
    jmax = axis_request[JMAX]
    distance = axis_request[TARGET] - axis_request[POSITION]
    rounding = _POSITION_ROUNDING * max(abs(axis_request[TARGET]), abs(axis_request[POSITION]))
    if (
        abs(v) <= _RATE_ROUNDING * vmax
        and abs(a) <= _RATE_ROUNDING * amax
        and max(abs(distance), abs(compute_stop_distance(v, a, amax, jmax))) <= rounding
    ):
        v = a = 0.0
    jerk, ramp, hold = plan_overspeed_braking(v, a, vmax, amax, jmax)
    p, v, a = _write_phase(phases[_BRAKE], (0.0, v, a), jerk, ramp)
    hold_acceleration = np.sign(a) * amax if hold > 0 else a
    p, v, a = _write_phase(phases[_BRAKE + 1], (p, v, hold_acceleration), 0.0, hold)
    gap = distance - p - compute_stop_distance(v, a, amax, jmax)
    return (p, v, a), gap if abs(gap) > rounding else 0.0


@kernel
def _write_position_move(
    phases: Floats, axis_request: AxisRequest, min_duration: float, duration: float
) -> float:
    """Write one axis's move to rest at its target to `phases`, and return the move's duration.

    If `duration` exceeds `min_duration`, the time-optimal duration, the cruise speed is lowered so
    that the move lasts `duration`. Pass 0 for both to get the time-optimal move. Positions are
    relative to the start.
    """
    state, gap = _write_overspeed_braking(phases, axis_request)
    amax, jmax = axis_request[AMAX], axis_request[JMAX]
    braking_time = phases[_BRAKE, LENGTH] + phases[_BRAKE + 1, LENGTH]
    sign, speed, times, cruise_time = np.sign(gap), 0.0, (0.0, 0.0, 0.0), 0.0
    if gap != 0:
        v, a = sign * state[1], sign * state[2]
        speed = find_speed_for_duration(
            v, a, abs(gap), min_duration - braking_time, duration - braking_time,
            axis_request[VMAX], amax, jmax, 1e-12 * duration,
        )  # fmt: skip
        times, cruise_time, _ = plan_approach(v, a, abs(gap), speed, amax, jmax, 0.0)
    change = plan_velocity_change(state[1], state[2], sign * speed, amax, jmax)
    state = _write_velocity_change(phases[_CHANGE:], state, change, times)
    if cruise_time > 0:
        state = (state[0], sign * speed, 0.0)
    state = _write_phase(phases[_CRUISE], state, 0.0, cruise_time)
    stop = plan_velocity_change(state[1], state[2], 0.0, amax, jmax)
    _write_velocity_change(phases[_STOP:], state, stop, stop.times)
    _write_phase(phases[_END], (axis_request[TARGET] - axis_request[POSITION], 0.0, 0.0), 0.0, 0.0)
    return float(
        braking_time + times[0] + times[1] + times[2] + cruise_time + compute_duration(stop)
    )


@kernel
def _write_velocity_move(
    phases: Floats, axis_request: AxisRequest, min_duration: float, duration: float
) -> float:
    """Write one axis's change to its target velocity to `phases`, and return its duration.

    If `duration` exceeds `min_duration`, the acceleration is lowered so that the change lasts
    `duration`. Positions are relative to the start.
    """
    v = axis_request[VELOCITY]
    a = axis_request[ACCELERATION]
    amax = axis_request[AMAX]
    jmax = axis_request[JMAX]
    if duration > min_duration:
        amax = compute_acceleration_for_duration(v, a, axis_request[TARGET], duration, amax, jmax)
    change = plan_velocity_change(v, a, axis_request[TARGET], amax, jmax)
    p = _write_velocity_change(phases, (0.0, v, a), change, change.times)[0]
    for phase in range(3, PHASE_COUNT):
        _write_phase(phases[phase], (p, axis_request[TARGET], 0.0), 0.0, 0.0)
    return compute_duration(change)


@kernel
def _write_axis_phases(
    phases: Floats, axis_request: AxisRequest, to_rest: bool, min_duration: float, duration: float
) -> float:
    """Write one axis's motion to `phases`, as rows of constant jerk, and return its duration.

    The axis comes to rest at the target position of `axis_request` if `to_rest`, and otherwise
    reaches its target velocity. It is slowed to last `duration` if that exceeds `min_duration`.
    """
    if to_rest:
        return _write_position_move(phases, axis_request, min_duration, duration)
    return _write_velocity_move(phases, axis_request, min_duration, duration)


@kernel
def _try_write_straight_line(plan: Floats, request: Floats, to_rest: bool) -> bool:
    """Write all axes of `plan` as scaled copies of one profile, giving a straight line.

    Returns False and writes nothing if every axis starts at its target, the initial velocity or
    acceleration is not along the line, or the initial state exceeds the line's limits.
    """
    axis_count = request.shape[1]
    origin = POSITION if to_rest else VELOCITY
    lead_axis, lead_distance = 0, 0.0
    for axis_index in range(axis_count):
        if abs(request[TARGET, axis_index] - request[origin, axis_index]) > abs(lead_distance):
            lead_axis = axis_index
            lead_distance = request[TARGET, axis_index] - request[origin, axis_index]
    if lead_distance == 0:
        return False
    vmax = amax = jmax = inf
    for axis_index in range(axis_count):
        scale = (request[TARGET, axis_index] - request[origin, axis_index]) / lead_distance
        for row in range(VELOCITY, ACCELERATION + 1):
            collinear_value = scale * request[row, lead_axis]
            deviation = abs(request[row, axis_index] - collinear_value)
            if deviation > _COLLINEARITY_TOLERANCE * abs(collinear_value):
                return False
        vmax = min(vmax, request[VMAX, axis_index] / abs(scale))
        amax = min(amax, request[AMAX, axis_index] / abs(scale))
        jmax = min(jmax, request[JMAX, axis_index] / abs(scale))
    p, v, a, target = _get_axis_request(request, lead_axis)[:VMAX]
    peak_speed = max(abs(v), abs(compute_settled_velocity(v, a, jmax)))
    if max(peak_speed / vmax, abs(a) / amax) > 1 + _COLLINEARITY_TOLERANCE:
        return False  # Each axis needs its full limits to return within them.

    _write_axis_phases(plan[lead_axis], (p, v, a, target, vmax, amax, jmax), to_rest, 0.0, 0.0)
    for axis_index in range(axis_count):
        scale = (request[TARGET, axis_index] - request[origin, axis_index]) / lead_distance
        for phase in range(PHASE_COUNT):
            plan[axis_index, phase, LENGTH] = plan[lead_axis, phase, LENGTH]
            for field in range(JERK + 1):
                plan[axis_index, phase, field] = scale * plan[lead_axis, phase, field]
    return True


@kernel
def fill_plan(plan: Floats, request: Floats, to_rest: bool, straight: bool) -> float:
    """Write each axis's constant-jerk phases to `plan`, and return the motion's duration.

    `request` is (7, axes): position, velocity, acceleration, target, vmax, amax and jmax. The
    target is a position to rest at if `to_rest`, else a velocity. If `straight`, the axes follow a
    straight line where their initial state allows one. Otherwise the faster axes are slowed to
    finish with the slowest. The result is infinite if an input is not finite, a limit is not
    positive, or the plan overflows.
    """
    axis_count = request.shape[1]
    for row in range(len(request)):
        for axis_index in range(axis_count):
            value = request[row, axis_index]
            if not isfinite(value) or (row >= VMAX and value <= 0):
                return inf

    if not (straight and _try_write_straight_line(plan, request, to_rest)):
        max_duration = 0.0
        for axis_index in range(axis_count):
            plan[axis_index, _END, START] = _write_axis_phases(
                plan[axis_index], _get_axis_request(request, axis_index), to_rest, 0.0, 0.0
            )
            max_duration = max(max_duration, plan[axis_index, _END, START])
        for axis_index in range(axis_count):
            if 0 < plan[axis_index, _END, START] < max_duration:
                _write_axis_phases(
                    plan[axis_index],
                    _get_axis_request(request, axis_index),
                    to_rest,
                    plan[axis_index, _END, START],
                    max_duration,
                )

    duration = 0.0
    for axis_index in range(axis_count):
        t = 0.0
        for phase in range(PHASE_COUNT):
            plan[axis_index, phase, POSITION] += request[POSITION, axis_index]
            plan[axis_index, phase, START] = t
            t += plan[axis_index, phase, LENGTH]
            if not isfinite(t + plan[axis_index, phase, POSITION]):
                return inf
        plan[axis_index, _END, LENGTH] = inf
        if to_rest:
            plan[axis_index, _END, POSITION] = request[TARGET, axis_index]
        duration = max(duration, t)
    return duration


@kernel
def sample_plan(plan: Floats, t: float, states: Floats) -> None:
    """Write the position, velocity and acceleration at time `t` to `states`, which is (3, axes)."""
    for axis_index in range(len(plan)):
        index = _END
        while index > 0 and plan[axis_index, index, START] > t:
            index -= 1
        phase = plan[axis_index, index]
        elapsed = min(max(t - phase[START], 0.0), phase[LENGTH], 1e300)
        states[0, axis_index], states[1, axis_index], states[2, axis_index] = advance_state(
            phase[POSITION], phase[VELOCITY], phase[ACCELERATION], phase[JERK], elapsed
        )
