"""The moves on which gains are evaluated, and metrics of how an axis tracked them.

The core does not accept a step in its set-point, so a short move at the axis's limits replaces the
step response.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tactum.arrays import Floats
from tactum.config.axes import AxisConfig
from tactum.motion.limits import Limits
from tactum.motion.path import Path

# The exponents of time and of the absolute error in each integral criterion.
CRITERIA = {"iae": (0, 1), "ise": (0, 2), "itae": (1, 1), "itse": (1, 2)}
DWELL_S = 0.25  # after each move
SETTLE_S = 0.15  # from arming to the first move
CRUISE_S = 0.1
SHORT_MOVE_FRACTION = 0.1  # of the long move
MIN_SHORT_MOVE_COUNTS = 100  # so that one count is only a small overshoot
MAX_TRAVEL_FRACTION = 0.4  # the cap on the default distance


class Trial(NamedTuple):
    """A move out from `start` and back for each of `distances`, in counts and seconds."""

    start: int
    distances: tuple[int, ...]
    rates: tuple[float, float, float]  # speed, acceleration and jerk
    dwell_s: float = DWELL_S

    @property
    def targets(self) -> list[int]:
        """The end position of each move, in order."""
        return [end for distance in self.distances for end in (self.start + distance, self.start)]

    def scale_speed(self, speed_scale: float) -> "Trial":
        """Return a copy whose moves run at `speed_scale` times the speed, with the same dwell."""
        speed, acceleration, jerk = self.rates
        return self._replace(
            rates=(speed * speed_scale, acceleration * speed_scale**2, jerk * speed_scale**3)
        )

    def compute_rates_per_tick(self, servo_hz: float) -> list[float]:
        """Return the speed, acceleration and jerk in counts and servo ticks."""
        return [rate / servo_hz**order for order, rate in enumerate(self.rates, start=1)]

    def sample_setpoints(self, servo_hz: float) -> list[Floats]:
        """Return a (3, ticks) array for each move and its dwell, in counts and servo ticks.

        The rows are position, velocity and acceleration.
        """
        limits, moves, start = Limits(*self.compute_rates_per_tick(servo_hz)), [], self.start
        for target in self.targets:
            path = Path.at_rest(0, [start]).move_to(0, [target], limits)
            states = [path.state_at(tick) for tick in range(path.end_tick + 1)]
            move = np.array(states)[:, :, 0].T
            moves.append(np.pad(move, ((0, 0), (0, round(self.dwell_s * servo_hz))), mode="edge"))
            start = target
        return moves


class Trace(NamedTuple):
    """A time series of one axis's readings, with positions in counts and effort from -1 to 1."""

    t_s: Floats
    setpoint: Floats
    position: Floats
    effort: Floats

    def shift_positions(self, counts: float) -> "Trace":
        """Return a copy with `counts` added to the set-point and the position."""
        return self._replace(setpoint=self.setpoint + counts, position=self.position + counts)


def compute_max_rates(axis: AxisConfig) -> tuple[float, float, float]:
    """Return the maximum speed, acceleration and jerk of `axis`, in counts and seconds."""
    counts_per_unit = axis.counts_per_unit
    return (
        axis.max_speed * counts_per_unit,
        axis.max_acceleration * counts_per_unit,
        axis.max_jerk * counts_per_unit,
    )


def compute_default_distance(axis: AxisConfig) -> float:
    """Return a distance, in the axis's unit, that reaches full speed if the travel allows."""
    ramp_s = axis.max_speed / axis.max_acceleration + axis.max_acceleration / axis.max_jerk
    distance = max(
        axis.max_speed * (ramp_s + CRUISE_S), MIN_SHORT_MOVE_COUNTS / axis.counts_per_unit
    )
    if not axis.travel:
        return distance
    return min(distance, MAX_TRAVEL_FRACTION * (axis.travel[1] - axis.travel[0]))


def compute_move_distances(distance: int) -> tuple[int, int]:
    """Return the signed lengths in counts of a long test move, `distance`, and of a short one.

    The short one is `SHORT_MOVE_FRACTION` of `distance`, raised to `MIN_SHORT_MOVE_COUNTS` but
    never longer than `distance`, and has the same sign.
    """
    short_counts = min(
        abs(distance), max(SHORT_MOVE_FRACTION * abs(distance), MIN_SHORT_MOVE_COUNTS)
    )
    return distance, round(math.copysign(short_counts, distance))


def compute_criterion(criterion: str, move_traces: Sequence[Trace]) -> float:
    """Return the error integral named by `criterion`, in counts and seconds, summed over moves.

    Each trace's time must be relative to the start of its move.
    """
    time_power, error_power = CRITERIA[criterion]
    return sum(
        float(np.trapezoid(t_s**time_power * np.abs(setpoint - position) ** error_power, t_s))
        for t_s, setpoint, position, _ in move_traces
    )


def compute_overshoot(trial: Trial, move_traces: Sequence[Trace]) -> float:
    """Return the largest overshoot of any move as a fraction of that move, clamped to [0, 1]."""
    distances = np.diff([trial.start, *trial.targets])
    fractions = [
        np.max((trace.position - trace.setpoint[-1]) / distance)
        for trace, distance in zip(move_traces, distances, strict=True)
    ]
    return min(max(0.0, float(max(fractions))), 1.0)
