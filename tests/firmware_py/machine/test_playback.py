"""Tests of skill playback on the simulated core and its motors."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tactum.cli import main
from tactum.commands import client, play
from tactum.errors import RigError, UserError
from tactum.events import EventLogger
from tactum.ipc.command_socket import open_command_server, send_request
from tactum.motion.path import Limits, Path
from tactum.recording import Recording
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.requests import parse_request
from tactum.skills.axis_trajectory import AxisTrajectory
from tactum.skills.file import save_skill
from tactum.skills.retiming import MAX_POINTS
from tactum.skills.skill import Skill
from tactum.skills.spline_path import plan_spline_path
from tactum_host import learn
from tactum_host.skill_learning import METHODS
from tests.support.rig_bench import (
    Bench,
    PathChecker,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)
from tests.support.skill_cases import compute_curve_distances, compute_minimum_jerk, letter_spline

LETTER_CM = letter_spline(compute_minimum_jerk(np.linspace(0, 1, 400))) / 50
SKILL = Skill("keypoints", ("x", "y"), ("cm", "cm"), 0.8, LETTER_CM)


class FakeConnection:
    """An in-process client connection to the control loop, without a socket."""

    is_disconnected, result = False, None

    def __init__(self, request):
        self.request_line = json.dumps(request).encode()

    def receive_data(self):
        pass

    send_acknowledgment = receive_data

    def send_reply(self, result):
        self.result = result


class PlaybackHarness:
    """A two-axis simulated rig whose control loop takes its requests from this object.

    `interrupt` is called once, `interrupt_after_s` into a request.
    """

    def __init__(self, directory):
        axes = (make(travel=(-2, 20)) for make in (make_servo_axis, make_stepper_axis))
        self.bench = Bench(rig := make_rig(*axes), make_compiled_board(rig)).arm_axes()
        self.path, self.pending, self.positions_mm = directory / "a.skill", [], []
        self.interrupt_after_s, self.interrupt = np.inf, None
        self.loop = ControlLoop(
            self.bench.machine, EventLogger(self.bench.board, None, None), command_server=self
        )
        self.witness, self.bench.update = PathChecker(self.bench), self.loop.tick

    def poll_requests(self):
        pending, self.pending = self.pending, []
        return pending

    def submit_request(self, _, request):
        """Submit `request` and tick until it is answered, logging the motors' positions."""
        self.pending.append(connection := FakeConnection(request))
        due_s = self.bench.board.now_s() + self.interrupt_after_s
        while connection.result is None:
            assert len(self.positions_mm) < 5000
            self.bench.tick()
            self.positions_mm.append(
                [self.bench.get_true_position_mm(0), self.bench.get_true_position_mm(1)]
            )
            if self.bench.board.now_s() > due_s:
                due_s = self.interrupt_after_s = np.inf
                self.interrupt()
        if isinstance(connection.result, UserError | RigError):
            raise connection.result
        return {**connection.result, "backend": "sim"}

    def play_skill(self, *arguments, skill=SKILL):
        """Save `skill`, run `tactum play` on it with `arguments`, and return the exit status."""
        save_skill(self.path, skill)
        return main(["play", str(self.path), "--json", *arguments])


@pytest.fixture
def harness(tmp_path, monkeypatch):
    harness = PlaybackHarness(tmp_path)
    for module in client, play:
        monkeypatch.setattr(module, "send_request", harness.submit_request)
    yield harness
    harness.bench.run_for(0.01)
    assert not harness.bench.fault_names and harness.bench.machine.is_at_rest


@pytest.mark.parametrize("speed", ["1", "100"])
def test_play_leads_in_and_draws_letter(harness, speed):
    harness.bench.home_axes()
    assert harness.play_skill("--speed", speed) == 0
    assert compute_curve_distances(np.array(harness.positions_mm), 10 * LETTER_CM).max() < 0.25
    assert harness.positions_mm[-1] == pytest.approx([10, 3], abs=0.05)
    assert harness.witness.check_count > 100


def test_play_start_frame_skill_begins_at_current_position(harness):
    harness.bench.home_axes().move_to(x=3, y=9)
    relative = replace(SKILL, frame="start")
    assert (
        harness.play_skill("--axes", "y=x,x=x", skill=relative) == 2
    )  # x would go below its travel.
    assert harness.play_skill("--axes", "y=x", skill=relative) == 0
    assert harness.positions_mm[-1] == pytest.approx([3, 11.4], abs=0.05)


def test_play_start_frame_skill_with_goal_begins_where_moving_axes_stop(harness):
    skill = Skill(
        "gmr",
        ("x",),
        ("mm",),
        0.3,
        3 * compute_minimum_jerk(np.linspace(0, 1, 50))[:, None],
        "start",
    )
    harness.bench.home_axes()
    harness.interrupt_after_s = 0.1
    harness.interrupt = lambda: harness.play_skill("--goal", "x=18", skill=skill)
    with pytest.raises((RigError, UserError), match="tactum play"):
        harness.submit_request(None, {"command": "move", "targets": {"x": 19}})
    x_mm = np.array(harness.positions_mm)[:, 0]
    assert (np.maximum.accumulate(x_mm) - x_mm).max() < 0.1
    assert x_mm[-1] == pytest.approx(18, abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_play_accepts_learned_skill_that_spans_full_travel(harness, method):
    phases = [np.linspace(0, 1, count) for count in (200, 240)]
    rows = [
        -2 + 22 * compute_minimum_jerk(np.clip(1.4 * array - 0.2, 0, 1))[:, None]
        for array in phases
    ]
    recordings = [
        Recording(np.linspace(0, 0.6, len(array)), ("x",), ("mm",), array) for array in rows
    ]
    skill = learn(recordings, method).skill
    assert np.ravel(skill.ends) == pytest.approx([-2, 20])
    harness.bench.home_axes()
    assert harness.play_skill(skill=skill) == 0


def test_play_does_not_move_if_unhomed_or_out_of_travel(harness, capsys):
    assert harness.play_skill() == 2
    assert "x is not homed" in capsys.readouterr().err
    harness.bench.home_axes()
    assert harness.play_skill("--goal", "x=2.1") == 2
    assert "needs x to reach 21 mm" in capsys.readouterr().err
    assert harness.play_skill("--steer", "--goal", "1,1") == 2
    assert "no skill is playing" in capsys.readouterr().err
    harness.bench.run_for(0.1)
    assert np.abs(harness.positions_mm).max() < 0.02


@pytest.mark.parametrize(
    ("arguments", "end_mm", "status"),
    [
        (["--steer", "--goal", "1.5,0.5"], [15, 5], 1),
        (["--goal", "1.2,0"], [12, 0], 1),
        (["--goal", "9,0"], [10, 3], 0),  # Rejected, so the first skill continues.
    ],
)
def test_play_preempts_running_skill_unless_rejected(harness, arguments, end_mm, status):
    harness.bench.home_axes()
    harness.interrupt_after_s, harness.interrupt = 0.5, lambda: harness.play_skill(*arguments)
    assert harness.play_skill() == status
    assert harness.positions_mm[-1] == pytest.approx(end_mm, abs=0.05)


@pytest.mark.parametrize("tick", [0, 700, 1500, 3000])
@pytest.mark.parametrize("margin", [2, 30, 300, 3000])
def test_steer_to_nearer_goal_does_not_overshoot(tick, margin):
    phases, rates = np.linspace(0, 1, 150), np.array([5, 0.01, 1e-4])
    points = np.column_stack(
        [-18_000 * compute_minimum_jerk(np.minimum(2 * phases, 1)), 900 * np.sin(3 * phases) ** 4]
    )
    limits = Limits(*np.column_stack([rates, rates]))
    initial_path = plan_spline_path(Path.at_rest(0, [0, 0]), 0, [0, 1], points, 100, True, limits)
    goal = initial_path.stop(tick, limits).end_counts[0] - margin
    path = initial_path.steer_to(tick, {0: goal}, limits).steer_to(
        tick + 10, {1: initial_path.end_counts[1]}, limits
    )
    ticks = range(tick + 10, path.end_tick + 20, 10)
    states = np.array([initial_path.state_at(tick), *map(path.state_at, ticks)])
    assert path.end_counts[0] == goal and states[:, 0, 0].min() > goal - 0.5
    assert (np.abs(states[:, 1:]).max(axis=(0, 2)) <= rates[:2]).all()
    assert np.abs(np.diff(states[:, 2], axis=0)).max() <= 10.001 * rates[2]
    assert states[1:, 0, 1] == pytest.approx(
        [initial_path.state_at(sample_tick)[0][1] for sample_tick in ticks], abs=0.5
    )


def test_play_steer_unwraps_goal_to_nearest_turn(harness):
    harness.bench.home_axes()
    skill = replace(SKILL, periods={"x": 360})
    harness.interrupt_after_s = 0.5
    harness.interrupt = lambda: harness.play_skill("--steer", "--goal", "x=-358.5", skill=skill)
    harness.play_skill(skill=skill)
    assert harness.positions_mm[-1] == pytest.approx([15, 3], abs=0.05)


def test_stop_interrupts_playing_skill(harness):
    harness.bench.home_axes()
    harness.interrupt_after_s, harness.interrupt = 0.5, lambda: main(["stop", "--json"])
    assert harness.play_skill() == 1
    assert np.linalg.norm(np.subtract(harness.positions_mm[-1], [10, 3])) > 2


@pytest.mark.parametrize("points", ["", "AAAA", "!", "AAAAAAAA+H8AAAAAAAD4fw=="])
def test_play_request_rejects_malformed_points(harness, points):
    harness.bench.home_axes()
    with pytest.raises(UserError, match="tactum play"):
        harness.submit_request(None, {"command": "play", "axes": ["x"], "points": points})


def test_play_request_of_maximum_size_round_trips_through_socket(tmp_path_factory):
    points = np.random.default_rng(0).normal(size=(MAX_POINTS, 8))
    request = {
        "command": "play",
        **AxisTrajectory(tuple("abcdefgh"), points, 0.01, False).encode_request(),
    }
    path = tmp_path_factory.mktemp("s") / "rig.sock"
    with open_command_server(path) as console, ThreadPoolExecutor() as pool:
        answer = pool.submit(send_request, path, request)
        while not (connections := list(console.poll_requests())):
            assert not answer.done()
        connections[0].send_reply({})
    parsed = parse_request(connections[0].request_line)
    assert (
        AxisTrajectory.decode_request(parsed.axes, parsed.points, parsed.duration_s, False).points
        == points
    ).all()
