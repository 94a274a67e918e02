"""Versioned JSON file formats, in which every float round-trips exactly."""

import json
import reprlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from tactum.errors import UserError, add_context
from tactum.system.files import read_limited_bytes
from tactum.system.validation import Text

Content = TypeVar("Content")
MAX_FILE_BYTES = 64 * 2**20
_MAX_PROBLEM_CHARACTERS = 400  # The description may quote the file.


class ChannelEntry(TypedDict):
    """Schema of a channel in a library or skill file. A null unit means that it has none."""

    name: Text
    unit: Text | None


@dataclass(frozen=True)
class DocumentFormat:
    """A JSON file format, identified by the "format" and "version" keys of each file.

    Attributes:
        name: What the file holds, such as "library". The "format" key is "tactum-" and this name.
        version: The only version that is read and written.
        command: The command that writes such files, for error hints.
    """

    name: str
    version: int
    command: str

    def format_document(self, entries: dict[str, Any]) -> str:
        """Return a JSON object of the "format" and "version" keys and `entries`, one key
        per line.
        """
        document = {"format": f"tactum-{self.name}", "version": self.version, **entries}
        # One line per key keeps the short entries readable above the long numeric arrays.
        lines = (f'"{key}": {json.dumps(document[key], ensure_ascii=False)}' for key in document)
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def read_document(self, path: Path, build: Callable[[Any], Content]) -> Content:
        """Parse the file at `path`, check its format and version, and return `build(document)`.

        `build` may raise `KeyError`, `TypeError`, `ValueError` or `OverflowError` for a missing or
        invalid entry.

        Raises:
            UserError: The file is unreadable, has another format or version, or is invalid.
        """
        document = self._parse_file(path)
        if type(version := document.get("version")) is not int or version != self.version:
            raise UserError(
                f"{path}: the {self.name} has format version {reprlib.repr(version)}, and this "
                f"Tactum reads version {self.version}.",
                hint=f"Upgrade Tactum, or {self.command} the {self.name} again.",
            )
        try:
            return build(document)
        except UserError as error:
            raise add_context(path, error) from error
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise UserError(
                f"{path}: the {self.name} is damaged ({problem[:_MAX_PROBLEM_CHARACTERS]}).",
                hint=f"Create it again with 'tactum {self.command}'.",
            ) from error

    def _parse_file(self, path: Path) -> dict[str, Any]:
        """Return the JSON object in `path`, or raise a `UserError` if it is not of this format."""
        name, hint = self.name, f"Name a file that 'tactum {self.command}' wrote."
        try:
            document = parse_json(read_limited_bytes(path, MAX_FILE_BYTES))
        except OSError as error:
            raise UserError(f"{path}: cannot read ({error.strerror}).", hint=hint) from error
        except UserError as error:
            raise add_context(path, error) from error
        except ValueError as error:
            raise UserError(
                f"{path}: this is not a {name}, or it is truncated.", hint=hint
            ) from error
        if not isinstance(document, dict) or document.get("format") != f"tactum-{name}":
            raise UserError(f"{path}: this is not a {name}.", hint=hint)
        return document


def parse_json(content: bytes | str) -> Any:
    """Parse JSON `content`, rejecting duplicate keys.

    Raises:
        UserError: An object has a duplicate key.
        ValueError: `content` is not JSON, or is nested too deeply.
    """
    try:
        return json.loads(content, object_pairs_hook=_build_unique_dict)
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict, or raise a `UserError` if a key is repeated."""
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"the key {reprlib.repr(key)} is given twice.", hint="Keep one.")
    return table
