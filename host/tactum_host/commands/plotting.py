"""The --plot option that several commands share."""

import argparse
from pathlib import Path


def parse_plot_path(text: str) -> Path:
    """Convert an argument to a path, raising `ArgumentTypeError` unless it is PNG, SVG or PDF."""
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"the file must end in .png, .svg or .pdf, got {text}")
    return Path(text)


def add_plot_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--plot` option of `tactum train` and `tactum evaluate` to `parser`."""
    parser.add_argument(
        "--plot",
        type=parse_plot_path,
        metavar="FILE",
        help="plot the confusion matrix and the outlier demonstrations (.png, .svg or .pdf)",
    )
