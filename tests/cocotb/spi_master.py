"""An SPI master in mode 0, with random timing."""

from cocotb.triggers import Timer


async def transfer_spi(sck, cs_n, mosi, miso, data, rng, half_bit_ps):
    """Transfer `data` on the four SPI signals, and return the bytes received.

    The half-bit period is drawn from the range `half_bit_ps` for each transfer, the duty cycle
    varies for each bit, and the gaps for each byte.
    """
    half_ps = rng.randint(*half_bit_ps)

    def wait_half_bits(min_half_bits, max_half_bits):
        return Timer(rng.randint(int(min_half_bits * half_ps), int(max_half_bits * half_ps)), "ps")

    received = 0
    cs_n.value = 0
    for byte in data:
        if rng.random() < 0.3:
            await wait_half_bits(1, 4)
        for shift in reversed(range(8)):
            mosi.value = byte >> shift & 1
            await wait_half_bits(1, 1.3)
            received = received << 1 | int(miso.value)
            sck.value = 1
            await wait_half_bits(1, 1.3)
            if rng.random() < 0.5:  # the master may change MOSI as soon as it has been sampled
                mosi.value = rng.getrandbits(1)
            sck.value = 0
    await wait_half_bits(0.1, 3)
    cs_n.value = 1
    return received.to_bytes(len(data))
