import errno
import gc
import json
import os
import resource
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.stream_reader import MAGIC_SIZE
from mcap.writer import Writer

from tactum.cli import main
from tactum.errors import UserError
from tactum.runlog import LogHeader, RunLogWriter, read_run_log, writer
from tactum.runlog.codec import RecordCodec
from tactum.runlog.records import read_top_level_records
from tactum.runlog.rotation import rotate_files
from tactum.runlog.writer_process import LogWriterProcess
from tests.support.waiting import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux-only system calls")


def make_header(backend="sim"):
    return LogHeader("rig", backend, ["fx", "tz"], ["N", None], ["push"], ["vx"], ["x"], ["mm"])


def write_samples(path, count, backend="sim"):
    with RunLogWriter(path, make_header(backend)) as log:
        for index in range(count):
            log.write_sample(index / 100, [index, 0], "push", 1.0, [0], None)


def test_writer_round_trips_records_from_reused_arrays(tmp_path):
    values = np.array([1.5, np.nan])
    with RunLogWriter(tmp_path / "new" / "run.mcap", make_header()) as log:
        log.write_sample(0.0, values, "push", np.float32(0.5), np.array([2.0]), np.str_("pull"))
        values[:] = 3, 4
        log.write_sample(0.01, values, "unknown", 0.0, None, None)
        log.write_axes(0.02, [1], np.array([2]), (-0.25,))
        log.write_event(0.03, "fault", "watchdog")
    run = read_run_log(log.path)
    assert run.header == make_header() and run.complete and log.problem is None
    np.testing.assert_array_equal(run.values, [[1.5, np.nan], [3, 4]])
    np.testing.assert_array_equal(run.guidance, [[2], [np.nan]])
    assert run.sample_t_s.tolist() == [0, 0.01] and run.confidences.tolist() == [0.5, 0]
    assert run.gestures.tolist() == ["push", "unknown"] and run.labels.tolist() == ["pull", ""]
    assert np.c_[run.axes_t_s, run.setpoints, run.positions, run.efforts].tolist() == [
        [0.02, 1, 2, -0.25]
    ]
    assert run.events == ((0.03, "fault", "watchdog"),)


def test_writer_produces_index_and_strict_json_matching_schema(tmp_path):
    with RunLogWriter(tmp_path / "run.mcap", make_header()) as log:
        log.write_sample(0.0, [1, np.inf], "push", 1.0, [0], "push")
        log.write_axes(0.5, [1], [2], [0])
        log.write_event(1.0, "state", "armed")
    with log.path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == 3
        messages = list(reader.iter_messages())
    for schema, channel, message in messages:
        assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
        fields = json.loads(message.data, parse_constant=pytest.fail)
        assert fields.keys() == json.loads(schema.data)["properties"].keys()
    assert np.diff([message.log_time for *_, message in messages]).tolist() == [500_000_000] * 2


def test_writer_blocks_without_loss_in_simulation(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PIPE_BYTES", 4096)
    write_samples(tmp_path / "run.mcap", 2000)
    assert read_run_log(tmp_path / "run.mcap").values[:, 0].tolist() == list(range(2000))


def test_codec_decodes_records_split_at_every_byte():
    codec = RecordCodec(make_header())
    data = codec.encode_sample(1, [2, 3], "pússh", 1, None, "x") + codec.encode_event(
        2, "fault", "é" * 9000
    )
    chunks = [data[offset : offset + 1] for offset in range(len(data))]
    assert [message for chunk in chunks for message in codec.decode_chunk(chunk)] == [
        *RecordCodec(make_header()).decode_chunk(data)
    ]
    assert [fields["t_s"] for _, fields in codec.decode_chunk(data)] == [1, 2]


def test_writer_drops_samples_but_keeps_faults_when_stalled(tmp_path, capsys):
    with RunLogWriter(tmp_path / "run.mcap", make_header("spi")) as log:
        log.process.send_signal(signal.SIGSTOP)
        for index in range(40_000):
            log.write_sample(index, [index, 0], "push", 1.0, [0], None)
        log.write_event(40_000, "fault", "emergency stop")
        log.process.send_signal(signal.SIGCONT)
    run = read_run_log(log.path)
    assert log.dropped_records > 0
    assert run.values[:, 0].tolist() == list(range(40_000 - log.dropped_records))
    assert [event.kind for event in run.events] == ["fault", "gap"]
    assert f"{log.dropped_records} records are missing" in capsys.readouterr().err


def test_writer_exit_times_out_when_stalled(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CLOSE_TIMEOUT_S", 0.1)
    with RunLogWriter(tmp_path / "run.mcap", make_header("spi")) as log:
        log.process.send_signal(signal.SIGSTOP)
        for index in range(40_000):
            log.write_axes(index, [1], [2], [0])
    log.process.kill()
    log.process.wait()
    assert "does not answer" in log.problem


@pytest.mark.parametrize("backend", ["sim", "spi"])
def test_writer_reports_killed_process_without_raising(tmp_path, backend):
    with RunLogWriter(tmp_path / "run.mcap", make_header(backend)) as log:
        log.process.kill()
        for index in range(40_000):
            log.write_axes(index, [1], [2], [0])
    assert "its writer was killed" in log.problem


@linux_only
@pytest.mark.parametrize("backend", ["sim", "spi"])
def test_writer_reports_full_disk_and_keeps_previous_log(tmp_path, capsys, backend):
    (tmp_path / "run.mcap").write_text("earlier")
    with RunLogWriter(tmp_path / "run.mcap", make_header(backend), keep_files=1) as log:
        resource.prlimit(log.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        for index in range(40_000):
            log.write_axes(index, [1], [2], [0])
    assert "part of the run is not in the log (File too large)" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@linux_only
def test_writer_process_does_not_inherit_real_time_priority(tmp_path):
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        pytest.skip("real-time priority is not allowed here")
    try:
        with RunLogWriter(tmp_path / "run.mcap", make_header("spi")) as log:
            assert os.sched_getscheduler(log.process.pid) == os.SCHED_OTHER
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def test_write_sample_creates_no_reference_cycles(tmp_path):
    with RunLogWriter(tmp_path / "run.mcap", make_header("spi")) as log:
        log.process.send_signal(signal.SIGSTOP)  # to cover the path that drops records too
        gc.collect()
        gc.disable()
        try:
            for index in range(30_000):
                log.write_sample(index, np.zeros(2), "push", 1.0, np.zeros(1))
            assert gc.collect() < 100
        finally:
            gc.enable()
            log.process.send_signal(signal.SIGCONT)


class FakeDisk:
    """A `LogWriterProcess` with a fake clock and fsync, which tracks the bytes synced."""

    def __init__(self, directory, monkeypatch):
        self.path = directory / "run.mcap"
        self.now_s = 0.0
        self.is_full = False
        self.synced_bytes = 0
        monkeypatch.setattr(os, "fsync", self.fsync)
        self.writer = LogWriterProcess(
            self.path, make_header("spi"), 0, 10**9, 3, lambda: self.now_s
        )

    def fsync(self, descriptor):
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            self.synced_bytes = status.st_size

    def write_axes_for(self, duration_s):
        for _ in range(round(duration_s * 100)):
            self.now_s += 0.01
            fields = {"t_s": self.now_s, "setpoints": {}, "positions": {}, "efforts": {}}
            self.writer.write_message("/axes", fields)
            self.writer.sync_if_due()


def test_writer_process_loses_under_one_second_on_power_cut(tmp_path, monkeypatch):
    disk = FakeDisk(tmp_path, monkeypatch)
    for _ in range(30):
        disk.write_axes_for(0.17)
        # Some file systems leave zeros in place of unsynced data.
        (tmp_path / "cut.log").write_bytes(disk.path.read_bytes()[: disk.synced_bytes] + bytes(999))
        recovered = read_run_log(tmp_path / "cut.log")
        assert disk.now_s - recovered.axes_t_s[-1] < 1 and not recovered.complete
    disk.writer.close(has_ended=True)


@pytest.mark.parametrize("has_records", [False, True])
def test_read_top_level_records_stops_at_zero_filled_tail(tmp_path, has_records):
    path = tmp_path / "run.mcap"
    with path.open("wb") as file:
        mcap = Writer(file)
        mcap.start()
        mcap.add_metadata("name", {})
        mcap.flush()
    intact_bytes = path.stat().st_size if has_records else MAGIC_SIZE
    path.write_bytes(path.read_bytes()[:intact_bytes] + bytes(100_000))
    with path.open("rb") as file:
        assert len(list(read_top_level_records(file))) == (2 if has_records else 0)
        assert file.tell() <= intact_bytes


def test_writer_process_resumes_after_full_disk_with_buffered_faults(tmp_path, monkeypatch):
    disk = FakeDisk(tmp_path, monkeypatch)
    disk.write_axes_for(2)
    disk.is_full = True
    disk.write_axes_for(30)
    disk.writer.write_message("/event", {"t_s": disk.now_s, "kind": "fault", "text": "watchdog"})
    disk.is_full = False
    disk.write_axes_for(10)
    disk.writer.close(has_ended=True)
    run = read_run_log(disk.path)
    assert [event.kind for event in run.events] == ["gap", "fault"]
    assert run.axes_t_s[[0, -1]] == pytest.approx([0.01, 42]) and run.complete
    assert not ((run.axes_t_s > 3) & (run.axes_t_s < 32)).any()


def write_noise(path, count, **limits):
    noise = np.random.default_rng(1).normal(size=count)
    with RunLogWriter(path, make_header(), **limits) as log:
        for index in range(count):
            log.write_sample(index, [index, noise[index]], "push", 1.0, [0])


def test_read_run_log_joins_rotated_files_from_any_path(tmp_path):
    write_samples(tmp_path / "run.mcap", 5)
    write_noise(tmp_path / "run.mcap", 12_000, file_mb=0.05, keep_files=100)
    earlier_run, *files = [*sorted(tmp_path.glob("run.old-*")), tmp_path / "run.mcap"]
    assert earlier_run.name == "run.old-000001.mcap" and len(read_run_log(earlier_run).values) == 5
    assert len(files) > 2
    for path in files[0], files[-1]:
        run = read_run_log(path)
        assert run.values[:, 0].tolist() == list(range(12_000))
        assert run.complete and run.missing_files == 0
    for path in files:  # a viewer opens each alone
        with path.open("rb") as file:
            assert make_reader(file).get_summary().statistics.message_count > 0
    (tmp_path / "run.mcap").unlink()  # as a power cut between two renames would leave it
    run = read_run_log(tmp_path / "run.mcap")
    assert 0 < len(run.values) < 12_000 and not run.complete


def test_rotation_bounds_disk_usage_and_keeps_unrelated_files(tmp_path, capsys):
    unrelated_files = [
        tmp_path / name
        for name in ("run.20270102.mcap", "run.old-000001.csv", "rerun.old-000001.mcap")
    ]
    for path in unrelated_files:
        path.touch()
    write_noise(tmp_path / "run.mcap", 25_000, file_mb=0.05, keep_files=3)
    files = set(tmp_path.iterdir()) - set(unrelated_files)
    assert len(files) == 3 and all(path.exists() for path in unrelated_files)
    assert max(path.stat().st_size for path in files) < 150_000
    run = read_run_log(tmp_path / "run.mcap")
    assert run.values[:, 0].tolist() == list(range(25_000))[-len(run.values) :]
    assert main(["report", str(tmp_path / "run.mcap")]) == 0
    assert f"rotation removed {run.missing_files} of" in capsys.readouterr().out


def test_writer_rejects_log_locked_by_another_run(tmp_path):
    with RunLogWriter(tmp_path / "run.mcap", make_header()) as log:
        log.write_axes(0, [1], [2], [0])
        wait_until(log.path.exists)
        with pytest.raises(UserError, match="another run logs here"):
            write_samples(log.path, 1)


def test_writer_leaves_directory_unchanged_on_failure_before_readings(tmp_path):
    (tmp_path / "run.mcap").write_text("earlier")
    with pytest.raises(RuntimeError), RunLogWriter(tmp_path / "run.mcap", make_header()) as log:
        log.write_event(0, "state", "starting")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_writer_keeps_both_logs_on_failure_after_readings(tmp_path):
    (tmp_path / "run.mcap").write_text("earlier")
    with pytest.raises(RuntimeError), RunLogWriter(tmp_path / "run.mcap", make_header()) as log:
        log.write_axes(0, [1], [2], [0])
        raise RuntimeError
    assert read_run_log(log.path).positions.tolist() == [[2]]
    assert (tmp_path / "run.old-000001.mcap").read_text() == "earlier"


KILLED_RUN = """
import os, sys
from tactum.runlog import LogHeader, RunLogWriter
with RunLogWriter(sys.argv[1], LogHeader("rig", "spi", [], [], [], [], ["x"], ["mm"])) as log:
    log.write_axes(0, [1], [2], [0])
    os.kill(os.getpid(), 9)
"""


def test_writer_process_finishes_indexed_log_when_run_is_killed(tmp_path):
    path = tmp_path / "run.mcap"
    # The writer shares this standard error, so reading it to its end waits for both.
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, path], stderr=subprocess.PIPE)
    assert (killed.returncode, killed.stderr) == (-9, b"")
    assert read_run_log(path).positions.tolist() == [[2]] and not read_run_log(path).complete
    with path.open("rb") as file:
        assert make_reader(file).get_summary().statistics.message_count == 1


def test_read_run_log_returns_valid_prefix_or_user_error_when_corrupt(tmp_path):
    path = tmp_path / "run.mcap"
    write_samples(path, 20)
    original, sample_counts = path.read_bytes(), set()
    for offset in range(0, len(original), 3):
        for content in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 0xA5]) + original[offset + 1 :],
        ):
            path.write_bytes(content)
            try:
                values = read_run_log(path).values[:, 0].tolist()
            except UserError:
                continue
            assert values == list(range(len(values)))
            sample_counts.add(len(values))
    assert {0, 20} <= sample_counts


def test_read_run_log_rejects_other_files(tmp_path):
    (tmp_path / "text").write_text("t,fx\n0,1\n")
    for name, metadata in ("foreign", "other"), ("newer", "tactum.run"):
        mcap = Writer(str(tmp_path / name))
        mcap.start()
        mcap.add_metadata(metadata, {"version": "2"})
        mcap.finish()
    for name, message in [
        ("text", "not a run's log"),
        ("foreign", "not a run's log"),
        ("newer", "format version 2"),
        ("missing", "cannot read"),
    ]:
        with pytest.raises(UserError, match=message):
            read_run_log(tmp_path / name)


def test_writer_rejects_unusable_path_on_entry(tmp_path):
    (tmp_path / "file").touch()
    for path, message in (tmp_path, "not a regular file"), (tmp_path / "file/log", "cannot write"):
        with pytest.raises(UserError, match=message):
            write_samples(path, 1)


def test_rotate_files_deletes_only_beyond_keep_files(tmp_path):
    for run in range(1, 8):
        (tmp_path / "next").write_text(str(run))
        rotate_files(tmp_path / "run.mcap", tmp_path / "next", keep_files=5)
        remaining_runs = sorted(int(path.read_text()) for path in tmp_path.iterdir())
        assert remaining_runs == list(range(1, run + 1))[-5:]
