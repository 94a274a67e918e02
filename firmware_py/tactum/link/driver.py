"""The core's commands as methods. The same driver serves every back end."""

from array import array
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tactum.errors import RigError, UserError
from tactum.link.port import Port
from tactum.link.transport import LinkError, Reply, build_invalid_reply_error, exchange_frames
from tactum.wire import frames
from tactum.wire.boards import MAX_AXES, CoreSpec
from tactum.wire.fields import WORD_BYTES, WORD_MASK
from tactum.wire.frames import Command, Identity, Outcome, State
from tactum.wire.registers import SETTINGS, TELEMETRY_WORDS, Setting
from tactum.wire.scores import MAX_LANES

if TYPE_CHECKING:
    from tactum.recognition.quantize import QuantizedLibrary

SETTLE_POLL_S = 0.001
SETTLE_TIMEOUT_S = 10.0  # longer than any stop ramp that a rig file can configure
SERVO_RANGE_HZ = (100, 1_000_000)


class CoreResetError(LinkError):
    """The FPGA was reset, and has lost its settings, library and homing."""


def _is_valid_identity(identity: Sequence[int]) -> bool:
    """Return whether the IDENTIFY body `identity` is complete and its values are in range."""
    if len(identity) < len(Identity) or not identity[Identity.TICK_CYCLES]:
        return False
    servo_hz = identity[Identity.CLOCK_HZ] / identity[Identity.TICK_CYCLES]
    return (
        SERVO_RANGE_HZ[0] <= servo_hz <= SERVO_RANGE_HZ[1]
        and 1 <= identity[Identity.AXES] <= MAX_AXES
        and 1 <= identity[Identity.LANES] <= MAX_LANES
        and identity[Identity.LAST_SEQUENCE] <= frames.SEQUENCE.max_value
    )


class CoreDriver:
    """Sends commands to one core. Construction connects, which halts any motion.

    Attributes:
        port: The back end's SPI port and clock.
        spec: The build parameters that the core reported.
    """

    def __init__(self, port: Port) -> None:
        """Connect to the core on `port` and read its `spec`. No library is loaded yet."""
        self.port = port
        self._library: QuantizedLibrary | None = None
        self.connect()

    def connect(self) -> None:
        """Read the core's identity into `spec`, adopt its sequence number, and send CONNECT.

        CONNECT halts any motion, and the core must then be configured before it is armed.
        """
        identity = self._read_identity(0)
        self.spec = CoreSpec(
            identity[Identity.CLOCK_HZ],
            identity[Identity.TICK_CYCLES],
            identity[Identity.AXES],
            identity[Identity.LIBRARY_WORDS],
            identity[Identity.LANES],
            identity[Identity.WIRING_CHECKSUM],
        )
        self._sequence = identity[Identity.LAST_SEQUENCE]
        # Identify again, so that the buffered reply cannot match the next sequence number.
        self._read_identity(self._sequence)
        self.execute_command(Command.CONNECT)

    def _read_identity(self, sequence: int) -> tuple[int, ...]:
        """Send IDENTIFY with the number `sequence`, and return the body, indexed by `Identity`.

        Raises:
            LinkError: The device is not a Tactum core of this protocol version, or reports invalid
                values.
        """
        identity = exchange_frames(self.port, Command.IDENTIFY, sequence, b"", len(Identity)).body
        if len(identity) <= Identity.VERSION or identity[Identity.MAGIC] != frames.MAGIC:
            raise LinkError(
                "the device on the link is not a Tactum core.", hint="Flash the board again."
            )
        if (version := identity[Identity.VERSION]) != frames.PROTOCOL_VERSION:
            raise LinkError(
                f"the core's protocol version must be {frames.PROTOCOL_VERSION}, got {version}.",
                hint="Run 'tactum build' and flash the board again.",
            )
        if not _is_valid_identity(identity):
            raise build_invalid_reply_error(f"the identity {list(identity)} is out of range")
        return identity

    def send_request(
        self, command: Command, payload: bytes = b"", body_words: int = 0, wait_s: float = 0
    ) -> Reply:
        """Send `command` with the next sequence number and return the reply, even a refusal.

        Args:
            command: The request's code.
            payload: Big-endian words.
            body_words: Expected length of the reply's body. Ignored if the reply carries telemetry.
            wait_s: Time that the core needs before the reply is worth polling for.

        Raises:
            CoreResetError: The core was reset after `connect`.
            LinkError: No valid reply arrived.
        """
        if has_telemetry := command not in frames.COMMANDS_WITHOUT_TELEMETRY:
            body_words = self.spec.axes * TELEMETRY_WORDS
        self._sequence = (self._sequence + 1) & frames.SEQUENCE.max_value
        reply = exchange_frames(self.port, command, self._sequence, payload, body_words, wait_s)
        if reply.outcome is Outcome.NOT_CONNECTED:
            raise CoreResetError(
                "the FPGA was reset or lost its clock, so homing is lost.",
                hint="Check its power supply.",
            )
        if len(reply.body) < body_words and (has_telemetry or reply.outcome is Outcome.DONE):
            raise build_invalid_reply_error(
                f"{command.name} got {len(reply.body)} of {body_words} words"
            )
        return reply

    def execute_command(
        self, command: Command, payload: bytes = b"", body_words: int = 0, wait_s: float = 0
    ) -> Reply:
        """Send `command` with `payload` to the FPGA core; return the reply, or raise `RigError`.

        The error means that the core refused the command, or that the link failed. `body_words` is
        the expected length of the reply's body, and `wait_s` the delay before polling for it.
        """
        reply = self.send_request(command, payload, body_words, wait_s)
        if reply.outcome is not Outcome.DONE:
            raise RigError(f"the core refused {command.name}: {reply.outcome.meaning}.")
        return reply

    def wait_until_settled(self) -> Reply:
        """Poll STATUS until the core is not running and all set-points are at rest.

        Return the first reply that reports this, with the SETTLED flag.

        Raises:
            RigError: The core has not reached that state after `SETTLE_TIMEOUT_S`.
        """
        deadline_s = self.port.now_s() + SETTLE_TIMEOUT_S
        while not (reply := self.execute_command(Command.STATUS)).state & State.SETTLED:
            if self.port.now_s() > deadline_s:
                raise RigError(
                    f"the axes did not come to rest within {SETTLE_TIMEOUT_S:g} s.",
                    hint="Press the emergency stop.",
                )
            self.port.sleep(SETTLE_POLL_S)
        return reply

    def configure_axes(
        self, watchdog_ticks: int, axis_settings: Sequence[Mapping[Setting, int]]
    ) -> Reply:
        """Write the watchdog timeout and each axis's settings, then wait for all axes to stop.

        The core must be disarmed, and loses its homing. Return the first status reply that has the
        SETTLED flag.
        """
        words = [watchdog_ticks]
        for axis, settings in enumerate(axis_settings):
            page = [settings[setting] & WORD_MASK for setting in Setting]
            words += frames.encode_block(axis, SETTINGS.start, page)
        self.execute_command(Command.CONFIGURE, frames.pack_words(words))
        return self.wait_until_settled()

    def send_move(self, deadline_tick: int, blocks: bytes = b"") -> Reply:
        """Send a MOVE request with `blocks`, and return the reply, even a refusal.

        `blocks` holds encoded writes to the axes' motion segment queues and to their effort,
        feedback and homing commands. The core refuses the request as LATE if `deadline_tick` has
        already run. A request that is on time feeds the watchdog, with or without blocks.
        """
        return self.send_request(
            Command.MOVE, (deadline_tick & WORD_MASK).to_bytes(WORD_BYTES) + blocks
        )

    def load_library(self, library: "QuantizedLibrary") -> None:
        """Write `library` to the disarmed core, and have the core verify its checksum.

        Raises:
            UserError: The library is larger than the core's memory.
            RigError: The core refuses the commands, or the checksum fails.
        """
        image = library.image
        if len(image) > self.spec.library_words:
            raise UserError(
                f"the library needs {len(image)} words, and this core holds "
                f"{self.spec.library_words}.",
                hint="Train it again with --board and this board's name.",
            )
        chunk_words = frames.LENGTH.max_value - 1
        for address in range(0, len(image), chunk_words):
            chunk = image[address : address + chunk_words].tolist()
            self.execute_command(Command.LOAD, frames.pack_words([address, *chunk]))
        reply = self.execute_command(
            Command.SEAL, frames.pack_words([library.shape_word, library.checksum])
        )
        if not reply.state & State.LIBRARY_VALID:
            raise RigError(
                "the library failed its checksum in the core.", hint="Check the board's power."
            )
        self._library = library
        self._scoring_s = library.shape.count_read_cycles(self.spec.lanes) / self.spec.clock_hz

    def score(self, codes: NDArray[np.int16]) -> NDArray[np.int32]:
        """Score one sample's quantized features, `codes`, against the library loaded in the FPGA.

        Return the log-likelihood under each state's Gaussian mixture, in 1/1024 nat.
        """
        library = self._library
        if library is None:
            raise RigError("no library is loaded in the core.", hint="Load one before scoring.")
        features = library.pack_features(codes)
        reply = self.execute_command(Command.SCORE, features, library.state_count, self._scoring_s)
        return np.frombuffer(array("I", reply.body), np.int32)
