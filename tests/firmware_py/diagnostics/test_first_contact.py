"""Tests of `tactum init`, `doctor` and `bench` on the simulated core and a fake spidev."""

import fcntl
import io
import json
import socket
import sys
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tactum.cli import main
from tactum.config.rig import RigConfig, load_rig
from tactum.config.template import MOTOR_DESCRIPTIONS, SENSOR_TEMPLATES
from tactum.diagnostics import doctor as doctor_module
from tactum.diagnostics import link_checks, sensor_checks
from tactum.diagnostics.doctor import Doctor
from tactum.diagnostics.jitter import evaluate_jitter
from tactum.diagnostics.rig_detection import query_running_status
from tactum.ipc.command_socket import send_request
from tactum.recording import write_recording
from tactum.runtime.run import run_rig
from tactum.sensors.calibration import compute_rotation_matrix
from tactum.sensors.sensor_input import SensorInput
from tactum.wire.frames import Command
from tactum_sim import backend, pins
from tests.support import pressing_rig
from tests.support import sensor_mocks as mocks
from tests.support.rig_bench import make_compiled_board

LOW_JITTER = {"rate_hz": 1000, "ticks": 1000, "worst_latency_us": 80, "real_time": True}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", str(tmp_path / "s"))
    monkeypatch.setattr(doctor_module, "measure_jitter", lambda *_: LOW_JITTER)
    monkeypatch.setattr(link_checks, "FRAMES_PER_CLOCK", 10)
    return tmp_path


@pytest.fixture
def tactum(capsys):
    def run_command(line):
        status, (out, err) = main(line.split()), capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command


@pytest.fixture
def init(tactum, directory):
    def run_init(options="", *changes):
        """Run `tactum init`, apply the (old, new) text `changes`, and load the rig file."""
        assert tactum(f"init {options}").status == 0
        path = directory / "rig.toml"
        text = path.read_text().replace("/dev/", f"{directory}/")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        path.write_text(text)
        return load_rig(path)

    return run_init


@pytest.fixture
def doctor(tactum):
    def run_doctor(options=""):
        """Run `tactum doctor`, and return each check's result text by check name."""
        result = tactum(f"doctor rig.toml --json --for 0.05 {options}")
        report = json.loads(result.out)
        assert result.status == (0 if report["ok"] else 1)
        assert all(item["remedy"] for item in report["checks"] if item["verdict"] == "failed")
        return {item["check"]: " ".join(list(item.values())[1:]) for item in report["checks"]}

    return run_doctor


@pytest.fixture
def wire(init, directory, monkeypatch):
    """Put a board behind a fake spidev that corrupts half of the transfers above `clean_hz`."""
    board, noise = make_compiled_board(init()), np.random.default_rng(1)
    wire = SimpleNamespace(board=board, clean_hz=1e9, commands=[], is_disconnected=False)
    (directory / "spidev0.0").touch()

    class SpiDev:
        def open_path(self, path):
            self._file = open(path, "rb")  # noqa: PTH123, SIM115
            self.fileno, self.close = self._file.fileno, self._file.close

        def xfer(self, data):
            wire.commands.append(data[0])
            received = list(board.transfer(data))
            received[9 % len(data)] ^= self.max_speed_hz > wire.clean_hz and noise.random() < 0.5
            return [0xFF] * len(data) if wire.is_disconnected else received

    monkeypatch.setitem(sys.modules, "spidev", SimpleNamespace(SpiDev=SpiDev))
    return wire


@pytest.fixture
def boards(monkeypatch):
    """Record the latest simulated board opened. `rewire` overrides its first motor's fields."""
    boards = SimpleNamespace(rewire={}, latest=None)

    def open_board(spec, motors, spi_hz, make=backend.SimulatedBoard):
        for name, value in boards.rewire.items():
            motors[name][0] = value
        boards.latest = make(spec, motors, spi_hz)
        return boards.latest

    monkeypatch.setattr(backend, "SimulatedBoard", open_board)
    return boards


@pytest.mark.parametrize(
    ("sensor", "motor"),
    [*zip(["none", *SENSOR_TEMPLATES], [*MOTOR_DESCRIPTIONS, *MOTOR_DESCRIPTIONS], strict=True)],
)
def test_init_rig_arms_homes_and_moves_on_simulator(init, directory, sensor, motor):
    address = f"--address {mocks.LOOPBACK}" * (sensor == "ati_netft")
    rig = init(f"--sensor {sensor} --motor {motor} --axes x,lift {address}")
    stop = threading.Event()
    runner = threading.Thread(
        target=run_rig,
        args=(rig.path,),
        kwargs={"socket_path": directory / "s", "should_stop": stop.is_set},
    )
    runner.start()
    try:
        mocks.wait_for(lambda: query_running_status(directory / "s"))
        mocks.wait_for(
            lambda: not send_request(directory / "s", {"command": "status"})["sensor_problem"]
        )
        for command in "arm", "home":
            send_request(directory / "s", {"command": command})
        status = send_request(directory / "s", {"command": "move", "targets": {"lift": 1}})
    finally:
        stop.set()
        runner.join()
    assert status["axes"]["lift"]["position"] == pytest.approx(1, abs=0.05)
    assert not status["faults"]


@pytest.mark.parametrize("sensor", SENSOR_TEMPLATES)
def test_init_writes_keys_accepted_by_sensor_driver(init, sensor):
    with closing(mocks.MockNetFt()) as server:
        ports = (
            f"port = {server.options['port']}\nhttp_port = {server.options['http_port']}\nstale_s"
        )
        options, *changes = {
            "ati_netft": [f"--address {mocks.LOOPBACK}", ("stale_s", ports)],
            "csv_udp": ["", ("5005", str(mocks.find_free_udp_port()))],
        }.get(sensor, [""])
        rig = init(f"--sensor {sensor} --motor none {options}", *changes)
        with closing(SensorInput(rig, "cpu")) as sensor_input:
            assert sensor_input.channels[0] in ("fx", "ax")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("mine.toml", "exists already"),
        ("link.toml", "exists already"),
        ("mine.toml/rig.toml", "exists already"),
        ("--sensor ati_netft", "--address"),
        ('--sensor ati_netft --address a"b', "IPv4"),
        ("--axes a,b,c,d,e,f,g,h,i", "has 4 axes"),
        ("--axes x,x", "different word"),
        ("--motor none", "a sensor alone"),
    ],
)
def test_init_rejects_invalid_options_without_changing_files(tactum, directory, options, message):
    (directory / "mine.toml").write_text("mine")
    (directory / "link.toml").symlink_to("elsewhere.toml")
    result = tactum(f"init {options}")
    assert (result.status, message in result.err) == (2, True)
    assert sorted(path.name for path in directory.iterdir()) == ["link.toml", "mine.toml"]
    assert (directory / "mine.toml").read_text() == "mine"


def test_doctor_passes_working_board_without_motion_commands(wire, doctor):
    results = doctor("--backend spi")
    assert {"permissions", "spi", "identity", "bitstream", "spi clock", "jitter"} <= set(results)
    assert all(text.startswith("ok") for text in results.values())
    assert "clean up to 16 MHz" in results["spi clock"]
    assert set(wire.commands) == {0, Command.IDENTIFY, Command.CONNECT, Command.STATUS}


@pytest.mark.parametrize(
    ("clean_hz", "verdict", "advice"),
    [
        (9e6, "ok clean up to 8 MHz", ""),
        (5e6, "warning clean up to 4 MHz", "clock_hz to 2000000"),
        (3e6, "failed clean up to 2 MHz", "clock_hz to 500000"),
        (1e5, "failed frames are damaged at every clock", "Shorten"),
    ],
)
def test_doctor_finds_highest_error_free_clock_despite_retries(
    wire, doctor, clean_hz, verdict, advice
):
    wire.clean_hz = clean_hz
    result = doctor("--backend spi")["spi clock"]
    assert result.startswith(verdict)
    assert advice in result


def test_doctor_gives_hint_for_each_link_fault(wire, doctor, directory):
    wire.board.force_high(pins.STOP_LOOP)
    assert "Release the button" in doctor("--backend spi")["faults"]
    path = directory / "rig.toml"
    path.write_text(path.read_text().replace('unit = "mm"', 'unit = "mm"\nport = 3'))
    assert "tactum build" in doctor("--backend spi")["bitstream"]
    wire.is_disconnected = True
    assert "MISO is stuck high" in doctor("--backend spi")["spi"]
    (directory / "spidev0.0").unlink()
    assert "dtparam=spi=on" in doctor("--backend spi")["permissions"]


def test_doctor_and_bench_do_not_use_locked_spi_device(wire, doctor, tactum, directory):
    with (directory / "spidev0.0").open() as device:
        fcntl.flock(device, fcntl.LOCK_EX)
        assert list(doctor("--backend spi")) == ["running rig"]
        assert "a rig is running" in tactum("bench rig.toml --backend spi").err
    assert not wire.commands


def test_doctor_only_queries_status_of_running_rig(init, doctor, tactum, directory, boards):
    rig, stop = init(), threading.Event()
    options = {"socket_path": directory / "s", "should_stop": stop.is_set}
    runner = threading.Thread(target=run_rig, args=(rig.path,), kwargs=options)
    runner.start()
    try:
        board = mocks.wait_for(lambda: boards.latest)
        send_request(directory / "s", {"command": "arm"})
        assert doctor()["running rig"].startswith("warning")
        assert doctor("--directions")["running rig"].startswith("failed")
        assert tactum("bench rig.toml").status == 2
        assert send_request(directory / "s", {"command": "status"})["state"] == "armed"
        assert boards.latest is board
    finally:
        stop.set()
        runner.join()


class UdpForceSource(mocks.PeriodicThread):
    """A fake sensor that repeatedly sends `force` as CSV over loopback UDP."""

    def __init__(self):
        self.port, self.force = mocks.find_free_udp_port(), np.zeros(3)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.start()

    def step(self):
        self._socket.sendto(",".join(map(str, self.force)).encode(), (mocks.LOOPBACK, self.port))

    def close(self):
        self.stop()
        self._socket.close()

    def get_rig_replacements(self):
        remove_simulated_sensor = ('kind = "script"\nchannels = "wrench"', "")
        return [
            ("5005", str(self.port)),
            ("stale_s = 0.1", "stale_s = 10"),
            ("[sim.sensor]", "#"),
            remove_simulated_sensor,
        ]


@pytest.fixture
def force_source():
    with closing(UdpForceSource()) as force_source:
        yield force_source


def test_doctor_reports_sensor_load_at_rest(init, doctor, force_source):
    force_source.force = np.array([1.5, 0, 0])
    init("--sensor csv_udp --motor none", *force_source.get_rig_replacements())
    assert "fx 1.5 N" in doctor("--backend cpu")["sensor"]
    force_source.force = np.array([0, 0, 25])
    assert doctor("--backend cpu")["sensor"].startswith("failed the load reached 25 N")


def test_direction_check_is_skipped_without_sensor(init, doctor, monkeypatch):
    monkeypatch.setattr(sensor_checks, "FIRST_SAMPLE_TIMEOUT_S", 1.0)
    init("--sensor ft300")
    results = doctor("--backend cpu --directions")
    assert results["sensor"].startswith("failed no sample received for")
    assert results["directions"].startswith("skipped")


@pytest.mark.parametrize(
    ("latency_us", "drives_board", "verdict"),
    [
        (900, True, "ok"),
        (3000, True, "warning"),
        (30_000, True, "failed"),
        (30_000, False, "warning"),
    ],
)
def test_jitter_check_compares_latency_with_tick_and_watchdog(latency_us, drives_board, verdict):
    jitter = LOW_JITTER | {"worst_latency_us": latency_us, "real_time": False}
    priority, result = evaluate_jitter(jitter, RigConfig(), drives_board)
    assert (priority.verdict, result.verdict) == ("warning", verdict)
    assert "rtprio" in priority.remedy


def run_direction_check(rig, boards, directory, before_nudge=lambda: None):
    """Run the direction check with a scripted operator who reports the motor's true direction.

    The operator accepts every prompt except the sensor check. Returns the result text for axis x
    and the distance moved in mm.
    """

    def answer_prompt(question):
        assert not boards.latest.outputs >> pins.ENABLE & 1
        if "Which way" not in question:
            before_nudge() if "Nudge" in question else None
            return "n" if "sensor" in question else "y"
        boards.latest.sleep(0.2)
        return "0+-"[int(np.sign(round(boards.latest.motors["position"][0])))]

    findings = Doctor(rig, "sim", directory / "s", 0.05, answer_prompt, 0.15).run_checks()
    results = {item.check: " ".join(item[1:]) for item in findings}
    return results["axis x"], abs(boards.latest.motors["position"][0]) / rig.axes[
        "x"
    ].counts_per_unit


@pytest.mark.parametrize(
    ("motor", "rewire", "present", "absent"),
    [
        ("pwm_dir", {}, ["ok"], []),
        ("pwm_dir", {"motor_sign": -1}, ["invert_motor to true"], ["invert_encoder"]),
        ("bridge", {"encoder_sign": -1}, ["invert_encoder to true"], ["invert_motor"]),
        ("bridge", {"encoder_sign": -1, "motor_sign": -1}, ["invert_encoder", "invert_motor"], []),
        ("pwm_dir", {"encoder_sign": 0}, ["does not count"], ["invert"]),
        ("pwm_dir", {"friction": 1}, ["did not move", "--effort"], ["invert"]),
        ("step_dir", {}, ["ok"], []),
        ("step_dir", {"motor_sign": -1}, ["invert_motor to true"], ["encoder"]),
    ],
)
def test_direction_check_reports_miswiring_within_short_distance(
    init, boards, directory, motor, rewire, present, absent
):
    boards.rewire = rewire
    result, moved_mm = run_direction_check(init(f"--motor {motor}"), boards, directory)
    assert all(phrase in result for phrase in present), result
    assert not any(phrase in result for phrase in absent), result
    assert moved_mm < 5  # over half of the distance is coasting


def test_direction_check_does_not_move_during_emergency_stop(init, boards, directory):
    def press_emergency_stop():
        boards.latest.force_high(pins.STOP_LOOP)
        boards.latest.sleep(0.005)

    result, moved_mm = run_direction_check(init(), boards, directory, press_emergency_stop)
    assert (result.startswith("failed emergency_stop"), moved_mm) == (True, 0)


def test_direction_check_stops_at_force_limit(init, boards, directory):
    wall = 'rate_hz = 1000\nwall = { axis = "x", at = 0.1, stiffness = 1000 }'
    rig = init("--sensor ft300 --motor step_dir", ('channels = "wrench"', wall))
    result, moved_mm = run_direction_check(rig, boards, directory)
    assert "max_force_n" in result
    assert 0.1 < moved_mm < 1


@pytest.mark.parametrize(("answers", "status"), [("", 2), ("\n", 0), ("y\nno\n", 0)])
def test_direction_check_does_not_move_without_confirmation(
    init, tactum, boards, monkeypatch, answers, status
):
    init()
    monkeypatch.setattr(sys, "stdin", io.StringIO(answers))
    assert tactum("doctor rig.toml --directions --for 0.05").status == status
    assert not boards.latest.motors["position"].any()


@pytest.mark.parametrize("configured_deg", [[0, 0, 0], [0, 90, 0], [180, 0, 90]])
def test_doctor_proposes_true_sensor_mounting(init, force_source, directory, configured_deg):
    true_rotation = compute_rotation_matrix([180, 0, 90])
    mounting = ("mounting_deg = [0, 0, 0]", f"mounting_deg = {configured_deg}")
    rig = init("--sensor csv_udp --motor none", mounting, *force_source.get_rig_replacements())
    doctor = Doctor(rig, "cpu", directory / "s", 0.05)

    def answer_prompt(question):
        push = np.array([5.0 * (f"+{name}" in question) for name in "xyz"])
        force_source.force = true_rotation.T @ push + 1  # with an offset
        listener = doctor._sensor_monitor
        expected_force = compute_rotation_matrix(configured_deg) @ force_source.force
        mocks.wait_for(
            lambda: any(
                np.allclose(item.values, expected_force) for item in listener.poll_samples()
            )
        )
        return "y"

    doctor.prompt = answer_prompt
    *_, finding = doctor.run_checks()
    if configured_deg == [180, 0, 90]:
        assert finding[:2] == ("sensor axes", "ok")
    else:
        proposed = json.loads(finding.remedy.removeprefix("Set sensor.mounting_deg to ")[:-1])
        assert compute_rotation_matrix(proposed) == pytest.approx(true_rotation)


def test_bench_times_link_at_configured_clock(init, tactum, directory):
    def measure_exchange_us():
        report = json.loads(tactum("bench rig.toml --json --for 0.05").out)
        assert set(report["timings"]) == {"score_on_cpu", "replan", "spi_exchange", "score_on_core"}
        assert sum(report["jitter"]["latency_us"].values()) == 50
        return report["timings"]["spi_exchange"]["median_us"]  # simulated, so exact

    path = init().path
    fast_us = measure_exchange_us()
    path.write_text(path.read_text().replace("4_000_000", "500_000"))
    assert measure_exchange_us() > 56 * 8 / 0.5 > fast_us


def test_bench_measures_cpu_without_board(init, tactum):
    init()
    result = tactum("bench rig.toml --backend spi --for 0.02")
    assert (result.status, "Replan" in result.out, "SPI exchange" in result.out) == (1, True, False)
    assert "the board was not measured" in result.err


def test_init_binds_library_gestures_and_replays_recording(tactum, directory):
    gesture_names = {"rest": 'at  # "rest" 👍', "press": "press", "pull": "pull"}
    library = pressing_rig.train_library()
    states = tuple(replace(state, gesture=gesture_names[state.gesture]) for state in library.states)
    replace(library, states=states, zeroing=None).save(directory / "my  # own.tactum")
    write_recording(directory / "try.csv", pressing_rig.make_recording(0.4, seed=9))
    options = ["--sensor", "ft300", "--axes", "x,lift", "--library", "my  # own.tactum"]
    assert main(["init", "rigs/a.toml", *options, "--replay", "try.csv"]) == 0
    status = run_rig(directory / "rigs/a.toml")
    assert not status["failures"]
    assert status["axes"]["x"]["position"] > 1
    assert status["axes"]["lift"]["position"] == 0
    assert tactum("init b.toml --sensor ft300 --replay try.csv").status == 2


def test_init_warns_when_template_does_not_match_library(tactum, directory):
    library = pressing_rig.train_library()
    replace(library, output_units=(None,), low=10 * library.low).save(directory / "hard.tactum")
    output = tactum("init --sensor ft300 --axes x,y --library hard.tactum").out
    assert "--guide y_rate" in output
    assert "vx will be taken as mm/s" in output
    assert f"reach {-10 * library.low[0]:.0f} N" in output
