"""Tests of skill learning, the skill file, motion recognition and `tactum play --dry-run`."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from tactum.cli import main
from tactum.recording import ReadingOptions, Recording, read_recording, write_recording
from tactum.skills.dmp import INTEGRATION_STEPS
from tactum.skills.file import load_skill, save_skill
from tactum_host import MotionClassifier, cluster_motions, dtw_distance, learn
from tactum_host.skill_learning import METHODS
from tactum_host.skill_learning.codebook import fit_lbg_codebook
from tactum_host.skill_learning.demonstrations import resample_rows, smooth_rows
from tactum_host.skill_learning.dmp import fit_primitive
from tactum_host.skill_learning.hmm import LeftRightHmm
from tactum_host.skill_learning.keypoints import KeyPoints, compute_cluster_weights
from tests.support.skill_cases import (
    compute_curve_distances,
    compute_minimum_jerk,
    letter_spline,
    make_demonstration,
)

PHASES = np.linspace(0, 1, 1001)
LETTERS = [make_demonstration(letter_spline, seed) for seed in range(8)]
POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
with_all_methods = pytest.mark.parametrize("method", METHODS)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def make_recording(rows, channels=("x", "y")):
    return Recording(np.arange(len(rows)) / 100, channels, (None,) * len(channels), rows)


@with_all_methods
def test_learn_is_closer_to_ground_truth_than_demonstrations(method, tmp_path):
    save_skill(tmp_path / "a.skill", learn(LETTERS, method).skill)
    trace, truth = load_skill(tmp_path / "a.skill").trace(), letter_spline(PHASES)
    demonstration_error = np.mean(
        [compute_rms(compute_curve_distances(truth, recording.samples)) for recording in LETTERS]
    )
    assert compute_rms(compute_curve_distances(truth, trace.samples)) < 0.6 * demonstration_error
    assert compute_curve_distances(trace.samples, truth).max() < 1.5
    assert trace.times_s[-1] == pytest.approx(
        np.mean([recording.times_s[-1] for recording in LETTERS])
    )


@with_all_methods
@pytest.mark.parametrize(("unit", "turn"), [("deg", 360), (None, 360), (None, 2 * np.pi)])
def test_learn_unwraps_angles(method, unit, turn):
    def compute_swing(phase):
        return np.column_stack([phase, (0.4 + 0.3 * phase) * turn])

    recordings = [
        make_demonstration(compute_swing, seed, 0, 0, ("x", "elbow"), unit) for seed in range(3)
    ]
    for recording in recordings:
        recording.samples[:, 1] = (recording.samples[:, 1] + turn / 2) % turn - turn / 2
    recordings[1].samples[:, 1] -= turn
    x, elbow = learn(recordings, method).skill.trace().samples.T
    assert elbow / turn == pytest.approx(0.4 + 0.3 * x, abs=0.002)


def compute_insertion_poses(phase, goal_position, goal_rotation):
    rotations = goal_rotation * Rotation.from_rotvec(np.outer(1 - phase, [0.6, 0.2, 0]))
    offsets = np.column_stack(
        [0.1 * (1 - phase), 0.05 * np.sin(np.pi * phase), 0.2 * (1 - phase) ** 2]
    )
    return np.hstack(
        [goal_position + goal_rotation.apply(offsets), rotations.as_quat(scalar_first=True)]
    )


@with_all_methods
def test_learn_goal_frame_handles_random_poses_and_quaternion_sign_flips(method):
    rng, recordings = np.random.default_rng(0), []
    for seed in range(4):
        goal_pose = rng.uniform(-1, 1, 3), Rotation.random(rng=rng)
        recordings.append(
            make_demonstration(
                lambda s, pose=goal_pose: compute_insertion_poses(s, *pose),
                seed,
                0,
                1e-5,
                POSE,
                None,
            )
        )
        recordings[-1].samples[:, 3:] *= rng.choice([-1, 1], (len(recordings[-1].samples), 1))
    skill = learn(recordings, method, frame="goal").skill
    expected = compute_insertion_poses(PHASES, [3, 2, 1], Rotation.from_euler("xyz", [2, 1, -1]))
    samples = skill.trace(goal=dict(zip(POSE, expected[-1], strict=True))).samples
    assert np.linalg.norm(samples[:, 3:], axis=1) == pytest.approx(1)
    samples[:, 3:] *= np.sign(samples[-1, 3:] @ expected[-1, 3:])
    assert compute_curve_distances(expected, samples).max() < 0.004
    assert samples[[0, -1]] == pytest.approx(expected[[0, -1]], abs=0.004)


def test_learn_does_not_unwrap_force_step():
    rows = np.column_stack([PHASES, 2 * np.pi * (PHASES > 0.5)])
    assert learn([make_recording(rows, ("x", "fz"))]).skill.trace().samples[-1] == pytest.approx(
        rows[-1]
    )


@pytest.mark.parametrize(
    ("name", "values"), [("grip", 6.0 * (PHASES > 0.5)), ("yaw", [0.0, 0, 4, 8, 12, 12])]
)
def test_learn_preserves_step_that_is_not_a_wrap(name, values):
    samples = learn([make_recording(np.array(values)[:, None], (name,))]).skill.trace().samples
    assert samples[-1] == pytest.approx(values[-1])


@pytest.fixture
def wrapped_angle_report(tmp_path, monkeypatch, capsys):
    """Learn a.skill from a rotation from 150 degrees through 180 to -170; return the report."""
    monkeypatch.chdir(tmp_path)
    rows = np.column_stack([(330 + 40 * compute_minimum_jerk(PHASES)) % 360 - 180, 40 * PHASES])
    write_recording("a.csv", replace(make_recording(rows, ("turn", "tilt")), units=("deg", "deg")))
    assert main(["learn", "a.csv", "-o", "a.skill"]) == 0
    return capsys.readouterr().out


def test_learn_report_names_unwrapped_channels(wrapped_angle_report):
    assert (
        "Unwrapped turn, with a period of 360" in wrapped_angle_report
        and "Unwrapped tilt" not in wrapped_angle_report
    )


@pytest.mark.parametrize("frame", ["world", "start", "goal"])
def test_trace_unwraps_goal_to_nearest_turn(wrapped_angle_report, frame):
    skill = replace(load_skill("a.skill"), frame=frame)
    samples = skill.trace(goal={"turn": -170, "tilt": 400}).samples
    assert samples[[0, -1], 0] == pytest.approx([150, 190]) and samples[-1, 1] == pytest.approx(400)
    samples = skill.trace(start={"turn": 870}, goal={"turn": -170}).samples
    assert samples[[0, -1], 0] == pytest.approx([870, 910] if frame == "start" else [150, 190])


def test_learn_chooses_frame_in_which_demonstrations_agree():
    assert learn(LETTERS).skill.frame == "world"
    rng = np.random.default_rng(1)
    for frame, fade in ("start", PHASES), ("goal", 1 - PHASES):
        recordings = [
            make_recording(
                letter_spline(PHASES)
                + rng.normal(0, 200, 2)
                + np.outer(fade**4, rng.normal(0, 5, 2))
            )
            for _ in range(6)
        ]
        skill = learn(recordings).skill
        displacements = skill.trace(**{frame: {"x": 1e3, "y": 0}}).samples - skill.trace().samples
        assert skill.frame == frame
        assert np.ptp(displacements, axis=0) == pytest.approx(0, abs=1e-6)


def test_learn_excludes_roughness_and_path_outliers():
    names = ["ann"] * 3 + ["bo"] * 3 + ["cy"] * 2
    recordings = [
        make_demonstration(letter_spline, seed, name=name) for seed, name in enumerate(names)
    ]
    for recording in recordings[-2:]:
        recording.samples[:] += np.sin(60 * recording.times_s)[:, None]
    recordings.append(make_demonstration(lambda phase: letter_spline(1 - phase), 9, name="ann"))
    left_out = dict(learn(recordings).left_out)
    assert list(left_out) == ["cy_6.csv", "cy_7.csv", "ann_9.csv"]
    assert "jerk" in left_out["cy_6.csv"] and "path" in left_out["ann_9.csv"]
    assert not learn(recordings, keep_all=True).left_out and not learn(LETTERS).left_out


@with_all_methods
def test_learn_accepts_short_constant_and_identical_demonstrations(method):
    for rows in np.full((5, 2), 3.0), np.linspace([0, 7], [1, 7], 5):
        samples = learn([make_recording(rows)] * 3, method).skill.trace().samples
        assert samples[[0, -1]] == pytest.approx(rows[[0, -1]], abs=0.01)


def test_fit_lbg_codebook_finds_separate_clusters():
    centers = np.array([[0, 0], [1, 5], [10, 0], [11, 5]])
    samples = np.repeat(centers, 50, axis=0) + np.random.default_rng(0).normal(0, 0.1, (200, 2))
    assert sorted(fit_lbg_codebook(samples, 4).tolist()) == pytest.approx(centers, abs=0.05)


def test_hmm_matches_exhaustive_path_enumeration():
    symbols = np.array([[0, 0, 1, 1, 2, 2, 3, 3], [1, 1, 0, 0, 0, 1, 1, 1]]).T
    model = LeftRightHmm.from_labels(symbols, symbols[:, 0], 4).run_baum_welch(
        [symbols, symbols[::2]]
    )
    observations = np.array([[0, 0, 2, 1, 2, 3], [1, 0, 0, 0, 1, 1]]).T

    def compute_probability(path):
        emitted = model.emissions[[0, 1], observations, np.array(path)[:, None]]
        return emitted.prod() * model.transitions[path[:-1], path[1:]].prod()

    paths = [[0, *middle, 3] for middle in itertools.product(range(4), repeat=4)]
    assert model.decode_states(observations).tolist() == max(paths, key=compute_probability)
    assert model.compute_log_likelihood(observations) == pytest.approx(
        np.log(sum(map(compute_probability, paths)))
    )


def test_key_points_are_null_for_skipped_state_and_tight_clusters_have_unit_weight():
    key_points = KeyPoints.from_states([np.array([0, 0, 1, 2, 2]), np.array([0, 2, 2])], 0, 1)
    np.testing.assert_equal(key_points.rows, [[0, 2, 3, 4], [0, np.nan, 1, 2]])
    weights = compute_cluster_weights(np.array([0.1] * 8 + [1.5, 4]))
    assert weights[:8].tolist() == [1] * 8 and 1 > weights[8] > 0.1 > weights[9]


def test_roll_out_matches_ode_solver():
    primitive = fit_primitive(letter_spline(PHASES), 12)

    def compute_derivatives(x, state):
        y, z, r = state.reshape(3, 2)
        gaussians = np.exp(-0.5 * ((9 * x + 1 - np.arange(12)) / 0.8) ** 2)
        force = 4 * x * (1 - x) * gaussians @ primitive.weights
        return np.hstack([z, 25 * (6.25 * (r - y) - z) + force, 12.5 * (primitive.goal - r)])

    initial_state = np.hstack(
        [start := primitive.start, speed := primitive.start_velocity, start + speed / 6.25]
    )
    expected = (
        solve_ivp(compute_derivatives, (0, 1), initial_state, t_eval=PHASES, rtol=1e-8).y[:2].T
    )
    assert primitive.roll_out(primitive.start, primitive.goal) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("change_time", [0.0, 0.5, 0.9])
def test_roll_out_acceleration_is_continuous_at_goal_change(change_time):
    primitive = fit_primitive(
        np.column_stack([compute_minimum_jerk(PHASES), np.sin(np.pi * PHASES) ** 4]), 30
    )
    ends = (primitive.start, primitive.goal)
    goal = np.array([2.0, 1.0])
    step = round(change_time * INTEGRATION_STEPS)
    rows = primitive.roll_out(*ends, change=(change_time, goal))
    assert rows[-1] == pytest.approx(goal, abs=0.002)
    assert rows[: step + 1] == pytest.approx(
        primitive.roll_out(*ends)[: step + 1], abs=0.01 * (not change_time)
    )
    # Without the filter, the acceleration would jump by 156 for each unit of change.
    accelerations = np.diff(np.vstack([rows[:1], rows]), 2, axis=0) * INTEGRATION_STEPS**2
    assert np.abs(np.diff(accelerations, axis=0, prepend=0)).max() < 5


@with_all_methods
def test_trace_reproduces_closed_path_and_keeps_its_size_with_new_goal(method):
    angles = 2 * np.pi * compute_minimum_jerk(PHASES)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    skill = learn([make_recording(circle)] * 2, method).skill
    assert (
        np.linalg.norm(
            skill.trace().samples - resample_rows(circle, len(skill.trace().samples)), axis=1
        ).max()
        < 0.05
    )
    assert np.abs(skill.trace(goal={"x": 1.1, "y": 0.1}).samples).max() < 1.15


@pytest.mark.parametrize(
    "profile",
    [
        compute_minimum_jerk(PHASES),
        PHASES,
        PHASES**2,
        compute_minimum_jerk(np.clip(2 * PHASES - 0.5, 0, 1)),
    ],
)
def test_trace_stays_monotone_with_goal_ten_times_nearer(profile):
    samples = (
        learn([make_recording(5 + 10 * profile[:, None], ("x",))])
        .skill.trace(goal={"x": 6})
        .samples
    )
    assert samples[[0, -1], 0] == pytest.approx([5, 6])
    assert (np.maximum.accumulate(samples) - samples).max() < 1e-6


@with_all_methods
def test_trace_does_not_amplify_noise_channel_with_new_goal(method, tmp_path):
    rng, phases, recordings = np.random.default_rng(0), PHASES[::5], []
    for _ in range(2):
        noise = rng.normal(10, 0.01, len(phases)) + 0.1 * (phases == 1)
        rows = np.column_stack(
            [100 * compute_minimum_jerk(phases), 10 + 0.01 * (phases > 0.5), noise]
        )
        recordings.append(Recording(phases, ("x", "y", "z"), ("mm", "mm", "V"), rows))
    save_skill(tmp_path / "a.skill", learn(recordings, method, "world").skill)
    samples = load_skill(tmp_path / "a.skill").trace(goal={"y": 50, "z": 50}).samples[:, 1:]
    assert (
        np.abs(
            samples - 10 - 40 * compute_minimum_jerk(np.linspace(0, 1, len(samples)))[:, None]
        ).max()
        < 0.3
    )


def test_motion_classifier_and_clustering_ignore_position_and_scale():
    shapes = [letter_spline, lambda s: letter_spline(1 - s), lambda s: letter_spline(s)[:, ::-1]]
    motions = [make_demonstration(shape, seed).samples for shape in shapes for seed in range(6)]
    model = MotionClassifier().fit(motions[::2], np.repeat(list("abc"), 3))
    assert "".join(model.predict([motion * 0.01 - 40 for motion in motions[1::2]])) == "aaabbbccc"
    assert (cluster_motions(motions) // 6).tolist() == [0] * 6 + [1] * 6 + [2] * 6
    assert len(set(cluster_motions(motions))) == 3


def test_motion_classifier_and_learn_generalize_on_real_letters(real_data):
    paths = sorted(real_data.glob("helloworld/*/*.csv"))
    recordings = [read_recording(path, options=ReadingOptions(time_unit="s")) for path in paths]
    names = np.array([path.parent.name for path in paths])
    is_correct = []
    skill_distance = 0
    medoid_distance = 0
    for fold in range(8):
        training_set = [index for index in range(len(recordings)) if index % 8 != fold]
        model = MotionClassifier().fit(
            [recordings[index].samples for index in training_set], names[training_set]
        )
        is_correct.extend(
            model.predict([3 * recording.samples - 9 for recording in recordings[fold::8]])
            == names[fold::8]
        )
    for first in range(0, len(recordings), 8):
        training_set = recordings[first : first + 6]
        samples, *rows = (
            recording.samples[::4]
            for recording in [learn(training_set).skill.trace(), *training_set]
        )
        medoid = min(
            rows, key=lambda candidate: sum(dtw_distance(candidate, other) for other in rows)
        )
        for held_out in recordings[first + 6 : first + 8]:
            skill_distance += dtw_distance(samples, held_out.samples[::4])
            medoid_distance += dtw_distance(medoid, held_out.samples[::4])
    assert np.mean(is_correct) >= 0.95 and skill_distance < medoid_distance


@pytest.fixture
def skill_path(tmp_path, monkeypatch, capsys):
    """Learn a.skill with the command from five letters, and return its path."""
    monkeypatch.chdir(tmp_path)
    for recording in LETTERS[:4]:
        write_recording(f"demos/{recording.source}", recording)
    # The same motion, with different units and column order.
    converted = replace(
        LETTERS[4],
        channels=("y", "x"),
        units=("m", "m"),
        samples=LETTERS[4].samples[:, ::-1] / 1000,
    )
    write_recording("demos/other.csv", converted)
    assert main(["learn", "demos", "-o", "a.skill", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["demonstrations"] == 5
    return tmp_path / "a.skill"


def test_play_dry_run_prints_demonstration_columns(skill_path, capsys):
    assert main(["play", "a.skill", "--dry-run", "--goal", "-60,15.5", "--speed", "2"]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    rows = np.loadtxt(lines, delimiter=",")
    assert header == "t,x [mm],y [mm]"
    assert rows[0] == pytest.approx([0, *letter_spline(0)], abs=1)
    assert rows[-1] == pytest.approx([load_skill(skill_path).duration_s / 2, -60, 15.5])


@pytest.mark.parametrize(
    ("arguments", "overrides", "message"),
    [
        ("--goal 1", {}, "a number for each of x, y"),
        ("--goal 1,nan", {}, "within 1e12"),
        ("--goal z=1", {}, "no channel 'z'"),
        ("--speed 0", {}, "speed must be from 0.001 to 1,000,000, got 0"),
        ("--steer", {}, "only a --goal"),
        ("", {"version": 2}, "format version 2"),
        ("", {"format": "tactum-library"}, "not a skill"),
        ("", {"frame": "tool"}, "frame should be"),
        ("", {"turns": True}, "turns should be"),
        ("", {"still": ["z"]}, "still should list"),
        ("", {"periods": {"x": 0}}, "periods should give"),
        ("", {"duration_s": -1}, "duration_s should be"),
        ("", {"primitive": None}, "'points' is missing"),
        ("", {"primitive": None, "points": [[0, 0], [1, float("nan")]]}, "finite"),
        ("", {"channels": [{"name": "x", "unit": None}]}, "rows of 1 numbers"),
    ],
)
def test_play_error_names_invalid_argument_or_file_key(
    skill_path, capsys, arguments, overrides, message
):
    skill_path.write_text(json.dumps(json.loads(skill_path.read_text()) | overrides))
    assert main(["play", "a.skill", "--dry-run", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("sigma_rows", [0.1, 0.5, 2.6, 40.0])
def test_smooth_rows_matches_scipy_gaussian_filter(sigma_rows):
    rows = np.random.default_rng(0).normal(size=(500, 3))
    padded = np.pad(rows, ((200, 200), (0, 0)), "reflect", reflect_type="odd")
    expected = gaussian_filter1d(padded, sigma_rows, axis=0)[200:-200]
    np.testing.assert_allclose(smooth_rows(rows, sigma_rows), expected, rtol=0, atol=1e-15)
