"""Compilation of a plan into the `[[steps]]` tables of a rig file."""

import math
from collections.abc import Sequence
from typing import Any

from tactum.errors import UserError
from tactum_host.task_planning.ontology_loader import TACTUM_NAMESPACE, LiteralValue, format_term
from tactum_host.task_planning.problem import PlanningProblem
from tactum_host.task_planning.world_state import GroundAction

StepTable = dict[str, Any]
_STEP_KEYS_BY_TERM = {
    "skill": "skill",
    "speed": "speed",
    "gesture": "gesture",
    "gain": "gain",
    "effort": "effort",
    "until": "until",
    "duration": "for_s",
    "dwell": "dwell_s",
    "release": "release_s",
    "timeout": "timeout_s",
}


def compile_steps(problem: PlanningProblem, plan: Sequence[GroundAction]) -> list[StepTable]:
    """Return one `[[steps]]` table for each ground action of `plan`, in order.

    Raises:
        UserError: A step's setting or coordinate is missing, repeated or of the wrong type.
    """
    compiler = _StepCompiler(problem)
    return [compiler.compile_step(ground_action) for ground_action in plan]


class _StepCompiler:
    """Converts ground actions to step tables, using the settings stated in the ontology."""

    def __init__(self, problem: PlanningProblem) -> None:
        """Index by axis name the ontology properties that give an individual's position on an axis.

        Raises:
            UserError: An action changes a coordinate or a Tactum property, or a class has a step
                setting.
        """
        self._statements = statements = problem.ontology.statements
        self._coordinate_properties: dict[str, list[str]] = {}  # by axis name
        for name, _ in sorted(statements.pairs.get(f"{TACTUM_NAMESPACE}axis", ())):
            if not statements.get_objects(name, f"{TACTUM_NAMESPACE}output"):
                axis = str(self._resolve_literal(name, "axis", {}))
                subproperties = [
                    subproperty for subproperty, _ in problem.ontology.get_descendants(name)
                ]
                self._coordinate_properties.setdefault(axis, []).extend(subproperties)
        coordinate_properties = {
            name for names in self._coordinate_properties.values() for name in names
        }
        for action in problem.actions:
            for name, _, _ in (*action.add_effects, *action.delete_effects):
                if name in coordinate_properties or name.startswith(TACTUM_NAMESPACE):
                    raise self._build_error(
                        action.name,
                        f"changes {format_term(name)}, but steps use the initial value of that "
                        "property.",
                        hint="Relate the individual to a t:Place instead.",
                    )
        # Settings are not inherited, so a setting on a class would be silently ignored.
        classes = {class_name for class_name, _, value in problem.ontology.facts if not value}
        classes = {
            superclass
            for class_name in classes
            for superclass, _ in problem.ontology.get_ancestors(class_name)
        }
        for term in (*_STEP_KEYS_BY_TERM, "to", "by", "drives"):
            for subject, _ in statements.pairs.get(TACTUM_NAMESPACE + term, ()):
                if subject in classes:
                    raise self._build_error(
                        subject,
                        f"is a class, so it cannot have t:{term}.",
                        hint=f"Set t:{term} on its members.",
                    )

    def compile_step(self, ground_action: GroundAction) -> StepTable:
        """Return the step table of `ground_action`: its name, action type, target and settings."""
        name, objects = ground_action.action.name, self._statements.get_objects
        binding = dict(zip(ground_action.action.variables, ground_action.arguments, strict=True))
        step: StepTable = {"name": str(ground_action), "action": ground_action.action.kind}
        for key in ("to", "by"):
            if target := self._get_single_object(name, key):
                step[key] = self._get_coordinates(binding.get(target, target))
        if drives := objects(name, f"{TACTUM_NAMESPACE}drives"):
            pairs = [
                [self._resolve_literal(drive, key, binding) for key in ("axis", "output")]
                for drive in drives
            ]
            step["axes"] = {str(axis): output for axis, output in sorted(pairs, key=str)}
            if len(step["axes"]) < len(pairs):
                raise self._build_error(
                    name, "has two t:drives entries for one axis.", hint="Remove one."
                )
        for term, key in _STEP_KEYS_BY_TERM.items():
            if objects(name, TACTUM_NAMESPACE + term):
                step[key] = self._resolve_literal(name, term, binding)
        return step

    def _get_single_object(self, subject: str, property_name: str) -> str | None:
        """Return the object of `t:<property_name>` on `subject`, or None if there is none.

        Raises:
            UserError: There is more than one object.
        """
        objects = self._statements.get_objects(subject, TACTUM_NAMESPACE + property_name)
        if len(objects) > 1:
            raise self._build_error(
                subject, f"has more than one t:{property_name}.", hint="Keep one."
            )
        return objects[0] if objects else None

    def _resolve_literal(
        self, subject: str, property_name: str, binding: dict[str, str]
    ) -> LiteralValue:
        """Return the literal value of `t:<property_name>` on `subject`.

        If the object is an individual, or a variable that `binding` maps to one, the value is read
        from the same property of that individual.

        Raises:
            UserError: There is no literal value, or more than one.
        """
        term = self._get_single_object(subject, property_name)
        if term and term not in self._statements.values:
            subject = binding.get(term, term)
            term = self._get_single_object(subject, property_name)
        if term is None or term not in self._statements.values:
            raise self._build_error(
                subject,
                f"has no text or number for t:{property_name}.",
                hint="Add a literal value.",
            )
        return self._normalize_value(self._statements.values[term], subject)

    def _get_coordinates(self, individual: str) -> dict[str, LiteralValue]:
        """Return the coordinates of `individual` by axis name, for the axes on which it has one.

        Raises:
            UserError: It has no coordinate, a non-numeric one, or several on one axis.
        """
        position, statements = {}, self._statements
        for axis, properties in self._coordinate_properties.items():
            terms = {
                term for name in properties for term in statements.get_objects(individual, name)
            }
            if len(terms) > 1:
                raise self._build_error(
                    individual, f"has more than one coordinate on {axis}.", hint="Keep one."
                )
            for term in terms:
                if type(value := statements.values.get(term)) is not float:
                    raise self._build_error(
                        individual,
                        f"has {format_term(term)} on {axis}, but a coordinate must be numeric.",
                        hint="Replace it with a number.",
                    )
                position[axis] = self._normalize_value(value, individual)
        if not position:
            raise self._build_error(
                individual, "has no coordinates.", hint="Add a property that has a t:axis."
            )
        return position

    def _build_error(self, subject: str, text: str, hint: str) -> UserError:
        """Return a `UserError` whose message is the file and name of `subject`, then `text`."""
        return UserError(f"{self._statements.format_error_context(subject)} {text}", hint=hint)

    def _normalize_value(self, value: LiteralValue, subject: str) -> LiteralValue:
        """Return `value`, converted to an int if it is an integral float of magnitude below 1e15.

        Raises:
            UserError: `value` is NaN or infinite. The message names `subject`.
        """
        if not isinstance(value, float):
            return value
        if not math.isfinite(value):
            raise self._build_error(subject, f"has the value {value}.", hint="Use a finite number.")
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
