"""The reader plug-in for `.mcap`: reads a run log as a recording, and other files as bags."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tactum.errors import UserError
from tactum.recording import ReadingOptions, Recording
from tactum.recording.channels import find_channels, normalize_name
from tactum.recording.logger import log_warning
from tactum.recording.reader import load_reader
from tactum.runlog.format import GAP_EVENT, LogHeader
from tactum.runlog.reader import is_run_log, read_log_header, read_run_log


def read_channel_names(path: Path, options: ReadingOptions) -> tuple[str, ...]:
    """Return the channel names of the run log or MCAP bag at `path`."""
    if not is_run_log(path):
        return load_reader("bag", path).read_channel_names(path, options)
    return _map_channel_names(path, read_log_header(path), options)


def read(
    path: Path, channels: Sequence[str] | None, labels: bool, options: ReadingOptions
) -> Recording:
    """Read `channels` (None for all) of a run log's sensor samples, or of an MCAP bag.

    Logs a warning if part of the run is missing. Raises `UserError` if the log has no samples.
    """
    if not is_run_log(path):
        return load_reader("bag", path).read(path, channels, labels, options)
    log = read_run_log(path)
    if not len(log.sample_t_s):
        raise UserError(f"{path}: this log has no samples.", hint="Log a rig that has a library.")
    if log.missing_files or any(event.kind == GAP_EVENT for event in log.events):
        log_warning(
            f"{path}: part of the run is not in the log, so decisions after that part may differ."
        )
    names = _map_channel_names(path, log.header, options)
    columns = find_channels(names, names if channels is None else channels, str(path))
    return Recording(
        times_s=np.maximum.accumulate(log.sample_t_s),
        channels=tuple(names[column] for column in columns),
        units=tuple(log.header.channel_units[column] or None for column in columns),
        samples=log.values[:, columns],
        labels=log.labels.astype(str) if labels and any(log.labels) else None,
        source=str(path),
    )


def _map_channel_names(path: Path, header: LogHeader, options: ReadingOptions) -> tuple[str, ...]:
    """Return the header's channel names, normalized and renamed by `options.names`.

    Raises `UserError` if `options` sets a time or topic option, which does not apply to a log.
    """
    if options.time_unit or options.sample_rate_hz or options.topics or options.label_topic:
        raise UserError(
            f"{path}: a run's log has its own times and topics.",
            hint="Omit --time-unit, --sample-rate, --topic and --label-topic.",
        )
    names = list(map(normalize_name, header.channels))
    mapped_columns = find_channels(names, list(options.names.values()), str(path))
    for column, name in zip(mapped_columns, options.names, strict=True):
        names[column] = normalize_name(name)
    return tuple(names)
