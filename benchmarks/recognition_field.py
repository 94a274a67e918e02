"""Measure the default method under disturbances, on untrained gestures and on long recordings.

python -m benchmarks.recognition_field DATA [--only PART...]
"""

import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.recognition_sets import (
    concatenate_labels,
    join_shuffled,
    load_recordings,
    load_train_test_split,
    run_parts,
)
from tactum import Library, Recognizer
from tactum.config.actions import BindingConfig, WakeConfig
from tactum.guidance.triggers import GestureDebouncer, WakeGate
from tactum.recognition.library import UNKNOWN
from tactum.recording import Recording
from tactum_host.evaluation import evaluate
from tactum_host.terminal.tables import format_table
from tactum_host.training import train

DATASET_NAMES = ("hiro_snap", "bottle_cap", "watch_exercises", "robot_failures")
ONE_NEWTON = np.array([1.0, 1.0, 1.0, 0.0, 0.0, 0.0])
CONTACT_ROW = 500  # 10 s into a trial, with the part pressed at about 13 N


def report_disturbances(data_directory: Path) -> None:
    """Print accuracy under each disturbance, and the rejection rate on another task's data."""
    train_set, test_set = load_train_test_split(data_directory / "hiro_snap")
    library, stream = train(train_set).library, join_shuffled(test_set)
    drift = np.outer(np.linspace(0, 1, len(stream.samples)), ONE_NEWTON)
    cases = {
        "as recorded": test_set,
        "1 N offset on each force": [
            replace(trial, samples=trial.samples + ONE_NEWTON) for trial in test_set
        ],
        "joined, drifting by 1 N": [replace(stream, samples=stream.samples + drift)],
        "starting in contact": [
            slice_recording(trial, slice(CONTACT_ROW, None)) for trial in test_set
        ],
        "those samples, as recorded": [
            clear_labels_before(trial, CONTACT_ROW) for trial in test_set
        ],
        "a sensor at half the rate": [
            slice_recording(trial, slice(None, None, 2)) for trial in test_set
        ],
    }
    results = {name: evaluate(library, recordings) for name, recordings in cases.items()}
    rows = [
        (name, f"{evaluation.accuracy:.2%}", f"{evaluation.unknown_share:.2%}")
        for name, evaluation in results.items()
    ]
    print(format_table([("hiro_snap", "accuracy", "unknown"), *rows]))
    recognizer, is_rejected = Recognizer(library), []
    for recording in load_recordings(data_directory / "bottle_cap"):
        is_unknown = np.array(
            [result.gesture == UNKNOWN for result in recognizer.replay(recording)]
        )
        is_rejected += list(is_unknown[np.linalg.norm(recording.samples[:, :3], axis=1) > 2])
    print(f"It rejects {np.mean(is_rejected):.1%} of bottle_cap's samples above 2 N.")


def slice_recording(recording: Recording, rows: slice) -> Recording:
    times_s, labels = recording.times_s[rows], concatenate_labels([recording])[rows]
    return replace(recording, times_s=times_s, samples=recording.samples[rows], labels=labels)


def clear_labels_before(recording: Recording, row: int) -> Recording:
    """Return `recording` with no labels before `row`, so that evaluation skips those samples."""
    is_early = np.arange(len(recording.times_s)) < row
    return replace(recording, labels=np.where(is_early, "", concatenate_labels([recording])))


def measure_triggers_per_hour(
    library: Library, stream: Recording, wake: WakeConfig | None = None
) -> float:
    """Return the rate at which bindings fire on `stream`, with the default dwell and release times.

    Every gesture except the wake gesture is bound.
    """
    bound_gestures = [name for name in library.gestures if wake is None or name != wake.gesture]
    debouncers = {
        name: GestureDebouncer(BindingConfig.dwell_s, BindingConfig.release_s)
        for name in bound_gestures
    }
    wake_gate, trigger_count = wake and WakeGate(wake), 0
    for time_s, (gesture, _) in zip(
        stream.times_s, Recognizer(library).replay(stream), strict=True
    ):
        is_awake = not wake_gate or wake_gate.update_gesture(gesture, time_s)
        for name, debouncer in debouncers.items():
            if not is_awake:
                debouncer.cancel_activation()
            if debouncer.update_presence(gesture == name, time_s) and is_awake:
                trigger_count += 1
                if wake_gate:
                    wake_gate.extend_timeout(time_s)
    return float(3600 * trigger_count / np.ptp(stream.times_s))


def remove_gesture(library: Library, gesture: str) -> Library:
    """Return `library` without the states of `gesture`, with its transitions renormalized."""
    state_indices = [
        index for index, state in enumerate(library.states) if state.gesture != gesture
    ]
    transitions = library.transitions[np.ix_(state_indices, state_indices)]
    return replace(
        library,
        states=tuple(library.states[index] for index in state_indices),
        transitions=transitions / transitions.sum(axis=1, keepdims=True),
    )


def report_untrained_gestures(data_directory: Path) -> None:
    """Print false trigger rates on recordings of a gesture that is removed from the library."""
    train_set, test_set = load_train_test_split(data_directory / "watch_exercises")
    library = train(train_set).library
    rows = [["left out", "triggers/h", "background", "wake", "time accepted", "background"]]
    for gesture in library.gestures:
        stream = join_shuffled(
            [trial for trial in test_set if gesture in concatenate_labels([trial])]
        )
        reduced_library = remove_gesture(library, gesture)
        background_library = replace(library, background=(gesture,))
        wake_rates = [
            measure_triggers_per_hour(reduced_library, stream, WakeConfig(name))
            for name in reduced_library.gestures
        ]
        rates = (
            measure_triggers_per_hour(reduced_library, stream),
            measure_triggers_per_hour(background_library, stream),
            np.mean(wake_rates),
        )
        accepted_fractions = [
            np.mean([result.gesture != UNKNOWN for result in Recognizer(variant).replay(stream)])
            for variant in (reduced_library, background_library)
        ]
        rows.append(
            [
                gesture,
                *(f"{value:.0f}" for value in rates),
                *(f"{value:.0%}" for value in accepted_fractions),
            ]
        )
    print(format_table(rows))


def write_hour_recording(directory: Path, trials: Sequence[Recording]) -> None:
    """Write `hour.csv`: `trials` repeated for one hour at 1 kHz, with added noise."""
    rng, stream = np.random.default_rng(0), join_shuffled(trials)
    with (directory / "hour.csv").open("w") as file:
        print("t", *stream.channels, "label", sep=",", file=file)
        for minute in range(60):
            times_s = 60 * minute + np.arange(60_000) / 1000
            phases_s = times_s % stream.times_s[-1]
            samples = np.array(
                [np.interp(phases_s, stream.times_s, channel) for channel in stream.samples.T]
            )
            samples += rng.normal(0, 0.005, samples.shape) * stream.samples.std(axis=0)[:, None]
            labels = concatenate_labels([stream])[np.searchsorted(stream.times_s, phases_s)]
            line = "{:.3f}," + "{:.5g}," * len(samples) + "{}\n"
            file.writelines(map(line.format, times_s.tolist(), *samples.tolist(), labels.tolist()))


def report_training_cost(data_directory: Path) -> None:
    """Print the time and peak memory of `tactum train` on each dataset and on a one-hour file.

    Peak memory is a running maximum over all child processes, so the largest input runs last.
    """
    with TemporaryDirectory() as temporary_directory:
        write_hour_recording(
            Path(temporary_directory), load_recordings(data_directory / "hiro_snap" / "train")
        )
        directories = {name: data_directory / name / "train" for name in DATASET_NAMES} | {
            "an hour": Path(temporary_directory)
        }
        for name, directory in directories.items():
            before, start_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "tactum",
                "train",
                directory,
                "-o",
                f"{temporary_directory}/a.tactum",
            ]
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            print(
                f"{name}: {time.perf_counter() - start_s:.0f} s, "
                f"{after.ru_utime - before.ru_utime:.0f} s of processor time, "
                f"at most {after.ru_maxrss / 2**20:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    parts = {
        "disturbances": report_disturbances,
        "untaught": report_untrained_gestures,
        "training": report_training_cost,
    }
    run_parts(__doc__.splitlines()[0], parts)
