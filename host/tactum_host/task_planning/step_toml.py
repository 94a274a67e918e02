"""Formatting of steps as TOML, and replacement of the steps in a rig file's text."""

from collections.abc import Sequence
from typing import Any

import tomlkit

from tactum_host.rig_editor import find_comments
from tactum_host.task_planning.step_compiler import StepTable


def format_steps(steps: Sequence[StepTable]) -> str:
    """Return `steps` as TOML `[[steps]]` tables, with nested dictionaries as inline tables."""
    line_cache: dict[str, str] = {}  # most lines repeat, and tomlkit is slow

    def format_line(key: str, value: Any) -> str:
        """Return the cached TOML line `key = value`, with a dictionary as an inline table."""
        if (cache_key := repr((key, value))) not in line_cache:
            if isinstance(value, dict):
                pairs = ", ".join(format_line(*pair).strip() for pair in value.items())
                line_cache[cache_key] = f"{key} = {{ {pairs} }}\n"
            else:
                line_cache[cache_key] = (
                    f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}\n"
                )
        return line_cache[cache_key]

    return "\n".join(
        "[[steps]]\n" + "".join(format_line(*item) for item in step.items()) for step in steps
    )


def replace_steps(text: str, steps_toml: str) -> str:
    """Return the TOML `text` with its steps removed and `steps_toml` appended.

    Comments within the removed steps stay where those steps were.
    """
    sections = []
    for key, item in tomlkit.parse(text).body:
        item_document = tomlkit.document()
        item_document.append(key, item)
        section = item_document.as_string()
        if key is not None and key.key == "steps":
            section = "".join(f"{comment}\n" for comment in find_comments(section))
        sections.append(section)
    remaining_text = "".join(sections).rstrip("\n")
    separator = "\n" if remaining_text.rpartition("\n")[2].startswith("#") else "\n\n"
    return remaining_text + (separator + steps_toml if steps_toml else "\n")
