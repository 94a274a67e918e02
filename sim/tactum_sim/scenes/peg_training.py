"""Expert demonstrations of the peg-in-hole task, and the library trained on them."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from tactum.recognition.library import Library
from tactum.recording import Recording
from tactum_host.terminal.progress import Progress, ignore_progress
from tactum_host.training import train
from tactum_sim.scenes.peg_in_hole import Stage
from tactum_sim.scenes.peg_operator import EXPERT
from tactum_sim.scenes.peg_trial import HANDLE_CHANNELS, WRENCH_CHANNELS, PegTrial, TrialOutcome

DEMONSTRATION_COUNT = 36
METHOD, GAUSSIAN_COUNT = "gmm", 8
FIRST_TEST_SEED = 1000  # demonstration seeds start at 1, and guidance tuning seeds at 500

DISTURBANCE_MM_S, DISTURBANCE_HZ = np.array([5.0, 12.0, 4.0]), (0.3, 0.8)
DRIFT_RANGE_MM_S = (3.5, -4.0, -12.0), (14.0, 4.0, -3.0)  # z is always negative, toward the plate


def demonstrate(seed: int) -> Recording:
    """Simulate the expert's trial for `seed`, and return its labeled recording.

    After first contact, a drift and a sinusoidal disturbance are added to the hand's velocity, so
    the expert's commands are mostly corrections.
    """
    trial, rng = PegTrial(seed, EXPERT), np.random.default_rng([seed, 1])
    rates_rad_s = math.tau * rng.uniform(*DISTURBANCE_HZ, 3)
    phases_rad = rng.uniform(0, math.tau, 3)
    drift_mm_s = rng.uniform(*DRIFT_RANGE_MM_S)
    while not trial.is_over:
        oscillation = np.sin(rates_rad_s * trial.scene.reading.t_s + phases_rad)
        has_landed = trial.scene.stage is not Stage.APPROACH
        trial.advance_sample(has_landed * (drift_mm_s + DISTURBANCE_MM_S * oscillation))
    return trial.build_recording()


def iter_successful_demonstrations() -> Iterator[Recording]:
    """Return an endless iterator over the expert's trials from seed 1 that seat the peg."""
    return (
        trial for trial in map(demonstrate, count(1)) if TrialOutcome.from_recording(trial).seated
    )


def train_peg_library(
    demonstrations: Sequence[Recording],
    gaussians: int = GAUSSIAN_COUNT,
    progress: Progress = ignore_progress,
) -> Library:
    """Train a gesture library that maps force and torque to the operator's commanded velocity.

    It fits Gaussian mixtures of `gaussians` components to the peg-in-hole `demonstrations`.
    """
    return train(
        demonstrations,
        channels=WRENCH_CHANNELS,
        guide=HANDLE_CHANNELS,
        method=METHOD,
        gaussians=gaussians,
        progress=progress,
    ).library
