"""Generate an HTML report from a run's log.

The report is one self-contained file that opens in any browser without a network.
"""

import argparse
import json
from pathlib import Path

from tactum.errors import UserError
from tactum_host.commands.outputs import is_same_path_as_any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum report` to `parser`."""
    parser.add_argument("log", metavar="LOG", type=Path, help="log from 'tactum run --log'")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="output file (default: LOG with .html)"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Write the report, print its summary, and return the exit status."""
    from tactum.runlog import read_run_log
    from tactum_host.report import write_report
    from tactum_host.terminal.progress import open_progress_bar

    with open_progress_bar() as progress:
        log = read_run_log(
            arguments.log, lambda fraction: progress("Reading", round(100 * fraction), 100)
        )
    report_path: Path = arguments.output or arguments.log.with_suffix(".html")
    if is_same_path_as_any(report_path, arguments.log):
        raise UserError(
            f"{report_path}: the report would replace its own log.",
            hint="Name another file with -o.",
        )
    summary = write_report(log, report_path)
    if arguments.json:
        print(json.dumps({"report": str(report_path), **summary.to_json()}, indent=2))
    else:
        print(f"{summary.to_text()}\nWrote {report_path}")
    return 0
