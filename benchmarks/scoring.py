"""Simulated cycle counts of the likelihood engine, for the core and board benchmarks."""

from amaranth.sim import Simulator, SimulatorContext

from tactum.recognition.quantize import QuantizedLibrary
from tactum_fpga.scoring.engine import LikelihoodEngine


def count_engine_cycles(library: QuantizedLibrary, lanes: int = 1) -> int:
    """Simulate one scoring run, and return the cycles from the start pulse to the last score."""
    engine, cycles = LikelihoodEngine(len(library.image), spram=False, lanes=lanes), 0

    async def testbench(ctx: SimulatorContext) -> None:
        nonlocal cycles
        for port, value in (engine.write_shape, library.shape_word), (engine.start, 0):
            ctx.set(engine.data, value)
            ctx.set(port, 1)
            await ctx.tick()
            ctx.set(port, 0)
        while ctx.get(engine.busy):
            await ctx.tick()
            cycles += 1

    simulator = Simulator(engine)
    simulator.add_clock(1e-6)
    simulator.add_testbench(testbench)
    simulator.run()
    return cycles + 2
