"""Rows for setting up, running and commanding a simulated rig."""

import json
import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

from benchmarks.speed.candidates import (
    build_numba_import_bound,
    build_startup_bound,
    build_tactum_process,
    probe_command,
)
from benchmarks.speed.checks import assert_true, build_output_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import generate_library
from benchmarks.speed.rows import register_row
from tactum.ipc.command_socket import send_request
from tactum.skills.file import save_skill
from tactum.skills.skill import Skill

SOCKET = Path("rig.sock")
SIMULATOR_TARGETS = ["tactum_sim.board:run_cycles", "tactum_sim.board:run_transfer"]
SIMULATION_PROBE = "imports, and the simulated gateware", ["imports", *SIMULATOR_TARGETS]
RIG_TEMPLATE = """{head}
[axes.x]
unit = "mm"
driver = "pwm_dir"
counts_per_unit = 200
max_speed = 80
max_acceleration = 800
max_jerk = 16000
travel = [0, 200]
servo = {{ kp = 1.2, ki = 15, kd = 0.012, kv = 0.005, ka = 0.00015 }}
sim = {{ friction = {friction} }}
{tail}
"""


def write_rig(case: BenchmarkCase, head="", tail=""):
    text = RIG_TEMPLATE.format(head=head, tail=tail, friction=case.rng.uniform(0.02, 0.06))
    Path("rig.toml").write_text(text)


def write_guided_rig(case: BenchmarkCase, seconds):
    """Write a rig and library that guide one axis while a scripted sensor pushes for `seconds`."""
    generate_library(case.rng, rate_hz=100.0).save("a.tactum")
    steps = f"[{{ seconds = {seconds}, label = 'g0', values = {{ fx = 1 }} }}]"
    head = f"""library = "a.tactum"
link.clock_hz = 12_000_000
start = {{ arm = "sim", home = true }}
[sensor]
kind = "script"
max_force_n = 30
seed = {case.rng.integers(1000)}
steps = {steps}"""
    binding = '[[bindings]]\ngesture = "g{}"\naction = "guide"\naxes.x = "out0"\n'
    write_rig(case, head, "".join(map(binding.format, range(8))))


def wait_until(condition, process):
    """Poll until `condition()` is true. Raise `AssertionError` if `process` exits first."""
    while not condition():
        assert_true(process.poll() is None, f"{process.args} exited before it was ready")
        time.sleep(0.02)


def send_command(command):
    return send_request(SOCKET, {"command": command})


def start_rig(case: BenchmarkCase, tail=""):
    """Start, arm and home a simulated rig in a subprocess that ends when `case.stack` closes."""
    write_rig(case, tail=tail)
    argv = build_tactum_process("run", "rig.toml", "--socket", SOCKET).argv
    null_streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen(argv, **null_streams)
    case.stack.enter_context(process)
    case.stack.callback(process.terminate)
    wait_until(SOCKET.exists, process)
    send_command("arm"), send_command("home")


@register_row("`tactum --help`")
def prepare_help_command(case: BenchmarkCase) -> Comparison:
    return Comparison(
        build_tactum_process("--help"),
        check=build_output_check("recognize"),
        lower_bound=build_startup_bound(),
    )


def prepare_manual_command(command_line, case: BenchmarkCase) -> Comparison:
    start_rig(case)
    return Comparison(
        build_tactum_process(*command_line.split()),
        check=build_output_check("armed"),
        lower_bound=build_startup_bound(),
    )


for command_line in (
    "status",
    "arm",
    "home",
    "jog x 1 --for 0.02",
    "move x=0.1 --by",
    "stop",
    "reset",
):
    register_row(f"`tactum {command_line.split()[0]}`")(
        partial(prepare_manual_command, command_line)
    )


@register_row("`tactum go`")
def prepare_go_command(case: BenchmarkCase) -> Comparison:
    start_rig(case, '[[steps]]\naction = "wait"\nfor_s = 50')
    subject = build_tactum_process("go", before=lambda: send_command("stop"))
    return Comparison(
        subject, check=build_output_check("now: wait"), lower_bound=build_startup_bound()
    )


@register_row("`tactum play`", "One axis")
def prepare_play_command(case: BenchmarkCase) -> Comparison:
    start_rig(case)
    points = np.sin(np.linspace(0, np.pi, 30))[:, None] ** 2 * case.rng.uniform(0.5, 1)
    save_skill("a.skill", Skill("gmr", ("x",), ("mm",), 0.3, points))
    return Comparison(
        build_tactum_process("play", "a.skill"),
        check=build_output_check("armed"),
        lower_bound=build_numba_import_bound(),
    )


@register_row("`tactum watch`, until its page is served")
def prepare_watch_command(case: BenchmarkCase) -> Comparison:
    def fetch_page(process, stdout_path):
        wait_until(lambda: stdout_path.read_text().endswith("\n"), process)
        with build_opener(ProxyHandler({})).open(stdout_path.read_text().strip()) as page:
            assert_true(b"<html" in page.read())
        process.send_signal(signal.SIGINT)

    return Comparison(
        build_tactum_process("watch", "--port", 0, while_running=fetch_page),
        lower_bound=build_startup_bound(),
    )


@register_row("`tactum init`")
def prepare_init_command(case: BenchmarkCase) -> Comparison:
    subject = build_tactum_process(
        "init", "--axes", "x,y,z", before=partial(Path("rig.toml").unlink, True)
    )
    return Comparison(
        subject, check=build_output_check("rig.toml"), lower_bound=build_startup_bound()
    )


@register_row("`tactum run`, simulated", "2 s of guiding one servo")
def prepare_run_command(case: BenchmarkCase) -> Comparison:
    write_guided_rig(case, 2 * case.scale)
    return Comparison(
        **probe_command(*SIMULATION_PROBE, "run", "rig.toml", "--json"),
        check=lambda output: assert_true(json.loads(output)["time_s"] > 1.7 * case.scale),
    )


@register_row("`tactum record`, simulated", "2 s of 6 channels and one servo")
def prepare_record_command(case: BenchmarkCase) -> Comparison:
    write_guided_rig(case, 2 * case.scale)
    output_path = Path("a.csv")
    return Comparison(
        **probe_command(
            *SIMULATION_PROBE,
            "record",
            "rig.toml",
            "-o",
            output_path,
            before=partial(output_path.unlink, True),
        ),
        check=lambda _: assert_true(output_path.read_text().count("\n") > 170 * case.scale),
    )


def prepare_diagnostic_command(command, case: BenchmarkCase) -> Comparison:
    write_rig(case)
    argv = command, "rig.toml", "--backend", "sim", "--for", 0.1, "--json"
    return Comparison(
        **probe_command(*SIMULATION_PROBE, *argv, exit_codes=(0, 1)), check=json.loads
    )


for command in "doctor", "bench":
    register_row(f"`tactum {command} --for 0.1`, simulated")(
        partial(prepare_diagnostic_command, command)
    )


@register_row("`tactum demo`")
def prepare_demo_command(case: BenchmarkCase) -> Comparison:
    name = "imports, the simulated gateware, MuJoCo and matplotlib"
    targets = [*SIMULATION_PROBE[1], "mujoco:mj_step", "matplotlib.figure:Figure.draw"]
    remove_output = partial(shutil.rmtree, "tactum-demo", ignore_errors=True)
    return Comparison(
        **probe_command(name, targets, "demo", "--json", before=remove_output), check=json.loads
    )
