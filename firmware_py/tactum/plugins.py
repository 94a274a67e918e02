"""Discovery of the entry points through which other packages extend the runtime."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from tactum.errors import UserError, suggest_name


@cache  # Discovery reads a metadata file of every installed package.
def _find_entry_points(group: str) -> EntryPoints:
    """Return the installed entry points in the group `tactum.<group>`."""
    return entry_points(group=f"tactum.{group}")


def list_plugin_names(group: str) -> list[str]:
    """Return the sorted names of the entry points in the group `tactum.<group>`."""
    return sorted(_find_entry_points(group).names)


def load_plugin(group: str, name: str) -> Any:
    """Import and return the entry point `name` of `tactum.<group>`, or raise a `UserError`."""
    if name not in (names := list_plugin_names(group)):
        raise UserError(f"{name!r} is not one of the {group}.", hint=suggest_name(name, names))
    return _find_entry_points(group)[name].load()
