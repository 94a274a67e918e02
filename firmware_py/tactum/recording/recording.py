"""The in-memory representation of a recording."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError


@dataclass(frozen=True, eq=False)
class Recording:
    """A time series of named channels, with units and optional per-sample gesture labels.

    Construction raises `UserError` if the shapes of the fields are inconsistent.
    """

    times_s: NDArray[np.float64]  # (n,), non-decreasing
    channels: tuple[str, ...]
    units: tuple[str | None, ...]  # None where unknown
    samples: NDArray[np.float64]  # (n, channels)
    labels: NDArray[np.str_] | None = None  # (n,); "" marks an unlabelled sample
    source: str = "recording"  # the name used in messages
    origin_s: float = 0.0  # subtracted from the file's times, if they were Unix time

    def __post_init__(self) -> None:
        """Check the sizes of `samples`, `units` and `labels` against `times_s` and `channels`."""
        shape = (len(self.times_s), len(self.channels))
        if np.shape(self.samples) != shape or len(self.units) != shape[1]:
            raise UserError(
                f"{self.source}: {shape[0]} times and {shape[1]} channels do not fit samples of "
                f"shape {np.shape(self.samples)} and {len(self.units)} units.",
                hint="Give a row per time, and a column and a unit per channel.",
            )
        if self.labels is not None and len(self.labels) != shape[0]:
            raise UserError(
                f"{self.source}: there are {len(self.labels)} labels for {shape[0]} samples.",
                hint="Give one label per sample.",
            )
