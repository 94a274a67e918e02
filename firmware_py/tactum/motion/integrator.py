"""The core's set-point integrator in Python integers: the gateware's bit-exact reference."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tactum.wire.segments import FRACTION_BITS


class SetPoint(NamedTuple):
    """The state of one axis before a tick executes, in 2^-48 counts and servo ticks."""

    position: int
    velocity: int = 0
    acceleration: int = 0

    @classmethod
    def at_rest(cls, counts: int) -> "SetPoint":
        """Return the state of an axis at rest at the whole-count position `counts`."""
        return cls(int(counts) << FRACTION_BITS)

    def advance_tick(self, jerk: int) -> "SetPoint":
        """Return the state after one tick of `jerk`, in 2^-48 counts per tick cubed."""
        acceleration = self.acceleration + int(jerk)
        velocity = self.velocity + acceleration
        return SetPoint(self.position + velocity, velocity, acceleration)


def integrate_segments(
    state: SetPoint, start_ticks: Iterable[int], jerks: Iterable[int], end_tick: int
) -> Iterator[SetPoint]:
    """Yield the state after each tick from the first of `start_ticks` to before `end_tick`.

    `state` is the state at the first start tick. Each jerk applies until the next start tick.
    """
    starts = [min(int(tick), end_tick) for tick in start_ticks]
    for start, end, jerk in zip(starts, [*starts[1:], end_tick], jerks, strict=True):
        for _ in range(start, end):
            state = state.advance_tick(jerk)
            yield state
