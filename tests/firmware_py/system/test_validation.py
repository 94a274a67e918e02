"""The msgspec adapter's conversions and error messages."""

import re
from typing import Literal, TypedDict

import pytest

from tactum.system.validation import Text, convert_value


class Entry(TypedDict):
    name: Text
    rows: list[list[float]]
    periods: dict[str, float]


VALID_ENTRY = {"name": "é", "rows": [[1, 2.5]], "periods": {}}


@pytest.mark.parametrize("unknown_key", ["other", "\ud800"], ids=ascii)
def test_convert_value_converts_integers_and_drops_unknown_keys(unknown_key):
    entry = convert_value(VALID_ENTRY | {unknown_key: 1}, Entry)
    assert entry == VALID_ENTRY
    assert type(entry["rows"][0][0]) is float


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"name": "a"}, "entry.rows is missing"),
        (VALID_ENTRY | {"rows": [[0], [0, True]]}, "entry.rows[2][2] must be a number, got True"),
        (VALID_ENTRY | {"name": "\ud800"}, r"entry.name must be a UTF-8 string, got '\ud800'"),
        (VALID_ENTRY | {"rows": [["\ud800"]]}, "entry contains a lone surrogate"),
        (VALID_ENTRY | {"periods": {"x": "1"}}, "each value of entry.periods must be a number"),
        ([], "entry must be a table, got []"),
    ],
)
def test_convert_value_names_key_path_and_value(value, expected):
    with pytest.raises(ValueError, match=re.escape(expected)):
        convert_value(value, Entry, "entry")


@pytest.mark.parametrize("text", ["x - at `$.a", "x - at `$[99]`", "x - at `$.a`\n"])
def test_convert_value_ignores_key_path_inside_value(text):
    with pytest.raises(ValueError, match=re.escape(f"command cannot be {text!r}")):
        convert_value(text, Literal["arm"], "command")
    with pytest.raises(ValueError, match=re.escape(f"commands[1] cannot be {text!r}")):
        convert_value([text], list[Literal["arm"]], "commands")
