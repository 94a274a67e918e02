"""Fuzz targets for hand-written files: rig files, spray jobs and ontologies."""

import io
import os
import re
import shutil
import tomllib
from contextlib import redirect_stderr
from dataclasses import MISSING, fields
from functools import cache
from itertools import count

from tactum.config import actions, axes
from tactum.config import rig as rig_config
from tactum.config.feedback import BalanceConfig
from tactum.config.rig import RigConfig, load_rig
from tactum.machine.core_settings import compute_core_settings
from tactum.runtime.run import run_rig
from tactum.wire.boards import get_core_spec
from tactum_sim.backend import get_simulated_spec
from tactum_sim.scripted_sensor import Script
from tests.fuzzing.mutation import NUMBERS, TEXTS, format_toml, mutate_bytes, serialize_mutated
from tests.support.paths import EXAMPLES, STORED_FILES

TICK_COUNT = 25
_STEPS = """
[[steps]]
action = "move"
by = { x = 0.05 }
[[steps]]
action = "guide"
gesture = "press"
axes = { x = "vx" }
for_s = 0.02
[[steps]]
action = "play"
skill = "slide.skill"
until = "pull"
"""
_CONFIG_CLASSES = (
    *(
        rig_config.LinkConfig,
        rig_config.StartConfig,
        rig_config.SensorConfig,
        rig_config.LogConfig,
        BalanceConfig,
        Script,
    ),
    *(
        axes.AxisConfig,
        axes.ServoConfig,
        axes.StepperConfig,
        axes.SimulatedMotorConfig,
    ),
    *(actions.BindingConfig, actions.StepConfig, actions.GuidanceConfig),
)


def _find_optional_keys(table):
    """Yield (key, default) for missing keys of each config class that shares a key with `table`."""
    for config_class in _CONFIG_CLASSES:
        if table.keys() & {field.name for field in fields(config_class)}:
            for field in fields(config_class):
                default = 1.0 if field.default in (None, MISSING) else field.default
                if field.name not in table and type(default) in (bool, int, float, str, tuple):
                    yield field.name, list(default) if type(default) is tuple else default


@cache
def _build_rig_tables():
    """Return (rigs that can be simulated, example rigs), each as a parsed TOML table."""
    text = (STORED_FILES / "rig.toml").read_text()
    with_bindings = tomllib.loads(text)
    with_steps = tomllib.loads(text.partition("[[bindings]]")[0] + _STEPS)
    with_bindings |= {"link": {"control_hz": 500}, "guidance": {"limits": {"vx": 20}}}
    with_bindings["wake"] = {"gesture": "rest", "dwell_s": 0.01, "awake_s": 5}
    with_bindings["axes"]["x"] |= {"travel": [-20, 20], "sim": {"friction": 0.02}}
    script = {"kind": "script", "seed": 1, "steps": [{"seconds": 5, "values": {"fx": 1, "fz": 6}}]}
    with_steps["sensor"] = {"kind": "replay", "file": "press.csv", "max_force_n": 50}
    with_steps["sim"] = {"sensor": script}
    with_steps["axes"]["y"] = with_steps["axes"]["x"] | {
        "driver": "step_dir",
        "counts_per_unit": 80,
    }
    with_steps["axes"]["y"]["stepper"] = {"pulse_s": 1e-5}
    del with_steps["axes"]["y"]["servo"]
    balancer = tomllib.loads((EXAMPLES / "balancer/rig.toml").read_text())
    examples = [tomllib.loads(path.read_text()) for path in sorted(EXAMPLES.glob("*/rig.toml"))]
    return [with_bindings, with_steps, balancer], examples


def _is_safe_to_run(rig: RigConfig):
    """Return whether `rig` has a simulated or replayed sensor, no output, and only local files."""
    sensor = rig.sim.sensor or rig.sensor or {"kind": "script"}
    names = [
        rig.library,
        *sensor.values(),
        *(action.skill for action in (*rig.bindings, *rig.steps)),
    ]
    return (
        sensor.get("kind") in ("script", "replay", "balancer")
        and rig.output == rig_config.OutputConfig()
        and not any(isinstance(name, str) and os.sep in name for name in names)
    )


def _check_rig(path, may_run):
    rig = load_rig(path)
    for settings in compute_core_settings(rig, get_core_spec(rig.board)):
        assert all(-(1 << 31) <= value < 1 << 32 for value in settings.values()), "exceeds 32 bits"
    # Run only the default core, because any other would need compiling.
    if (
        may_run
        and _is_safe_to_run(rig)
        and get_simulated_spec(rig) == get_simulated_spec(rig_config.RigConfig())
    ):
        for name in "press.tactum", "press.csv", "slide.skill":
            shutil.copy(STORED_FILES / name, path.parent)
        ticks = count()
        with redirect_stderr(io.StringIO()):
            run_rig(path, "sim", should_stop=lambda: next(ticks) > TICK_COUNT)


def _fuzz_rig(rng, directory, tables, may_run):
    for table in [rng.choice(tables)] if rng else tables:
        (directory / "rig.toml").write_bytes(
            serialize_mutated(rng, table, format_toml, _find_optional_keys)
        )
        _check_rig(directory / "rig.toml", may_run)


def fuzz_rig_files(rng, directory):
    """Load a mutated rig file, and compute its core settings."""
    _fuzz_rig(rng, directory, [*_build_rig_tables()[0], *_build_rig_tables()[1]], may_run=False)


def fuzz_rig_runs(rng, directory):
    """Load a mutated rig file, and run its first ticks on the simulator."""
    _fuzz_rig(rng, directory, _build_rig_tables()[0], may_run=True)


def _load_mutated_job(rng, directory):
    from tactum_host.spray.job import load_job

    table = tomllib.loads((EXAMPLES / "spray/panel.toml").read_text())
    table["coat"] |= {"variation_percent": 10, "passes": 5}
    (directory / "job.toml").write_bytes(serialize_mutated(rng, table, format_toml))
    return load_job(directory / "job.toml")


def fuzz_spray_jobs(rng, directory):
    job = _load_mutated_job(rng, directory)
    assert 0 < job.spray.radius_mm < float("inf")


def fuzz_spray_plans(rng, directory):
    from tactum_host.spray.planning import plan_coat

    plan = plan_coat(
        _load_mutated_job(rng, directory), load_rig(EXAMPLES / "spray/rig.toml"), lambda *_: None
    )
    plan.skill.trace()


_TOKEN = re.compile(r'"[^"\n]*"|<[^>\s]*>|[\w:.-]*[\w:]|\S')
_TERMS = (
    *("[]", "()", "( 1 2 )", "true", "_:b", "a", '"x"@en', "owl:Thing", "owl:Nothing", "rdf:nil"),
    *("rdfs:subClassOf", "owl:sameAs", "owl:inverseOf", "owl:equivalentClass", "owl:imports"),
    *("[ a " * 500, "(" * 500 + ")" * 500, "9" * 5000, "1e999", "<>", "<%00>", f"<{'x' * 300}>"),
    *(f'"{text}"^^<http://www.w3.org/2001/XMLSchema#double>' for text in ("NaN", "INF", "x")),
)


def _mutate_turtle(rng, text):
    for _ in range(rng.choice((1, 1, 2))):
        text = re.sub(r"(?m)(^| )#.*", "", text)
        tokens = [token for token in _TOKEN.finditer(text) if token[0] not in ".;,[]()"]
        old = rng.choice(tokens)
        similar_tokens = [token[0] for token in tokens if token[0][0] == old[0][0]]
        literal = rng.choice((repr(rng.choice(NUMBERS)), format_toml(rng.choice(TEXTS))[6:-1]))
        other = rng.choice(
            (rng.choice(similar_tokens), rng.choice(tokens)[0], literal, rng.choice(_TERMS))
        )
        new = rng.choice((other, other, f"{old[0]}, {other}"))
        text = text[: old.start()] + new + text[old.end() :]
    return text.encode()


def fuzz_ontologies(rng, directory):
    """Plan from a mutated ontology, and check that the steps are valid in a rig file."""
    from tactum_host.task_planning.ontology import Ontology
    from tactum_host.task_planning.ontology_loader import load_triples
    from tactum_host.task_planning.planner import plan_task
    from tactum_host.task_planning.problem import read_problem
    from tactum_host.task_planning.rig_steps import build_rig_text
    from tactum_host.task_planning.step_compiler import compile_steps
    from tactum_host.task_planning.step_toml import format_steps

    for path in (EXAMPLES / "two_pegs").glob("*.ttl"):
        shutil.copy(path, directory)
    if rng:
        path = directory / rng.choice(("task.ttl", "environment.ttl", "robot.ttl", "robot.ttl"))
        text = path.read_text()
        mutates_bytes = rng.random() < 0.1
        path.write_bytes(
            mutate_bytes(rng, text.encode()) if mutates_bytes else _mutate_turtle(rng, text)
        )
    problem = read_problem(Ontology(load_triples([directory / "task.ttl"])), None)
    steps = compile_steps(problem, plan_task(problem))
    assert tomllib.loads(format_steps(steps).encode().decode()).get("steps", []) == list(steps)
    build_rig_text(EXAMPLES / "two_pegs/rig.toml", steps)
