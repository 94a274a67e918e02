"""Behavior that all commands share."""

import re
import subprocess
import sys

import pytest

from tactum.cli import main


@pytest.mark.parametrize("argument", ["--help", "status", "stop"])
def test_cli_does_not_import_numpy_for_fast_commands(argument, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tactum", argument]
    result = subprocess.run(command, env={"TACTUM_SOCKET": tmp_path / "s"}, capture_output=True)
    assert b"argparse" in result.stderr
    assert not re.search(rb"(?m)^import time:.*numpy", result.stderr)


def test_cli_parses_negative_exponent_number_as_value(tmp_path, capsys):
    assert main(["jog", "x", "-1e1", "--socket", str(tmp_path / "s")]) == 2
    assert "tactum run" in capsys.readouterr().err
