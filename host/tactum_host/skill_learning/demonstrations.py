"""Preprocessing of recordings: common channels and units, even sampling, unwrapped rotations."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.jit import jit
from tactum.recording import Recording, match_channels
from tactum.skills.file import DURATION_RANGE_S, MAX_CHANNELS
from tactum.skills.pose import ChannelLayout
from tactum.skills.skill import MAX_ABS_VALUE
from tactum_host.skill_learning.angles import unwrap_channel

MAX_DEMONSTRATIONS = 200
MIN_SAMPLES = 5
ROW_COUNT_RANGE = (200, 1500)  # Bounds the mean length of the resampled demonstrations.
_SMOOTHING_FRACTION = 1 / 500  # The Gaussian filter's sigma, as a fraction of the duration.
_MIN_DISPLACEMENT_TO_NOISE = 5
_MIN_DISPLACEMENT_FRACTION = 0.02  # Of the largest range among channels with the same unit.


@dataclass(frozen=True, eq=False)
class Demonstration:
    """One preprocessed recording. `demonstrator` identifies the person, for outlier screening."""

    source: str
    demonstrator: str
    duration_s: float
    rows: Floats  # (samples, channels), evenly spaced over the duration.


@dataclass(frozen=True, eq=False)
class DemonstrationSet:
    """The preprocessed demonstrations of one skill, with common channels and units."""

    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    demonstrations: Sequence[Demonstration]
    periods: Mapping[str, float]  # The period of each channel that was unwrapped.

    @property
    def layout(self) -> ChannelLayout:
        """The columns of the position, quaternion and wrench channels."""
        return ChannelLayout.from_channels(self.channels)

    @property
    def trajectories(self) -> list[Floats]:
        """The (samples, channels) array of each demonstration."""
        return [demonstration.rows for demonstration in self.demonstrations]

    @property
    def duration_s(self) -> float:
        """The mean duration of the demonstrations."""
        return float(np.mean([demonstration.duration_s for demonstration in self.demonstrations]))

    @property
    def mean_row_count(self) -> int:
        """The mean number of samples in a demonstration, rounded."""
        return round(np.mean([len(rows) for rows in self.trajectories]))

    def replace_trajectories(self, trajectories: Sequence[Floats]) -> "DemonstrationSet":
        """Return a copy in which the demonstrations have `trajectories` as their rows."""
        pairs = zip(self.demonstrations, trajectories, strict=True)
        return replace(
            self,
            demonstrations=[replace(demonstration, rows=rows) for demonstration, rows in pairs],
        )

    def find_still_channels(self) -> tuple[str, ...]:
        """Return the channels whose start-to-goal displacement is no more than noise or chance."""
        displacements, noise_levels = [], []
        for rows in self.trajectories:
            window_rows = math.ceil(len(rows) / 20)
            displacements.append(rows[-window_rows:].mean(axis=0) - rows[:window_rows].mean(axis=0))
            noise_levels.append((rows - smooth_rows(rows, len(rows) / 50)).std(axis=0))
        spans = np.mean([np.ptp(rows, axis=0) for rows in self.trajectories], axis=0)
        max_spans = [spans[[other == unit for other in self.units]].max() for unit in self.units]
        thresholds = [
            _MIN_DISPLACEMENT_TO_NOISE * np.mean(noise_levels, axis=0),
            _MIN_DISPLACEMENT_FRACTION * np.array(max_spans),
            np.abs(displacements).mean(axis=0) / 2,  # The demonstrations disagree on the direction.
            1e-12 * np.abs(self.trajectories[0]).max(axis=0),  # The rounding error of a constant.
        ]
        is_still = np.abs(np.mean(displacements, axis=0)) <= np.max(thresholds, axis=0)
        return tuple(compress(self.channels, is_still))

    def compute_scales(self) -> Floats:
        """Return a factor per channel that makes it dimensionless, for comparison and alignment.

        The components of a position, or of a quaternion, have one common factor. A channel's weight
        falls as the demonstrations disagree on it. A constant channel gets 0, and so does a wrench
        unless nothing else varies.
        """
        layout = self.layout
        stack = np.array([resample_rows(rows, ROW_COUNT_RANGE[0]) for rows in self.trajectories])
        total_variance, shared_variance = stack.var(axis=(0, 1)), stack.mean(axis=0).var(axis=0)
        # Constant channels.
        total_variance[total_variance <= (1e-9 * np.abs(stack).max(axis=(0, 1))) ** 2] = math.inf
        for group in layout.position, layout.quaternion:
            if varying := [column for column in group if total_variance[column] < math.inf]:
                total_variance[varying] = total_variance[varying].sum()
                shared_variance[varying] = shared_variance[varying].sum()
        if np.isfinite(np.delete(total_variance, layout.wrench)).any():
            total_variance[layout.wrench] = math.inf
        scales = np.maximum(shared_variance / total_variance, 1e-3) / np.sqrt(total_variance)
        return np.asarray(
            scales / max(float(np.linalg.norm(stack.std(axis=(0, 1)) * scales)), 1e-9)
        )


def interpolate_rows(rows: Floats, indices: Floats) -> Floats:
    """Return `rows` linearly interpolated at the fractional row `indices`."""
    return np.column_stack([np.interp(indices, np.arange(len(rows)), column) for column in rows.T])


def resample_rows(rows: Floats, row_count: int) -> Floats:
    """Return `rows` linearly resampled to `row_count` evenly spaced rows with the same ends."""
    return interpolate_rows(rows, np.linspace(0, len(rows) - 1, row_count))


def smooth_rows(rows: Floats, sigma_rows: float) -> Floats:
    """Return `rows` filtered along axis 0 by a Gaussian with standard deviation `sigma_rows`.

    The padding is an odd reflection, so the first and last rows keep their values.
    """
    radius = int(4 * sigma_rows + 0.5)
    weights = np.exp(-0.5 / sigma_rows**2 * np.arange(-radius, radius + 1) ** 2)
    margin = math.ceil(4 * sigma_rows) + 1
    padded = np.pad(rows, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    flat = np.ascontiguousarray(padded, np.float64).ravel()
    averages = _convolve_symmetric(flat, (weights / weights.sum())[radius:], margin, rows.shape[1])
    return averages.reshape(rows.shape)


@jit(nogil=True)
def _convolve_symmetric(flat: Floats, weights: Floats, margin: int, column_count: int) -> Floats:
    """Convolve the flattened, padded rows `flat` along the row axis with a symmetric kernel.

    `weights[d]` is the kernel at a distance of d rows. The result is flat, without the `margin`
    rows of padding at each end. This replaces SciPy's filter, which is slow to import.
    """
    count = len(flat) - 2 * margin * column_count
    averages = flat[margin * column_count :][:count] * weights[0]
    for distance in range(len(weights) - 1, 0, -1):
        before = flat[(margin - distance) * column_count :]
        after = flat[(margin + distance) * column_count :]
        for index in range(count):
            averages[index] += (before[index] + after[index]) * weights[distance]
    return np.asarray(averages)


def check_demonstration_count(count: int) -> None:
    """Raise `UserError` unless `count` is from 1 to `MAX_DEMONSTRATIONS`."""
    if not 1 <= count <= MAX_DEMONSTRATIONS:
        raise UserError(
            f"the number of demonstrations must be from 1 to {MAX_DEMONSTRATIONS}, got {count}."
        )


def prepare_demonstrations(recordings: Sequence[Recording]) -> DemonstrationSet:
    """Validate, unwrap, smooth and resample `recordings`, in the first one's channels and units.

    Raises `UserError` if their number is out of range, or a recording is unusable.
    """
    check_demonstration_count(len(recordings))
    first = recordings[0]
    if not 1 <= len(first.channels) <= MAX_CHANNELS:
        raise UserError(
            f"{first.source}: a skill must have 1 to {MAX_CHANNELS} channels, got "
            f"{len(first.channels)}.",
            hint="Select them with --channels.",
        )
    layout = ChannelLayout.from_channels(first.channels)
    tables = [_extract_valid_samples(recording, first) for recording in recordings]
    times_s, periods = [recording.times_s for recording in recordings], {}
    for column, (name, unit) in enumerate(zip(first.channels, first.units, strict=True)):
        # Do not mistake a force step of about 2 pi newtons for a wrap.
        if unit is None and column in layout.position + layout.wrench:
            continue
        if period := unwrap_channel([table[:, column] for table in tables], times_s, name, unit):
            periods[name] = period
    if layout.quaternion:
        _align_quaternion_signs(tables, layout.quaternion, recordings)
    durations_s = np.array([np.ptp(recording.times_s) for recording in recordings])
    mean_row_count = float(np.clip(np.mean([len(table) for table in tables]), *ROW_COUNT_RANGE))
    row_counts = np.clip(durations_s / durations_s.mean(), 0.25, 4) * mean_row_count
    demonstrations = [
        Demonstration(
            recording.source,
            name,
            duration_s,
            _resample_recording(recording, table, round(row_count)),
        )
        for recording, name, duration_s, table, row_count in zip(
            recordings,
            _infer_demonstrators(recordings),
            durations_s.tolist(),
            tables,
            row_counts,
            strict=True,
        )
    ]
    return DemonstrationSet(first.channels, first.units, demonstrations, periods)


def _extract_valid_samples(recording: Recording, reference: Recording) -> Floats:
    """Return the samples of `recording` in the channels and units of `reference`.

    Raises `UserError` if it is too short, or its duration or a value is out of range.
    """
    error_context, sample_count = recording.source, len(recording.times_s)
    if sample_count < MIN_SAMPLES:
        raise UserError(
            f"{error_context}: a demonstration must have at least {MIN_SAMPLES} samples, got "
            f"{sample_count}."
        )
    if not DURATION_RANGE_S[0] <= (duration_s := np.ptp(recording.times_s)) <= DURATION_RANGE_S[1]:
        raise UserError(
            f"{error_context}: the duration must be from 1e-6 to 1e9 s, got {duration_s:g} s.",
            hint="Check the time column, or give --sample-rate.",
        )
    columns, factors = match_channels(
        recording.channels, recording.units, reference.channels, reference.units, error_context
    )
    samples = recording.samples[:, columns] * factors
    if not (np.abs(samples) <= MAX_ABS_VALUE).all():
        raise UserError(
            f"{error_context}: some values are missing or beyond 1e12 in magnitude.",
            hint="Correct or remove those rows.",
        )
    return samples


def _align_quaternion_signs(
    tables: list[Floats], columns: list[int], recordings: Sequence[Recording]
) -> None:
    """Normalize the quaternion `columns` of `tables` in place, and remove sign flips.

    q and -q are the same orientation, so each sample takes the sign nearest the previous sample,
    and each table the sign nearest the first table.
    """
    for table, recording in zip(tables, recordings, strict=True):
        lengths = np.linalg.norm(table[:, columns], axis=1, keepdims=True)
        if lengths.min() < 1e-6:
            raise UserError(
                f"{recording.source}: a quaternion is zero, and so has no orientation.",
                hint="Remove those rows.",
            )
        quaternions = table[:, columns] / lengths
        dot_products = (quaternions[1:] * quaternions[:-1]).sum(axis=1)
        quaternions[1:] *= np.cumprod(np.where(dot_products < 0, -1, 1))[:, None]
        table[:, columns] = quaternions
        if np.vdot(resample_rows(quaternions, 50), resample_rows(tables[0][:, columns], 50)) < 0:
            table[:, columns] = -quaternions


def _resample_recording(recording: Recording, table: Floats, row_count: int) -> Floats:
    """Return `table`, sampled at `recording.times_s`, as `row_count` smoothed, even rows."""
    times_s = recording.times_s
    fine_times_s = np.linspace(
        times_s[0], times_s[-1], max(row_count, min(len(table), 50 * row_count))
    )
    rows = interpolate_rows(table, np.interp(fine_times_s, times_s, np.arange(len(table))))
    # At least half an input sample, to round the corners of linear interpolation.
    sigma_rows = len(rows) * max(_SMOOTHING_FRACTION, 0.5 / len(table))
    return resample_rows(smooth_rows(rows, sigma_rows), row_count)


def _infer_demonstrators(recordings: Sequence[Recording]) -> list[str]:
    """Return a demonstrator identifier for each recording.

    It is the file's directory if there are at least three distinct ones, else its stem without a
    trailing number if there are at least three of those, else the recording's index.
    """
    paths = [Path(recording.source) for recording in recordings]
    directories = [str(path.parent) for path in paths]
    names = [re.sub(r"[\W_]*\d+$", "", path.stem) for path in paths]
    indices = [f"{number}" for number in range(len(paths))]
    return next(
        (candidate for candidate in (directories, names) if len(set(candidate)) >= 3), indices
    )
