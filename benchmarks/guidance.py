"""Measure the benefit of guidance on the simulated peg and camera, and on real recordings.

    python -m benchmarks.guidance DATA [--only peg core prediction camera]

Only `prediction` reads DATA, the directory that holds bottle_cap and hiro_snap.
"""

import os

os.environ["MUJOCO_GL"] = "disable"

import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import binomtest, bootstrap
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from benchmarks.recognition_sets import run_parts
from tactum import GuidanceStream, Library, Recognizer
from tactum.arrays import Floats
from tactum.config.rig import RigConfig, load_rig
from tactum.recording import Recording, read_recording
from tactum.runlog import read_run_log
from tactum.runtime.run import run_rig
from tactum_host.datasets import find_recordings
from tactum_host.terminal.tables import format_table
from tactum_host.training import train
from tactum_sim.demo import GUIDED_FILE, LIBRARY_FILE, RIG_FILE, RIG_TEMPLATE
from tactum_sim.scenes import camera
from tactum_sim.scenes.peg_in_hole import Stage
from tactum_sim.scenes.peg_sensor import simulate_guided_trial
from tactum_sim.scenes.peg_training import (
    DEMONSTRATION_COUNT,
    FIRST_TEST_SEED,
    GAUSSIAN_COUNT,
    iter_successful_demonstrations,
    train_peg_library,
)
from tactum_sim.scenes.peg_trial import (
    WRENCH_CHANNELS,
    TrialOutcome,
    select_channels,
    simulate_novice_trial,
)
from tests.support.paths import EXAMPLES

PAIR_COUNT, GATEWARE_PAIR_COUNT = 200, 3
WHOLE_TASK = "peg_in_hole"
WHOLE_TASK_GAIN = 1.5  # tuned on the same seeds as the gestures' gains
OUTPUTS_BY_DATASET = {
    "bottle_cap": ("vx", "vy", "vz", "wx", "wy", "wz"),
    "hiro_snap": ("x_rate", "y_rate", "z_rate", "roll_rate", "pitch_rate", "yaw_rate"),
}
CAMERA_RIG = EXAMPLES / "camera_assistant/rig.toml"


@cache
def generate_demonstrations() -> list[Recording]:
    return list(islice(iter_successful_demonstrations(), DEMONSTRATION_COUNT))


def train_per_gesture() -> tuple[RigConfig, Library]:
    """Return the demo's rig and a library with one mixture per gesture."""
    return load_rig(Path(str(RIG_TEMPLATE))), train_peg_library(generate_demonstrations())


def train_single_mixture(gain: float = WHOLE_TASK_GAIN) -> tuple[RigConfig, Library]:
    """Return a rig and a one-gesture library that guides every axis at all times.

    The mixture has as many Gaussians as all gestures of the per-gesture library together.
    """
    rig = load_rig(Path(str(RIG_TEMPLATE)))
    relabeled = [
        replace(recording, labels=np.full(len(recording.times_s), WHOLE_TASK))
        for recording in generate_demonstrations()
    ]
    binding = replace(rig.bindings[-1], gesture=WHOLE_TASK, gain=gain)
    return replace(rig, bindings=(binding,)), train_peg_library(
        relabeled, GAUSSIAN_COUNT * len(Stage)
    )


def format_with_interval(
    statistic: Callable[..., Floats], *samples: Floats, digits: int = 2
) -> str:
    """Format `statistic` of `samples` with its 95% paired bootstrap confidence interval."""
    low, high = bootstrap(
        samples, statistic, paired=True, method="percentile", rng=0
    ).confidence_interval
    return f"{statistic(*samples, axis=0):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def compute_ratio_of_means(numerators: Floats, denominators: Floats, axis: int) -> Floats:
    return np.asarray(numerators.mean(axis) / denominators.mean(axis))


def format_peg_column(outcomes: Floats, unguided: Floats) -> list[str | None]:
    """Format the absolute statistics of `outcomes`, and then those relative to `unguided`.

    Both arrays have one row per trial: seated (0 or 1), time in s, and peak side force in N.
    """
    (seated, time_s, force_n), (was_seated, _, unguided_n) = outcomes.T, unguided.T
    low, high = binomtest(int(seated.sum()), len(seated)).proportion_ci(method="wilson")
    is_seated_in_both = seated * was_seated > 0
    absolute = [
        f"{seated.mean():.1%} ({low:.1%} to {high:.1%})",
        format_with_interval(np.mean, time_s),
        format_with_interval(np.mean, time_s[seated > 0]),
        format_with_interval(np.mean, force_n, digits=1),
        format_with_interval(np.mean, force_n[seated > 0], digits=1),
    ]
    relative = [
        format_with_interval(compute_ratio_of_means, 1 - seated, 1 - was_seated),
        format_with_interval(compute_ratio_of_means, force_n, unguided_n),
        format_with_interval(
            compute_ratio_of_means, force_n[is_seated_in_both], unguided_n[is_seated_in_both]
        ),
        f"{(seated > was_seated).sum()}, {(seated < was_seated).sum()}",
    ]
    return [*absolute, *([None] * len(relative) if outcomes is unguided else relative)]


def report_peg(_: Path) -> None:
    """Print paired peg-in-hole outcomes with no guidance, one mixture, and per-gesture mixtures."""

    def collect_outcomes(simulate_trial: Callable[[int], Recording]) -> Floats:
        seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + PAIR_COUNT)
        return np.array(
            [astuple(TrialOutcome.from_recording(simulate_trial(seed))) for seed in seeds], float
        )

    def collect_guided_outcomes(rig: RigConfig, library: Library) -> Floats:
        return collect_outcomes(lambda seed: simulate_guided_trial(rig, library, seed))

    unguided = collect_outcomes(simulate_novice_trial)
    columns = [
        [
            f"{PAIR_COUNT} simulated pairs",
            "Seated",
            "Time, a failure as the limit [s]",
            "Time, when seated [s]",
            "Peak side force [N]",
            "Peak side force, when seated [N]",
            "Failures over unguided",
            "Peak side force over unguided",
            "The same, where both seated",
            "Trials saved, and spoiled",
        ],
        ["No guidance", *format_peg_column(unguided, unguided)],
        [
            "One mixture",
            *format_peg_column(collect_guided_outcomes(*train_single_mixture()), unguided),
        ],
        ["By gesture", *format_peg_column(collect_guided_outcomes(*train_per_gesture()), unguided)],
    ]
    print(format_table(list(zip(*columns, strict=True))))


def report_peg_on_gateware(_: Path) -> None:
    """Repeat the first guided trials on the compiled gateware, and print both outcomes of each."""
    (rig, library), rows = train_per_gesture(), [["Seed", "In bulk", "Through the gateware"]]
    with TemporaryDirectory() as directory:
        library.save(Path(directory, LIBRARY_FILE))
        for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + GATEWARE_PAIR_COUNT):
            text = re.sub(r"seed = \d+", f"seed = {seed}", RIG_TEMPLATE.read_text())
            Path(directory, RIG_FILE).write_text(text)
            if failures := run_rig(Path(directory, RIG_FILE), "sim")["failures"]:
                sys.exit(failures[0])
            pair = (
                simulate_guided_trial(rig, library, seed),
                read_recording(Path(directory, GUIDED_FILE)),
            )
            rows.append(
                [str(seed), *(TrialOutcome.from_recording(trial).to_text() for trial in pair)]
            )
    print(format_table(rows))


def read_dataset(directory: Path, outputs: Sequence[str]) -> list[Recording]:
    """Read the wrench channels, and the channels from which `outputs` derive, of each recording."""
    names = [*WRENCH_CHANNELS, *(name.removesuffix("_rate") for name in outputs)]
    return [read_recording(path, names) for path in find_recordings([directory])]


def stack_wrenches_and_outputs(
    trials: Sequence[Recording], outputs: Sequence[str]
) -> tuple[Floats, Floats]:
    """Return the wrenches (n, 6) and outputs (n, len(outputs)) of all samples of `trials`.

    An output named `X_rate` is the time derivative of channel `X`.
    """

    def extract_output(trial: Recording, name: str) -> Floats:
        values = select_channels(trial, name.removesuffix("_rate"))
        return np.gradient(values, trial.times_s, axis=0) if name.endswith("_rate") else values

    wrenches = np.vstack([select_channels(trial, *WRENCH_CHANNELS) for trial in trials])
    return wrenches, np.block(
        [[extract_output(trial, name) for name in outputs] for trial in trials]
    )


def predict_by_regression(library: Library, trials: Sequence[Recording]) -> Floats:
    """Return the unscaled GMR guidance for each sample of `trials`."""
    recognizer = Recognizer(library)
    return np.array([recognizer.guidance() for trial in trials for _ in recognizer.replay(trial)])


def predict_scaled_guidance(library: Library, trials: Sequence[Recording]) -> Floats:
    """Return the guidance for each sample of `trials`, as scaled by `GuidanceStream`."""
    rows = []
    for trial in trials:
        stream, wrenches = GuidanceStream(library), select_channels(trial, *library.channels)
        rows += [
            list(guidance.values.values()) for guidance in map(stream.push, wrenches, trial.times_s)
        ]
    return np.array(rows)


def report_prediction(data_directory: Path) -> None:
    """Print each method's R squared for predicting the test set's velocity from the wrench."""
    rows = [["R squared", "Linear regression", "GMR, gmm", "GMR, auto", "Tempered, auto"]]
    for name, outputs in OUTPUTS_BY_DATASET.items():
        train_set, test_set = (
            read_dataset(data_directory / name / part, outputs) for part in ("train", "test")
        )
        wrenches, motion = stack_wrenches_and_outputs(test_set, outputs)
        gmm_library, auto_library = (
            train(train_set, channels=WRENCH_CHANNELS, guide=outputs, method=method, jobs=1).library
            for method in ("gmm", "auto")
        )
        predictions = [
            LinearRegression()
            .fit(*stack_wrenches_and_outputs(train_set, outputs))
            .predict(wrenches),
            predict_by_regression(gmm_library, test_set),
            predict_by_regression(auto_library, test_set),
            predict_scaled_guidance(auto_library, test_set),
        ]
        for kind, part in ("linear", slice(3)), ("angular", slice(3, 6)):
            r2_scores = [
                r2_score(motion[:, part], predicted[:, part], multioutput="variance_weighted")
                for predicted in predictions
            ]
            rows.append([f"{name}, {kind}", *(f"{r2:.2f}" for r2 in r2_scores)])
    print(format_table(rows))


def report_camera_assistant(_: Path) -> None:
    """Run the commands in the camera example's header, and compare it with a fixed camera.

    Each command gets a different seed, so the run does not repeat the training data.
    """
    text = CAMERA_RIG.read_text()
    with TemporaryDirectory() as directory:
        for seed, command in enumerate(re.findall(r"^#     (tactum .*)", text, re.MULTILINE)):
            Path(directory, "rig.toml").write_text(f"{text}seed = {seed}\n")
            argv = shlex.split(command) + ["--log", "run.mcap"] * command.startswith("tactum run")
            subprocess.run(
                [sys.executable, "-m", *argv],
                cwd=directory,
                env={**os.environ, "TACTUM_SOCKET": "rig.sock"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
            )
        log = read_run_log(Path(directory, "run.mcap"))
    poses = camera.interpolate_poses(log)
    zoom = float(poses[:, 2].mean())
    rows = [
        ["Simulated camera", "Mean zoom", "Both tools in view"],
        ["Assistant", f"{zoom:.1f}", f"{camera.is_in_view(log.values, poses).mean():.0%}"],
        *(
            [
                "Fixed",
                f"{fixed_zoom:.1f}",
                f"{camera.compute_best_fixed_coverage(log.values, fixed_zoom):.0%}",
            ]
            for fixed_zoom in (zoom, 1.0)
        ),
    ]
    print(format_table(rows))


if __name__ == "__main__":
    parts = {
        "peg": report_peg,
        "core": report_peg_on_gateware,
        "prediction": report_prediction,
        "camera": report_camera_assistant,
    }
    run_parts(__doc__.splitlines()[0], parts)
