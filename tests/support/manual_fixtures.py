"""Small versions of the files and variables that the manual's examples refer to."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from tactum.config.template import render_rig_template
from tactum.recognition.library import Library
from tactum.recording import Recording, write_recording
from tactum_host.training import train
from tests.support.bags import write_bag
from tests.support.paths import EXAMPLES
from tests.support.skill_cases import letter_spline, make_demonstration

WRENCH_CHANNELS = ("fx", "fy", "fz", "tx", "ty", "tz")
VELOCITY_CHANNELS = ("x_rate", "y_rate", "z_rate", "vx", "vy", "vz")
LOADS_N = {"approach": (0, 0, 0), "contact": (1, 0, -8), "insert": (-5, 3, -2)}


def generate_trial(seed) -> Recording:
    labels = np.repeat(list(LOADS_N), 60)
    forces = np.array([LOADS_N[label] for label in labels], float)
    samples = np.hstack([forces, forces / 50, forces, forces])
    samples += np.random.default_rng(seed).normal(0, 0.05, samples.shape)
    units = ("N",) * 3 + ("Nm",) * 3 + ("mm/s",) * 6
    return Recording(
        np.arange(len(labels)) / 50, WRENCH_CHANNELS + VELOCITY_CHANNELS, units, samples, labels
    )


@cache
def train_library() -> Library:
    return train(
        [generate_trial(1), generate_trial(2)],
        guide=VELOCITY_CHANNELS[:3],
        method="gmm",
        gaussians=1,
    ).library


def write_recordings(directory, recordings: Iterable[Recording]):
    directory.mkdir(parents=True)
    for index, recording in enumerate(recordings):
        write_recording(directory / f"trial{index or ''}.csv", recording)


def prepare_page(directory, page_stem):
    """Create a page's input files in `directory`, and return the variables that its Python uses."""
    shutil.copytree(EXAMPLES, directory / "examples")
    motions = [make_demonstration(letter_spline, seed) for seed in range(4)]
    write_recordings(
        directory / "demos", motions if page_stem == "skills" else map(generate_trial, range(3))
    )
    write_recordings(directory / "recordings", map(generate_trial, range(3)))
    write_recordings(directory / "held_back", [generate_trial(9)])
    train_library().save(directory / "peg.tactum")
    if page_stem == "tuning":
        shutil.copy(EXAMPLES / "rehab_arm/rig.toml", directory)
    elif page_stem not in ("README", "first-contact"):  # these pages create their own rig file
        text = render_rig_template("icebreaker", "ft300", "pwm_dir", ["x", "y"])
        text = text.replace('# library = "gestures', 'library = "peg').replace("-50, 50", "-50, 90")
        (directory / "rig.toml").write_text(text.replace('"never"', '"sim"\nhome = true'))
    if page_stem == "recordings":
        _write_third_party_formats(directory)
    if page_stem == "windows":
        for intent, sign in (("push", 1), ("pull", -1)):
            contacts = [
                replace(recording, samples=sign * recording.samples)
                for recording in map(generate_trial, range(5))
            ]
            write_recordings(directory / "contacts" / intent, contacts)
    trials = [generate_trial(seed) for seed in range(4)]
    samples = np.vstack([recording.samples[:, :6] for recording in trials])
    trajectories = [motion.samples for motion in motions]
    variables = {
        "wrench": samples[0],
        "sample": samples[0],
        "samples": samples,
        "sensor": samples[:9],
    }
    variables |= {"labels": np.concatenate([recording.labels for recording in trials])}
    variables |= {"trial_numbers": np.repeat(range(4), len(samples) // 4)}
    variables |= {
        "first": trajectories[0],
        "second": trajectories[1],
        "firsts": trajectories,
        "seconds": trajectories,
    }
    if page_stem == "skills":
        backwards = [
            make_demonstration(lambda phase: letter_spline(1 - phase), seed) for seed in range(4)
        ]
        variables = {"paths": sorted(Path("demos").iterdir()), "goal": np.array([60.0, 20.0])}
        trajectories += [recording.samples for recording in backwards]
        variables |= {"motions": trajectories, "labels": list("aaaabbbb"), "others": trajectories}
    return variables


def _write_third_party_formats(directory):
    write_bag(directory / "trial", "ros1", ["/left/wrench"])
    channels = [f"{side}_{name}" for side in ("left", "right") for name in WRENCH_CHANNELS]
    write_recording(
        directory / "two_hands.csv",
        replace(generate_trial(0), channels=tuple(channels), units=(None,) * 12),
    )
    (directory / "logs").mkdir()
    for seed in range(3):
        recording = generate_trial(seed)
        rows = zip(recording.times_s, recording.samples, recording.labels, strict=True)
        lines = [f"{1000 * t_s:g},{row[0]},{row[1]},{row[2]},{label}" for t_s, row, label in rows]
        (directory / f"logs/{seed}.csv").write_text("\n".join(["clock,fx,fy,load,label", *lines]))
