"""Replaying a run log reproduces the decisions of the run."""

import csv

import numpy as np
import pytest
from mcap.writer import Writer

from tactum import Recognizer, UserError
from tactum.cli import main
from tactum.recording import ReadingOptions, read_recording
from tactum.runlog import LogHeader, RunLogWriter, read_run_log
from tactum.runtime.run import run_rig
from tests.support.pressing_rig import RIG, make_recording, train_library, write_rig


def run_recognize(capsys, *paths):
    capsys.readouterr()
    assert main(["recognize", *map(str, paths)]) == 0
    return [row[1:] for row in csv.reader(capsys.readouterr().out.splitlines()[1:])]


def format_decisions(log):
    return [
        [name, f"{confidence:.4f}"]
        for name, confidence in zip(log.gestures, log.confidences, strict=True)
    ]


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_log_replays_through_recognize_and_replay_sensor(tmp_path, capsys, backend):
    rig = write_rig(tmp_path, recording=make_recording(0.6, seed=4, noise_n=0.5))
    run_rig(rig, backend, tmp_path / "run.mcap")
    original = read_run_log(tmp_path / "run.mcap")
    # The cpu back end uses the wall clock, and skips samples on a busy machine.
    assert (
        len(original.gestures) if backend == "cpu" else {"press", "pull"} <= set(original.gestures)
    )
    assert run_recognize(
        capsys, tmp_path / "press.tactum", tmp_path / "run.mcap"
    ) == format_decisions(original)

    rig.write_text(RIG.replace("press.csv", "run.mcap"))
    run_rig(rig, "sim", tmp_path / "again.mcap")
    replayed = read_run_log(tmp_path / "again.mcap")
    assert format_decisions(replayed) == format_decisions(original)
    assert replayed.labels.tolist() == original.labels.tolist()
    np.testing.assert_allclose(replayed.guidance, original.guidance, atol=1e-9)


def write_recognition_log(path, recording, origin_s=0.0, **limits):
    """Log the decisions on `recording`, and return the recognizer's features per sample.

    As on a rig, the recognizer uses the sensor's clock, and the log is offset by `origin_s`.
    """
    trained, recognizer = train_library(), Recognizer(train_library())
    header = LogHeader("rig", "sim", trained.channels, trained.units, trained.gestures, [], [], [])
    features = []
    with RunLogWriter(path, header, **limits) as log:
        for time_s, values in zip(recording.times_s, recording.samples[:, :2], strict=True):
            log.write_sample(origin_s + time_s, values, *recognizer.step(values, time_s), None)
            features.append(recognizer.features())
    return np.array(features)


def test_replay_reproduces_features_at_half_periods_across_rotated_files(tmp_path):
    recording = make_recording(20, seed=5, rate_hz=100)
    features = write_recognition_log(
        tmp_path / "run.mcap", recording, 1.2345, file_mb=0.05, keep_files=99
    )
    assert len(list(tmp_path.iterdir())) > 1
    recognizer = Recognizer(train_library())
    replayed = [
        recognizer.features() for _ in recognizer.replay(read_recording(tmp_path / "run.mcap"))
    ]
    np.testing.assert_array_equal(replayed, features)


def test_read_recording_warns_about_missing_log_files(tmp_path, caplog):
    write_recognition_log(
        tmp_path / "run.mcap", make_recording(60, seed=5), file_mb=0.02, keep_files=2
    )
    assert read_recording(tmp_path / "run.mcap").times_s[0] > 0
    assert "part of the run is not in the log" in caplog.text


def test_read_recording_selects_and_renames_log_channels(tmp_path):
    write_recognition_log(path := tmp_path / "run.mcap", recording := make_recording(0.1, seed=1))
    loaded = read_recording(path, ["load"], options=ReadingOptions(names={"load": "fz"}))
    assert (loaded.channels, loaded.units) == (("load",), ("N",))
    assert loaded.samples[:, 0].tolist() == recording.samples[:, 1].tolist()
    with pytest.raises(UserError, match="no channel 'fy'"):
        read_recording(path, ["fy"])
    with pytest.raises(UserError, match="its own times"):
        read_recording(path, options=ReadingOptions(sample_rate_hz=10))


def test_read_recording_rejects_empty_log_and_foreign_mcap(tmp_path):
    with RunLogWriter(tmp_path / "run.mcap", LogHeader("rig", "sim", [], [], [], [], [], [])):
        pass
    with pytest.raises(UserError, match="no samples"):
        read_recording(tmp_path / "run.mcap")
    foreign = Writer(str(tmp_path / "other.mcap"))
    foreign.start()
    foreign.finish()
    with pytest.raises(UserError, match=r"other\.mcap"):
        read_recording(tmp_path / "other.mcap")
