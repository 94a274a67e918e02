"""The result type of the checks that `tactum doctor` runs."""

from typing import Literal, NamedTuple

from tactum.errors import RigError, TactumError

Verdict = Literal["ok", "warning", "failed", "skipped"]


class CheckResult(NamedTuple):
    """Outcome of one check. The field names are keys of `tactum doctor --json`.

    Attributes:
        check: The check's name.
        detail: What the check observed.
        remedy: The corrective action for a warning or a failure, otherwise "".
    """

    check: str
    verdict: Verdict
    detail: str
    remedy: str = ""

    @classmethod
    def from_error(
        cls, check: str, error: TactumError, verdict: Verdict = "failed"
    ) -> "CheckResult":
        """Return a result with the error's message as `detail` and its hint as `remedy`."""
        return cls(check, verdict, error.message.removesuffix("."), error.hint)


def parse_problem(text: str) -> RigError:
    """Return a `RigError` whose message is the first sentence of `text` and whose hint is the rest.

    This is for problems that are only available as strings: a sensor plug-in's `problem`, and
    the description of a fault.
    """
    message, separator, hint = text.partition(". ")
    return RigError(message + separator.rstrip(), hint=hint)
