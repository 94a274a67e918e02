"""Conversion of recordings to common channels, units and gesture indices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recognition.library import UNKNOWN
from tactum.recording import Recording, match_channels
from tactum.recording.channels import find_channels, normalize_name
from tactum.wire.boards import MAX_STATES
from tactum_host.evaluation import UNLABELED, find_label_runs
from tactum_host.training.columns import ColumnSelection, compute_rate_of_change

_MAX_MAGNITUDE = 1e100  # Larger values count as missing, so that no square overflows.


@dataclass(frozen=True, eq=False)
class Demonstration:
    """One recording, in the training set's channels and units.

    Attributes:
        samples: (samples, channels) inputs, with NaN for a missing reading.
        outputs: (samples, outputs) guidance targets.
        gestures: (samples,) indices into the gesture names, or UNLABELED.
    """

    source: str
    times_s: NDArray[np.float64]
    samples: NDArray[np.float64]
    outputs: NDArray[np.float64]
    gestures: NDArray[np.int16]


@dataclass(frozen=True)
class Examples:
    """Demonstrations that share channels, units, a sample rate and gesture names.

    Attributes:
        notes: Messages on which samples were excluded, and why.
    """

    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    rate_hz: float
    gestures: tuple[str, ...]
    demonstrations: tuple[Demonstration, ...]
    outputs: tuple[str, ...] = ()
    output_units: tuple[str | None, ...] = ()
    notes: tuple[str, ...] = ()


def _find_first_units(recordings: Sequence[Recording], names: Sequence[str]) -> list[str | None]:
    """Return each named channel's unit in the first recording that has one for it, or None."""
    units_by_recording = [
        [
            recording.units[column]
            for column in find_channels(recording.channels, names, recording.source)
        ]
        for recording in recordings
    ]
    return [next(filter(None, units), None) for units in zip(*units_by_recording, strict=True)]


def _estimate_period_s(recordings: Sequence[Recording]) -> float:
    """Return the median time step, or the mean step without long gaps if samples came in bursts.

    Raises `UserError` if time never advances.
    """
    steps_s = np.concatenate([np.diff(recording.times_s) for recording in recordings])
    if not (steps_s > 0).any():
        raise UserError(
            f"{recordings[0].source}: time never advances, so the sample rate is unknown.",
            hint="Give each row its time in seconds.",
        )
    positive_steps_s = steps_s[steps_s > 0]
    median_s = np.median(positive_steps_s)
    mean_s = steps_s[steps_s <= 10 * np.quantile(positive_steps_s, 0.95)].mean()
    # Samples that arrive in bursts make the median far too short or too long.
    period_s = median_s if 2 / 3 < median_s / mean_s < 3 / 2 else mean_s
    return float(f"{period_s:.6g}")  # Remove the timestamps' rounding noise.


def _build_demonstration(
    recording: Recording,
    gestures: NDArray[np.int16],
    columns: ColumnSelection,
    units: Sequence[str | None],
    period_s: float,
) -> Demonstration:
    """Convert `recording` to the selected `columns` in `units`, and derive its outputs.

    `gestures` is each sample's gesture index. A sample with a missing input becomes UNLABELED.
    """
    indices, factors = match_channels(
        recording.channels, recording.units, columns.required_channels, units, recording.source
    )
    values = recording.samples[:, indices].astype(np.float64, copy=False)
    values *= factors
    values[~((values > -_MAX_MAGNITUDE) & (values < _MAX_MAGNITUDE))] = np.nan
    times_s = np.array(recording.times_s, dtype=np.float64)
    outputs = np.empty((len(values), len(columns.outputs)))
    for output_index, output in enumerate(columns.outputs):
        index = columns.required_channels.index(output.channel)
        column = values[:, index]
        outputs[:, output_index] = (
            compute_rate_of_change(times_s, column, units[index], period_s)
            if output.is_rate
            else column
        )
    samples = np.ascontiguousarray(values[:, : len(columns.inputs)])
    gestures = np.where(np.isnan(samples).any(axis=1), UNLABELED, gestures).astype(np.int16)
    return Demonstration(recording.source, times_s, samples, outputs, gestures)


def _collect_gesture_names(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Return the sorted gesture names, each in its most frequent spelling.

    The empty label and "unknown" are excluded. Raises `UserError` unless there are 1 to MAX_STATES.
    """
    spellings: Counter[str] = Counter()
    for recording in recordings:
        for name, length in zip(*find_label_runs(recording), strict=True):
            spellings[name] += int(length)
    name_by_key = {normalize_name(name): name for name, _ in reversed(spellings.most_common())}
    keys = sorted(name_by_key.keys() - {"", UNKNOWN})
    if not 0 < len(keys) <= MAX_STATES:
        raise UserError(
            f"the recordings name {len(keys)} gestures, and a library holds 1 to {MAX_STATES}.",
            hint="Check their 'label' column, or the names of their directories.",
        )
    return tuple(name_by_key[key] for key in keys)


def build_examples(recordings: Sequence[Recording], columns: ColumnSelection) -> Examples:
    """Convert `recordings` to the first units stated, derive outputs, and index the gestures."""
    units = _find_first_units(recordings, columns.required_channels)
    period_s, names = _estimate_period_s(recordings), _collect_gesture_names(recordings)
    index_by_key = {normalize_name(name): index for index, name in enumerate(names)}
    demonstrations, notes = [], []
    for recording in recordings:
        labels, lengths = find_label_runs(recording)
        run_gestures = np.array(
            [index_by_key.get(normalize_name(label), UNLABELED) for label in labels], np.int16
        )
        gestures = np.repeat(run_gestures, lengths)
        demonstration = _build_demonstration(recording, gestures, columns, units, period_s)
        demonstrations.append(demonstration)
        is_usable = demonstration.gestures != UNLABELED
        for is_excluded, reason in (
            (gestures == UNLABELED, "no gesture"),
            (gestures != demonstration.gestures, "a missed reading"),
            (
                is_usable & np.isnan(demonstration.outputs).any(axis=1),
                "guidance, as an output is missing",
            ),
        ):
            if is_excluded.any():
                first_time_s = recording.times_s[is_excluded][0]
                notes.append(
                    f"{recording.source}: left out {is_excluded.sum()} of {len(gestures)} "
                    f"samples for {reason}, the first at t = {first_time_s:g} s."
                )
    return Examples(
        channels=columns.inputs,
        units=tuple(units[: len(columns.inputs)]),
        rate_hz=1 / period_s,
        gestures=names,
        demonstrations=tuple(demonstrations),
        outputs=tuple(output.name for output in columns.outputs),
        output_units=tuple(
            output.derive_unit(units[columns.required_channels.index(output.channel)])
            for output in columns.outputs
        ),
        notes=tuple(notes),
    )
