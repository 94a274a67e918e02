"""Build each board's default core, and print its timing, size and simulated engine cycles.

    python -m benchmarks.boards [BOARD...]

Each board takes a few minutes. The cycles are for 8 states of 8 six-feature Gaussians.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scoring import count_engine_cycles
from tactum.recognition.mixture import Mixture
from tactum.recognition.quantize import quantize_mixtures
from tactum.wire.boards import BOARDS, find_board
from tactum.wire.pinout import build_default_pinout
from tactum_fpga.build import build_bitstream

STATE_COUNT, GAUSSIANS_PER_STATE, FEATURE_COUNT = 8, 8, 6


def main(board_names: list[str]) -> None:
    # The cycle count depends only on the library's shape, not on its values.
    mixture = Mixture(
        np.full(GAUSSIANS_PER_STATE, 1 / GAUSSIANS_PER_STATE),
        np.zeros((GAUSSIANS_PER_STATE, FEATURE_COUNT)),
        np.tile(np.eye(FEATURE_COUNT), (GAUSSIANS_PER_STATE, 1, 1)),
    )
    library = quantize_mixtures(
        [mixture] * STATE_COUNT, -np.ones(FEATURE_COUNT), np.ones(FEATURE_COUNT)
    )
    print("| Board | Clock | Fmax | SPI fmax | Logic | Seed | Cycles | Per Gaussian | Time |")
    print("|---" * 9 + "|")
    for name in board_names:
        with tempfile.TemporaryDirectory() as build_directory:
            pinout = build_default_pinout(find_board(name))
            core = build_bitstream(
                pinout, Path(build_directory), lambda text: print(text, file=sys.stderr)
            )
        cycles = count_engine_cycles(library, core.lanes)
        print(
            f"| `{name}` | {core.clock_mhz:g} MHz | {core.fmax_mhz:.1f} MHz "
            f"| {core.spi_fmax_mhz:.1f} MHz | {core.logic_used:.0%} | {core.placement_seed} "
            f"| {cycles} | {cycles / (STATE_COUNT * GAUSSIANS_PER_STATE):.2f} "
            f"| {cycles / core.clock_mhz:.1f} µs |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(BOARDS))
