"""Weighted best-first search over a fixed set of ground actions, with the FF heuristic."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from tactum_host.task_planning.ontology import Fact, Slot
from tactum_host.task_planning.problem import Condition
from tactum_host.task_planning.world_state import GroundAction, WorldState

State = frozenset[Fact]  # only the facts that some condition depends on
HEURISTIC_WEIGHT = 2
MAX_PRUNED_PLAN_LENGTH = 200
_NO_ACTION = -1


class BestFirstSearch:
    """A search from the current facts of a `WorldState`, which it does not change, to a goal.

    Ground actions are identified by their indices, and conditions by integer IDs. Construction and
    searching consume the world's budget, and raise `SearchLimitError` if it runs out.
    """

    def __init__(
        self, world: WorldState, ground_actions: Sequence[GroundAction], goal: Iterable[Condition]
    ) -> None:
        """Assign condition IDs, compute the initial state, and index `ground_actions`.

        The indices give the actions that require each condition, and the conditions that each
        action achieves. `goal` is the conditions that must all hold in the final state.
        """
        self._budget, self._ground_actions = world.budget, ground_actions
        condition_ids: dict[Condition, int] = {}
        self._goal = {condition_ids.setdefault(condition, len(condition_ids)) for condition in goal}
        self._preconditions = [
            sorted(
                {
                    condition_ids.setdefault(condition, len(condition_ids))
                    for condition in ground_action.preconditions
                }
            )
            for ground_action in ground_actions
        ]
        self._conditions = list(condition_ids)
        self._condition_tests = [
            (world.get_implying_facts(fact), must_hold) for fact, must_hold in condition_ids
        ]
        self._conditions_by_fact: dict[Fact, list[int]] = defaultdict(list)
        for condition_id, (facts, _) in enumerate(self._condition_tests):
            for fact in facts:
                self._conditions_by_fact[fact].append(condition_id)
        self._slot_values: dict[Slot, dict[Fact, str]] = defaultdict(dict)
        forbidden: dict[Slot, list[Fact]] = defaultdict(list)
        for fact, dependent_ids in self._conditions_by_fact.items():
            for slot, value in world.ontology.get_slot_assignments(fact):
                self._slot_values[slot][fact] = value
                if not all(
                    self._condition_tests[condition_id][1] for condition_id in dependent_ids
                ):
                    forbidden[slot].append(fact)
        self._initial_state: State = frozenset(
            fact for fact in self._conditions_by_fact if fact in world.facts
        )
        self._actions_by_precondition: list[list[int]] = [[] for _ in condition_ids]
        self._achieved_conditions: list[list[int]] = []
        for index, ground_action in enumerate(ground_actions):
            for condition_id in self._preconditions[index]:
                self._actions_by_precondition[condition_id].append(index)
            deleted = list(ground_action.delete_effects)
            for slot, value in ground_action.slot_assignments:
                deleted += [
                    forbidden_fact
                    for forbidden_fact in forbidden.get(slot, ())
                    if self._slot_values[slot][forbidden_fact] != value
                ]
            self._achieved_conditions.append(
                self._find_dependent_conditions(ground_action.add_effects, True)
                + self._find_dependent_conditions(deleted, False)
            )
        self._relaxation_cost = len(condition_ids) + sum(
            map(len, (*self._preconditions, *self._achieved_conditions))
        )
        self._budget.consume_work(3 * self._relaxation_cost)

    def find_threatened_conditions(self) -> set[Condition]:
        """Return the conditions that some ground action could falsify in the initial state."""
        threatened_ids: set[int] = set()
        for ground_action in self._ground_actions:
            threatened_ids.update(self._find_dependent_conditions(ground_action.add_effects, False))
            deleted = self._find_deleted_facts(self._initial_state, ground_action)
            threatened_ids.update(self._find_dependent_conditions(deleted, True))
        return {self._conditions[condition_id] for condition_id in threatened_ids}

    def find_reachable_conditions(self, assumed: Collection[Condition]) -> set[Condition]:
        """Return the conditions reachable from the start and `assumed`, ignoring deletes."""
        assumed_ids = [
            index for index, condition in enumerate(self._conditions) if condition in assumed
        ]
        supporters = self._find_supporters(
            sorted({*self._find_satisfied_conditions(self._initial_state), *assumed_ids}),
            to_fixed_point=True,
        )
        return {self._conditions[condition_id] for condition_id in supporters}

    def find_plan(self, max_states: float) -> list[GroundAction] | None:
        """Find actions that reach the goal, by weighted best-first search with the FF heuristic.

        Redundant actions are removed. The result is None if no plan is found within `max_states`
        expanded states.
        """
        tie_breaker = count()
        parents: dict[State, tuple[State, int]] = {}
        frontier = [(0, 0, next(tie_breaker), self._initial_state, _NO_ACTION)]
        while frontier and len(parents) < max_states:
            _, negated_length, _, parent, index = heapq.heappop(frontier)
            state = parent if index == _NO_ACTION else self._compute_successor(parent, index)
            self._budget.consume_work(1 + len(state) // 10)
            if state in parents:
                continue
            parents[state] = parent, index
            satisfied = self._find_satisfied_conditions(state)
            if self._goal.issubset(satisfied):
                return self.prune_plan(self._reconstruct_path(state, parents))
            if (relaxed_plan := self._extract_relaxed_plan(satisfied)) is None:
                continue
            # Lazy evaluation: a successor is generated and evaluated only when it is popped. Until
            # then its estimate is its parent's, minus 1 if the relaxed plan uses its action and
            # plus 1 otherwise.
            length, satisfied_set = 1 - negated_length, set(satisfied)
            for index, preconditions in enumerate(self._preconditions):
                if satisfied_set.issuperset(preconditions):
                    estimate = len(relaxed_plan) + (-1 if index in relaxed_plan else 1)
                    cost = length + HEURISTIC_WEIGHT * estimate
                    heapq.heappush(frontier, (cost, -length, next(tie_breaker), state, index))
        return None

    def prune_plan(self, plan: list[int]) -> list[GroundAction]:
        """Return the ground actions at the indices in `plan`, without the redundant ones.

        An action is redundant if the goal still holds after removing it and the later actions that
        become inapplicable. A plan longer than `MAX_PRUNED_PLAN_LENGTH` is not pruned.
        """
        state, position = self._initial_state, 0
        while position < len(plan) <= MAX_PRUNED_PLAN_LENGTH:
            candidate_state, applicable = state, []
            for index in plan[position + 1 :]:
                if self._are_satisfied(self._preconditions[index], candidate_state):
                    candidate_state = self._compute_successor(candidate_state, index)
                    applicable.append(index)
            if self._are_satisfied(self._goal, candidate_state):
                plan = plan[:position] + applicable
            else:
                state, position = self._compute_successor(state, plan[position]), position + 1
        return [self._ground_actions[index] for index in plan]

    def _find_dependent_conditions(self, facts: Iterable[Fact], must_hold: bool) -> list[int]:
        """Return the IDs of the conditions whose fact is implied by one of `facts`.

        `must_hold` selects the conditions that require their fact to be true, or else to be false.
        """
        conditions_by_fact, tests = self._conditions_by_fact, self._condition_tests
        return [
            condition_id
            for fact in facts
            for condition_id in conditions_by_fact.get(fact, ())
            if tests[condition_id][1] == must_hold
        ]

    def _are_satisfied(self, condition_ids: Iterable[int], state: State) -> bool:
        """Return whether every condition in `condition_ids` is satisfied in `state`."""
        for condition_id in condition_ids:
            facts, must_hold = self._condition_tests[condition_id]
            if state.isdisjoint(facts) == must_hold:
                return False
        return True

    def _find_satisfied_conditions(self, state: State) -> list[int]:
        """Return the IDs of the conditions that are satisfied in `state`, in ascending order."""
        is_disjoint = state.isdisjoint
        return [
            condition_id
            for condition_id, (facts, must_hold) in enumerate(self._condition_tests)
            if is_disjoint(facts) != must_hold
        ]

    def _find_deleted_facts(self, state: State, ground_action: GroundAction) -> list[Fact]:
        """Return the action's delete effects, and the facts of `state` that it overwrites.

        A fact is overwritten if the action gives its single-valued (functional) property another
        value.
        """
        deleted = list(ground_action.delete_effects)
        for slot, value in ground_action.slot_assignments:
            if slot_values := self._slot_values.get(slot):
                smaller_collection = slot_values if len(slot_values) < len(state) else state
                deleted += [
                    fact
                    for fact in smaller_collection
                    if fact in state and slot_values.get(fact, value) != value
                ]
        return deleted

    def _compute_successor(self, state: State, action_index: int) -> State:
        """Return the state that results from applying the action at `action_index` to `state`."""
        ground_action = self._ground_actions[action_index]
        return state.difference(self._find_deleted_facts(state, ground_action)).union(
            self._conditions_by_fact.keys() & ground_action.add_effects
        )

    def _reconstruct_path(self, state: State, parents: dict[State, tuple[State, int]]) -> list[int]:
        """Return the action indices that lead from the initial state to `state`, in order."""
        path = []
        while state != self._initial_state:
            state, index = parents[state]
            path.append(index)
        return path[::-1]

    def _find_supporters(
        self, satisfied: list[int], to_fixed_point: bool = False
    ) -> dict[int, int]:
        """Map each condition reachable ignoring deletes to the first action that achieves it.

        Conditions in `satisfied` map to `_NO_ACTION`. The expansion stops once the goal is reached,
        unless `to_fixed_point` is set.
        """
        self._budget.consume_work(self._relaxation_cost)
        supporters = dict.fromkeys(satisfied, _NO_ACTION)
        unmet_counts = list(map(len, self._preconditions))
        ready = [index for index, unmet_count in enumerate(unmet_counts) if not unmet_count]
        for condition_id in satisfied:
            for dependent_index in self._actions_by_precondition[condition_id]:
                unmet_counts[dependent_index] -= 1
                if not unmet_counts[dependent_index]:
                    ready.append(dependent_index)
        unmet_goal = self._goal - supporters.keys()
        for index in ready:
            if not (unmet_goal or to_fixed_point):
                break
            for condition_id in self._achieved_conditions[index]:
                if condition_id not in supporters:
                    supporters[condition_id] = index
                    unmet_goal.discard(condition_id)
                    for dependent_index in self._actions_by_precondition[condition_id]:
                        unmet_counts[dependent_index] -= 1
                        if not unmet_counts[dependent_index]:
                            ready.append(dependent_index)
        return supporters

    def _extract_relaxed_plan(self, satisfied: list[int]) -> set[int] | None:
        """Return the action indices of a delete-relaxed plan from `satisfied`, or None."""
        supporters = self._find_supporters(satisfied)
        if not self._goal <= supporters.keys():
            return None
        plan, subgoals = set(), list(self._goal)
        for condition_id in subgoals:
            if (index := supporters[condition_id]) != _NO_ACTION and index not in plan:
                plan.add(index)
                subgoals += self._preconditions[index]
        return plan
