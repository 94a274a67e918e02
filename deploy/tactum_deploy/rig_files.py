"""Collect a rig file and the files that it references under one directory."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from tactum.config.rig import RigConfig
from tactum.errors import UserError

_PATH_KEYS = ("library", "file", "labels", "skill")


def collect_rig_files(rig: RigConfig) -> dict[str, bytes]:
    """Return the contents of the rig file and of each file it references, by relative path.

    A file outside the rig's directory gets a path under `outside/`, and its key is rewritten in the
    returned rig file. Raises `UserError` if a file is unreadable or has an unsupported name.
    """
    document = tomlkit.parse(rig.path.read_text(encoding="utf-8-sig"))
    contents: dict[str, bytes] = {}
    relocated_paths: dict[Path, str] = {}
    for table, key in list(_find_strings(document)):
        name = str(table[key])
        # A sensor plug-in may reference a file under any key.
        if key not in _PATH_KEYS and not _is_file_reference(rig, name):
            continue
        source = rig.resolve_path(name)
        if ".." in Path(name).parts or source != rig.path.parent / name or Path(name).is_absolute():
            relocated_path = f"outside/{len(relocated_paths) + 1}/{source.name}"
            table[key] = name = relocated_paths.setdefault(source.resolve(), relocated_path)
        try:
            contents[str(PurePosixPath(name))] = source.read_bytes()
        except OSError as error:
            raise UserError(
                f"{rig.path}: {key} names {source}, which cannot be read ({error.strerror}).",
                hint="Name an existing, readable file.",
            ) from error
    contents[rig.path.name] = tomlkit.dumps(document).encode()
    if invalid_names := [name for name in contents if not name.isprintable() or "\\" in name]:
        raise UserError(
            f"{invalid_names[0]!r}: a name in the checksum list must be printable, with no "
            "backslash.",
            hint="Rename the file.",
        )
    return contents


def _is_file_reference(rig: RigConfig, text: str) -> bool:
    """Return whether `text` has a file suffix and names an existing file relative to the rig."""
    try:
        return bool(Path(text).suffix) and rig.resolve_path(text).is_file()
    except (OSError, RuntimeError, ValueError):
        return False


def _find_strings(container: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (table or list, key or index) for each string in `container`, at any depth."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, str):
            yield container, key
        elif isinstance(value, dict | list):
            yield from _find_strings(value)
