"""The figure of each axis's response before and after tuning."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tactum.system.files import write_atomically
from tactum_host.tuning.result import TuningResult
from tactum_host.tuning.trial import Trace

_CURVE_STYLES = {
    "before": ("before (model)", "C3"),
    "ziegler_nichols_fed": ("Ziegler-Nichols with feed-forward (model)", "0.65"),
    "tuned": ("after (model)", "C0"),
    "checked": ("after (on the core)", "C0"),
}
DPI = 90


def save_tuning_plot(path: Path, results: Mapping[str, TuningResult], is_simulated: bool) -> None:
    """Write a figure of position, error and effort, with one column per axis, to `path`.

    The suffix of `path` selects the format. `is_simulated` adds "(simulated)" to the titles.
    """
    figure = Figure(figsize=(max(8, 5.5 * len(results)), 6.5), layout="constrained")
    columns = figure.subplots(3, len(results), sharex="col", squeeze=False).T
    for (name, result), (position_plot, error_plot, effort_plot) in zip(
        results.items(), columns, strict=True
    ):
        counts_per_unit, start = result.axis.counts_per_unit, result.trial.start
        durations_s = [trace.t_s[-1] for trace in result.responses["tuned"].move_traces]
        for key, (label, color) in _CURVE_STYLES.items():
            if key in result.responses and not (key == "tuned" and "checked" in result.responses):
                t_s, setpoint, position, effort = _concatenate_traces(
                    result.responses[key].move_traces, durations_s
                )
                position_plot.plot(
                    t_s, (position - start) / counts_per_unit, color, label=label, linewidth=1.2
                )
                error_plot.plot(t_s, (setpoint - position) / counts_per_unit, color, linewidth=1)
                effort_plot.plot(t_s, effort, color, linewidth=1)
        position_plot.plot(
            t_s, (setpoint - start) / counts_per_unit, "k:", label="set-point", linewidth=1
        )
        error_plot.set_yscale("symlog", linthresh=10.0 ** np.ceil(np.log10(2 / counts_per_unit)))
        position_plot.set_title(name + " (simulated)" * is_simulated, parse_math=False)
        position_plot.set_ylabel(f"moved ({result.axis.unit})", parse_math=False)
        error_plot.set_ylabel(f"error ({result.axis.unit})", parse_math=False)
        effort_plot.set(ylabel="effort", xlabel="time (s)")
    lines_by_label = {line.get_label(): line for column in columns for line in column[0].lines}
    figure.legend(handles=list(lines_by_label.values()), loc="outside lower center", ncols=2)
    figure.align_ylabels()
    image_buffer = BytesIO()
    figure.savefig(image_buffer, format=path.suffix.lower()[1:], dpi=DPI)
    write_atomically(path, image_buffer.getvalue())


def _concatenate_traces(move_traces: Sequence[Trace], durations_s: Sequence[float]) -> Trace:
    """Join `move_traces` into one trace, offsetting each by the preceding `durations_s`."""
    starts_s = np.cumsum([0, *durations_s[:-1]])
    shifted_traces = [
        trace._replace(t_s=trace.t_s + start_s)
        for trace, start_s in zip(move_traces, starts_s, strict=True)
    ]
    return Trace(*np.hstack(shifted_traces))
