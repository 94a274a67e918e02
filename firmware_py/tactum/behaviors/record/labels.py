"""Selection of the current label with the keyboard or the teach button."""

import os
import re
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tactum.errors import UserError

LABEL_KEYS = "123456789"
NO_LABEL_KEYS = "0 "
QUIT_KEYS = "qQ"
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O?.)")  # sent by keys like Delete or F2


@contextmanager
def open_keyboard() -> Iterator[Callable[[], str]]:
    """Yield a non-blocking function that returns the keys pressed since its last call.

    If stdin is a terminal, it is in cbreak mode until exit.
    """
    descriptor = sys.stdin.fileno()

    def read_keys() -> str:
        """Return up to 1024 pending characters of stdin, or "" if there are none or on error."""
        with suppress(OSError):
            if select.select([descriptor], [], [], 0)[0]:
                return os.read(descriptor, 1024).decode("latin-1")
        return ""

    if not os.isatty(descriptor):
        yield read_keys
        return
    saved_attributes = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor)
    try:
        yield read_keys
    finally:
        with suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(descriptor, termios.TCSANOW, saved_attributes)


class LabelSelector:
    """Tracks the current label. Keys 1 to 9 select a label, and 0 or space selects none.

    The teach button cycles through the labels and then none.
    """

    def __init__(self, names: Sequence[str]) -> None:
        """Assign the label `names` to the number keys in order, with no label selected.

        Raises `UserError` if there are more than 9 names.
        """
        if len(names) > len(LABEL_KEYS):
            raise UserError(
                f"there must be at most {len(LABEL_KEYS)} labels, one per number key, got "
                f"{len(names)}."
            )
        self.names, self._index = list(names), 0
        self.is_quit_requested = False

    @property
    def label(self) -> str:
        """The current label, or "" for none."""
        return ["", *self.names][self._index]

    def handle_input(self, keys: str, is_button_pressed: bool) -> None:
        """Apply the typed `keys`, ignoring escape sequences, and then any teach button press."""
        for key in _ESCAPE_SEQUENCE.sub("", keys):
            if key in LABEL_KEYS[: len(self.names)]:
                self._index = int(key)
            elif key in NO_LABEL_KEYS:
                self._index = 0
            self.is_quit_requested |= key in QUIT_KEYS
        if is_button_pressed:
            self._index = (self._index + 1) % (len(self.names) + 1)
