"""Conversion of TOML tables to dataclasses, with errors that name the offending key.

`tactum.system.validation` checks the type of each value with msgspec. Tables and lists are
traversed here, because msgspec ignores unknown keys of a dataclass and omits a mapping's keys from
errors.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tactum.errors import UserError, suggest_name
from tactum.system.validation import MAX_QUOTED_CHARACTERS, convert_value, quote_value

Table = TypeVar("Table")
# Within these magnitudes, no product or quotient of a few numbers overflows or underflows.
MAX_MAGNITUDE, MIN_POSITIVE = 1e30, 1e-30
_CORRECT_VALUE_HINT = "Correct the value."


@dataclass(frozen=True)
class Between:
    """Bounds of a numeric field, for use with `Annotated`. Both are inclusive by default.

    Attributes:
        excludes_low: Exclude `low`, and also positive values below `MIN_POSITIVE`.
    """

    low: float
    high: float = math.inf
    excludes_low: bool = False

    def check_value(self, value: float, key: str) -> None:
        """Raise a `UserError` that names `key` if `value` is out of bounds."""
        if not self.low <= value <= self.high or (self.excludes_low and value == self.low):
            low = f"above {self.low:g}" if self.excludes_low else f"at least {self.low:g}"
            high = f" and at most {self.high:g}" if self.high < math.inf else ""
            raise UserError(f"{key} must be {low}{high}, got {value:g}.", hint=_CORRECT_VALUE_HINT)
        if self.excludes_low and 0 < value < MIN_POSITIVE:
            raise UserError(
                f"{key} must be at least {MIN_POSITIVE:g}, got {value:g}.", hint=_CORRECT_VALUE_HINT
            )


Positive = Annotated[float, Between(0, excludes_low=True)]
NonNegative = Annotated[float, Between(0)]
Fraction = Annotated[float, Between(0, 1, excludes_low=True)]


def read_table(table_type: type[Table], table: object, key: str = "") -> Table:
    """Validate a parsed table and return it as an instance of the dataclass `table_type`.

    Each field is a key, unless its metadata has `"key": False`. `key` is the table's own key
    path, which prefixes the paths in errors.

    Raises:
        UserError: A key is unknown or missing, or a value has the wrong type or is out of bounds.
    """
    assert is_dataclass(table_type)
    if not isinstance(table, dict):
        raise _build_type_error(key, "a table", table, f"Put its keys under [{key}].")
    prefix = f"{key}." if key else ""
    types = get_type_hints(table_type, include_extras=True)
    keys = {field.name: field for field in fields(table_type) if field.metadata.get("key", True)}
    for name in table:
        if name not in keys:
            name = name[:MAX_QUOTED_CHARACTERS]
            raise UserError(f"{prefix}{name} is not a known key.", hint=suggest_name(name, keys))
    for name, field in keys.items():
        if name not in table and field.default is MISSING and field.default_factory is MISSING:
            raise UserError(f"{prefix}{name} is missing.", hint="Add it.")
    return table_type(
        **{name: _read_value(types[name], value, prefix + name) for name, value in table.items()}
    )


def _read_value(value_type: Any, value: Any, key: str) -> Any:
    """Validate `value` against a field's annotation, recursively, and return it converted."""
    origin, arguments = get_origin(value_type), get_args(value_type)
    if origin is Annotated:
        number = _read_value(arguments[0], value, key)
        arguments[1].check_value(number, key)
        return number
    if origin in (Union, UnionType):  # TOML has no null, so None is only a default.
        return _read_value(next(item for item in arguments if item is not NoneType), value, key)
    if origin is Mapping:
        if not isinstance(value, dict):
            raise _build_type_error(key, "a table of names and values", value)
        return {
            name: _read_value(arguments[1], item, f"{key}.{name}") for name, item in value.items()
        }
    if origin is tuple:
        return _read_list(arguments, value, key)
    if isinstance(value_type, type) and is_dataclass(value_type):
        return read_table(value_type, value, key)
    return _read_scalar(value_type, value, key)


def _read_list(item_types: tuple[Any, ...], value: Any, key: str) -> tuple[Any, ...]:
    """Convert a list to the homogeneous `tuple[*item_types]`. Errors count items from 1."""
    if item_types[-1] is Ellipsis:
        if not isinstance(value, list):
            raise _build_type_error(key, "a list", value, f"Put each table under [[{key}]].")
    elif not isinstance(value, list) or len(value) != len(item_types):
        raise _build_type_error(key, f"a list of {len(item_types)} numbers", value)
    return tuple(
        _read_value(item_types[0], item, f"{key}[{number}]")
        for number, item in enumerate(value, start=1)
    )


def _read_scalar(value_type: Any, value: Any, key: str) -> Any:
    """Convert `value` with msgspec. 3.0 is a valid int; a float is limited to `MAX_MAGNITUDE`."""
    if value_type is int and type(value) is float and value.is_integer() and abs(value) < 2**64:
        return int(value)
    if value_type is float and type(value) in (int, float) and not abs(value) <= MAX_MAGNITUDE:
        raise _build_type_error(key, "a finite number within 1e30 of 0", value)
    try:
        return convert_value(value, value_type, key)
    except ValueError as error:
        if get_origin(value_type) is Literal:
            hint = suggest_name(str(value)[:MAX_QUOTED_CHARACTERS], get_args(value_type))
            raise UserError(f"{key} cannot be {quote_value(value)}.", hint=hint) from error
        raise UserError(f"{error}.", hint=_CORRECT_VALUE_HINT) from error


def _build_type_error(
    key: str, expected: str, value: object, hint: str = _CORRECT_VALUE_HINT
) -> UserError:
    """Return a `UserError` that reads "`key` must be `expected`, got `value`", with `hint`."""
    return UserError(f"{key} must be {expected}, got {quote_value(value)}.", hint=hint)
