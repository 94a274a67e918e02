"""Selection of a back end by name."""

from collections.abc import Iterator
from contextlib import contextmanager

from tactum.backend_names import CPU_BACKEND
from tactum.config.rig import RigConfig
from tactum.errors import UserError, suggest_name
from tactum.link.driver import CoreDriver
from tactum.plugins import list_plugin_names, load_plugin


def check_backend(backend: str) -> None:
    """Raise `UserError` unless `backend` is "cpu" or the name of an installed back end."""
    if backend not in (backends := [CPU_BACKEND, *list_plugin_names("backends")]):
        raise UserError(f"there is no back end {backend!r}.", hint=suggest_name(backend, backends))


@contextmanager
def open_core(backend: str, rig: RigConfig | None = None) -> Iterator[CoreDriver]:
    """Open the port of `backend`, yield a driver connected to its core, and close the port on exit.

    With no `rig`, use the default board and link settings, and no motors.
    """
    with load_plugin("backends", backend)(rig or RigConfig()) as port:
        yield CoreDriver(port)
