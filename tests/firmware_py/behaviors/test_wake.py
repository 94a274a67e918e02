"""Tests of the wake gesture and background class, from decisions to machine commands."""

from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest

from tactum.behaviors.bindings import BindingDispatcher
from tactum.config.actions import BindingConfig, WakeConfig
from tactum.errors import UserError
from tests.support.rig_bench import make_rig, make_servo_axis

LIBRARY = MagicMock(
    gestures=("knock", "push", "halt", "lean"),
    background=("lean",),
    outputs=("vx",),
    output_units=(None,),
    rate_hz=10.0,
)
GESTURES = {"k": "knock", "p": "push", "h": "halt", ".": "unknown", "!": "unknown", "-": "knock"}


def make_bindings(wake):
    rig = make_rig(make_servo_axis())
    guide = BindingConfig("push", "guide", dwell_s=0, axes={next(iter(rig.axes)): "vx"})
    rig = replace(rig, bindings=(guide, BindingConfig("halt", "stop", dwell_s=0)), wake=wake)
    return BindingDispatcher(rig, LIBRARY), MagicMock(names=list(rig.axes))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("pp..kk..pp", ".........."),  # the knock is shorter than dwell_s
        ("kkkk.pp..pp", ".....pp..pp"),
        ("kkkk.......pp", "............."),  # awake_s has expired
        ("kkkkpppppppppp..pp", "....pppppppppp..pp"),  # motion extends the awake period
        ("hh.kkkkph.pp", "h......ph..."),  # a stop works while asleep, and ends the awake period
        ("kkkkp!.pp", "....p...."),  # cancel also ends the awake period
        ("----kkkk.pp", "..........."),  # a knock that began while disarmed is ignored
    ],
)
def test_wake_gate_allows_motion_only_while_awake(script, expected):
    bindings, machine = make_bindings(WakeConfig("knock", dwell_s=0.3, awake_s=0.5))
    machine.clock.now_s.return_value, actions = 0.0, ""
    for tick, mark in enumerate(script):
        machine.follow_velocities.reset_mock()
        if mark == "!":
            bindings.cancel_bindings(machine)
        stops = bindings.handle_gesture(
            machine, GESTURES[mark], np.ones(1), tick / 10, mark != "-", print
        )
        actions += "h" if stops else "p" if machine.follow_velocities.called else "."
    assert actions == expected


@pytest.mark.parametrize(
    ("gesture", "message"), [("knok", "Did you mean 'knock'"), ("lean", "library's background")]
)
def test_wake_gate_rejects_unknown_or_background_gesture(gesture, message):
    with pytest.raises(UserError, match=f"wake: .*{message}"):
        make_bindings(WakeConfig(gesture))
