"""Tests of `tactum task`: accepted files, rejected files, and writing to the rig file."""

import json
import re
import tomllib

import pytest
from rdflib import Graph

from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum_deploy.rig_files import collect_rig_files
from tactum_host.task_planning import ontology_loader
from tests.support.ontology_builders import (
    EXAMPLE_DIRECTORY,
    PREFIXES,
    copy_two_pegs_example,
    format_action,
    format_condition,
    format_goal,
    load_problem,
)

EXAMPLE_RIG_TEXT = (EXAMPLE_DIRECTORY / "rig.toml").read_text()
EXAMPLE_STEPS = tomllib.loads(EXAMPLE_RIG_TEXT)["steps"]
LAMP_ONTOLOGY = (
    ":lamp a :Lamp . :On a owl:Class ."
    + format_goal(["lamp On"])
    + format_action("go", [], [], ["lamp On"])
)


def plan_steps(capsys, *arguments):
    """Run `tactum task` with `arguments`, and return the steps of its JSON report."""
    assert main(["task", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["steps"]


def run_task_write(task):
    """Run `tactum task --write` on the rig.toml next to `task`, and return the exit status."""
    return main(["task", str(task), "--rig", str(task.with_name("rig.toml")), "--write"])


def test_task_reproduces_example_steps(capsys):
    assert (
        main(
            [
                "task",
                str(EXAMPLE_DIRECTORY / "task.ttl"),
                "--rig",
                str(EXAMPLE_DIRECTORY / "rig.toml"),
            ]
        )
        == 0
    )
    assert EXAMPLE_RIG_TEXT.endswith(printed := capsys.readouterr().out)
    assert tomllib.loads(printed)["steps"] == EXAMPLE_STEPS
    assert {step["action"] for step in EXAMPLE_STEPS} == {"move", "play", "guide", "wait"}


def test_gather_rig_files_includes_step_skills():
    assert "flick.skill" in collect_rig_files(load_rig(EXAMPLE_DIRECTORY / "rig.toml"))


@pytest.mark.parametrize("syntax", ["xml", "turtle", "nt"])
def test_task_plan_is_same_for_each_syntax_with_catalog(tmp_path, capsys, syntax):
    (tmp_path / "my parts").mkdir()
    entries = ""
    for number, name in enumerate(["robot", "environment", "task"]):
        text = Graph().parse(EXAMPLE_DIRECTORY / f"{name}.ttl").serialize(format=syntax)
        (tmp_path / f"my parts/{number}.owl").write_text(text, "utf-8-sig", newline="\r\n")
        entries += f'<uri name="urn:example:two-pegs:{name}" uri="../my%20parts/{number}.owl"/>'
    (tmp_path / "my parts/catalog-v001.xml").write_text(
        f'<catalog xmlns="urn:oasis:names:tc:entity:xmlns:xml:catalog"><group>{entries}</group>'
        "</catalog>"
    )
    assert plan_steps(capsys, tmp_path / "my parts/2.owl") == EXAMPLE_STEPS


def test_task_reads_setting_from_bound_individual(tmp_path, capsys):
    changes = {
        't:skill "flick.skill"': "t:skill :switch",
        ":x 75": ':x 75 ; <urn:tactum:tasks:1#skill> "b.skill"',
    }
    assert plan_steps(capsys, copy_two_pegs_example(tmp_path, changes))[-1]["skill"] == "b.skill"


def test_task_selects_goal_by_name(tmp_path, capsys):
    seated = ":seated a t:Goal ; t:needs [ t:subject :peg ; t:class :Seated ] .\n:switchedOn a"
    task = copy_two_pegs_example(tmp_path, {":switchedOn a": seated})
    assert main(["task", str(task)]) == 2
    assert "seated, switchedOn" in capsys.readouterr().err
    assert plan_steps(capsys, task, "--goal", "seated") == EXAMPLE_STEPS[:13]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (":On rdfs:subClassOf [ a owl:Restriction ] .", "Restriction is outside the supported OWL"),
        (":in a owl:TransitiveProperty .", "TransitiveProperty, used on in, is outside"),
        (":lamp owl:sameAs :light .", "sameAs, used on lamp, is outside"),
        (":On owl:unionOf ( :A :B ) .", "unionOf"),
        ("[] a <http://www.w3.org/2003/11/swrl#Imp> .", "Imp is outside"),
        (":wants rdfs:subPropertyOf t:needs .", "wants cannot specialize or replace needs"),
        (":go t:need [] .", "Did you mean 'needs'"),
        (format_action("go", ["lamp Onn"]), "Onn, which is not declared. Did you mean 'On'"),
        (":go t:needs [ t:subject <urn:other#lamp> ; t:class :On ] .", "Check its prefix"),
        (":go t:needs [ t:subject :lamp ] .", "malformed condition"),
        (":go a t:Move .", "exactly one of"),
        (":Careful t:needs [] .", "is not an action"),
        (":v a t:Variable , :Lamp ; t:over :Lamp .", "belongs in a condition"),
        (
            ":v a t:Variable ; t:over :Lamp ." + format_action("go", [], ["v On"]),
            "existential or universal",
        ),
        (":f a owl:FunctionalProperty . :lamp :f 1 , 2 .", "allows only one"),
        (":Lamp owl:disjointWith :Box . :lamp a :Box .", "disjoint"),
        (
            ":p rdfs:range :Light ." + format_action("go", [], [], ["lamp p lamp"]),
            "would make lamp a Light",
        ),
        ("<urn:a> owl:imports <https://example.invalid/b> .", "imports are never fetched"),
        ("<urn:a> owl:imports <urn:tactum:tasks:2> .", "Upgrade"),
        (':lamp :x "a"^^<http://www.w3.org/2001/XMLSchema#double> .', "not a valid double"),
        (":lamp :x", "not valid Turtle"),
        ("\nno:such :x 1 .", "at line 9.*not bound"),
    ],
)
def test_read_problem_rejects_unsupported_or_invalid_statements(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"test\.ttl: .*{message}"):
        load_problem(tmp_path, LAMP_ONTOLOGY + text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'<?xml version="1.0"?><Ontology xmlns="urn:a" ontologyIRI="urn:b"/>', "OWL/XML"),
        (b'<?xml version="1.0"?><rdf:RDF', "not valid RDF/XML"),
        ((PREFIXES + LAMP_ONTOLOGY).encode("utf-16"), "in UTF-8"),
        (b" " * 100_001, "is at most"),
        (b"<urn:a> <urn:b> " + b"1, " * 200 + b"1 .", "at most 200 triples"),
        (b"", "no t:Goal"),
    ],
    ids=range(6),
)
def test_task_reports_invalid_file(tmp_path, capsys, monkeypatch, content, message):
    monkeypatch.setattr(ontology_loader, "MAX_BYTES", 100_000)
    monkeypatch.setattr(ontology_loader, "MAX_TRIPLES", 200)
    (tmp_path / "a.owl").write_bytes(content)
    assert main(["task", str(tmp_path / "a.owl")]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_task_write_replaces_steps_and_preserves_comments(tmp_path, newline):
    task, rig = copy_two_pegs_example(tmp_path), tmp_path / "rig.toml"
    old = '[[steps]] # one\naction = "move" # two\n[steps.to]\nx = 1\n\n# Of z.\n[axes.z]'
    text = EXAMPLE_RIG_TEXT.partition("[[steps]]")[0].replace("[axes.z]", old)
    rig.write_text(text, newline=newline)
    assert run_task_write(task) == 0
    written = rig.read_bytes().decode()
    assert tomllib.loads(written) == tomllib.loads(EXAMPLE_RIG_TEXT)
    assert sorted(re.findall("#[^\r\n]*", written)) == sorted(re.findall("#.*", text))
    assert f"# Of z.{newline}[axes.z]" in written and written.count(newline) == written.count("\n")
    assert run_task_write(task) == 0 and rig.read_bytes().decode() == written


def test_task_write_accepts_bom_and_preserves_inline_step_comments(tmp_path):
    task, rig = copy_two_pegs_example(tmp_path), tmp_path / "rig.toml"
    old = 'steps = [ # one\n  { name = "peg #2", action = "wait", for_s = 1 }, # two\n] # three\n'
    rig.write_text(old + EXAMPLE_RIG_TEXT.partition("[[steps]]")[0], encoding="utf-8-sig")
    assert run_task_write(task) == 0
    assert rig.read_text(encoding="utf-8") == "# one\n# two\n# three\n" + EXAMPLE_RIG_TEXT


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {":x 75": ":x 175"},
            "planned step 15 (goTo mains).to.x must be within the travel [0.0, 100.0], got 175",
        ),
        ({":x 75": ':x "far"'}, "mains has 'far' on x"),
        (
            {":lift a t:Move": f":lift t:ends {format_condition('top z top')} ; a t:Move"},
            "lift changes z",
        ),
        ({"; :x 75": ""}, "mains has no coordinates"),
        ({'t:until "tap"': 't:until "tapp"'}, "Did you mean 'tap'"),
        ({'t:output "vz"': 't:output "speed"'}, "planned step 6 (insert roundPeg)"),
        ({'t:skill "flick.skill"': 't:skill "none.skill"'}, "none.skill"),
        ({"[axes.z]": "[axes.z"}, "not valid TOML"),
    ],
)
def test_task_write_leaves_rig_unchanged_when_steps_are_invalid(tmp_path, capsys, changes, message):
    task = copy_two_pegs_example(tmp_path, changes)
    before = (tmp_path / "rig.toml").read_bytes()
    assert run_task_write(task) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "rig.toml").read_bytes() == before
