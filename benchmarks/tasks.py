"""Measure parsing and planning time on ontologies far larger than a rig's.

python -m benchmarks.tasks
"""

import tempfile
import time
from pathlib import Path

from benchmarks.speed.pegs import write_ontology
from tactum_host.task_planning.ontology import Ontology
from tactum_host.task_planning.ontology_loader import load_triples
from tactum_host.task_planning.planner import UnreachableGoalError, plan_task
from tactum_host.task_planning.problem import read_problem
from tactum_host.task_planning.step_compiler import compile_steps
from tactum_host.terminal.tables import format_table

# (whether any peg fits any hole, number of pegs and of racks and holes, number of pegs to seat).
CASES = [
    *((False, peg_count, 2) for peg_count in (334, 3334)),
    *(
        (fits_any_hole, peg_count, peg_count)
        for fits_any_hole in (False, True)
        for peg_count in (334, 3334)
    ),
]


def measure_case(fits_any_hole: bool, peg_count: int, goal_count: int) -> list[str]:
    """Read and plan one generated task, and return its table row with both CPU times."""
    with tempfile.TemporaryDirectory() as directory:
        paths = write_ontology(Path(directory), fits_any_hole, peg_count, goal_count)
        start_s = time.process_time()
        problem = read_problem(Ontology(load_triples(paths)))
    read_s = time.process_time()
    steps = compile_steps(problem, plan_task(problem))
    times_s = (f"{time_s:.2g}" for time_s in (read_s - start_s, time.process_time() - read_s))
    counts = (f"{count:,}" for count in (3 * peg_count, goal_count, len(steps)))
    return ["any" if fits_any_hole else "its own", *counts, *times_s]


def main() -> None:
    header = ["hole", "individuals", "goals", "steps", "read s", "plan s"]
    print(format_table([header, *(measure_case(*case) for case in CASES)]))
    with tempfile.TemporaryDirectory() as directory:
        paths = write_ontology(Path(directory), False, 3334, 3334)
        paths[1].write_text(paths[1].read_text().replace(":pin3333 :fits :hole3333 .", ""))
        problem, start_s = read_problem(Ontology(load_triples(paths))), time.process_time()
        try:
            plan_task(problem)
        except UnreachableGoalError as error:
            print(f"Unreachable: {error.missing} named in {time.process_time() - start_s:.3g} s")


if __name__ == "__main__":
    main()
