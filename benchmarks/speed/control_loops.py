"""Control loops that run one tick per call, with a new sample on each tick."""

import itertools
import time
from dataclasses import replace
from unittest.mock import patch

from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.gesture_control import GestureBehavior
from tactum.config.actions import BindingConfig
from tactum.config.rig import RigConfig
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline
from tactum.link.driver import CoreDriver
from tactum.machine.machine import Machine
from tactum.recognition.library import Library
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.streaming import build_stream_loop
from tactum.sensors import Sample, sensor_input
from tactum_sim.board import SimulatedBoard

TICK_S = 0.001
TIMED_TICK_COUNT = 300


class CyclicSensor:
    """A sensor that returns one of its samples per read, and repeats them indefinitely."""

    duration_s = problem = None

    def __init__(self, library: Library, samples):
        self.channels, self.units = library.channels, library.units
        self._samples = itertools.cycle(samples)

    def read(self, elapsed_s):
        return [Sample(elapsed_s, next(self._samples))]

    def close(self):
        pass


class ManualClock:
    time_s = 0.0

    def now_s(self):
        return self.time_s


def open_cyclic_input(
    rig: RigConfig, backend, library: Library, samples
) -> sensor_input.SensorInput:
    """Return a `SensorInput` for `rig` whose driver is a `CyclicSensor` over `samples`."""
    with patch.object(
        sensor_input, "load_plugin", lambda *_: lambda *_: CyclicSensor(library, samples)
    ):
        return sensor_input.SensorInput(rig, backend)


def build_streaming_tick(library: Library, samples, console=None, send=str.encode):
    """Return a function that runs one tick of the `cpu` back end's loop, with output to `send`."""
    clock = ManualClock()
    sensor = open_cyclic_input(RigConfig(sensor={"kind": ""}), "cpu", library, samples)
    loop = build_stream_loop(
        RigConfig(),
        EventLogger(clock),
        sensor,
        GuidancePipeline(library, sensor, ""),
        send,
        console,
    )

    def run_tick():
        clock.time_s += TICK_S
        loop.tick()

    return run_tick


class ReplayPort:
    """An SPI port that records a simulated board's replies and times, for replay at no cost."""

    def __init__(self, board: SimulatedBoard):
        self._board, self._replies, self._times = board, [], []

    def transfer(self, data):
        self._replies.append(self._board.transfer(data))
        return self._replies[-1]

    def now_s(self):
        self._times.append(self._board.now_s())
        return self._times[-1]

    def sleep(self, duration_s):
        self._board.sleep(duration_s)

    def rewind(self):
        """Switch to replaying the recording from its start."""
        replies = iter(self._replies)
        self.transfer, self.now_s = lambda _: next(replies), iter(self._times).__next__
        self.sleep = float


def build_control_loop_timer(library: Library, samples, console):
    """Return a function that measures the CPU seconds per tick of the loop guiding three axes.

    The loop first runs once on the simulated iCEBreaker core. Timed runs replay that core's
    replies, so they exclude the SPI transfer time.
    """
    from tests.support.rig_bench import make_compiled_board, make_rig, make_servo_axis

    outputs = dict(zip("xyz", library.outputs, strict=False))
    bindings = [BindingConfig(name, "guide", dwell_s=0, axes=outputs) for name in library.gestures]
    rig = make_rig(*[make_servo_axis(max_acceleration=600, max_jerk=12_000)] * 3, clock="real")
    rig = replace(rig, bindings=tuple(bindings), sensor={"kind": "", "max_force_n": 1e6})
    board: SimulatedBoard = make_compiled_board(rig)
    port = ReplayPort(board)

    def run_ticks(between_ticks):
        machine, journal = Machine(rig, CoreDriver(port)), EventLogger(port)
        sensor = open_cyclic_input(rig, "spi", library, samples)
        gestures = GestureBehavior(
            machine, GuidancePipeline(library, sensor, ""), BindingDispatcher(rig, library), journal
        )
        loop = ControlLoop(machine, journal, sensor, gestures, console)
        loop.begin_startup()
        for index in range(50 + TIMED_TICK_COUNT):
            if index == 50:
                start_s, path = time.process_time(), machine.path
            loop.tick()
            between_ticks()
        elapsed_s = time.process_time() - start_s
        assert not machine.faults
        assert machine.path.start_tick > path.start_tick + 19 * TIMED_TICK_COUNT, (
            "guidance is inactive"
        )
        return elapsed_s / TIMED_TICK_COUNT

    run_ticks(lambda: board.sleep(TICK_S - board.now_s() % TICK_S))
    return lambda: port.rewind() or run_ticks(int)
