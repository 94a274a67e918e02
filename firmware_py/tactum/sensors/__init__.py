"""The sensor interface. Each kind of sensor is an entry point under `tactum.sensors`.

The entry point is called with the other keys of `[sensor]`, the rig configuration, and the names of
the required channels (None for all of the sensor's channels). It returns a `Sensor`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Sample(NamedTuple):
    """One reading of all of a sensor's channels, taken at `time_s`."""

    time_s: float
    values: NDArray[np.float64]
    label: str | None = None  # the true gesture; only a replayed recording has one
    saturated: bool = False  # the reading is at or beyond the sensor's range


class Sensor(Protocol):
    """A non-blocking source of samples, with one unit (or None) per channel."""

    channels: Sequence[str]
    units: Sequence[str | None]
    duration_s: float | None  # None for a live sensor, which has no end
    problem: str | None  # why no samples are arriving, and the corrective action, if known

    def read(self, elapsed_s: float) -> Sequence[Sample]:
        """Return the samples that have arrived since the previous call, without blocking.

        `elapsed_s` is the caller's current time, and the samples' times are on the same clock.
        """
        ...

    def close(self) -> None:
        """Stop reading and release the device."""
