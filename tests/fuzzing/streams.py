"""Fuzz targets for byte streams: SPI replies, sensor streams and command requests."""

import math
import re
import struct
from contextlib import nullcontext, suppress
from functools import cache
from types import SimpleNamespace

import numpy as np

from tactum import Library, Recognizer
from tactum.events import EventLogger
from tactum.link.diagnosis import diagnose_link
from tactum.link.driver import CoreDriver
from tactum.machine.machine import Machine
from tactum.machine.status import build_machine_status
from tactum.runtime.control_loop import ControlLoop
from tactum.sensors import csv_serial, csv_udp, ft300
from tactum.sensors.serial_sensor import SerialSensor
from tactum.skills.axis_trajectory import AxisTrajectory
from tactum.wire import frames
from tactum_sim.board import SimulatedBoard
from tests.fuzzing.mutation import format_json, mutate_bytes, serialize_mutated
from tests.support.paths import STORED_FILES
from tests.support.rig_bench import (
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)

EDGE_CASE_WORDS = (0, 1, 2, 7, 9, 255, 1 << 16, 1 << 28, 1 << 31, (1 << 31) - 1, (1 << 32) - 1)
RIG = make_rig(make_servo_axis(travel=(-50, 50)), make_stepper_axis())


def fuzz_spi_bytes(rng, directory):
    """Check that a corrupted reply never decodes as a different one, and always has a diagnosis."""
    payload = rng.randbytes(4 * rng.randrange(40)) if rng else bytes(8)
    sent = frames.encode_frame(frames.MARKER_READY, 7, payload)
    received = [(mutate_bytes(rng, sent) if rng else sent) or b"\0" for _ in range(3)]
    for reply in received:
        words = frames.decode_reply(reply)
        assert (words is not None) == reply.startswith(sent)
        assert words is None or frames.pack_words(words) == sent[:-4]
    assert all(diagnose_link(received))


class _CorruptingPort:
    """An SPI port that alters some consecutive replies of the core, and gives them a valid CRC."""

    def __init__(self, board: SimulatedBoard, rng):
        self._board, self._rng = board, rng
        self.now_s, self.sleep = board.now_s, board.sleep
        self._intact_remaining = rng.randrange(rng.choice((2, 30))) if rng else math.inf
        self._corrupt_count = rng.choice((1, 1, 3, 20)) if rng else 0

    def transfer(self, data):
        received, rng = self._board.transfer(data), self._rng
        if any(data) or not (words := frames.decode_reply(received)):
            return received
        self._intact_remaining -= 1
        if not -self._corrupt_count <= self._intact_remaining < 0:
            return received
        payload = list(words[1:])
        index = rng.randrange(rng.choice((2, len(payload))))
        match rng.randrange(4):
            case 0:
                del payload[rng.randrange(len(payload)) :]
            case 1:
                payload[index] ^= 1 << rng.randrange(32)
            case _:
                payload[index] = rng.choice((*EDGE_CASE_WORDS, rng.getrandbits(32)))
        sequence = frames.SEQUENCE.unpack(words[0])
        corrupted = frames.encode_frame(frames.MARKER_READY, sequence, frames.pack_words(payload))
        return corrupted.ljust(len(data), b"\0")


@cache
def _load_library() -> Library:
    return Library.load(STORED_FILES / "press.tactum")


def fuzz_spi_replies(rng, directory):
    board = make_compiled_board(RIG)
    core = CoreDriver(_CorruptingPort(board, rng))
    machine, library = Machine(RIG, core), _load_library()
    recognizer = Recognizer(library, core=core)
    for _ in range(4):
        recognizer.step([1.0, 6.0])
        assert len(core.score(np.zeros(2, np.int16))) == len(library.states)
        machine.update_core()
        build_machine_status(machine)
        board.sleep(0.002)


class _EndOfData(Exception):
    pass


def _collect_samples(sensor: SerialSensor, data, rng, run_reader):
    """Feed `data` to a serial `sensor` in random chunks, and return the parsed samples."""
    values, data = [], bytearray(data)

    def receive_chunk(port):
        if not data:
            raise _EndOfData
        chunk = bytes(data[: rng.choice((1, 5, 16, 100, 1024)) if rng else 64])
        del data[: len(chunk)]
        return chunk, 100.0

    sensor.receive_bytes, sensor.open_port = receive_chunk, nullcontext
    sensor.put = lambda taken_s, sample, saturated: values.append(sample.tolist())
    with suppress(_EndOfData):
        run_reader()
    return values


class _NeverSilentFt300(ft300.Ft300Sensor):
    silent_s = 0


def fuzz_ft300_stream(rng, directory):
    """Check that the driver outputs exactly the intact frames, in order."""
    counts = [[rng.randrange(-32768, 32768) if rng else n for _ in range(6)] for n in range(12)]
    bodies = [ft300.FRAME_START + struct.pack("<6h", *row) for row in counts]
    sent = {
        body + ft300.compute_modbus_crc(body): row for body, row in zip(bodies, counts, strict=True)
    }
    data = mutate_bytes(rng, b"".join(sent))[:4000] if rng else b"".join(sent)
    sensor = _NeverSilentFt300("no device")
    values = _collect_samples(sensor, data, rng, lambda: sensor._read_frames(None))
    intact = re.findall(b"|".join(map(re.escape, sent)), data)
    assert values == [(sent[frame] / ft300.COUNTS_PER_UNIT).tolist() for frame in intact]


CELLS = (
    *(
        "",
        " ",
        "nan",
        "-inf",
        "1e999",
        "1e-999",
        "1_0",
        "0x10",
        "1.2.3",
        "--1",
        "1e",
        "\uff11",
        "1 2",
    ),
    *("9" * 400, "0" * 1500 + "1", "1,5", '"1"', "'", "ovf", "1e308", "-1e308", "\0", "+.5"),
)
_NUMBER = rb"([-+]?(?:(?:\d++\.?\d*+|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))"
_SEPARATOR = rb"(?:[ \t]*[,;][ \t]*|[ \t]+)"
_LINE = re.compile(rb"\s*" + _SEPARATOR.join([_NUMBER] * 3) + rb"\s*;?,?\s*", re.IGNORECASE)


def _generate_csv_stream(rng):
    rows = [[str(10 * n), f"{n / 4}", f"{-n}"] for n in range(12)]
    for _ in range(rng.randrange(3) if rng else 0):
        rng.choice(rows)[rng.randrange(3)] = rng.choice(CELLS)
    data = "".join(",".join(row) + "\r\n" for row in rows).encode()
    return mutate_bytes(rng, data)[:8000] if rng and rng.random() < 0.6 else data


def _check_lines(values, lines, rng):
    """Assert that each sample in `values` is a complete numeric line of `lines`, in order."""
    matches = filter(None, (_LINE.fullmatch(re.sub(rb"[\v\f]", b"", line)) for line in lines))
    sent = (repr([float(match[2]), float(match[3])]) for match in matches)
    assert all(repr(sample) in sent for sample in values)
    assert rng or len(values) > 10


def fuzz_csv_from_serial(rng, directory):
    options = csv_serial._Options(columns="t [ms], fx, fy", device="", full_scale={"fx": 9})
    sensor, data = csv_serial.CsvSerialSensor("no device", options), _generate_csv_stream(rng)
    _check_lines(
        _collect_samples(sensor, data, rng, sensor.stream), re.split(rb"[\r\n]", data)[1:-1], rng
    )


def fuzz_csv_from_udp(rng, directory):
    sensor = csv_udp.CsvUdpSensor(
        csv_udp._Options(columns="t [ms], fx, fy", port=1)
    )  # never started
    values, data = [], _generate_csv_stream(rng)
    sensor.put = lambda taken_s, sample, saturated: values.append(sample.tolist())
    sensor._process_datagram(data, "sender", 100.0)
    _check_lines(values, data.splitlines(), rng)


_TRAJECTORY_REQUEST = AxisTrajectory(
    ("x",), np.array([[0.0], [0.5], [1.0]]), 0.1, relative=True
).encode_request()
REQUESTS = (
    {"command": "move", "targets": {"x": 1.0, "y": 2}, "relative": True, "speed_share": 0.5},
    {"command": "jog", "axes": ["y"], "value": 5.0, "duration_s": 0.1, "is_effort": False},
    {"command": "jog", "axes": ["x"], "value": 0.1, "duration_s": 0.1, "is_effort": True},
    {"command": "play", **_TRAJECTORY_REQUEST, "axes": ["x"]},
    {"command": "steer", "targets": {"x": 2.0}},
    {"command": "home", "axes": ["x", "y"]},
    {"command": "stop", "disarm": False},
    *({"command": command} for command in ("status", "arm", "reset", "go")),
)


def fuzz_console_requests(rng, directory):
    """Check that no request makes a control tick raise, and that every reply is short."""
    bench: Bench = Bench(RIG, make_compiled_board(RIG)).arm_axes().home_axes()
    pending_clients, replies = [], []
    console = SimpleNamespace(
        poll_requests=lambda: [pending_clients.pop()] if pending_clients else []
    )
    loop = ControlLoop(bench.machine, EventLogger(bench.board, None, None), command_server=console)
    bench.update = loop.tick
    for request in (
        [rng.choice(REQUESTS[: rng.choice((5, 99))]) for _ in "123"] if rng else REQUESTS
    ):
        client = SimpleNamespace(send_reply=replies.append, is_disconnected=False, silence_s=0.0)
        client.receive_data = client.send_acknowledgment = lambda: None
        client.request_line = serialize_mutated(
            rng if rng and rng.random() < 0.8 else None, request, format_json
        )
        pending_clients.append(client)
        try:
            for _ in range(3):
                bench.tick()
        except (ValueError, RuntimeError) as error:
            raise AssertionError(f"{client.request_line[:100]} ended the run: {error!r}") from error
    assert all(len(str(reply)) < 4000 for reply in replies)
