"""Run the commands in each example rig file's header comment, in an empty directory."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from tactum.cli import main
from tactum.recording import read_recording
from tactum.runlog import read_run_log
from tests.support.paths import EXAMPLES


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", "rig.sock")
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_example(name):
        text = (EXAMPLES / name / "rig.toml").read_text()
        for seed, command in enumerate(re.findall(r"^#     tactum (.*)", text, re.MULTILINE)):
            Path("rig.toml").write_text(f"{text}seed = {seed}\n")
            log = ["--log", "run.mcap"] * command.startswith("run")
            capsys.readouterr()
            with Path("/dev/null").open() as empty_stdin:
                monkeypatch.setattr("sys.stdin", empty_stdin)
                assert main([*shlex.split(command), *log, "--json"]) == 0
        return json.loads(capsys.readouterr().out), read_run_log("run.mcap")

    return run_example


def test_force_stage_guidance_reproduces_demonstration(run_example):
    status, log = run_example("force_stage")
    demonstration = read_recording("lessons/1.csv", ["fx", "x", "y", "z"])
    led_mm = demonstration.samples[-1, 1:] - demonstration.samples[0, 1:]
    # 6 N of the 15 N full-speed force, minus the deadband, for 3 x 0.7 s.
    assert led_mm[0] == pytest.approx((6 / 15 - 0.05) / 0.95 * 40 * 2.1, rel=0.15)
    assert np.ptp(demonstration.samples[:50, 1]) < 0.05, "x must not move before force is applied"
    guided_mm = [axis["position"] for axis in status["axes"].values()] - demonstration.samples[
        0, 1:
    ]
    assert guided_mm == pytest.approx(led_mm, rel=0.35)
    assert np.mean(log.gestures == log.labels) > 0.85


def test_camera_slider_follows_wrist_gestures(run_example):
    status, log = run_example("camera_slider")
    assert status["axes"]["pan"]["position"] == pytest.approx(45, abs=0.1)
    slide_mm = log.positions[log.axes_t_s > log.sample_t_s[0], 0]
    assert slide_mm.max() > 80
    assert slide_mm[-1] < slide_mm.max() - 30
