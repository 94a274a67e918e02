"""Plan a rig's steps from an OWL ontology of its robot, environment and task.

Prints the plan as a rig file's [[steps]]. --rig validates the steps against that rig, its library
and its skills. --write then replaces the steps in the rig file.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from tactum.errors import UserError
from tactum.system.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum task` to `parser`."""
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="ONTOLOGY", help="Turtle or RDF/XML files")
    add("--goal", metavar="NAME", help="the goal to plan for, if the ontology has several")
    add("--rig", type=Path, metavar="RIG", help="the rig file to check the steps against")
    add("--write", action="store_true", help="replace the steps in the --rig file")
    add("--vocabulary", action="store_true", help="print Tactum's vocabulary ontology, to import")
    add("--json", action="store_true", help="report as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Plan and print the steps, validate or write them as requested, and return the exit status."""
    from tactum_host.task_planning.ontology import Ontology
    from tactum_host.task_planning.ontology_loader import VOCABULARY_PATH, load_triples
    from tactum_host.task_planning.planner import plan_task
    from tactum_host.task_planning.problem import read_problem
    from tactum_host.task_planning.step_compiler import compile_steps
    from tactum_host.task_planning.step_toml import format_steps

    if arguments.vocabulary:
        print(VOCABULARY_PATH.read_text(encoding="utf-8"), end="")
        return 0
    if not arguments.files:
        raise UserError("no ontology file was given.", hint="Name one, such as task.ttl.")
    if arguments.write and not arguments.rig:
        raise UserError("--write needs a rig file.", hint="Name it with --rig.")
    start_s = time.perf_counter()
    problem = read_problem(Ontology(load_triples(arguments.files)), arguments.goal)
    read_end_s = time.perf_counter()
    steps = compile_steps(problem, plan_task(problem))
    durations_s = {
        "reading_s": read_end_s - start_s,
        "planning_s": time.perf_counter() - read_end_s,
    }
    summary = f"{len(steps):,} steps reach {problem.goal_name}"
    if arguments.rig:
        from tactum_host.task_planning.rig_steps import build_rig_text

        text = build_rig_text(arguments.rig, steps)
        if arguments.write:
            write_atomically(arguments.rig, text)
        summary += f", {'written to' if arguments.write else 'checked against'} {arguments.rig}"
    if arguments.json:
        report = {
            "goal": problem.goal_name,
            "steps": steps,
            "written": arguments.write,
            **durations_s,
        }
        print(json.dumps(report, indent=2))
    else:
        print(format_steps(steps), end="")
        print(f"{summary}.", file=sys.stderr)
    return 0
