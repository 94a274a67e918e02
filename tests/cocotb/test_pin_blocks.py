"""Unit tests of the pin logic's components."""

import random
from itertools import groupby, pairwise

import cocotb
import pytest

from tactum.wire.boards import CoreSpec
from tactum.wire.registers import PIN_INVERT_MOTOR, Driver, Mode
from tactum_fpga.motion.instructions import Output
from tactum_fpga.pins.axis import AxisPins
from tactum_fpga.pins.encoder import QuadratureDecoder
from tactum_fpga.pins.filter import GlitchFilter
from tactum_fpga.pins.stepper import StepGenerator
from tests.cocotb.harness import simulate_block, start_block, step_cycle

FILTER_CYCLES = 5
TICK_CYCLES = 200
GRAY_CODE = [(0, 0), (1, 0), (1, 1), (0, 1)]


@cocotb.test()
async def check_filter_rejects_short_pulses(dut):
    await start_block(dut, "i")
    for width in range(1, 2 * FILTER_CYCLES):
        high_cycles = 0
        for index in range(30):
            await step_cycle(dut, i=index < width)
            high_cycles += int(dut.o.value)
        assert high_cycles == (width if width >= FILTER_CYCLES else 0)


@cocotb.test()
async def check_decoder_counts_with_noise(dut):
    rng = random.Random(1)
    await start_block(dut, "a", "b")
    phase = expected = expected_illegal = counted = illegal = 0
    for _ in range(600):
        change = rng.choice([1, 1, 1, -1, -1, 2])
        phase += change
        expected += change if change != 2 else 0
        expected_illegal += change == 2
        a, b = GRAY_CODE[phase % 4]
        spike = [(1 - a, b)] * rng.randrange(FILTER_CYCLES)
        for level_a, level_b in [(a, b)] * 9 + spike + [(a, b)]:
            await step_cycle(dut, a=level_a, b=level_b)
            counted += int(dut.count.value) * (-1 if dut.down.value else 1)
            illegal += int(dut.illegal.value)
    assert (counted, illegal) == (expected, expected_illegal)


async def record_steps(dut, distances):
    """Apply each of `distances` for one tick; return `step` and `down` for every cycle."""
    levels = []
    for distance in [*distances, 0]:
        dut.distance.value = distance
        for _ in range(TICK_CYCLES):
            await step_cycle(dut)
            levels.append((int(dut.step.value), int(dut.down.value)))
    return levels


def find_rising_edges(levels):
    return [
        index
        for index, (previous, current) in enumerate(pairwise(levels), 1)
        if current[0] > previous[0]
    ]


@cocotb.test()
async def check_step_timing_and_count(dut):
    rng = random.Random(2)
    await start_block(dut, "enable", "distance", "pulse_cycles", "setup_cycles")
    await step_cycle(dut, enable=1, pulse_cycles=3, setup_cycles=11)

    steady = 256 * 7 // 3
    edges = find_rising_edges(await record_steps(dut, [steady] * 12))
    assert {after - before for before, after in pairwise(edges)} == {85, 86}  # 200 * 256 / 597

    await step_cycle(dut, enable=0)
    await step_cycle(dut, enable=1)
    distances = [rng.randint(-12 * 256, 12 * 256) for _ in range(150)]
    levels = await record_steps(dut, distances)
    edges = find_rising_edges(levels)
    assert sum(1 - 2 * levels[edge][1] for edge in edges) == (sum(distances) + 128) // 256
    runs = [(level, len(list(run))) for level, run in groupby(step for step, _ in levels)]
    assert {length for level, length in runs if level} == {4}
    assert min(length for level, length in runs[1:] if not level) >= 4
    for edge in edges:
        window = levels[max(0, edge - 12) : edge + 8]
        assert len({down for _, down in window}) == 1, "direction set-up and hold"


@cocotb.test()
async def check_pwm_for_each_driver(dut):
    names = (
        "encoder_a",
        "encoder_b",
        "switch",
        "tick_edge",
        "tick_phase",
        "output_data",
        "output_select",
    )
    await start_block(dut, "armed", *names)

    async def measure_period(settings, mode, duty, armed=1):
        """Return the number of cycles in one tick for which `drive` has each value."""
        dut.armed.value = armed
        outputs = {Output.PINS: settings, Output.MODE: mode, Output.COMMAND: duty << 8 & 0xFFFFFF}
        for port, value in outputs.items():
            await step_cycle(dut, output_data=value, output_select=1 << port)
        await step_cycle(dut, output_select=0, tick_edge=1)
        drives = []
        for phase in range(TICK_CYCLES):
            await step_cycle(dut, tick_edge=0, tick_phase=phase)
            drives.append(int(dut.drive.value))
        return {drive: drives.count(drive) for drive in set(drives)}

    assert await measure_period(Driver.PWM_DIR, Mode.FOLLOW, 50) == {0b01: 50, 0b00: 150}
    assert await measure_period(Driver.PWM_DIR, Mode.FOLLOW, -51) == {0b11: 50, 0b10: 150}
    assert await measure_period(Driver.PWM_DIR, Mode.FOLLOW, 200) == {0b01: 200}
    assert await measure_period(PIN_INVERT_MOTOR.pack(1), Mode.HOLD, 50) == {0b11: 50, 0b10: 150}
    assert await measure_period(Driver.BRIDGE, Mode.FOLLOW, 50) == {0b01: 50, 0b11: 150}
    assert await measure_period(Driver.BRIDGE, Mode.FOLLOW, -51) == {0b10: 50, 0b11: 150}
    assert await measure_period(Driver.BRIDGE, Mode.BRAKE, 0) == {0b11: 200}
    assert await measure_period(Driver.BRIDGE, Mode.COAST, 0) == {0b00: 200}
    assert await measure_period(Driver.BRIDGE, Mode.FOLLOW, 50, armed=0) == {0b00: 200}


BLOCKS = {
    "filter": (lambda: GlitchFilter(FILTER_CYCLES), check_filter_rejects_short_pulses),
    "encoder": (lambda: QuadratureDecoder(FILTER_CYCLES), check_decoder_counts_with_noise),
    "stepper": (lambda: StepGenerator(TICK_CYCLES), check_step_timing_and_count),
    "axis": (
        lambda: AxisPins(CoreSpec(1_000_000, TICK_CYCLES, 1, 0)),
        check_pwm_for_each_driver,
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_pin_block(name, tmp_path):
    make_design, test = BLOCKS[name]
    simulate_block(make_design(), tmp_path, __file__, test)
