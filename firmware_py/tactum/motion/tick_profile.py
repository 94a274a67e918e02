"""Kernels for the exact minimum-time change of velocity of one axis, in whole servo ticks.

Rounding a continuous profile up to whole ticks lengthens its stop, so an axis that is replanned
while braking would overshoot. Here long pieces keep the full jerk, and a single tick of partial
jerk replaces each corner that falls between ticks. The remainder of such a change is again a
minimum-time change, so replanning finds the same motion.

Distance, velocity `v`, acceleration `a` and jerk are in 2^-48 counts and ticks.
"""

from math import sqrt
from typing import NamedTuple, cast

import numpy as np

from tactum.motion.kernel import inlined, kernel

# numba specializes a function for each literal argument. These constants avoid that.
ZERO, ONE = cast(int, np.int64(0)), cast(int, np.int64(1))

PIECE_COUNT = 8
PieceValues = tuple[int, int, int, int, int, int, int, int]


class RateLimits(NamedTuple):
    """Velocity, acceleration and jerk limits, in 2^-48 counts and ticks."""

    velocity: int
    acceleration: int
    jerk: int


class JerkPieces(NamedTuple):
    """The lengths in ticks and the jerks of 8 consecutive pieces. Unused pieces have length 0."""

    ticks: PieceValues
    jerks: PieceValues


@inlined
def convert_to_floats(rates: RateLimits) -> tuple[float, float, float]:
    """Return the velocity, acceleration and jerk limits as floats, in the same units."""
    return float(rates.velocity), float(rates.acceleration), float(rates.jerk)


@inlined
def compute_ramp_down_gain(a: int, jmax: int) -> int:
    """Return the signed velocity change while the acceleration `a` ramps to zero at `jmax`."""
    ticks = abs(a) // jmax
    gain = ticks * abs(a) - jmax * (ticks * (ticks + 1) >> 1)
    return gain if a >= 0 else -gain


@inlined
def _compute_ramp_ticks(a: int, gain: int, amax: int, jmax: int) -> tuple[int, bool]:
    """Return the maximum ticks of jerk +`jmax` from `a`, and whether `amax` is what limits them.

    The velocity gained by the ramp and by the ramp back to zero must not exceed `gain`.
    """
    # With a = start * jmax + offset, ramping to level * jmax + offset and back to zero gains
    # level * (level * jmax + 2 * offset), minus the gain of ramping up to `a`.
    start = a // jmax
    offset = a - start * jmax
    total = gain + jmax * (start * (start + 1) >> 1) + start * offset
    level = -1
    if total >= 0:
        level = int((sqrt(float(offset) * offset + float(jmax) * total) - offset) / jmax) + 1
        while level * (level * jmax + 2 * offset) > total:
            level -= 1
    if (level + 1) * jmax + offset > amax:
        return (amax - offset) // jmax - start, True
    return level - start, False


@kernel
def plan_velocity_change(
    v: int, a: int, goal: int, rates: RateLimits, tolerance: int
) -> JerkPieces:
    """Return the minimum-time pieces that reach the velocity `goal` with zero acceleration.

    The final velocity may differ from `goal` by up to `tolerance`, which saves two segments.
    `rates.velocity` is not enforced.
    """
    amax, jmax = rates.acceleration, rates.jerk
    ramp_down_gain = compute_ramp_down_gain(a, jmax)
    gain = ramp_down_gain if abs(goal - v - ramp_down_gain) <= tolerance else goal - v
    sign = 1 if gain >= ramp_down_gain else -1
    a, gain = sign * a, sign * gain

    if a > amax:
        ramp_jerk, ramp_ticks, is_capped = -jmax, (a - amax) // jmax, True
    else:
        ramp_jerk = jmax
        ramp_ticks, is_capped = _compute_ramp_ticks(a, gain, amax, jmax)
    gain -= ramp_ticks * a + ramp_jerk * (ramp_ticks * (ramp_ticks + 1) >> 1)
    a += ramp_ticks * ramp_jerk

    hold_ticks = max((gain - compute_ramp_down_gain(amax, jmax)) // amax, 0) if is_capped else 0
    corner_ticks, corner_jerk = min(hold_ticks, 1), amax - a
    if hold_ticks:
        gain, a = gain - hold_ticks * amax, amax

    # The remaining gain comes from the accelerations top, top - jmax, ... down to below jmax. The
    # remainder of the division is added one unit per tick, over the last `extra_ticks`.
    ramp_down_ticks = int(sqrt(0.25 + 2.0 * gain / jmax) + 0.5)
    while jmax * (ramp_down_ticks * (ramp_down_ticks + 1) >> 1) > gain:
        ramp_down_ticks -= 1
    top, extra_ticks = divmod(
        gain + jmax * (ramp_down_ticks * (ramp_down_ticks + 1) >> 1), ramp_down_ticks + 1
    )
    if extra_ticks <= tolerance:
        extra_ticks = 0
    correction = min(extra_ticks, 1)
    last_acceleration = top - ramp_down_ticks * jmax + correction
    ramp_down_jerk = -sign * jmax
    return JerkPieces(
        (
            ramp_ticks,
            corner_ticks,
            hold_ticks - corner_ticks,
            1 if top or a else 0,
            ramp_down_ticks - extra_ticks,
            correction,
            extra_ticks - correction,
            min(last_acceleration, 1),
        ),
        (
            sign * ramp_jerk,
            sign * corner_jerk,
            0,
            sign * (top - a),
            ramp_down_jerk,
            ramp_down_jerk + sign,
            ramp_down_jerk,
            -sign * last_acceleration,
        ),
    )


@inlined
def integrate_pieces(v: int, a: int, pieces: JerkPieces, ticks: int) -> tuple[float, int, int]:
    """Return the distance, velocity and acceleration after `ticks`, or at the end of `pieces`.

    The distance is a float because it can exceed 64 bits. The other two are exact.
    """
    distance = 0.0
    for piece in range(PIECE_COUNT):
        n, jerk = min(pieces.ticks[piece], ticks), pieces.jerks[piece]
        if n:
            distance += estimate_distance(v, a, jerk, n)
            v, a = advance_rates(v, a, jerk, n)
            ticks -= n
    return distance, v, a


@inlined
def compute_sixfold_mean_velocity(v: int, a: int, jerk: int, ticks: int) -> int:
    """Return 6 times the mean velocity over `ticks` of `jerk`: an integer that fits in 64 bits."""
    return 6 * v + (ticks + 1) * (3 * a + (ticks + 2) * jerk)


@inlined
def estimate_distance(v: int, a: int, jerk: int, ticks: int) -> float:
    """Return the distance covered in `ticks` of `jerk`, rounded to a float."""
    return ticks * (1 / 6) * compute_sixfold_mean_velocity(v, a, jerk, ticks)


@inlined
def advance_rates(v: int, a: int, jerk: int, ticks: int) -> tuple[int, int]:
    """Return the exact velocity and acceleration after `ticks` of `jerk`."""
    return v + (ticks * (2 * a + jerk * (ticks + 1)) >> 1), a + ticks * jerk


@inlined
def count_ticks(pieces: JerkPieces) -> int:
    """Return the total duration of the constant-jerk intervals in `pieces`, in servo ticks."""
    ticks = 0
    for piece in range(PIECE_COUNT):
        ticks += pieces.ticks[piece]
    return ticks


@inlined
def get_jerk_at(pieces: JerkPieces, tick: int) -> int:
    """Return the jerk at the offset `tick` from the start of `pieces`, or 0 past their end."""
    for piece in range(PIECE_COUNT):
        tick -= pieces.ticks[piece]
        if tick < 0:
            return pieces.jerks[piece]
    return 0


@inlined
def plan_stop(v: int, a: int, rates: RateLimits) -> JerkPieces:
    """Return the constant-jerk intervals of the minimum-time stop from (`v`, `a`) under `rates`.

    `v` is the initial velocity and `a` the initial acceleration.
    """
    return plan_velocity_change(v, a, ZERO, rates, ZERO)


@kernel
def compute_stop_distance(v: int, a: int, rates: RateLimits) -> float:
    """Return the signed distance covered by the minimum-time stop, in 2^-48 counts."""
    stop = plan_stop(v, a, rates)
    return integrate_pieces(v, a, stop, count_ticks(stop))[0]
