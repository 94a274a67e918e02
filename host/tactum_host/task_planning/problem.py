"""The planning problem: the actions and the goal that an ontology states in Tactum's vocabulary."""

import math
import re
from dataclasses import dataclass
from itertools import product

from rdflib import OWL

from tactum.errors import UserError, suggest_name
from tactum_host.task_planning.ontology import Fact, Ontology, format_fact
from tactum_host.task_planning.ontology_loader import TACTUM_NAMESPACE, format_term

Condition = tuple[Fact, bool]  # (fact, True if it must hold or False if it must not)
ACTION_KINDS = ("Move", "Play", "Guide", "Wait")
MAX_GOAL_CONDITIONS = 100_000
MAX_ACTION_CONDITIONS = 200


def format_condition(condition: Condition) -> str:
    """Return the fact of `condition` in quotes, followed by "to be false" if it is negated."""
    return f"'{format_fact(condition[0])}'" + ("" if condition[1] else " to be false")


def bind_variables(fact: Fact, binding: dict[str, str]) -> Fact:
    """Return `fact` with its subject and value replaced where `binding` maps them."""
    name, subject, value = fact
    return name, binding.get(subject, subject), binding.get(value, value)


@dataclass(frozen=True, eq=False)
class ActionSchema:
    """An action whose facts may contain variables.

    Attributes:
        name: The action's IRI.
        kind: The step's `action` key: move, play, guide or wait.
        variables: The variables' IRIs, sorted.
        distinct_pairs: Pairs of terms that must not have the same value.
        preconditions: One class membership per variable, in order, then the `t:needs` facts.
        negative_preconditions: The `t:forbids` facts.
        add_effects: The `t:bringsAbout` facts.
        delete_effects: The `t:ends` facts, and memberships of classes disjoint with an added one.
    """

    name: str
    kind: str
    variables: tuple[str, ...]
    distinct_pairs: tuple[tuple[str, str], ...]
    preconditions: tuple[Fact, ...]
    negative_preconditions: tuple[Fact, ...]
    add_effects: tuple[Fact, ...]
    delete_effects: tuple[Fact, ...]


@dataclass(frozen=True)
class PlanningProblem:
    """The ontology's initial facts, the action schemas and one goal's ground conditions."""

    ontology: Ontology
    actions: list[ActionSchema]
    goal_name: str
    goal: list[Condition]


def read_problem(ontology: Ontology, goal_name: str | None = None) -> PlanningProblem:
    """Extract the action schemas and the goal named `goal_name` from `ontology`.

    `goal_name` is a local name, and may be None if the ontology has exactly one goal.

    Raises:
        UserError: The goal is missing or ambiguous, or an action, variable or condition is invalid.
    """
    reader = _ProblemReader(ontology)
    goals = ontology.get_members(f"{TACTUM_NAMESPACE}Goal")
    names = [format_term(goal) for goal in goals]
    if not goals:
        raise UserError(
            "the ontology has no t:Goal.", hint="Add one, or name the file that has it."
        )
    if goal_name is None and len(goals) > 1:
        raise UserError(
            f"the ontology has {len(goals)} goals.", hint=f"Give --goal one of: {', '.join(names)}."
        )
    if goal_name is not None and names.count(goal_name) != 1:
        raise UserError(
            f"--goal {goal_name!r} must match exactly one goal, but matches "
            f"{names.count(goal_name)}.",
            hint=suggest_name(goal_name, names),
        )
    goal = goals[names.index(goal_name) if goal_name else 0]
    actions = [
        reader.read_action(name) for name in ontology.get_members(f"{TACTUM_NAMESPACE}Action")
    ]
    reader.reject_ignored_statements(actions, goals)
    return PlanningProblem(ontology, actions, format_term(goal), reader.read_goal(goal))


def _compute_natural_sort_key(condition: Condition) -> list[str]:
    """Return a key that sorts by subject, predicate and value, with "peg2" before "peg10"."""
    name, subject, value = condition[0]
    return [
        re.sub(r"\d+", lambda digits: digits[0].zfill(12), term) for term in (subject, name, value)
    ]


class _ProblemReader:
    """Reads an ontology's actions and goals, and raises `UserError` for invalid ones."""

    def __init__(self, ontology: Ontology) -> None:
        """Collect the variables, the actions by kind and the declared terms of `ontology`."""
        self._ontology, self._statements = ontology, ontology.statements
        self._get_objects = ontology.statements.get_objects
        self._variables = set(ontology.get_members(f"{TACTUM_NAMESPACE}Variable"))
        self._actions_by_kind = {
            kind: set(ontology.get_members(TACTUM_NAMESPACE + kind)) for kind in ACTION_KINDS
        }
        # Every term of a triple whose predicate is not Tactum's.
        self._declared_terms: set[str] = set()
        for name, pairs in self._statements.pairs.items():
            if not name.startswith(TACTUM_NAMESPACE):
                self._declared_terms.add(name)
                self._declared_terms.update(*pairs)

    def read_action(self, name: str) -> ActionSchema:
        """Return the validated schema of the action whose IRI is `name`."""
        kinds = [kind for kind in ACTION_KINDS if name in self._actions_by_kind[kind]]
        if len(kinds) != 1:
            raise self._build_error(
                name, "must be exactly one of t:Move, t:Play, t:Guide and t:Wait."
            )
        preconditions, negative_preconditions, add_effects, delete_effects = (
            self._read_facts(name, key) for key in ("needs", "forbids", "bringsAbout", "ends")
        )
        if not (add_effects or delete_effects):
            raise self._build_error(
                name, "has no effects, so no plan would use it.", hint="Add t:bringsAbout."
            )
        fact_lists = (preconditions, negative_preconditions, add_effects, delete_effects)
        if sum(map(len, fact_lists)) > MAX_ACTION_CONDITIONS:
            raise self._build_error(
                name, f"has more than {MAX_ACTION_CONDITIONS} conditions.", hint="Split the action."
            )
        terms = {
            term for fact in (*preconditions, *add_effects, *delete_effects) for term in fact[1:]
        }
        variables = sorted(terms & self._variables)
        forbidden_terms = {term for fact in negative_preconditions for term in fact[1:]}
        if unbound := forbidden_terms & (self._variables - terms):
            raise self._build_error(
                name,
                f"uses the variable {format_term(min(unbound))} only in t:forbids, where it could "
                "be either existential or universal.",
                hint="Represent that state with a dedicated class, such as Empty.",
            )
        delete_effects += [
            (other, subject, "")
            for kind, subject, _ in add_effects
            for other in self._ontology.get_disjoint_classes(kind)
        ]
        distinct_pairs = self._statements.pairs.get(str(OWL.differentFrom), ())
        return ActionSchema(
            name,
            kinds[0].lower(),
            tuple(variables),
            tuple(
                pair
                for pair in distinct_pairs
                if {*pair} & {*variables} and self._has_no_foreign_variable(pair, terms)
            ),
            (
                *((self._get_variable_class(variable), variable, "") for variable in variables),
                *preconditions,
            ),
            tuple(negative_preconditions),
            tuple(add_effects),
            tuple(delete_effects),
        )

    def read_goal(self, name: str) -> list[Condition]:
        """Return the ground conditions of the goal `name`, without duplicates and in natural order.

        Each variable is expanded over all initial members of its class.
        """
        conditions: list[Condition] = []
        for key in ("needs", "forbids"):
            for fact in self._read_facts(name, key):
                variables = sorted(self._variables.intersection(fact[1:]))
                domains = [
                    self._ontology.get_members(self._get_variable_class(variable))
                    for variable in variables
                ]
                if [] in domains:
                    raise self._build_error(
                        name,
                        f"has a variable over an empty class in '{format_fact(fact)}'.",
                        hint="Add members to the class.",
                    )
                if len(conditions) + math.prod(map(len, domains)) > MAX_GOAL_CONDITIONS:
                    raise self._build_error(
                        name,
                        f"has more than {MAX_GOAL_CONDITIONS:,} conditions.",
                        hint="Split the task.",
                    )
                for values in product(*domains):
                    binding = dict(zip(variables, values, strict=True))
                    conditions.append((bind_variables(fact, binding), key == "needs"))
        if not conditions:
            raise self._build_error(name, "has no conditions.", hint="Add t:needs.")
        return sorted(dict.fromkeys(conditions), key=_compute_natural_sort_key)

    def reject_ignored_statements(self, actions: list[ActionSchema], goals: list[str]) -> None:
        """Raise `UserError` for a statement that the planner would silently ignore.

        These are conditions on a subject that is not one of `actions` or `goals`, a variable
        without exactly one class, a fact about a variable outside a condition, and an effect whose
        domain or range would imply a new class membership.
        """
        names = {action.name for action in actions}
        for key in ("needs", "forbids", "bringsAbout", "ends"):
            owners = names.union(goals) if key in ("needs", "forbids") else names
            for subject, _ in self._statements.pairs.get(TACTUM_NAMESPACE + key, ()):
                if subject not in owners:
                    raise self._build_error(
                        subject,
                        f"has t:{key}, but is not an action.",
                        hint="Declare it a t:Move, t:Play, t:Guide or t:Wait.",
                    )
        for variable in self._variables:
            self._get_variable_class(variable)
        variable_class = f"{TACTUM_NAMESPACE}Variable"
        allowed_predicates = {
            variable_class,
            *self._ontology.get_members(str(OWL.AnnotationProperty)),
        }
        for fact in self._ontology.facts:
            if fact[0] not in allowed_predicates and not self._variables.isdisjoint(fact[1:]):
                variable = min(self._variables.intersection(fact[1:]))
                if fact[2] or (variable_class, False) not in self._ontology.get_ancestors(fact[0]):
                    raise self._build_error(
                        variable, f"is a variable, so '{format_fact(fact)}' belongs in a condition."
                    )
        for action in actions:
            self._check_domains(action)

    def _check_domains(self, action: ActionSchema) -> None:
        """Raise `UserError` if an effect of `action` could imply a new class membership.

        It could if its subject or value is not known to be in the property's `rdfs:domain` or
        `rdfs:range`.
        """
        ontology = self._ontology
        variable_classes = action.preconditions[: len(action.variables)]
        for fact in action.add_effects:
            for class_name, applies_to_value in ontology.iter_implied_classes(fact[0]):
                term, members = fact[1 + applies_to_value], set(ontology.get_members(class_name))
                stated_classes = [
                    predicate
                    for predicate, subject, value in (*action.preconditions, *action.add_effects)
                    if subject == term and not value
                ]
                is_guaranteed = term in members or any(
                    (class_name, False) in ontology.get_ancestors(name)
                    or (
                        (name, term, "") in variable_classes
                        and set(ontology.get_members(name)) <= members
                    )
                    for name in stated_classes
                )
                if not is_guaranteed:
                    raise self._build_error(
                        action.name,
                        f"brings about '{format_fact(fact)}', which would make "
                        f"{format_term(term)} a {format_term(class_name)}.",
                        hint="Add that membership to its t:needs or t:bringsAbout.",
                    )

    def _has_no_foreign_variable(self, pair: tuple[str, str], terms: set[str]) -> bool:
        """Return whether every variable in `pair` is among `terms`, the terms that one
        action uses.
        """
        return all(term in terms or term not in self._variables for term in pair)

    def _get_variable_class(self, variable: str) -> str:
        """Return the `t:over` class of `variable`; raise `UserError` unless it has exactly one."""
        if len(classes := self._get_objects(variable, f"{TACTUM_NAMESPACE}over")) != 1:
            raise self._build_error(
                variable,
                f"must range over exactly one class, got {len(classes)}.",
                hint="Give it one t:over.",
            )
        return self._require_declared(variable, classes[0])

    def _read_facts(self, owner: str, key: str) -> list[Fact]:
        """Return the sorted, validated facts of the conditions under `t:<key>` of `owner`."""
        facts = []
        for node in self._get_objects(owner, TACTUM_NAMESPACE + key):
            parts = [
                self._get_objects(node, TACTUM_NAMESPACE + field_name)
                for field_name in ("class", "property", "subject", "object")
            ]
            if list(map(len, parts)) not in ([1, 0, 1, 0], [0, 1, 1, 1]):
                raise self._build_error(
                    owner,
                    f"has a malformed condition under t:{key}.",
                    hint="Give the condition one t:subject, with one t:class or with one "
                    "t:property and one t:object.",
                )
            name, subject, *value = (part[0] for part in parts if part)
            for term in (subject, *(term for term in value if not term.startswith("="))):
                self._require_declared(owner, term, is_individual=True)
            facts.append((self._require_declared(owner, name), subject, "".join(value)))
        return sorted(facts)

    def _require_declared(self, owner: str, term: str, is_individual: bool = False) -> str:
        """Return `term`, or raise a `UserError` about `owner` if it is undeclared or a literal.

        A built-in W3C term is also rejected, unless `is_individual` is set.
        """
        if term.startswith("http://www.w3.org/") and not is_individual:
            raise self._build_error(
                owner,
                f"names the built-in term {format_term(term)}.",
                hint="Use a class or property that you define.",
            )
        if term.startswith("=") or term not in self._declared_terms:
            names = sorted(
                {format_term(name) for name in self._declared_terms if name[0] not in "=_"}
            )
            hint = suggest_name(format_term(term), names)
            if format_term(term) in names:
                hint = "Check its prefix."
            elif not hint.startswith("Did"):
                hint = "Declare it."
            raise self._build_error(
                owner, f"names {term.lstrip('='):.200}, which is not declared.", hint=hint
            )
        return term

    def _build_error(self, subject: str, text: str, hint: str = "") -> UserError:
        """Return a `UserError` whose message is the file and name of `subject`, then `text`."""
        return UserError(f"{self._statements.format_error_context(subject)} {text}", hint=hint)
