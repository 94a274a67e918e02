"""Read-only memories."""

from collections.abc import Sequence

from amaranth import Cat, Module, Value
from amaranth.lib.memory import Memory

BLOCK_RAM_BITS = 4096  # of an iCE40 block RAM


def add_rom(m: Module, name: str, entries: Sequence[int], address: Value) -> Value:
    """Add a ROM of unsigned `entries` to `m`, and return the entry at `address`, one cycle later.

    The word is split into slices of one block RAM each, in submodules named `<name>_<low bit>`.
    Yosys 0.71 silently drops part of the contents of a wider memory, or of a one-bit slice.
    """
    depth = 1 << (len(entries) - 1).bit_length()
    width, max_slice_width = max(entries).bit_length(), min(BLOCK_RAM_BITS // depth, 16)
    slices = []
    for low_bit in range(0, width, max_slice_width):
        slice_width = min(max_slice_width, width - low_bit)
        if slice_width == 1:
            raise ValueError(f"ROM {name} would have a one-bit slice; widen its {width}-bit words")
        contents = [(entry >> low_bit) % (1 << slice_width) for entry in entries]
        table = Memory(shape=slice_width, depth=depth, init=contents, attrs={"rom_style": "block"})
        m.submodules[f"{name}_{low_bit}"] = table
        port = table.read_port()
        m.d.comb += port.addr.eq(address)
        slices.append(port.data)
    return Cat(slices)
