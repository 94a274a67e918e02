"""Rows that compare task planning with pyperplan's greedy best-first search and FF heuristic."""

import sys
import tomllib
from pathlib import Path

from pyperplan import planner as pyperplan
from pyperplan.heuristics.relaxation import hFFHeuristic
from pyperplan.search import greedy_best_first_search

from benchmarks.speed.candidates import ProcessCandidate, probe_call, probe_command
from benchmarks.speed.checks import assert_true
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.pegs import write_ontology, write_pddl
from benchmarks.speed.rows import register_row
from tactum_host.task_planning.ontology import Ontology
from tactum_host.task_planning.ontology_loader import load_triples
from tactum_host.task_planning.planner import plan_task
from tactum_host.task_planning.problem import read_problem
from tactum_host.task_planning.step_compiler import compile_steps


def write_task_files(case: BenchmarkCase, fits_any_hole):
    """Write the same task as an ontology and as PDDL, and return the paths of each."""
    problem = Path(), fits_any_hole, 4 * case.scale, 4 * case.scale
    return write_ontology(*problem), write_pddl(*problem)


@register_row("`tactum task`", "4 pegs, each for its own hole")
def prepare_task_command(case: BenchmarkCase) -> Comparison:
    ontologies, pddl = write_task_files(case, fits_any_hole=False)

    def check_step_count(actual, _):
        expected = Path(f"{pddl[1]}.soln").read_text().splitlines()
        assert_true(len(tomllib.loads(actual)["steps"]) == len(expected))

    peer = ProcessCandidate(sys.executable, "-m", "pyperplan", "-s", "gbf", "-H", "hff", *pddl)
    targets = ["imports", "rdflib:Graph.parse"]
    return Comparison(
        **probe_command("imports, and rdflib's parser", targets, "task", *ontologies),
        peers={"pyperplan": peer},
        check=check_step_count,
    )


@register_row("Reading and planning a task", "4 pegs, each for its own hole")
def prepare_plan_task(case: BenchmarkCase) -> Comparison:
    ontologies, pddl = write_task_files(case, fits_any_hole=False)

    def plan_with_tactum():
        problem = read_problem(Ontology(load_triples(ontologies)))
        return compile_steps(problem, plan_task(problem))

    def plan_with_pyperplan():
        grounded = pyperplan._ground(pyperplan._parse(*pddl))
        return greedy_best_first_search(grounded, hFFHeuristic(grounded))

    return Comparison(
        **probe_call("rdflib's parser", ["rdflib:Graph.parse"], plan_with_tactum),
        peers={"pyperplan": plan_with_pyperplan},
        check=lambda actual, expected: assert_true(len(actual) == len(expected)),
    )
