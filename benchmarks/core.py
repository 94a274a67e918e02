"""Measure the simulated core's multiplier utilization, scoring time and sample-to-motor latency.

    python -m benchmarks.core

The gateware runs at the iCEBreaker's clock frequency. Computation on the Pi takes no simulated
time, and each SPI transfer starts 15 us after the previous one.
"""

import timeit
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.loop import build_library_and_samples
from benchmarks.scoring import count_engine_cycles
from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.gesture_control import GestureBehavior
from tactum.config.actions import BindingConfig, GuidanceConfig
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline
from tactum.link.driver import CoreDriver
from tactum.recognition.quantize import QuantizedLibrary
from tactum.recognition.scorer import Scorer
from tactum.sensors import Sample
from tactum.wire.boards import get_core_spec
from tactum.wire.scores import TERMS_PER_BEAT
from tactum_host.terminal.tables import format_table
from tactum_sim.board import SimulatedBoard
from tests.support.rig_bench import (
    MOTOR_PINS,
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
)
from tests.support.scoring_cases import make_random_library

SPI_CLOCKS_HZ = (4_000_000, 16_000_000)
# (states, Gaussians per state, features). The last two fill the iCEBreaker's memory.
LIBRARY_SHAPES = [(3, 2, 3), (8, 8, 6), (16, 16, 6), (32, 56, 6), (32, 11, 16)]
LANE_MULTIPLIERS = TERMS_PER_BEAT + 1  # the extra multiplier is the squarer
PHASE_COUNT = 4  # sample arrival times to test within one servo tick


def generate_libraries() -> Iterator[tuple[str, int, int, QuantizedLibrary]]:
    """Yield (label, Gaussian count, feature count, random quantized library) per shape."""
    for state_count, gaussians_per_state, feature_count in LIBRARY_SHAPES:
        library = make_random_library(
            np.random.default_rng(0), feature_count, [gaussians_per_state] * state_count
        )
        yield (
            f"{state_count} x {gaussians_per_state} x {feature_count}",
            state_count * gaussians_per_state,
            feature_count,
            library,
        )


def report_cycles():
    """Print the engine's cycles per Gaussian against the minimum that its multipliers allow."""
    rows = [["library", "products", "lanes", "limit", "cycles", "multipliers busy"]]
    for name, gaussian_count, feature_count, library in generate_libraries():
        product_count = feature_count * (feature_count + 1) // 2 + feature_count
        for lanes in (1, 2) if gaussian_count < 1000 else ():
            min_cycles = product_count / (lanes * LANE_MULTIPLIERS)
            cycles = count_engine_cycles(library, lanes) / gaussian_count
            rows.append(
                [
                    name,
                    product_count,
                    lanes,
                    f"{min_cycles:.1f}",
                    f"{cycles:.2f}",
                    f"{min_cycles / cycles:.0%}",
                ]
            )
    print("Per Gaussian", format_table([list(map(str, row)) for row in rows]), sep="\n")


def report_scoring():
    """Print the time to score one sample on the CPU, in the engine, and with the SPI round trip."""
    rows = [["library", "CPU us", "engine us", "with SPI at 4 MHz", "at 16 MHz", "over the CPU's"]]
    board: SimulatedBoard = make_compiled_board(make_rig(make_servo_axis(), clock="real"))
    core = CoreDriver(board)
    for name, _, feature_count, library in generate_libraries():
        sample, score, round_trips_s = np.zeros(feature_count), Scorer(library).score, []
        score(sample)
        cpu_s = min(timeit.repeat(lambda: score(sample), number=200, repeat=30)) / 200  # noqa: B023
        core.load_library(library)
        for clock_hz in SPI_CLOCKS_HZ:
            board.set_clock(clock_hz)
            start_s = board.now_s()
            core.score(np.zeros(feature_count, np.int16))
            round_trips_s.append(board.now_s() - start_s)
        engine_s = library.shape.count_read_cycles(1) / get_core_spec("icebreaker").clock_hz
        times_us = (f"{1e6 * time_s:.1f}" for time_s in (cpu_s, engine_s, *round_trips_s))
        rows.append([name, *times_us, f"{round_trips_s[-1] / cpu_s:.0f}"])
    print("One sample scored", format_table(rows), sep="\n")


class PinMonitor:
    """An SPI port that records in `changed_s` when the motor pins first leave `initial_pins`."""

    def __init__(self, board: SimulatedBoard):
        self._board, self.now_s, self.initial_pins, self.changed_s = board, board.now_s, None, None

    def transfer(self, data):
        return self._board.transfer(data)

    def sleep(self, duration_s):
        start_s, pins = self.now_s(), self._board.trace_outputs(duration_s) & MOTOR_PINS
        if (
            self.initial_pins is not None
            and self.changed_s is None
            and (pins != self.initial_pins).any()
        ):
            self.changed_s = (
                start_s + np.argmax(pins != self.initial_pins) / self._board.spec.clock_hz
            )


def measure_latencies_s(clock_hz, effort, phase):
    """Return the times from submitting a sample until its scores return and until the PWM changes.

    `phase` is the sample's arrival time as a fraction of a servo tick. Guidance is a velocity if
    `effort` is None, and otherwise an effort.
    """
    library, samples = build_library_and_samples()
    guide_options = {"dwell_s": 0, "axes": {"x": library.outputs[0]}, "gain": 1e3, "effort": effort}
    rig = replace(
        make_rig(make_servo_axis(), clock="real", clock_hz=clock_hz),
        bindings=tuple(BindingConfig(name, "guide", **guide_options) for name in library.gestures),
        guidance=GuidanceConfig(blend_s=0),
    )
    board: SimulatedBoard = make_compiled_board(rig)
    port = PinMonitor(board)
    bench = Bench(rig, board, port)
    pipeline = GuidancePipeline(library, library, "")
    gestures = GestureBehavior(
        bench.machine, pipeline, BindingDispatcher(rig, library), EventLogger(port)
    )
    gestures.attach_core()
    bench.arm_axes().run_for(0.003)
    board.sleep(phase / board.spec.servo_hz)
    port.initial_pins, start_s = bench.motor_pins, board.now_s()
    gestures.handle_samples([Sample(0.0, samples[0])], 0.0, may_move=True)
    scored_s = board.now_s()
    bench.machine.update_core()
    # A change during the reply's transfer is detected afterwards, so this is an upper bound.
    port.sleep(0.002)
    return scored_s - start_s, port.changed_s - start_s


def report_latency():
    """Print the worst latencies over all phases, for each guidance mode and SPI clock."""
    rows = [["guidance as", "SPI MHz", "scores back us", "PWM changes us"]]
    for name, effort in (("velocity", None), ("effort", 0.1)):
        for clock_hz in SPI_CLOCKS_HZ:
            trials = [
                measure_latencies_s(clock_hz, effort, phase / PHASE_COUNT)
                for phase in range(PHASE_COUNT)
            ]
            scored_us, moved_us = 1e6 * np.max(trials, axis=0)
            rows.append([name, f"{clock_hz / 1e6:g}", f"{scored_us:.0f}", f"{moved_us:.0f}"])
    print("From sample to motor pin, at worst", format_table(rows), sep="\n")


if __name__ == "__main__":
    report_cycles()
    report_scoring()
    report_latency()
