"""A plot of a recording with its proposed labels."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from tactum.recording import Recording
from tactum.recording.label_file import LabelSpan
from tactum_host.report.decimate import select_peak_indices

_DECIMATION_BINS = 1000
_MAX_PANELS = 6
_MAX_LANES = 20
_MAX_NAME_LENGTH = 24


def draw_spans(recording: Recording, spans: Sequence[LabelSpan], source: str) -> bytes:
    """Return a PNG of the labelled time `spans` above plots of the channels of `recording`.

    Each label has one timeline row, and each plot has three channels. `source` states the origin of
    the labels, for the title.
    """
    labels = list(dict.fromkeys(span.label for span in spans if span.label))[:_MAX_LANES]
    first_columns = range(0, len(recording.channels), 3)[:_MAX_PANELS]
    heights_in = [0.3 + 0.25 * len(labels), *[1.7] * len(first_columns)]
    # Do not parse dollar signs in the user's names as mathtext.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(11, 0.8 + sum(heights_in)), layout="constrained")
        lanes, *panels = figure.subplots(len(heights_in), sharex=True, height_ratios=heights_in)
        for row, label in enumerate(labels):
            bars = [
                (start_s, end_s - start_s)
                for start_s, end_s, span_label in spans
                if span_label == label
            ]
            lanes.broken_barh(bars, (row - 0.35, 0.7), color=f"C{row}")
            for panel in panels:
                transform = panel.get_xaxis_transform()
                panel.broken_barh(
                    bars, (0, 1), transform=transform, color=f"C{row}", alpha=0.12, lw=0
                )
        lanes.set_yticks(range(len(labels)), [label[:_MAX_NAME_LENGTH] for label in labels])
        lanes.invert_yaxis()
        for panel in lanes, *panels:
            panel.margins(x=0)
        lanes.set_title(f"{Path(recording.source).name}: {source}", loc="left")
        for panel, first_column in zip(panels, first_columns, strict=True):
            for column in range(len(recording.channels))[first_column : first_column + 3]:
                name, unit = recording.channels[column][:_MAX_NAME_LENGTH], recording.units[column]
                indices = select_peak_indices(recording.samples[:, column], _DECIMATION_BINS)
                panel.plot(
                    recording.times_s[indices],
                    recording.samples[indices, column],
                    linewidth=0.9,
                    # The leading space stops matplotlib from hiding a label such as "_x".
                    label=f" {name} [{unit}]" if unit else f" {name}",
                )
            panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        panels[-1].set_xlabel("time (s)")
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
