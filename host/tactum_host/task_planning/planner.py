"""Planning by goal serialization: one condition at a time, with a joint search as the fallback."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from tactum.errors import UserError
from tactum_host.task_planning.explanation import explain_unreachable
from tactum_host.task_planning.ontology import Fact
from tactum_host.task_planning.problem import Condition, PlanningProblem, format_condition
from tactum_host.task_planning.search import MAX_PRUNED_PLAN_LENGTH, BestFirstSearch
from tactum_host.task_planning.world_state import (
    GroundAction,
    SearchBudget,
    SearchLimitError,
    WorldState,
)

MAX_WORK = 200_000_000  # in work units, each roughly one condition evaluation
WORK_PER_GOAL_CONDITION = 5000  # added to the budget for each condition of the goal
EXPLANATION_WORK = 1_000_000
MAX_REORDERINGS = 12
STATES_PER_ATTEMPT = 200  # plus one per ground action, while the scope can still be widened
WIDENING_FACTOR = 4
MAX_PREFERRED_VALUES = 6

# The achieved goal conditions that must stay satisfied, indexed by the facts that they depend on.
ProtectedConditions = Mapping[Fact, list[Condition]]


class UnreachableGoalError(UserError):
    """The planner proved that no plan achieves the goal.

    Attributes:
        missing: The text of the condition, or conflicting conditions, that cannot be satisfied.
    """

    def __init__(self, goal_name: str, missing: str, reason: str) -> None:
        """Format the error message from `goal_name` and `reason`, and store `missing`."""
        super().__init__(
            f"the goal {goal_name} cannot be reached: {reason}.",
            hint="State what is missing, or add an action that brings it about.",
        )
        self.missing = missing


@dataclass
class _SearchScope:
    """The ground actions that are relevant to a goal, found by backward chaining.

    Attributes:
        goal: An ordered set of the goal's conditions and the protected conditions at risk.
        ground_actions: The relevant ground actions, by (action, arguments).
        expanded: The conditions whose achievers have been looked up.
        truncated: The expanded conditions of which some achievers may have been omitted.
    """

    goal: dict[Condition, None]
    ground_actions: dict[tuple[object, ...], GroundAction] = field(default_factory=dict)
    expanded: set[Condition] = field(default_factory=set)
    truncated: set[Condition] = field(default_factory=set)


@dataclass
class _DeadEnd:
    """Proof that a goal has no plan, with the conditions reachable when deletes are ignored."""

    reachable: set[Condition]


def plan_task(problem: PlanningProblem, max_work: int = MAX_WORK) -> list[GroundAction]:
    """Return a sequence of ground actions that achieves the goal of `problem`.

    The plan is not always the shortest. The search budget is `max_work` work units, plus
    `WORK_PER_GOAL_CONDITION` for each goal condition.

    Raises:
        UnreachableGoalError: No plan exists.
        UserError: The budget ran out with neither a plan nor a proof that none exists.
    """
    budget = SearchBudget(max_work + WORK_PER_GOAL_CONDITION * len(problem.goal))
    try:
        plan = _plan_serialized_goal(problem, budget)
    except SearchLimitError:
        raise UserError(
            f"the search for {problem.goal_name} reached its limit at {budget.goal_description}, "
            "with no plan and no proof that there is none.",
            hint="Split the goal, or narrow the variables' classes.",
        ) from None
    if len(problem.goal) > 1 and len(plan) <= MAX_PRUNED_PLAN_LENGTH:
        world = WorldState(problem, SearchBudget(MAX_WORK))
        return BestFirstSearch(world, plan, problem.goal).prune_plan(list(range(len(plan))))
    return plan


def _plan_serialized_goal(problem: PlanningProblem, budget: SearchBudget) -> list[GroundAction]:
    """Return a plan that achieves the goal's conditions one at a time, preserving earlier ones.

    A condition whose subplan blocks a later one is moved to the end. After `MAX_REORDERINGS` such
    moves, all conditions are searched for together.

    Raises:
        UnreachableGoalError: No plan exists.
        SearchLimitError: `budget` ran out.
    """
    goal_order, conflict = list(problem.goal), ""
    for _ in range(MAX_REORDERINGS):
        world, protected = WorldState(problem, budget), defaultdict[Fact, list[Condition]](list)
        subplans: list[list[GroundAction]] = []
        for condition in goal_order:
            if isinstance(subplan := _find_subplan(world, [condition], protected), _DeadEnd):
                break
            subplans.append(subplan)
            _apply_subplan(world, protected, condition, subplan)
        else:
            return [ground_action for subplan in subplans for ground_action in subplan]
        blocker = goal_order.pop(_find_blocking_index(problem, budget, goal_order, subplans))
        conflict = f"{format_condition(blocker)} and {format_condition(condition)}"
        goal_order.append(blocker)
    joint_plan = _find_subplan(WorldState(problem, budget), goal_order, {})
    if isinstance(joint_plan, _DeadEnd):
        reason = f"{conflict} are each achievable, but no order of actions satisfies the whole goal"
        raise UnreachableGoalError(problem.goal_name, conflict, reason)
    return joint_plan


def _apply_subplan(
    world: WorldState,
    protected: dict[Fact, list[Condition]],
    condition: Condition,
    subplan: list[GroundAction],
) -> None:
    """Apply `subplan` to `world`, and record that later actions must preserve `condition`.

    `condition`, which `subplan` achieves, is added to `protected` under each fact that it depends
    on.
    """
    for ground_action in subplan:
        world.apply_action(ground_action)
    for fact in world.get_implying_facts(condition[0]):
        protected[fact].append(condition)


def _find_blocking_index(
    problem: PlanningProblem,
    budget: SearchBudget,
    goal_order: list[Condition],
    subplans: list[list[GroundAction]],
) -> int:
    """Return the index of the subplan after which `goal_order[len(subplans)]` is unachievable.

    The index is found by bisection over prefixes of `subplans`.

    Raises:
        UnreachableGoalError: The condition is already unachievable from the initial state.
    """
    failed_condition = goal_order[len(subplans)]

    def is_blocked_after(subplan_count: int) -> bool:
        """Return whether `failed_condition` is unachievable after `subplans[:subplan_count]`.

        Raises:
            UnreachableGoalError: It is unachievable and `subplan_count` is 0.
        """
        world, protected = WorldState(problem, budget), defaultdict[Fact, list[Condition]](list)
        budget.consume_work(len(world.facts))
        for condition, subplan in zip(goal_order, subplans[:subplan_count], strict=False):
            _apply_subplan(world, protected, condition, subplan)
        outcome = _find_subplan(world, [failed_condition], protected)
        if isinstance(outcome, _DeadEnd) and not subplan_count:
            missing, reason = explain_unreachable(
                world, failed_condition, outcome.reachable, partial(_may_achieve, world)
            )
            raise UnreachableGoalError(problem.goal_name, missing, reason)
        return isinstance(outcome, _DeadEnd)

    is_blocked_after(0)
    return bisect_left(range(len(subplans)), True, lo=1, key=is_blocked_after) - 1


def _may_achieve(world: WorldState, condition: Condition) -> bool:
    """Return False if a search proves `condition` unachievable from `world`, and True otherwise.

    The search has a separate budget of `EXPLANATION_WORK`, so that explaining a failure cannot
    exhaust the main budget.
    """
    saved_remaining, world.budget.remaining = world.budget.remaining, EXPLANATION_WORK
    try:
        return not isinstance(_find_subplan(world, [condition], {}), _DeadEnd)
    except SearchLimitError:
        return True
    finally:
        world.budget.remaining = saved_remaining


def _find_subplan(
    world: WorldState, goal: Sequence[Condition], protected: ProtectedConditions
) -> list[GroundAction] | _DeadEnd:
    """Return a plan from `world` to `goal`, or a `_DeadEnd` if it is proved that none exists.

    The `protected` conditions, achieved earlier, must still hold after the plan. The search starts
    with a few actions that achieve each unsatisfied condition, and adds more until it finds a plan
    or no relevant ground action is omitted. The facts of `world` do not change.

    Raises:
        SearchLimitError: The budget of `world` ran out.
    """
    if all(map(world.is_satisfied, goal)):
        return []
    world.budget.goal_description = (
        format_condition(goal[0]) if len(goal) == 1 else "the whole goal"
    )
    max_achievers, reopened = 1, set[Condition]()
    while True:
        scope = _build_scope(world, goal, protected, reopened, max_achievers)
        search = BestFirstSearch(world, list(scope.ground_actions.values()), scope.goal)
        if (plan := search.find_plan(STATES_PER_ATTEMPT + len(scope.ground_actions))) is not None:
            return plan
        reachable = search.find_reachable_conditions(scope.truncated)
        if not reachable.issuperset(goal):
            return _DeadEnd(reachable)
        threatened = search.find_threatened_conditions() - scope.expanded
        if not (threatened or scope.truncated):
            plan = search.find_plan(math.inf)
            return _DeadEnd(reachable) if plan is None else plan
        reopened |= threatened
        max_achievers *= WIDENING_FACTOR if scope.truncated else 1


def _build_scope(
    world: WorldState,
    goal: Sequence[Condition],
    protected: ProtectedConditions,
    reopened: Set[Condition],
    max_achievers: int,
) -> _SearchScope:
    """Collect the ground actions that are relevant to `goal`, by backward chaining.

    A condition that already holds is expanded only if it is in `reopened`. `max_achievers` limits
    the ground actions taken at a time from each action. A `protected` condition that a collected
    action affects is added to the scope's goal.
    """
    scope = _SearchScope(dict.fromkeys(goal))
    queue: list[tuple[Condition, tuple[str, ...]]] = [(subgoal, subgoal[0][1:]) for subgoal in goal]
    # `preferred_values` are the individuals for which the condition is needed.
    for condition, preferred_values in queue:
        if condition in scope.expanded or (
            world.is_satisfied(condition) and condition not in reopened
        ):
            continue
        scope.expanded.add(condition)
        achievers, is_complete = world.find_achievers(condition, max_achievers, preferred_values)
        if not is_complete:
            scope.truncated.add(condition)
        for achiever in achievers:
            if achiever[:2] not in scope.ground_actions:
                scope.ground_actions[achiever[:2]] = achiever
                unique_values = dict.fromkeys((*achiever.arguments, *preferred_values))
                next_preferred_values = tuple(unique_values)[:MAX_PREFERRED_VALUES]
                queue += [(subgoal, next_preferred_values) for subgoal in achiever.preconditions]
                for fact in (*achiever.add_effects, *world.find_deleted_facts(achiever)):
                    for protected_condition in protected.get(fact, ()):
                        scope.goal[protected_condition] = None
                        queue.append((protected_condition, protected_condition[0][1:]))
    return scope
