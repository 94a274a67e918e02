"""The supported boards: their pins, and the capacity and clock of their cores.

Each board is defined by a TOML file of the same name in `board_files`.
"""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tactum.errors import UserError, suggest_name

MAX_FEATURES = 32
MAX_STATES = 32
MAX_AXES = 8
MAX_SPI_HZ = 16_000_000  # every build must meet timing at this SCK frequency
NO_WIRING = 0  # the wiring checksum of a simulated core, which has no board pins
DEFAULT_BOARD = "icebreaker"


@dataclass(frozen=True)
class CoreSpec:
    """The build parameters of a core, which it reports in reply to IDENTIFY.

    Attributes:
        clock_hz: Frequency of the core's clock.
        tick_cycles: Clock cycles in one servo tick, which is also one PWM period.
        axes: Number of axes.
        library_words: Size of the library memory, in 32-bit words.
        lanes: Number of Gaussians scored in parallel.
        wiring_checksum: `Pinout.checksum` of the pins that the core was built for.
    """

    clock_hz: int
    tick_cycles: int
    axes: int
    library_words: int
    lanes: int = 1
    wiring_checksum: int = NO_WIRING

    @property
    def servo_hz(self) -> float:
        """Servo ticks per second."""
        return self.clock_hz / self.tick_cycles


@dataclass(frozen=True)
class Board:
    """One FPGA board, as its board file defines it.

    Attributes:
        name: The name that rig files and `--board` use.
        platform: `module:class` of the platform in amaranth-boards.
        family: The FPGA family, "ice40" or "ecp5".
        loader_options: The openFPGALoader options that select the board.
        core: The board's core, with as many axes as its pins allow.
        pins: Pin name to platform site, in the order in which pins are assigned.
        pulled_up: Package balls that the core does not use and the board needs high.
    """

    name: str
    platform: str
    family: str
    loader_options: Sequence[str]
    core: CoreSpec
    pins: Mapping[str, str]
    pulled_up: Sequence[str] = ()


def _read_boards(path: Path) -> Iterator[Board]:
    """Yield the board that the TOML file at `path` defines, and then each of its variants.

    A variant is named `<board>-<suffix>`, and overrides some of the board's keys.
    """
    table: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8"))
    table["pins"] = {
        name.format(number): site.format(number)
        for group in table["pins"]
        for number in group["numbers"]
        for name, site in group["sites"].items()
    }
    variants = {f"{path.stem}-{suffix}": keys for suffix, keys in table.pop("variants", {}).items()}
    for name, overrides in {path.stem: {}, **variants}.items():
        core = CoreSpec(**table["core"] | overrides.get("core", {}))
        yield Board(name, **table | overrides | {"core": core})


_BOARD_FILES = sorted(Path(__file__).with_name("board_files").glob("*.toml"))
_BOARDS_BY_NAME = {board.name: board for path in _BOARD_FILES for board in _read_boards(path)}
BOARDS = {name: board.core for name, board in _BOARDS_BY_NAME.items()}


def find_board(name: str) -> Board:
    """Return the board called `name`, or raise `UserError` if there is none."""
    if name not in _BOARDS_BY_NAME:
        raise UserError(f"there is no board {name!r}.", hint=suggest_name(name, _BOARDS_BY_NAME))
    return _BOARDS_BY_NAME[name]


def get_core_spec(board_name: str) -> CoreSpec:
    """Return the default FPGA build parameters (clock, axes, memory) of the board `board_name`.

    Raise `UserError` if the board is unknown.
    """
    return find_board(board_name).core
