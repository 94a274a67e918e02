"""Propose labels for a recording, as a start,end,label file and a plot.

The labels are model-labelled: check the plot, then correct the names and times. Every command reads
the label file automatically if it is next to the recording and has its default name.
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.commands.reading_options import add_reading_arguments, parse_reading_options
from tactum.errors import UserError
from tactum.recording.options import parse_comma_list
from tactum.system.files import write_files_atomically
from tactum_host.commands.outputs import is_same_path_as_any
from tactum_host.terminal.tables import format_table

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tactum.recording import Recording

LABEL_SOURCE = "model-labelled"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum label` to `parser`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a recording; any labels it has are ignored")
    add("-o", "--output", type=Path, metavar="CSV", help="default: FILE with .labels.csv")
    add("--channels", type=parse_comma_list, metavar="a,b", help="default: as for 'tactum train'")
    add(
        "--names", type=parse_comma_list, metavar="a,b", help="the gestures, in order of appearance"
    )
    add("--pieces", type=int, metavar="N", help="number of segments (default: from the data)")
    add("--shortest", type=float, default=0.5, metavar="S", help="minimum segment length, seconds")
    add("--library", type=Path, metavar="LIB", help="label with this library's decisions instead")
    add("--force", action="store_true", help="replace an existing label file")
    add("--json", action="store_true", help="print the report as JSON")
    add_reading_arguments(parser, labels=False)


def _label_with_library(arguments: argparse.Namespace) -> tuple["Recording", "NDArray[np.str_]"]:
    """Return the recording and the decision of `--library` for each sample ("" for unknown)."""
    import numpy as np

    from tactum import Library, Recognizer
    from tactum.recording import read_recording

    if arguments.channels or arguments.names or arguments.pieces is not None:
        raise UserError(
            "--library cannot be combined with --channels, --names or --pieces.",
            hint="Omit those options: a library has its own channels and gesture names.",
        )
    library, options = Library.load(arguments.library), parse_reading_options(arguments)
    recording = read_recording(arguments.file, library.channels, labels=False, options=options)
    gesture_indices = Recognizer(library).replay_at_once(recording).gestures
    return recording, np.array([*library.gestures, ""])[gesture_indices]


def _label_by_segmentation(arguments: argparse.Namespace) -> tuple["Recording", "NDArray[np.str_]"]:
    """Return the recording and each sample's label from change-point segmentation."""
    from tactum.recording import read_channel_names, read_recording
    from tactum.recording.text import parse_labels
    from tactum_host.labelling.segmentation import segment_gestures
    from tactum_host.training.columns import select_columns

    path, names, options = arguments.file, arguments.names or [], parse_reading_options(arguments)
    if not (channels := arguments.channels):
        channels = select_columns(read_channel_names(path, options), None, (), str(path)).inputs
    recording = read_recording(path, channels, labels=False, options=options)
    if arguments.pieces is not None and len(names) > arguments.pieces > 0:
        raise UserError(
            f"--names has {len(names)} names, more than --pieces = {arguments.pieces}.",
            hint="Give fewer names, or raise --pieces.",
        )
    gesture_indices = segment_gestures(
        recording, arguments.shortest, arguments.pieces, len(names) or None
    )
    names = names or [f"gesture_{index + 1}" for index in range(gesture_indices.max() + 1)]
    labels = parse_labels(names, range(1, len(names) + 1), "--names, name")
    return recording, labels[gesture_indices]


def run(arguments: argparse.Namespace) -> int:
    """Write the proposed label file and its plot, and print the labelled spans."""
    from tactum.recording.label_file import extract_spans, format_spans, get_label_file_path
    from tactum_host.labelling.plot import draw_spans

    propose_labels = _label_with_library if arguments.library else _label_by_segmentation
    recording, labels = propose_labels(arguments)
    labels_path: Path = arguments.output or get_label_file_path(arguments.file)
    if is_same_path_as_any(labels_path, arguments.file) or labels_path.suffix.lower() != ".csv":
        raise UserError(
            f"{labels_path}: the label file must end in .csv and differ from the recording.",
            hint="Choose another --output.",
        )
    if labels_path.exists() and not arguments.force:
        raise UserError(
            f"{labels_path}: the file exists, and may hold corrections.",
            hint="Give --force to replace it.",
        )
    if not (spans := extract_spans(recording.times_s, labels)):
        raise UserError(
            f"{arguments.file}: the library classifies every sample as unknown.",
            hint="Omit --library.",
        )
    plot_path = labels_path.with_suffix(".png")
    png = draw_spans(recording, spans, LABEL_SOURCE)
    write_files_atomically({plot_path: png, labels_path: format_spans(spans, LABEL_SOURCE)})
    if arguments.json:
        span_records = [span._asdict() for span in spans]
        report = {
            "labels": str(labels_path),
            "plot": str(plot_path),
            "source": LABEL_SOURCE,
            "spans": span_records,
        }
        print(json.dumps(report, indent=2))
    else:
        rows = [(label, f"{start_s:.3f}", f"{end_s:.3f}") for start_s, end_s, label in spans]
        print(format_table([("label", "start (s)", "end (s)"), *rows]))
        print(
            f"\nWrote {labels_path} and {plot_path}. These are {LABEL_SOURCE}: "
            "check them before training."
        )
    return 0
