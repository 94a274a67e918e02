"""The zeroing stage: detect that a sensor is at rest, and track its force and torque offsets.

A sensor is at rest when every channel is still and every force and torque is within its offset
limit. A light load is indistinguishable from an offset, so the offsets may change only as fast as a
sensor drifts.

All parameters and mutable state are in one float64 array, `state`, of shape (ROW_COUNT,
MAX_FEATURES). A period is one sample interval at the library's rate.
"""

from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.jit import jit
from tactum.wire.boards import MAX_FEATURES

# Rows of `state`. Except for _SCALARS, each has a column per channel, in that channel's unit.
#   _BANDS, _LIMITS  from `ZeroingParameters`
#   _LEVELS          the moving average of the readings since the sensor became still
#   _OFFSETS         the current zero offsets
_SCALARS, _BANDS, _LIMITS, _LEVELS, _OFFSETS = range(5)
ROW_COUNT = _OFFSETS + 1
# Columns of the _SCALARS row.
#   _CHANNEL_COUNT   0 if the library has no zeroing parameters
#   _IS_ENABLED      1 if the offsets are subtracted, 0 if rest is only detected
#   _SETTLING        the periods of stillness that count as rest
#   _DRIFT           the maximum change of the offsets per period, as a fraction of the limits
#   _STILL_PERIODS   the periods for which the sensor has been still
#   _HAS_MOVED       1 if a reading has left its band since the last reset
#   _ALLOWANCE       the possible drift since the offsets were updated, as a fraction of the limits
_CHANNEL_COUNT, _IS_ENABLED, _SETTLING, _DRIFT, _STILL_PERIODS, _HAS_MOVED, _ALLOWANCE = range(7)

_SETTLING_S, _MIN_SETTLING_PERIODS = 0.25, 5
_MIN_SETTLED_FRACTION = 0.2  # Of the settling time, before the levels serve as offsets.
_MIN_DRIFT_TIME_S = 30.0  # From no offset to the limit.
_STEP_TOLERANCE = 0.1  # Fraction of the limits. A change this small is never a load.


@dataclass(frozen=True)
class ZeroingParameters:
    """Parameters of rest detection and zeroing. The field names are keys of the library file.

    Attributes:
        bands: Per channel, the maximum distance of a still reading from its moving average.
        limits: Per channel, the maximum offset of a force or torque, and 0 for other channels.
        zeroes: Whether the offsets are subtracted. Rest is detected in either case.
        gestures: The gestures that may be decided while the sensor is at rest.
    """

    bands: tuple[float, ...]
    limits: tuple[float, ...]
    zeroes: bool = True
    gestures: tuple[str, ...] = ()


def compute_settling_periods(rate_hz: float) -> int:
    """Return the number of still periods at `rate_hz` after which a sensor is at rest."""
    return max(_MIN_SETTLING_PERIODS, round(_SETTLING_S * rate_hz))


def create_state(parameters: ZeroingParameters | None, rate_hz: float) -> Floats:
    """Return the initial array for detecting a sensor's rest and tracking its zero offsets.

    If `parameters` is None, rest is never detected and no offset is subtracted.
    """
    state = np.zeros((ROW_COUNT, MAX_FEATURES))
    if parameters is not None:
        channel_count, drift = len(parameters.bands), 1 / (_MIN_DRIFT_TIME_S * rate_hz)
        state[_SCALARS, :4] = (
            channel_count,
            parameters.zeroes,
            compute_settling_periods(rate_hz),
            drift,
        )
        state[_BANDS, :channel_count] = parameters.bands
        state[_LIMITS, :channel_count] = parameters.limits
    reset_state(state)
    return state


def reset_state(state: Floats) -> None:
    """Clear the sensor's mean readings and zero offsets in `state`.

    The next time the sensor is at rest, it may set any offset within the limits.
    """
    state[_LEVELS:] = state[_SCALARS, _STILL_PERIODS:] = 0.0
    state[_SCALARS, _ALLOWANCE] = 1.0


@jit(_nrt=False)
def _compute_level_distance(state: Floats, offset_scale: float) -> float:
    """Return the maximum of |level - offset_scale * offset| / limit over forces and torques.

    A channel's level is its mean reading since the sensor became still, and its limit is its
    maximum zero offset. An `offset_scale` of 1 measures from the current offsets, and 0 from a
    reading of zero.
    """
    distance = 0.0
    for channel in range(int(state[_SCALARS, _CHANNEL_COUNT])):
        if state[_LIMITS, channel]:
            difference = state[_LEVELS, channel] - offset_scale * state[_OFFSETS, channel]
            distance = max(distance, abs(difference) / state[_LIMITS, channel])
    return distance


@jit(_nrt=False)
def _move_offsets(state: Floats, fraction: float) -> None:
    """Move each channel's zero offset in `state` by `fraction` of the way to its mean reading."""
    for channel in range(int(state[_SCALARS, _CHANNEL_COUNT])):
        state[_OFFSETS, channel] += fraction * (state[_LEVELS, channel] - state[_OFFSETS, channel])


@jit(_nrt=False)
def _update_levels(state: Floats, sample: Floats, periods: int) -> None:
    """Update each channel's mean reading and the count of still sample periods with `sample`.

    `periods` is the number of periods since the last sample. A reading that differs from its mean
    by more than its noise band restarts both. Each mean is cumulative for two settling times, and
    then an exponential moving average.
    """
    channel_count = int(state[_SCALARS, _CHANNEL_COUNT])
    still_periods = state[_SCALARS, _STILL_PERIODS]
    for channel in range(channel_count):
        if (
            still_periods
            and abs(sample[channel] - state[_LEVELS, channel]) > state[_BANDS, channel]
        ):
            still_periods = 0.0
            state[_SCALARS, _HAS_MOVED] = True
    state[_SCALARS, _STILL_PERIODS] = still_periods + periods if still_periods else 1
    gain = min(1.0, periods / min(still_periods + periods, 2 * state[_SCALARS, _SETTLING]))
    for channel in range(channel_count):
        state[_LEVELS, channel] = (1 - gain) * state[_LEVELS, channel] + gain * sample[channel]


@jit(_nrt=False)
def _update_offsets(state: Floats, sample: Floats, periods: int) -> None:
    """Update the levels (mean readings) with `sample`; at rest, move the zero offsets toward them.

    At the start of a rest, the offsets jump to levels that are within _STEP_TOLERANCE plus the
    drift possible since their last update. During a rest, they follow levels within _STEP_TOLERANCE
    at the drift rate. Levels that are further away are a load, and leave the offsets unchanged.
    """
    settling_count, drift = state[_SCALARS, _SETTLING], periods * state[_SCALARS, _DRIFT]
    was_settled = state[_SCALARS, _STILL_PERIODS] >= settling_count
    _update_levels(state, sample, periods)
    distance, allowance = _compute_level_distance(state, 1), state[_SCALARS, _ALLOWANCE]
    if state[_SCALARS, _STILL_PERIODS] < settling_count or _compute_level_distance(state, 0) > 1:
        # Drift is unobservable outside rest, so allow a larger step at the next rest.
        state[_SCALARS, _ALLOWANCE] = min(1.0, allowance + drift)
    elif distance <= _STEP_TOLERANCE + (0.0 if was_settled else allowance):
        _move_offsets(state, min(1.0, drift / distance) if was_settled else 1.0)
        state[_SCALARS, _ALLOWANCE] = 0.0


@jit(_nrt=False)
def _is_settling(state: Floats) -> bool:
    """Return whether the sensor is coming to rest, with mean readings acceptable as zero offsets.

    It must have been still for less than the settling time and, unless it has never moved, for at
    least _MIN_SETTLED_FRACTION of that time. Its mean readings must also be within both
    tolerances of `_compute_level_distance`.
    """
    settled_fraction = state[_SCALARS, _STILL_PERIODS] / state[_SCALARS, _SETTLING]
    if settled_fraction >= 1 or (
        settled_fraction < _MIN_SETTLED_FRACTION and state[_SCALARS, _HAS_MOVED]
    ):
        return False
    is_drift = _compute_level_distance(state, 1) <= _STEP_TOLERANCE + state[_SCALARS, _ALLOWANCE]
    return bool(is_drift and _compute_level_distance(state, 0) <= 1)


@jit(_nrt=False)
def zero_sample(state: Floats, sample: Floats, periods: int) -> None:
    """Update `state` with a finite `sample`, and subtract the offsets from `sample` in place.

    `periods` is the number of periods since the previous sample. If it is 0, `state` is not
    updated. Only channels with a nonzero limit change, and none does if zeroing is disabled.
    """
    channel_count = int(state[_SCALARS, _CHANNEL_COUNT])
    if channel_count and periods:
        _update_offsets(state, sample, periods)
    if state[_SCALARS, _IS_ENABLED]:
        # Subtracting the levels zeroes the start of a rest without committing new offsets.
        row = _LEVELS if _is_settling(state) else _OFFSETS
        for channel in range(channel_count):
            if state[_LIMITS, channel]:
                sample[channel] -= state[row, channel]


@jit(_nrt=False)
def is_resting(state: Floats) -> bool:
    """Return whether the sensor is still, with every force and torque within its limit.

    A sensor that has not moved since the last reset counts as still. The result is always False
    without zeroing parameters.
    """
    is_settled = state[_SCALARS, _STILL_PERIODS] >= state[_SCALARS, _SETTLING]
    is_still = is_settled or not state[_SCALARS, _HAS_MOVED]
    return bool(
        state[_SCALARS, _CHANNEL_COUNT] > 0 and is_still and _compute_level_distance(state, 0) <= 1
    )
