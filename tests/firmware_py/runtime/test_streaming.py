"""The cpu back end's guidance stream, recording, rate limiting and the bandwidth check."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tactum
from tactum.behaviors.record.labels import LabelSelector
from tactum.config.actions import BindingConfig
from tactum.errors import UserError
from tactum.link.bandwidth import check_bandwidth
from tactum.recording import Recording, read_recording, write_recording
from tactum.runtime.record import record_rig
from tactum.runtime.run import run_rig
from tactum.system.background_writer import BackgroundLineWriter
from tactum.system.rate_limiter import RateLimiter
from tactum.wire.boards import BOARDS
from tactum_host.training import train
from tests.support.rig_bench import make_rig, make_servo_axis


def make_push_recording(duration_s, seed=0):
    samples = np.random.default_rng(seed).normal((5, 20), (0.1, 0.1), (round(100 * duration_s), 2))
    times_s = np.arange(len(samples)) / 100
    return Recording(times_s, ("fx", "vx"), ("N", "mm/s"), samples, np.full(len(samples), "push"))


@pytest.fixture(scope="module")
def library():
    push = make_push_recording(3)
    pull = replace(push, samples=-push.samples, labels=np.full(300, "pull"))
    return train([push, pull], channels=["fx"], guide=["vx"], method="gmm", gaussians=1).library


@pytest.fixture
def rig_path(library, tmp_path):
    """A rig file whose replayed sensor has a gap of 0.5 s."""
    library.save(tmp_path / "taught.tactum")
    trial = make_push_recording(0.6, seed=1)
    write_recording(
        tmp_path / "trial.csv", replace(trial, times_s=trial.times_s + (trial.times_s > 0.3) / 2)
    )
    path = tmp_path / "rig.toml"
    path.write_text('library = "taught.tactum"\nsensor = { kind = "replay", file = "trial.csv" }\n')
    return path


def check_stream(messages):
    guided = [message for message in messages if message["gesture"] == "push"]
    assert len(guided) > 10
    for burst in (
        [entry for entry in guided if entry["t"] < 0.5],
        [entry for entry in guided if entry["t"] > 0.5],
    ):
        expected = [20 * min(1, (message["t"] - burst[0]["t"]) / 0.1) for message in burst]
        assert [message["values"]["vx"] for message in burst] == pytest.approx(expected, abs=0.5)
    assert all(message["units"] == {"vx": "mm/s"} for message in messages)
    assert all(message["expires_t"] == pytest.approx(message["t"] + 0.1) for message in messages)
    stale = [message for message in messages if 0.31 < message["t"] < 0.8]
    assert stale
    assert all(message["values"] == {"vx": 0} for message in (*stale, messages[-1]))


def test_stream_writes_to_stdout_and_zeroes_when_stale(rig_path):
    command = [sys.executable, "-m", "tactum", "run", rig_path, "--backend", "cpu", "--socket", "s"]
    lines = subprocess.check_output(command, cwd=rig_path.parent, text=True).splitlines()
    check_stream([json.loads(line) for line in lines])


def test_stream_sends_udp_and_notifies_systemd(rig_path, monkeypatch):
    monkeypatch.chdir(rig_path.parent)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with (
        socket.socket(type=socket.SOCK_DGRAM) as robot,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        robot.bind(("127.0.0.1", 0))
        systemd.bind("notify")
        rig_path.write_text(f"{rig_path.read_text()}output.udp_port = {robot.getsockname()[1]}")
        status = run_rig(rig_path, "cpu")
        datagrams = {robot: [], systemd: []}
        for receiver, received in datagrams.items():
            with pytest.raises(BlockingIOError):
                while True:
                    received.append(receiver.recv(4096, socket.MSG_DONTWAIT))
    check_stream([json.loads(datagram) for datagram in datagrams[robot]])
    assert list(dict.fromkeys(datagrams[systemd])) == [b"READY=1", b"WATCHDOG=1", b"STOPPING=1"]
    assert sum(status["loop"]["latency_us"].values()) == status["loop"]["ticks"] > 0


def test_override_uses_channel_outside_library(rig_path):
    trial = make_push_recording(0.3, seed=1)
    opposing = replace(trial, channels=("fx", "grip"), samples=trial.samples * [1, -1])
    write_recording(rig_path.parent / "trial.csv", opposing)
    guidance = 'guidance = { blend_s = 0, override = { vx = "grip" }, override_at = 25 }\n'
    rig_path.write_text(rig_path.read_text() + guidance)
    assert run_rig(rig_path, "cpu")["guidance"]["vx"] == pytest.approx(20 * 0.4, abs=0.5)


def test_guidance_stream_latest_expires(library):
    stream = tactum.GuidanceStream(library)
    assert stream.latest(0).values == {"vx": 0}
    for index in range(20):
        stream.push([5.0], t=index / 100)
    assert stream.latest(0.25).values["vx"] == pytest.approx(20, abs=0.1)
    assert stream.latest(0.3)[2:5] == ("unknown", 0, {"vx": 0})


def test_rate_limiter_keeps_deadlines_and_counts_overruns():
    class Clock:
        time_s = 0.0

        def now_s(self):
            return self.time_s

        def sleep(self, duration_s):
            self.time_s += duration_s + 70e-6

    clock = Clock()
    rate_limiter = RateLimiter(clock, 1000)
    for tick in range(100):
        clock.time_s += 0.0203 if tick == 50 else 0.0002
        rate_limiter.wait_for_tick()
    status = rate_limiter.get_status()
    assert clock.time_s == pytest.approx(0.119 + 70e-6)
    assert (status["overruns"], status["latency_us"]["<=100"]) == (1, 99)


def test_check_bandwidth_suggests_sufficient_clock(library):
    guide = BindingConfig("push", "guide", axes=dict.fromkeys("xyza", "vx"))
    rig = replace(make_rig(*[make_servo_axis()] * 4), bindings=(guide,))
    with pytest.raises(UserError, match=r"7\d% of a control tick") as error_info:
        check_bandwidth(rig, BOARDS["icebreaker"], library, 1000)
    clock_hz = int(str(error_info.value).split("clock_hz to ")[1].split()[0])
    faster_rig = replace(rig, link=replace(rig.link, clock_hz=clock_hz))
    check_bandwidth(faster_rig, BOARDS["icebreaker"], library, 1000)


def test_label_selector_cycles_with_button_and_selects_with_keys():
    selector, labels = LabelSelector(["a", "b"]), []
    for keys, button in (
        ("", True),
        ("", True),
        ("", True),
        ("2", False),
        ("7x", False),
        (" ", False),
    ):
        selector.handle_input(keys, button)
        labels.append(selector.label)
    assert labels == ["a", "b", "", "b", "b", ""]


def test_record_keeps_keyboard_labels_after_sigkill(tmp_path):
    (tmp_path / "rig.toml").write_text('sensor.kind = "script"\nlink.backend = "cpu"')
    output_path, (keyboard, terminal) = tmp_path / "lesson.csv", pty.openpty()
    command = [
        sys.executable,
        "-m",
        "tactum",
        "record",
        "rig.toml",
        "-o",
        output_path,
        "--socket",
        "s",
    ]
    process = subprocess.Popen([*command, "--labels", "pat,=tap"], cwd=tmp_path, stdin=terminal)
    try:
        deadline_s = time.monotonic() + 120
        for key, expected_suffix in ((b"", ",\n"), (b"1", "pat\n"), (b"2", "tap\n")):
            os.write(keyboard, key)
            while not (output_path.exists() and output_path.read_text().count(expected_suffix) > 5):
                assert time.monotonic() < deadline_s
                time.sleep(0.02)
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert list(dict.fromkeys(read_recording(output_path).labels)) == ["", "pat", "=tap"]
    second_run = subprocess.run(
        command, cwd=tmp_path, stdin=terminal, capture_output=True, check=False
    )
    assert (second_run.returncode, b"exists already" in second_run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("extra_toml", "expects_guidance"),
    [
        ("", True),
        ('[wake]\ngesture = "pull"\n[[bindings]]\ngesture = "push"\naction = "stop"', False),
        ("[gpio]\nenable_switch = 27", False),
        ("max_force_n = 4", False),
    ],
)
def test_stream_is_zero_under_each_interlock(
    rig_path, extra_toml, expects_guidance, monkeypatch, capsys
):
    switch = SimpleNamespace(poll_enable_switch=lambda: False, update_status_led=lambda _: None)
    monkeypatch.setattr("tactum.runtime.session.open_gpio", lambda *_: nullcontext(switch))
    sensor = '[sensor]\nkind = "replay"\nfile = "trial.csv"'
    rig_path.write_text(f'library = "taught.tactum"\n{sensor}\n{extra_toml}')
    status = run_rig(rig_path, "cpu")
    values = [json.loads(line)["values"]["vx"] for line in capsys.readouterr().out.splitlines()]
    assert (any(values), status["samples"], status["skipped"]) == (expects_guidance, 60, 0)


def test_line_writer_gives_slow_reader_only_newest_line():
    read_fd, write_fd = os.pipe()
    with os.fdopen(write_fd, "w") as pipe, BackgroundLineWriter(pipe, latest_only=True) as writer:
        writer.write("first\n")
        select.select([read_fd], [], [])
        for number in range(500):
            writer.write(f"{number}\n")
        while len(writer._lines) > 1:
            time.sleep(0.01)
        assert [os.read(read_fd, 9999), os.read(read_fd, 9999)] == [b"first\n", b"499\n"]


@pytest.mark.parametrize("startup_delay_s", [0, 1])
def test_record_reports_gap_and_keeps_rows(rig_path, monkeypatch, startup_delay_s):
    @contextmanager
    def enter_real_time_mode(request_priority):
        time.sleep(startup_delay_s)
        yield False

    monkeypatch.setattr("tactum.runtime.session.enter_real_time_mode", enter_real_time_mode)
    rig_path.write_text('sensor = { kind = "replay", file = "trial.csv", stale_s = 0.1 }')
    status = record_rig(rig_path, rig_path.with_name("again.csv"), "cpu")
    assert "has a gap" in status["failures"][0]
    assert len(read_recording(rig_path.with_name("again.csv")).times_s) == 60


def test_label_selector_ignores_escape_sequences():
    selector = LabelSelector(["a", "b", "c"])
    selector.handle_input("1\x1b[3~\x1bOQ", is_button_pressed=False)
    assert (selector.label, selector.is_quit_requested) == ("a", False)
