"""Run training, recognition, guidance and motion end to end, in simulation.

Needs no hardware. Writes a report, and example recordings, a library and a rig file.
"""

import argparse
import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum demo` to `parser`."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("tactum-demo"),
        metavar="DIR",
        help="the output directory (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def _format_next_steps(output_directory: Path) -> str:
    """Return text that lists the files in `output_directory` and suggests commands to run next."""
    from tactum_sim import demo
    from tactum_sim.scenes import peg_training, peg_trial

    descriptions = {
        demo.REPORT_FILE: "open this in a browser",
        f"{demo.RECORDINGS_DIRECTORY}/": f"{peg_training.DEMONSTRATION_COUNT} labelled "
        "demonstrations",
        demo.LIBRARY_FILE: "the gestures learned from them",
        demo.UNGUIDED_FILE: "the novice's trial with no guidance, kept out of training",
        demo.GUIDED_FILE: "the same trial, guided",
        demo.RIG_FILE: "the rig: sensor, axes and what each gesture does",
        demo.LOG_FILE: "the run's log, for Foxglove or PlotJuggler",
    }
    commands = [
        f"cd {shlex.quote(str(output_directory))}",
        f"tactum evaluate {demo.LIBRARY_FILE} {demo.GUIDED_FILE}",
        f"tactum run {demo.RIG_FILE} --backend sim --log mine.mcap",
        "tactum report mine.mcap",
        f"tactum train {demo.RECORDINGS_DIRECTORY} -o mine.tactum --method {peg_training.METHOD} "
        f"--gaussians {peg_training.GAUSSIAN_COUNT} --guide {','.join(peg_trial.HANDLE_CHANNELS)}",
    ]
    return "\n".join(
        [
            f"In {output_directory}:",
            *(f"  {name:<13}{description}" for name, description in descriptions.items()),
            "\nTry next:",
            *(f"  {command}" for command in commands),
        ]
    )


def run(arguments: argparse.Namespace) -> int:
    """Run the demo, print its results as text or JSON, and return 0."""
    os.environ["MUJOCO_GL"] = "disable"  # nothing is rendered, so skip MuJoCo's OpenGL detection
    from tactum_sim.demo import REPORT_FILE, run_demo

    summary, outcomes = run_demo(arguments.out)
    if arguments.json:
        outcomes_json = {title: asdict(outcome) for title, outcome in outcomes.items()}
        report = {"report": str(arguments.out / REPORT_FILE), **outcomes_json, **summary.to_json()}
        print(json.dumps(report, indent=2))
    else:
        outcome_lines = "".join(
            f"{key.capitalize():<10}{trial_outcome.to_text()}\n"
            for key, trial_outcome in outcomes.items()
        )
        print(f"\n{summary.to_text()}\n\n{outcome_lines}\n{_format_next_steps(arguments.out)}")
    return 0
