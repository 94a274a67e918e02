"""A tick compiles nothing, imports nothing, opens no file and collects no garbage."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

from tactum.recording import Recording, write_recording
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.run import run_rig

RIG = """
library = "taught.tactum"
sensor = { kind = "replay", file = "trial.csv", max_force_n = 9 }
start = { arm = "sim", home = true }
bindings = [
    { gesture = "push", action = "guide", axes = { x = "vx" } },
    { gesture = "pull", action = "move", by = { x = 1 } },
]
[axes.x]
unit = "mm"
driver = "step_dir"
counts_per_unit = 50
max_speed = 50
max_acceleration = 2000
max_jerk = 100000
travel = [-20, 20]
"""


def check_tick_side_effects():
    """Run the rig and assert that no tick compiles, imports, opens a file or collects garbage.

    Must run in a new process, in which no earlier test has compiled the kernels.
    """
    violations, is_in_tick, tick, compile_ = [], False, ControlLoop.tick, Dispatcher.compile

    def record_violation(description):
        if is_in_tick:
            violations.append(description)

    def run_monitored_tick(loop):
        nonlocal is_in_tick
        is_in_tick = True
        tick(loop)
        is_in_tick = False

    ControlLoop.tick = run_monitored_tick
    Dispatcher.compile = lambda self, signature: record_violation(self) or compile_(self, signature)
    sys.addaudithook(
        lambda event, details: event in ("open", "import") and record_violation(details[0])
    )
    gc.callbacks.append(lambda *_: record_violation("garbage collection"))
    status = run_rig(Path("rig.toml"), log_path=Path("run.mcap"), socket_path=Path("rig.sock"))
    assert status["axes"]["x"]["position"] > 3
    assert [fault["name"] for fault in status["faults"]] == ["force_limit"]
    assert not violations, violations


def test_tick_does_not_compile_import_open_files_or_collect_garbage(tmp_path):
    from tactum_host.training import train

    labels = np.repeat(["push", "pull"], 40)
    samples = np.random.default_rng(0).normal(np.repeat([[5, 10], [-5, 0]], 40, axis=0), 0.1)
    trial = Recording(np.arange(80) / 100, ("fx", "vx"), ("N", "mm/s"), samples, labels)
    training = train([trial], channels=["fx"], guide=["vx"], method="gmm", gaussians=1)
    training.library.save(tmp_path / "taught.tactum")
    samples[-3:] = 50
    write_recording(tmp_path / "trial.csv", trial)
    (tmp_path / "rig.toml").write_text(RIG)
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)


if __name__ == "__main__":
    check_tick_side_effects()
