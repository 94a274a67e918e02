"""Tests of `tactum run` and its client commands as separate processes."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time

import pytest

from tactum.diagnostics.rig_detection import query_running_status
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "by_hand" / "rig.toml"


class Terminal:
    """Runs `tactum` commands in subprocesses that share one command socket."""

    def __init__(self, socket_path):
        self.socket_path = socket_path

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "tactum", *map(str, arguments), "--json"],
            env={**os.environ, "TACTUM_SOCKET": str(self.socket_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, status=0):
        """Run a command and check its exit `status`. Return its JSON, or stderr on failure."""
        process = self.start(*arguments)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return json.loads(out) if status == 0 else err

    def get_x_status(self):
        return self.run("status")["axes"]["x"]

    def wait_until(self, condition):
        deadline_s = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline_s
            time.sleep(0.05)

    def wait_for_rest(self):
        """Return the x setpoint once three consecutive readings are equal."""
        setpoints = []
        self.wait_until(
            lambda: (
                setpoints.append(self.get_x_status()["setpoint"])
                or setpoints[-3:].count(setpoints[-1]) == 3
            )
        )
        return setpoints[-1]


@pytest.fixture
def terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("s") / "rig.sock")
    terminal.rig = terminal.start("run", EXAMPLE, "--backend", "sim")
    terminal.wait_until(lambda: query_running_status(terminal.socket_path))
    yield terminal
    terminal.rig.kill()
    terminal.rig.communicate()


def test_client_commands_control_running_rig(terminal):
    assert stat.S_IMODE(terminal.socket_path.stat().st_mode) == 0o660
    assert terminal.run("status")["state"] == "disarmed"
    assert "running already" in terminal.run("run", EXAMPLE, status=2)
    assert "tactum arm" in terminal.run("jog", "x", 5, status=2)
    assert terminal.run("arm")["state"] == "armed"
    assert "not homed" in terminal.run("move", "x=5", status=2)
    assert terminal.run("move", "turn=-9", "--by")["axes"]["turn"]["setpoint"] == pytest.approx(-9)
    assert all(axis["homed"] for axis in terminal.run("home")["axes"].values())
    assert "from 0 to 200" in terminal.run("move", "x=201", status=2)
    assert "Did you mean 'turn'" in terminal.run("move", "trun=1", status=2)
    axes = terminal.run("move", "x=25", "turn=90")["axes"]
    assert (axes["x"]["setpoint"], axes["turn"]["setpoint"]) == pytest.approx((25, 90))
    assert terminal.run("jog", "x", -20, "--for", 0.5)["axes"]["x"]["setpoint"] == pytest.approx(
        15, abs=0.3
    )

    assert "overspeed" in terminal.run("jog", "x", 0.9, "--effort", status=1)
    assert "tactum reset" in terminal.run("arm", status=2)
    assert terminal.run("reset")["state"] == "holding"
    assert terminal.run("stop", "--disarm")["state"] == "disarmed"

    with socket.socket(socket.AF_UNIX) as raw_client:
        raw_client.connect(str(terminal.socket_path))
        raw_client.sendall(b"\xff{]\n")
        assert b"not JSON" in raw_client.recv(999)

    terminal.rig.terminate()
    assert terminal.rig.wait(60) == 1, "a run with a fault must exit with status 1"
    assert "tactum run" in terminal.run("status", status=2)


def test_motion_stops_when_client_dies_stalls_or_is_preempted(terminal):
    terminal.run("arm")
    terminal.run("home")

    def start_motion(*arguments):
        start = terminal.get_x_status()["setpoint"]
        process = terminal.start(*arguments)
        terminal.wait_until(lambda: terminal.get_x_status()["setpoint"] > start)
        return process

    move = start_motion("move", "x=200", "--speed", 0.02)
    move.kill()
    assert terminal.wait_for_rest() < 100

    jog = start_motion("jog", "x", 2, "--for", 999)
    jog.send_signal(signal.SIGSTOP)
    assert terminal.wait_for_rest() < 100
    jog.send_signal(signal.SIGCONT)
    assert "stopped renewing" in jog.communicate(timeout=60)[1]

    jog = start_motion("jog", "x", 2, "--for", 999)
    terminal.run("stop")
    assert "interrupted by 'tactum stop'" in jog.communicate(timeout=60)[1]

    move = start_motion("move", "x=200", "--speed", 0.02)
    assert terminal.run("move", "x=1")["axes"]["x"]["setpoint"] == 1
    assert move.wait(60) == 1

    start_motion("jog", "x", 2, "--for", 999)
    terminal.rig.send_signal(signal.SIGINT)
    summary = json.loads(terminal.rig.communicate(timeout=60)[0])
    assert (terminal.rig.returncode, summary["state"], summary["failures"]) == (0, "disarmed", [])
