"""Summary statistics of a run. The dataclass fields are the keys of `tactum report --json`."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tactum.runlog import LogEvent, RunLog
from tactum.runlog.format import FAULT_EVENT, GAP_EVENT
from tactum_host.report.intervals import find_intervals, list_gesture_names


@dataclass(frozen=True)
class GestureSummary:
    """The sample counts and recall of one gesture. `recall` is None if it has no true samples."""

    name: str
    recognised_samples: int
    true_samples: int
    recall: float | None  # fraction of its true samples that were recognized correctly


@dataclass(frozen=True)
class AxisSummary:
    """The travel and following error of one axis, in `unit`, and its peak effort."""

    name: str
    unit: str | None
    travel: float  # maximum position minus minimum position
    worst_error: float  # maximum absolute difference between set-point and encoder
    rms_error: float
    peak_effort: float  # 0 to 1


@dataclass(frozen=True)
class LogSummary:
    """The completeness, recognition accuracy, axis statistics and faults of a logged run."""

    rig_name: str
    backend: str
    simulated: bool
    complete: bool
    has_gaps: bool
    missing_files: int
    duration_s: float
    samples: int
    labelled_samples: int
    agreement: float | None  # fraction of the labeled samples that were recognized correctly
    gestures: list[GestureSummary]
    axes: list[AxisSummary]
    faults: list[LogEvent]

    def to_json(self) -> dict[str, Any]:
        """Return the summary as a JSON-serializable dictionary."""
        return asdict(self) | {"faults": [fault._asdict() for fault in self.faults]}

    def to_text(self) -> str:
        """Return the main statistics and any warnings as lines of text for a terminal."""
        kind = "Simulated run" if self.simulated else "Run"
        lines = [f"{kind} of {self.duration_s:.1f} s, {self.samples:,} samples"]
        if self.agreement is not None:
            lines.append(f"Agreement with the true gesture: {format_percent(self.agreement)}")
        if self.axes:
            errors = (
                f"{axis.name} {format_quantity(axis.worst_error, axis.unit)}" for axis in self.axes
            )
            lines.append(f"Worst following error: {', '.join(errors)}")
        lines.append(f"Faults: {len(self.faults) or 'none'}")
        return "\n".join(lines + self.list_warnings())

    def list_warnings(self) -> list[str]:
        """Return a message for each way in which the log is incomplete."""
        conditions = {
            "The log ends early: the run was killed, is still going, or the file is damaged.": (
                not self.complete
            ),
            "The log has gaps: the disk was slow or full, and records were lost.": self.has_gaps,
            f"Part of the run is gone: rotation removed {self.missing_files} of the log's files.": (
                self.missing_files
            ),
        }
        return [text for text, applies in conditions.items() if applies]


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with one decimal, never rounding up to 100.0%."""
    return f"{fraction if fraction == 1 else min(fraction, 0.999):.1%}"


def format_quantity(value: float, unit: str | None = None) -> str:
    """Format `value` to three significant digits, followed by `unit` if there is one."""
    digits = np.format_float_positional(value, precision=3, fractional=False, trim="-")
    return f"{digits} {unit or ''}".strip()


def compute_time_span_s(log: RunLog) -> tuple[float, float]:
    """Return the times of the earliest and latest record of `log`, or (0, 0) if it is empty."""
    times_s = np.r_[log.sample_t_s, log.axes_t_s, [event.t_s for event in log.events]]
    return (float(times_s.min()), float(times_s.max())) if len(times_s) else (0.0, 0.0)


def summarize_log(log: RunLog) -> LogSummary:
    """Compute the summary statistics of `log`."""
    intervals = find_intervals(log) if log.header.gestures else []
    recognized_counts, true_counts, correct_counts = Counter[str](), Counter[str](), Counter[str]()
    for interval in intervals:
        recognized_counts[interval.gesture] += interval.sample_count
        if interval.label:
            true_counts[interval.label] += interval.sample_count
            correct_counts[interval.label] += (
                0 if interval.is_misclassified else interval.sample_count
            )
    start_s, end_s = compute_time_span_s(log)
    return LogSummary(
        rig_name=log.header.rig_name,
        backend=log.header.backend,
        simulated=log.header.simulated,
        complete=log.complete,
        has_gaps=any(event.kind == GAP_EVENT for event in log.events),
        missing_files=log.missing_files,
        duration_s=end_s - start_s,
        samples=len(log.sample_t_s),
        labelled_samples=true_counts.total(),
        agreement=_compute_fraction(correct_counts.total(), true_counts.total()),
        gestures=[
            GestureSummary(
                name,
                recognized_counts[name],
                true_counts[name],
                _compute_fraction(correct_counts[name], true_counts[name]),
            )
            for name in list_gesture_names(log, intervals)
        ],
        axes=_summarize_axes(log),
        faults=[event for event in log.events if event.kind == FAULT_EVENT],
    )


def _compute_fraction(count: int, total: int) -> float | None:
    """Return `count` / `total`, or None if `total` is 0."""
    return count / total if total else None


def _summarize_axes(log: RunLog) -> list[AxisSummary]:
    """Return the summary of each axis that has at least one finite following error."""
    return [
        AxisSummary(
            name=name,
            unit=unit,
            travel=float(np.nanmax(positions) - np.nanmin(positions)),
            worst_error=float(np.nanmax(np.abs(errors))),
            rms_error=float(np.sqrt(np.nanmean(errors**2))),
            peak_effort=float(np.nanmax(np.abs(efforts), initial=0.0)),
        )
        for name, unit, positions, errors, efforts in zip(
            log.header.axes,
            log.header.axis_units,
            log.positions.T,
            log.following_errors.T,
            log.efforts.T,
            strict=True,
        )
        if np.isfinite(errors).any()
    ]
