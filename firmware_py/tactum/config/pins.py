"""The rig file's [pins] table, which overrides the board's default pin assignment."""

from collections.abc import Iterator, Mapping
from typing import Any

from tactum.errors import UserError, suggest_name
from tactum.wire.boards import find_board
from tactum.wire.pinout import (
    AXIS_SIGNALS,
    COMMON_SIGNALS,
    SWITCH,
    SWITCH_CHAIN,
    Pinout,
    Wire,
    assign_pins,
)


def resolve_pinout(
    board_name: str, axis_ports: Mapping[str, int], pins: Mapping[str, Any]
) -> Pinout:
    """Return the board's pinout for the given axes, with the [pins] table `pins` applied.

    Args:
        axis_ports: Axis name to the core port that the axis is wired to.

    Raises:
        UserError: `pins` has an unknown signal or pin, or two signals would share a pin.
    """
    board, wire_keys = find_board(board_name), build_wire_keys(axis_ports)
    wires = {key: wire for wire, key in wire_keys.items()}
    overrides = {}
    for key, pin in _flatten_table(pins):
        if key not in wires:
            raise UserError(
                f"pins.{key} is not a signal of this rig.", hint=suggest_name(key, wires)
            )
        if not isinstance(pin, str) or pin not in board.pins:
            raise UserError(
                f"pins.{key} is {pin!r}, which is not a free pin of the {board.name}.",
                hint=suggest_name(str(pin).upper(), board.pins),
            )
        overrides[wires[key]] = pin
    pinout = assign_pins(board, list(axis_ports.values()), overrides)
    _check_conflicts(pinout, overrides, wire_keys)
    return pinout


def build_wire_keys(axis_ports: Mapping[str, int]) -> dict[Wire, str]:
    """Map each possible signal of a rig to its key in the [pins] table, such as "x.motor_a".

    `axis_ports` maps each axis name to its port on the core.
    """
    keys = {Wire(signal): signal for signal in (*COMMON_SIGNALS, SWITCH_CHAIN)}
    for axis, port in axis_ports.items():
        keys |= {Wire(signal, port): f"{axis}.{signal}" for signal in (*AXIS_SIGNALS, SWITCH)}
    return keys


def _flatten_table(table: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield (dotted key, value) pairs, since TOML parses `x.motor_a = ...` as a nested table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{signal}", pin) for signal, pin in value.items())
        else:
            yield key, value


def _check_conflicts(
    pinout: Pinout, overrides: Mapping[Wire, str], wire_keys: Mapping[Wire, str]
) -> None:
    """Raise a `UserError` if a pin in `overrides` is also assigned to another wire."""
    for wire, pin in overrides.items():
        for other_wire, other_pin in pinout.pins.items():
            if other_wire != wire and other_pin == pin:
                suffix = "too" if other_wire in overrides else "by default"
                raise UserError(
                    f"pins.{wire_keys[wire]} is {pin}, which {wire_keys[other_wire]} has {suffix}.",
                    hint="Assign one of them another pin under [pins].",
                )
