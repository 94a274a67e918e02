"""`tactum flash`, with a stub script in place of openFPGALoader."""

import json
import os
from pathlib import Path

import pytest

from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.config.wiring import build_rig_pinout
from tactum.wire.boards import find_board
from tactum.wire.frames import PROTOCOL_VERSION
from tactum.wire.manifest import write_bitstream
from tactum.wire.pinout import build_default_pinout
from tests.support.wiring_cases import write_rig

LOADER = """#!/bin/sh
printf '%s\\n' "$@" > loaded
echo Writing
printf "$LOADER_ERRORS" >&2
exit "${LOADER_STATUS:-0}"
"""
BITSTREAM, MANIFEST = Path("build/tactum-icebreaker.bin"), Path("build/tactum-icebreaker.json")
CUSTOM_PINS = '[pins]\nx.motor_a = "PMOD2.1"'


@pytest.fixture(autouse=True)
def stub_loader(tmp_path, monkeypatch):
    loader = tmp_path / "bin" / "openFPGALoader"
    loader.parent.mkdir()
    loader.write_text(LOADER)
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(loader.parent))
    monkeypatch.delenv("OPENFPGALOADER", raising=False)
    monkeypatch.chdir(tmp_path)
    write_default_bitstream("icebreaker", BITSTREAM)


def write_default_bitstream(board, path):
    write_bitstream(Path(path), b"bits", build_default_pinout(find_board(board)))


def read_loader_arguments():
    return Path("loaded").read_text().splitlines()


def run_rejected_flash(capfd, *arguments):
    """Check that `tactum flash` exits with 2 without running the loader; return its error text."""
    assert main(["flash", *arguments]) == 2
    assert not Path("loaded").exists()
    return capfd.readouterr().err


def test_flash_writes_default_bitstream_for_rig_without_pins(tmp_path, capfd):
    assert main(["flash", str(write_rig(tmp_path, "xy")), "--json"]) == 0
    options = ["--board=ice40_generic", "--write-flash", "--verify"]
    assert read_loader_arguments() == [*options, str(tmp_path / BITSTREAM)]
    captured = capfd.readouterr()
    assert json.loads(captured.out)["flashed"]
    assert "Writing" in captured.err


def test_flash_takes_board_from_manifest_and_passes_path_verbatim(tmp_path):
    name = "-a b; $(c).bit"
    write_default_bitstream("ulx3s-45f", name)
    assert main(["flash", f"--bitstream={name}", "--volatile"]) == 0
    assert read_loader_arguments() == ["--board=ulx3s", "--write-sram", str(tmp_path / name)]


def test_flash_dry_run_only_prints_command(capfd):
    assert main(["flash", "--dry-run"]) == 0
    assert "openFPGALoader --board=ice40_generic" in capfd.readouterr().out
    assert not Path("loaded").exists()


def test_flash_requires_bitstream_built_for_rig_pins(tmp_path, capfd):
    path = write_rig(tmp_path, "x", CUSTOM_PINS)
    assert "default pins, not those in [pins]" in run_rejected_flash(capfd, str(path))
    write_bitstream(BITSTREAM, b"other bits", build_rig_pinout(load_rig(path)))
    assert "other pins" in run_rejected_flash(capfd, str(write_rig(tmp_path, "x")))
    assert main(["flash", str(write_rig(tmp_path, "x", CUSTOM_PINS))]) == 0


def test_flash_rejects_bitstream_for_other_board_or_chip(tmp_path, capfd):
    write_default_bitstream("ulx3s-12f", "a.bit")
    assert "the ulx3s-12f, not the ulx3s." in run_rejected_flash(
        capfd, "--bitstream=a.bit", "--board=ulx3s"
    )
    rig = str(write_rig(tmp_path, "x"))
    assert "not the icebreaker" in run_rejected_flash(capfd, rig, "--bitstream=a.bit")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sha256": "0"}, "SHA-256 differs"),
        ({"version": 2, "new": 1}, "version is 2"),
        ({"protocol_version": 0}, f"protocol version must be {PROTOCOL_VERSION}, got 0"),
        ({"board": []}, "not a bitstream's manifest"),
        ({"core": {}}, "not a bitstream's manifest"),
        # With no wiring checksum, the core would be taken for the simulator and match any rig.
        (
            {"core": {"clock_hz": 1, "tick_cycles": 1, "axes": 1, "library_words": 1}},
            "not a bitstream's manifest",
        ),
    ],
)
def test_flash_rejects_invalid_manifest(changes, message, capfd):
    MANIFEST.write_text(json.dumps(json.loads(MANIFEST.read_text()) | changes))
    assert message in run_rejected_flash(capfd)


def test_flash_names_missing_or_corrupt_file(capfd):
    for content in (b"", b"[]", b"\xff\xfe{"):
        MANIFEST.write_bytes(content)
        assert f"{MANIFEST}: the file is not" in run_rejected_flash(capfd)
    MANIFEST.unlink()
    assert f"{MANIFEST}: cannot read the manifest" in run_rejected_flash(capfd)
    BITSTREAM.unlink()
    assert f"{BITSTREAM}: cannot read the bitstream" in run_rejected_flash(capfd)


def test_flash_explains_loader_errors(monkeypatch, capfd):
    assert "Omit --volatile" in run_rejected_flash(capfd, "--volatile")
    with monkeypatch.context() as without_loader:
        without_loader.setenv("OPENFPGALOADER", "absent")
        assert "apt install openfpgaloader" in run_rejected_flash(capfd)
    monkeypatch.setenv("LOADER_STATUS", "3")
    assert main(["flash"]) == 1
    assert "failed with status 3" in capfd.readouterr().err


@pytest.mark.parametrize(
    "errors",
    [r"Verification failed at 4096\n", "Failed to read flash", r"Wait for CDONE \033[31mFAIL\n"],
)
def test_flash_detects_failure_printed_with_exit_status_zero(errors, monkeypatch, capfd):
    """openFPGALoader's `Ice40::program` returns no status, even on failure."""
    monkeypatch.setenv("LOADER_ERRORS", errors)
    assert main(["flash"]) == 1
    captured = capfd.readouterr()
    assert "may not hold this bitstream" in captured.err
    assert not captured.out
