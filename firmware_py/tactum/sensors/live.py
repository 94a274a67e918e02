"""The base class of live sensors: a sample queue, clock conversion and failure reporting."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tactum.sensors import Sample

WRENCH_UNITS = dict.fromkeys(("fx", "fy", "fz"), "N") | dict.fromkeys(("tx", "ty", "tz"), "Nm")
INERTIAL_UNITS = {
    **dict.fromkeys(("ax", "ay", "az"), "m/s^2"),
    **dict.fromkeys(("wx", "wy", "wz"), "rad/s"),
}
MAX_QUEUED_SAMPLES = 256  # beyond this, the oldest are dropped
SILENCE_TIMEOUT_S = 0.05
MIN_SAMPLE_SPACING_S = 1e-6


class LiveSensor:
    """A `Sensor` whose driver queues samples with `put` and reports failures with `complain`.

    Both may be called from a different thread than `read`. `units` maps each channel name to its
    unit. `when_silent` is the `problem` if no samples arrive and no failure has been reported.
    """

    def __init__(self, units: Mapping[str, str | None], when_silent: str) -> None:
        """Create an empty, bounded sample queue for the channels that `units` maps to their units.

        `when_silent` is the default error message while no samples arrive, and the initial
        `problem`.
        """
        self.channels: Sequence[str] = tuple(units)
        self.units: Sequence[str | None] = tuple(units.values())
        self.duration_s: float | None = None
        self.problem: str | None = when_silent
        self._default_problem = when_silent
        self._reported_problem: str | None = None
        self._queue: deque[Sample] = deque(maxlen=MAX_QUEUED_SAMPLES)
        self._last_put_s = -math.inf
        self._min_next_time_s = 0.0

    def put(self, taken_s: float, values: NDArray[np.float64], saturated: bool = False) -> None:
        """Queue a sample taken at monotonic time `taken_s`, and clear any reported failure."""
        self._queue.append(Sample(taken_s, values, None, saturated))
        self._last_put_s, self._reported_problem = time.monotonic(), None

    def complain(self, reason: str | None) -> None:
        """Set the error message that `problem` reports if no sample follows.

        A `reason` of None restores the default message.
        """
        self._reported_problem = reason

    @property
    def silent_s(self) -> float:
        """Seconds since the latest `put`; infinite before the first."""
        return time.monotonic() - self._last_put_s

    def read(self, elapsed_s: float) -> list[Sample]:
        """Dequeue all samples, and return them with times on the clock of `elapsed_s`.

        Times are made strictly increasing, and samples from before time 0 are dropped. `problem` is
        set to an error message after `SILENCE_TIMEOUT_S` without a sample, and otherwise to None.
        """
        count = len(self._queue)  # before reading the clock, so that no sample is in the future
        offset_s, samples = elapsed_s - time.monotonic(), []
        for _ in range(count):
            taken_s, values, _, saturated = self._queue.popleft()
            if (time_s := taken_s + offset_s) >= 0:
                time_s = max(time_s, self._min_next_time_s)
                self._min_next_time_s = time_s + MIN_SAMPLE_SPACING_S
                samples.append(Sample(time_s, values, None, saturated))
        is_silent = self.silent_s > SILENCE_TIMEOUT_S
        self.problem = (self._reported_problem or self._default_problem) if is_silent else None
        return samples
