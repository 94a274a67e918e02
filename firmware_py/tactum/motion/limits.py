"""Velocity, acceleration, jerk and travel limits of each axis, in counts and servo ticks."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tactum.motion.axes import check_axis_values, stack_axis_values
from tactum.wire.segments import (
    FRACTION_BITS,
    MAX_COUNTS,
    MAX_COUNTS_PER_TICK,
    MAX_COUNTS_PER_TICK2,
    MAX_JERK,
)

ONE_COUNT = 1 << FRACTION_BITS

# Below these minimums, too few fraction bits remain to end a move exactly in a few segments.
MIN_COUNTS_PER_TICK = 2.0**-24
MIN_COUNTS_PER_TICK2 = 2.0**-32
MIN_COUNTS_PER_TICK3 = 2.0**-38
MAX_COUNTS_PER_TICK3 = MAX_JERK / ONE_COUNT

LIMIT_RANGES = {
    "velocity": (MIN_COUNTS_PER_TICK, MAX_COUNTS_PER_TICK),
    "acceleration": (MIN_COUNTS_PER_TICK2, MAX_COUNTS_PER_TICK2),
    "jerk": (MIN_COUNTS_PER_TICK3, MAX_COUNTS_PER_TICK3),
}


@dataclass(frozen=True, init=False, eq=False)
class Limits:
    """Motion limits with one value per axis. A scalar argument applies to every axis.

    The constructor raises `UserError` for a rate outside `LIMIT_RANGES`, or a travel that contains
    no whole count. This validation is slow, so construct an instance once, not on every tick.

    Attributes:
        velocity: Counts per tick.
        acceleration: Counts per tick squared.
        jerk: Counts per tick cubed.
        low: The lower soft travel limit in counts, or -inf.
        high: The upper soft travel limit in counts, or inf.
        integers: (axes, 5), the above in order and rounded inward, for the kernels: rates in 2^-48
            counts, travel in whole counts.
    """

    velocity: NDArray[np.float64]
    acceleration: NDArray[np.float64]
    jerk: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    integers: NDArray[np.int64]

    def __init__(
        self,
        velocity: ArrayLike,
        acceleration: ArrayLike,
        jerk: ArrayLike,
        low: ArrayLike = -inf,
        high: ArrayLike = inf,
    ) -> None:
        """Broadcast the limits to one value per axis, validate them, and compute `integers`."""
        names = (*LIMIT_RANGES, "low", "high")
        table = stack_axis_values(names, (velocity, acceleration, jerk, low, high))
        for (name, (minimum, maximum)), row in zip(LIMIT_RANGES.items(), table, strict=False):
            requirement = f"from {minimum:.3g} to {maximum:.15g}, in counts and ticks"
            check_axis_values(
                f"the {name} limit", row, (minimum <= row) & (row <= maximum), requirement
            )
        low_counts = np.ceil(np.maximum(table[3], -MAX_COUNTS))
        high_counts = np.floor(np.minimum(table[4], MAX_COUNTS))
        requirement = "such that a whole count lies between the low and high limits"
        check_axis_values("the low travel limit", table[3], low_counts <= high_counts, requirement)

        integers = np.column_stack([*np.floor(table[:3] * ONE_COUNT), low_counts, high_counts])
        table.flags.writeable = False
        for name, row in zip(names, table, strict=True):
            object.__setattr__(self, name, row)
        object.__setattr__(self, "integers", integers.astype(np.int64))
