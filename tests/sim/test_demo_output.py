"""Tests that the demo's output never replaces a file that the user made or edited."""

import pytest

from tactum.errors import UserError
from tactum_sim import demo_output
from tactum_sim.demo_output import prepare_output_directory, write_output_files

FIRST_FILES = {"rig.toml": b"first rig", "recordings/a.csv": b"first trial"}
SECOND_FILES = {"rig.toml": b"second rig", "recordings/a.csv": b"second trial"}


def read_output_files(directory):
    return {name: (directory / name).read_bytes() for name in FIRST_FILES}


def test_write_output_files_replaces_only_demo_files(tmp_path):
    write_output_files(tmp_path, FIRST_FILES)
    (tmp_path / "recordings/mine.csv").write_text("mine")
    write_output_files(tmp_path, SECOND_FILES)
    assert read_output_files(tmp_path) == SECOND_FILES
    assert (tmp_path / "recordings/mine.csv").read_text() == "mine"


def test_write_output_files_reports_edited_file_and_changes_nothing(tmp_path):
    write_output_files(tmp_path, FIRST_FILES)
    (tmp_path / "rig.toml").write_bytes(b"edited")
    with pytest.raises(UserError, match=r"made or edited: rig\.toml\. .*--out"):
        write_output_files(tmp_path, SECOND_FILES)
    assert read_output_files(tmp_path) == FIRST_FILES | {"rig.toml": b"edited"}


def test_write_output_files_succeeds_after_interrupted_write(tmp_path, monkeypatch):
    def write_one_and_interrupt(contents):
        demo_output.write_atomically(*next(iter(contents.items())))
        raise KeyboardInterrupt

    write_output_files(tmp_path, FIRST_FILES)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(demo_output, "write_files_atomically", write_one_and_interrupt)
        write_output_files(tmp_path, SECOND_FILES)
    write_output_files(tmp_path, SECOND_FILES)
    assert read_output_files(tmp_path) == SECOND_FILES


def test_prepare_output_directory_rejects_regular_file(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UserError, match="cannot write"):
        prepare_output_directory(tmp_path / "out", FIRST_FILES)
