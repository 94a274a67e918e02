"""A simulated board: the real gateware, compiled, with motor models on its pins."""

import ctypes
import weakref

import numpy as np
from numpy.typing import NDArray

from tactum.wire.boards import CoreSpec
from tactum_sim import pins
from tactum_sim.compiler import get_core_library
from tactum_sim.motors import Motors
from tactum_sim.stepping import SIMULATOR_STATE_DTYPE, run_cycles, run_transfer

ENCODER_EDGE_S = 0.25e-6
PHYSICS_STEP_S = 25e-6
TRANSFER_GAP_S = 15e-6  # approximately the time that Linux takes to start a transfer
_NO_TRACE = np.empty(0, np.int64)


class SimulatedBoard:
    """A `tactum.link.port.Port` whose simulated time advances only during its own calls.

    Pin arguments and results use the bit positions in `tactum_sim.pins`.
    """

    def __init__(self, spec: CoreSpec, motors: Motors, spi_hz: float = 4e6) -> None:
        """Load the core for `spec`, compiling it if not cached, and run it for TRANSFER_GAP_S.

        The simulation updates `motors` in place. `spi_hz` is the initial SCK frequency.

        Raises:
            UserError: The core is not cached, and the C++ compiler is missing or fails.
        """
        self.spec, self.motors, self.spi_hz = spec, motors, spi_hz
        library = ctypes.CDLL(str(get_core_library(spec)))
        library.core_create.restype = ctypes.c_void_p
        core = library.core_create()
        weakref.finalize(self, library.core_destroy, ctypes.c_void_p(core))

        self._states = np.zeros(1, SIMULATOR_STATE_DTYPE)
        state = self._state = self._states[0]
        state["step_function"] = ctypes.cast(library.core_step, ctypes.c_void_p).value
        state["core"], state["clock_hz"] = core, spec.clock_hz
        edge_cycles = state["encoder_cycles"] = max(4, self._count_cycles(ENCODER_EDGE_S))
        state["physics_cycles"] = self._count_cycles(PHYSICS_STEP_S) // edge_cycles * edge_cycles
        state["link_inputs"] = 1 << pins.CS_N
        self.sleep(TRANSFER_GAP_S)

    def transfer(self, data: bytes) -> bytes:
        """Simulate one SPI transfer of `data` and the gap after it; return the bytes received."""
        half_bit_cycles = self.spec.clock_hz / self.spi_hz / 2
        sent = np.frombuffer(data, np.uint8)
        received = run_transfer(self._states, self.motors, sent, half_bit_cycles)
        self.sleep(TRANSFER_GAP_S)
        return received.tobytes()

    def set_clock(self, clock_hz: int) -> None:
        """Set the SCK frequency of later transfers."""
        self.spi_hz = clock_hz

    def now_s(self) -> float:
        """Return the simulated time, in seconds."""
        return int(self._state["cycle"]) / self.spec.clock_hz

    def sleep(self, duration_s: float) -> None:
        """Run the core and the motors for `duration_s` of simulated time."""
        run_cycles(self._states, self.motors, self._count_cycles(duration_s), _NO_TRACE)

    def trace_outputs(self, duration_s: float) -> NDArray[np.int64]:
        """Run for `duration_s`, and return the FPGA's output pins as a bit mask per clock cycle."""
        outputs = np.zeros(self._count_cycles(duration_s), np.int64)
        run_cycles(self._states, self.motors, len(outputs), outputs)
        return outputs

    @property
    def outputs(self) -> int:
        """The simulated FPGA's output pin levels (MISO, enable and motor pins) as a bit mask."""
        return int(self._state["outputs"])

    def force_high(self, pin: int, forced: bool = True) -> None:
        """Force the input `pin` high, or release it if `forced` is false.

        A high level opens the stop loop or a switch, or resets the core.
        """
        self._state["forced_high"] = self._state["forced_high"] & ~(1 << pin) | forced << pin

    def invert_inputs(self, *inputs: int) -> None:
        """Toggle the inversion of each of the pins `inputs`, to simulate noise."""
        self._state["inverted"] ^= sum(1 << pin for pin in inputs)

    def _count_cycles(self, duration_s: float) -> int:
        """Return `duration_s` in cycles of the core's clock, rounded to the nearest."""
        return round(duration_s * self.spec.clock_hz)
