"""Parsing and conversion of the physical units that sensors and recordings declare."""

import math
import re
import unicodedata

from tactum.errors import UserError

# Exponents of length, time, force and angle. Angle is a dimension, so rad/s is not a frequency.
_Dimension = tuple[int, ...]
GRAVITY_M_S2 = 9.80665
_POUND_FORCE_N = 4.4482216152605

# Case is ignored, so there is no mega prefix, "nm" is a newton meter and "g" is standard gravity.
_SI_SCALES: dict[_Dimension, dict[str, float]] = {
    (1, 0, 0, 0): {
        "m meter metre meters metres": 1.0,
        "cm": 1e-2,
        "mm": 1e-3,
        "um μm": 1e-6,
        "in inch": 0.0254,
        "ft": 0.3048,
    },
    (0, 1, 0, 0): {
        "s sec secs second seconds": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us μs usec micros microseconds": 1e-6,
        "ns nsec nsecs nanos nanosec nanoseconds": 1e-9,
        "min": 60.0,
        "h": 3600.0,
        "day days": 86400.0,
    },
    (0, 0, 1, 0): {
        "n newton newtons": 1.0,
        "mn": 1e-3,
        "kn": 1e3,
        "kgf": GRAVITY_M_S2,
        "gf": GRAVITY_M_S2 / 1000,
        "lbf": _POUND_FORCE_N,
        "ozf": _POUND_FORCE_N / 16,
    },
    (0, 0, 0, 1): {
        "rad radian radians": 1.0,
        "mrad": 1e-3,
        "deg degree degrees °": math.pi / 180,
        "rev turn turns": math.tau,
    },
    (1, 0, 1, 0): {"nm": 1.0, "ncm": 1e-2, "nmm mnm": 1e-3, "knm": 1e3},
    (1, -2, 0, 0): {"g": GRAVITY_M_S2, "mg": GRAVITY_M_S2 / 1000},
    (0, -1, 0, 1): {"rpm": math.tau / 60, "dps": math.pi / 180},
}
_UNITS = {
    name: (size, dimension)
    for dimension, sizes in _SI_SCALES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_TERM = re.compile(r"([/*·⋅.\- ]?)([a-zμ°]+)(?:\^?(-?[1-4]))?")


def _parse_unit(unit: str) -> tuple[float, _Dimension] | None:
    """Return the value of one `unit` in SI units and its dimension, or None if it is unknown."""
    # NFKC turns superscripts into digits.
    text = unicodedata.normalize("NFKC", unit).casefold().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"\s*([/*·⋅])\s*", r"\1", text.strip().replace("**", "^"))
    scale, dimension, position = 1.0, [0, 0, 0, 0], 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None or term[2] not in _UNITS:
            return None
        power = int(term[3] or 1) * (-1 if term[1] == "/" else 1)
        term_scale, term_dimension = _UNITS[term[2]]
        scale *= term_scale**power
        dimension = [a + power * b for a, b in zip(dimension, term_dimension, strict=True)]
        position = term.end()
    return (scale, tuple(dimension)) if 1e-100 < scale < 1e100 else None


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` parses as a product or quotient of known units."""
    return _parse_unit(unit) is not None


def is_convertible(source: str, target: str) -> bool:
    """Return whether both units are known and have the same dimension."""
    parsed_source, parsed_target = _parse_unit(source), _parse_unit(target)
    return (
        parsed_source is not None
        and parsed_target is not None
        and parsed_source[1] == parsed_target[1]
    )


def is_si_unit(unit: str) -> bool:
    """Return whether `unit` is known and has a scale of 1 in meters, seconds, newtons, radians."""
    parsed = _parse_unit(unit)
    return parsed is not None and math.isclose(parsed[0], 1)


def conversion_factor(source: str | None, target: str | None, error_context: str = "") -> float:
    """Return the factor that converts a value from the unit `source` to the unit `target`.

    The factor is 1 if the units are identical, even if unknown, or if either is None (unspecified).

    Raises:
        UserError: A unit is unknown or the dimensions differ. `error_context` prefixes the message.
    """
    if source is None or target is None or source == target:
        return 1.0
    parsed_source, parsed_target = _parse_unit(source), _parse_unit(target)
    prefix = f"{error_context}: " if error_context else ""
    message = f"{prefix}cannot convert {source!r:.80} to {target!r:.80}"
    if parsed_source is None or parsed_target is None:
        unknown_unit = source if parsed_source is None else target
        raise UserError(
            f"{message}, as {unknown_unit!r:.80} is not a known unit.",
            hint="Use the same unit on both sides, or one like mm, deg/s, N, N*m or m/s^2.",
        )
    if parsed_source[1] != parsed_target[1]:
        raise UserError(
            f"{message}, as they measure different things.", hint="Correct one of the units."
        )
    return parsed_source[0] / parsed_target[0]


def derive_rate_unit(unit: str | None) -> str | None:
    """Return `unit` per second, or None if `unit` is None."""
    return None if unit is None else f"{unit}/s"
