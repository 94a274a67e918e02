"""Extraction of the opening window of a contact from a recording."""

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recording import Recording, match_channels
from tactum.recording.columns import FORCE_CHANNELS

MAX_SAMPLES = 100_000


def opening_window(
    recording: Recording, duration_s: float, samples: int, threshold_n: float = 2.0
) -> NDArray[np.float64]:
    """Resample `duration_s` of `recording`, from when the force first exceeds `threshold_n`.

    The force is the norm of fx, fy and fz, so zero the sensor first. Rows with a missing reading
    are interpolated linearly.

    Returns:
        All channels at `samples` evenly spaced times, as (samples, channels).

    Raises:
        UserError: If an argument is out of range, the force never exceeds the threshold, or the
            recording ends within the window.
    """
    if not (duration_s > 0 and 2 <= samples <= MAX_SAMPLES):
        raise UserError(
            f"duration_s must be above 0 and samples must be 2 to {MAX_SAMPLES:,}, got "
            f"duration_s={duration_s} and samples={samples}."
        )
    columns, factors = match_channels(
        recording.channels, recording.units, FORCE_CHANNELS, ("N",) * 3, recording.source
    )
    times_s, readings = recording.times_s, recording.samples
    if not (is_finite := np.isfinite(readings)).all():
        is_complete = is_finite.all(axis=1)
        times_s, readings = times_s[is_complete], readings[is_complete]
    x, y, z = (
        readings[:, column] * factor for column, factor in zip(columns, factors, strict=True)
    )
    in_contact = np.sqrt(x * x + y * y + z * z) > threshold_n
    if not in_contact.any():
        raise UserError(
            f"{recording.source}: the force never exceeds threshold_n = {threshold_n:g} N.",
            hint="Lower the threshold.",
        )
    start_s = times_s[np.argmax(in_contact)]
    if (remaining_s := times_s[-1] - start_s) < duration_s - 1e-9:
        raise UserError(
            f"{recording.source}: the recording ends {remaining_s:.3g} s into the contact, before "
            f"duration_s = {duration_s:g} s.",
            hint="Shorten the window.",
        )
    window_times_s = start_s + np.linspace(0, duration_s, samples)
    return np.column_stack([np.interp(window_times_s, times_s, channel) for channel in readings.T])
