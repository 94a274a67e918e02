"""Train gestures from labelled recordings, and write a library."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.commands.reading_options import add_reading_arguments, parse_reading_options
from tactum.errors import UserError
from tactum.recording.options import parse_comma_list
from tactum.wire.boards import DEFAULT_BOARD, get_core_spec
from tactum_host.commands.outputs import is_same_path_as_any
from tactum_host.commands.plotting import add_plot_argument
from tactum_host.terminal.tables import format_table

if TYPE_CHECKING:
    from tactum_host.training import TrainingResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum train` to `parser`."""
    add = parser.add_argument
    add("data", nargs="+", type=Path, metavar="DATA", help="recordings, or directories of them")
    add("-o", "--output", required=True, type=Path, metavar="LIB", help="the library to write")
    add(
        "--channels",
        type=parse_comma_list,
        metavar="a,b",
        help="input channels (default: the wrench, else the IMU, else every channel)",
    )
    add(
        "--guide",
        type=parse_comma_list,
        default=[],
        metavar="a,b",
        help="outputs of guidance: channels (vx) or their rates of change (x_rate)",
    )
    add(
        "--method",
        choices=("auto", "gmm", "hmm"),
        default="auto",
        help="auto (default) chooses features, mixtures and filter by cross-validation; gmm is "
        "one mixture per gesture and no filter; hmm is a continuous hidden Markov model",
    )
    add("--gaussians", type=int, metavar="N", help="per gesture (default: the best of 1 to 8)")
    add(
        "--background",
        type=parse_comma_list,
        default=[],
        metavar="a,b",
        help="labels to learn and then report as unknown, as 'background' always is",
    )
    add("--board", default=DEFAULT_BOARD, metavar="NAME", help="the board the library must fit")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same library")
    add("--jobs", type=int, default=-1, metavar="N", help="cores to search with (default: all)")
    add_plot_argument(parser)
    add("--json", action="store_true", help="print the report as JSON")
    add_reading_arguments(parser)


def _format_json_report(training: "TrainingResult", path: Path) -> str:
    """Return the training report as JSON. `path` is the library file."""
    library = training.library
    report = {
        "library": str(path),
        "method": training.method,
        "channels": library.channels,
        "units": library.units,
        "outputs": library.outputs,
        "output_units": library.output_units,
        "rate_hz": library.rate_hz,
        "gaussians": training.gaussians,
        "states": len(library.states),
        "recipe": asdict(training.recipe),
        "smoothing": asdict(training.smoothing),
        "rest": library.zeroing and asdict(library.zeroing),
        "background": library.background,
        "size_scores": training.size_scores,
        "gestures": [asdict(fit) for fit in training.fits],
        "held_out": asdict(training.held_out),
        "notes": training.notes,
    }
    return json.dumps(report, indent=2)


def _format_settings(training: "TrainingResult") -> Iterator[str]:
    """Yield the report's lines on features, states, rest, zeroing and background gestures."""
    library = training.library
    features = "compressed readings" if library.features.knees else "readings"
    if time_constants_s := library.features.time_constants_s:
        durations = " and ".join(f"{time_s:.3g} s" for time_s in time_constants_s)
        features += f", with their averages and deviations over {durations}"
    yield f"Features        {features}"
    has_filter = training.smoothing.switch_scale is not None
    yield f"States          {len(library.states)}, {'filtered' if has_filter else 'with no memory'}"
    if zeroing := library.zeroing:
        resting_gestures = [name for name in zeroing.gestures if name not in library.background]
        yield f"At rest         {' or '.join(resting_gestures) or 'unknown'}"
        limits = zip(library.channels, zeroing.limits, strict=True)
        offsets = ", ".join(f"{name} {limit:.2g}" for name, limit in limits if limit)
        yield f"Zeroing         {f'offsets up to {offsets}' if zeroing.zeroes else 'none'}"
    if library.background:
        yield f"Background      {', '.join(library.background)}"


def _format_text_report(training: "TrainingResult", path: Path) -> str:
    """Return the training report as text. `path` is the library file."""
    from tactum_host.evaluation.text import format_warnings

    library = training.library
    header = ("gesture", "samples", "Gaussians", "GGDS", "nearest rival", "margin (nats/sample)")
    rows = [
        (
            fit.gesture,
            fit.samples,
            fit.gaussians,
            None if fit.ggds_nats is None else f"{fit.ggds_nats:.3g}",
            fit.nearest_rival,
            None if fit.margin_nats is None else f"{fit.margin_nats:.1f}",
        )
        for fit in training.fits
    ]
    outputs_text = f", guiding {', '.join(library.outputs)}" if library.outputs else ""
    lines = [
        format_table([header, *rows]),
        "",
        *_format_settings(training),
        f"Accuracy        {training.held_out.accuracy:.1%} in cross-validation",
        *format_warnings(training.held_out),
        "",
        f"Wrote {path}: method {training.method}, from {', '.join(library.channels)} at "
        f"{library.rate_hz:.4g} Hz{outputs_text}.",
    ]
    return "\n".join(lines)


def run(arguments: argparse.Namespace) -> int:
    """Train and save a library, print the report, and save its plot if requested."""
    from tactum_host.datasets import find_recordings
    from tactum_host.terminal.progress import open_progress_bar
    from tactum_host.training import train_files

    get_core_spec(arguments.board)  # Reject an unknown board before reading and training.
    paths, library_path = find_recordings(arguments.data), arguments.output
    if library_path.suffix.lower() == ".csv" or is_same_path_as_any(library_path, *paths):
        raise UserError(
            f"{library_path}: this names a recording, which the library would overwrite.",
            hint="Choose an --output such as gestures.tactum.",
        )
    with open_progress_bar() as progress:
        training = train_files(
            paths,
            channels=arguments.channels,
            guide=arguments.guide,
            method=arguments.method,
            gaussians=arguments.gaussians,
            board=arguments.board,
            background=arguments.background,
            seed=arguments.seed,
            jobs=arguments.jobs,
            progress=progress,
            reading=parse_reading_options(arguments),
        )
    training.library.save(library_path)
    for note in training.notes:
        print(note, file=sys.stderr)
    if len(training.fits) == 1:
        print(
            f"Only one gesture, {training.fits[0].gesture!r}, was trained. To train more, add a "
            "'label' column or give each gesture a directory.",
            file=sys.stderr,
        )
    format_report = _format_json_report if arguments.json else _format_text_report
    print(format_report(training, library_path))
    if arguments.plot:
        from tactum_host.evaluation.plot import save_evaluation_plot

        gestures = training.library.gestures
        save_evaluation_plot(training.held_out, training.trials, gestures, arguments.plot)
    return 0
