"""The clock and feature stages: convert samples at any rate to features at the library's rate.

The features are each channel's value and then, for each time constant, the channels' moving
averages and the logs of their mean absolute deviations from those averages. A period is one sample
interval at the library's rate.

As in every stage, all parameters and mutable state are in one float64 array, because numba takes
longer to unbox an argument than to run a kernel. Here `state` has shape (ROW_COUNT, MAX_FEATURES).
"""

import math
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.jit import jit
from tactum.wire.boards import MAX_FEATURES

# Rows of `state`.
#   FEATURES                  the latest feature vector, which is this stage's output
#   _KNEES, _FLOORS           per channel, from `FeatureSet`; a knee of 0 means no compression
#   _MIN_VALUES, _MAX_VALUES  per channel, the valid range of its value after compression
#   _GAINS                    per time constant, the moving average's gain per period
#   _PREVIOUS, _CURRENT       values, averages and deviations (before the log), laid out like
#                             FEATURES, as of the previous period and of this one
_SCALARS, FEATURES, _KNEES, _FLOORS, _MIN_VALUES, _MAX_VALUES = range(6)
_GAINS, _PREVIOUS, _CURRENT = range(6, 9)
ROW_COUNT = _CURRENT + 1
# Columns of the _SCALARS row. _SCALE_COUNT counts the time constants. _MAX_GAP and _HISTORY_LENGTH
# are in periods. _CLOCK_S is the nominal time of the current period, or NaN if unknown.
_CHANNEL_COUNT, _SCALE_COUNT, _RATE_HZ, _MAX_GAP, _REJECTS, _CLOCK_S, _HISTORY_LENGTH = range(7)

_MAX_GAP_S, _MAX_GAP_PERIODS = 1.0, 16  # A gap that exceeds both limits clears the history.


@dataclass(frozen=True)
class FeatureSet:
    """The definition of a library's features. By default they are the channels themselves.

    The field names are keys of the library file.

    Attributes:
        knees: Empty, or one per channel. If given, a channel's value is asinh(reading / knee).
        time_constants_s: The time constants of the moving averages and deviations.
        deviation_floors: One per channel, added to its deviation before the log. Empty if there are
            no time constants.
    """

    knees: tuple[float, ...] = ()
    time_constants_s: tuple[float, ...] = ()
    deviation_floors: tuple[float, ...] = ()

    def count_features(self, channel_count: int) -> int:
        """Return the length of the feature vector for `channel_count` channels."""
        return channel_count * (1 + 2 * len(self.time_constants_s))


def create_state(
    feature_set: FeatureSet, rate_hz: float, min_values: Floats, max_values: Floats, reject: bool
) -> Floats:
    """Return the array of parameters and empty moving averages for computing `feature_set`.

    `rate_hz` is the library's sample rate. `min_values` and `max_values` are (channels,) bounds on
    the values after any asinh compression. A sample outside them is rejected if `reject` is true,
    and clipped otherwise.
    """
    state = np.zeros((ROW_COUNT, MAX_FEATURES))
    scale_count, max_gap = len(feature_set.time_constants_s), _MAX_GAP_S * rate_hz
    state[_SCALARS, :5] = (
        len(min_values),
        scale_count,
        rate_hz,
        max(max_gap, _MAX_GAP_PERIODS),
        reject,
    )
    gains = -np.expm1(-1 / (rate_hz * np.array(feature_set.time_constants_s)))
    rows = (
        np.array(feature_set.knees),
        np.array(feature_set.deviation_floors),
        min_values,
        max_values,
        gains,
    )
    for row, values in zip((_KNEES, _FLOORS, _MIN_VALUES, _MAX_VALUES, _GAINS), rows, strict=True):
        state[row, : len(values)] = values
    reset_state(state)
    return state


def reset_state(state: Floats) -> None:
    """Clear the moving averages, the deviations and the last sample's timestamp in `state`."""
    state[_PREVIOUS:] = state[_SCALARS, _HISTORY_LENGTH] = 0.0
    invalidate_clock(state)


def invalidate_clock(state: Floats) -> None:
    """Make the next sample count as one period after the last, regardless of its timestamp."""
    state[_SCALARS, _CLOCK_S] = np.nan


@jit(_nrt=False)
def advance_clock(state: Floats, sample: Floats, time_s: float) -> int:
    """Advance the clock in `state` to `time_s`, and return the whole periods that elapsed.

    Returns -1, and changes nothing, if a channel of `sample` is not finite. Returns 1 if the time
    is NaN or went backward, and after a gap of more than _MAX_GAP periods, which also clears the
    history.
    """
    for channel in range(int(state[_SCALARS, _CHANNEL_COUNT])):
        if not math.isfinite(sample[channel]):
            return -1
    # Half a period rounds down for any time origin, so that a log replays as it ran.
    periods = np.rint((time_s - state[_SCALARS, _CLOCK_S]) * state[_SCALARS, _RATE_HZ] - 1e-6)
    if 0 <= periods <= state[_SCALARS, _MAX_GAP]:
        state[_SCALARS, _CLOCK_S] += periods / state[_SCALARS, _RATE_HZ]
        return int(periods)
    if periods > 0:
        state[_SCALARS, _HISTORY_LENGTH] = 0
    state[_SCALARS, _CLOCK_S] = time_s
    return 1


@jit(_nrt=False)
def is_history_empty(state: Floats) -> bool:
    """Return whether no sample has been accepted since the last reset or long gap."""
    return bool(state[_SCALARS, _HISTORY_LENGTH] == 0)


@jit(_nrt=False)
def _update_history(state: Floats, periods: int) -> None:
    """Advance the moving averages and deviations by `periods`, to the values in the FEATURES row.

    Over several periods (a slow sensor), the values are interpolated linearly. If `periods` is 0 (a
    fast sensor), the sample replaces the previous one in the current period.
    """
    channel_count = int(state[_SCALARS, _CHANNEL_COUNT])
    scale_count = int(state[_SCALARS, _SCALE_COUNT])
    for periods_left in range(max(periods, 1), 0, -1):
        if periods:
            state[_SCALARS, _HISTORY_LENGTH] += 1
            for feature in range(channel_count, channel_count * (1 + 2 * scale_count)):
                state[_PREVIOUS, feature] = state[_CURRENT, feature]
        for channel in range(channel_count):
            lag = state[_CURRENT, channel] - state[FEATURES, channel]
            state[_CURRENT, channel] = state[FEATURES, channel] + lag * (1 - 1 / periods_left)
        for scale in range(scale_count):
            # Start as a cumulative mean, so that the average needs no initial value.
            gain = max(state[_GAINS, scale], 1 / state[_SCALARS, _HISTORY_LENGTH])
            for channel in range(channel_count):
                average_index = (1 + 2 * scale) * channel_count + channel
                deviation_index, value = average_index + channel_count, state[_CURRENT, channel]
                average = (1 - gain) * state[_PREVIOUS, average_index] + gain * value
                state[_CURRENT, average_index] = average
                error = abs(value - average)
                deviation = (1 - gain) * state[_PREVIOUS, deviation_index] + gain * error
                state[_CURRENT, deviation_index] = deviation


@jit(_nrt=False)
def extract_features(state: Floats, sample: Floats, periods: int) -> bool:
    """Write the feature vector of `sample` to the FEATURES row of `state`; return whether valid.

    The features are each channel's value, optionally asinh-compressed, and its moving averages and
    log mean absolute deviations, which advance by `periods` sample periods. Returns False, and
    leaves those unchanged, if a value is out of range and `state` was created with `reject`.
    """
    channel_count = int(state[_SCALARS, _CHANNEL_COUNT])
    for channel in range(channel_count):
        value, knee = sample[channel], state[_KNEES, channel]
        if knee:
            value = math.asinh(value / knee)
        clipped = min(max(value, state[_MIN_VALUES, channel]), state[_MAX_VALUES, channel])
        if clipped != value and state[_SCALARS, _REJECTS]:
            return False
        state[FEATURES, channel] = clipped
    _update_history(state, 1 if is_history_empty(state) else periods)
    for scale in range(int(state[_SCALARS, _SCALE_COUNT])):
        for channel in range(channel_count):
            average_index = (1 + 2 * scale) * channel_count + channel
            deviation = state[_CURRENT, average_index + channel_count] + state[_FLOORS, channel]
            state[FEATURES, average_index] = state[_CURRENT, average_index]
            state[FEATURES, average_index + channel_count] = math.log(deviation)
    return True
