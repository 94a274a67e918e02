"""Tests of the Pi's commands on Python 3.11, with only the runtime's dependencies installed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import tactum
from tactum.cli import main
from tactum_deploy.runtime import pin_requirements, read_runtime_requirements, stage_runtime
from tests.support.bundles import run_command
from tests.support.paths import ROOT, STORED_FILES
from tests.support.pressing_rig import AXIS, RIG, write_rig

PI_PYTHON = Path(sys.prefix, "pi/bin/python")
PYTHON = [PI_PYTHON, "-P"]  # -P keeps the working directory out of sys.path
TACTUM = [*PYTHON, "-m", "tactum"]


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    """Return subprocess options that restrict imports to the packages installed on a Pi."""
    assert PI_PYTHON.exists(), f"{PI_PYTHON} is missing. Run 'scripts/setup test'."
    directory = tmp_path_factory.mktemp("pi")
    stage_runtime(directory)
    (directory / "tactum").rename(directory.with_name(f"{directory.name}-copy"))
    # Import tactum from its original path, so that numba's cache entries match.
    packages = f"{directory}{os.pathsep}{Path(tactum.__file__).parents[1]}"
    return {"env": {**os.environ, "PYTHONPATH": packages, "TACTUM_SOCKET": f"{directory}/s"}}


def test_runtime_requirements_include_transitive_and_exclude_host_packages():
    requirements = pin_requirements(read_runtime_requirements(), "3.11")
    assert {"numpy", "numba", "llvmlite", "mcap"} <= set(requirements)
    assert not {"scipy", "scikit-learn", "amaranth", "matplotlib", "pip", "spidev"} & set(
        requirements
    )


def test_requirements_are_not_pinned_to_versions_incompatible_with_target():
    assert "==" in pin_requirements(["numpy>=1"], f"3.{sys.version_info.minor}")["numpy"]
    assert pin_requirements(["numpy>=1"], "3.6") == {"numpy": "numpy>=1"}
    assert pin_requirements(["numpy; platform_machine == 'x86_64'"], "3.11") == {}


IMPORT_ALL = """
import importlib, importlib.util, pkgutil, sys, tactum
assert sys.version_info[:2] == (3, 11)
assert not any(map(importlib.util.find_spec, ["scipy", "tactum_host", "tqdm"]))
for module in pkgutil.walk_packages(tactum.__path__, "tactum."):
    if module.name != "tactum.__main__":
        importlib.import_module(module.name)
"""


def test_runtime_imports_all_modules_and_lists_only_pi_commands(pi):
    run_command(*PYTHON, "-c", IMPORT_ALL, **pi)
    commands = set(
        re.findall(r"^    (\w+)", run_command(*TACTUM, "--help", **pi).stdout, re.MULTILINE)
    )
    assert {"run", "recognize", "status", "arm", "watch", "record"} <= commands
    assert not {"train", "demo", "deploy"} & commands


def test_runtime_runs_logs_and_replays_rig(pi, tmp_path, capsys):
    rig, library, log = write_rig(tmp_path), tmp_path / "press.tactum", tmp_path / "run.mcap"
    assert main(["recognize", str(library), str(tmp_path / "press.csv")]) == 0
    recognize_output = run_command(
        *TACTUM, "recognize", library, tmp_path / "press.csv", **pi
    ).stdout
    assert recognize_output == capsys.readouterr().out and ",press," in recognize_output
    run_output = run_command(*TACTUM, "run", rig, "--backend", "cpu", "--log", log, **pi).stdout
    assert '"pull"' in run_output
    assert ",pull," in run_command(*TACTUM, "recognize", library, log, **pi).stdout


def test_runtime_plans_and_reports_missing_dependencies(pi, tmp_path):
    limits = "--vmax", 10, "--amax", 100, "--jmax", 1000
    assert json.loads(run_command(*TACTUM, "plan", "--target", 5, *limits, "--json", **pi).stdout)
    rig = write_rig(tmp_path, RIG + AXIS)
    assert "spidev" in run_command(*TACTUM, "run", rig, "--backend", "spi", status=2, **pi).stderr
    assert "no rig is running" in run_command(*TACTUM, "status", status=2, **pi).stderr
    plot = "--plot", tmp_path / "move.png"
    result = run_command(*TACTUM, "plan", "--target", 5, *limits, *plot, status=2, **pi)
    assert "--plot needs matplotlib" in result.stderr
    (tmp_path / "a.bag").touch()
    result = run_command(
        *TACTUM, "recognize", tmp_path / "press.tactum", tmp_path / "a.bag", status=2, **pi
    )
    assert "tactum convert" in result.stderr


def test_runtime_drives_motors_as_on_development_python(pi, tmp_path, capsys):
    arguments = ["run", str(write_rig(tmp_path, RIG + AXIS)), "--arm", "--json"]
    assert main(arguments) == 0  # also compiles the core, which the Pi's packages cannot do
    expected = json.loads(capsys.readouterr().out)

    (metadata := tmp_path / "simulator-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: simulator\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[tactum.backends]\nsim = tactum_sim.backend:open_port\n"
    )
    simulator_paths = [str(tmp_path), *(str(ROOT / name) for name in ("sim", "host", "fpga"))]
    search_path = os.pathsep.join([pi["env"]["PYTHONPATH"], *simulator_paths])
    result = run_command(*TACTUM, *arguments, env={**pi["env"], "PYTHONPATH": search_path})
    assert json.loads(result.stdout)["axes"] == expected["axes"]
    assert expected["axes"]["x"]["position"] > 0


def test_runtime_checks_and_records_rig(pi, tmp_path):
    rig, output_path = write_rig(tmp_path), tmp_path / "out.csv"
    run_command(*TACTUM, "init", tmp_path / "new.toml", **pi)
    assert "[axes." in (tmp_path / "new.toml").read_text()
    assert (
        "ok" in run_command(*TACTUM, "doctor", rig, "--backend", "cpu", "--for", 0.1, **pi).stdout
    )
    run_command(*TACTUM, "record", rig, "--backend", "cpu", "-o", output_path, "--for", 0.2, **pi)
    assert len(output_path.read_text().splitlines()) > 10
    trace = run_command(*TACTUM, "play", STORED_FILES / "slide.skill", "--dry-run", **pi).stdout
    assert trace.startswith("t,x")


def test_runtime_serves_watch_page(pi):
    with subprocess.Popen([*TACTUM, "watch", "--port=0"], stdout=subprocess.PIPE, **pi) as watch:
        try:
            with build_opener(ProxyHandler({})).open(watch.stdout.readline().decode()) as page:
                assert b"Tactum watch" in page.read()
        finally:
            watch.kill()


LIST_COMPILED_AFTER_WARM_UP = """
import gc, pathlib, sys
from tactum.runtime.run import run_rig
from tactum.runtime.warm_up import warm_up_rig

def list_compiled_signatures():
    kernels = [item for item in gc.get_objects() if type(item).__name__ == "CPUDispatcher"]
    jitted = [kernel for kernel in kernels if kernel.__module__.startswith("tactum.")]
    return {(kernel.__qualname__, str(types)) for kernel in jitted for types in kernel.signatures}

warm_up_rig(rig := pathlib.Path(sys.argv[1]), "spi")
warmed = list_compiled_signatures()
status = run_rig(rig, "sim", arm=True)
assert warmed and status["axes"]["x"]["position"] > 0
print(sorted(list_compiled_signatures() - warmed))
"""


def test_warm_up_compiles_every_kernel_used_by_run(tmp_path):
    rig = write_rig(tmp_path, RIG + AXIS)
    assert run_command(sys.executable, "-c", LIST_COMPILED_AFTER_WARM_UP, rig).stdout == "[]\n"
