"""Extraction of traces from the intervals of a run log in which an axis was driven."""

from pathlib import Path

import numpy as np

from tactum.config.axes import AxisConfig
from tactum.errors import UserError, suggest_name
from tactum.runlog.reader import RunLog
from tactum_host.tuning.trial import Trace

MAX_GAP_S = 0.05
JUMP_SPEED_RATIO = 2.0  # multiple of max_speed: only homing changes a position this fast
MAX_TRACE_S = 4.0
MAX_TRACES = 6
MIN_READINGS = 25
MIN_RANGE_COUNTS = 20


def extract_driven_traces(path: Path, log: RunLog, name: str, axis: AxisConfig) -> list[Trace]:
    """Return up to `MAX_TRACES` traces, in counts, in which the axis `name` was driven.

    The log is split at gaps and position jumps, and into traces of at most `MAX_TRACE_S`. Those
    with the most acceleration are kept, because acceleration identifies the inertia. `path` is used
    only in error messages.

    Raises:
        UserError: The log lacks the axis, has it in another unit, or has too little motion.
    """
    if name not in log.header.axes:
        raise UserError(
            f"{path}: the log has no axis {name!r}.", hint=suggest_name(name, log.header.axes)
        )
    column = list(log.header.axes).index(name)
    if (unit := log.header.axis_units[column]) != axis.unit:
        raise UserError(
            f"{path}: {name} is in {unit} in the log, but in {axis.unit} in the rig file.",
            hint="Use a log of this rig.",
        )
    counts_per_unit = axis.counts_per_unit
    setpoint = log.setpoints[:, column] * counts_per_unit
    position = log.positions[:, column] * counts_per_unit
    rows = np.array([log.axes_t_s, setpoint, position, log.efforts[:, column]])
    # Drop undriven rows, which have zero effort and zero error: the axis may be coasting or braked.
    rows = rows[:, np.isfinite(rows).all(axis=0) & ((rows[3] != 0) | (setpoint != position))]
    gaps_s, position_steps = np.diff(rows[0]), np.abs(np.diff(rows[2]))
    jumps = position_steps > JUMP_SPEED_RATIO * axis.max_speed * counts_per_unit * gaps_s + 2
    breaks = (gaps_s <= 0) | (gaps_s > MAX_GAP_S) | jumps
    traces = []
    for interval in np.split(rows, np.flatnonzero(breaks) + 1, axis=1):
        if interval.shape[1] >= MIN_READINGS:
            segments = np.array_split(interval, 1 + int(np.ptp(interval[0]) / MAX_TRACE_S), axis=1)
            traces += [
                Trace(*segment) for segment in segments if np.ptp(segment[2]) >= MIN_RANGE_COUNTS
            ]
    if not traces:
        raise UserError(
            f"{path}: {name} never moves {MIN_RANGE_COUNTS} counts or more in an armed interval of "
            f"at least {MIN_READINGS} readings.",
            hint="Log a few quick moves each way, long and short.",
        )
    return sorted(traces, key=_compute_excitation)[-MAX_TRACES:]


def _compute_excitation(trace: Trace) -> float:
    """Return the sum of squared second differences of the position, sampled every `MAX_GAP_S`."""
    grid_s = np.arange(trace.t_s[0], trace.t_s[-1], MAX_GAP_S)
    return float(np.sum(np.diff(np.interp(grid_s, trace.t_s, trace.position), 2) ** 2))
