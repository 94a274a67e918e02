"""Tests of the peg-in-hole scene's physics, operators and labels."""

from itertools import groupby, islice

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.mixture import GaussianMixture

from tactum_sim.scenes import demonstrate
from tactum_sim.scenes.peg_in_hole import (
    CLEARANCE_MM,
    FORCE_NOISE_N,
    HOLE_DEPTH_MM,
    PEG_LENGTH_MM,
    RATE_HZ,
    PegInHole,
    Stage,
)
from tactum_sim.scenes.peg_training import iter_successful_demonstrations
from tactum_sim.scenes.peg_trial import (
    HANDLE_CHANNELS,
    TIP_CHANNELS,
    PegTrial,
    TrialOutcome,
    select_channels,
    simulate_novice_trial,
)


@pytest.fixture(scope="module")
def trials():
    return list(islice(iter_successful_demonstrations(), 12))


def lower_upright_peg(x_mm, travel_mm, hole_mm=(0, 0, 0)):
    """Lower an upright peg at `x_mm` by `travel_mm` in 1 s, wait 0.5 s, and return the scene."""
    scene = PegInHole([x_mm, 0, 1], [0, 0], np.random.default_rng(0), hole_mm)
    for speed_mm_s in [travel_mm] * 100 + [0] * 50:
        scene.advance_sample([0, 0, -speed_mm_s], [0, 0])
    return scene


def test_scene_inserts_centered_peg_without_force():
    scene = lower_upright_peg(5.0, 16, hole_mm=(5, 0, 0))
    assert scene.depth_mm == pytest.approx(15, abs=0.01)
    assert scene.stage is Stage.INSERTION
    assert np.abs(scene.reading.wrench[:3]).max() < 6 * FORCE_NOISE_N


def test_scene_stops_off_center_peg_on_rim():
    scene = lower_upright_peg(0.5, 4)
    assert scene.depth_mm < 0.5
    # The hand's stiffness is 1.2 N/mm.
    assert scene.reading.wrench[2] == pytest.approx(3 * 1.2, abs=0.6)


def test_scene_measures_tip_side_force_as_wrist_torque():
    scene = lower_upright_peg(0.0, 2)
    for speed_mm_s in [5] * 100 + [0] * 50:
        reading = scene.advance_sample([speed_mm_s, 0, 0], [0, 0])
    assert reading.wrench[0] < -5
    assert reading.wrench[4] / -reading.wrench[0] == pytest.approx(PEG_LENGTH_MM / 1e3, rel=0.1)


def test_scene_penetration_is_small_relative_to_clearance(monkeypatch):
    depths_mm, step = [], PegTrial.advance_sample

    def step_and_record_penetration(trial, added_mm_s):
        step(trial, added_mm_s)
        depths_mm.append(trial.scene.penetration_mm)

    monkeypatch.setattr(PegTrial, "advance_sample", step_and_record_penetration)
    assert TrialOutcome.from_recording(next(iter_successful_demonstrations())).seated
    assert 0 < max(depths_mm) < CLEARANCE_MM / 3


def test_demonstrations_pass_through_all_stages_and_seat_peg(trials):
    for trial in trials:
        assert [label for label, _ in groupby(trial.labels)] == list(Stage)
        assert select_channels(trial, "tip_z")[-1] == pytest.approx(-HOLE_DEPTH_MM, abs=0.5)
        assert 5 < trial.times_s[-1] < 10
        assert np.diff(trial.times_s) == pytest.approx(1 / RATE_HZ)


def test_demonstration_labels_agree_with_forces_and_positions(trials):
    for trial in trials:
        force_n = np.linalg.norm(trial.samples[:, :3], axis=1)
        tip_mm = select_channels(trial, *TIP_CHANNELS)
        assert np.percentile(force_n[trial.labels == "approach"], 98) < 6 * FORCE_NOISE_N
        assert np.percentile(force_n[trial.labels != "approach"], 2) > 10 * FORCE_NOISE_N
        assert np.abs(tip_mm[trial.labels == "lever_effect", :2]).max() < 5
        assert np.abs(tip_mm[trial.labels == "insertion", :2]).max() < 1  # the hole is tilted


def test_novice_often_fails_and_presses_harder_than_expert(trials):
    outcomes = [
        TrialOutcome.from_recording(simulate_novice_trial(seed)) for seed in range(500, 508)
    ]
    forces_n = [outcome.peak_side_force_n for outcome in outcomes if outcome.seated]
    assert 2 <= len(forces_n) <= 6
    assert min(forces_n) > np.mean(
        [TrialOutcome.from_recording(trial).peak_side_force_n for trial in trials]
    )


def test_demonstrate_is_deterministic_for_seed(trials):
    assert np.array_equal(demonstrate(1).samples, trials[0].samples)
    assert len({len(trial.times_s) for trial in trials}) > len(trials) / 2


def test_demonstration_wrench_predicts_stage_and_velocity_in_held_out_trials(trials):
    def stack_trials(recordings):
        return (
            np.vstack([trial.samples[:, :6] * [1, 1, 1, 20, 20, 20] for trial in recordings]),
            np.vstack([select_channels(trial, *HANDLE_CHANNELS) for trial in recordings]),
            np.concatenate([trial.labels for trial in recordings]),
        )

    (wrench, rates, labels), (test_wrench, test_rates, test_labels) = map(
        stack_trials, (trials[:9], trials[9:])
    )
    names = np.unique(labels)
    mixtures = [GaussianMixture(3, random_state=0).fit(wrench[labels == name]) for name in names]
    predicted_labels = names[
        np.argmax([mixture.score_samples(test_wrench) for mixture in mixtures], axis=0)
    ]
    assert np.mean(predicted_labels == test_labels) > 0.9

    predicted_rates = np.empty_like(test_rates)
    for name in names:
        regression = LinearRegression().fit(wrench[labels == name], rates[labels == name])
        predicted_rates[predicted_labels == name] = regression.predict(
            test_wrench[predicted_labels == name]
        )
    assert r2_score(test_rates, predicted_rates, multioutput="variance_weighted") > 0.5
