"""Explanation of an unreachable condition, by backward chaining to the missing fact."""

from collections.abc import Callable, Sequence, Set

from tactum_host.task_planning.ontology_loader import format_term
from tactum_host.task_planning.problem import Condition, bind_variables, format_condition
from tactum_host.task_planning.world_state import GroundAction, WorldState

MAX_COMPARED_ACTIONS = 64
MAX_CLAUSES = 7
_UNACHIEVABLE_CLAUSE = "that is not so, and no action makes it so"


def explain_unreachable(
    world: WorldState,
    target: Condition,
    reachable: Set[Condition],
    may_achieve: Callable[[Condition], bool],
) -> tuple[str, str]:
    """Explain why `target` is unachievable, by following unmet preconditions back to the cause.

    Args:
        world: The initial state.
        target: The goal condition that cannot be achieved.
        reachable: The conditions that are reachable if delete effects are ignored.
        may_achieve: Returns False for a condition that a full search proves unreachable.

    Returns:
        The missing condition as text, and a sentence that leads from `target` to it.
    """
    clauses, seen = [f"it needs {format_condition(target)}"], {target}
    while achievers := world.find_achievers(target, MAX_COMPARED_ACTIONS)[0]:
        unmet_by_achiever = [
            [condition for condition in achiever.preconditions if condition not in reachable]
            for achiever in achievers
        ]
        achiever, unmet = min(
            zip(achievers, unmet_by_achiever, strict=True),
            key=lambda candidate: (not seen.isdisjoint(candidate[1]), len(candidate[1])),
        )
        unmet = unmet or [
            precondition for precondition in achiever.preconditions if not may_achieve(precondition)
        ]
        if not unmet:
            conjunction = " and ".join(map(format_condition, achiever.preconditions)) or "nothing"
            clauses.append(f"for that, {achiever} needs {conjunction}")
            clauses.append("no order of actions satisfies these conditions together")
            if (obstacle := _find_precondition_obstacle(world, achiever)) is None:
                return conjunction, _join_clauses(clauses)
            clauses.append(f"{obstacle[0]} would help, and needs {format_condition(obstacle[1])}")
            return format_condition(obstacle[1]), _join_clauses([*clauses, _UNACHIEVABLE_CLAUSE])
        target = next((precondition for precondition in unmet if precondition in seen), unmet[0])
        clauses.append(f"for that, {achiever} needs {format_condition(target)}")
        if target in seen:
            clauses.append("that dependency is circular")
            return format_condition(target), _join_clauses(clauses)
        seen.add(target)
    if obstacle := _find_obstacle(world, target):
        name, target = obstacle
        clauses.append(f"for that, {name} needs {format_condition(target)}")
    return format_condition(target), _join_clauses([*clauses, _UNACHIEVABLE_CLAUSE])


def _find_precondition_obstacle(
    world: WorldState, ground_action: GroundAction
) -> tuple[str, Condition] | None:
    """Return why an unmet precondition of `ground_action` cannot be achieved, or None.

    The result is (name of an action that would achieve it, the condition that rules that action
    out), for the first precondition that has such a pair. Variables are bound to the arguments of
    `ground_action` where possible.
    """
    unmet = (
        condition for condition in ground_action.preconditions if not world.is_satisfied(condition)
    )
    obstacles = (_find_obstacle(world, condition, ground_action.arguments) for condition in unmet)
    return next(filter(None, obstacles), None)


def _find_obstacle(
    world: WorldState, target: Condition, preferred_values: Sequence[str] = ()
) -> tuple[str, Condition] | None:
    """Return the action closest to achieving `target`, and the condition that rules it out.

    The closest action is the one that satisfies the most of its required initial facts. Its free
    variables take values from `preferred_values` where their classes allow. The result is (action
    name, condition), or None if no action with a matching effect is ruled out.
    """
    candidates: list[tuple[int, str, Condition]] = []
    for action, effect_binding in world.iter_matching_actions(target):
        binding = effect_binding | world.bind_preferred_values(
            action, effect_binding, preferred_values
        )
        preconditions, match = world.get_required_initial_facts(action), binding
        for index, precondition in enumerate(preconditions):
            checked_preconditions = preconditions[: index + 1]
            extended_match = next(world.iter_bindings(action, checked_preconditions, binding), None)
            if extended_match is None:
                # -1: a variable's class constraint failed
                rank = index if index >= len(action.variables) else -1
                candidates.append(
                    (rank, format_term(action.name), (bind_variables(precondition, binding), True))
                )
                break
            match = extended_match
        else:
            blocking_facts = world.iter_blocking_facts(action, match)
            candidates += [
                (len(preconditions), format_term(action.name), (fact, False))
                for fact in blocking_facts
            ]
    return max(candidates)[1:] if candidates else None


def _join_clauses(clauses: list[str]) -> str:
    """Join `clauses` with semicolons, eliding the middle if there are more than `MAX_CLAUSES`."""
    if len(clauses) > MAX_CLAUSES:
        clauses = [*clauses[:2], "and so on", *clauses[-4:]]
    return "; ".join(clauses)
