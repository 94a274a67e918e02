"""Check the link, the board, the sensor and this computer, and suggest a fix for each problem.

It moves nothing unless --directions is given, and it does not disturb a running rig.
"""

import argparse
import json
import sys

from tactum.backend_names import SIM_BACKEND
from tactum.commands.diagnostic_options import add_diagnostic_arguments, resolve_rig_and_backend
from tactum.errors import RigError, UserError

MAX_EFFORT = 0.4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --directions, --effort and the diagnostic options to `parser`."""
    add_diagnostic_arguments(parser)
    parser.add_argument(
        "--directions",
        action="store_true",
        help="also move each motor briefly, after confirmation, and check the sensor's axes",
    )
    parser.add_argument(
        "--effort",
        type=float,
        default=0.15,
        help="servo effort for --directions (default: %(default)g)",
    )


def run(arguments: argparse.Namespace) -> int:
    """Run the checks and print their results. Raise `RigError` if any check failed."""
    from tactum.diagnostics.doctor import Doctor

    if not 0 < arguments.effort <= MAX_EFFORT:
        raise UserError(
            f"--effort must be above 0 and at most {MAX_EFFORT}, got {arguments.effort:g}."
        )
    if arguments.directions and not arguments.rig:
        raise UserError("--directions needs the rig's axes.", hint="Name the rig file.")
    rig, backend = resolve_rig_and_backend(arguments)
    if backend == SIM_BACKEND:
        print("This checks the simulator. For a board, add --backend spi.", file=sys.stderr)
    prompt = _prompt_operator if arguments.directions else None
    doctor = Doctor(rig, backend, arguments.socket, arguments.duration_s, prompt, arguments.effort)
    results = []
    for result in doctor.run_checks():
        results.append(result)
        if not arguments.json:
            hint_line = f"\n{'':22}{result.remedy}" if result.remedy else ""
            print(f"{result.verdict:<8} {result.check:<12} {result.detail}{hint_line}", flush=True)
    failed_checks = [result.check for result in results if result.verdict == "failed"]
    if arguments.json:
        checks = [result._asdict() for result in results]
        print(json.dumps({"ok": not failed_checks, "backend": backend, "checks": checks}, indent=2))
    if failed_checks:
        raise RigError(
            f"failed: {', '.join(failed_checks)}.", hint="Each has its remedy in the report."
        )
    return 0


def _prompt_operator(question: str) -> str:
    """Print `question` to stderr, and return the answer in lower case, with "yes" as "y"."""
    print(question, end=" ", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline(100)):
        raise UserError(
            "--directions is interactive, and standard input has ended.",
            hint="Run it in a terminal.",
        )
    return line.strip().lower().removesuffix("es")
