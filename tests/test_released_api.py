"""Every name that the released manual shows keeps working.

The calls use the manual's own import paths, keywords and attributes. Do not rename anything here
along with the source: a failure means that a user's program breaks. This file also passes on the
release itself. The keys of rig files and logs are checked on the frozen samples in tests/stored.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest

import tactum
import tactum_host
from tactum.cli import main
from tactum.motion.limits import LIMIT_RANGES
from tactum.motion.path import Limits  # fmt: skip
from tactum.motion.path import Path as MotionPath
from tactum.motion.planner import plan_trapezoid, plan_velocity
from tactum.recognition.scorer import Scorer, encode_features, score_codes, score_features
from tactum.recording import ReadingOptions, Recording, read_recording, write_recording
from tactum.runlog import read_run_log
from tactum.units import conversion_factor
from tactum_fpga.scoring.engine import LikelihoodEngine
from tactum_host.datasets import find_recordings, read_each
from tactum_host.evaluation import evaluate
from tactum_host.report import save_figure_png, write_report
from tactum_host.training import train, train_files
from tactum_sim.scenes import demonstrate

STORED = Path(__file__).parent / "stored/version_1"
RELEASED_OPTIONS = json.loads((STORED.parent / "released_options.json").read_text())
FORCES_N = {"push": (0.0, 0.0, -8.0), "pull": (5.0, 0.0, 4.0)}
CHANNELS = ("fx", "fy", "fz")


def make_recording(seed):
    """Return 1 s of each gesture at 100 Hz, with `x_rate` equal to twice `fz`."""
    labels = np.repeat(list(FORCES_N), 100)
    forces = np.array([FORCES_N[label] for label in labels])
    forces += np.random.default_rng(seed).normal(0, 0.1, forces.shape)
    return Recording(
        times_s=np.arange(200) / 100,
        channels=(*CHANNELS, "x_rate"),
        units=("N", "N", "N", "mm/s"),
        samples=np.column_stack([forces, 2 * forces[:, 2]]),
        labels=labels,
    )


def make_arc(seed, direction=1):
    angles = np.linspace(0, np.pi, 100)[::direction]
    points = 20 * np.column_stack([np.cos(angles), np.sin(angles)])
    return points + np.random.default_rng(seed).normal(0, 0.01, points.shape)


@pytest.fixture(scope="module")
def library():
    recordings = [make_recording(seed) for seed in range(3)]
    return train(recordings, guide=["x_rate"], method="gmm", gaussians=1).library


def test_library_saves_loads_and_matches_channels(library, tmp_path):
    library.save(path=tmp_path / "a.tactum")
    loaded = tactum.Library.load(path=tmp_path / "a.tactum")
    assert set(loaded.gestures) == set(FORCES_N)
    assert (loaded.channels, loaded.units) == (CHANNELS, ("N",) * 3)
    assert (loaded.outputs, loaded.output_units) == (("x_rate",), ("mm/s",))
    assert loaded.rate_hz == pytest.approx(100)
    columns, factors = loaded.match_channels(names=["fz", "fy", "fx"], units=["kN", None, "N"])
    assert (list(columns), list(factors)) == ([2, 1, 0], [1, 1, 1000])
    with pytest.raises(tactum.UserError):
        tactum.Library.load(tmp_path / "missing.tactum")


def test_recognizer_steps_and_exposes_its_results(library):
    recognizer = tactum.Recognizer(library=library, reject=True, core=None)
    decision = recognizer.step(sample=np.array(FORCES_N["push"]), t=0.0)
    gesture, confidence = decision
    assert decision.gesture == gesture == "push" and decision.confidence == confidence > 0.99
    guidance, variances = recognizer.guidance_and_variances()
    assert recognizer.guidance() == guidance == pytest.approx([-16], abs=0.1)
    assert len(variances) == 1 and len(recognizer.features()) == 3
    assert recognizer.probabilities().argmax() == library.gestures.index("push")
    assert recognizer.scores().argmax() == library.gestures.index("push")


def test_recognizer_replays_recordings(library):
    recognizer, recording = tactum.Recognizer(library, reject=False), make_recording(9)
    expected = list(recording.labels)
    assert [decision.gesture for decision in recognizer.replay(recording=recording)] == expected
    replayed = recognizer.replay_at_once(recording=recording, probabilities=True)
    recognizer.reset()
    stepped = recognizer.step_each(
        samples=recording.samples[:, :3], times_s=recording.times_s, probabilities=True
    )
    for decisions in replayed, stepped:
        assert [library.gestures[index] for index in decisions.gestures] == expected
        assert decisions.confidences.shape == (200,)
        assert decisions.scores.shape == decisions.probabilities.shape == (200, 2)


def test_guidance_stream_guides_until_the_sample_expires(library):
    stream = tactum.GuidanceStream(library, limits={"x_rate": 5}, blend_s=0.01, override_at=50)
    for index in range(100):
        stream.push(np.array(FORCES_N["push"]), t=index / 100, operator=np.zeros(1))
    guidance = stream.latest(t=1.0)
    assert guidance.gesture == "push" and -5 <= guidance.values["x_rate"] < -1
    expired = stream.latest(t=9.0)
    assert (expired.gesture, expired.values["x_rate"]) == ("unknown", 0)


def test_scorer_kernels_agree_with_its_methods(library):
    scorer, sample = Scorer(library.quantized), np.array(FORCES_N["pull"])
    expected = scorer.score(sample)
    assert list(scorer.score(sample, copy=False)) == list(expected)
    assert list(scorer.score_batch(sample[None])[0]) == list(expected)
    assert library.quantized.to_nats(expected).argmax() == library.gestures.index("pull")
    direct, staged = np.zeros((2, 2), np.int32)
    codes = np.zeros(3, np.int16)
    score_features(scorer.tables, sample, direct)
    encode_features(scorer.tables, sample, codes)
    score_codes(scorer.tables, codes, staged)
    assert list(direct) == list(staged) == list(expected)
    assert callable(LikelihoodEngine.elaborate)


def test_planners_take_the_documented_keywords():
    move = tactum.plan_move([0, 0], [100, -40], vmax=50, amax=100, jmax=400, straight=True)
    assert move.duration == pytest.approx(2.75) and len(move.phases(0)) == 7
    position, velocity, acceleration = move.at(move.duration)
    assert [*position, *velocity, *acceleration] == pytest.approx([100, -40, 0, 0, 0, 0])
    moving = tactum.plan_move([0], [9], vmax=5, amax=9, jmax=90, velocity=[2], acceleration=[1])
    assert np.ravel(moving.at(0)) == pytest.approx([0, 2, 1])
    assert plan_velocity([0], [5], vmax=50, amax=100, jmax=400).at(9)[1] == pytest.approx([5])
    assert plan_trapezoid([0], [100], vmax=50, amax=100).duration == pytest.approx(2.5)


def test_path_takes_the_documented_keywords():
    limits = Limits(velocity=[2.0], acceleration=1e-3, jerk=1e-6, low=0, high=50_000)
    path = MotionPath.at_rest(tick=0, counts=[100]).move_to(tick=0, targets=[900], limits=limits)
    assert path.start_tick == 0 and list(path.end_counts) == [900]
    assert list(path.state_at(tick=path.end_tick)[0]) == [900]
    start_ticks, jerks = path.segments(axis=0, start_tick=None, stop_tick=None)
    assert start_ticks[0] == 0 and jerks[0] > 0
    assert tuple(path.exact_state_at(tick=path.end_tick, axis=0)) == (900 << 48, 0, 0)
    jog = path.follow(tick=path.end_tick, velocities=[-0.1], hold_ticks=5000, limits=limits)
    assert jog.end_counts[0] < jog.stop(tick=path.end_tick + 900, limits=limits).end_counts[0] < 900
    assert set(LIMIT_RANGES) == {"velocity", "acceleration", "jerk"}


def test_recording_is_written_and_read_back(tmp_path, caplog):
    original = make_recording(0)
    write_recording(tmp_path / "a.csv", original)
    recording = read_recording(tmp_path / "a.csv", channels=["fz"], options=ReadingOptions())
    assert (recording.channels, recording.units, recording.origin_s) == (("fz",), ("N",), 0)
    assert np.array_equal(recording.samples, original.samples[:, 2:3])
    assert np.array_equal(recording.times_s, original.times_s)
    assert np.array_equal(recording.labels, original.labels)
    assert conversion_factor("rad/s", "deg/s") == pytest.approx(57.29578)

    (tmp_path / "b.csv").write_text(
        "t,left_fx,left_fy,left_fz,right_fx,right_fy,right_fz\n0,1,0,0,2,0,0\n1,3,0,0,4,0,0\n"
    )
    with caplog.at_level(logging.INFO, logger="tactum.recording"):
        left = read_recording(tmp_path / "b.csv", ["fx"], options=ReadingOptions(sensors=("left",)))
    assert list(left.samples[:, 0]) == [1, 3]
    assert {record.name for record in caplog.records} == {"tactum.recording"}


def test_train_files_and_evaluate_take_the_documented_keywords(tmp_path):
    for seed in range(3):
        write_recording(tmp_path / f"{seed}.csv", make_recording(seed))
    stages = []
    options = {"method": "gmm", "gaussians": 1, "board": "icebreaker", "seed": 1, "jobs": 1}
    library = train_files(
        [tmp_path],
        channels=CHANNELS,
        guide=["x_rate"],
        background=["pull"],
        progress=lambda stage, done, total: stages.append(stage),
        **options,
    ).library
    recordings = read_each(find_recordings([tmp_path]), library.channels)
    assert stages and evaluate(library, recordings).accuracy > 0.45


def test_gesture_classifier_takes_the_documented_keywords():
    recording, groups = make_recording(0), np.zeros(200)
    classifier = tactum_host.GestureClassifier(
        method="gmm", gaussians=1, board="icebreaker", rate_hz=100.0, random_state=0, n_jobs=None
    ).fit(recording.samples, recording.labels, groups=groups)
    assert np.array_equal(classifier.predict(recording.samples, groups=groups), recording.labels)
    assert classifier.predict_proba(recording.samples, groups=groups).shape == (200, 2)
    assert isinstance(classifier.library_, tactum.Library)


def test_window_classifiers_take_the_documented_keywords():
    windows = [
        sign * tactum_host.opening_window(recording, duration_s=0.3, samples=15, threshold_n=2)
        for recording in map(make_recording, range(4))
        for sign in (1, -1)
    ]
    labels = ["push", "pull"] * 4
    common = {"window_samples": 10, "channels": 4, "compress": True}
    dtw = tactum_host.DtwClassifier(neighbours=1, band=2, **common).fit(windows, labels)
    gplvm = tactum_host.GplvmClassifier(dimensions=2, penalty=10, iterations=5, **common)
    assert list(dtw.predict(windows)) == list(gplvm.fit(windows, labels).predict(windows)) == labels
    assert dtw.predict_proba(windows).shape == gplvm.embed(X=windows).shape == (8, 2)


def test_dtw_functions_agree():
    first, second = np.array([0.0, 1, 2]), np.array([0.0, 0, 1, 4])
    distance, path = tactum_host.dtw_align(first, second)
    assert distance == tactum_host.dtw_distance(first, second, band=None) == 2
    assert path.shape[1] == 2 and tactum_host.dtw_distances([first], [second]).tolist() == [[2]]


def test_learn_returns_a_skill_that_traces_and_rolls_out():
    times_s = np.arange(100) / 50
    recordings = [Recording(times_s, ("x", "y"), ("mm",) * 2, make_arc(seed)) for seed in range(3)]
    skill = tactum_host.learn(recordings).skill
    assert skill.trace(goal={"x": -30}).samples[-1] == pytest.approx([-30, 0], abs=0.5)
    goal = np.array([-25.0, 5.0])
    assert skill.shape.roll_out(*skill.ends, change=(0.5, goal))[-1] == pytest.approx(goal, abs=0.5)


def test_motion_classifier_and_clustering_separate_directions():
    motions = [make_arc(seed, direction) for direction in (1, -1) for seed in range(4)]
    labels = list("aaaabbbb")
    assert list(tactum_host.MotionClassifier().fit(motions, labels).predict(motions)) == labels
    clusters = tactum_host.cluster_motions(motions)
    assert not set(clusters[:4]) & set(clusters[4:])


def test_run_log_is_read_and_reported(tmp_path):
    log = read_run_log(STORED / "run.mcap")
    assert len(log.sample_t_s) == len(log.values) == len(log.gestures) > 0
    assert len(log.axes_t_s) == len(log.setpoints) == len(log.positions) > 0
    assert write_report(log, tmp_path / "run.html", title="Stiffer spring") is not None
    assert "Stiffer spring" in (tmp_path / "run.html").read_text()
    save_figure_png(log, tmp_path / "run.png")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_demonstrate_returns_a_labeled_recording():
    recording = demonstrate(seed=99)
    assert "fz" in recording.channels and len(set(recording.labels)) > 1


RELEASED_PLUGINS = {
    "backends": "sim spi",
    "readers": "bag db3 mcap",
    "sensors": "ati_netft balancer csv_serial csv_udp ft300 mpu6050 peg_in_hole replay script",
}


@pytest.mark.parametrize("group", RELEASED_PLUGINS)
def test_entry_points_still_load(group):
    loaded = {entry.name for entry in entry_points(group=f"tactum.{group}") if entry.load()}
    assert set(RELEASED_PLUGINS[group].split()) <= loaded


PLUGIN_ENTRY_POINTS = """
[tactum.commands]
greet = user_plugin
[tactum.readers]
xyz = user_plugin
[tactum.dialects]
user = user_plugin:translate_columns
[tactum.sensors]
user = user_plugin:open_sensor
[tactum.backends]
user = user_plugin:open_port
"""
PLUGIN_SOURCE = '''"""Print a greeting."""
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import entry_points
from types import SimpleNamespace

import numpy as np

from tactum.recording import Recording
from tactum.recording.columns import Column, Dialect
from tactum.recording.reader import Reader
from tactum.sensors import Sample, Sensor
from tactum.sensors.threaded import POLL_S, SensorError, ThreadedSensor

def add_arguments(parser):
    parser.add_argument("name")

def run(arguments):
    print("hello", arguments.name)
    return 0

def read_channel_names(path, options):
    return ("fz",)

def read(path, channels, labels, options):
    assert not (options.names or options.sensors or options.topics or options.time_unit)
    assert not (options.sample_rate_hz or options.label_topic or options.label_file)
    return Recording(np.array([0.0, 1.0]), ("fz",), ("N",), np.array([[7.0], [8.0]]))

def translate_columns(columns, sensors, source):
    return [
        replace(column, name="fz", unit="N", sensor="")
        if column.title == "thrust" and column.first_value == 7 and column.is_channel
        else column
        for column in columns
    ]

class ConstantSensor(ThreadedSensor):
    def stream(self):
        self.complain(None)
        while True:
            self.put(time.monotonic(), self.values, saturated=False)
            self.pause()

    def explain(self, error):
        return str(error)

def open_sensor(options, rig, channels):
    assert rig.board == "icebreaker" and rig.link.control_hz > 0 and not rig.axes
    sensor = ConstantSensor(units=dict.fromkeys(channels, "N"), when_silent="no samples.")
    sensor.values = np.array(options["values"], float)
    sensor.duration_s = 1.0
    sensor.start()
    return sensor

@contextmanager
def open_port(rig):
    with entry_points(group="tactum.backends")["sim"].load()(rig) as port:
        yield SimpleNamespace(transfer=port.transfer, now_s=port.now_s, sleep=port.sleep)
'''


@pytest.fixture
def run_with_plugin(tmp_path):
    """Return a function that runs `tactum` with a user's plug-in installed, and returns stdout."""
    (metadata := tmp_path / "user_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: user-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(PLUGIN_ENTRY_POINTS)
    (tmp_path / "user_plugin.py").write_text(PLUGIN_SOURCE)
    environment = {**os.environ, "TACTUM_SOCKET": str(tmp_path / "socket")}

    def run_command(command):
        arguments = [sys.executable, "-m", "tactum", *command.split()]
        result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    return run_command


def test_plugin_adds_a_command(run_with_plugin):
    assert run_with_plugin("greet rig") == "hello rig\n"


@pytest.mark.parametrize("name", ["reader.xyz", "dialect.csv"])
def test_plugin_adds_a_reader_and_a_dialect(run_with_plugin, tmp_path, name):
    (tmp_path / name).write_text("t,thrust\n0,7\n1,8\n")
    run_with_plugin(f"convert {name} -o out.csv")
    recording = read_recording(tmp_path / "out.csv")
    assert recording.channels == ("fz",) and list(recording.samples[:, 0]) == [7, 8]


def test_plugin_adds_a_sensor(run_with_plugin, library, tmp_path):
    library.save(tmp_path / "a.tactum")
    (tmp_path / "rig.toml").write_text(
        'version = 1\nboard = "icebreaker"\nlibrary = "a.tactum"\n'
        '[sensor]\nkind = "user"\nvalues = [0, 0, -8]\n'
    )
    assert '"push"' in run_with_plugin("run rig.toml --backend cpu")


def test_plugin_adds_a_backend(run_with_plugin, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    status = json.loads(run_with_plugin("run rig.toml --backend user --arm --json"))
    assert status["axes"]["x"]["homed"] and not status["faults"]


@pytest.mark.parametrize("command", RELEASED_OPTIONS)
def test_command_keeps_its_options(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = re.findall(r"(?<![\w-])--?[a-z][-\w]*", capsys.readouterr().out)
    assert set(RELEASED_OPTIONS[command].split()) <= set(options)
