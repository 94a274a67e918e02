"""Exceptions that reach a user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TactumError(Exception):
    """An error whose description and corrective action are separate attributes.

    `str(error)` joins the two with a space.

    Attributes:
        message: The parameter or file at fault, the value received and the valid range.
        hint: The action that corrects the error, or "" if there is none.
    """

    def __init__(self, message: object = "", hint: str = "") -> None:
        """Store `message`, converted to a string, and the corrective action `hint`."""
        super().__init__(message)
        self.message = str(message)
        self.hint = hint

    def __str__(self) -> str:
        """Return `message`, followed by a space and `hint` if there is one."""
        return f"{self.message} {self.hint}" if self.hint else self.message


class UserError(TactumError, ValueError):
    """Invalid input or an invalid request, which the user can correct."""


class RigError(TactumError, RuntimeError):
    """A failure of the rig, such as a broken link or a latched fault."""


Failure = UserError | RigError


def add_context(error_context: object, error: TactumError) -> UserError:
    """Return a `UserError` with the hint of `error` and its message after "`error_context`: "."""
    return UserError(f"{error_context}: {error.message}", hint=error.hint)


def suggest_name(name: str, valid: Iterable[str]) -> str:
    """Return a hint with the entry of `valid` nearest to `name`, or all entries if none is near."""
    choices = list(valid)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
