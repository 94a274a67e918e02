"""The likelihood engine under Icarus: its Verilog, and its netlists for the iCE40 and the ECP5.

Only the netlists contain the SPRAM, block RAM and DSP primitives, and can expose a synthesis bug.
"""

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge

from tactum_fpga.scoring.engine import LikelihoodEngine
from tactum_fpga.tools import run_yosys, write_verilog
from tests.cocotb.ecp5_cells import write_ecp5_cells
from tests.cocotb.harness import ICE40_CELLS, run_cocotb_test
from tests.support.scoring_cases import (
    compute_reference_scores,
    make_extreme_library,
    make_random_library,
    make_test_codes,
)

STROBES = ("rst", "write_library", "write_feature", "write_shape", "verify", "start")
LIBRARY_WORDS = 32768


async def pulse_strobe(dut, strobe, data=0, address=0):
    dut.address.value, dut.data.value, strobe.value = address, int(data), 1
    await FallingEdge(dut.clk)
    strobe.value = 0


async def wait_until_idle(dut):
    while dut.busy.value:
        await FallingEdge(dut.clk)


@cocotb.test(timeout_time=20, timeout_unit="ms")
async def check_load_verify_and_score(dut):
    rng = np.random.default_rng(11)
    for name in (*STROBES, "address", "data", "score_address"):
        getattr(dut, name).value = 0
    Clock(dut.clk, 1, "us", impl="gpi").start()
    await FallingEdge(dut.clk)
    await pulse_strobe(dut, dut.rst)

    for library in (
        make_extreme_library(rng, 32, [1, 1]),
        make_random_library(rng, 6, [3, 1, 4]),
        make_extreme_library(rng, 4, [1] * 17),
        make_random_library(rng, 1, [2] * 32),  # covers the whole range of the log-sum table
    ):
        for address, word in enumerate(library.image):
            await pulse_strobe(dut, dut.write_library, word, address)
        await pulse_strobe(dut, dut.write_library, 0xFFFFFFFF, LIBRARY_WORDS)
        await pulse_strobe(dut, dut.write_shape, library.shape_word)
        assert not dut.library_valid.value
        await pulse_strobe(dut, dut.verify, library.checksum)
        await wait_until_idle(dut)
        assert dut.library_valid.value

        for codes in make_test_codes(rng, library.feature_count):
            for address, word in enumerate(np.frombuffer(library.pack_features(codes), ">u4")):
                await pulse_strobe(dut, dut.write_feature, word, address)
            await pulse_strobe(dut, dut.start)
            await wait_until_idle(dut)
            for state, expected in enumerate(compute_reference_scores(library, codes)):
                dut.score_address.value = state
                await FallingEdge(dut.clk)
                assert dut.score.value.to_signed() == expected


def write_engine_verilog(directory):
    return [write_verilog(LikelihoodEngine(1024, spram=False), "engine", directory)]


def write_ice40_netlist(directory):
    script = "synth_ice40 -dsp -top engine; splitnets; write_verilog -noattr engine.v"
    run_yosys(LikelihoodEngine(LIBRARY_WORDS, spram=True), "engine", script, directory)
    return [directory / "engine.v", ICE40_CELLS]


def write_ecp5_netlist(directory):
    script = "synth_ecp5 -top engine; splitnets; setundef -zero -params; write_verilog -noattr e.v"
    run_yosys(LikelihoodEngine(LIBRARY_WORDS, spram=False, lanes=2), "engine", script, directory)
    return [directory / "e.v", write_ecp5_cells(directory)]


@pytest.mark.parametrize(
    "write_sources", [write_engine_verilog, write_ice40_netlist, write_ecp5_netlist]
)
def test_engine_matches_integer_reference(write_sources, tmp_path):
    run_cocotb_test(write_sources(tmp_path), "engine", __file__, check_load_verify_and_score)
