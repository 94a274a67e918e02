"""The manual is consistent with the code."""

import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import pytest

from tactum.config.rig import RigConfig
from tactum.plugins import list_plugin_names
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_protocol_page_matches_generator():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/protocol_page"], text=True)
    assert (ROOT / "docs/protocol.md").read_text() == generated


def collect_keys(annotation):
    """Return the file keys of every dataclass that is reachable from the type `annotation`."""
    if not is_dataclass(annotation):
        return set().union(*map(collect_keys, get_args(annotation)))
    hints = get_type_hints(annotation)
    names = {field.name for field in fields(annotation) if field.metadata.get("key", True)}
    return names.union(*(collect_keys(hints[name]) for name in names))


def test_manual_documents_every_rig_key():
    text = "".join(page.read_text() for page in PAGES if page.stem in ("rig", "tasks", "balancing"))
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", prose))))
    assert len(collect_keys(RigConfig)) > 80
    assert collect_keys(RigConfig) <= words


def test_manual_documents_every_command():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in list_plugin_names("commands") if f"tactum {name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_architecture_page_names_existing_files():
    paths = re.findall(r"`(tactum\w*/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 10
    assert [name for name in paths if not list(ROOT.glob(f"*/{name}"))] == []
