"""The servo processor's instruction set: one 32-bit accumulator, a carry, forward jumps."""

from enum import IntEnum
from typing import NamedTuple


class Op(IntEnum):
    """Operation codes. Arithmetic and logic combine the accumulator with the operand."""

    # The processor decodes these four from their low two bits.
    LOAD = 0
    AND = 1
    XOR = 2
    SHIFT_IN = 3  # shift left by a byte, filling with the operand's top byte

    ADD = 4
    ADD_CARRY = 5
    SUBTRACT = 6
    SUBTRACT_BORROW = 7
    MULTIPLY = 8  # by a gain word; the result appears at Input.PRODUCT
    STORE = 9
    OUTPUT = 10
    JUMP = 11
    FINISH = 12  # end the current axis's tick
    WAIT = 13


class Source(IntEnum):
    """The origin of an instruction's operand."""

    CONSTANT = 0
    REGISTER = 1  # a word of the current axis's page
    INPUT = 2
    SEGMENT = 3  # a word of the segment that Output.SEGMENT selects


class JumpTest(IntEnum):
    """The test on the accumulator that decides a jump. Flipping the low bit negates the test."""

    ZERO = 0
    NONZERO = 1
    NEGATIVE = 2
    NOT_NEGATIVE = 3
    ALWAYS = 4


class Input(IntEnum):
    """The processor's input ports."""

    PRODUCT = 0
    COUNTS = 1  # the pin logic's counter at the start of the tick, fine, wrapping
    TICK = 2  # the tick's low 16 bits, in the top half
    STATUS = 3  # `StatusBit` flags, and the encoder's count of illegal transitions


class StatusBit(IntEnum):
    """Bits of `Input.STATUS`, sampled at the start of the tick so that all axes see one state."""

    RESTART = 1
    ARMED = 2
    RUNNING = 4
    FAULTED = 8
    SWITCH_OPEN = 16
    STEPPER = 32


class Output(IntEnum):
    """The processor's output ports."""

    SEGMENT = 0  # ring offset of the segment that Source.SEGMENT reads
    PINS = 1  # the PINS setting
    MODE = 2  # the axis's `Mode`
    COMMAND = 3  # PWM cycles, or 1/256 steps, per tick: signed, with 8 fraction bits
    HALT = 4  # halts every axis, and latches the `Fault` bits written, if any


class Instruction(NamedTuple):
    """One instruction, before encoding. `test` applies only to jumps."""

    op: Op
    source: Source = Source.CONSTANT
    argument: int = 0  # a constant, an address, a port or a jump's target
    test: JumpTest = JumpTest.ALWAYS


# The pipeline has no interlocks. The assembler keeps these distances, in instructions.
READ_AFTER_WRITE_DISTANCE = 3
PRODUCT_READ_DISTANCE = 5
JUMP_CYCLES = 3  # for a jump that is taken
FINISH_CYCLES = 4
