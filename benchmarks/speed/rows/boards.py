"""Rows for building, flashing and deploying."""

import os
from pathlib import Path

from benchmarks.speed.candidates import probe_command
from benchmarks.speed.checks import build_output_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.rows import register_row
from benchmarks.speed.rows.rigs import write_rig
from tactum.wire.boards import find_board
from tactum.wire.manifest import write_bitstream
from tactum.wire.pinout import build_default_pinout
from tests.support.bundles import write_wheelhouse

BITSTREAM_BYTES = 104_090  # the size of an iCE40UP5K bitstream


def write_fake_bitstream(case: BenchmarkCase):
    pinout = build_default_pinout(find_board("icebreaker"))
    write_bitstream(Path("build/tactum-icebreaker.bin"), case.rng.bytes(BITSTREAM_BYTES), pinout)


@register_row("`tactum build`", "The iCEBreaker's core")
def prepare_build_command(case: BenchmarkCase) -> Comparison:
    return Comparison(
        **probe_command("Yosys and nextpnr", ["subprocess:run"], "build"),
        check=build_output_check("Bitstream"),
        needs_warm_up=False,
    )


@register_row("`tactum flash`")
def prepare_flash_command(case: BenchmarkCase) -> Comparison:
    write_fake_bitstream(case)
    loader = Path("openFPGALoader").absolute()
    loader.write_text("#!/bin/sh\n")
    loader.chmod(0o755)
    probed = probe_command("imports", ["imports"], "flash", OPENFPGALOADER=str(loader))
    return Comparison(**probed, check=build_output_check("Loaded"))


@register_row("`tactum deploy --os bookworm`")
def prepare_deploy_command(case: BenchmarkCase) -> Comparison:
    (
        write_rig(case),
        write_fake_bitstream(case),
        write_wheelhouse(wheels := Path("wheels").absolute()),
    )
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}
    argv = "deploy", "rig.toml", "--os", "bookworm"
    return Comparison(
        **probe_command(
            "imports, and running pip and wheel", ["imports", "subprocess:run"], *argv, **offline
        ),
        check=build_output_check("Wrote"),
    )
