"""Reading and parsing of TOML files, with limits that bound parse time and message length."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

from tactum.errors import UserError
from tactum.system.files import read_limited_bytes

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_TEXT_CHARACTERS = 1000
# tomllib's memory use is quadratic in the number of parts of a dotted key.
_DEEP_KEY = re.compile(
    r"""(?:^|[\[{,])[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+)"""
    f"{{{MAX_DEPTH}}}",
    re.MULTILINE,
)
_TOO_DEEP_MESSAGE = f"the file nests more than {MAX_DEPTH} deep."
_TOO_DEEP_HINT = "Check that this is the right file."


def read_toml_text(path: Path) -> str:
    """Return the text of a TOML file, as `open_toml_text` decodes it."""
    return open_toml_text(path).read()


def open_toml_text(path: Path) -> io.StringIO:
    """Return a UTF-8 file's text as a stream with universal newlines and no byte-order mark.

    Raises:
        UserError: The file is unreadable, over `MAX_FILE_BYTES` or not UTF-8. The message omits
            the path, which the caller adds.
    """
    try:
        return io.StringIO(
            read_limited_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig"), newline=None
        )
    except OSError as error:
        raise UserError(
            f"cannot read the file ({error.strerror}).", hint="Check the path."
        ) from error
    except UnicodeDecodeError as error:
        raise UserError("the file is not UTF-8 text.", hint="Save it as UTF-8.") from error


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML `text` and return its root table.

    Raises:
        UserError: The text is invalid, or exceeds a limit on nesting, string length or integer
            size. The message omits the path, which the caller adds.
    """
    if _DEEP_KEY.search(text):
        raise UserError(_TOO_DEEP_MESSAGE, hint=_TOO_DEEP_HINT)
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"the file is not valid TOML: {str(error)[-300:]}.", hint="Correct that line."
        ) from error
    except ValueError as error:
        raise UserError("an integer has thousands of digits.", hint="Shorten it.") from error
    _check_sizes(table, "", 0)
    return table


def _check_sizes(value: object, key: str, depth: int) -> None:
    """Raise a `UserError` if the parsed TOML `value` or a descendant is too deep or too large.

    The limits are `MAX_DEPTH` levels, `MAX_TEXT_CHARACTERS` per string with no NUL, and 64 bits per
    integer. `key` is the key path of `value`, and `depth` its nesting level.
    """
    if depth > MAX_DEPTH:
        raise UserError(_TOO_DEEP_MESSAGE, hint=_TOO_DEEP_HINT)
    if isinstance(value, dict):
        for name, item in value.items():
            _check_sizes(name, f"a key of {key or 'the file'}", depth)
            _check_sizes(item, f"{key}.{name}" if key else name, depth + 1)
    elif isinstance(value, list):
        for number, item in enumerate(value, start=1):
            _check_sizes(item, f"{key}[{number}]", depth + 1)
    elif isinstance(value, str) and (len(value) > MAX_TEXT_CHARACTERS or "\0" in value):
        raise UserError(
            f"{key} is not plain text of at most {MAX_TEXT_CHARACTERS:,} characters.",
            hint="Shorten it, and remove any NUL character.",
        )
    elif isinstance(value, int) and value.bit_length() > 64:
        raise UserError(f"{key} is too large an integer.", hint="Keep it within 64 bits.")
