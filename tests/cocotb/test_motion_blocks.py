"""Unit tests of the multiplier, the processor with its assembler, and the supervisor."""

import operator
import random

import cocotb
import pytest

from tactum.motion.servo import apply_gain
from tactum.wire.faults import Fault
from tactum.wire.fields import WORD_MASK, sign_extend_word
from tactum_fpga.motion.assembler import Program, RegisterPair, get_register
from tactum_fpga.motion.multiplier import GainMultiplier
from tactum_fpga.motion.processor import FIRST_TICK, ServoProcessor
from tactum_fpga.supervisor import CONTROL_SIGNATURE, Supervisor
from tests.cocotb.harness import simulate_block, start_block, step_cycle

REGISTER_COUNT = 6
OPERATORS = (operator.add, operator.sub, operator.and_, operator.xor, operator.mul)


@cocotb.test()
async def check_products_against_reference(dut):
    rng = random.Random(3)
    await start_block(dut, "start", "value", "gain")
    corners = [0, 1, -1, 1 << 28, -(1 << 28), (1 << 28) - 1, (1 << 31) - 1, -(1 << 31)]
    values = corners * 20 + [
        sign_extend_word(rng.getrandbits(32)) >> rng.randrange(32) for _ in range(999)
    ]
    for value in values:
        gain = rng.randrange(4) << 16 | rng.choice([0, 1, 0xFFFF, rng.getrandbits(16)])
        await step_cycle(dut, start=1, value=value & WORD_MASK, gain=gain)
        for _ in range(3):
            await step_cycle(dut, start=0, value=0, gain=0)
        assert dut.product.value.to_signed() == apply_gain(value, gain)


def make_random_statements():
    rng, kinds = random.Random(4), ["set", "set", "if", "magnitude", "wide"]
    return [
        (rng.choice(kinds), rng.choice(OPERATORS), *rng.choices(range(REGISTER_COUNT), k=4))
        for _ in range(90)
    ]


def assemble_statements():
    """Assemble the random statements, and store each result in its own register.

    They use few registers, so most statements depend on the previous one and cause a hazard.
    """
    program, registers = Program(), [get_register(index) for index in range(REGISTER_COUNT)]
    for index, (kind, combine, target, a, b, c) in enumerate(make_random_statements()):
        if kind == "wide":
            program.add_pair(
                RegisterPair(registers[0], registers[1]), RegisterPair(registers[2], registers[3])
            )
        elif kind == "magnitude":
            program.set_magnitude(registers[target], registers[a])
        elif kind == "if":
            with program.if_all(registers[a] < registers[b]):
                program.set_register(registers[target], registers[c] - 77)
        else:
            program.set_register(
                registers[target], combine(registers[a], registers[b]) + registers[c]
            )
        program.set_register(get_register(REGISTER_COUNT + index), registers[target])
    program.finish_axis()
    return program


def interpret_statements(registers):
    """Return each random statement's result in Python, from the initial `registers`."""
    results = []
    for kind, combine, target, a, b, c in make_random_statements():
        if kind == "wide":
            registers[1], registers[0] = divmod(
                (registers[1] + registers[3] << 32) + registers[0] + registers[2], 1 << 32
            )
        elif kind == "magnitude":
            registers[target] = abs(sign_extend_word(registers[a]))
        elif kind == "if":
            registers[target] = (
                registers[c] - 77
                if sign_extend_word(registers[a] - registers[b]) < 0
                else registers[target]
            )
        else:
            function = apply_gain if combine is operator.mul else combine
            registers[target] = (
                function(sign_extend_word(registers[a]), registers[b]) + registers[c]
            )
        registers = [value & WORD_MASK for value in registers]
        results.append(registers[target])
    return results


@cocotb.test()
async def check_program_against_interpreter(dut):
    rng = random.Random(5)
    port = ("pages__request", "pages__axis", "pages__offset", "pages__write", "pages__write_data")
    await start_block(dut, "tick_due", "counts", "status", *port)

    async def acquire_pages():
        await step_cycle(dut, pages__request=1)
        while not dut.pages__granted.value:
            await step_cycle(dut)

    for tick in range(1, 6):
        pages = [[rng.getrandbits(32) for _ in range(REGISTER_COUNT)] for _ in range(2)]
        await acquire_pages()
        for axis, page in enumerate(pages):
            for offset, word in enumerate(page):
                dut.pages__write.value, dut.pages__write_data.value = 1, word
                await step_cycle(dut, pages__axis=axis, pages__offset=offset)
        await step_cycle(dut, pages__write=0, pages__request=0, tick_due=1)
        cycles = 0
        while not dut.finished.value:
            await step_cycle(dut, tick_due=0)
            cycles += 1
        assert cycles <= 2 * assemble_statements().count_worst_case_cycles() + 2
        await acquire_pages()
        assert dut.tick.value == FIRST_TICK + tick
        for axis, page in enumerate(pages):
            for index, expected in enumerate(interpret_statements(page)):
                await step_cycle(dut, pages__axis=axis, pages__offset=REGISTER_COUNT + index)
                assert dut.pages__read_data.value == expected, f"statement {index}"


@cocotb.test()
async def check_faults_latch_and_prevent_arming(dut):
    control_inputs = [
        f"control__{name}"
        for name, member in CONTROL_SIGNATURE.members.items()
        if member.flow.name == "Out"
    ]
    timing = ("tick_edge", "program_starting", "program_finished")
    await start_block(
        dut, *control_inputs, *timing, "stop_open", "halt_request", "halt_faults", "halt_axis"
    )
    dut.all_at_rest.value, dut.control__watchdog_ticks.value = 1, 3

    async def pulse_ports(*names):
        for name in names:
            await step_cycle(dut, **{name: 1})
            await step_cycle(dut, **{name: 0})

    await pulse_ports("control__connect", *timing, "control__arm")
    assert not dut.control__armed.value, "not configured"
    await pulse_ports("control__configure", "control__arm")
    assert not dut.control__armed.value, "not settled"
    for fault in Fault:
        await pulse_ports(*timing, "control__arm", "control__feed_watchdog")
        assert dut.control__running.value
        if fault is Fault.WATCHDOG:
            await pulse_ports(*["tick_edge"] * 3)
            assert dut.control__running.value
            await pulse_ports("tick_edge")
        else:
            dut.halt_faults.value, dut.halt_axis.value = int(fault), 1
            await pulse_ports("stop_open" if fault is Fault.EMERGENCY_STOP else "halt_request")
        await pulse_ports(*timing, "control__arm")
        assert dut.control__faults.value == fault
        assert not dut.control__running.value
        assert dut.control__armed.value == (fault is not Fault.EMERGENCY_STOP)
        await pulse_ports("control__reset_faults", "control__feed_watchdog")
        assert not dut.control__running.value


BLOCKS = {
    "multiplier": (GainMultiplier, check_products_against_reference),
    "processor": (
        lambda: ServoProcessor(2, assemble_statements()),
        check_program_against_interpreter,
    ),
    "supervisor": (lambda: Supervisor(2), check_faults_latch_and_prevent_arming),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_motion_block(name, tmp_path):
    make_design, test = BLOCKS[name]
    simulate_block(make_design(), tmp_path, __file__, test)
