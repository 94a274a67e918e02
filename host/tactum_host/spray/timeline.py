"""Joining of passes into one rest-to-rest trajectory, sampled evenly in time.

`limits` is (3, axes): speed, acceleration and jerk.
"""

import math

import numpy as np
from scipy.interpolate import BPoly, CubicSpline, PPoly

from tactum.arrays import Floats
from tactum.skills.goal_adaptation import compute_smooth_step
from tactum.skills.retiming import DERIVATIVE_ORDERS, MAX_POINTS, compute_min_step
from tactum_host.spray.job import GunTrigger
from tactum_host.spray.passes import Passes, compute_sample_times_s

# The minimum allows playback at double speed. Only a long job exceeds the maximum.
_STEP_RANGE_MS = (20, 200)
_STEPS_PER_PASS = 60
_MIN_TURN_STEPS = 4  # With fewer, the B-spline would cut the turn's corner toward the panel.
_DURATION_FACTORS = 1.04 ** np.arange(200)[:, None, None]
_QUINTIC = BPoly(np.eye(6)[:, None], [0, 1])
_QUINTIC_RATES = np.array([_QUINTIC(np.linspace(0, 1, 33), order) for order in (1, 2, 3)])


def _plan_turn(
    start: Floats, end: Floats, limits: Floats, min_duration_s: float, free_end: int | None
) -> BPoly:
    """Return the shortest quintic from `start` to `end` that is within `limits`.

    If no duration tried is within them, the one that exceeds them least is returned. `start` and
    `end` are (2, axes): position and velocity, with zero acceleration. If `free_end` is 0 or 1,
    that end is at rest, and is moved to where a smooth velocity ramp puts it.
    """
    durations_s = min_duration_s * _DURATION_FACTORS
    (p0, v0), (p1, v1) = start, end
    p0 = p0 - (free_end == 0) * v1 * durations_s / 2
    p1 = p1 + (free_end == 1) * v0 * durations_s / 2
    v0, v1 = v0 * durations_s / 5, v1 * durations_s / 5
    control_points = np.hstack([p0, p0 + v0, p0 + 2 * v0, p1 - 2 * v1, p1 - v1, p1])
    phase_peaks = np.abs(_QUINTIC_RATES @ control_points[:, None]).max(axis=2)
    peaks = phase_peaks / durations_s**DERIVATIVE_ORDERS
    # A pass may end slightly above the turns' speed limit, which no turn can correct.
    entry_speeds = np.maximum(np.abs(start[1]), np.abs(end[1]))
    limits = np.vstack([np.maximum(limits[0], 1.001 * entry_speeds), limits[1:]])
    best_index = np.maximum((peaks / limits).max(axis=(1, 2)), 1).argmin()
    return BPoly(control_points[best_index][:, None], [0, durations_s[best_index].item()])


def _add_acceleration_ramps(curve: CubicSpline, limits: Floats) -> list[PPoly]:
    """Return `curve` between two short cubics that ramp its acceleration from and to zero."""
    pieces = []
    for end_time_s, direction in (0, -1), (curve.x[-1], 1):
        position, velocity, acceleration = (curve(end_time_s, order) for order in range(3))
        ramp_s = max(float((np.abs(acceleration) / limits[2]).max()), 1e-6)
        terms = [-direction * acceleration / (6 * ramp_s), acceleration / 2, velocity, position]
        cubic, start_s = PPoly(np.array(terms)[:, None], [0, 1]), min(0, direction * ramp_s)
        terms = [cubic(start_s, order) / math.factorial(order) for order in (3, 2, 1, 0)]
        pieces.append(PPoly(np.array(terms)[:, None], [0, ramp_s]))
    return [pieces[0], curve, pieces[1]]


def _build_pieces(passes: Passes, limits: Floats, step_s: float) -> list[BPoly | PPoly]:
    """Return the polynomials of the whole trajectory in order, each with time starting at 0.

    They are a lead-in from rest, the passes in alternating directions with turns between them, and
    a stop.
    """
    min_duration_s, pieces = _MIN_TURN_STEPS * step_s, []
    previous_end, zero_velocity_mask = None, np.array([[1], [0]])
    for pass_index, (positions, dwells_s) in enumerate(zip(*passes, strict=True)):
        direction = -1 if pass_index % 2 else 1
        pass_pieces = _add_acceleration_ramps(
            CubicSpline(compute_sample_times_s(dwells_s[::direction]), positions[::direction]),
            limits,
        )
        start = np.array([pass_pieces[0](0, order) for order in range(2)])
        end = np.array([pass_pieces[-1](pass_pieces[-1].x[-1], order) for order in range(2)])
        if previous_end is None:
            turn = _plan_turn(start * zero_velocity_mask, start, limits, min_duration_s, free_end=0)
        else:
            turn = _plan_turn(previous_end, start, limits, min_duration_s, free_end=None)
        pieces += [turn, *pass_pieces]
        previous_end = end
    return [*pieces, _plan_turn(end, end * zero_velocity_mask, limits, min_duration_s, free_end=1)]


def join_passes(passes: Passes, limits: Floats, reserved_s: float = 0.0) -> tuple[Floats, float]:
    """Join `passes` with turns into one rest-to-rest trajectory, and sample it evenly in time.

    Returns the (rows, axes) positions and their time step in seconds. The step is long enough that
    `reserved_s` more still fits in `MAX_POINTS`. It is whole milliseconds, and so whole servo
    ticks, which playback does not round.
    """
    pass_ms = 1000 * passes.dwells_s.sum(axis=1).min()
    step_ms = int(np.clip(pass_ms / _STEPS_PER_PASS, *_STEP_RANGE_MS))
    while True:
        pieces = _build_pieces(passes, limits, step_s := step_ms / 1000)
        ends_s = np.cumsum([piece.x[-1] for piece in pieces])
        needed_ms = math.ceil(1000 * (ends_s[-1] + reserved_s) / (MAX_POINTS - 32))
        if needed_ms <= step_ms:
            break
        step_ms = needed_ms
    times_s = np.minimum(np.arange(math.ceil(ends_s[-1] / step_s) + 1) * step_s, ends_s[-1])
    parts = np.split(times_s, np.searchsorted(times_s, ends_s[:-1]))
    triples = zip(pieces, parts, ends_s, strict=True)
    return np.vstack([piece(part - end + piece.x[-1]) for piece, part, end in triples]), step_s


def compute_trigger_time_s(trigger: GunTrigger, limits: Floats) -> float:
    """Return the duration of the trigger's minimum-jerk move between closed and open."""
    positions = (trigger.open - trigger.closed) * compute_smooth_step(np.linspace(0, 1, 201))
    return 200 * compute_min_step(positions, limits)


def append_trigger_column(
    points: Floats, step_s: float, trigger: GunTrigger, limits: Floats
) -> Floats:
    """Return `points` with a trigger column that opens before the motion and closes after it.

    Rows are added at both ends, in which the other axes hold their positions.
    """
    ramp = compute_smooth_step(
        np.linspace(0, 1, math.ceil(compute_trigger_time_s(trigger, limits) / step_s) + 1)
    )
    opening = np.append(ramp, np.ones(math.ceil(trigger.settle_s / step_s)))
    open_fractions = np.concatenate([opening, np.ones(len(points)), ramp[::-1, 0]])
    padded_points = np.pad(points, ((len(opening), len(ramp)), (0, 0)), "edge")
    return np.column_stack(
        [padded_points, trigger.closed + (trigger.open - trigger.closed) * open_fractions]
    )
