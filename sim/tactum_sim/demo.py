"""The end-to-end demo: training and guided insertion with a simulated operator, core and motors."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tactum.backend_names import SIM_BACKEND
from tactum.errors import RigError
from tactum.recording import Recording, read_recording, write_recording
from tactum.runlog import read_run_log
from tactum.runtime.run import run_rig
from tactum.system.files import write_atomically
from tactum_host.report import LogSummary, ReportFigure, write_report
from tactum_host.terminal.progress import Progress, open_progress_bar
from tactum_sim.demo_animation import render_animation
from tactum_sim.demo_output import prepare_output_directory, write_output_files
from tactum_sim.scenes.peg_training import (
    DEMONSTRATION_COUNT,
    FIRST_TEST_SEED,
    iter_successful_demonstrations,
    train_peg_library,
)
from tactum_sim.scenes.peg_trial import TrialOutcome, simulate_novice_trial

RECORDINGS_DIRECTORY = "recordings"
UNGUIDED_FILE = "unseen.csv"
GUIDED_FILE = "guided.csv"
LIBRARY_FILE = "peg.tactum"
RIG_FILE = "rig.toml"
LOG_FILE = "run.mcap"
REPORT_FILE = "report.html"
RIG_TEMPLATE = files("tactum_sim") / "demo_rig.toml"

_DEMONSTRATION_FILES = [
    f"{RECORDINGS_DIRECTORY}/trial_{number:02}.csv" for number in range(1, DEMONSTRATION_COUNT + 1)
]
_OUTPUT_FILES = (
    *_DEMONSTRATION_FILES,
    UNGUIDED_FILE,
    GUIDED_FILE,
    LIBRARY_FILE,
    RIG_FILE,
    LOG_FILE,
    REPORT_FILE,
)
_INTRODUCTION = (
    f"A scripted expert put a peg into a tight hole {DEMONSTRATION_COUNT} times in a physics "
    "simulation, and Tactum learned the gestures from the forces at the wrist. Then a scripted "
    "novice, who is slow, shaky and wrong about where the hole is, tried a new hole twice: alone, "
    "and guided through the FPGA gateware. The core scores each sample, the recognised gesture "
    "gives a velocity, and three servo motors add it to the novice's hand. This is the first of "
    "the benchmark's pairs, and was not picked for its result. The charts are of the guided trial."
)


class DemoResult(NamedTuple):
    """The summary of the guided run's log, and the "unguided" and "guided" trials' outcomes."""

    summary: LogSummary
    outcomes: dict[str, TrialOutcome]


def run_demo(output_directory: Path) -> DemoResult:
    """Run the peg-in-hole demo: train on simulated demonstrations, guide a novice and report.

    The files are written to `output_directory` once every stage has completed.

    Raises:
        UserError: The directory is not writable, or a file that the user made or edited would be
            replaced.
        RigError: The simulated rig failed. The files are written first.
    """
    prepare_output_directory(output_directory, _OUTPUT_FILES)
    with TemporaryDirectory(prefix="tactum-demo-") as temporary_directory:
        result, failures = _generate_files(Path(temporary_directory))
        write_output_files(
            output_directory,
            {name: Path(temporary_directory, name).read_bytes() for name in _OUTPUT_FILES},
        )
    if failures:
        raise RigError(
            f"the simulated rig failed: {failures[0]}",
            hint=f"See {output_directory / REPORT_FILE} for details.",
        )
    return result


def _generate_files(directory: Path) -> tuple[DemoResult, list[str]]:
    """Write the demo's files to `directory`; return its result and the rig's failure messages.

    The four stages simulate an expert's peg insertions, train a gesture library on them, simulate a
    novice without and with guidance, and write a report.
    """
    heading = f"Simulating {DEMONSTRATION_COUNT} demonstrations by an expert"
    with _report_stage(1, heading) as progress:
        demonstrations: list[Recording] = []
        for name, demonstration in zip(
            _DEMONSTRATION_FILES, iter_successful_demonstrations(), strict=False
        ):
            progress("Trials", len(demonstrations), DEMONSTRATION_COUNT)
            write_recording(directory / name, demonstration)
            demonstrations.append(demonstration)

    with _report_stage(2, "Learning the gestures from them") as progress:
        train_peg_library(demonstrations, progress=progress).save(directory / LIBRARY_FILE)

    heading = "A novice tries a new hole alone, then guided through the gateware"
    with _report_stage(3, heading) as progress:
        write_recording(directory / UNGUIDED_FILE, simulate_novice_trial(FIRST_TEST_SEED))
        write_atomically(directory / RIG_FILE, RIG_TEMPLATE.read_bytes())
        status = run_rig(
            directory / RIG_FILE,
            backend=SIM_BACKEND,
            log_path=directory / LOG_FILE,
            on_progress=lambda fraction: progress("Run", round(100 * fraction), 100),
        )

    with _report_stage(4, "Writing the report"):
        file_names = {"unguided": UNGUIDED_FILE, "guided": GUIDED_FILE}
        trials = {title: read_recording(directory / name) for title, name in file_names.items()}
        outcomes = {title: TrialOutcome.from_recording(trial) for title, trial in trials.items()}
        max_duration_s = max(float(trial.times_s[-1]) for trial in trials.values())
        figures = [
            ReportFigure(
                title.capitalize(),
                outcomes[title].to_text(),
                render_animation(trial, max_duration_s),
            )
            for title, trial in trials.items()
        ]
        log = read_run_log(directory / LOG_FILE)
        summary = write_report(log, directory / REPORT_FILE, "Peg in hole", _INTRODUCTION, figures)
        return DemoResult(summary, outcomes), status["failures"]


@contextmanager
def _report_stage(number: int, text: str) -> Iterator[Progress]:
    """Print the heading of stage `number` on stderr, and yield a progress callback."""
    print(f"[{number}/4] {text}", file=sys.stderr, flush=True)
    with ExitStack() as stack:
        # Create the bar on the first update, so that the compiler's notice is on its own line.
        bar = cache(lambda: stack.enter_context(open_progress_bar()))
        yield lambda stage, done, total: bar()(stage, done, total)
