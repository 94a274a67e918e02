"""Rows that compare a control tick with the same tick built from scikit-learn, gmr and Ruckig."""

import itertools
import json
from pathlib import Path

import ruckig

from benchmarks.speed.checks import assert_decisions_agree, assert_true
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.control_loops import TICK_S, build_control_loop_timer, build_streaming_tick
from benchmarks.speed.inputs import generate_gesture_recording
from benchmarks.speed.peers.guide import predict_guidance
from benchmarks.speed.rows import register_row
from benchmarks.speed.rows.recognition import (
    LIBRARY_SIZE,
    build_guidance_models,
    generate_scaled_library,
)
from tactum.ipc.command_socket import open_command_server

TICKS_PER_CALL = 10


def build_tick_inputs(case: BenchmarkCase):
    """Return a library, samples of its gestures, and an open command server."""
    library = generate_scaled_library(case)
    server = case.stack.enter_context(open_command_server(Path("rig.sock")))
    return library, generate_gesture_recording(case.rng, library, 400, 50).samples, server


@register_row("A control tick on the `cpu` back end", LIBRARY_SIZE)
def prepare_cpu_tick(case: BenchmarkCase) -> Comparison:
    (library, samples, server), lines = build_tick_inputs(case), []
    run_tick = build_streaming_tick(library, samples, server, lines.append)
    models = build_guidance_models(library)
    rows = itertools.cycle(samples[:, None])

    def run_ticks():
        lines.clear()
        for _ in range(TICKS_PER_CALL):
            run_tick()
        return lines.copy()

    return Comparison(
        run_ticks,
        {
            "scikit-learn, gmr": lambda: [
                predict_guidance(models, next(rows))[0] for _ in range(TICKS_PER_CALL)
            ]
        },
        lambda sent, expected: assert_decisions_agree(
            [json.loads(line)["gesture"] for line in sent], expected
        ),
        jobs_per_call=TICKS_PER_CALL,
    )


class ReplayedTicks:
    """A candidate that times the control loop, and asserts that it is guiding with no fault."""

    def __init__(self, *arguments):
        self._measure_tick, self.cpu_time_s = build_control_loop_timer(*arguments), None

    def __call__(self):
        self.cpu_time_s = self._measure_tick()


@register_row("A control tick with a core, guiding 3 axes", LIBRARY_SIZE)
def prepare_core_tick(case: BenchmarkCase) -> Comparison:
    library, samples, server = build_tick_inputs(case)
    models, rows = build_guidance_models(library), itertools.cycle(samples[:, None])
    planner, request = ruckig.Ruckig(3, TICK_S), ruckig.InputParameter(3)
    result = ruckig.OutputParameter(3)
    request.control_interface = ruckig.ControlInterface.Velocity
    request.max_acceleration, request.max_jerk = [600] * 3, [12_000] * 3

    def run_peer_tick():
        request.target_velocity = predict_guidance(models, next(rows))[1]
        planner.update(request, result)
        result.pass_to_input(request)
        return result.new_velocity

    subject = ReplayedTicks(library, samples, server)
    return Comparison(
        subject,
        {"scikit-learn, gmr, Ruckig": run_peer_tick},
        lambda _, velocity: assert_true(any(velocity)),
    )
