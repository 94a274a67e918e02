"""The core's scenarios on its generated Verilog, through its pins, with the real driver."""

import os
import random

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.task import bridge, resume
from cocotb.triggers import Timer

from tactum.wire.boards import CoreSpec
from tactum_fpga.core import Core
from tactum_fpga.tools import write_verilog
from tactum_sim import pins
from tactum_sim.motors import advance_physics, create_motors, sample_output_pins, update_input_pins
from tests.cocotb.harness import run_cocotb_test
from tests.cocotb.spi_master import transfer_spi
from tests.support.core_scenarios import SCENARIOS
from tests.support.rig_bench import Bench, make_rig

SPEC = CoreSpec(clock_hz=500_000, tick_cycles=500, axes=1, library_words=512)
CYCLE_PS = 10**12 // SPEC.clock_hz
SAMPLE_CYCLES = 4  # the motor models sample the pins at this interval
SAMPLES_PER_PHYSICS_STEP = 5
INPUTS = {
    "rst": pins.RESET,
    "stop_loop": pins.STOP_LOOP,
    "encoder_a": pins.ENCODER_A,
    "encoder_b": pins.ENCODER_B,
    "switch": pins.SWITCH,
}


class IcarusBoard:
    """The interface of `SimulatedBoard` on an Icarus simulation, for a blocking cocotb thread."""

    def __init__(self, dut, seed):
        self._dut, self._rng = dut, random.Random(seed)
        self._sensed = self._forced = self._inverted = 0
        self.motors = create_motors(make_rig(), SPEC.axes)
        self.outputs = 0
        dut.sck.value, dut.cs_n.value, dut.mosi.value = 0, 1, 0
        self._drive_inputs()

    async def run_motors(self):
        dut, wait = self._dut, Timer(SAMPLE_CYCLES * CYCLE_PS, "ps")
        step_s = SAMPLES_PER_PHYSICS_STEP * SAMPLE_CYCLES / SPEC.clock_hz
        while True:
            for _ in range(SAMPLES_PER_PHYSICS_STEP):
                await wait
                self.outputs = (
                    int(dut.enable.value) << pins.ENABLE
                    | int(dut.motor_a.value) << pins.MOTOR_A
                    | int(dut.motor_b.value) << pins.MOTOR_B
                )
                sample_output_pins(self.motors, self.outputs)
                if (sensed := update_input_pins(self.motors)) != self._sensed:
                    self._sensed = sensed
                    self._drive_inputs()
            advance_physics(self.motors, SAMPLES_PER_PHYSICS_STEP, step_s)

    def _drive_inputs(self):
        inputs = (self._sensed | self._forced) ^ self._inverted
        for name, bit in INPUTS.items():
            getattr(self._dut, name).value = inputs >> bit & 1

    @resume
    async def transfer(self, data):
        dut = self._dut
        half_bit_ps = (CYCLE_PS // 32, CYCLE_PS // 5)
        received = await transfer_spi(
            dut.sck, dut.cs_n, dut.mosi, dut.miso, data, self._rng, half_bit_ps
        )
        await Timer(self._rng.randint(3 * CYCLE_PS, 120 * CYCLE_PS), "ps")
        return received

    def now_s(self):
        return get_sim_time("sec")

    @resume
    async def sleep(self, duration_s):
        await Timer(round(duration_s * 1e12) + 1, "ps")

    def trace_outputs(self, duration_s):
        samples = []
        for _ in range(round(duration_s * SPEC.clock_hz / SAMPLE_CYCLES)):
            self.sleep(SAMPLE_CYCLES / SPEC.clock_hz)
            samples.append(self.outputs)
        return np.array(samples)

    @resume
    async def force_high(self, pin, forced=True):
        self._forced = self._forced & ~(1 << pin) | forced << pin
        self._drive_inputs()

    @resume
    async def invert_inputs(self, *inputs):
        self._inverted ^= sum(1 << pin for pin in inputs)
        self._drive_inputs()


@cocotb.test(timeout_time=3, timeout_unit="sec")
async def run_scenario(dut):
    name = os.environ["SCENARIO"]
    board = IcarusBoard(dut, seed=name)
    Clock(dut.clk, CYCLE_PS, "ps", impl="gpi").start(start_high=False)
    cocotb.start_soon(board.run_motors())
    await Timer(10 * CYCLE_PS, "ps")

    def make_bench(axis):
        rig = make_rig(axis)
        board.motors[:] = create_motors(rig, SPEC.axes)
        return Bench(rig, board)

    await bridge(SCENARIOS[name])(make_bench)


@pytest.fixture(scope="module")
def verilog(tmp_path_factory):
    return write_verilog(Core(SPEC), "core", tmp_path_factory.mktemp("core"))


@pytest.mark.parametrize("name", SCENARIOS)
def test_core_verilog_passes_scenario(verilog, name):
    run_cocotb_test([verilog], "core", __file__, run_scenario, SCENARIO=name)
