"""Atomic execution of requests: each takes effect completely or not at all."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire import frames
from tactum.wire.boards import MAX_STATES, CoreSpec
from tactum.wire.frames import Command, Identity, Outcome, State
from tactum.wire.registers import Telemetry
from tactum_fpga.link.blocks import BlockUnpacker
from tactum_fpga.link.payload import PayloadReader
from tactum_fpga.link.reply import ReplyWriter
from tactum_fpga.link.spi import MAILBOX_SIGNATURE
from tactum_fpga.motion.processor import make_page_signature
from tactum_fpga.supervisor import CONTROL_SIGNATURE

# The ports of `LikelihoodEngine`, with the same names.
SCORING_SIGNATURE = wiring.Signature(
    {
        "address": Out(16),
        "data": Out(32),
        "write_library": Out(1),
        "write_feature": Out(1),
        "write_shape": Out(1),
        "verify": Out(1),
        "start": Out(1),
        "busy": In(1),
        "library_valid": In(1),
        "feature_words": In(frames.LENGTH.width),
        "state_count": In(range(MAX_STATES + 1)),
        "score_address": Out(range(MAX_STATES)),
        "score": In(32),
    }
)


def compute_max_lock_cycles(axis_count: int) -> int:
    """Return the maximum clock cycles that an SPI request locks the axis registers while armed."""
    return frames.compute_max_move_words(axis_count) + axis_count * len(Telemetry) + 20


class Executor(wiring.Component):
    """Validate each request in the mailbox, apply it if it is valid, and write the reply.

    The payload is read twice, at one word per cycle: first to validate it, then to apply it. Only
    IDENTIFY and the request with the next sequence number execute. A duplicate leaves the last
    reply in place, so the Pi may retransmit any number of times. A request whose reply has
    telemetry holds the pages, between two ticks, for at most `compute_max_lock_cycles`.

    Ports:
        mailbox: The request and reply buffers of `SpiTarget`.
        control: The supervisor's strobes and state.
        pages: The servo processor's page memory.
        scoring: The likelihood engine.
        tick: The next servo tick to run, unsigned and wrapping at 32 bits.
    """

    def __init__(self, spec: CoreSpec) -> None:
        """Declare the ports for `spec.axes` axes, and the registers of the current request."""
        self._spec = spec
        super().__init__(
            {
                "mailbox": Out(MAILBOX_SIGNATURE),
                "control": Out(CONTROL_SIGNATURE),
                "pages": Out(make_page_signature(spec.axes)),
                "scoring": Out(SCORING_SIGNATURE),
                "tick": In(32),
            }
        )
        self._is_command = {
            command: Signal(name=f"is_{command.name.lower()}") for command in Command
        }
        self._length = Signal(frames.LENGTH.width)
        self._outcome = Signal(frames.OUTCOME.width)
        # Starts just before it wraps, as the tick does, so that every run and test covers a wrap.
        self.last_sequence = Signal(frames.SEQUENCE.width, init=frames.SEQUENCE.max_value - 60)
        self.idle = Signal()

    def _is_any_command(self, *commands: Command) -> Value:
        """Return a bit that is high when the current request is one of `commands`."""
        return Cat(self._is_command[command] for command in commands).any()

    def elaborate(self, platform: object) -> Module:
        """Build the state machine that validates a request, applies it and writes its reply."""
        m = Module()
        m.submodules.payload = payload = PayloadReader()
        m.submodules.blocks = blocks = BlockUnpacker(self._spec.axes)
        m.submodules.reply = reply = ReplyWriter(self._spec)
        control, outcome = self.control, self._outcome

        sequence, is_next_sequence = Signal.like(self.last_sequence), Signal()
        first_word = Signal(32, reset_less=True)
        lead_ticks = Signal(32, reset_less=True)
        is_late = Signal()
        well_formed, applying, needs_pages = Signal(), Signal(), Signal()
        has_blocks = self._is_any_command(Command.MOVE, Command.CONFIGURE)
        with m.If(payload.head_valid):
            m.d.sync += first_word.eq(payload.word)
        m.d.sync += [
            control.feed_watchdog.eq(0),
            is_next_sequence.eq(sequence == (self.last_sequence + 1)[: len(sequence)]),
            lead_ticks.eq(first_word - self.tick),
            is_late.eq(lead_ticks >= frames.MAX_LEAD_TICKS),
            well_formed.eq(self._has_valid_length() & (blocks.well_formed | ~has_blocks)),
            needs_pages.eq(~self._is_any_command(*frames.COMMANDS_WITHOUT_TELEMETRY)),
        ]

        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.idle.eq(1)
                header = payload.word
                m.d.sync += [sequence.eq(header[frames.SEQUENCE.bits]), applying.eq(0)]
                m.d.sync += self._length.eq(header[frames.LENGTH.bits])
                for command, flag in self._is_command.items():
                    m.d.sync += flag.eq(header[frames.KIND.bits] == command)
                with m.If(self.mailbox.pending):
                    m.next = "START_CHECK"
            with m.State("START_CHECK"):
                m.d.comb += [payload.start.eq(1), blocks.clear.eq(1)]
                m.next = "CHECK"
            with m.State("CHECK"):
                # After a reset, reply to any sequence number, so that the Pi detects the reset.
                was_reset = ~control.connected & ~self._is_command[Command.CONNECT]
                with m.If(payload.done):
                    with m.If(is_next_sequence | self._is_command[Command.IDENTIFY] | was_reset):
                        m.next = "AWAIT_PAGES"
                    with m.Else():
                        m.next = "RELEASE"
            with m.State("AWAIT_PAGES"):
                m.d.sync += self.pages.request.eq(needs_pages)
                with m.If(self.pages.granted | ~needs_pages):
                    m.next = "DECIDE"
            with m.State("DECIDE"):
                self._decide_outcome(m, well_formed, is_late)
                m.next = "START_APPLY"
            with m.State("START_APPLY"):
                # A timely MOVE feeds the watchdog, even if the axes have halted.
                is_timely = outcome.matches(Outcome.DONE, Outcome.NOT_RUNNING)
                m.d.sync += control.feed_watchdog.eq(self._is_command[Command.MOVE] & is_timely)
                m.d.sync += applying.eq(outcome == Outcome.DONE)
                m.d.comb += payload.start.eq(1)
                m.next = "APPLY"
            with m.State("APPLY"):
                with m.If(payload.done):
                    m.next = "AWAIT_ENGINE"
            with m.State("AWAIT_ENGINE"):
                with m.If(~self.scoring.busy):
                    m.d.comb += reply.start.eq(1)
                    m.next = "REPLY"
            with m.State("REPLY"):
                with m.If(reply.done):
                    with m.If(~self._is_command[Command.IDENTIFY] & control.connected):
                        m.d.sync += self.last_sequence.eq(sequence)
                    m.d.sync += self.pages.request.eq(0)
                    m.next = "RELEASE"
            with m.State("RELEASE"):
                m.d.comb += self.mailbox.release.eq(1)
                m.next = "IDLE"

        m.d.comb += [
            payload.length.eq(self._length),
            payload.buffer_word.eq(self.mailbox.request_word),
            self.mailbox.request_address.eq(payload.address),
            blocks.is_configure.eq(self._is_command[Command.CONFIGURE]),
            blocks.valid.eq(payload.tail_valid & has_blocks),
            blocks.word.eq(payload.word),
            control.watchdog_ticks.eq(first_word),
            reply.sequence.eq(sequence),
        ]
        self._apply_request(m, applying, payload, blocks, reply)
        self._connect_reply(m, reply, needs_pages)
        return m

    def _has_valid_length(self) -> Value:
        """Return a bit that is high when the command is known and its payload length is valid."""
        length = self._length
        length_checks = {
            Command.CONFIGURE: length != 0,
            Command.MOVE: (length != 0)
            & (length <= frames.compute_max_move_words(self._spec.axes)),
            Command.LOAD: length != 0,
            Command.SEAL: length == 2,
            Command.SCORE: (length == self.scoring.feature_words) | ~self.scoring.library_valid,
        }
        return Cat(
            flag & length_checks.get(command, length == 0)
            for command, flag in self._is_command.items()
        ).any()

    def _decide_outcome(self, m: Module, well_formed: Value, is_late: Value) -> None:
        """Register the request's outcome: the first refusal that applies, or DONE."""
        control, is_move = self.control, self._is_command[Command.MOVE]
        needs_disarming = self._is_any_command(Command.CONFIGURE, Command.LOAD, Command.SEAL)
        refusals = {
            Outcome.NOT_CONNECTED: ~control.connected
            & ~self._is_any_command(Command.IDENTIFY, Command.CONNECT),
            Outcome.MALFORMED: ~well_formed,
            Outcome.ARMED: needs_disarming & control.armed,
            Outcome.NOT_READY: self._is_command[Command.ARM] & ~control.can_arm,
            Outcome.NO_LIBRARY: self._is_command[Command.SCORE] & ~self.scoring.library_valid,
            Outcome.LATE: is_move & is_late,
            Outcome.NOT_RUNNING: is_move & ~control.running,
        }
        m.d.sync += self._outcome.eq(Outcome.DONE)
        for refusal, applies in reversed(refusals.items()):  # the first listed has priority
            with m.If(applies):
                m.d.sync += self._outcome.eq(refusal)

    def _apply_request(
        self,
        m: Module,
        applying: Value,
        payload: PayloadReader,
        blocks: BlockUnpacker,
        reply: ReplyWriter,
    ) -> None:
        """Add the logic that executes a validated request while `applying` is high.

        It pulses the safety supervisor's command strobes, passes `payload` to the likelihood
        engine, and writes `blocks` to the axes' registers. `reply` supplies the read addresses for
        its body.
        """
        control, scoring, pages = self.control, self.scoring, self.pages

        def gate_strobe(command: Command, event: Value) -> Value:
            """Return the pulse `event`, gated to when `command` is being applied."""
            return applying & self._is_command[command] & event

        strobes = {
            Command.CONNECT: control.connect,
            Command.CONFIGURE: control.configure,
            Command.ARM: control.arm,
            Command.HALT: control.halt,
            Command.DISARM: control.disarm,
            Command.RESET: control.reset_faults,
        }
        for command, strobe in strobes.items():
            m.d.sync += strobe.eq(gate_strobe(command, payload.done))

        m.d.sync += [
            scoring.write_library.eq(gate_strobe(Command.LOAD, payload.tail_valid_next)),
            scoring.write_shape.eq(gate_strobe(Command.SEAL, payload.head_valid_next)),
            scoring.verify.eq(gate_strobe(Command.SEAL, payload.tail_valid_next)),
            scoring.write_feature.eq(
                gate_strobe(Command.SCORE, payload.head_valid_next | payload.tail_valid_next)
            ),
            scoring.start.eq(gate_strobe(Command.SCORE, payload.done_next)),
        ]
        m.d.comb += [scoring.data.eq(payload.word), scoring.score_address.eq(reply.body_index)]
        with m.If(payload.start):
            m.d.sync += scoring.address.eq(0)
        with m.Elif(payload.head_valid & self._is_command[Command.LOAD]):
            m.d.sync += scoring.address.eq(payload.word)
        with m.Elif(payload.head_valid | payload.tail_valid):
            m.d.sync += scoring.address.eq(scoring.address + 1)

        word_bits = (len(Telemetry) - 1).bit_length()
        m.d.comb += [
            pages.write.eq(applying & blocks.write),
            pages.write_data.eq(blocks.data),
            pages.axis.eq(Mux(blocks.write, blocks.axis, reply.body_index[word_bits:])),
            pages.offset.eq(Mux(blocks.write, blocks.offset, reply.body_index[:word_bits])),
        ]

    def _connect_reply(self, m: Module, reply: ReplyWriter, with_telemetry: Value) -> None:
        """Connect `reply` to the status, the tick, the source of its body and the reply buffer."""
        control, scoring = self.control, self.scoring
        state = {
            State.CONNECTED: control.connected,
            State.CONFIGURED: control.configured,
            State.ARMED: control.armed,
            State.RUNNING: control.running,
            State.SETTLED: control.settled,
            State.LIBRARY_VALID: scoring.library_valid,
            State.STOP_OPEN: control.stop_open,
        }
        m.d.comb += [
            reply.status[frames.OUTCOME.bits].eq(self._outcome),
            reply.status[frames.STATE.bits].eq(Cat(state[flag] for flag in State)),
            reply.status[frames.FAULTY_AXES.bits].eq(control.faulty_axes),
            reply.status[frames.FAULTS.bits].eq(control.faults),
            reply.tick.eq(self.tick),
            reply.last_sequence.eq(self.last_sequence),
            reply.is_identify.eq(self._is_command[Command.IDENTIFY]),
            reply.body_word.eq(Mux(with_telemetry, self.pages.read_data, scoring.score)),
            self.mailbox.reply_address.eq(reply.address),
            self.mailbox.reply_word.eq(reply.word),
            self.mailbox.reply_write.eq(reply.write),
        ]
        m.d.sync += reply.body_length.eq(0)
        with m.If(with_telemetry):
            m.d.sync += reply.body_length.eq(self._spec.axes * len(Telemetry))
        with m.If(self._is_command[Command.IDENTIFY]):
            m.d.sync += reply.body_length.eq(len(Identity))
        with m.If(self._is_command[Command.SCORE] & (self._outcome == Outcome.DONE)):
            m.d.sync += reply.body_length.eq(scoring.state_count)
