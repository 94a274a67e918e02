"""Building blocks of the protocol's declarations: bit fields, and codes with descriptions."""

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

WORD_BITS = 32
WORD_BYTES = 4
WORD_MASK = (1 << WORD_BITS) - 1


class BitField(NamedTuple):
    """The position and number format of a field in a 32-bit word or a 64-bit beat.

    Attributes:
        offset: Index of the least significant bit.
        width: Number of bits.
        signed: Whether the value is two's complement.
    """

    offset: int
    width: int
    signed: bool = False

    @property
    def bits(self) -> slice:
        """The slice that selects the field from an Amaranth value."""
        return slice(self.offset, self.offset + self.width)

    @property
    def min_value(self) -> int:
        """The minimum value that the field can hold."""
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def max_value(self) -> int:
        """The maximum value that the field can hold, which for an unsigned field is its mask."""
        return (1 << self.width - self.signed) - 1

    def pack(self, value: int) -> int:
        """Return a word with `value` in this field, or raise `OverflowError` if it does not fit."""
        if not self.min_value <= value <= self.max_value:
            raise OverflowError(f"{value} does not fit in {self.width} bits")
        return (value & (1 << self.width) - 1) << self.offset

    def pack_array(self, values: "NDArray[np.int64]") -> "NDArray[np.int64]":
        """Return one word for each of `values`, truncated to the field with no range check."""
        return (values & (1 << self.width) - 1) << self.offset

    def unpack(self, word: int) -> int:
        """Return the value of this field in `word`."""
        value = word >> self.offset & (1 << self.width) - 1
        return value - (value >> self.width - 1 << self.width) if self.signed else value


class ProtocolCode(IntEnum):
    """An integer code, with the `meaning` that messages and the protocol page show for it."""

    meaning: str

    def __new__(cls, value: int, meaning: str = "") -> Self:
        """Create an enum member whose value is the integer `value`, and attach `meaning` to it."""
        member = int.__new__(cls, value)
        member._value_ = value
        member.meaning = meaning
        return member


def sign_extend_word(word: int) -> int:
    """Return the low 32 bits of `word`, interpreted as two's complement."""
    return (word + (1 << WORD_BITS - 1) & WORD_MASK) - (1 << WORD_BITS - 1)
