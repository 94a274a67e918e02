"""Writing of tuned gains to a rig file, preserving its other content and comments."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tomlkit
from tomlkit.items import Table

from tactum.config.axes import ServoConfig
from tactum.config.rig import RigConfig, load_rig
from tactum.errors import UserError
from tactum.system.files import write_atomically
from tactum_host.rig_editor import compute_edited_text
from tactum_host.tuning.gains import TUNED_KEYS


def write_gains(rig: RigConfig, servos: Mapping[str, ServoConfig]) -> None:
    """Atomically write the `TUNED_KEYS` of `servos`, by axis name, to the file of `rig`.

    Raises:
        UserError: One of those axes changed in the file since `rig` was loaded, or the file's
            layout cannot be preserved.
    """
    path, saved_rig = rig.path, load_rig(rig.path)
    if any(saved_rig.axes.get(name) != rig.axes[name] for name in servos):
        raise UserError(
            f"{path}: a tuned axis was edited during tuning, so the gains were not written.",
            hint="Tune again.",
        )

    def set_gains(document: Any) -> None:
        """Set the `TUNED_KEYS` in each tuned axis's servo table of the parsed rig `document`."""
        for name, servo in servos.items():
            with _detach_trailing_comments(table := document["axes"][name]["servo"]):
                for key in TUNED_KEYS:
                    table[key] = getattr(servo, key)

    def edit_toml(text: str) -> str:
        """Return the rig file's `text` with the tuned gains set and its formatting preserved."""
        set_gains(document := tomlkit.parse(text))
        return tomlkit.dumps(document)

    write_atomically(
        path, compute_edited_text(path, set_gains, edit_toml, "Copy the gains into it by hand.")
    )


@contextmanager
def _detach_trailing_comments(table: object) -> Iterator[None]:
    """Remove the trailing comments and blank lines of a tomlkit `table` for a `with` block.

    Otherwise tomlkit would add new keys between the next table and the comment above that table.
    """
    body, trailing_items = table.value.body if isinstance(table, Table) else [], []
    while body and body[-1][0] is None:
        trailing_items.append(body.pop())
    yield
    body.extend(reversed(trailing_items))
