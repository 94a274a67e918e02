"""Unbounded or oversized input is rejected with one message, and with little memory."""

import json
import os
import struct
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest
import zstandard

from tactum import Library
from tactum.cli import main
from tactum.config.rig import RigConfig, load_rig
from tactum.config.wiring import build_rig_pinout
from tactum.errors import UserError
from tactum.recording import ReadingOptions, read_recording
from tactum.recording.csv import table
from tactum.runlog import read_run_log
from tactum.runtime.requests import parse_request
from tactum.skills.file import load_skill
from tactum.wire.manifest import read_manifest, write_bitstream
from tactum_host.spray.job import load_job
from tactum_host.task_planning.ontology_loader import load_triples
from tactum_host.task_planning.rig_steps import build_rig_text
from tests.fuzzing.recordings import encode_log, read_stored_log
from tests.support.paths import EXAMPLES, STORED_FILES


def read_labels(path):
    return read_recording(STORED_FILES / "press.csv", options=ReadingOptions(label_file=path))


READERS = {
    "a.csv": read_recording,
    "a.labels.csv": read_labels,
    "a.bag": read_recording,
    "a.db3": read_recording,
    "bag.mcap": read_recording,
    "run.mcap": read_run_log,
    "a.tactum": Library.load,
    "a.skill": load_skill,
    "rig.toml": load_rig,
    "steps.toml": lambda path: build_rig_text(path, []),
    "job.toml": load_job,
    "a.ttl": lambda path: load_triples([path]),
    "a.bin": read_manifest,
    "core.json": lambda path: read_manifest(path.with_suffix(".bin")),
}


def create_sparse_file(path, size_bytes):
    path.touch()
    os.truncate(path, size_bytes)


FILE_CREATORS = {
    "endless": lambda path: path.symlink_to("/dev/zero"),
    "idle pipe": os.mkfifo,
    "directory": Path.mkdir,
    "4 GB": lambda path: create_sparse_file(path, 4 << 30),
    "one long line": lambda path: create_sparse_file(path, 900 << 20),
    "symlink loop": lambda path: path.symlink_to(path.name),
    "dangling symlink": lambda path: path.symlink_to("nowhere"),
}


@contextmanager
def assert_peak_memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("kind", FILE_CREATORS)
def test_readers_reject_unbounded_or_unreadable_file(tmp_path, monkeypatch, name, kind):
    import tactum_host.formats.bags  # noqa: F401 (exclude the import from the measurement)

    monkeypatch.setattr("tactum.system.files.PIPE_TIMEOUT_S", 0)
    write_bitstream(tmp_path / "core.bin", b"bits", build_rig_pinout(RigConfig()))
    (path := tmp_path / name).unlink(missing_ok=True)
    FILE_CREATORS[kind](path)
    with assert_peak_memory_below(100), pytest.raises(UserError, match=f"^{path}") as raised:
        READERS[name](path)
    assert len(str(raised.value)) < 600


def open_delayed_pipe(content):
    """Return the path of a pipe that receives `content` after 50 ms."""
    read_fd, write_fd = os.pipe()

    def write_content():
        with os.fdopen(write_fd, "wb") as pipe:
            pipe.write(content)

    threading.Timer(0.05, write_content).start()
    return Path(f"/dev/fd/{read_fd}")


def test_readers_read_slow_pipe_up_to_size_limit(monkeypatch):
    monkeypatch.setattr("tactum.system.files.PIPE_TIMEOUT_S", 0)
    content = (STORED_FILES / "press.csv").read_bytes()
    assert len(read_recording(open_delayed_pipe(content)).times_s) == content.count(b"\n") - 1
    assert load_job(open_delayed_pipe((EXAMPLES / "spray/panel.toml").read_bytes())).trigger
    monkeypatch.setattr(table, "MAX_FILE_BYTES", len(content) - 1)
    with pytest.raises(UserError, match="the limit is"):
        read_recording(open_delayed_pipe(content))


@pytest.mark.parametrize(
    ("columns", "message"), [(1_000_000, "longer than 100,000"), (2001, "1 to 2,000")]
)
def test_read_recording_rejects_too_many_columns(tmp_path, columns, message):
    (path := tmp_path / "a.csv").write_text(f"t{',x' * (columns - 1)}\n0{',1' * (columns - 1)}\n")
    with pytest.raises(UserError, match=message):
        read_recording(path)


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a.", '"\\"" . '])
def test_load_rig_rejects_deeply_dotted_key(tmp_path, line, part):
    (path := tmp_path / "rig.toml").write_text(line.format(part * 5000 + "a"))
    with assert_peak_memory_below(2), pytest.raises(UserError, match="nests more than 16 deep"):
        load_rig(path)


def test_load_rig_rejects_too_many_bindings(tmp_path):
    bindings = "".join(f'[[bindings]]\ngesture = "{n}"\naction = "stop"\n' for n in range(31))
    (path := tmp_path / "rig.toml").write_text((STORED_FILES / "rig.toml").read_text() + bindings)
    with pytest.raises(UserError, match="at most 32 gestures"):
        load_rig(path)


def build_log_prefix():
    metadata = read_stored_log()["metadata"]
    log = encode_log(metadata | {"header": json.dumps(metadata["header"])}, {})
    end = 8  # the 8-byte magic is followed by the header and metadata records
    for _ in range(2):
        end += 9 + struct.unpack_from("<Q", log, end + 1)[0]
    return log[:end]


@pytest.mark.parametrize(("chunks", "megabytes"), [(1, 100), (1000, 1)], ids=["one", "many"])
def test_log_readers_reject_decompression_bomb(tmp_path, chunks, megabytes):
    size = megabytes << 20
    compressed = zstandard.compress(struct.pack("<BQ", 0x80, size - 9).ljust(size, b"\0"))
    chunk = struct.pack("<QQQII4sQ", 0, 0, size, 0, 4, b"zstd", len(compressed)) + compressed
    record = struct.pack("<BQ", 6, len(chunk)) + chunk
    (path := tmp_path / "run.mcap").write_bytes(build_log_prefix() + record * chunks)
    for read in read_run_log, read_recording:
        with assert_peak_memory_below(20), pytest.raises(UserError, match="unpacks to over"):
            read(path)


def test_read_run_log_stops_at_trailing_zeros(tmp_path):
    (path := tmp_path / "run.mcap").write_bytes(build_log_prefix())
    os.truncate(path, 2 << 30)
    assert not read_run_log(path).complete
    os.truncate(path, 4 << 30)
    with pytest.raises(UserError, match="at most 2 GiB"):
        read_run_log(path)


def test_read_documents_rejects_xml_entity_expansion(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    (path := tmp_path / "a.owl").write_text(
        f'<!DOCTYPE r [<!ENTITY e0 "ha">{entities}]>'
        '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<r:Description r:about="urn:a"><r:value>&e9;</r:value></r:Description></r:RDF>'
    )
    with pytest.raises(UserError, match="entit"):
        load_triples([path])


@pytest.mark.parametrize("unit", ["ns^4*" * 20 + "s^-4*" * 20 + "s", "s" * 9000], ids=len)
def test_read_recording_rejects_oversized_unit(tmp_path, unit):
    (path := tmp_path / "a.csv").write_text(f"t [{unit}],x\n0,1\n1,2\n")
    with pytest.raises(UserError, match=r"^.{,500} not a known unit"):
        read_recording(path)


def test_parse_request_rejects_oversized_request():
    with pytest.raises(UserError, match="at most 256 KiB"):
        parse_request(b'{"command": "stop"}' + b" " * (1 << 18))


@pytest.mark.parametrize(
    "line",
    [
        "convert {}/press.csv --sample-rate 1e300",
        "label {}/press.csv --pieces 1000000000",
        "train {}/press.csv -o a.tactum --gaussians 1000000000",
        "train {}/press.csv -o a.tactum --jobs 1000000",
        "play {}/slide.skill --dry-run --speed 1e-300",
        "tune {}/rig.toml --backend sim --evaluations 1000000000",
        "bench {}/rig.toml --backend sim --for 1e9",
    ],
    ids=lambda line: line.split()[0],
)
def test_commands_reject_excessive_option_value(tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    assert main([word.format(STORED_FILES) for word in line.split()]) == 2
    assert capsys.readouterr().err.count("\n") == 1
