"""Selection of a library's input channels and guidance outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recording.channels import normalize_name
from tactum.units import conversion_factor, derive_rate_unit, is_convertible, is_known_unit
from tactum.wire.boards import MAX_FEATURES

_FORCES = ("fx", "fy", "fz")
_TORQUES = ("tx", "ty", "tz", "mx", "my", "mz")
_WRENCH = (*_FORCES, *_TORQUES)
_ACCELERATIONS = ("ax", "ay", "az")
_IMU = (*_ACCELERATIONS, "wx", "wy", "wz", "gx", "gy", "gz")
_RATE_PATTERNS = (r"(.+)_rate", r"d(.+)/dt", r"d(.+)")


@dataclass(frozen=True)
class GuidanceOutput:
    """An output of guidance: the value of `channel`, or its rate of change if `is_rate`."""

    name: str  # As written by the user.
    channel: str
    is_rate: bool

    def derive_unit(self, channel_unit: str | None) -> str | None:
        """Return the output's unit, given the unit of its channel."""
        return derive_rate_unit(channel_unit) if self.is_rate else channel_unit


@dataclass(frozen=True)
class ColumnSelection:
    """The channels that a library takes as inputs, and the outputs that it guides."""

    inputs: tuple[str, ...]
    outputs: tuple[GuidanceOutput, ...]

    @property
    def required_channels(self) -> tuple[str, ...]:
        """The inputs, followed by any other channel from which an output is derived."""
        return tuple(dict.fromkeys([*self.inputs, *(output.channel for output in self.outputs)]))


def _resolve_output(name: str, available: Sequence[str], error_context: str) -> GuidanceOutput:
    """Parse `name` as one of the `available` channels, or else as the rate of change of one.

    A rate is written `x_rate`, `dx/dt` or `dx`. Raises `UserError` if nothing matches.
    """
    key = normalize_name(name)
    if key in available:
        return GuidanceOutput(name, key, is_rate=False)
    for pattern in _RATE_PATTERNS:
        if (match := re.fullmatch(pattern, key)) and match[1] in available:
            return GuidanceOutput(name, match[1], is_rate=True)
    raise UserError(
        f"{error_context}: cannot guide {name!r}, which is neither a channel nor a channel's rate.",
        hint=f"Name a channel ({', '.join(available)}), or a channel's rate of change, such as "
        f"'{available[-1]}_rate'.",
    )


def _select_default_inputs(
    available: Sequence[str], outputs: Sequence[GuidanceOutput]
) -> list[str]:
    """Return the available wrench channels, or else the IMU channels, or else all channels.

    Channels whose values are `outputs` are excluded.
    """
    guided = {output.channel for output in outputs if not output.is_rate}
    candidates = [name for name in available if name not in guided]
    for indicators, group in (_FORCES, _WRENCH), (_ACCELERATIONS, _IMU):
        if any(name in candidates for name in indicators):
            return [name for name in group if name in candidates]
    return sorted(candidates)  # Sorted, so that the result does not depend on the column order.


def find_wrench_channels(
    channels: Sequence[str], units: Sequence[str | None]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return (channels,) masks of the forces and of the torques.

    A channel is classified by its unit if that is known, and otherwise by its name.
    """

    def find_channels(names: Sequence[str], reference_unit: str) -> NDArray[np.bool_]:
        """Return a mask of the channels whose unit is convertible to `reference_unit`.

        A channel without a known unit is selected if its normalized name is in `names`.
        """
        return np.array(
            [
                is_convertible(unit, reference_unit)
                if unit and is_known_unit(unit)
                else normalize_name(name) in names
                for name, unit in zip(channels, units, strict=True)
            ]
        )

    forces = find_channels(_FORCES, "N")
    # Without a force channel, mx, my and mz are more likely a magnetometer's.
    return forces, find_channels(_TORQUES if forces.any() else _TORQUES[:3], "N*m")


def select_columns(
    available: Sequence[str],
    channels: Sequence[str] | None,
    guide: Sequence[str],
    error_context: str,
) -> ColumnSelection:
    """Resolve the inputs and outputs of a library from the `available` channel names.

    Args:
        channels: The inputs. If None, they are the wrench, or else the IMU, or else all channels,
            in each case without those that are guided.
        guide: The names of the outputs.
        error_context: The prefix of error messages.

    Raises:
        UserError: If an output is unknown, a name is repeated, or the input count is not 1 to
            MAX_FEATURES.
    """
    available = list(map(normalize_name, available))
    if not available:
        raise UserError(
            f"{error_context}: no column holds numbers.", hint="Add rows of times and readings."
        )
    outputs = [_resolve_output(name, available, error_context) for name in guide]
    inputs = _select_default_inputs(available, outputs) if channels is None else channels
    inputs = list(map(normalize_name, inputs))
    if not 0 < len(inputs) <= MAX_FEATURES:
        raise UserError(
            f"{error_context}: a library needs 1 to {MAX_FEATURES} input channels, got "
            f"{len(inputs)}.",
            hint="Select them with --channels.",
        )
    names = inputs + [f"{output.channel}{'_rate' * output.is_rate}" for output in outputs]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"{duplicates[0]!r} appears twice in --channels and --guide.",
            hint="Name it once: a guided output is predicted from the channels, so it cannot be "
            "one of them.",
        )
    return ColumnSelection(tuple(inputs), tuple(outputs))


def compute_rate_of_change(
    times_s: NDArray[np.float64], values: NDArray[np.float64], unit: str | None, period_s: float
) -> NDArray[np.float64]:
    """Return the derivative of (samples,) `values`, in `unit` per second.

    It is the central difference over `period_s` each way, so that closely spaced timestamps cause
    no spikes. Angles are unwrapped first. The result is NaN near a value that is not finite.
    """
    values, is_finite = values.copy(), np.isfinite(values)
    values[~is_finite] = np.nan
    if unit is not None and is_convertible(unit, "rev"):
        values[is_finite] = np.unwrap(values[is_finite], period=conversion_factor("rev", unit))
    start_s = np.maximum(times_s - period_s, times_s[0])
    end_s = np.minimum(times_s + period_s, times_s[-1])
    change = np.interp(end_s, times_s, values) - np.interp(start_s, times_s, values)
    with np.errstate(invalid="ignore", divide="ignore"):  # The rate of a single sample is NaN.
        return np.asarray(change / (end_s - start_s))
