"""Tests of external feedback expiry and of the balancer's position reference."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tactum.behaviors.feedback.balance import BalancePositionLoop
from tactum.behaviors.feedback.behavior import ExternalFeedbackBehavior
from tactum.config.rig import load_rig
from tactum.events import EventLogger
from tactum.runtime.control_loop import ControlLoop
from tactum.sensors import Sample, sensor_input
from tests.support.balancing_cases import EXAMPLE
from tests.support.core_scenarios import make_feedback_axis
from tests.support.rig_bench import Bench, make_compiled_board, make_rig


class Inclinometer:
    channels, units, duration_s, problem = ("tilt",), ("deg",), None, None
    delay_s = 0.0

    def read(self, elapsed_s):
        return [Sample(elapsed_s - self.delay_s, np.array([1.0]))]


def test_feedback_expires_from_sample_time_not_arrival_time(monkeypatch):
    rig = replace(make_rig(make_feedback_axis()), sensor={"kind": "live"})
    inclinometer = Inclinometer()
    monkeypatch.setattr(sensor_input, "load_plugin", lambda *_: lambda *_: inclinometer)
    bench = Bench(rig, make_compiled_board(rig)).arm_axes()
    sensor, journal = sensor_input.SensorInput(rig, "sim"), EventLogger(bench.board)
    behavior = ExternalFeedbackBehavior(bench.machine, sensor, journal)
    bench.update = ControlLoop(bench.machine, journal, sensor, behavior).tick
    for inclinometer.delay_s in (0, 0.02):  # feedback expires after 0.04 s
        bench.run_for(0.06)
        assert bench.machine.follows_feedback and not bench.fault_names
    inclinometer.delay_s = 0.05
    bench.run_for(0.02)
    assert bench.fault_names == {"stale_feedback"}


def test_balance_position_loop_holds_latest_start_position():
    rig = load_rig(EXAMPLE)
    wheels = BalancePositionLoop(rig, rig.balance)

    def hold_positions(positions_mm, start_s):
        readings = [SimpleNamespace(position=position_mm) for position_mm in positions_mm]
        for step in range(100):
            wheels.update_odometry(readings, start_s + step / 100)

    for second, positions_mm in enumerate([(0, 0), (900, 500)]):
        hold_positions(positions_mm, start_s=second)
        wheels.set_origin()
        assert wheels.compute_efforts(tilt_error_deg=0) == pytest.approx({0: 0, 1: 0}, abs=1e-6)
    hold_positions((950, 550), start_s=2)
    assert wheels.offset_m == pytest.approx(0.05)
