"""Tests of the task planner against exhaustive search, an OWL reasoner and pyperplan."""

import random
from itertools import pairwise, permutations, product

import owlrl
import pytest
from pyperplan import planner as pyperplan_planner
from pyperplan.search import breadth_first_search
from rdflib import RDF, Graph, Namespace

from tactum.errors import UserError
from tactum_host.task_planning.ontology import Ontology
from tactum_host.task_planning.ontology_loader import load_triples
from tactum_host.task_planning.planner import UnreachableGoalError, plan_task
from tactum_host.task_planning.problem import read_problem
from tests.support.ontology_builders import (
    PREFIXES,
    copy_two_pegs_example,
    format_action,
    format_condition,
    format_goal,
    load_problem,
)

INDIVIDUALS, CLASSES = "abc", "ABCD"
AXIOMS = """:B rdfs:subClassOf :A . :C owl:disjointWith :D . :q rdfs:subPropertyOf :p .
:r owl:inverseOf :p . :f a owl:FunctionalProperty . :a a :K . :b a :K . :c a :K .
:u a t:Variable ; t:over :K . :v a t:Variable ; t:over :A ."""


def is_entailed(state, fact):
    """Return whether the facts in `state` imply `fact` under `AXIOMS`."""
    return not state.isdisjoint(get_implying_facts(fact))


def get_implying_facts(fact):
    """Return the facts of which any one implies `fact` under `AXIOMS`."""
    match fact:
        case (subject, "A"):
            return {fact, (subject, "B")}
        case (one, "p", other) | (other, "r", one):
            return {(one, "p", other), (one, "q", other), (other, "r", one)}
    return {fact}


def apply_action(state, parts, binding):
    """Return the successor of `state` under the action `parts`, or None if it is inapplicable."""
    preconditions, negative_preconditions, add_effects, delete_effects = (
        [tuple(binding.get(term, term) for term in fact) for fact in part] for part in parts
    )
    preconditions += [(binding["v"], "A")] if "v" in binding else []
    if not all(is_entailed(state, f) for f in preconditions) or any(
        is_entailed(state, f) for f in negative_preconditions
    ):
        return None
    values = {fact for fact in add_effects if fact[1] == "f"}
    if len({fact[0] for fact in values}) < len(values):
        return None
    delete_effects += [(fact[0], "f", other) for fact in values for other in INDIVIDUALS]
    delete_effects += [
        (fact[0], {"C": "D", "D": "C"}[fact[1]]) for fact in add_effects if fact[1] in "CD"
    ]
    return state.difference(*map(get_implying_facts, delete_effects)).union(add_effects)


def find_variables(parts):
    return sorted({term for part in parts for fact in part for term in fact} & {"u", "v"})


def generate_random_task(rng):
    """Return an initial state, actions by name, and a goal's required and forbidden facts."""

    def generate_facts(terms, min_count, max_count):
        return [
            (rng.choice(terms), rng.choice(CLASSES))
            if rng.random() < 0.65
            else (rng.choice(terms), rng.choice("pqrfff"), rng.choice(terms))
            for _ in range(rng.randint(min_count, max_count))
        ]

    actions = {}
    for number in range(rng.randint(3, 6)):
        preconditions = generate_facts("uuva", 0, 2)
        add_effects = generate_facts("uuva", 1, 2)
        delete_effects = generate_facts("uuva", 0, 2)
        terms = ["a", *find_variables([preconditions, add_effects, delete_effects])]
        actions[f"do{number}"] = (
            preconditions,
            generate_facts(terms, 0, 1),
            add_effects,
            delete_effects,
        )
    start = {(individual, rng.choice(CLASSES)) for individual in INDIVIDUALS}
    start |= {(individual, rng.choice("fq"), rng.choice(INDIVIDUALS)) for individual in INDIVIDUALS}
    return (
        frozenset(start),
        actions,
        generate_facts(INDIVIDUALS, 1, 3),
        generate_facts(INDIVIDUALS, 0, 1),
    )


def is_solvable(start, actions, is_goal):
    """Return whether breadth-first search reaches a goal state, or None beyond 200 states."""
    states, seen = [start], {start}
    for state in states:
        if is_goal(state) or len(states) > 200:
            return is_goal(state) or None
        for parts in actions.values():
            names = find_variables(parts)
            for values in product(INDIVIDUALS, repeat=len(names)):
                successor = apply_action(state, parts, dict(zip(names, values, strict=True)))
                if successor is not None and successor not in seen:
                    seen.add(successor)
                    states.append(successor)
    return False


def check_random_task(seed, directory):
    """Check the planner against the reference model on a random task; name the outcome."""
    start, actions, required, forbidden = generate_random_task(random.Random(seed))

    def is_goal(state):
        return all(is_entailed(state, f) for f in required) and not any(
            is_entailed(state, f) for f in forbidden
        )

    text = AXIOMS + format_goal(map(" ".join, required), map(" ".join, forbidden))
    text += "".join(
        f":{f[0]} :{f[1]} :{f[2]} ." if f[2:] else f":{f[0]} a :{f[1]} ." for f in start
    )
    for name, parts in actions.items():
        text += format_action(name, *(map(" ".join, part) for part in parts))
    try:
        plan = plan_task(load_problem(directory, text), max_work=300_000)
    except UnreachableGoalError:
        has_solution = is_solvable(start, actions, is_goal)
        assert not has_solution, seed
        return "proved" if has_solution is False else "too large"
    except UserError as error:
        assert "reached its limit" in str(error) and not is_solvable(start, actions, is_goal), seed
        return "too large"
    state = start
    for name, *values in map(str.split, map(str, plan)):
        binding = dict(zip(find_variables(actions[name]), values, strict=True))
        assert (state := apply_action(state, actions[name], binding)) is not None, seed
    assert is_goal(state), seed
    return "planned" if len(plan) > 1 else "short"


def test_plan_task_finds_valid_plan_exactly_when_solvable(tmp_path):
    outcomes = [check_random_task(seed, tmp_path) for seed in range(150)]
    assert outcomes.count("proved") > 20 and outcomes.count("planned") > 10


def test_ontology_entailments_match_owl_reasoner(tmp_path):
    text = """:B rdfs:subClassOf :A . :C owl:equivalentClass :B . :q rdfs:subPropertyOf :p .
    :r owl:inverseOf :p ; rdfs:range :C . :s a owl:SymmetricProperty ; rdfs:domain :D .
    :w owl:equivalentProperty :q ; rdfs:subPropertyOf :s . :a :w :b . :c :r :b . :c a :A ."""
    graph, namespace = Graph().parse(data=PREFIXES + text), Namespace("urn:test#")
    owlrl.DeductiveClosure(owlrl.OWLRL_Semantics).expand(graph)
    cases = {
        f"{s} {c}": (namespace[s], RDF.type, namespace[c]) for s in INDIVIDUALS for c in CLASSES
    }
    cases |= {
        f"{s} {p} {o}": (namespace[s], namespace[p], namespace[o])
        for s, p, o in product(INDIVIDUALS, "pqrsw", INDIVIDUALS)
    }
    entailed = set()
    for fact_text in cases:
        try:
            assert plan_task(load_problem(tmp_path, text + format_goal([fact_text]))) == []
            entailed.add(fact_text)
        except UnreachableGoalError:
            pass
    assert entailed == {fact_text for fact_text, triple in cases.items() if triple in graph}
    assert 12 < len(entailed) < len(cases) / 2


BLOCKS = (
    ":x a t:Variable ; t:over :Block . :y a t:Variable ; t:over :Block ; owl:differentFrom :x ."
    ":on a owl:ObjectProperty . :Held a owl:Class . :Down a owl:Class . :hand a :Free ."
    + format_action(
        "pick",
        ["x Clear", "x Down", "hand Free"],
        [],
        ["x Held"],
        ["x Clear", "x Down", "hand Free"],
    )
    + format_action("drop", ["x Held"], [], ["x Clear", "x Down", "hand Free"], ["x Held"])
    + format_action(
        "stack",
        ["x Held", "y Clear"],
        [],
        ["x on y", "x Clear", "hand Free"],
        ["x Held", "y Clear"],
    )
    + format_action(
        "unstack",
        ["x on y", "x Clear", "hand Free"],
        [],
        ["x Held", "y Clear"],
        ["x on y", "x Clear", "hand Free"],
    )
)
BLOCKS_PDDL = """(define (domain b) (:predicates (on ?x ?y) (down ?x) (clear ?x) (held ?x) (free))
(:action pick :parameters (?x) :precondition (and (clear ?x) (down ?x) (free))
 :effect (and (held ?x) (not (clear ?x)) (not (down ?x)) (not (free))))
(:action drop :parameters (?x) :precondition (held ?x)
 :effect (and (clear ?x) (down ?x) (free) (not (held ?x))))
(:action stack :parameters (?x ?y) :precondition (and (held ?x) (clear ?y))
 :effect (and (on ?x ?y) (clear ?x) (free) (not (held ?x)) (not (clear ?y))))
(:action unstack :parameters (?x ?y) :precondition (and (on ?x ?y) (clear ?x) (free))
 :effect (and (held ?x) (clear ?y) (not (on ?x ?y)) (not (clear ?x)) (not (free)))))"""


def write_blocks_problem(directory, start, end):
    """Write the problem from tower `start` to tower `end` as PDDL, and return it as Turtle.

    Each tower is listed from the top.
    """
    text = BLOCKS + f":{start[0]} a :Clear . :{start[-1]} a :Down ."
    text += "".join(f":{name} a :Block ." for name in start)
    text += "".join(f":{x} :on :{y} ." for x, y in pairwise(start))
    initial_pddl, goal_pddl = (
        " ".join(f"(on {x} {y})" for x, y in pairwise(tower)) for tower in (start, end)
    )
    (directory / "d.pddl").write_text(BLOCKS_PDDL)
    (directory / "p.pddl").write_text(
        f"(define (problem p) (:domain b) (:objects {' '.join(start)}) "
        f"(:init (free) (clear {start[0]}) (down {start[-1]}) {initial_pddl}) "
        f"(:goal (and {goal_pddl})))"
    )
    return text + format_goal(f"{x} on {y}" for x, y in pairwise(end))


@pytest.mark.parametrize("end", list(permutations("abcde"))[7::23], ids="".join)
def test_plan_task_solves_interacting_goals_validated_by_pyperplan(tmp_path, end):
    plan = plan_task(load_problem(tmp_path, write_blocks_problem(tmp_path, "abcde", end)))
    task = pyperplan_planner._ground(
        pyperplan_planner._parse(tmp_path / "d.pddl", tmp_path / "p.pddl")
    )
    operators, state = {operator.name: operator for operator in task.operators}, task.initial_state
    for ground_action in plan:
        assert operators[f"({ground_action})"].applicable(state)
        state = operators[f"({ground_action})"].apply(state)
    assert task.goal_reached(state)
    assert len(plan) <= 1.5 * len(breadth_first_search(task))


def test_plan_task_moves_blocking_condition_last(tmp_path):
    text = ":v a t:Variable ; t:over :Peg . :aLid a :Open . :In a owl:Class ."
    text += "".join(f":peg{n} a :Peg ." for n in range(1000)) + format_goal(["v In"], ["aLid Open"])
    text += format_action("put", ["aLid Open"], [], ["v In"]) + format_action(
        "shut", [], [], [], ["aLid Open"]
    )
    plan = [str(ground_action) for ground_action in plan_task(load_problem(tmp_path, text))]
    assert plan == [*(f"put peg{n}" for n in range(1000)), "shut"]


@pytest.mark.parametrize(
    ("changes", "missing"),
    [
        ({"; :accepts :squarePeg": ""}, "'squarePeg fits hole'"),
        ({"; :standsIn :rack1": ""}, "'roundPeg standsIn rack'"),
        ({"; :backBolt :squarePeg": ""}, "'mains backBolt peg2'"),
        ({":mains a :Switch": ":mains a :Hole"}, "'mains is Switch'"),
        ({":tool a :Raised , :Empty": ":tool a :Raised . :Empty a owl:Class"}, "'tool is Empty'"),
        (
            {
                "; :accepts :squarePeg": "",
                "t:needs " + format_condition("peg Entered") + " ,": "t:needs",
            },
            "'squarePeg fits hole'",
        ),
    ],
)
def test_plan_task_names_missing_condition_of_unreachable_goal(tmp_path, changes, missing):
    with pytest.raises(
        UnreachableGoalError, match="switchedOn cannot be reached"
    ) as exception_info:
        plan_task(read_problem(Ontology(load_triples([copy_two_pegs_example(tmp_path, changes)]))))
    assert exception_info.value.missing == missing and missing in str(exception_info.value)


def test_plan_task_names_both_mutually_exclusive_conditions(tmp_path):
    text = ":lamp a :Lamp . :On owl:disjointWith :Off ." + format_goal(["lamp On", "lamp Off"])
    text += format_action("on", [], [], ["lamp On"]) + format_action("off", [], [], ["lamp Off"])
    with pytest.raises(
        UnreachableGoalError, match=r"'lamp is O\w+' and 'lamp is O\w+' are each achievable"
    ):
        plan_task(load_problem(tmp_path, text))


def test_plan_task_does_not_report_unreachable_when_budget_runs_out(tmp_path):
    text = write_blocks_problem(tmp_path, "abcdefgh", "ab") + format_goal(["b on a"])
    with pytest.raises(UserError, match="no proof that there is none"):
        plan_task(load_problem(tmp_path, text), max_work=100_000)
