"""Rows for tuning a servo and planning a coating."""

import json
import math
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomlkit

from benchmarks.speed.candidates import probe_call, probe_command
from benchmarks.speed.checks import assert_true
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.rows import register_row
from benchmarks.speed.rows.rigs import SIMULATOR_TARGETS, write_rig
from tactum.wire.boards import get_core_spec
from tactum_host.tuning.motor import Plant
from tactum_host.tuning.optimizers import minimize_cost
from tactum_host.tuning.problem import TuningGoal, TuningProblem
from tactum_host.tuning.trial_planning import plan_full_trial
from tests.support.paths import EXAMPLES
from tests.support.tuning_cases import STAGE

SPRAY_EXAMPLE = EXAMPLES / "spray"
MOTOR_MODEL_TARGET = "tactum_host.tuning.response:_simulate_servo_loop"


@register_row("`tactum tune`, simulated", "One servo")
def prepare_tune_command(case: BenchmarkCase) -> Comparison:
    write_rig(case)
    targets = ["imports", *SIMULATOR_TARGETS, MOTOR_MODEL_TARGET]
    name = "imports, the simulated gateware and the compiled model"
    return Comparison(**probe_command(name, targets, "tune", "rig.toml", "--json"))


@register_row("The search for gains, by particle swarm", "240 evaluations")
def prepare_gain_search(case: BenchmarkCase) -> Comparison:
    board = get_core_spec("icebreaker")
    counts = STAGE.counts_per_unit
    evaluations = 240 * case.scale
    plant = Plant(counts * case.rng.uniform(180, 250), case.rng.uniform(0.015, 0.03), 0.1, 0.0)
    cores = [replace(board, clock_hz=1_000_000, tick_cycles=1000), board]
    problem = TuningProblem(
        STAGE, plant, plan_full_trial("x", STAGE, 0, None, plant), cores, TuningGoal()
    )

    def run_optimizer(method):
        return minimize_cost(method, problem.compute_cost, problem.initial_point, evaluations, 0)[0]

    return Comparison(
        **probe_call(
            "the cost of each candidate, which the peer pays too",
            ["tactum_host.tuning.problem:TuningProblem.compute_cost"],
            lambda: run_optimizer("pso"),
        ),
        peers={"SciPy's differential evolution": lambda: run_optimizer("de")},
        check=lambda actual, expected: assert_true(
            actual < expected + math.log(2), "over twice its ITAE"
        ),
    )


@register_row("`tactum spray`", "300 cm² of panel")
def prepare_spray_command(case: BenchmarkCase) -> Comparison:
    job, rig = (
        tomllib.loads((SPRAY_EXAMPLE / f"{name}.toml").read_text()) for name in ("panel", "rig")
    )
    points = np.array(job["surface"]["control_points"]) + case.rng.normal(0, 1, (4, 4, 3))
    job["surface"]["control_points"] = (points * math.sqrt(case.scale)).tolist()
    for axis in rig["axes"].values():
        del axis["travel"]
    Path("panel.toml").write_text(tomlkit.dumps(job))
    Path("rig.toml").write_text(tomlkit.dumps({"board": rig["board"], "axes": rig["axes"]}))
    argv = "spray", "panel.toml", "--rig", "rig.toml", "-o", "a.skill", "--json"
    targets = ["imports", "tactum_host.spray.deposition:_accumulate_deposits"]
    return Comparison(
        **probe_command("imports, and the compiled spray model", targets, *argv),
        check=lambda output: assert_true(json.loads(output)),
    )
