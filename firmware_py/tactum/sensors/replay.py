"""A sensor that plays back a recording at its recorded timing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tactum.config.rig import RigConfig
from tactum.config.schema import Positive, read_table
from tactum.recording import ReadingOptions, Recording, read_recording
from tactum.recording.options import parse_comma_list
from tactum.sensors import Sample


@dataclass(frozen=True)
class _Options:
    """The `[sensor]` keys of kind `replay`, named after the command-line reading options."""

    file: str
    map: Mapping[str, str] = field(default_factory=dict)
    sensor: str = ""
    topic: str = ""
    time_unit: str | None = None
    sample_rate_hz: Positive | None = None
    labels: str | None = None
    label_topic: str | None = None


class ReplaySensor:
    """A `Sensor` that outputs the samples and labels of a recording, starting at time 0."""

    def __init__(self, recording: Recording) -> None:
        """Start at the first row of `recording`, with its times shifted to begin at 0 s."""
        self._recording, self._next_row = recording, 0
        self._times_s = recording.times_s - recording.times_s[0]
        self.channels: Sequence[str] = recording.channels
        self.units: Sequence[str | None] = recording.units
        self.problem: str | None = None
        self.duration_s: float | None = float(self._times_s[-1])

    def read(self, elapsed_s: float) -> list[Sample]:
        """Return the samples not yet returned whose times are at most `elapsed_s`."""
        first_row = self._next_row
        self._next_row = int(np.searchsorted(self._times_s, elapsed_s, "right"))
        samples, labels = self._recording.samples, self._recording.labels
        return [
            Sample(
                self._times_s[row], samples[row], None if labels is None else labels[row] or None
            )
            for row in range(first_row, self._next_row)
        ]

    def close(self) -> None:
        """Do nothing: the file was read completely when the sensor was opened."""


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> ReplaySensor:
    """Read `channels` from the recording that `options` names, and return its replay."""
    config = read_table(_Options, options, "sensor")
    reading_options = ReadingOptions(
        names=config.map,
        sensors=tuple(parse_comma_list(config.sensor)),
        time_unit=config.time_unit,
        sample_rate_hz=config.sample_rate_hz,
        topics=tuple(parse_comma_list(config.topic)),
        label_topic=config.label_topic,
        label_file=None if config.labels is None else rig.resolve_path(config.labels),
    )
    return ReplaySensor(
        read_recording(rig.resolve_path(config.file), channels, options=reading_options)
    )
