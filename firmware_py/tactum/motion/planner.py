"""Time-optimal moves in continuous time, in any consistent units.

Each argument has one value per axis, or is a scalar that applies to every axis.
"""

from math import isfinite, isnan
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.motion.axes import check_axis_values, stack_axis_values
from tactum.motion.phases import (
    AMAX,
    FIELD_COUNT,
    JERK,
    JMAX,
    LENGTH,
    PHASE_COUNT,
    TARGET,
    VMAX,
    fill_plan,
    sample_plan,
)

_ROW_NAMES = ("position", "velocity", "acceleration", "target", "vmax", "amax", "jmax")

# A trapezoid is planned as an S-curve whose ramps are too short to affect a floating-point sum.
_TRAPEZOID_RAMP_TIME = 1e-60


class Phase(NamedTuple):
    """An interval of constant jerk: its initial state, jerk, start time and length in time."""

    position: float
    velocity: float
    acceleration: float
    jerk: float
    start: float
    length: float


class Move:
    """A planned motion of one or more axes, from time 0 to `duration`."""

    __slots__ = ("_plan", "duration")

    def __init__(self, plan: Floats, duration: float) -> None:
        """Store `plan`, each axis's constant-jerk phases, and the motion's total `duration`.

        `plan` is the (axes, `PHASE_COUNT`, `FIELD_COUNT`) array written by `fill_plan`.
        """
        self._plan = plan
        self.duration = duration

    def __repr__(self) -> str:
        """Return a summary with the axis count and the duration."""
        return f"<Move of {self.axes} axes, duration {self.duration:g}>"

    @property
    def axes(self) -> int:
        """The number of axes."""
        return len(self._plan)

    def at(self, t: float) -> tuple[Floats, Floats, Floats]:
        """Return the position, velocity and acceleration at time `t`, each of shape (axes,).

        Before 0 this is the initial state. After `duration` the axes keep their final velocity.
        """
        if isnan(t):
            raise UserError("t must be a time since the start of the move, got nan.")
        states = np.empty((3, len(self._plan)))
        sample_plan(self._plan, float(t), states)
        return states[0], states[1], states[2]

    def phases(self, axis: int) -> list[Phase]:
        """Return the constant-jerk phases of `axis` in time order, omitting empty ones."""
        return [Phase(*fields) for fields in self._plan[axis, :-1].tolist() if fields[LENGTH] > 0]


def plan_move(
    position: ArrayLike,
    target: ArrayLike,
    vmax: ArrayLike,
    amax: ArrayLike,
    jmax: ArrayLike,
    velocity: ArrayLike | None = None,
    acceleration: ArrayLike | None = None,
    *,
    straight: bool = True,
) -> Move:
    """Plan the minimum-time jerk-limited move from any state to rest at `target`.

    The axes finish together. From rest, or when already moving along it, they follow the straight
    line to `target`. That takes longer when different axes bound the speed, acceleration and jerk;
    `straight=False` gives up the line for the duration of the slowest axis alone.

    Args:
        position: The initial position.
        vmax: The speed limit. It must be finite and positive, as must `amax` and `jmax`.
        velocity: The initial velocity, zero by default.
        acceleration: The initial acceleration, zero by default.

    Raises:
        UserError: An argument is invalid, or the move overflows floating point.
    """
    request = _build_request(position, velocity, acceleration, target, vmax, amax, jmax)
    return _plan_request(request, True, straight)


def plan_velocity(
    position: ArrayLike,
    target: ArrayLike,
    vmax: ArrayLike,
    amax: ArrayLike,
    jmax: ArrayLike,
    velocity: ArrayLike | None = None,
    acceleration: ArrayLike | None = None,
    *,
    straight: bool = True,
) -> Move:
    """Plan the minimum-time change to the velocity `target`, ending with zero acceleration.

    `target` must be within `vmax`. The other arguments are as for `plan_move`.
    """
    request = _build_request(position, velocity, acceleration, target, vmax, amax, jmax)
    move = _plan_request(request, False, straight)
    is_valid = np.abs(request[TARGET]) <= request[VMAX]
    check_axis_values("the target velocity", request[TARGET], is_valid, "from -vmax to vmax")
    return move


def plan_trapezoid(
    position: ArrayLike,
    target: ArrayLike,
    vmax: ArrayLike,
    amax: ArrayLike,
    velocity: ArrayLike | None = None,
    *,
    straight: bool = True,
) -> Move:
    """Plan the minimum-time move to rest at `target` within `vmax` and `amax`, with no jerk limit.

    The acceleration is discontinuous. The axes finish together, along a straight line if `straight`
    and their initial `velocity` allows one. The arguments are as for `plan_move`.
    """
    request = _build_request(position, velocity, None, target, vmax, amax, 1.0)
    with np.errstate(over="ignore"):
        request[JMAX] = np.minimum(request[AMAX] / _TRAPEZOID_RAMP_TIME, np.finfo(float).max)
    move = _plan_request(request, True, straight)
    is_ramp = move._plan[:, :, JERK] != 0
    move._plan[is_ramp, LENGTH] = move._plan[is_ramp, JERK] = 0.0
    return move


def _build_request(
    position: ArrayLike,
    velocity: ArrayLike | None,
    acceleration: ArrayLike | None,
    *target_and_limits: ArrayLike,
) -> Floats:
    """Stack the arguments into a (7, axes) request. A velocity or acceleration of None is 0."""
    velocity = 0.0 if velocity is None else velocity
    acceleration = 0.0 if acceleration is None else acceleration
    return stack_axis_values(_ROW_NAMES, (position, velocity, acceleration, *target_and_limits))


def _plan_request(request: Floats, to_rest: bool, straight: bool) -> Move:
    """Return the minimum-time `Move` for `request`, or raise `UserError` naming an invalid row.

    `request` is (7, axes): position, velocity, acceleration, target, vmax, amax and jmax. The
    target is a position to rest at if `to_rest`, else a velocity.
    """
    plan = np.empty((request.shape[1], PHASE_COUNT, FIELD_COUNT))
    duration = fill_plan(plan, request, to_rest, bool(straight))
    if isfinite(duration):
        return Move(plan, duration)
    for name, row in zip(_ROW_NAMES[:VMAX], request, strict=False):
        check_axis_values(name, row, np.isfinite(row), "finite")
    for name, row in zip(_ROW_NAMES[VMAX:], request[VMAX:], strict=True):
        check_axis_values(name, row, np.isfinite(row) & (row > 0), "finite and above zero")
    raise UserError(
        "the duration or a position of this move overflows floating point.",
        hint="Choose units that bring the distance and the limits nearer to 1.",
    )
