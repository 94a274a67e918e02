import numpy as np
import pytest
from amaranth.lib.crc.catalog import CRC32_BZIP2
from hypothesis import given
from hypothesis import strategies as st

from tactum.wire import frames
from tactum.wire.fields import BitField
from tactum.wire.registers import GAIN_EXPONENT, GAIN_MANTISSA, encode_gain


def test_crc_matches_published_check_value():
    assert frames.compute_crc(b"123456789").hex() == "fc891918"


@given(st.binary(max_size=64))
def test_crc_matches_amaranth(data):
    assert int.from_bytes(frames.compute_crc(data)) == CRC32_BZIP2(data_width=8).compute(data)


@given(st.lists(st.integers(0, 2**32 - 1), max_size=20), st.data())
def test_decode_reply_rejects_truncated_or_corrupt_frame(words, data):
    reply = frames.encode_frame(frames.MARKER_READY, 9, frames.pack_words(words))
    assert frames.decode_reply(reply + b"\0\0")[1:] == tuple(words)
    assert frames.decode_reply(reply[: data.draw(st.integers(0, len(reply) - 1))]) is None
    flipped = int.from_bytes(reply) ^ 1 << data.draw(st.integers(0, 8 * len(reply) - 1))
    assert frames.decode_reply(flipped.to_bytes(len(reply))) is None


@given(st.floats(2**-16, 65535))
def test_encode_gain_keeps_eight_bits_and_rounds_down(gain):
    word = encode_gain(gain)
    assert (
        gain * (1 - 1 / 255)
        < GAIN_MANTISSA.unpack(word) / 256 ** GAIN_EXPONENT.unpack(word)
        <= gain
    )


@pytest.mark.parametrize(("signed", "values"), [(False, range(16)), (True, range(-8, 8))])
def test_bit_field_packs_exactly_its_range(signed, values):
    field = BitField(3, 4, signed)
    words = [field.pack(value) for value in values]
    assert (field.min_value, field.max_value) == (values[0], values[-1])
    assert sorted(words) == list(range(0, 128, 8))
    assert field.pack_array(np.array(values)).tolist() == words
    assert [field.unpack(word | 0x187) for word in words] == list(values)
    for value in (values.start - 1, values.stop):
        with pytest.raises(OverflowError, match="does not fit in 4 bits"):
            field.pack(value)
