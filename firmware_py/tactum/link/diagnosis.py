"""Diagnosis of a faulty SPI link from the bytes received."""

from collections.abc import Sequence
from typing import NamedTuple

from tactum.wire.frames import MARKER_BUSY, MARKER_READY, decode_reply


class Diagnosis(NamedTuple):
    """The likely cause of a link failure, and the corrective action."""

    cause: str
    hint: str


def _remove_bit_delay(received: bytes, delay_bits: int) -> bytes:
    """Return `received` shifted to undo a delay of `delay_bits`, at the same length.

    A negative delay means that the first bits were missed; they are restored from the ready marker.
    """
    value, size = int.from_bytes(received), len(received)
    if delay_bits > 0:
        value = value << delay_bits & (1 << 8 * size) - 1
    else:
        value = value >> -delay_bits | MARKER_READY >> 8 + delay_bits << 8 * size + delay_bits
    return value.to_bytes(size)


def diagnose_link(replies: Sequence[bytes]) -> Diagnosis:
    """Return the likely cause of a request's timeout, from the `replies` received while polling."""
    byte_values = set(b"".join(replies))
    if byte_values <= {0x00} or byte_values <= {0xFF}:
        return Diagnosis(
            f"MISO is stuck {'high' if 0xFF in byte_values else 'low'}.",
            "Check that the board has power and Tactum's bitstream, and the MISO, SCLK and chip "
            "select wires.",
        )
    if any(decode_reply(reply) for reply in replies):
        return Diagnosis(
            "the core sends valid replies but accepts no request.",
            "Check the MOSI wire, lower link.clock_hz, and check that nothing else uses this SPI "
            "device.",
        )
    for delay_bits in (1, -1, 2, -2):
        if any(decode_reply(_remove_bit_delay(reply, delay_bits)) for reply in replies):
            return Diagnosis(
                f"MISO is shifted: it arrives {abs(delay_bits)} bit "
                f"{'late' if delay_bits > 0 else 'early'}.",
                "Lower link.clock_hz, shorten the wires, and check SCLK for ringing.",
            )
    if all(reply[0] == MARKER_BUSY for reply in replies):
        return Diagnosis(
            "the core stays busy, so its clock is not running.",
            "Check the board's power, and flash it again.",
        )
    return Diagnosis(
        "every reply fails its CRC.",
        "Lower link.clock_hz, shorten the wires, check the ground wire, and check that the board "
        "holds Tactum's bitstream.",
    )
