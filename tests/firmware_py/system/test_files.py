"""Atomic file replacement, which must survive a power loss at any point."""

import os

from tactum.system.files import write_atomically


def test_write_atomically_syncs_new_content_before_replacing(tmp_path, monkeypatch):
    path, syncs = tmp_path / "rig.toml", []
    path.write_text("old")

    def record_sync(descriptor):
        syncs.append((os.fstat(descriptor).st_size, path.read_text()))

    monkeypatch.setattr(os, "fsync", record_sync)
    write_atomically(path, "the new one")
    assert (len("the new one"), "old") in syncs
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["the new one"]
