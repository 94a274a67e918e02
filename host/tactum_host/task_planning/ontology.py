"""The supported subset of OWL: hierarchies, initial facts, and rejection of other constructs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from rdflib import OWL, RDF, RDFS

from tactum.errors import UserError, suggest_name
from tactum_host.task_planning.ontology_loader import (
    RDF_TYPE,
    TACTUM_NAMESPACE,
    VOCABULARY_PATH,
    TripleStore,
    format_term,
)

Fact = tuple[str, str, str]  # (property, subject, value) or (class, member, "")
DirectedTerm = tuple[str, bool]  # (class or property, whether subject and value are swapped)
Slot = tuple[DirectedTerm, str]  # (functional property, individual): holds at most one value

_OWL, _RDF, _RDFS = str(OWL), str(RDF), str(RDFS)
OWL_THING = f"{_OWL}Thing"
_RESERVED_NAMESPACES = (_OWL, _RDF, _RDFS, "http://www.w3.org/2003/11/swrl")
_SUPPORTED_TERMS = {
    f"{namespace}{name}"
    for namespace, names in {
        _RDF: "type first rest List Property",
        _RDFS: "subClassOf subPropertyOf domain range Class Datatype "
        "label comment seeAlso isDefinedBy",
        _OWL: "Ontology imports Class Thing NamedIndividual ObjectProperty DatatypeProperty "
        "equivalentClass equivalentProperty inverseOf SymmetricProperty FunctionalProperty "
        "InverseFunctionalProperty disjointWith AllDisjointClasses members differentFrom "
        "AllDifferent distinctMembers AnnotationProperty Axiom Annotation annotatedSource "
        "annotatedProperty annotatedTarget versionIRI versionInfo priorVersion deprecated "
        "backwardCompatibleWith incompatibleWith",
    }.items()
    for name in names.split()
}


def format_fact(fact: Fact) -> str:
    """Return `fact` as "subject property value" or "member is Class", with local names."""
    predicate, subject, value = map(format_term, fact)
    return f"{subject} {predicate} {value}" if value else f"{subject} is {predicate}"


class Ontology:
    """The class and property hierarchies, constraints and initial facts of a set of triples.

    Attributes:
        statements: The triples.
        facts: The stated facts, and the class memberships that domains and ranges imply, sorted.
            Facts that the hierarchies imply are not materialized, so deleting a fact also deletes
            its consequences.
    """

    def __init__(self, statements: TripleStore) -> None:
        """Build the hierarchies and constraints of `statements`, and validate the initial facts.

        Raises:
            UserError: An OWL construct is unsupported, or the initial facts are inconsistent.
        """
        self.statements = statements
        self._reject_unsupported_terms()
        self._parents: dict[str, list[DirectedTerm]] = defaultdict(list)
        self._children: dict[str, list[DirectedTerm]] = defaultdict(list)
        self._ancestor_cache: dict[str, list[DirectedTerm]] = {}
        self._descendant_cache: dict[str, list[DirectedTerm]] = {}
        self._functional_ancestor_cache: dict[str, list[tuple[DirectedTerm, bool]]] = {}
        self._direct_members: dict[str, list[str]] = defaultdict(list)
        for member, class_name in self._get_pairs(RDF_TYPE):
            self._direct_members[class_name].append(member)
        self._build_hierarchies()
        self._functional_properties = {
            (name, False) for name in self._direct_members[f"{_OWL}FunctionalProperty"]
        }
        self._functional_properties |= {
            (name, True) for name in self._direct_members[f"{_OWL}InverseFunctionalProperty"]
        }
        self._disjoint_classes = self._find_disjoint_classes()
        self.facts = self._collect_facts()
        self._check_consistency()

    def get_ancestors(self, name: str) -> list[DirectedTerm]:
        """Return `name`, followed by its transitive superclasses or superproperties.

        Equivalents and inverses are included. Each term has a flag that is True if it swaps subject
        and value.
        """
        cache = self._ancestor_cache
        return cache.get(name) or cache.setdefault(name, _compute_closure(name, self._parents))

    def get_descendants(self, name: str) -> list[DirectedTerm]:
        """Return `name`, followed by its transitive subclasses or subproperties.

        Equivalents and inverses are included. Each term has a flag that is True if it swaps subject
        and value.
        """
        cache = self._descendant_cache
        return cache.get(name) or cache.setdefault(name, _compute_closure(name, self._children))

    def get_members(self, class_name: str) -> list[str]:
        """Return the sorted initial members of `class_name` and of its subclasses."""
        members = (
            member
            for name, _ in self.get_descendants(class_name)
            for member in self._direct_members.get(name, ())
        )
        return sorted(set(members))

    def get_functional_ancestors(self, name: str) -> list[tuple[DirectedTerm, bool]]:
        """Return the functional and inverse-functional properties that the property `name` implies.

        Each is paired with a flag that is True if it allows only one subject per value of a `name`
        fact, and False if it allows only one value per subject.
        """
        if (ancestors := self._functional_ancestor_cache.get(name)) is None:
            ancestors = self._functional_ancestor_cache[name] = [
                ((ancestor, is_inverse), is_inverse != is_flipped)
                for ancestor, is_flipped in self.get_ancestors(name)
                for is_inverse in (False, True)
                if (ancestor, is_inverse) in self._functional_properties
            ]
        return ancestors

    def get_slot_assignments(self, fact: Fact) -> list[tuple[Slot, str]]:
        """Return a (slot, value) pair for each single-valued property that `fact` sets.

        A slot is a (functional property, individual) pair, which can hold at most one value.
        """
        name, subject, value = fact
        return [
            ((functional, value), subject) if is_reversed else ((functional, subject), value)
            for functional, is_reversed in self.get_functional_ancestors(name)
        ]

    def get_disjoint_classes(self, class_name: str) -> list[str]:
        """Return the classes declared disjoint with `class_name` or a superclass."""
        return [
            other
            for ancestor, _ in self.get_ancestors(class_name)
            for other in self._disjoint_classes.get(ancestor, ())
        ]

    def iter_implied_classes(self, name: str) -> Iterator[tuple[str, bool]]:
        """Yield (class, applies_to_value) for each domain and range of `name` and its ancestors.

        `applies_to_value` is True if the value of a `name` fact belongs to the class, and False if
        the subject does.
        """
        for ancestor, is_flipped in self.get_ancestors(name):
            for key, applies_to_value in (("domain", is_flipped), ("range", not is_flipped)):
                for class_name in self.statements.get_objects(ancestor, _RDFS + key):
                    # Skip owl:Thing and datatypes.
                    if not class_name.startswith("http://www.w3.org/"):
                        yield class_name, applies_to_value

    def _get_pairs(self, predicate: str) -> Iterable[tuple[str, str]]:
        """Return the (subject, object) pairs of the triples that have `predicate`."""
        return self.statements.pairs.get(predicate, ())

    def _reject_unsupported_terms(self) -> None:
        """Raise `UserError` for an unsupported W3C term or an unknown Tactum term."""
        pairs = self.statements.pairs
        vocabulary_terms = [
            name for (name, _), path in pairs[RDF_TYPE].items() if path == VOCABULARY_PATH
        ]
        supported_terms = _SUPPORTED_TERMS.union(vocabulary_terms)
        checked_namespaces = (*_RESERVED_NAMESPACES, "urn:tactum:")
        term_predicates = (RDF_TYPE, f"{_RDFS}subClassOf", f"{_RDFS}subPropertyOf")
        for predicate, paths_by_pair in pairs.items():
            is_object_a_term = predicate in term_predicates
            for (subject, value), path in paths_by_pair.items():
                for term in (predicate, value) if is_object_a_term else (predicate,):
                    if term in supported_terms or not term.startswith(checked_namespaces):
                        continue
                    if term.startswith("urn:tactum:"):
                        hint = suggest_name(format_term(term), map(format_term, vocabulary_terms))
                        if not term.startswith(TACTUM_NAMESPACE):
                            hint = f"Its terms begin with {TACTUM_NAMESPACE}."
                        raise UserError(f"{path}: {term} is not in Tactum's vocabulary.", hint=hint)
                    if not term.startswith(f"{_OWL}top"):
                        subject_clause = (
                            "" if subject.startswith("_:") else f", used on {format_term(subject)},"
                        )
                        raise UserError(
                            f"{path}: {format_term(term)}{subject_clause} is outside the supported "
                            "OWL subset, and ignoring it could change the plan.",
                            hint="State its consequences explicitly, and remove it.",
                        )

    def _build_hierarchies(self) -> None:
        """Build the hierarchies from subsumption, equivalence, inverse and symmetry axioms.

        Raises:
            UserError: An axiom makes a term imply a Tactum property or a built-in term, or makes
                owl:Thing a subclass.
        """
        edges = [(name, name, True) for name in self._direct_members[f"{_OWL}SymmetricProperty"]]
        for key in ("subClassOf", "subPropertyOf"):
            edges += [(child, parent, False) for child, parent in self._get_pairs(_RDFS + key)]
        for key in ("equivalentClass", "equivalentProperty", "inverseOf"):
            for first, second in self._get_pairs(_OWL + key):
                edges += [(first, second, key == "inverseOf"), (second, first, key == "inverseOf")]
        for child, parent, is_flipped in edges:
            if parent == OWL_THING or parent.startswith(f"{_OWL}top"):
                continue
            is_tactum_property = (
                parent.startswith(TACTUM_NAMESPACE) and parent[len(TACTUM_NAMESPACE)].islower()
            )
            is_annotation = parent in (f"{_RDFS}label", f"{_RDFS}comment", f"{_RDFS}seeAlso")
            if (
                is_tactum_property
                or child == OWL_THING
                or (parent in _SUPPORTED_TERMS and not is_annotation)
            ):
                raise UserError(
                    f"{self.statements.format_error_context(child)} cannot specialize or replace "
                    f"{format_term(parent)}.",
                    hint=f"Use {format_term(parent)} directly.",
                )
            self._parents[child].append((parent, is_flipped))
            self._children[parent].append((child, is_flipped))

    def _find_disjoint_classes(self) -> dict[str, list[str]]:
        """Return a symmetric map from each class to the classes declared disjoint with it."""
        pairs, objects = list(self._get_pairs(f"{_OWL}disjointWith")), self.statements.get_objects
        for axiom in self._direct_members[f"{_OWL}AllDisjointClasses"]:
            cells = list(objects(axiom, f"{_OWL}members"))
            for cell in cells:
                cells += [rest for rest in objects(cell, f"{_RDF}rest") if rest not in cells]
            pairs += combinations(
                [class_name for cell in cells for class_name in objects(cell, f"{_RDF}first")], 2
            )
        disjoint = defaultdict(list)
        for first, second in pairs:
            disjoint[first].append(second)
            disjoint[second].append(first)
        return disjoint

    def _collect_facts(self) -> list[Fact]:
        """Return the sorted initial facts.

        Memberships that domains and ranges imply are also added to `_direct_members`.
        """
        facts = set()
        for name in self.statements.pairs:
            if not name.startswith((*_RESERVED_NAMESPACES, TACTUM_NAMESPACE)):
                implied = list(self.iter_implied_classes(name))
                for subject, value in self._get_pairs(name):
                    facts.add((name, subject, value))
                    for class_name, applies_to_value in implied:
                        member = value if applies_to_value else subject
                        self._direct_members[class_name].append(member)
        for class_name, members in self._direct_members.items():
            if not class_name.startswith(_RESERVED_NAMESPACES):
                facts.update((class_name, member, "") for member in members)
        return sorted(facts)  # makes the plan independent of the order of statements

    def _check_consistency(self) -> None:
        """Raise `UserError` if the initial facts contradict a functional or disjointness axiom.

        That is, an individual has two values for a functional property, or is in two disjoint
        classes.
        """
        slot_values: dict[Slot, str] = {}
        for fact in self.facts:
            for slot, value in self.get_slot_assignments(fact):
                if slot_values.setdefault(slot, value) != value:
                    (name, _), individual = slot
                    raise UserError(
                        f"{self.statements.format_error_context(individual)} has both "
                        f"{format_term(slot_values[slot])} and {format_term(value)} for "
                        f"{format_term(name)}, which allows only one value.",
                        hint="Remove one.",
                    )
        members = {
            class_name: set(self.get_members(class_name)) for class_name in self._disjoint_classes
        }
        for class_name, disjoint_classes in self._disjoint_classes.items():
            for other in disjoint_classes:
                if common_members := members[class_name] & members[other]:
                    raise UserError(
                        f"{self.statements.format_error_context(min(common_members))} is both "
                        f"{format_term(class_name)} and {format_term(other)}, which are disjoint.",
                        hint="Remove one.",
                    )


def _compute_closure(name: str, edges: dict[str, list[DirectedTerm]]) -> list[DirectedTerm]:
    """Return `name`, followed by the sorted terms that are transitively reachable through `edges`.

    A term's flag is True if the path to it swaps subject and value an odd number of times.
    """
    closure, seen = [(name, False)], {(name, False)}
    for term, is_flipped in closure:
        for other, edge_is_flipped in edges.get(term, ()):
            if (directed := (other, is_flipped != edge_is_flipped)) not in seen:
                seen.add(directed)
                closure.append(directed)
    return [closure[0], *sorted(closure[1:])]
