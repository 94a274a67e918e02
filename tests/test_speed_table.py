"""The speed table has a row for every command and exported call. These tests time nothing."""

import re
import subprocess
import sys

import pytest

import tactum
import tactum_host
from tactum.plugins import list_plugin_names
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def jobs():
    command = [sys.executable, "-m", "benchmarks.speed", "--list"]
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def test_speed_table_covers_every_command(jobs):
    assert set(list_plugin_names("commands")) <= set(re.findall(r"`tactum (\w+)", "\n".join(jobs)))


def test_speed_table_covers_every_exported_call(jobs):
    exported = {*tactum.__all__, *tactum_host.__all__} - {"UserError"}
    assert exported <= set(re.findall(r"(?m)^`(\w+)", "\n".join(jobs)))


def test_speed_page_lists_registered_rows(jobs):
    page = (ROOT / "docs/benchmarks/speed.md").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^\| (.*?) \|", page)[1:] == jobs
