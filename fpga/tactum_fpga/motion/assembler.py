"""An assembler that turns Python expressions and `with` blocks into servo instructions.

    with program.if_all(speed > limit):
        program.set_register(effort, error * gain + integral)

There is one accumulator, so an expression is evaluated left to right, and the right operand of each
operator must be a single register, input or constant. Arithmetic wraps at 32 bits, and comparisons
test the sign of the difference.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tactum.wire.fields import WORD_MASK
from tactum_fpga.motion.instructions import (
    FINISH_CYCLES,
    JUMP_CYCLES,
    PRODUCT_READ_DISTANCE,
    READ_AFTER_WRITE_DISTANCE,
    Input,
    Instruction,
    JumpTest,
    Op,
    Output,
    Source,
)


@dataclass(frozen=True)
class Expression:
    """The instructions that compute a 32-bit value in the accumulator.

    Operators return new expressions, and comparisons return a `Condition`. The right operand of `*`
    is a gain word. An expression with no instructions is the accumulator itself.
    """

    instructions: tuple[Instruction, ...]

    def apply_op(self, op: Op, operand: "Expression | int") -> "Expression":
        """Return this expression followed by `op` on `operand`: a register, input or constant."""
        (load,) = to_expression(operand).instructions
        return Expression((*self.instructions, load._replace(op=op)))

    def __add__(self, other: "Expression | int") -> "Expression":
        """Return the expression for this value plus `other`, wrapping at 32 bits."""
        return self.apply_op(Op.ADD, other)

    def __sub__(self, other: "Expression | int") -> "Expression":
        """Return the expression for this value minus `other`, wrapping at 32 bits."""
        return self.apply_op(Op.SUBTRACT, other)

    def __and__(self, other: "Expression | int") -> "Expression":
        """Return the expression for the bitwise AND of this value and `other`."""
        return self.apply_op(Op.AND, other)

    def __xor__(self, other: "Expression | int") -> "Expression":
        """Return the expression for the bitwise XOR of this value and `other`."""
        return self.apply_op(Op.XOR, other)

    def __mul__(self, gain: "Expression | int") -> "Expression":
        """Return the expression that multiplies by the gain word `gain` and loads the product."""
        return self.apply_op(Op.MULTIPLY, gain).apply_op(Op.LOAD, get_input(Input.PRODUCT))

    def __neg__(self) -> "Expression":
        """Return the expression `0 - self`; `self` must be one register, input or constant."""
        return to_expression(0) - self

    def __lt__(self, other: "Expression | int") -> "Condition":
        """Return the condition that the 32-bit difference `self - other` is negative."""
        return Condition(self._compute_difference(other), JumpTest.NEGATIVE)

    def __ge__(self, other: "Expression | int") -> "Condition":
        """Return the condition that the 32-bit difference `self - other` is not negative."""
        return ~(self < other)

    def __gt__(self, other: "Expression | int") -> "Condition":
        """Return the condition `self >= other + 1` for an integer `other`, else `other < self`."""
        return self >= other + 1 if isinstance(other, int) else other < self

    def equals(self, other: "Expression | int") -> "Condition":
        """Return the condition that this expression equals `other`."""
        return Condition(self._compute_difference(other), JumpTest.ZERO)

    def has_bits(self, bits: "Expression | int") -> "Condition":
        """Return the condition that this expression has any of `bits` set."""
        return Condition(self & bits, JumpTest.NONZERO)

    def has_same_sign(self, other: "Expression") -> "Condition":
        """Return the condition that this expression and `other` have the same sign bit."""
        return Condition(self ^ other, JumpTest.NOT_NEGATIVE)

    def _compute_difference(self, other: "Expression | int") -> "Expression":
        """Return `self - other`, with no instruction added if `other` is 0."""
        return self if other == 0 else self - other


class Condition(NamedTuple):
    """An expression and the test to apply to its result. `~` negates the condition."""

    value: Expression
    test: JumpTest

    def __invert__(self) -> "Condition":
        """Return the negated condition: the same expression with the opposite jump test."""
        return Condition(self.value, JumpTest(self.test ^ 1))


class RegisterPair(NamedTuple):
    """A 64-bit number in two registers."""

    low: Expression
    high: Expression


def _make_operand(source: Source, argument: int) -> Expression:
    """Return the one-instruction expression that loads `argument` from `source`."""
    return Expression((Instruction(Op.LOAD, source, argument),))


def to_expression(value: Expression | int) -> Expression:
    """Return an integer as a 32-bit constant expression, and an expression unchanged."""
    return _make_operand(Source.CONSTANT, value & WORD_MASK) if isinstance(value, int) else value


def get_register(offset: int) -> Expression:
    """Return the operand for the 32-bit register at `offset` in the current axis's
    register page.
    """
    return _make_operand(Source.REGISTER, offset)


def get_input(port: Input) -> Expression:
    """Return the operand for the processor's input `port`."""
    return _make_operand(Source.INPUT, port)


def get_segment_word(index: int) -> Expression:
    """Return the operand for word `index` (0 or 1) of a queued motion segment.

    The last write to `Output.SEGMENT` selects the segment, whose words hold a start tick and a
    jerk.
    """
    return _make_operand(Source.SEGMENT, index)


class Label:
    """The target of forward jumps. `Program.bind_label` gives it an address."""

    def __init__(self) -> None:
        """Create an unbound label, with an empty list of the jump instructions to patch."""
        self.jump_indices: list[int] = []


class Program:
    """A servo program under construction. Its methods append to `instructions`.

    The assembler omits redundant loads, and inserts WAIT instructions at pipeline hazards.
    """

    def __init__(self) -> None:
        """Start a program with no instructions and an unknown accumulator value."""
        self.instructions: list[Instruction] = []
        # The operands that the accumulator is known to equal.
        self._accumulator_aliases: set[Expression] = set()

    def set_register(
        self, targets: Expression | tuple[Expression, ...], value: Expression | int
    ) -> None:
        """Emit code that evaluates `value` and stores it in one or more registers, `targets`."""
        self._emit_expression(to_expression(value))
        for target in (targets,) if isinstance(targets, Expression) else targets:
            (load,) = target.instructions
            self._emit_instruction(load._replace(op=Op.STORE))
            self._accumulator_aliases.add(target)

    def set_magnitude(self, target: Expression, value: Expression) -> None:
        """Emit code that stores the absolute value of `value` in the register `target`."""
        with self.if_all(value < 0):
            self._emit_expression((Expression(()) ^ -1) + 1)
        self.set_register(target, Expression(()))

    def add_pair(self, total: RegisterPair, addend: RegisterPair) -> None:
        """Emit the 64-bit addition `total += addend`."""
        self.set_register(total.low, total.low + addend.low)
        self.set_register(total.high, total.high.apply_op(Op.ADD_CARRY, addend.high))

    def negate_pair(self, target: RegisterPair, value: RegisterPair) -> None:
        """Emit the 64-bit negation `target = -value`."""
        self.set_register(target.low, -value.low)
        self.set_register(target.high, to_expression(0).apply_op(Op.SUBTRACT_BORROW, value.high))

    def write_output(self, port: Output, value: Expression | int) -> None:
        """Emit code that evaluates `value` and writes it to the output `port`."""
        self._emit_expression(to_expression(value))
        self._emit_instruction(Instruction(Op.OUTPUT, argument=port))

    def finish_axis(self) -> None:
        """Emit the instruction that ends the current axis's tick."""
        self._emit_instruction(Instruction(Op.FINISH))

    def jump_to(self, label: Label, condition: Condition | None = None) -> None:
        """Emit a forward jump to `label`, which is unconditional if `condition` is None."""
        if condition:
            self._emit_expression(condition.value)
        label.jump_indices.append(len(self.instructions))
        self._emit_instruction(
            Instruction(Op.JUMP, test=condition.test if condition else JumpTest.ALWAYS)
        )

    def bind_label(self, label: Label) -> None:
        """Bind `label` to the next instruction, and patch the jumps already emitted to it."""
        for index in label.jump_indices:
            jump = self.instructions[index]
            self.instructions[index] = jump._replace(argument=len(self.instructions))
        del label.jump_indices  # so that a backward jump, and hence a loop, cannot be written
        self._accumulator_aliases = set()

    @contextmanager
    def if_all(self, *conditions: Condition, then_jump_to: Label | None = None) -> Iterator[None]:
        """Emit the `with` body so that it runs only if all `conditions` hold.

        With `then_jump_to`, the body ends with a jump to that label.
        """
        end = Label()
        for condition in conditions:
            self.jump_to(end, ~condition)
        yield
        if then_jump_to:
            self.jump_to(then_jump_to)
        self.bind_label(end)

    @contextmanager
    def open_block(self) -> Iterator[Label]:
        """Yield a label that is bound to the end of the `with` body."""
        end = Label()
        yield end
        self.bind_label(end)

    def count_worst_case_cycles(self) -> int:
        """Return the cycles of the longest path through the program, even if no state takes it."""
        cycles_to_end = [0] * (len(self.instructions) + 1)
        for index, (op, _, target, test) in reversed(list(enumerate(self.instructions))):
            cycles = 1 + cycles_to_end[index + 1]
            if op is Op.FINISH:
                cycles = FINISH_CYCLES
            elif op is Op.JUMP:
                taken_cycles = JUMP_CYCLES + cycles_to_end[target]
                cycles = taken_cycles if test is JumpTest.ALWAYS else max(taken_cycles, cycles)
            cycles_to_end[index] = cycles
        return cycles_to_end[0]

    def _emit_expression(self, value: Expression) -> None:
        """Emit the instructions of `value`, except a load of what the accumulator holds."""
        for instruction in value.instructions:
            if (
                instruction.op is Op.LOAD
                and Expression((instruction,)) in self._accumulator_aliases
            ):
                continue
            self._emit_instruction(instruction)
            is_stable = instruction.op is Op.LOAD and instruction.source in (
                Source.CONSTANT,
                Source.REGISTER,
            )
            self._accumulator_aliases = {Expression((instruction,))} if is_stable else set()

    def _emit_instruction(self, instruction: Instruction) -> None:
        """Append `instruction`, after as many WAIT instructions as its hazards require."""
        while self._has_hazard(instruction):
            self.instructions.append(Instruction(Op.WAIT))
        self.instructions.append(instruction)

    def _has_hazard(self, instruction: Instruction) -> bool:
        """Return whether `instruction`, if emitted next, would read a result that is not ready.

        The result may be a product, a stored register or the segment selection.
        """
        op, source, argument, _ = instruction
        if source is Source.INPUT and argument == Input.PRODUCT:
            recent = self.instructions[1 - PRODUCT_READ_DISTANCE :]
            return any(earlier.op is Op.MULTIPLY for earlier in recent)
        recent = self.instructions[1 - READ_AFTER_WRITE_DISTANCE :]
        if source is Source.SEGMENT:
            return Instruction(Op.OUTPUT, argument=Output.SEGMENT) in recent
        return op is not Op.STORE and instruction._replace(op=Op.STORE) in recent
