"""The facts that hold at one point of a plan, and lazy grounding of the actions that change them.

A ground action is an action schema with a value for each variable. Ground actions are generated on
demand from the condition to achieve, because a full grounding has individuals ** variables of them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from tactum_host.task_planning.ontology import DirectedTerm, Fact, Slot
from tactum_host.task_planning.ontology_loader import TACTUM_NAMESPACE, format_term
from tactum_host.task_planning.problem import (
    ActionSchema,
    Condition,
    PlanningProblem,
    bind_variables,
)

Binding = dict[str, str]
_GroundActionKey = tuple[ActionSchema, tuple[str, ...]]  # (schema, arguments)
_WILDCARD = "*"


class GroundAction(NamedTuple):
    """An action schema with a value for each variable.

    Attributes:
        action: The schema.
        arguments: The variables' values, in the schema's order.
        preconditions: The positive and negative preconditions, without the static ones.
        add_effects: The facts that become true.
        delete_effects: The facts that become false, including every fact that implies one.
        slot_assignments: The functional-property slots that the add effects fill, with the values.
    """

    action: ActionSchema
    arguments: tuple[str, ...]
    preconditions: tuple[Condition, ...]
    add_effects: tuple[Fact, ...]
    delete_effects: tuple[Fact, ...]
    slot_assignments: tuple[tuple[Slot, str], ...]

    def __str__(self) -> str:
        """Return the local names of the action and its arguments, separated by spaces."""
        return " ".join(map(format_term, (self.action.name, *self.arguments)))


class SearchLimitError(Exception):
    """The `SearchBudget` ran out."""


class SearchBudget:
    """A limit on search work. It counts operations, not time, so results are machine-independent.

    Attributes:
        remaining: The work units left.
        goal_description: The condition being searched for, for the error message.
    """

    def __init__(self, work_limit: int) -> None:
        """Start with `work_limit` work units remaining and an empty goal description."""
        self.remaining = work_limit
        self.goal_description = ""

    def consume_work(self, work_units: int) -> None:
        """Subtract `work_units`, and raise `SearchLimitError` if the budget becomes negative."""
        self.remaining -= work_units
        if self.remaining < 0:
            raise SearchLimitError


class WorldState:
    """A mutable set of facts, starting from a problem's initial state, with indices for grounding.

    Attributes:
        facts: The asserted facts that hold now, limited to predicates that the actions or the goal
            use.
    """

    def __init__(self, problem: PlanningProblem, budget: SearchBudget) -> None:
        """Index the action effects of `problem`, and assert its relevant initial facts.

        `budget` limits the work of grounding and searching from this state.
        """
        self.ontology, self.budget, actions = problem.ontology, budget, problem.actions
        ontology = problem.ontology
        added = {fact[0] for action in actions for fact in action.add_effects}
        self._assertable_predicates = added | {fact[0] for fact in ontology.facts}
        self._descendant_cache: dict[str, list[DirectedTerm]] = {}
        self._add_effects: dict[str, list[tuple[ActionSchema, Fact]]] = defaultdict(list)
        self._delete_effects: dict[str, list[tuple[ActionSchema, Fact]]] = defaultdict(list)
        for action in actions:
            self._index_effects(action)
        modified_predicates = self._add_effects.keys() | self._delete_effects.keys()
        queried_predicates = {
            fact[0]
            for action in actions
            for fact in (*action.preconditions, *action.negative_preconditions)
        }
        queried_predicates |= {fact[0] for fact, _ in problem.goal}
        self._fluent_predicates = {
            predicate
            for predicate in queried_predicates
            if any(
                descendant in modified_predicates
                for descendant, _ in self.get_assertable_descendants(predicate)
            )
        }
        self._growing_predicates = {
            name for action in actions for name in self._iter_growing_predicates(action)
        }
        self._ground_action_cache: dict[_GroundActionKey, GroundAction | None] = {}

        relevant_predicates = modified_predicates | {
            descendant
            for name in queried_predicates
            for descendant, _ in self.get_assertable_descendants(name)
        }
        self.facts: set[Fact] = set()
        self._index: dict[Fact, dict[Fact, None]] = defaultdict(dict)  # keyed by wildcard pattern
        self._initial_memberships: dict[str, list[Fact]] = defaultdict(list)
        for fact in ontology.facts:
            if fact[0] in relevant_predicates:
                self._add_fact(fact)
                if not fact[2]:
                    self._initial_memberships[fact[1]].append(fact)

    def get_assertable_descendants(self, name: str) -> list[DirectedTerm]:
        """Return `name` and its subclasses or subproperties, limited to those that can have facts.

        A term can if an initial fact or an action's add effect uses it.
        """
        if (descendants := self._descendant_cache.get(name)) is None:
            all_descendants = self.ontology.get_descendants(name)
            descendants = self._descendant_cache[name] = [
                descendant
                for descendant in all_descendants
                if descendant[0] in self._assertable_predicates
            ]
        return descendants

    def get_implying_facts(self, fact: Fact) -> list[Fact]:
        """Return the facts that each imply `fact` through the class or property hierarchy.

        Only classes and properties that an initial fact or an action's add effect uses are
        included.
        """
        name, subject, value = fact
        return [
            (descendant, value, subject) if is_flipped else (descendant, subject, value)
            for descendant, is_flipped in self.get_assertable_descendants(name)
        ]

    def is_satisfied(self, condition: Condition) -> bool:
        """Return whether `condition` is satisfied by the current facts."""
        return self.facts.isdisjoint(self.get_implying_facts(condition[0])) != condition[1]

    def find_deleted_facts(self, ground_action: GroundAction) -> list[Fact]:
        """Return the current facts that `ground_action` deletes or overwrites.

        A fact is overwritten if the action gives its single-valued (functional) property another
        value.
        """
        deleted = [fact for fact in ground_action.delete_effects if fact in self.facts]
        for ((name, is_inverse), owner), value in ground_action.slot_assignments:
            slot_pattern = (name, _WILDCARD, owner) if is_inverse else (name, owner, _WILDCARD)
            for pattern in self.get_implying_facts(slot_pattern):
                value_index = pattern.index(_WILDCARD)
                deleted += [
                    fact for fact in self._index.get(pattern, ()) if fact[value_index] != value
                ]
        return deleted

    def apply_action(self, ground_action: GroundAction) -> None:
        """Apply the delete effects and then the add effects of `ground_action`.

        Preconditions are not checked.
        """
        for fact in self.find_deleted_facts(ground_action):
            self._remove_fact(fact)
        for fact in ground_action.add_effects:
            self._add_fact(fact)
        # Move the arguments to the end of their class indices: a used individual is probably no
        # longer available, so it is tried last.
        for value in ground_action.arguments:
            for fact in self._initial_memberships.get(value, ()):
                if fact in self.facts:
                    members = self._index[fact[0], _WILDCARD, ""]
                    members[fact] = members.pop(fact)

    def iter_matching_actions(self, condition: Condition) -> Iterator[tuple[ActionSchema, Binding]]:
        """Yield (schema, binding) for each effect that unifies with `condition`.

        The binding covers only the variables that the unification fixes.
        """
        effects = self._add_effects if condition[1] else self._delete_effects
        for fact in self.get_implying_facts(condition[0]):
            for action, effect in effects.get(fact[0], ()):
                binding: Binding = {}
                if all(
                    binding.setdefault(term, value) == value
                    if term in action.variables
                    else term in (value, _WILDCARD)
                    for term, value in zip(effect[1:], fact[1:], strict=True)
                ):
                    yield action, binding

    def get_required_initial_facts(self, action: ActionSchema) -> list[Fact]:
        """Return the preconditions that no effect can make true, so they must hold now."""
        return [fact for fact in action.preconditions if fact[0] not in self._growing_predicates]

    def find_achievers(
        self, condition: Condition, max_count: int, preferred_values: Sequence[str] = ()
    ) -> tuple[list[GroundAction], bool]:
        """Return ground actions that could achieve `condition`, and whether the list is complete.

        For a schema with more than `max_count` groundings, up to `max_count` are taken from each of
        these groups: those that use `preferred_values`, those in index order, and those of which
        all preconditions, or a given one, already hold. On the first attempt (`max_count` = 1), a
        grounding that uses `preferred_values` is enough, and single preconditions are not tried.
        The list may have duplicates.
        """
        achievers, is_complete = list[GroundAction](), True
        for action, binding in self.iter_matching_actions(condition):
            required_facts = self.get_required_initial_facts(action)
            if len(binding) == len(action.variables):
                achievers += self._iter_ground_actions(action, required_facts, binding)
                continue
            preferred_binding = binding | self.bind_preferred_values(
                action, binding, preferred_values
            )
            groundings = self._iter_ground_actions(action, required_facts, preferred_binding)
            candidates = list(islice(groundings, max_count + 1))
            achievers += candidates[:max_count]
            if preferred_binding != binding:
                if candidates and max_count == 1:
                    is_complete = False
                    continue
                groundings = self._iter_ground_actions(action, required_facts, binding)
                candidates = list(islice(groundings, max_count + 1))
                achievers += candidates[:max_count]
            if len(candidates) > max_count:
                is_complete = False
                single_preconditions = [
                    [fact]
                    for fact in action.preconditions
                    if fact not in required_facts and max_count > 1
                ]
                for extra_preconditions in (action.preconditions, *single_preconditions):
                    preconditions = [*required_facts, *extra_preconditions]
                    groundings = self._iter_ground_actions(action, preconditions, binding)
                    achievers += islice(groundings, max_count)
        return achievers, is_complete

    def bind_preferred_values(
        self, action: ActionSchema, binding: Binding, preferred_values: Sequence[str]
    ) -> Binding:
        """Map each unbound variable to the first of `preferred_values` in its class, if any."""
        return {
            variable: value
            for class_name, variable, _ in action.preconditions[: len(action.variables)]
            if variable not in binding
            for value in reversed(preferred_values)
            if self.is_satisfied(((class_name, value, ""), True))
        }

    def iter_bindings(
        self, action: ActionSchema, preconditions: Sequence[Fact], binding: Binding
    ) -> Iterator[Binding]:
        """Yield each extension of `binding` under which all of `preconditions` hold now.

        The precondition with the fewest matching facts is joined first. Each step consumes budget.
        """
        wildcards = {name: _WILDCARD for name in action.variables if name not in binding}
        pattern_binding = binding | wildcards
        most_selective: tuple[int, Fact, list[Fact]] | None = None
        open_preconditions = []
        self.budget.consume_work(len(preconditions) + 1)
        for precondition in preconditions:
            fact = bind_variables(precondition, pattern_binding)
            patterns = self.get_implying_facts(fact)
            if _WILDCARD not in fact:
                if self.facts.isdisjoint(patterns):
                    return
                continue
            open_preconditions.append(precondition)
            match_count = sum(len(self._index.get(pattern, ())) for pattern in patterns)
            if most_selective is None or match_count < most_selective[0]:
                most_selective = match_count, precondition, patterns
        if most_selective is None:
            yield binding
            return
        _, (name, first, second), patterns = most_selective
        descendants = self.get_assertable_descendants(name)
        for pattern, (_, is_flipped) in zip(patterns, descendants, strict=True):
            for _, subject, value in self._index.get(pattern, ()):
                terms = (second, first) if is_flipped else (first, second)
                pairs = zip(terms, (subject, value), strict=True)
                new_binding = {term: term_value for term, term_value in pairs if term in wildcards}
                yield from self.iter_bindings(action, open_preconditions, binding | new_binding)

    def iter_blocking_facts(self, action: ActionSchema, binding: Binding) -> Iterator[Fact]:
        """Yield the facts that permanently rule out `action` with the variable values in `binding`.

        They are its negative preconditions that are true now and that no action can change.
        """
        for fact in action.negative_preconditions:
            if fact[0] not in self._fluent_predicates and self.is_satisfied(
                (bind_variables(fact, binding), True)
            ):
                yield bind_variables(fact, binding)

    def _iter_ground_actions(
        self, action: ActionSchema, preconditions: list[Fact], binding: Binding
    ) -> Iterator[GroundAction]:
        """Yield the valid groundings that extend `binding` and satisfy `preconditions` now."""
        for match in self.iter_bindings(action, preconditions, binding):
            for full_binding in self._iter_full_bindings(action, match):
                key = action, tuple(full_binding[name] for name in action.variables)
                if key not in self._ground_action_cache:
                    self._ground_action_cache[key] = self._build_ground_action(
                        action, key[1], full_binding
                    )
                if ground_action := self._ground_action_cache[key]:
                    yield ground_action

    def _iter_full_bindings(self, action: ActionSchema, binding: Binding) -> Iterable[Binding]:
        """Return every extension of `binding` that maps each free variable to any individual.

        A variable is still free here if its class can gain members, so no individual can be
        excluded.
        """
        free_variable = next((name for name in action.variables if name not in binding), None)
        if free_variable is None:
            return (binding,)
        return (
            full_binding
            for term in self._individuals
            for full_binding in self._iter_full_bindings(action, binding | {free_variable: term})
        )

    @cached_property
    def _individuals(self) -> list[str]:
        """The sorted subjects and values of the initial facts and add effects, except variables."""
        effects = [fact for effects in self._add_effects.values() for _, fact in effects]
        terms = {term for fact in (*self.ontology.facts, *effects) for term in fact[1:]}
        return sorted(
            terms.difference([""], self.ontology.get_members(f"{TACTUM_NAMESPACE}Variable"))
        )

    def _build_ground_action(
        self, action: ActionSchema, arguments: tuple[str, ...], binding: Binding
    ) -> GroundAction | None:
        """Return `action` grounded with `binding`, or None if that grounding can never be applied.

        It cannot if it gives an individual two values of a functional property, violates a
        distinctness constraint, or has a negative precondition that is permanently violated.
        """
        self.budget.consume_work(20)
        add_effects = tuple(bind_variables(fact, binding) for fact in action.add_effects)
        slots = {pair for fact in add_effects for pair in self.ontology.get_slot_assignments(fact)}
        if (
            len(dict(slots)) < len(slots)
            or any(binding.get(a, a) == binding.get(b, b) for a, b in action.distinct_pairs)
            or any(self.iter_blocking_facts(action, binding))
        ):
            return None
        conditions = tuple(
            (bind_variables(fact, binding), must_hold)
            for facts, must_hold in (
                (action.preconditions, True),
                (action.negative_preconditions, False),
            )
            for fact in facts
            if fact[0] in self._fluent_predicates
        )
        delete_effects = tuple(
            implying_fact
            for fact in action.delete_effects
            for implying_fact in self.get_implying_facts(bind_variables(fact, binding))
        )
        return GroundAction(
            action, arguments, conditions, add_effects, delete_effects, tuple(slots)
        )

    def _iter_growing_predicates(self, action: ActionSchema) -> Iterator[str]:
        """Yield the classes and properties of which `action` can make a new fact true.

        A class that a precondition already requires of the subject is excluded: making a Peg a
        SeatedPeg adds no member to Peg.
        """
        get_ancestors = self.ontology.get_ancestors
        required_memberships = {
            (superclass, member)
            for name, member, value in action.preconditions
            if not value
            for superclass, _ in get_ancestors(name)
        }
        for name, subject, _ in action.add_effects:
            yield from (
                ancestor
                for ancestor, _ in get_ancestors(name)
                if (ancestor, subject) not in required_memberships
            )

    def _index_effects(self, action: ActionSchema) -> None:
        """Index the add and delete effects of `action` by predicate.

        Setting a single-valued (functional) property also counts as deleting its previous value.
        """
        for fact in action.add_effects:
            self._add_effects[fact[0]].append((action, fact))
        deleted = list(action.delete_effects)
        for fact in action.add_effects:
            for ((name, is_inverse), owner), _ in self.ontology.get_slot_assignments(fact):
                deleted.append((name, _WILDCARD, owner) if is_inverse else (name, owner, _WILDCARD))
        for fact in deleted:
            for implying_fact in self.get_implying_facts(fact):
                self._delete_effects[implying_fact[0]].append((action, implying_fact))

    def _get_index_keys(self, fact: Fact) -> tuple[Fact, ...]:
        """Return the index keys of `fact`: copies with "*" for its subject, its value or both.

        A class membership has no value, so it has only the first key.
        """
        name, subject, value = fact
        if not value:
            return ((name, _WILDCARD, ""),)
        return (name, subject, _WILDCARD), (name, _WILDCARD, value), (name, _WILDCARD, _WILDCARD)

    def _add_fact(self, fact: Fact) -> None:
        """Add `fact` to `facts` and to the index under each of its wildcard patterns."""
        self.facts.add(fact)
        for key in self._get_index_keys(fact):
            self._index[key][fact] = None

    def _remove_fact(self, fact: Fact) -> None:
        """Remove `fact` from `facts` and from the wildcard index, if it is present."""
        self.facts.discard(fact)
        for key in self._get_index_keys(fact):
            self._index[key].pop(fact, None)
