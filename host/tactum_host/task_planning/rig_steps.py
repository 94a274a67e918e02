"""Insertion of planned steps into a rig file's text, and their validation against that rig."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tactum.behaviors.step import build_step_executors
from tactum.config.rig import load_rig
from tactum.config.toml_loader import MAX_FILE_BYTES
from tactum.errors import UserError
from tactum.recognition.library import Library
from tactum_host.rig_editor import compute_edited_text
from tactum_host.task_planning.step_compiler import StepTable
from tactum_host.task_planning.step_toml import format_steps, replace_steps


def build_rig_text(path: Path, steps: Sequence[StepTable]) -> str:
    """Return the text of the rig file at `path` with its steps replaced by `steps`.

    The steps are validated against the rig's axes, library and skills. The file is not written.

    Raises:
        UserError: The rig rejects a step, the steps exceed the file size limit, or the file's
            layout cannot be preserved.
    """
    if len(steps_toml := format_steps(steps)) > MAX_FILE_BYTES:
        raise UserError(
            f"{path}: {len(steps):,} steps exceed the rig file's size limit of 1 MiB.",
            hint="Split the goal.",
        )

    def set_steps(table: dict[str, Any]) -> None:
        """Set the "steps" key of the parsed rig `table`, or delete it if `steps` is empty."""
        table["steps"] = list(steps)
        if not steps:
            del table["steps"]

    hint = "Remove its steps, and try again."
    text = compute_edited_text(
        path, set_steps, lambda old_text: replace_steps(old_text, steps_toml), hint
    )
    try:
        rig = load_rig(path, text)
        library = Library.load(rig.resolve_path(rig.library)) if rig.library else None
        list(build_step_executors(rig, library))
    except UserError as error:

        def format_step_name(match: re.Match[str]) -> str:
            """Return the number and name of the planned step that `match` refers to."""
            return f"planned step {match[1]} ({steps[int(match[1]) - 1]['name']})"

        message = re.sub(r"(?<=: )steps\[(\d+)\]", format_step_name, error.message, count=1)
        raise UserError(message, hint=error.hint) from error
    return text
