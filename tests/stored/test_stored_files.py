"""Load the files written by each released format version. Never regenerate these files."""

from pathlib import Path

import pytest

from tactum import Library, Recognizer
from tactum.config.rig import load_rig
from tactum.recording import read_recording
from tactum.runlog import read_run_log
from tactum.skills.file import load_skill

VERSIONS = sorted(Path(__file__).parent.glob("version_*"))


@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_stored_files_load_and_reproduce_logged_decisions(directory):
    rig, log = load_rig(directory / "rig.toml"), read_run_log(directory / "run.mcap")
    assert [binding.action for binding in rig.bindings] == ["guide", "play"]
    assert log.complete and len(log.positions) > 100

    recognizer = Recognizer(Library.load(rig.resolve_path(rig.library)))
    decisions = list(recognizer.replay(read_recording(directory / "press.csv")))
    assert [decision.gesture for decision in decisions] == log.gestures.tolist()
    assert {"press", "pull"} <= set(log.gestures)

    slide_mm = load_skill(directory / "slide.skill").trace().samples[:, 0]
    assert slide_mm[-1] - slide_mm[0] == pytest.approx(4, abs=0.01)
