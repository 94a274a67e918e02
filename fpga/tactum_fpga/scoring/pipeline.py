"""Registers for pipelines that never stall."""

from amaranth import Module, Signal, Value


def add_register(m: Module, value: Value, name: str) -> Signal:
    """Return `value` delayed by one cycle.

    The register has no reset, so synthesis can pack it into a DSP block.
    """
    register = Signal(value.shape(), name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def add_delay_line(m: Module, value: Value, cycles: int, name: str) -> list[Value]:
    """Return a list whose item `n` is `value` delayed by `n` cycles, for `n` from 0 to `cycles`.

    A reset clears the registers.
    """
    taps = [value]
    for delay in range(1, cycles + 1):
        taps.append(Signal(value.shape(), name=f"{name}_{delay}"))
        m.d.sync += taps[delay].eq(taps[delay - 1])
    return taps
