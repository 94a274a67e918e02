"""The `sim` back end: the compiled gateware with simulated motors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tactum.config.rig import RigConfig
from tactum.wire.boards import CoreSpec, get_core_spec
from tactum_sim.board import SimulatedBoard
from tactum_sim.motors import create_motors

SLOW_SERVO_HZ = 1000
SLOW_CYCLES_PER_AXIS = 500
SLOW_AXIS_COUNTS = (2, 4, 8)  # few sizes, because each needs its own compilation


def get_simulated_spec(rig: RigConfig) -> CoreSpec:
    """Return the parameters of the core to simulate for `rig`.

    With `sim.clock = "real"` this is the board's core. Otherwise it is the same gateware with only
    enough axes for the rig, and a clock slow enough to simulate in real time.
    """
    spec = get_core_spec(rig.board)
    if rig.sim.clock == "real":
        return spec
    axis_count = next(size for size in SLOW_AXIS_COUNTS if size > max(rig.ports, default=0))
    tick_cycles = SLOW_CYCLES_PER_AXIS * axis_count
    return replace(
        spec, clock_hz=SLOW_SERVO_HZ * tick_cycles, tick_cycles=tick_cycles, axes=axis_count
    )


@contextmanager
def open_port(rig: RigConfig) -> Iterator[SimulatedBoard]:
    """Yield a simulated board with the motors of `rig`."""
    spec = get_simulated_spec(rig)
    yield SimulatedBoard(spec, create_motors(rig, spec.axes), rig.link.clock_hz)
