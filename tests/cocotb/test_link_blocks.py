"""Unit tests of the link's components. The executor is tested as part of the whole core."""

import random

import cocotb
import pytest
from amaranth.lib.crc.catalog import CRC32_BZIP2

from tactum.wire import frames
from tactum.wire.boards import BOARDS
from tactum.wire.registers import ORDERS, QUEUE, QUEUE_TAIL, SETTINGS
from tactum_fpga.link.blocks import BlockUnpacker
from tactum_fpga.link.payload import PayloadReader
from tactum_fpga.link.reply import ReplyWriter
from tactum_fpga.link.spi import SpiTarget
from tests.cocotb.harness import simulate_block, start_block, step_cycle
from tests.cocotb.spi_master import transfer_spi


def append_crc(words):
    """Return `words` as bytes, followed by their CRC from Amaranth's implementation."""
    body = frames.pack_words(words)
    return body + CRC32_BZIP2(data_width=8).compute(body).to_bytes(4)


async def start_spi(dut):
    mailbox = ("release", "request_address", "reply_address", "reply_word", "reply_write")
    dut.cs_n.value = 1
    await start_block(dut, "sck", "mosi", *(f"mailbox__{name}" for name in mailbox))


async def write_reply(dut, reply):
    """Write the words `reply` to the reply buffer, and release the mailbox."""
    for address, word in enumerate(reply):
        dut.mailbox__reply_write.value = 1
        await step_cycle(dut, mailbox__reply_address=address, mailbox__reply_word=word)
    await step_cycle(dut, mailbox__reply_write=0, mailbox__release=1)
    await step_cycle(dut, mailbox__release=0)


@cocotb.test()
async def check_spi_at_any_clock_ratio(dut):
    rng = random.Random(6)
    await start_spi(dut)

    async def transfer_frame(data):
        # the core's half period is 5,000 ps
        half_bit_ps = rng.choice([(500, 2_000), (4_000, 6_000), (20_000, 30_000)])
        received = await transfer_spi(dut.sck, dut.cs_n, dut.mosi, dut.miso, data, rng, half_bit_ps)
        for _ in range(6):
            await step_cycle(dut)
        return received

    def make_random_frame(kind, length):
        return [kind << 24 | length << 16 | 7, *(rng.getrandbits(32) for _ in range(length))]

    for length in (0, 1, 255, *(rng.randrange(12) for _ in range(12))):
        request = make_random_frame(9, length)
        damaged = bytearray(append_crc(request))
        damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        for invalid_frame in (damaged, append_crc(request)[:-1]):
            await transfer_frame(invalid_frame)
            assert not dut.mailbox__pending.value

        await transfer_frame(append_crc(request) + bytes(rng.randrange(9)))
        assert dut.mailbox__pending.value
        assert (await transfer_frame(append_crc(make_random_frame(1, 1))))[0] == frames.MARKER_BUSY
        for address, word in enumerate(request):
            await step_cycle(dut, mailbox__request_address=address)
            assert dut.mailbox__request_word.value == word

        reply = make_random_frame(frames.MARKER_READY, rng.randrange(10))
        await write_reply(dut, reply)
        assert await transfer_frame(bytes(4 * len(reply) + 4)) == append_crc(reply)
        assert not dut.mailbox__pending.value


@cocotb.test()
async def check_reply_is_intact_during_next_request(dut):
    """The CRC is computed during transmission, so it cannot detect a partly overwritten reply."""
    rng = random.Random(7)
    replies = [[frames.MARKER_READY << 24 | 6 << 16 | n, *[n] * 6] for n in (1, 2, 3)]
    await start_spi(dut)

    async def reply_immediately():
        for reply in replies:
            while not dut.mailbox__pending.value:
                await step_cycle(dut)
            await write_reply(dut, reply)

    cocotb.start_soon(reply_immediately())
    request, received = append_crc([frames.Command.STATUS << 24]).ljust(32, b"\0"), []
    for _ in replies:
        pins = dut.sck, dut.cs_n, dut.mosi, dut.miso
        received.append(await transfer_spi(*pins, request, rng, (4_000, 6_000)))
        for _ in range(20):
            await step_cycle(dut)
    assert received[1:] == [append_crc(reply) for reply in replies[:-1]]


@cocotb.test()
async def check_block_writes_and_validation(dut):
    await start_block(dut, "clear", "is_configure", "valid", "word")

    async def unpack_blocks(words, is_configure=0):
        await step_cycle(dut, clear=1, valid=0, is_configure=is_configure)
        writes = []
        for word in words:
            await step_cycle(dut, clear=0, valid=1, word=word)
            if dut.write.value:
                writes.append(tuple(int(port.value) for port in (dut.axis, dut.offset, dut.data)))
        return writes if dut.well_formed.value else None

    wrapping_block = frames.encode_block(2, QUEUE.stop - 2, [5, 6, 7, 8])
    assert await unpack_blocks(wrapping_block + frames.encode_block(0, ORDERS.start, [9])) == [
        *[(2, QUEUE_TAIL, 2), (2, 126, 5), (2, 127, 6), (2, 64, 7), (2, 65, 8)],
        (0, ORDERS.start, 9),
    ]
    for offset in range(0, 128, 2):
        words = frames.encode_block(0, offset, [1, 2])
        assert bool(await unpack_blocks(words)) == (offset in QUEUE or offset + 1 in ORDERS)
        assert bool(await unpack_blocks(words, is_configure=1)) == (offset in SETTINGS)
    assert await unpack_blocks(wrapping_block[:-1]) is None
    assert await unpack_blocks(frames.encode_block(3, QUEUE.start, [1, 2])) is None
    assert await unpack_blocks(frames.encode_block(0, QUEUE.start + 1, [1, 2])) is None
    assert (
        await unpack_blocks(frames.encode_block(0, SETTINGS.stop - 1, [1, 2]), is_configure=1)
        is None
    )


@cocotb.test()
async def check_payload_order(dut):
    await start_block(dut, "start", "length", "buffer_word")
    for length in (0, 1, 2, 17, 255):
        words, address = [], 0
        await step_cycle(dut, start=1, length=length)
        while not dut.done.value:
            dut.buffer_word.value, address = 1000 + address, int(dut.address.value)
            await step_cycle(dut, start=0)
            if dut.head_valid.value or dut.tail_valid.value:
                words.append((int(dut.word.value), bool(dut.head_valid.value)))
        assert words == [(1001 + index, index == 0) for index in range(length)]
        await step_cycle(dut)


@cocotb.test()
async def check_reply_layout(dut):
    await start_block(dut, "start", "is_identify", "body_length", "body_word")
    await step_cycle(dut, sequence=77, last_sequence=76, status=0x123, tick=0x456)
    identity = [frames.MAGIC, frames.PROTOCOL_VERSION, 36_000_000, 1800, 4, 32768, 76, 1, 0]
    for is_identify, body in ((0, []), (0, list(range(500, 532))), (1, identity)):
        await step_cycle(dut, is_identify=is_identify, body_length=len(body))
        await step_cycle(dut, start=1)
        written, index = {}, 0
        while not dut.done.value:
            dut.body_word.value, index = 500 + index, int(dut.body_index.value)
            await step_cycle(dut, start=0)
            if dut.write.value:
                written[int(dut.address.value)] = int(dut.word.value)
        assert written == dict(enumerate([(2 + len(body)) << 16 | 77, 0x123, 0x456, *body]))


BLOCKS = {
    "spi": (SpiTarget, check_spi_at_any_clock_ratio),
    "spi_overlap": (SpiTarget, check_reply_is_intact_during_next_request),
    "blocks": (lambda: BlockUnpacker(3), check_block_writes_and_validation),
    "payload": (PayloadReader, check_payload_order),
    "reply": (lambda: ReplyWriter(BOARDS["icebreaker"]), check_reply_layout),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_link_block(name, tmp_path):
    make_design, test = BLOCKS[name]
    simulate_block(make_design(), tmp_path, __file__, test)
