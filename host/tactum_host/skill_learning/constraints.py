"""Constraining a fitted curve to the demonstrated range, which may reach an axis's travel limit."""

import numpy as np

from tactum.arrays import Floats
from tactum.skills.goal_adaptation import compute_smooth_step, is_monotone

_END_BLEND_FRACTION = 0.1  # Of the duration: the time over which each end's correction is blended.


def constrain_curve(curve: Floats, trajectories: list[Floats]) -> Floats:
    """Return `curve`, (rows, channels), constrained by the demonstrated `trajectories`.

    The result has their mean start and goal, stays within their range, and is monotone in each
    channel in which all of them are.
    """
    start, goal = np.mean([rows[[0, -1]] for rows in trajectories], axis=0)
    fade = 1 - compute_smooth_step(np.linspace(0, 1 / _END_BLEND_FRACTION, len(curve)))
    curve = curve + fade * (start - curve[0]) + fade[::-1] * (goal - curve[-1])
    all_rows = np.vstack(trajectories)
    curve = np.clip(curve, all_rows.min(axis=0), all_rows.max(axis=0))
    # Even a small ripple is a reversal, and needs stopping distance beyond it.
    for column, sign in enumerate(np.sign(goal - start)):
        if all(is_monotone(sign * rows[:, column]) for rows in trajectories):
            rising = np.clip(sign * curve[:, column], sign * start[column], sign * goal[column])
            upper_envelope = np.maximum.accumulate(rising)
            lower_envelope = np.minimum.accumulate(rising[::-1])
            curve[:, column] = sign * (upper_envelope + lower_envelope[::-1]) / 2
    return np.asarray(curve)
