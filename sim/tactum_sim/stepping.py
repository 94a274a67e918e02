"""The simulator's inner loops, which step the core and the motors by clock cycles and SPI bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tactum.jit import jit
from tactum_sim import pins
from tactum_sim.motors import Motors, advance_physics, sample_output_pins, update_input_pins

SIMULATOR_STATE_DTYPE = np.dtype(
    [
        ("step_function", np.int64),  # this and `core` are addresses in the compiled core's library
        ("core", np.int64),
        ("clock_hz", np.float64),
        ("encoder_cycles", np.int64),  # the minimum interval between an encoder's edges
        ("physics_cycles", np.int64),  # a multiple of encoder_cycles
        ("cycle", np.int64),
        ("fractional_cycles", np.float64),  # the fraction of a cycle carried between SPI edges
        ("link_inputs", np.int64),
        ("motor_inputs", np.int64),
        ("forced_high", np.int64),  # mask of inputs held high, such as the stop loop or reset
        ("inverted", np.int64),
        ("outputs", np.int64),
    ]
)


def _define_indirect_call(typing_context: Any, *arguments: Any) -> Any:
    """Return the numba signature and code generator of an indirect call.

    The intrinsic's first argument is the address of an `int64(int64, int64)` function, which is
    called with the other two.
    """

    def generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit LLVM IR that calls the function at address `values[0]` with `values[1:]`."""
        word = ir.IntType(64)
        function = builder.inttoptr(values[0], ir.FunctionType(word, [word, word]).as_pointer())
        return builder.call(function, values[1:])

    return types.int64(types.int64, types.int64, types.int64), generate_call


# Calling by address lets numba cache these loops; referring to a ctypes function would not.
_step_core: Callable[[int, int, int], int] = intrinsic(
    lambda context, function, core, inputs: _define_indirect_call(context)
)


@jit()
def _evaluate_core(state: Any, clock: int) -> None:
    """Apply the input pins in `state` to the compiled core, and store its outputs there.

    With `clock` = 1 the core runs one clock cycle. With 0 it only responds to the inputs.
    """
    inputs = (state.link_inputs | state.motor_inputs | state.forced_high) ^ state.inverted
    state.outputs = _step_core(state.step_function, state.core, inputs | clock << pins.CLOCK)


@jit()
def run_cycles(states: NDArray[Any], motors: Motors, cycles: int, trace: NDArray[Any]) -> None:
    """Advance the core in `states[0]` and `motors` by `cycles` clock cycles.

    The output pins of the first `len(trace)` cycles are stored in `trace`.
    """
    state = states[0]
    for index in range(cycles):
        _evaluate_core(state, 1)
        sample_output_pins(motors, state.outputs)
        if index < len(trace):
            trace[index] = state.outputs
        state.cycle += 1
        if state.cycle % state.encoder_cycles == 0:
            if state.cycle % state.physics_cycles == 0:
                advance_physics(motors, state.physics_cycles, state.physics_cycles / state.clock_hz)
            state.motor_inputs = update_input_pins(motors)


@jit()
def run_transfer(
    states: NDArray[Any], motors: Motors, sent: NDArray[np.uint8], half_bit_cycles: float
) -> NDArray[np.uint8]:
    """Perform one SPI mode 0 transfer of the bytes `sent`, and return the bytes received.

    The core and `motors` advance by `half_bit_cycles` clock cycles, which may be fractional, per
    SCK edge.
    """
    state, no_trace = states[0], np.empty(0, np.int64)
    received = np.zeros(len(sent), np.uint8)
    last_edge = 16 * len(sent)
    for edge in range(last_edge + 1):
        sck, index, shift = edge & 1, edge // 16, 7 - edge // 2 % 8
        mosi = sent[index] >> shift & 1 if edge < last_edge else 0
        state.link_inputs = sck << pins.SCK | mosi << pins.MOSI
        state.fractional_cycles += half_bit_cycles
        cycles = int(state.fractional_cycles)
        state.fractional_cycles -= cycles
        if cycles:
            run_cycles(states, motors, cycles, no_trace)
        else:
            _evaluate_core(state, 0)
        # MISO changes only on falling edges, so it still has its value at this rising edge.
        if sck:
            received[index] |= (state.outputs >> pins.MISO & 1) << shift
    state.link_inputs = 1 << pins.CS_N
    return received
