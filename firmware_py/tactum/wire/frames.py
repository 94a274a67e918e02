"""The frame format: big-endian 32-bit words in SPI mode 0, most significant bit first.

    request   header, payload..., CRC
    reply     header, status, tick, body..., CRC

Every transfer returns the reply to the last executed request, so the host follows a request with
transfers of zeros until the matching reply arrives.
"""

import struct
import zlib
from collections.abc import Sequence
from functools import cache

from tactum.wire.fields import WORD_BYTES, BitField, ProtocolCode

MAGIC = int.from_bytes(b"TACT")
PROTOCOL_VERSION = 3

# The header. KIND is the command in a request, and a marker in a reply.
KIND = BitField(24, 8)
LENGTH = BitField(16, 8)  # words between the header and the CRC
SEQUENCE = BitField(0, 16)
_HEADER = struct.Struct(">BBH")

# The markers share their first four bits, which are sent before the buffers' state has been
# synchronized from the core's clock domain.
MARKER_READY = 0x5C
MARKER_BUSY = 0x53

# The status word.
OUTCOME = BitField(28, 4)
STATE = BitField(20, 8)
FAULTY_AXES = BitField(12, 8)
FAULTS = BitField(0, 12)
REPLY_PREAMBLE_WORDS = 2  # the status word and the tick

# The header of a MOVE or CONFIGURE block. COUNT words follow, for one axis's page from OFFSET.
BLOCK_AXIS = BitField(16, 3)
BLOCK_OFFSET = BitField(8, 7)
BLOCK_COUNT = BitField(0, 7)

MAX_LEAD_TICKS = 1 << 16  # a MOVE's deadline must be fewer ticks ahead than this
MAX_WATCHDOG_TICKS = (1 << 16) - 1


def compute_max_move_words(axis_count: int) -> int:
    """Return the maximum MOVE payload, in words, which the core can write between two ticks."""
    return min(1 + 36 * axis_count, LENGTH.max_value)


class Command(ProtocolCode):
    """The request codes. Each `meaning` gives the payload and the effect."""

    IDENTIFY = 1, "No payload. Executes with any sequence number; the body is the identity."
    CONNECT = 2, "No payload. Halts any motion; ARM then requires a new CONFIGURE."
    STATUS = 3, "No payload. Changes nothing."
    CONFIGURE = 4, "Watchdog ticks, then blocks of settings. Disarmed only. Clears homing."
    ARM = 5, "No payload. Starts running with empty queues. Requires a settled core and no fault."
    HALT = 6, "No payload. Every axis ramps down and holds."
    DISARM = 7, "No payload. Turns the outputs off immediately."
    RESET = 8, "No payload. Clears the faults. Starts no motion."
    MOVE = 9, "A deadline tick, then blocks of segments or orders. Feeds the watchdog."
    LOAD = 10, "A word address, then library words. Disarmed only."
    SEAL = 11, "The library's shape word and checksum. Disarmed only."
    SCORE = 12, "One sample's feature words; the body is one score for each state."


# The replies to all other commands carry every axis's telemetry.
COMMANDS_WITHOUT_TELEMETRY = (Command.IDENTIFY, Command.LOAD, Command.SEAL, Command.SCORE)


class Identity(ProtocolCode):
    """Word indices in the body of the reply to IDENTIFY."""

    MAGIC = 0, "`TACT`"
    VERSION = 1, "Protocol version"
    CLOCK_HZ = 2, "Frequency of the core's clock"
    TICK_CYCLES = 3, "Clock cycles per servo tick"
    AXES = 4, "Number of axes"
    LIBRARY_WORDS = 5, "Size of the library memory, in words"
    LAST_SEQUENCE = 6, "Sequence number of the last executed request"
    LANES = 7, "Number of Gaussians that the engine scores in parallel"
    WIRING_CHECKSUM = 8, "CRC-32 of the board's name and each signal's pin; 0 in simulation"


class Outcome(ProtocolCode):
    """The result of a request, in the status word. All but DONE are refusals."""

    DONE = 0, "the request took effect"
    MALFORMED = 1, "the request's command, length or addresses are not valid"
    NOT_CONNECTED = 2, "the core was reset, and needs CONNECT"
    ARMED = 3, "gains and libraries change only while disarmed"
    NOT_READY = 4, "the core is not configured, not settled, or has a fault"
    NOT_RUNNING = 5, "the core is not running"
    LATE = 6, "the request's deadline tick has passed"
    NO_LIBRARY = 7, "no library has passed its checksum"


class State(ProtocolCode):
    """Bits of the status word's state field."""

    CONNECTED = 1, "CONNECT has run since the last reset"
    CONFIGURED = 2, "CONFIGURE has run since CONNECT"
    ARMED = 4, "Outputs may be active"
    RUNNING = 8, "Axes follow their queues"
    SETTLED = 16, "Not running, and every set-point is at rest"
    LIBRARY_VALID = 32, "The library passed its checksum"
    STOP_OPEN = 64, "The emergency stop loop is open"


CRC_POLYNOMIAL = 0x04C11DB7  # CRC-32/BZIP2
CRC_RESIDUE = 0xC704DD7B  # the shift register's value after a valid frame and its CRC
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def compute_crc(data: bytes) -> bytes:
    """Return the CRC-32/BZIP2 of `data` as four big-endian bytes.

    It equals zlib's CRC-32 with the bits of each byte reversed, which is SPI's bit order.
    """
    return (
        zlib.crc32(data.translate(_BIT_REVERSAL_TABLE))
        .to_bytes(4, "little")
        .translate(_BIT_REVERSAL_TABLE)
    )


@cache
def _get_word_struct(word_count: int) -> struct.Struct:
    """Return the cached `Struct` for `word_count` big-endian unsigned 32-bit words."""
    return struct.Struct(f">{word_count}I")


def pack_words(words: Sequence[int]) -> bytes:
    """Serialize unsigned 32-bit `words` as big-endian bytes."""
    return _get_word_struct(len(words)).pack(*words)


def encode_frame(kind: int, sequence: int, payload: bytes = b"") -> bytes:
    """Return a complete frame: header, `payload` (whole words) and CRC.

    `kind` is a `Command` for a request, or a marker for a reply.
    """
    body = _HEADER.pack(kind, len(payload) // WORD_BYTES, sequence) + payload
    return body + compute_crc(body)


def decode_reply(received: bytes) -> tuple[int, ...] | None:
    """Return the words of the reply that starts `received`, header first and without the CRC.

    Return None if the reply is truncated, lacks the ready marker or fails its CRC.
    """
    if len(received) < WORD_BYTES or received[0] != MARKER_READY:
        return None
    word_count = 1 + received[1]
    end = word_count * WORD_BYTES
    if received[end : end + WORD_BYTES] != compute_crc(received[:end]):
        return None
    return _get_word_struct(word_count).unpack_from(received)


def count_reply_bytes(body_words: int) -> int:
    """Return the size of a whole reply frame whose body has `body_words` words."""
    return WORD_BYTES * (1 + REPLY_PREAMBLE_WORDS + body_words + 1)


def encode_block_header(axis: int, offset: int, count: int) -> int:
    """Return the header word for a write of `count` words at `offset` in `axis`'s register page."""
    return axis << BLOCK_AXIS.offset | offset << BLOCK_OFFSET.offset | count << BLOCK_COUNT.offset


def encode_block(axis: int, offset: int, words: Sequence[int]) -> list[int]:
    """Return a header word and then `words`: a write at `offset` in `axis`'s register page."""
    return [encode_block_header(axis, offset, len(words)), *words]
