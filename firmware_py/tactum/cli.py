"""The `tactum` command line: argument parsing, dispatch and exit codes.

A command is a module registered in the `tactum.commands` entry-point group. The first line of its
docstring is its summary. It defines `add_arguments(parser)` and `run(arguments) -> int`, and
imports slow dependencies inside `run`, so that --help is fast.
"""

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from tactum.errors import RigError, UserError
from tactum.plugins import list_plugin_names, load_plugin

EXIT_RIG_ERROR = 1
EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class _ArgumentParser(argparse.ArgumentParser):
    """Argument parser that raises a `UserError` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        """Raise `message` as a `UserError` whose hint points to --help."""
        raise UserError(f"{message}.", hint=f"See '{self.prog} --help'.")


def build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser for the non-empty argument list `argv`.

    Only the command that `argv[0]` names is imported, or all commands if `argv[0]` is an option.
    """
    parser = _ArgumentParser(
        prog="tactum", description="Teach a rig gestures, recognise them, and move its motors."
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    command_names = argv[:1]
    if argv[0].startswith("-"):
        parser.add_argument("--version", action="version", version=f"tactum {version('tactum')}")
        command_names = list_plugin_names("commands")
    for name in command_names:
        command = load_plugin("commands", name)
        subparser = subparsers.add_parser(
            name, help=command.__doc__.splitlines()[0], description=command.__doc__
        )
        if sys.version_info < (3, 14):
            # Older versions parse -1,2 and -1e3 as options, and have no public setting for that.
            # This pattern is the default from 3.14.
            subparser._negative_number_matcher = re.compile(r"-\.?\d")
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def run_as_process() -> NoReturn:
    """Run `main` with garbage collection tuned for a short process, and exit with its code.

    Importing numba allocates many objects and no garbage, so collection at the default threshold
    takes a quarter of the run time.
    """
    gc.set_threshold(50_000)
    exit_code = main()
    gc.freeze()  # Skips the final collection at exit, which would traverse every object.
    sys.exit(exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`), and return its exit code.

    A `UserError` or `RigError` is printed to standard error as one message.
    """
    raw_arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The encoding of Tactum's files, in any locale.
    try:
        arguments = build_parser(raw_arguments).parse_args(raw_arguments)
        exit_code: int = arguments.run(arguments)
        sys.stdout.flush()
    except (UserError, RigError) as error:
        print(f"tactum: {error}", file=sys.stderr)
        return EXIT_USER_ERROR if isinstance(error, UserError) else EXIT_RIG_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader exited, as `head` does. Prevent a second error from the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    return exit_code
