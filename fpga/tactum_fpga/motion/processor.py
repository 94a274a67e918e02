"""The accumulator processor that runs the servo program for each axis on every tick."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.fields import sign_extend_word
from tactum.wire.frames import FAULTS
from tactum.wire.registers import PAGE_WORDS, QUEUE, SEGMENT_START
from tactum_fpga.motion.assembler import Program
from tactum_fpga.motion.instructions import Input, Instruction, JumpTest, Op, Output, Source
from tactum_fpga.motion.multiplier import GainMultiplier
from tactum_fpga.rom import add_rom

OFFSET_BITS = (PAGE_WORDS - 1).bit_length()
FIRST_TICK = (1 << 32) - 200  # so that every run covers a wrap, which would otherwise take 60 hours
TARGET_BITS = 10  # a jump's argument has the target in these low bits, and the test above them
ARGUMENT_BITS = 22  # 19 would suffice, but 22 fills seven block RAMs exactly
INSTRUCTION_LAYOUT = data.StructLayout({"argument": signed(ARGUMENT_BITS), "source": 2, "op": 4})


def make_page_signature(axis_count: int) -> wiring.Signature:
    """Return the bus through which SPI requests lock, read and write each axis's register page.

    Read latency is one cycle.
    """
    return wiring.Signature(
        {
            "request": Out(1),
            "granted": In(1),  # only between ticks, so a frame reaches all axes at once
            "axis": Out(range(axis_count)),
            "offset": Out(OFFSET_BITS),
            "write": Out(1),
            "write_data": Out(32),
            "read_data": In(32),
        }
    )


def encode_instruction(instruction: Instruction) -> int:
    """Return the ROM word of `instruction`, or raise `ValueError` if its argument is too wide."""
    op, source, argument, test = instruction
    argument = argument | test << TARGET_BITS if op is Op.JUMP else sign_extend_word(argument)
    if not -(1 << ARGUMENT_BITS - 1) <= argument < 1 << ARGUMENT_BITS - 1:
        raise ValueError(f"the argument of {instruction} must fit in {ARGUMENT_BITS} signed bits")
    return int(
        INSTRUCTION_LAYOUT.const({"argument": argument, "source": source, "op": op}).as_bits()
    )


def _decode_control_flags(instruction: Value) -> dict[str, Value]:
    """Return the execute stage's control flags for the encoded `instruction`, by name.

    Registering these flags keeps decoding off the critical path.
    """
    op, test = instruction.op, instruction.argument[TARGET_BITS : TARGET_BITS + 3]
    is_jump = op == Op.JUMP
    return {
        "add": op.matches(Op.ADD, Op.ADD_CARRY, Op.SUBTRACT, Op.SUBTRACT_BORROW),
        "logic": op.matches(Op.LOAD, Op.AND, Op.XOR, Op.SHIFT_IN),
        "multiply": op == Op.MULTIPLY,
        "store": op == Op.STORE,
        "write_output": op == Op.OUTPUT,
        "finish": op == Op.FINISH,
        "jump_if_zero": is_jump & (test == JumpTest.ZERO),
        "jump_if_nonzero": is_jump & (test == JumpTest.NONZERO),
        "jump_if_negative": is_jump & test.matches(JumpTest.NEGATIVE, JumpTest.ALWAYS),
        "jump_if_not_negative": is_jump & test.matches(JumpTest.NOT_NEGATIVE, JumpTest.ALWAYS),
    }


class ServoProcessor(wiring.Component):
    """Run `program` once per axis on every tick, each axis on its own page of 32-bit registers.

    The pipeline has four stages (fetch, read the page, select the operand, execute) and no
    interlocks. Throughput is one instruction per cycle; a taken jump costs JUMP_CYCLES.

    Ports:
        tick_due: Pulse to request a tick. It starts as soon as the link releases the pages.
        starting, finished: Pulse before the first axis and after the last.
        tick: The number of the next tick to run, wrapping at 32 bits.
        axis: The current axis, to which the ports below apply.
        counts: The value of `Input.COUNTS`, with 16 fraction bits.
        status: The value of `Input.STATUS`.
        output_data, output_select: A write to an `Output` port. The select is a one-hot pulse.
        halt_request, halt_faults: A write to `Output.HALT`, and its `Fault` bits.
        pages: The link's access to the pages, granted between ticks.
    """

    def __init__(self, axis_count: int, program: Program) -> None:
        """Store `program` and declare ports for `axis_count` axes; `tick` starts at FIRST_TICK."""
        self._axis_count, self._program = axis_count, program
        super().__init__(
            {
                "tick_due": In(1),
                "starting": Out(1),
                "finished": Out(1),
                "tick": Out(32, init=FIRST_TICK),
                "axis": Out(range(axis_count)),
                "counts": In(32),
                "status": In(16),
                "output_data": Out(32),
                "output_select": Out(len(Output)),
                "halt_request": Out(1),
                "halt_faults": Out(FAULTS.width),
                "pages": In(make_page_signature(axis_count)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the program ROM, axis register RAM and arbiter, multiplier and pipeline."""
        m = Module()
        code = [encode_instruction(instruction) for instruction in self._program.instructions]
        address = Signal(TARGET_BITS)
        instruction = INSTRUCTION_LAYOUT(add_rom(m, "program", code, address))
        m.submodules.ram = ram = memory.Memory(
            shape=32, depth=self._axis_count * PAGE_WORDS, init=[]
        )
        m.submodules.multiplier = multiplier = GainMultiplier()
        read, write = ram.read_port(), ram.write_port()

        control = Signal(data.StructLayout(dict.fromkeys(_decode_control_flags(instruction), 1)))
        argument = Signal(TARGET_BITS, reset_less=True)
        operand, accumulator = Signal(32, reset_less=True), Signal(32, reset_less=True)
        segment = Signal(range(len(QUEUE)), reset_less=True)
        running = self._arbitrate_pages(m, control.finish)
        jump_taken = Mux(accumulator == 0, control.jump_if_zero, control.jump_if_nonzero) | Mux(
            accumulator[-1], control.jump_if_negative, control.jump_if_not_negative
        )
        flush = jump_taken | control.finish

        # Fetch.
        next_address, fetched = Signal(TARGET_BITS), Signal()
        m.d.comb += address.eq(Mux(jump_taken, argument, next_address))
        m.d.sync += next_address.eq(Mux(jump_taken, argument + 1, next_address + 1))
        m.d.sync += fetched.eq(running & ~control.finish)
        with m.If(~running | control.finish):
            m.d.sync += next_address.eq(0)

        # Read the page.
        decoded, decoded_valid = Signal(INSTRUCTION_LAYOUT, reset_less=True), Signal()
        segment_offset = Cat(
            instruction.argument[0], segment[1:], Const(QUEUE.start // len(QUEUE), 1)
        )
        offset = Mux(
            instruction.source == Source.SEGMENT, segment_offset, instruction.argument[:OFFSET_BITS]
        )
        link_address = Cat(self.pages.offset, self.pages.axis)
        m.d.comb += read.addr.eq(Mux(self.pages.granted, link_address, Cat(offset, self.axis)))
        m.d.comb += self.pages.read_data.eq(read.data)
        m.d.sync += [decoded.eq(instruction), decoded_valid.eq(fetched & ~flush)]

        # Select the operand, and decode the control flags.
        subtracts = decoded.op.matches(Op.SUBTRACT, Op.SUBTRACT_BORROW)
        selected = self._select_operand(m, decoded, read.data, multiplier.product)
        m.d.sync += [operand.eq(selected ^ subtracts.replicate(32)), argument.eq(decoded.argument)]
        with m.If(decoded_valid & ~flush):
            m.d.sync += [
                control[name].eq(value) for name, value in _decode_control_flags(decoded).items()
            ]
        with m.Else():
            m.d.sync += control.eq(0)

        # Execute.
        self._add_alu(m, decoded, control, operand, accumulator)
        m.d.sync += [
            self.output_data.eq(accumulator),
            self.output_select.eq(control.write_output << argument[:3]),
        ]
        with m.If(control.write_output & (argument[:3] == Output.SEGMENT)):
            m.d.sync += segment.eq(accumulator)
        m.d.comb += [
            multiplier.start.eq(control.multiply),
            multiplier.value.eq(accumulator),
            multiplier.gain.eq(operand),
            self.halt_request.eq(self.output_select[Output.HALT]),
            self.halt_faults.eq(self.output_data),
        ]
        granted = self.pages.granted
        m.d.comb += [
            write.addr.eq(Mux(granted, link_address, Cat(argument[:OFFSET_BITS], self.axis))),
            write.data.eq(Mux(granted, self.pages.write_data, accumulator)),
            write.en.eq(Mux(granted, self.pages.write, control.store)),
        ]
        return m

    def _select_operand(self, m: Module, decoded: Value, page_word: Value, product: Value) -> Value:
        """Return the operand of the instruction `decoded`, selected by its source field.

        It is the instruction's constant, an input port such as the multiplier's `product`, or
        `page_word`, the word read from the axis's registers.
        """
        inputs = {
            Input.PRODUCT: product,
            Input.COUNTS: self.counts,
            Input.TICK: self.tick[: SEGMENT_START.width] << SEGMENT_START.offset,
            Input.STATUS: self.status,
        }
        selected = Signal(32)
        with m.Switch(decoded.source):
            with m.Case(Source.CONSTANT):
                m.d.comb += selected.eq(decoded.argument)
            with m.Case(Source.INPUT):
                m.d.comb += selected.eq(Array(inputs[port] for port in Input)[decoded.argument[:2]])
            with m.Default():
                m.d.comb += selected.eq(page_word)
        return selected

    def _add_alu(
        self, m: Module, decoded: Value, control: Value, operand: Value, accumulator: Signal
    ) -> None:
        """Add the ALU, which updates `accumulator` and the carry.

        A subtraction adds a carry and `operand`, which the previous stage has inverted.
        """
        op, carry = Signal(Op, reset_less=True), Signal(reset_less=True)
        uses_carry, subtracts = Signal(reset_less=True), Signal(reset_less=True)
        m.d.sync += [
            op.eq(decoded.op),
            uses_carry.eq(decoded.op.matches(Op.ADD_CARRY, Op.SUBTRACT_BORROW)),
            subtracts.eq(decoded.op == Op.SUBTRACT),
        ]
        total = (Cat(1, accumulator) + Cat(Mux(uses_carry, carry, subtracts), operand))[1:]
        with m.If(control.add):
            m.d.sync += Cat(accumulator, carry).eq(total)
        with m.Elif(control.logic):
            results = {
                Op.LOAD: operand,
                Op.AND: accumulator & operand,
                Op.XOR: accumulator ^ operand,
                Op.SHIFT_IN: Cat(operand[-8:], accumulator),
            }
            with m.Switch(op[:2]):
                for opcode, result in results.items():
                    with m.Case(opcode & 3):
                        m.d.sync += accumulator.eq(result)

    def _arbitrate_pages(self, m: Module, axis_done: Signal) -> Signal:
        """Arbitrate the axis register RAM between the servo program, which has priority, and SPI.

        Also advance `axis` on `axis_done`, and `tick` after the last axis. Return a signal that is
        high while the program runs.
        """
        running, due = Signal(), Signal()
        m.d.sync += self.finished.eq(0)
        with m.If(running):
            with m.If(axis_done):
                m.d.sync += self.axis.eq(self.axis + 1)
                with m.If(self.axis == self._axis_count - 1):
                    m.d.sync += [self.axis.eq(0), running.eq(0), self.finished.eq(1)]
        with m.Elif(self.pages.granted):
            m.d.sync += self.pages.granted.eq(self.pages.request)
        with m.Elif(self.finished):
            m.d.sync += self.tick.eq(self.tick + 1)
        with m.Elif(due):
            m.d.comb += self.starting.eq(1)
            m.d.sync += [running.eq(1), due.eq(0)]
        with m.Else():
            m.d.sync += self.pages.granted.eq(self.pages.request)
        with m.If(self.tick_due):
            m.d.sync += due.eq(1)
        return running
