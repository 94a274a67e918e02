"""Type validation of parsed TOML and JSON with msgspec, with errors that name the key and value."""

import re
from typing import Annotated, Any

import msgspec

# JSON can encode a lone surrogate, which no UTF-8 file or terminal can represent.
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\ud800-\udfff]*\Z")]

MAX_QUOTED_CHARACTERS = 80
_TYPE_DESCRIPTIONS = {
    "bool": "true or false",
    "int": "an integer",
    "float": "a number",
    "str": "a UTF-8 string",
    "array": "a list",
    "object": "a table",
}


def convert_value(value: object, value_type: Any, key: str = "") -> Any:
    """Return `value` converted to `value_type`, any type that `msgspec.convert` supports.

    An integer is accepted as a float, but a boolean or a string is not. A `TypedDict` drops
    unknown keys.

    Args:
        key: Key path of `value` in its file, which prefixes the path in an error.

    Raises:
        ValueError: The message gives the key path, with list indices from 1, the expected type
            and the value received.
    """
    try:
        try:
            return msgspec.convert(value, value_type)
        except UnicodeEncodeError:  # msgspec encodes every key, even an unknown one that it drops.
            return msgspec.convert(_escape_keys(value), value_type)
    except msgspec.ValidationError as error:
        raise ValueError(_format_error(str(error), value, key)) from error
    except (UnicodeEncodeError, RecursionError) as error:
        raise ValueError(f"{key or 'a value'} contains a lone surrogate") from error


def quote_value(value: object) -> str:
    """Return `repr(value)`, truncated to `MAX_QUOTED_CHARACTERS` and an ellipsis if longer."""
    text = repr(value)
    return text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:MAX_QUOTED_CHARACTERS]}..."


def _escape_keys(value: object) -> object:
    """Return a copy of nested lists and dicts with the lone surrogates in their keys escaped."""
    if isinstance(value, dict):
        return {
            key.encode(errors="backslashreplace").decode(): _escape_keys(item)
            for key, item in value.items()
        }
    return list(map(_escape_keys, value)) if isinstance(value, list) else value


def _format_error(msgspec_message: str, value: Any, key: str) -> str:
    """Rewrite a msgspec message about `value` with the offending item and its key path."""
    # The message may quote the user's text, so only a path at its very end counts.
    problem, path = re.findall(r"(?s)\A(.*?)(?: - at `\$([^`]*)`)?\Z", msgspec_message)[0]
    path, in_mapping, _ = path.partition("[...]")  # msgspec does not report a mapping's key.
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        value = value[name or int(index)]
        key += f".{name}" if name else f"[{int(index) + 1}]"
    if missing := re.match(r"Object missing required field `(\w+)`", problem):
        return f"{key}.{missing[1]} is missing".lstrip(".")
    key = f"each value of {key.lstrip('.')}" if in_mapping else key.lstrip(".") or "the value"
    if expected := re.match(r"Expected `(\w+)", problem):
        return f"{key} must be {_TYPE_DESCRIPTIONS[expected[1]]}, got {quote_value(value)}"
    return f"{key} cannot be {quote_value(value)}"
