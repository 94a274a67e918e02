"""Fitting of a dynamic movement primitive's weights to a trajectory."""

from functools import cache

import numpy as np

from tactum.arrays import Floats
from tactum.skills.dmp import INTEGRATION_STEPS, Primitive
from tactum.skills.goal_adaptation import compute_scale_per_unit, is_monotone
from tactum_host.skill_learning.demonstrations import resample_rows
from tactum_host.skill_learning.gmr import FIT_TOLERANCE, compute_rms_error

_GAUSSIAN_COUNTS = (30, 60, 120, 240)
# Makes the response to the start velocity similar in size to a Gaussian's.
_START_VELOCITY_SCALE = 50.0


@cache
def _compute_basis_responses(gaussian_count: int) -> Floats:
    """Return a movement primitive's trajectory for each Gaussian's weight set to 1, as columns.

    The start, the goal and the other weights are 0. The last column is the response to a start
    velocity alone.
    """
    zeros, unit = np.zeros(gaussian_count + 1), np.eye(gaussian_count + 1)
    primitive = Primitive(unit[:-1], zeros, zeros, zeros, unit[-1] / _START_VELOCITY_SCALE)
    return primitive.roll_out(zeros, zeros)


def fit_primitive(trajectory: Floats, gaussian_count: int, ridge: float = 1e-10) -> Primitive:
    """Fit a DMP with `gaussian_count` basis functions to `trajectory`, (samples, channels).

    The system is linear, so least squares fits the positions and noise is never differentiated. A
    monotone channel is constrained to stay monotone. `ridge` is relative to the mean squared basis
    response.
    """
    points = resample_rows(trajectory, INTEGRATION_STEPS + 1)
    start, goal, scale_per_unit = points[0], points[-1], compute_scale_per_unit(points)
    unforced = Primitive(
        np.zeros((gaussian_count, len(start))), start, goal, scale_per_unit, 0 * start
    )
    responses = _compute_basis_responses(gaussian_count)
    gram = responses.T @ responses
    gram += ridge * np.trace(gram) / len(gram) * np.eye(len(gram))
    unforced_rollout = unforced.roll_out(start, goal)
    weights = np.linalg.solve(gram, responses.T @ (points - unforced_rollout)).astype(np.float64)
    for column, sign in enumerate(np.sign(goal - start)):
        rising = sign * points[:, column]
        if is_monotone(rising):
            # Every step must go toward the goal, including the final correction onto it.
            rollout = unforced_rollout[:, column] + responses @ weights[:, column]
            steps = sign * np.diff(rollout, append=goal[column]) / np.ptp(rising)
            change = _solve_least_distance(
                gram, sign * np.diff(responses, axis=0, append=0), -steps
            )
            weights[:, column] += change * np.ptp(rising)
    return Primitive(weights[:-1], start, goal, scale_per_unit, weights[-1] / _START_VELOCITY_SCALE)


def _solve_least_distance(gram: Floats, constraints: Floats, lower_bounds: Floats) -> Floats:
    """Return the w that minimizes w' `gram` w subject to `constraints` @ w >= `lower_bounds`.

    Uses Lawson and Hanson's least-distance method. Returns zeros if the problem is infeasible.
    """
    if (lower_bounds <= 1e-12).all():
        return np.zeros(len(gram))
    from scipy.optimize import nnls  # Slow to import, and most fits do not need it.

    whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
    system = np.vstack([(constraints @ whitener).T, lower_bounds - 1e-12])
    unit = np.eye(len(gram) + 1)[-1]
    residual = system @ nnls(system, unit)[0] - unit
    is_feasible = residual[-1] < -1e-9
    return np.asarray(whitener @ residual[:-1] / -residual[-1] if is_feasible else 0 * unit[1:])


def fit_primitive_to_tolerance(trajectory: Floats, scales: Floats) -> Primitive:
    """Fit a dynamic movement primitive to `trajectory`, with 30, 60, 120 or 240 Gaussians.

    The count doubles until the RMS error, with channels multiplied by `scales`, is below
    FIT_TOLERANCE.
    """
    for gaussian_count in _GAUSSIAN_COUNTS:
        primitive = fit_primitive(trajectory, gaussian_count)
        rollout = primitive.roll_out(primitive.start, primitive.goal)
        target = resample_rows(trajectory, len(rollout))
        if compute_rms_error(rollout, target, scales) < FIT_TOLERANCE:
            break
    return primitive
