"""Draw a run as a vertical stack of panels with a common time axis."""

import io
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from tactum.errors import UserError
from tactum.runlog import RunLog
from tactum.runlog.format import FAULT_EVENT
from tactum.system.files import write_atomically
from tactum_host.report.charts import (
    Chart,
    build_confidence_charts,
    build_guidance_charts,
    build_position_charts,
    build_sensor_charts,
    build_servo_charts,
)
from tactum_host.report.decimate import merge_spans, select_peak_indices
from tactum_host.report.intervals import DecisionInterval, find_intervals, list_gesture_names
from tactum_host.report.summary import compute_time_span_s

# Okabe and Ito's palette, which is distinguishable with every common color vision deficiency.
_LINE_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#222222")
_BLUE, _ERROR_COLOR = "#0072b2", "#d55e00"
_TEXT_COLOR, _LABEL_COLOR, _EDGE_COLOR, _GRID_COLOR = "#1b2530", "#5b6773", "#d5dbe2", "#edf0f3"
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # dollar signs in a user's names are literal
    "text.color": _TEXT_COLOR,
    "svg.fonttype": "none",
    "svg.hashsalt": "tactum",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": _EDGE_COLOR,
    "axes.labelcolor": _LABEL_COLOR,
    "axes.formatter.useoffset": False,
    "grid.color": _GRID_COLOR,
    "xtick.color": _EDGE_COLOR,
    "xtick.labelcolor": _LABEL_COLOR,
    "ytick.left": False,
    "ytick.labelcolor": _LABEL_COLOR,
}
_BINS_PER_INCH = 48
_NARROW_WIDTH_IN = 6.0  # below this width, the legend is drawn below the title
_MAX_LANES = 40
_MAX_BOUNDARIES = 24
_MAX_NAME_LENGTH = 32
# Matplotlib writes coordinates with six decimals. Keeping one halves the report's size.
_PATH_POINT = re.compile(rb"\n([ML]) (\d+\.\d)\d* (\d+\.\d)\d* ")


@dataclass(frozen=True)
class _GestureLanes:
    """A timeline panel with one row per gesture, showing when it was true and recognized."""

    names: list[str]
    intervals: list[DecisionInterval]


_Panel = Chart | _GestureLanes


def draw_svgs(log: RunLog, widths_in: Sequence[float]) -> list[bytes]:
    """Return one SVG of all panels per width in inches, or [] if the log has nothing to draw."""
    panels: list[_Panel] = [
        *build_sensor_charts(log),
        *_build_gesture_lanes(log),
        *build_confidence_charts(log),
        *build_guidance_charts(log),
        *build_position_charts(log),
        *build_servo_charts(log),
    ]
    svgs = []
    for width_in in widths_in if panels else ():
        with _use_report_style(), io.BytesIO() as svg:
            figure = _draw_figure(log, panels, width_in, chart_height_in=1.25)
            figure.savefig(svg, format="svg", metadata={"Date": None})
            svgs.append(_PATH_POINT.sub(rb"\1\2 \3", svg.getvalue()))
    return svgs


def save_figure_png(log: RunLog, path: Path | str) -> None:
    """Save the sensor, gesture and position panels to `path` as a 256-color PNG.

    Raises `UserError` if the log has nothing to draw.
    """
    panels: list[_Panel] = [
        *build_sensor_charts(log),
        *_build_gesture_lanes(log),
        *build_position_charts(log),
    ]
    if not panels:
        raise UserError(
            f"{path}: the log has nothing to draw.",
            hint="Log a run that has sensor samples or axis readings.",
        )
    with _use_report_style(), io.BytesIO() as full_color_png, io.BytesIO() as palette_png:
        figure = _draw_figure(log, panels, width_in=9.0, chart_height_in=0.95)
        figure.savefig(full_color_png, dpi=150)
        image = Image.open(full_color_png).convert("RGB")
        image.quantize(256, Image.Quantize.MEDIANCUT).save(palette_png, "PNG", optimize=True)
        write_atomically(Path(path), palette_png.getvalue())


@contextmanager
def _use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib style, and suppress warnings about missing glyphs."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        yield


def _build_gesture_lanes(log: RunLog) -> list[_GestureLanes]:
    """Return a list of the gesture timeline panel, which is empty if the log has no decisions."""
    intervals = find_intervals(log) if log.header.gestures else []
    if not intervals:
        return []
    return [_GestureLanes(list_gesture_names(log, intervals)[:_MAX_LANES], intervals)]


def _draw_figure(
    log: RunLog, panels: Sequence[_Panel], width_in: float, chart_height_in: float
) -> Figure:
    """Draw `panels` from top to bottom, with vertical lines at faults and label changes."""
    is_narrow = width_in < _NARROW_WIDTH_IN
    heights_in = [_compute_panel_height_in(panel, chart_height_in) for panel in panels]
    heading_in, ticks_in, footer_in = (0.5 if is_narrow else 0.32), 0.27, 0.2
    left_in, right_in = 0.55, 0.12
    total_in = sum(heights_in) + len(panels) * (heading_in + ticks_in) + footer_in
    figure = Figure(figsize=(width_in, total_in))
    plot_width_in = width_in - left_in - right_in
    start_s, end_s = compute_time_span_s(log)
    start_s = 0.0 if 0 < start_s < end_s / 20 else start_s
    end_s = end_s if end_s > start_s else start_s + 1
    bins = round(_BINS_PER_INCH * plot_width_in)
    resolution_s = (end_s - start_s) / bins
    faults = ((event.t_s, event.t_s) for event in log.events if event.kind == FAULT_EVENT)
    faults_s = [start for start, _ in merge_spans(faults, 4 * resolution_s)]
    boundaries_s = _find_label_changes_s(panels)

    top_in = total_in
    for panel, height_in in zip(panels, heights_in, strict=True):
        bottom_in = top_in - heading_in - height_in
        top_in = bottom_in - ticks_in
        axes = figure.add_axes(
            (
                left_in / width_in,
                bottom_in / total_in,
                plot_width_in / width_in,
                height_in / total_in,
            )
        )
        if isinstance(panel, _GestureLanes):
            title, legend = "Gesture", _draw_lanes(axes, panel, resolution_s)
        else:
            title, legend = panel.title, _draw_chart(axes, panel, bins)
        _draw_heading(axes, title, legend, is_narrow)
        xaxis_transform = axes.get_xaxis_transform()
        axes.vlines(
            boundaries_s,
            0,
            1,
            transform=xaxis_transform,
            colors=_EDGE_COLOR,
            linewidth=0.8,
            zorder=0.6,
        )
        axes.vlines(
            faults_s,
            0,
            1,
            transform=xaxis_transform,
            colors=_TEXT_COLOR,
            linestyles="--",
            clip_on=False,
        )
        axes.set_xlim(start_s, end_s)
        axes.xaxis.set_major_locator(MaxNLocator(5 if is_narrow else 10, steps=[1, 2, 5, 10]))
    label_parts = [
        "Time [s]",
        *["simulated"] * log.header.simulated,
        *["dashed: fault"] * bool(faults_s),
    ]
    axes.set_xlabel("  ·  ".join(label_parts))
    return figure


def _compute_panel_height_in(panel: _Panel, chart_height_in: float) -> float:
    """Return the height of `panel` in inches. A chart without named lines is shorter."""
    if isinstance(panel, _GestureLanes):
        return 0.33 * len(panel.names)
    return chart_height_in * (1.0 if any(panel.names) else 0.45)


def _find_label_changes_s(panels: Sequence[_Panel]) -> list[float]:
    """Return the times at which the true gesture changes, or [] if over `_MAX_BOUNDARIES`."""
    intervals = next((panel.intervals for panel in panels if isinstance(panel, _GestureLanes)), [])
    pairs = pairwise(intervals)
    times_s = [current.start_s for previous, current in pairs if previous.label != current.label]
    return times_s if len(times_s) <= _MAX_BOUNDARIES else []


def _draw_chart(axes: Axes, chart: Chart, bins: int) -> list[tuple[Artist, str]]:
    """Plot the lines of `chart`, decimated to `bins`, and return (handle, label) legend items."""
    legend: list[tuple[Artist, str]] = []
    for column, (name, color) in enumerate(zip(chart.names, _LINE_COLORS, strict=False)):
        for lines, width, alpha in (chart.references, 5.0, 0.25), (chart.lines, 1.1, 1.0):
            if lines is not None:
                indices = select_peak_indices(lines[:, column], bins)
                axes.plot(
                    chart.t_s[indices], lines[indices, column], c=color, lw=width, alpha=alpha
                )
        if name:
            legend.append((Line2D([], [], color=color, linewidth=2), name))
    if chart.references is not None:
        handle = Line2D([], [], color=_LABEL_COLOR, linewidth=5, alpha=0.3, solid_capstyle="butt")
        legend.append((handle, "set-point"))
    axes.yaxis.set_major_locator(MaxNLocator(5 if legend else 2, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    return legend


def _draw_lanes(axes: Axes, lanes: _GestureLanes, resolution_s: float) -> list[tuple[Artist, str]]:
    """Plot the true, recognized and mistaken gesture intervals on a timeline of horizontal bars.

    Intervals are widened to at least `resolution_s`. Returns the (handle, label) legend items.
    """
    styles = {"true": (_EDGE_COLOR, 11), "recognised": (_BLUE, 5), "mistaken": (_ERROR_COLOR, 8)}
    spans = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
    for interval in lanes.intervals:
        span = interval.start_s, interval.end_s
        spans["true", interval.label].append(span)
        kind = "mistaken" if interval.is_misclassified else "recognised"
        spans[kind, interval.gesture].append(span)
    legend: dict[str, Artist] = {}
    for kind, (color, thickness_pt) in styles.items():
        for row, name in enumerate(lanes.names):
            if merged := merge_spans(spans[kind, name], resolution_s):
                # One line with NaN breaks gives a much smaller SVG than one bar per span.
                t_s = [edge_s for span in merged for edge_s in (*span, math.nan)]
                axes.plot(t_s, [row] * len(t_s), c=color, lw=thickness_pt, solid_capstyle="butt")
                legend[kind] = Patch(color=color)
    for row, name in enumerate(lanes.names):
        axes.text(
            0, row - 0.33, _sanitize_label(name), transform=axes.get_yaxis_transform(), size=8.5
        )
        axes.axhline(row, color=_GRID_COLOR, linewidth=0.8, zorder=0)
    axes.set(ylim=(len(lanes.names) - 0.6, -0.7), yticks=[])
    return [(handle, kind) for kind, handle in legend.items()]


def _draw_heading(
    axes: Axes, title: str, legend: list[tuple[Artist, str]], is_narrow: bool
) -> None:
    """Draw `title` and `legend` above the panel, on separate lines if `is_narrow`."""
    pad = 20 if is_narrow and legend else 6
    axes.set_title(_sanitize_label(title, 48), loc="left", size=10, weight="bold", pad=pad, y=1)
    if legend:
        max_label_length = max(6, (36 if is_narrow else 64) // len(legend))
        axes.legend(
            [handle for handle, _ in legend],
            [_sanitize_label(name, max_label_length) for _, name in legend],
            loc="lower left" if is_narrow else "lower right",
            bbox_to_anchor=(0 if is_narrow else 1, 1),
            ncols=len(legend),
            frameon=False,
            borderpad=0,
            borderaxespad=0.4,
            handlelength=1.1,
            handletextpad=0.5,
            columnspacing=1.0,
        )


def _sanitize_label(text: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Truncate `text` to `max_length` with an ellipsis, and blank non-printable characters."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
