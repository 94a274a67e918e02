"""Tests of guide bindings on the gateware: gesture transitions and effort guidance."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tactum import GuidanceStream
from tactum.behaviors.bindings import BindingDispatcher
from tactum.config.actions import BindingConfig
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tests.support.pressing_rig import FORCES_N, train_library
from tests.support.rig_bench import (
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)

LIBRARY = SimpleNamespace(
    gestures=("slow", "fast", "idle", "halt"),
    background=(),
    outputs=("vx",),
    output_units=("mm/s",),
    rate_hz=100.0,
)


class GuidanceHarness:
    def __init__(self, travel=None, **keys):
        slow = BindingConfig("slow", "guide", dwell_s=0, axes={"x": "vx"}, **keys)
        rig = make_rig(make_servo_axis(travel=travel))
        fast = replace(slow, gesture="fast", gain=2, dwell_s=0.02)
        halt = BindingConfig("halt", "stop")
        rig = replace(rig, bindings=(slow, fast, halt))
        self.bindings = BindingDispatcher(rig, LIBRARY)
        self.bench = Bench(rig, make_compiled_board(rig)).arm_axes()
        self.bench.home_axes()

    def apply_gesture(self, gesture, duration_s, vx=20.0):
        """Apply `gesture` with output `vx` for `duration_s`. Return the speed (mm/s) per tick."""
        machine, speeds = self.bench.machine, []
        for _ in range(round(duration_s * machine.control_hz)):
            time_s = self.bench.board.now_s()
            self.bindings.handle_gesture(
                machine, gesture, np.array([vx]), time_s, machine.is_running, print
            )
            self.bench.tick()
            speeds.append(self.bench.get_true_speed_mm_s())
        assert not self.bench.fault_names
        return np.array(speeds)

    @property
    def effort(self):
        return self.bench.machine.readings[0].effort


def test_guidance_blends_between_bindings_and_stops_on_unbound_gesture():
    harness = GuidanceHarness()
    assert harness.apply_gesture("slow", 0.2)[-1] == pytest.approx(20, abs=2)
    speeds = harness.apply_gesture("fast", 0.2)
    assert speeds.min() > 12 and speeds[15] < 32
    assert speeds[-1] == pytest.approx(40, abs=2)
    assert np.abs(harness.apply_gesture("idle", 0.1)[12:]).max() < 2


def test_effort_guidance_is_proportional_clamped_and_backdrivable():
    harness = GuidanceHarness(effort=0.1)
    harness.apply_gesture("slow", 0.2, vx=50)
    assert harness.effort == pytest.approx(0.1 * 50 / 100, abs=0.002)
    assert harness.apply_gesture("slow", 0.05, vx=1e6)[-1] > 20
    assert harness.effort == pytest.approx(0.1, abs=0.002)
    harness.bench.motors["load"][0] = 0.1  # an operator's load that cancels the effort
    assert harness.apply_gesture("slow", 0.2, vx=1e6)[-1] == pytest.approx(0, abs=1)
    harness.bench.motors["load"][0] = 0.2
    assert harness.apply_gesture("slow", 0.1, vx=1e6)[-1] < -20


def test_effort_guidance_is_zero_on_unknown_and_holds_when_samples_stop():
    harness = GuidanceHarness(effort=0.1)
    harness.apply_gesture("unknown", 0.02)
    harness.bench.motors["load"][0] = 0.05
    assert harness.apply_gesture("unknown", 0.1)[-1] < -8
    harness.apply_gesture("slow", 0.15, vx=100)
    assert harness.apply_gesture("unknown", 0.1)[-1] < -8
    assert harness.effort == 0
    harness.bench.run_for(0.3)
    assert abs(harness.bench.get_true_speed_mm_s()) < 1 and not harness.bench.fault_names


@pytest.mark.parametrize("axis", [make_servo_axis(), make_stepper_axis()])
def test_bindings_reject_effort_above_stall_effort(axis):
    excessive_binding = BindingConfig("slow", "guide", axes={"x": "vx"}, effort=0.5)
    with pytest.raises(UserError, match=r"bindings\[1\].effort.*stall_effort"):
        BindingDispatcher(replace(make_rig(axis), bindings=(excessive_binding,)), LIBRARY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('guidance.override = { vx = "fx" }', "go together"),
        ('bindings = [{ gesture = "a", action = "stop", effort = 0.1 }]', "only for guidance"),
        (
            'bindings = [{ gesture = "a", action = "move", by = { x = 1 } },'
            '{ gesture = "b", action = "guide", axes = { x = "vx" }, effort = 0.1 }]',
            "uses position control, and other bindings guide by effort",
        ),
    ],
)
def test_load_rig_rejects_inconsistent_guidance_keys(text, message, tmp_path):
    (tmp_path / "rig.toml").write_text(f'library = "a"\nsensor.kind = "replay"\n{text}')
    with pytest.raises(UserError, match=message):
        load_rig(tmp_path / "rig.toml")


def test_effort_guidance_holds_position_during_stop_gesture():
    harness = GuidanceHarness(effort=0.1)
    harness.apply_gesture("unknown", 0.02)
    harness.bench.motors["load"][0] = 0.05
    assert np.abs(harness.apply_gesture("halt", 0.4)[-20:]).max() < 2
    assert harness.apply_gesture("unknown", 0.2)[-1] < -8


def test_effort_guidance_stays_within_travel():
    harness = GuidanceHarness(travel=(-2, 10), effort=0.1)
    harness.apply_gesture("slow", 0.8, vx=100)
    assert 7 < harness.bench.get_true_position_mm() < 10


def test_guidance_stream_override_cancels_fade_out():
    stream, (fx, fz) = GuidanceStream(train_library(), blend_s=1, override_at=5), FORCES_N["press"]
    for index in range(100):
        pressing = stream.push([fx, fz], index / 50, [0])
    for index in range(100, 110):
        pulling = stream.push(FORCES_N["pull"], index / 50, [-5 * (index > 107)])
        assert (pulling.values["vx"] > 5) == (index <= 107)
    assert (pressing.gesture, pulling.gesture) == ("press", "pull")
