"""Editing of a rig file's text that preserves its comments, layout and line ends."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tactum.config.toml_loader import open_toml_text, parse_toml
from tactum.errors import UserError, add_context

_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*+"|'[^']*+'|(#[^\r\n]*)''',
    re.DOTALL,
)


def find_comments(toml_text: str) -> list[str]:
    """Return the comments in `toml_text` in order, each with its "#" and without its line end."""
    return [comment for comment in _STRING_OR_COMMENT.findall(toml_text) if comment]


def compute_edited_text(
    path: Path, update_table: Callable[[Any], None], edit_text: Callable[[str], str], hint: str
) -> str:
    """Return the edited and verified text of the TOML file `path`, without writing it.

    The result has CRLF line ends if the file does, and no byte-order mark.

    Args:
        update_table: Mutates the parsed table, and so defines the expected result.
        edit_text: Makes the same change to text with LF line ends. It is not called if
            `update_table` changes nothing.
        hint: The hint of the error for a failed verification.

    Raises:
        UserError: The file is invalid, or the edited text has other values or other comments than
            expected.
    """
    try:
        stream = open_toml_text(path)
        expected_table: dict[str, Any] = parse_toml(old_text := stream.read())
    except UserError as error:
        raise add_context(path, error) from error
    update_table(expected_table)
    new_text = old_text if tomllib.loads(old_text) == expected_table else edit_text(old_text)
    with suppress(tomllib.TOMLDecodeError):
        has_expected_values = tomllib.loads(new_text) == expected_table
        old_comments = Counter(find_comments(old_text))
        if has_expected_values and Counter(find_comments(new_text)) == old_comments:
            return new_text.replace("\n", "\r\n") if "\r\n" in (stream.newlines or ()) else new_text
    raise UserError(f"{path}: its layout cannot be kept.", hint=hint)
