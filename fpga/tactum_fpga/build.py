"""Synthesis, placement and routing of a pinout into a bitstream that meets timing."""

import json
import pkgutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tactum.errors import RigError
from tactum.wire.boards import MAX_SPI_HZ, Board
from tactum.wire.manifest import get_manifest_path, write_bitstream
from tactum.wire.pinout import Pinout
from tactum_fpga.families import FAMILIES
from tactum_fpga.netlist import find_missing_logic
from tactum_fpga.tools import run_tool
from tactum_fpga.top import Top

DESIGN_NAME = "tactum"
PLACEMENT_SEEDS = range(1, 6)
_LOCKED_TOOLS_HINT = "Install the versions of the yowasp packages that requirements.lock names."


@dataclass(frozen=True)
class BuildReport:
    """The result of a build, as `tactum build --json` prints it.

    Attributes:
        board: Name of the board.
        bitstream: Path of the bitstream.
        manifest: Path of its manifest.
        clock_mhz: The core's clock frequency.
        fmax_mhz: The maximum frequency at which the core meets timing.
        spi_fmax_mhz: The maximum frequency at which SCK meets timing.
        logic_used: Fraction of the FPGA's logic cells in use.
        placement_seed: The nextpnr seed that met timing.
        axes: Number of axes.
        lanes: Number of Gaussians scored in parallel.
        servo_hz: Servo ticks per second.
    """

    board: str
    bitstream: str
    manifest: str
    clock_mhz: float
    fmax_mhz: float
    spi_fmax_mhz: float
    logic_used: float
    placement_seed: int
    axes: int
    lanes: int
    servo_hz: float


def get_bitstream_path(board: Board, directory: Path) -> Path:
    """Return the path that a build gives `board`'s bitstream in `directory`."""
    return directory / f"{DESIGN_NAME}-{board.name}{FAMILIES[board.family].bitstream_suffix}"


def place_and_route(pinout: Pinout, directory: Path, seed: int) -> dict[str, Any]:
    """Run Yosys and nextpnr with the placement `seed`, and return nextpnr's JSON report.

    The netlist and bitstream are written to `directory`, even if they miss timing.

    Raises:
        RigError: Synthesis dropped a multiplier or ROM contents.
    """
    family = FAMILIES[pinout.board.family]
    plan = pkgutil.resolve_name(pinout.board.platform)().prepare(
        Top(pinout),
        DESIGN_NAME,
        synth_opts=family.synthesis_options,
        nextpnr_opts=f"--seed {seed} --timing-allow-fail --report report.json",
    )
    plan.extract(directory)
    run_tool(["sh", f"{plan.script}.sh"], directory)
    netlist = json.loads((directory / f"{DESIGN_NAME}.json").read_text())["modules"][DESIGN_NAME]
    if defect := find_missing_logic(netlist["cells"], family, pinout.spec.lanes):
        raise RigError(f"synthesis {defect}.", hint=_LOCKED_TOOLS_HINT)
    report: dict[str, Any] = json.loads((directory / "report.json").read_text())
    return report


def _get_fmax_mhz(report: dict[str, Any]) -> tuple[float, float]:
    """Return the maximum frequencies of SCK and of the core's clock in nextpnr's `report`.

    The clocks' names vary between builds, so they are identified by their constraints.
    """
    spi, core = sorted(report["fmax"].values(), key=lambda clock: clock["constraint"])
    return spi["achieved"], core["achieved"]


def build_bitstream(
    pinout: Pinout, output_directory: Path, on_progress: Callable[[str], None]
) -> BuildReport:
    """Build the core for `pinout`, and write its bitstream and manifest to `output_directory`.

    Each of `PLACEMENT_SEEDS` is tried until both clocks meet timing. `on_progress` receives a line
    of text before each attempt.

    Raises:
        RigError: No placement meets timing. Nothing is written.
    """
    board, spec = pinout.board, pinout.spec
    bitstream = get_bitstream_path(board, output_directory)
    with tempfile.TemporaryDirectory(prefix="tactum-build-") as build_directory:
        for seed in PLACEMENT_SEEDS:
            on_progress(f"Synthesising, placing and routing for the {board.name}: attempt {seed}")
            report = place_and_route(pinout, Path(build_directory), seed)
            spi_fmax_mhz, fmax_mhz = _get_fmax_mhz(report)
            if fmax_mhz * 1e6 >= spec.clock_hz and spi_fmax_mhz * 1e6 >= MAX_SPI_HZ:
                break
        else:
            raise RigError(
                f"the {board.name} core missed timing in {len(PLACEMENT_SEEDS)} attempts, the last "
                f"with {fmax_mhz:.1f} of {spec.clock_hz / 1e6:g} MHz, and {spi_fmax_mhz:.1f} of "
                f"{MAX_SPI_HZ / 1e6:g} MHz for SPI.",
                hint=_LOCKED_TOOLS_HINT,
            )
        write_bitstream(
            bitstream,
            (Path(build_directory) / f"{DESIGN_NAME}{bitstream.suffix}").read_bytes(),
            pinout,
        )
    logic = report["utilization"][FAMILIES[board.family].logic_cell]
    return BuildReport(
        board=board.name,
        bitstream=str(bitstream),
        manifest=str(get_manifest_path(bitstream)),
        clock_mhz=spec.clock_hz / 1e6,
        fmax_mhz=round(fmax_mhz, 2),
        spi_fmax_mhz=round(spi_fmax_mhz, 2),
        logic_used=round(logic["used"] / logic["available"], 4),
        placement_seed=seed,
        axes=spec.axes,
        lanes=spec.lanes,
        servo_hz=spec.servo_hz,
    )
