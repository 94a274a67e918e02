"""Regression tests: one fixed case of each kind of fault that the fuzzer can produce."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tactum import Library
from tactum.cli import main
from tactum.config.rig import RigConfig, load_rig
from tactum.config.wiring import build_rig_pinout
from tactum.errors import UserError
from tactum.link.driver import CoreDriver
from tactum.link.transport import LinkError
from tactum.recording import read_recording
from tactum.runlog import read_run_log
from tactum.runtime.requests import parse_request
from tactum.sensors.csv_lines import CsvLineParser, CsvOptions
from tactum.skills.file import load_skill
from tactum.skills.goal_adaptation import adapt_endpoints
from tactum.wire import frames
from tactum.wire.frames import Command, Identity
from tactum.wire.manifest import read_manifest, write_bitstream
from tactum.wire.registers import TELEMETRY_WORDS
from tests.fuzzing.recordings import encode_log, read_stored_log
from tests.support.paths import EXAMPLES, STORED_FILES

pytestmark = pytest.mark.filterwarnings("error")
READERS = {"press.tactum": Library.load, "slide.skill": load_skill, "rig.toml": load_rig}


def format_short_id(value):
    return ascii(value)[:24]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("press.tactum", "50.0", '"50"', "rate_hz must be a number, got '50'"),
        ("press.tactum", "50.0", "true", "rate_hz must be a number, got True"),
        ("press.tactum", '"weights": [1.0]', '"weights": ["1"]', r"weights\[1\] must be a number"),
        ("press.tactum", '"zeroes": true', '"zeroes": "false"', "zeroes must be true or false"),
        ("press.tactum", '"version": 1', '"version": true', "format version True"),
        ("press.tactum", "50.0,", '50.0, "rate_hz": 5,', "'rate_hz' is given twice"),
        ("press.tactum", '"pull"', r'"\ud800"', "damaged"),
        ("press.tactum", "50.0", "1e308", "rate_hz must be from"),
        ("press.tactum", "-5.03346211361151", "-1.7e308", "a finite low"),
        ("press.tactum", ", -0.0031277425366891625]", ", 0.05]", "not symmetric"),
        ("slide.skill", '"still": []', '"still": "x"', "still must be a list"),
        ("slide.skill", '"goal": [4.0]', '"goal": ["4"]', r"goal\[1\] must be a number"),
        ("rig.toml", "= 200", "= " + "9" * 5000, "thousands of digits"),
        ("rig.toml", '"mm"', "0x" + "f" * 5000, "axes.x.unit is too large"),
        ("rig.toml", "= 200", "= " + str([0.5] * 5000), r"got \[0.5, .{70,80}\.\.\.\. Correct"),
        ("rig.toml", "press.tactum", r"a\u0000b", "library is not plain text"),
        ("rig.toml", "= 200", "= 1e299", "within 1e30"),
        ("rig.toml", "kp = 1.2", "kp = 5e-324", "at least 1e-30"),
    ],
    ids=format_short_id,
)
def test_loaders_reject_invalid_value(tmp_path, name, old, new, message):
    (path := tmp_path / name).write_text((STORED_FILES / name).read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        READERS[name](path)


def test_library_load_rejects_range_too_small_to_quantize(tmp_path):
    library = json.loads((STORED_FILES / "press.tactum").read_text())
    for state in library["states"]:
        state |= {"means": [[0, 0, 0]], "covariances": [(1e-305 * np.eye(3)).tolist()]}
    library |= {"low": [0, 0], "high": [1e-152, 1e-152]}
    (path := tmp_path / "a.tactum").write_text(json.dumps(library))
    with pytest.raises(UserError, match="out of all proportion"):
        Library.load(path)


def test_load_rig_accepts_all_line_endings(tmp_path):
    rigs = []
    for line_ending in "\n", "\r\n", "\r":
        (path := tmp_path / "rig.toml").write_text(
            (STORED_FILES / "rig.toml").read_text(), newline=line_ending
        )
        rigs.append(load_rig(path))
    assert rigs[0] == rigs[1] == rigs[2]


def test_resolve_path_tolerates_tilde_with_unknown_user(tmp_path):
    with pytest.raises(UserError, match="cannot read"):
        Library.load(RigConfig(path=tmp_path / "rig.toml").resolve_path("~no such user"))


def test_adapt_endpoints_is_finite_for_denormal_displacement():
    assert np.isfinite(adapt_endpoints(np.array([[0.0], [5e-324]]), np.zeros(1), np.ones(1))).all()


def test_read_manifest_rejects_duplicate_key(tmp_path):
    write_bitstream(tmp_path / "a.bin", b"bits", build_rig_pinout(RigConfig()))
    (path := tmp_path / "a.json").write_text(path.read_text().replace("{", '{"board": "x",', 1))
    with pytest.raises(UserError, match="not a bitstream's manifest"):
        read_manifest(tmp_path / "a.bin")


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("t [s],x\n-1e308,1\n1e308,2\n", None, "line 2: the time is"),
        (f"t,x\n1700000000,1\n1e-{'9' * 20},2\n", None, "line 3: time runs backwards"),
        ("t,x,y\ntime,1,2\n0.1,3,4\n0.2,5,6\n", None, "line 2: t is 'time'"),
        ("t,x\n0,1\n0.1,2\n", "start,end,label,start\n0,1,a,0.1\n", "two columns .* 'start'"),
        ("t,x\n0,1\n0.1,2\n", "start [h],end [h],label\n1e308,1e308,a\n", "lies outside"),
    ],
    ids=format_short_id,
)
def test_read_recording_rejects_invalid_times_and_labels(tmp_path, text, labels, message):
    (tmp_path / "a.csv").write_text(text)
    if labels:
        (tmp_path / "a.labels.csv").write_text(labels)
    with pytest.raises(UserError, match=message):
        read_recording(tmp_path / "a.csv")


def test_read_recording_accepts_name_too_long_for_label_file(tmp_path):
    shutil.copy(STORED_FILES / "press.csv", path := tmp_path / f"{'x' * 250}.csv")
    assert read_recording(path).channels == ("fx", "fz", "vx")


@pytest.mark.parametrize(
    ("header", "topic", "changes"),
    [
        ({"channels": [None, "fz"]}, "/sample", {}),
        ({"channels": ["fx", "fx"]}, "/sample", {}),
        ({}, "/sample", {"t_s": float("nan")}),
        ({}, "/sample", {"t_s": 10**400}),
        ({}, "/sample", {"gesture": 5}),
        ({}, "/axes", {"positions": {"x": 1e300}}),
        ({}, "/event", {"t_s": {}}),
    ],
    ids=format_short_id,
)
def test_read_run_log_rejects_valid_mcap_with_invalid_values(tmp_path, header, topic, changes):
    def write_log(header, changes):
        metadata, message = read_stored_log()["metadata"], read_stored_log()["topics"][topic][0]
        metadata = metadata | {"header": json.dumps(metadata["header"] | header)}
        path.write_bytes(encode_log(metadata, {topic: [json.dumps(message | changes).encode()]}))

    path = tmp_path / "run.mcap"
    write_log({}, {})
    assert read_run_log(path).complete
    write_log(header, changes)
    with pytest.raises(UserError, match="not a run's log"):
        read_run_log(path)


def test_csv_sensor_rejects_timestamp_with_underscore():
    events = []
    sensor = SimpleNamespace(put=lambda *_: events.append("sample"), complain=events.append)
    CsvLineParser(CsvOptions(columns="t, fx"), "it").process_line(b"1_0,2", 0.0, sensor)
    assert "not 2 columns of numbers" in events[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"command": "stop", "command": "arm"}', "'command' is given twice"),
        (b'{"command": "home", "axes": ["' + b"x" * 9999 + b'"]}', "axis names must be at most"),
    ],
    ids=format_short_id,
)
def test_parse_request_rejects_duplicate_key_and_long_axis_name(line, message):
    with pytest.raises(UserError, match=message):
        parse_request(line)


def test_task_command_rejects_nan_literal(tmp_path, capsys):
    shutil.copytree(EXAMPLES / "two_pegs", tmp_path, dirs_exist_ok=True)
    nan = '"NaN"^^<http://www.w3.org/2001/XMLSchema#double>'
    (path := tmp_path / "robot.ttl").write_text(path.read_text().replace("0.03", nan))
    assert main(["task", str(tmp_path / "task.ttl")]) == 2
    assert "has the value nan" in capsys.readouterr().err


class ScriptedPort:
    """A port that replies with a valid CRC: `identity` to IDENTIFY, and otherwise `body`."""

    def __init__(self, identity, status, body):
        self.identity, self.status, self.body, self.time_s = identity, status, body, 0.0

    def now_s(self):
        self.time_s += 0.01
        return self.time_s

    def transfer(self, data):
        if any(data):
            body = self.identity if data[0] == Command.IDENTIFY else self.body
            words = frames.pack_words([self.status, 0, *body])
            self.reply = frames.encode_frame(frames.MARKER_READY, int.from_bytes(data[2:4]), words)
        return self.reply.ljust(len(data), b"\0")[: len(data)]


IDENTITY = [frames.MAGIC, frames.PROTOCOL_VERSION, 1_000_000, 1000, 1, 8192, 0, 1, 0]
ZERO_TELEMETRY = [0] * TELEMETRY_WORDS


def replace_word(words, index, value):
    return [value if position == index else word for position, word in enumerate(words)]


@pytest.mark.parametrize(
    ("identity", "status", "body"),
    [
        (IDENTITY[:1], 0, ZERO_TELEMETRY),
        (IDENTITY[:5], 0, ZERO_TELEMETRY),
        (replace_word(IDENTITY, Identity.TICK_CYCLES, 0), 0, ZERO_TELEMETRY),
        (replace_word(IDENTITY, Identity.AXES, 1 << 31), 0, ZERO_TELEMETRY),
        (replace_word(IDENTITY, Identity.LAST_SEQUENCE, 1 << 16), 0, ZERO_TELEMETRY),
        (IDENTITY, frames.OUTCOME.pack(15), ZERO_TELEMETRY),
        (IDENTITY, 0, ZERO_TELEMETRY[1:]),
    ],
)
def test_core_driver_rejects_invalid_reply_with_valid_crc(identity, status, body):
    assert CoreDriver(ScriptedPort(IDENTITY, 0, ZERO_TELEMETRY)).spec.axes == 1
    with pytest.raises(LinkError):
        CoreDriver(ScriptedPort(identity, status, body))
