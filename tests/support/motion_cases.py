"""Random motion problems and independent checks, for the planner's tests and its benchmark."""

from itertools import pairwise

import numpy as np
import ruckig

from tactum.motion.integrator import SetPoint
from tactum.motion.path import Limits, Path
from tactum.wire.segments import FRACTION_BITS, MAX_JERK, MAX_SEGMENT_TICKS

ONE_COUNT = 2**FRACTION_BITS
RELATIVE_TOLERANCE = 1e-9


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def generate_random_case(rng, axis_count, *, at_rest=False):
    """Return arguments for `plan_move`. In half the cases each quantity has an
    independent scale.
    """
    if rng.random() < 0.5:
        distance, vmax, amax, jmax = sample_log_uniform(rng, 1e-6, 1e6, (4, axis_count))
    else:
        distance, vmax, amax, jmax = sample_log_uniform(rng, 1e-5, 1e5) * sample_log_uniform(
            rng, 0.1, 10, (4, axis_count)
        )
    fractions = rng.uniform(-1, 1, (2, axis_count)) * rng.choice(
        [0, 1e-3, 1, 1, 1, 3], (2, axis_count)
    )
    velocity_fraction, acceleration_fraction = np.zeros((2, axis_count)) if at_rest else fractions
    reachable = np.minimum(amax, np.sqrt(2 * jmax * vmax)) if rng.random() < 0.9 else amax
    return {
        "position": distance * rng.uniform(-1, 1, axis_count),
        "target": distance * rng.uniform(-1, 1, axis_count),
        "vmax": vmax,
        "amax": amax,
        "jmax": jmax,
        "velocity": vmax * velocity_fraction,
        "acceleration": reachable * acceleration_fraction,
    }


def plan_with_ruckig(case, *, to_velocity=False, synchronization=ruckig.Synchronization.Time):
    """Return Ruckig's trajectory for `case`, or None if Ruckig fails."""
    axis_count = len(case["position"])
    request, trajectory = ruckig.InputParameter(axis_count), ruckig.Trajectory(axis_count)
    request.synchronization = synchronization
    request.current_position = list(case["position"])
    request.current_velocity = list(case["velocity"])
    request.current_acceleration = list(case["acceleration"])
    request.max_velocity = list(case["vmax"])
    request.max_acceleration = list(case["amax"])
    request.max_jerk = list(case["jmax"])
    if to_velocity:
        request.control_interface = ruckig.ControlInterface.Velocity
        request.target_velocity = list(case["target"])
    else:
        request.target_position = list(case["target"])
    try:
        result = ruckig.Ruckig(axis_count).calculate(request, trajectory)
    except (ruckig.RuckigError, ValueError):  # Some of Ruckig's error codes have no name in Python.
        return None
    return trajectory if result == ruckig.Result.Working else None


def check_move(move, case, *, to_velocity=False):
    """Assert that the phases are continuous from start to target, and within the limits.

    A limit may be exceeded only as far as the initial state forces.
    """
    for axis in range(len(case["position"])):
        axis_case = {name: float(values[axis]) for name, values in case.items()}
        p, v, a = axis_case["position"], axis_case["velocity"], axis_case["acceleration"]
        vmax, amax, jmax = axis_case["vmax"], axis_case["amax"], axis_case["jmax"]
        max_speed = max(vmax, abs(v), abs(v + a * abs(a) / (2 * jmax)))
        max_acceleration = max(amax, abs(a))
        magnitudes, jumps = [abs(p), abs(v), abs(a)], []
        for phase in move.phases(axis):
            jumps.append((phase.position - p, phase.velocity - v, phase.acceleration - a))
            p, v, a, j, _, t = phase
            speed = abs(v - a * a / (2 * j)) if j and 0 < -a / j < t else 0
            p, v, a = p + v * t + a * t**2 / 2 + j * t**3 / 6, v + a * t + j * t**2 / 2, a + j * t
            speed = max(speed, abs(v))
            magnitudes = [
                max(magnitudes[0], abs(p)),
                max(magnitudes[1], speed),
                max(magnitudes[2], abs(a)),
            ]
            assert abs(j) <= jmax * (1 + RELATIVE_TOLERANCE), "jerk"
            assert (
                abs(a) <= max(amax, abs(phase.acceleration)) + RELATIVE_TOLERANCE * max_acceleration
            ), "acceleration"
            assert speed <= max_speed * (1 + RELATIVE_TOLERANCE), "speed"
            assert j or a or speed <= vmax * (1 + RELATIVE_TOLERANCE), "cruise"
        jumps.append(
            (0, axis_case["target"] - v, a) if to_velocity else (axis_case["target"] - p, v, a)
        )
        for jump in jumps:
            assert all(
                abs(x) <= RELATIVE_TOLERANCE * magnitude
                for x, magnitude in zip(jump, magnitudes, strict=True)
            ), "jump"


def advance_ticks(state, jerk, n):
    """Return the state after `n` ticks of `jerk`, in closed form with Python integers."""
    p, v, a = state
    triangular, tetrahedral = n * (n + 1) // 2, n * (n + 1) * (n + 2) // 6
    return SetPoint(
        p + n * v + triangular * a + tetrahedral * jerk, v + n * a + triangular * jerk, a + n * jerk
    )


def find_extreme_states(state, jerk, n):
    """Return states of an `n`-tick segment that include every extremum, ending with the last."""
    ticks = {1, n}
    if jerk and 0 < (zero_acceleration_tick := -state.acceleration // jerk) < n:
        ticks |= {zero_acceleration_tick, zero_acceleration_tick + 1}
    states = {tick: advance_ticks(state, jerk, tick) for tick in ticks} | {0: state}
    for low_tick, high_tick in pairwise(sorted(states)):
        if states[low_tick].velocity * states[high_tick].velocity < 0:
            while high_tick - low_tick > 1:
                middle = (low_tick + high_tick) // 2
                states[middle] = advance_ticks(state, jerk, middle)
                if states[middle].velocity * states[low_tick].velocity > 0:
                    low_tick = middle
                else:
                    high_tick = middle
    return [states[tick] for tick in sorted(states)[1:]]


def check_axis(path, axis, state, limits, tick):
    """Integrate one axis from `state`, asserting every limit exactly. Return its state at
    `tick`.
    """
    starts, jerks = (array.tolist() for array in path.segments(axis))
    vmax, amax, jmax = (
        x[axis] * ONE_COUNT for x in (limits.velocity, limits.acceleration, limits.jerk)
    )
    low, high = float(limits.low[axis]) * ONE_COUNT, float(limits.high[axis]) * ONE_COUNT
    assert starts[0] == path.start_tick and jerks[-1] == 0 and starts[-1] <= path.end_tick
    state_at_tick = None
    for (start, end), jerk in zip(pairwise(starts), jerks, strict=False):
        assert 0 < end - start <= MAX_SEGMENT_TICKS
        assert abs(jerk) <= min(int(jmax), MAX_JERK), "jerk"
        if start <= tick < end:
            state_at_tick = advance_ticks(state, jerk, tick - start)
        for p, v, a in (states := find_extreme_states(state, jerk, end - start)):
            assert abs(v) <= int(vmax) and abs(a) <= int(amax), "velocity or acceleration"
            assert low <= p <= high, "travel"
        state = states[-1]
    assert state == SetPoint.at_rest(path.end_counts[axis]), "landing"
    return state_at_tick or state


def generate_random_limits(rng, axis_count):
    """Return limits whose ramps last from about one tick to seconds at 20 kHz."""
    velocity = sample_log_uniform(rng, 1e-2, 100) * rng.uniform(0.2, 1, axis_count)
    acceleration = np.minimum(
        velocity / sample_log_uniform(rng, 1, 3e4) * rng.uniform(0.2, 1, axis_count), 8
    )
    jerk = acceleration / sample_log_uniform(rng, 0.5, 1e4) * rng.uniform(0.2, 1, axis_count)
    center = rng.choice([0, 2**31 - 2**25, 2**25 - 2**31])
    half_travel = np.ceil(velocity * sample_log_uniform(rng, 100, 1e5))
    return Limits(
        velocity,
        acceleration,
        np.clip(jerk, 2.0**-38, 0.49),
        center - half_travel,
        center + half_travel,
    )


def check_random_move_chain(rng, limits, move_count):
    """Chain random moves, jogs and stops, mostly interrupted, and check each with `check_axis`.

    The integrator is never reset. Returns the maximum number of segments of an axis in one path.
    """
    axis_count, tick, max_segments = len(limits.low), int(rng.integers(2**40)), 0
    path = Path.at_rest(tick, np.round((limits.low + limits.high) / 2))
    states = [SetPoint.at_rest(counts) for counts in path.end_counts]
    for _ in range(move_count):
        kind = rng.random()
        if kind < 0.7:
            center = path.state_at(tick)[0] if kind < 0.2 else path.end_counts
            radius = (limits.high - limits.low) * (
                1 if kind > 0.4 else sample_log_uniform(rng, 1e-5, 1)
            )
            unclipped_targets = np.round(center + radius * rng.uniform(-1, 1, axis_count))
            targets = np.clip(unclipped_targets, limits.low, limits.high)
            path = path.move_to(tick, targets, limits)
            assert path.end_counts.tolist() == targets.tolist()
        elif kind < 0.93:
            velocities = (
                limits.velocity
                * rng.uniform(-1, 1, axis_count)
                * rng.choice([0, 1e-4, 1, 2], axis_count)
            )
            path = path.follow(tick, velocities, int(sample_log_uniform(rng, 1, 1e6)), limits)
        else:
            path = path.stop(tick, limits)
        ticks = path.end_tick - tick
        offset_ticks = int(sample_log_uniform(rng, 1, ticks + 2)) - 1
        tick += int(
            rng.choice(
                [offset_ticks, ticks - offset_ticks, rng.integers(ticks + 1), ticks + offset_ticks]
            )
        )
        tick = max(tick, path.start_tick)
        states = [check_axis(path, axis, states[axis], limits, tick) for axis in range(axis_count)]
        max_segments = max(
            max_segments, *(len(path.segments(axis)[0]) for axis in range(axis_count))
        )
    return max_segments
