"""Random mutation of bytes, and of the structure and values of JSON and TOML documents.

No string in this module names a host or a device.
"""

import json
import math
from copy import deepcopy


class RawLiteral(str):
    """Text that is inserted into a document verbatim, so it can be invalid or oversized."""


class KeyValuePairs(list):
    """A table as a list of (key, value) pairs, so it can repeat a key."""


NUMBERS = (
    *(0, 1, -1, 2, 255, 65_536, 2**31, -(2**31), 2**53 + 1, 2**63, 10**30, 10**400),
    *(-0.0, 0.5, 1e-3, 1e-9, 1e-30, 1e-200, 5e-324, 1e6, 1e12, 1e29, 1e150, 1e299, 1.7e308),
    *(-1e12, -1e299, math.nan, math.inf, -math.inf),
)
TEXTS = (
    *("", " ", "x", "X", "fx", "t", "label", "unknown", "1.5", "false", "nan", "mm", "deg", "N"),
    *("a\nb", "a\0b", "\ud800", "é²", "=1+1", "$\\x$", "{0}", "%s", ".", "~no such user", "<b>"),
    *("x" * 300, "x" * 50_000, "km*" * 5, "mm^4*" * 60 + "m", "h^4*" * 60 + "s"),
)
STRUCTURES = (True, False, None, [], {}, [[]], [None], [1, "a"], {"": {}}, [0.5] * 5000)
RAW_LITERALS = (
    RawLiteral("[" * 400 + "]" * 400),
    RawLiteral("[" * 5000),
    RawLiteral("9" * 5000),
    RawLiteral("0x" + "f" * 5000),
)
BYTE_FRAGMENTS = (
    *(bytes([byte]) for byte in b"\0\xff\r\n\t \"',;.-_#[]{}<>=\\e0"),
    *(b"\xef\xbb\xbf", b"nan", b"1e999", b"9" * 30, b"\xff" * 8, b"\0" * 8, b"\xed\xa0\x80"),
)


def mutate_bytes(rng, data):
    """Return `data` after 1 to 6 random edits, such as bit flips, deletions and insertions."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 6))):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice((1, 2, 8, 60))
        match rng.randrange(7):
            case 0 if start < len(data):
                data[start] ^= 1 << rng.randrange(8)
            case 1:
                del data[start:end]
            case 2:
                del data[start:]
            case 3:
                data[start:start] = data[start:end][:60] * rng.choice((1, 3, 2000))
            case 4:
                data[start:end] = rng.randbytes(end - start)
            case 5:
                fragment = rng.choice(BYTE_FRAGMENTS)
                data[start : start + len(fragment)] = fragment
            case _:
                data[start:start] = rng.choice(BYTE_FRAGMENTS)
    return bytes(data)


def _iterate_slots(node):
    """Yield (container, key) recursively, visiting only a list's first, middle and last items."""
    if type(node) in (dict, list):
        for key in node if type(node) is dict else sorted({0, len(node) // 2, len(node) - 1}):
            if node:
                yield node, key
                yield from _iterate_slots(node[key])


def _scale_numbers(node, factor):
    if type(node) is list:
        return [_scale_numbers(item, factor) for item in node]
    return node * factor if type(node) in (int, float) and abs(node) < 1e308 else node


def _generate_similar_value(rng, value, document):
    """Return a random replacement of the same type as `value`, so that it passes type checks."""
    if type(value) is bool:
        return not value
    if type(value) is str:
        strings = [node[key] for node, key in _iterate_slots(document) if type(node[key]) is str]
        return rng.choice(rng.choice((TEXTS, strings or TEXTS)))
    if type(value) in (int, float) and rng.random() < 0.6:
        return rng.choice(NUMBERS)
    power = rng.choice((-300, -150, -30, -12, -6, -3, -1, 0, 1, 3, 6, 12, 25, 150, 300))
    return _scale_numbers(value, rng.choice((1, 1, 1, -1)) * 10.0**power)


def mutate_tree(rng, document, find_optional_keys=lambda table: ()):
    """Return a copy of `document` with one to three random changes to its values or structure.

    `find_optional_keys(table)` yields (key, default) for the valid keys that `table` lacks.
    """
    root = [deepcopy(document)]
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        slots = list(_iterate_slots(root))
        node, key = rng.choice(slots)
        value, choice = node[key], rng.randrange(14)
        if choice < 3 and type(node) is dict and (optional_keys := list(find_optional_keys(node))):
            name, default = rng.choice(optional_keys)
            node[name] = (
                _generate_similar_value(rng, default, root) if choice else deepcopy(default)
            )
        elif choice < 8:
            node[key] = _generate_similar_value(rng, value, root)
        elif choice == 8:
            node[key] = deepcopy(
                rng.choice(rng.choice((NUMBERS, TEXTS, STRUCTURES, STRUCTURES, RAW_LITERALS)))
            )
        elif choice == 9 and node is not root:
            del node[key]
        elif choice == 10 and type(node) is dict:
            node[rng.choice(TEXTS)] = node.pop(key) if rng.random() < 0.5 else deepcopy(value)
        elif choice == 10 and node is not root:
            node += [deepcopy(value)] * rng.choice((1, 40))
        elif choice == 11 and type(value) is dict and value:
            name = rng.choice(list(value))
            node[key] = KeyValuePairs(
                [*value.items(), (name, _generate_similar_value(rng, value[name], root))]
            )
        elif choice == 12:
            node[key] = rng.choice(([value], {"x": value}, str(value)[:20]))
        else:
            other, other_key = rng.choice(slots)
            node[key] = deepcopy(other[other_key])
    return root[0]


def _get_pairs(node):
    return node.items() if type(node) is dict else node


def format_json(node):
    if type(node) in (dict, KeyValuePairs):
        return (
            "{" + ", ".join(f"{json.dumps(k)}: {format_json(v)}" for k, v in _get_pairs(node)) + "}"
        )
    if type(node) is list:
        return "[" + ", ".join(map(format_json, node)) + "]"
    return node if type(node) is RawLiteral else json.dumps(node)


def _format_toml_value(node):
    if type(node) in (dict, KeyValuePairs):
        return (
            "{"
            + ", ".join(f"{json.dumps(k)} = {_format_toml_value(v)}" for k, v in _get_pairs(node))
            + "}"
        )
    if type(node) is list:
        return "[" + ", ".join(map(_format_toml_value, node)) + "]"
    if node is None:
        return "1979-05-27T07:32:00Z"  # TOML has no null, and JSON no dates
    return repr(node) if type(node) is float else format_json(node)


def format_toml(node):
    pairs = _get_pairs(node) if type(node) in (dict, KeyValuePairs) else [("x", node)]
    return "".join(f"{json.dumps(key)} = {_format_toml_value(value)}\n" for key, value in pairs)


def serialize_mutated(rng, document, serialize, find_optional_keys=lambda table: ()):
    """Serialize `document` to bytes, with tree or byte mutations unless `rng` is None."""
    if rng is None:
        return serialize(document).encode()
    if rng.random() < 0.12:
        return mutate_bytes(rng, serialize(document).encode())
    return serialize(mutate_tree(rng, document, find_optional_keys)).encode()
