"""Builders of small test ontologies, and of modified copies of the two_pegs example."""

import shutil

from tactum_host.task_planning.ontology import Ontology
from tactum_host.task_planning.ontology_loader import load_triples
from tactum_host.task_planning.problem import read_problem
from tests.support.paths import EXAMPLES

EXAMPLE_DIRECTORY = EXAMPLES / "two_pegs"
PREFIXES = """@prefix : <urn:test#> . @prefix t: <urn:tactum:tasks:1#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""


def format_condition(fact_text):
    """Return the Turtle condition for "subject Class" or "subject property object"."""
    subject, name, *value = fact_text.split()
    predicate_text = f"t:property :{name} ; t:object :{value[0]}" if value else f"t:class :{name}"
    return f"[ t:subject :{subject} ; {predicate_text} ]"


def _format_individual(name, kind, parts):
    """Return Turtle for a `t:<kind>` whose `parts` are its needs, forbids, bringsAbout and ends."""
    parts_by_key = zip(("needs", "forbids", "bringsAbout", "ends"), parts, strict=False)
    conditions = "".join(
        f" ; t:{key} {format_condition(fact_text)}"
        for key, part in parts_by_key
        for fact_text in part
    )
    return f"\n:{name} a t:{kind}{conditions} .\n"


def format_action(name, *parts):
    return _format_individual(name, "Wait", parts)


def format_goal(*parts):
    return _format_individual("goal", "Goal", parts)


def load_problem(directory, text):
    """Write the Turtle `text`, with the prefixes, to `directory`; return its planning problem."""
    (directory / "test.ttl").write_text(PREFIXES + text.replace(" .:", " . :"))
    return read_problem(Ontology(load_triples([directory / "test.ttl"])))


def copy_two_pegs_example(directory, replacements=None):
    """Copy the example to `directory`, and return the path of its task.ttl.

    Each old-to-new entry of `replacements` is applied to the single file that contains the old
    text.
    """
    shutil.copytree(EXAMPLE_DIRECTORY, directory, dirs_exist_ok=True)
    for old, new in (replacements or {}).items():
        files = [*directory.glob("*.ttl"), directory / "rig.toml"]
        (path,) = (path for path in files if old in path.read_text())
        path.write_text(path.read_text().replace(old, new))
    return directory / "task.ttl"
