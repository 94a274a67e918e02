"""Assignment of the core's signals to a board's pins."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tactum.wire.boards import NO_WIRING, Board, CoreSpec

SWITCH, SWITCH_CHAIN = "switch", "switch_chain"
COMMON_SIGNALS = ("sck", "cs_n", "mosi", "miso", "stop_loop", "enable", "enable_n")
AXIS_SIGNALS = ("motor_a", "motor_b", "encoder_a", "encoder_b")


class Wire(NamedTuple):
    """One external signal of the core. `port` is its axis's port, or None for a common signal."""

    signal: str
    port: int | None = None

    def __str__(self) -> str:
        """Return the signal name, with the suffix `_<port>` if the signal belongs to an axis."""
        return self.signal if self.port is None else f"{self.signal}_{self.port}"


@dataclass(frozen=True)
class Pinout:
    """A board, and the name of the pin that carries each signal."""

    board: Board
    pins: Mapping[Wire, str]

    @property
    def checksum(self) -> int:
        """A CRC-32 of the board's name and the pin assignment, in any order. Never `NO_WIRING`."""
        lines = [self.board.name, *sorted(f"{wire}={pin}" for wire, pin in self.pins.items())]
        return zlib.crc32("\n".join(lines).encode()) or NO_WIRING + 1

    @property
    def spec(self) -> CoreSpec:
        """The FPGA build parameters for these pins: axes up to the highest port, and at
        least one.
        """
        axis_count = 1 + max(wire.port or 0 for wire in self.pins)
        return replace(self.board.core, axes=axis_count, wiring_checksum=self.checksum)


def assign_pins(
    board: Board, ports: Iterable[int], overrides: Mapping[Wire, str] | None = None
) -> Pinout:
    """Return the board's default pinout for `ports`, with the pins in `overrides` replacing it.

    The result is not checked for two signals on one pin.

    A port's motor and encoder pins do not depend on the other ports. Per-axis switches take the
    free pins from the end of the board's list, and the switch chain's pin last; if there are too
    few, or `overrides` names the chain, the remaining ports share the chain. So a core built for
    the other switch wiring reads the switches as open.
    """
    ports, overrides = sorted(ports), overrides or {}
    chain = Wire(SWITCH_CHAIN)
    order = [*map(Wire, COMMON_SIGNALS), chain]
    order += [Wire(signal, port) for port in range(board.core.axes) for signal in AXIS_SIGNALS]
    default_pins = dict(zip(order, list(board.pins)[: len(order)], strict=True))
    pins = {wire: pin for wire, pin in default_pins.items() if wire.port in (None, *ports)}
    del pins[chain]
    pins |= overrides

    switches = [Wire(SWITCH, port) for port in ports if Wire(SWITCH, port) not in pins]
    free_pins = [pin for pin in reversed(list(board.pins)) if pin not in pins.values()]
    if chain not in pins and len(switches) <= len(free_pins):
        pins |= zip(switches, free_pins, strict=False)
    else:
        pins.setdefault(chain, default_pins[chain])
    return Pinout(board, pins)


def build_default_pinout(board: Board) -> Pinout:
    """Return the pinout of a bitstream built with no rig file: every port, on its default pins."""
    return assign_pins(board, range(board.core.axes))
