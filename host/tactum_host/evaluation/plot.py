"""The evaluation figure: the confusion matrix, outlier demonstrations and one timeline."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tactum.recognition.library import UNKNOWN
from tactum.system.files import write_atomically
from tactum_host.evaluation import UNLABELED, Evaluation, Trial, find_run_starts

_CORRECT_COLOR, _WRONG_COLOR, _LABEL_COLOR = "#0072b2", "#d55e00", "#d5dbe2"
_STYLE = {"font.size": 9, "text.parse_math": False, "axes.axisbelow": True, "grid.alpha": 0.3}
_MAX_ANNOTATIONS = 6
_MAX_LINEAR_ODDNESS = 30
_MAX_NAME_LENGTH = 24


def _truncate_name(name: str) -> str:
    """Return `name`, with its start replaced by an ellipsis if it exceeds _MAX_NAME_LENGTH."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"…{name[1 - _MAX_NAME_LENGTH :]}"


def _format_file_name(source: str) -> str:
    """Return the last component of the path `source`, truncated for display."""
    return _truncate_name(Path(source).name)


def _draw_confusion(axes: Axes, evaluation: Evaluation) -> None:
    """Draw the confusion matrix as percentages of each label's samples."""
    counts = np.array([list(row.values()) for row in evaluation.confusion.values()])
    percents = 100 * counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(percents, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for row, column in np.argwhere(percents >= 0.5):
        percent = percents[row, column]
        color = "white" if percent > 55 else "black"
        axes.text(column, row, f"{percent:.0f}", ha="center", va="center", color=color)
    decision_names = list(map(_truncate_name, next(iter(evaluation.confusion.values()))))
    axes.set_xticks(
        range(len(decision_names)), decision_names, rotation=40, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(range(len(counts)), list(map(_truncate_name, evaluation.confusion)))
    axes.set(xlabel="decision", ylabel="label")
    axes.set_title("Share of each label's samples (%)", loc="left")


def _draw_demonstrations(axes: Axes, evaluation: Evaluation) -> None:
    """Plot each demonstration's recall against its oddness, and annotate the worst outliers.

    Oddness is how far its log-likelihood is below that of the gesture's median demonstration, in
    robust standard deviations.
    """
    axes.set_title("Each gesture in each recording", loc="left")
    fits = evaluation.demonstrations
    if not fits:
        axes.text(0.5, 0.5, "It takes three recordings of a gesture to compare.", ha="center")
        axes.set_axis_off()
        return
    colors = [_WRONG_COLOR if fit.is_odd else _CORRECT_COLOR for fit in fits]
    axes.scatter([fit.oddness for fit in fits], [100 * fit.recall for fit in fits], 18, colors)
    for number, fit in enumerate(fits[:_MAX_ANNOTATIONS], start=1):
        if fit.is_odd:
            point = fit.oddness, 100 * fit.recall
            axes.annotate(str(number), point, xytext=(3, 3), textcoords="offset points")
            label = f"{number}  {_truncate_name(fit.gesture)}, {_format_file_name(fit.source)}"
            axes.plot([], [], " ", label=label)
    if fits[0].is_odd:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=0)
    if max(abs(fit.oddness) for fit in fits) > _MAX_LINEAR_ODDNESS:
        axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="oddness (standard deviations)", ylabel="recall (%)", ylim=(-5, 108))
    axes.grid()


def _draw_trial(axes: Axes, trial: Trial, names: Sequence[str]) -> None:
    """Draw the true and recognized classes of `trial` over time, one row per class in `names`."""
    times_s = np.append(trial.times_s, trial.times_s[-1])
    class_indices = sorted({*trial.labels.tolist(), *trial.decisions.tolist()} - {UNLABELED})
    is_wrong = (trial.decisions != trial.labels) & (trial.labels != UNLABELED)
    layers = (
        (trial.labels, 0.8, _LABEL_COLOR, "label"),
        (np.where(is_wrong, UNLABELED, trial.decisions), 0.4, _CORRECT_COLOR, "decision"),
        (np.where(is_wrong, trial.decisions, UNLABELED), 0.4, _WRONG_COLOR, "wrong decision"),
    )
    for layer_classes, height, color, title in layers:
        starts = find_run_starts(layer_classes)
        spans_s = np.column_stack([times_s[starts], np.diff(times_s[np.append(starts, -1)])])
        for lane, class_index in enumerate(class_indices):
            lane_spans_s = spans_s[layer_classes[starts] == class_index].tolist()
            label = None if lane else title
            axes.broken_barh(
                lane_spans_s, (lane - height / 2, height), color=color, label=label, lw=0.3
            )
    axes.set_yticks(
        range(len(class_indices)),
        [_truncate_name(names[class_index]) for class_index in class_indices],
    )
    axes.set(xlabel="time (s)", ylim=(len(class_indices) - 0.5, -0.5))
    axes.set_title(f"The least usual recording: {_format_file_name(trial.source)}", loc="left")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def save_evaluation_plot(
    evaluation: Evaluation, trials: Sequence[Trial], gestures: Sequence[str], path: Path
) -> None:
    """Write the evaluation figure to `path` atomically, in the format of its suffix.

    The timeline shows the trial with the worst outlier demonstration, or the trial with the most
    errors if no demonstrations were compared.
    """
    outlier_source = evaluation.demonstrations[0].source if evaluation.demonstrations else None
    trial = max(
        trials,
        key=lambda candidate: (
            candidate.source == outlier_source,
            (candidate.labels != candidate.decisions).sum(),
        ),
    )
    size_in = max(3.6, 0.3 * len(evaluation.confusion) + 1)
    with matplotlib.style.context(["default", _STYLE]), io.BytesIO() as buffer:
        figure = Figure((size_in + 8, size_in + 2.6), layout="constrained")
        panels = figure.subplot_mosaic(
            "ab\ncc", height_ratios=(size_in, 2.2), width_ratios=(size_in, 4)
        )
        _draw_confusion(panels["a"], evaluation)
        _draw_demonstrations(panels["b"], evaluation)
        _draw_trial(panels["c"], trial, (*gestures, UNKNOWN, *evaluation.untaught_labels))
        figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=120)
        write_atomically(path, buffer.getvalue())
