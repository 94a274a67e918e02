"""The two-pegs example task with any number of pegs, as an ontology and in PDDL."""

from pathlib import Path

from tests.support.paths import EXAMPLES

ROBOT_ONTOLOGY = EXAMPLES / "two_pegs/robot.ttl"
PREFIXES = "@prefix : <urn:example:two-pegs#> .\n@prefix t: <urn:tactum:tasks:1#> .\n"
# The example's actions. STRIPS has no functional properties, so `lift` clears the station:
# one move action per pair of stations would make the peer's work quadratic.
PDDL_DOMAIN = """(define (domain pegs) (:requirements :strips :typing)
(:types rack hole - station station peg - object)
(:predicates (raised) (lowered) (touching) (empty) (adrift) (above ?s - station) (holds ?p - peg)
  (waiting ?p - peg) (kept ?p - peg ?r - rack) (fits ?p - peg ?h - hole) (seated ?p - peg)
  (entered ?p - peg) (vacant ?h - hole) (filled ?h - hole))
(:action goto :parameters (?s - station) :precondition (and (raised) (adrift))
  :effect (and (above ?s) (not (adrift))))
(:action lift :parameters (?s - station) :precondition (and (lowered) (above ?s))
  :effect (and (raised) (adrift) (not (lowered)) (not (above ?s))))
(:action take :parameters (?p - peg ?r - rack)
  :precondition (and (raised) (empty) (above ?r) (waiting ?p) (kept ?p ?r))
  :effect (and (holds ?p) (lowered) (not (raised)) (not (empty)) (not (waiting ?p))))
(:action touch :parameters (?p - peg ?h - hole)
  :precondition (and (raised) (above ?h) (holds ?p) FITS)
  :effect (and (touching) (entered ?p) (not (raised))))
(:action insert :parameters (?p - peg HOLE)
  :precondition (and (touching) (entered ?p) (holds ?p) OVER)
  :effect (and DONE (empty) (lowered) (not (touching)) (not (holds ?p)))))"""


def write_ontology(
    directory: Path, fits_any_hole: bool, peg_count: int, goal_count: int
) -> list[Path]:
    """Write a task to seat the last `goal_count` pegs as Turtle files, and return the paths."""
    robot = ROBOT_ONTOLOGY.read_text()
    if fits_any_hole:
        robot = robot.replace(":peg ; t:property :fits ; t:object :hole", ":hole ; t:class :Vacant")
        robot += """:Vacant owl:disjointWith :Filled . :Filled a owl:Class . :insert
            t:needs [ t:subject :tool ; t:property :above ; t:object :hole ] ;
            t:bringsAbout [ t:subject :hole ; t:class :Filled ] .\n"""
    lines = [PREFIXES]
    for n in range(peg_count):
        lines.append(f":rack{n} a :Rack ; :x {n / 100} . :pin{n} a :Peg ; :standsIn :rack{n} .")
        lines.append(f":hole{n} a :Hole ; :x {50 + n / 100} .")
        lines.append(f":hole{n} a :Vacant ." if fits_any_hole else f":pin{n} :fits :hole{n} .")
    for n in range(peg_count - goal_count, peg_count):
        goal_condition = (
            f":hole{n} ; t:class :Filled" if fits_any_hole else f":pin{n} ; t:class :Seated"
        )
        lines.append(f":goal a t:Goal ; t:needs [ t:subject {goal_condition} ] .")
    (directory / "robot.ttl").write_text(robot)
    (directory / "bench.ttl").write_text("\n".join(lines))
    return [directory / "robot.ttl", directory / "bench.ttl"]


def write_pddl(
    directory: Path, fits_any_hole: bool, peg_count: int, goal_count: int
) -> tuple[str, str]:
    """Write the task of `write_ontology` in PDDL, and return the domain and problem paths."""
    substitutions = {"FITS": "(fits ?p ?h)", "HOLE": "", "OVER": "", "DONE": "(seated ?p)"}
    if fits_any_hole:
        substitutions = {"FITS": "(vacant ?h)", "HOLE": "?h - hole", "OVER": "(above ?h)"}
        substitutions["DONE"] = "(filled ?h) (not (vacant ?h))"
    domain = PDDL_DOMAIN
    for placeholder, text in substitutions.items():
        domain = domain.replace(placeholder, text)
    initial_fact, goal_fact = (
        ("(vacant h{0})", "(filled h{0})")
        if fits_any_hole
        else ("(fits p{0} h{0})", "(seated p{0})")
    )
    objects = " ".join(f"p{n} - peg r{n} - rack h{n} - hole" for n in range(peg_count))
    facts = " ".join(
        f"(waiting p{n}) (kept p{n} r{n}) {initial_fact.format(n)}" for n in range(peg_count)
    )
    goal = " ".join(map(goal_fact.format, range(peg_count - goal_count, peg_count)))
    (directory / "domain.pddl").write_text(domain)
    (directory / "problem.pddl").write_text(
        f"(define (problem bench) (:domain pegs) (:objects {objects})"
        f"(:init (raised) (empty) (adrift) {facts}) (:goal (and {goal})))"
    )
    return str(directory / "domain.pddl"), str(directory / "problem.pddl")
