"""Evaluate a library on labelled recordings: accuracy, confusion, delay, false switches."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from tactum.commands.reading_options import add_reading_arguments, parse_reading_options
from tactum_host.commands.plotting import add_plot_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum evaluate` to `parser`."""
    add = parser.add_argument
    add("library", type=Path, metavar="LIB", help="written by 'tactum train'")
    add("data", nargs="+", type=Path, metavar="DATA", help="recordings, or directories of them")
    add(
        "--no-reject",
        dest="reject",
        action="store_false",
        help="disable rejection: give every finite sample its most probable gesture",
    )
    add_plot_argument(parser)
    add("--json", action="store_true", help="print the report as JSON")
    add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Replay the recordings, print the evaluation, and save its plot if requested."""
    from tactum.recognition.library import Library
    from tactum_host.datasets import find_recordings, read_each
    from tactum_host.evaluation import compute_metrics, replay_trials
    from tactum_host.evaluation.text import format_confusion_table, format_metrics, format_warnings
    from tactum_host.terminal.progress import open_progress_bar

    library = Library.load(arguments.library)
    with open_progress_bar() as progress:
        paths = find_recordings(arguments.data)
        recordings = read_each(paths, library.channels, progress, parse_reading_options(arguments))
        trials, untrained_labels = replay_trials(library, recordings, arguments.reject)
    evaluation = compute_metrics(trials, library.gestures, untrained_labels)
    if arguments.json:
        print(json.dumps(asdict(evaluation), indent=2))
    else:
        print(
            *format_metrics(evaluation),
            *format_warnings(evaluation),
            "",
            format_confusion_table(evaluation),
            sep="\n",
        )
    if arguments.plot:
        from tactum_host.evaluation.plot import save_evaluation_plot

        save_evaluation_plot(evaluation, trials, library.gestures, arguments.plot)
    return 0
