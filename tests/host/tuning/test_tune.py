"""Tests of `tactum tune` on the simulated gateware, as the sim back end and as a fake board."""

import fcntl
import io
import json
import os
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tactum.cli import main
from tactum.config.axes import SimulatedMotorConfig
from tactum.config.rig import load_rig
from tactum.events import EventLogger
from tactum.link import backends
from tactum.runlog import LogHeader, RunLogWriter
from tactum.sensors import Sample, sensor_input
from tactum_host.commands import tune as command
from tactum_host.tuning import interlocks, trial_runner, tuner
from tactum_sim import pins
from tests.support.rig_bench import Bench, make_compiled_board
from tests.support.tuning_cases import ARM_FILE

RIG_PATH = Path("rig.toml")
# The gains are unstable, and the `sim` keys differ from the motor on the fake board.
LIFT_RIG_TEXT = """\
[link]
device = "spidev"

[axes.feed]
unit = "mm"
driver = "step_dir"
counts_per_unit = 80
max_speed = 20
max_acceleration = 200
max_jerk = 4000

[axes.lift]
unit = "mm"
driver = "bridge"
counts_per_unit = 400
max_speed = 80
max_acceleration = 2000
max_jerk = 100_000
travel = [0, 40]
switch = true
home = "low"
home_position = -1
home_speed = 30
servo = { kp = 30, max_effort = 0.9 }
sim = { top_speed = 90, time_constant_s = 1 }
"""
LIFT_MOTOR = SimulatedMotorConfig(300, 0.025, friction=0.06, load=0.2, brake=True, start=4)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", str(tmp_path / "s"))


@pytest.fixture
def tune(capsys):
    def run_tune(options):
        status, (out, err) = main(f"tune rig.toml {options}".split()), capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_tune


def replace_simulated_motor(rig, name, motor):
    return replace(rig, axes={**rig.axes, name: replace(rig.axes[name], sim=motor)})


@pytest.fixture
def board(monkeypatch):
    """A simulated lift that replaces the `spi` back end.

    Before each transfer, `before_transfer` is called and (position in mm, velocity in mm/s, enable
    pin) is appended to `history`.
    """
    RIG_PATH.write_text(LIFT_RIG_TEXT)
    board = make_compiled_board(replace_simulated_motor(load_rig(RIG_PATH), "lift", LIFT_MOTOR))
    board.history, board.before_transfer, board.is_interrupted = [], lambda: None, False
    transfer = board.transfer

    def record_and_transfer(data):
        board.before_transfer()
        lift = board.motors[1]
        board.history.append((lift["position"] / 400, lift["velocity"] / 400, is_enabled(board)))
        return transfer(data)

    board.transfer = record_and_transfer
    monkeypatch.setattr(backends, "load_plugin", lambda *_: lambda rig: nullcontext(board))
    monkeypatch.setattr(command, "install_stop_handlers", lambda: lambda: board.is_interrupted)
    monkeypatch.setattr(
        trial_runner, "enter_real_time_mode", lambda request_priority: nullcontext()
    )
    return board


def is_enabled(board):
    return board.outputs >> pins.ENABLE & 1


def test_tune_identifies_and_tunes_rehabilitation_arm(tune):
    shutil.copy(ARM_FILE, RIG_PATH)
    result = tune("--backend sim --json --write --plot arm.png")
    report = json.loads(result.out)
    assert result.status == 0
    assert report["itae"] < report["ziegler_nichols_fed_itae"] / 2
    assert report["ziegler_nichols_fed_itae"] < report["ziegler_nichols_itae"]
    assert report["overshoot"] < 0.05
    elbow = report["axes"]["elbow"]
    assert elbow["responses"]["tuned"]["itae"] == pytest.approx(report["itae"], rel=0.5)
    model, angles = elbow["model"], np.radians([-45, -45 + elbow["distances"][0]])
    expected_model = [240, 0.12, 0.04, *0.25 * np.cos(angles)]
    assert list(model.values())[:5] == pytest.approx(expected_model, rel=0.03)
    assert Path("arm.png").read_bytes().startswith(b"\x89PNG")
    assert RIG_PATH.read_text().count("#") == ARM_FILE.read_text().count("#")

    rig = load_rig(RIG_PATH)
    assert rig.axes["elbow"].servo.kp == elbow["gains"]["kp"]
    for inertia_scale in (0.7, 1.3):
        motor = replace(rig.axes["elbow"].sim, time_constant_s=0.12 * inertia_scale)
        perturbed_rig = replace_simulated_motor(rig, "elbow", motor)
        test_bench = Bench(perturbed_rig, make_compiled_board(perturbed_rig)).arm_axes().home_axes()
        test_bench.move_to(elbow=0)
        test_bench.run_for(0.25)
        assert not test_bench.fault_names
        assert test_bench.machine.readings[0].position == pytest.approx(0, abs=0.005)


def test_tune_on_board_asks_homes_respects_limits_and_disarms_only_at_start(
    tune, board, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    result = tune("--backend spi --json --effort 0.8 --evaluations 600")
    assert result.status == 0
    assert "lift: 12.8 mm" in result.err
    (lift,) = json.loads(result.out)["axes"].values()
    assert list(lift["model"].values())[:4] == pytest.approx([300, 0.025, 0.06, 0.2], rel=0.05)
    assert lift["responses"]["before"]["phase_margin_deg"] < 0
    assert lift["responses"]["checked"]["peak_effort"] < 0.8001
    position, velocity, enabled = np.array(board.history).T
    assert -2 < position.min() < position.max() < 4 + 12.8 + 0.5
    assert abs(velocity).max() < 1.1 * 80
    assert abs(position[enabled == 0] - 4).max() < 0.4
    assert board.motors["position"][0] == 0
    assert not is_enabled(board)
    assert RIG_PATH.read_text() == LIFT_RIG_TEXT


def test_tune_does_not_write_gains_that_fail_on_core(tune, board, monkeypatch):
    def design_and_unload(*arguments, design=tuner.design_gains):
        board.motors["time_constant_s"][1] /= 5
        return design(*arguments)

    monkeypatch.setattr(tuner, "design_gains", design_and_unload)
    monkeypatch.setattr(tuner, "MAX_ATTEMPTS", 1)
    result = tune("--backend spi --arm --write --evaluations 300 --distance 5")
    assert result.status == 1
    assert "lift keeps its old gains" in result.err
    assert RIG_PATH.read_text() == LIFT_RIG_TEXT
    assert not is_enabled(board)


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_tune_makes_no_transfer_without_consent(tune, board, monkeypatch, answer):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    assert tune("--backend spi").status == 2
    assert not board.history


def test_tune_refuses_locked_link(tune, board):
    with Path("spidev").open("w") as device:
        fcntl.flock(device, fcntl.LOCK_EX)
        assert "a running rig owns" in tune("--backend spi --arm").err
    assert not board.history


def test_tune_never_arms_axis_that_moves_while_disarmed(tune, board):
    board.motors["has_brake"] = False
    board.motors["load"][1] = -0.061
    assert "moves while it is disarmed" in tune("--backend spi --arm").err
    assert not np.array(board.history)[:, 2].any()


@pytest.mark.parametrize(("cause", "status"), [("ctrl-c", 130), ("enable", 1), ("encoder", 1)])
def test_tune_stops_and_disarms_on_failure_during_move(tune, board, monkeypatch, cause, status):
    switch = SimpleNamespace(poll_enable_switch=lambda: True)
    monkeypatch.setattr(interlocks, "open_gpio", lambda *_: nullcontext(switch))

    def inject_failure():
        if board.motors["position"][1] > 4.5 * 400:
            board.is_interrupted = cause == "ctrl-c"
            switch.poll_enable_switch = lambda: cause != "enable"
            board.motors["encoder_sign"][1] = cause != "encoder"

    board.before_transfer = inject_failure
    assert tune("--backend spi --arm --write").status == status
    assert not is_enabled(board)
    assert cause == "encoder" or max(board.history)[0] < 6.5  # the move's target was 7.2
    assert np.count_nonzero(np.diff(np.array(board.history)[:, 2]) > 0) == 1
    assert RIG_PATH.read_text() == LIFT_RIG_TEXT


def test_tune_stops_at_force_limit(tune, board, monkeypatch):
    def read_samples(elapsed_s):
        pressed_mm = max(0, board.motors["position"][1] / 400 - 4.5)
        return [Sample(elapsed_s, np.array([100.0 * pressed_mm]))]

    wall = SimpleNamespace(
        channels=["fz"],
        units=["N"],
        duration_s=None,
        problem=None,
        read=read_samples,
        close=lambda: None,
    )
    monkeypatch.setattr(sensor_input, "load_plugin", lambda *_: lambda *_: wall)
    RIG_PATH.write_text(text := LIFT_RIG_TEXT + '[sensor]\nkind = "wall"\nmax_force_n = 5\n')
    result = tune("--backend spi --arm --write")
    assert result.status == 1
    assert "sensor.max_force_n is 5" in result.err
    assert 4.55 < max(board.history)[0] < 6.5  # the move's target was 7.2
    assert not is_enabled(board)
    assert RIG_PATH.read_text() == text


def test_tune_in_terminal_holds_stopped_axis_until_enter(tune, board, monkeypatch):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\n")  # typed before the prompt, so it must be ignored
    enabled_at_enter = []

    def interrupt_then_press_enter():
        board.is_interrupted |= board.motors["position"][1] > 4.5 * 400
        if board.now_s() > 1 and not enabled_at_enter:
            enabled_at_enter.append(is_enabled(board))
            os.write(keyboard, b"\n")

    board.before_transfer = interrupt_then_press_enter
    with os.fdopen(terminal) as stdin, os.fdopen(keyboard):
        monkeypatch.setattr(sys, "stdin", stdin)
        assert "press Enter" in tune("--backend spi --arm").err
    assert enabled_at_enter == [True]
    assert not is_enabled(board)


def test_tune_identifies_elastic_load_from_log(tune):
    RIG_PATH.write_text(
        LIFT_RIG_TEXT.replace("kp = 30", "kp = 1, ki = 5, kd = 0.01, kv = 0.003, ka = 1e-4")
    )
    motor = replace(LIFT_MOTOR, start=0, spring_hz=9, spring_damping=0.1, spring_inertia=0.6)
    rig = replace_simulated_motor(load_rig(RIG_PATH), "lift", motor)
    test_bench = Bench(rig, make_compiled_board(rig))
    header = LogHeader("rig.toml", "sim", [], [], [], [], list(rig.axes), ["mm", "mm"])
    with RunLogWriter(Path("run.mcap"), header) as log:
        event_logger = EventLogger(test_bench.board, log)
        test_bench.on_tick = lambda: event_logger.log_machine(test_bench.machine)
        test_bench.run_for(0.05)
        test_bench.arm_axes().home_axes()
        for target in (20, 5, 8, 2):
            test_bench.move_to(lift=target)
            test_bench.run_for(0.1)
    result = tune("--log run.mcap --json --evaluations 600")
    model = json.loads(result.out)["axes"]["lift"]["model"]
    assert result.status == 0
    assert list(model.values())[:7] == pytest.approx([300, 0.025, 0.06, 0.2, 0.2, 9, 0.6], rel=0.1)
    RIG_PATH.write_text(LIFT_RIG_TEXT.replace('"mm"', '"cm"'))
    assert "Use a log of this rig" in tune("--log run.mcap").err
