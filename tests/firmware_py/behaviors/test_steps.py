"""Tests of steps on the gateware: an interrupted step is not skipped or resumed unrequested."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.gesture_control import GestureBehavior
from tactum.behaviors.sequencer import StepSequencer
from tactum.behaviors.step import build_step_executors
from tactum.cli import main
from tactum.commands.client import format_status
from tactum.config.actions import BindingConfig, StepConfig
from tactum.config.rig import StartConfig, load_rig
from tactum.errors import UserError
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline
from tactum.runlog import read_run_log
from tactum.runtime.control_loop import ControlLoop
from tactum.sensors import Sample, sensor_input
from tactum.skills.file import save_skill
from tactum.skills.skill import Skill
from tactum.system.rate_limiter import RateLimiter
from tactum_sim import pins
from tests.support import pressing_rig
from tests.support.rig_bench import (
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)
from tests.support.skill_cases import compute_minimum_jerk

OUT, BACK = StepConfig("move", "out", by={"x": 20}), StepConfig("move", "back", by={"x": -5})
SHORT_DEBOUNCE = {"dwell_s": 0.02, "release_s": 0.02}


class FakeForceSensor:
    """A 50 Hz sensor that outputs the forces of `gesture`, or NaN for an undefined gesture."""

    channels, units, duration_s, problem = ("fx", "fz"), ("N", "N"), None, None
    gesture, _sample_count = "rest", 0

    def read(self, elapsed_s):
        if elapsed_s < self._sample_count / 50:
            return []
        self._sample_count += 1
        forces = np.array(pressing_rig.FORCES_N.get(self.gesture, (np.nan, 0)), float)
        return [Sample(elapsed_s, forces, None)]


class StepHarness(Bench):
    """A rig with steps, a fake sensor and an enable switch. Also acts as the command server."""

    def __init__(self, *steps, bindings=(), recoveries=0, starts=True, axis=None):
        rig = replace(
            make_rig(axis or make_servo_axis(travel=(-50, 50))),
            steps=steps,
            bindings=(BindingConfig("pull", "stop", **SHORT_DEBOUNCE), *bindings),
            sensor={"kind": "finger", "max_force_n": 20},
            start=StartConfig("sim", True),
        )
        super().__init__(rig, make_compiled_board(rig))
        self.force_sensor, self.is_enabled, self._pending_clients = FakeForceSensor(), True, []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sensor_input, "load_plugin", lambda *_: lambda *_: self.force_sensor)
            sensor = sensor_input.SensorInput(rig, "sim")
        library, journal = pressing_rig.train_library(), EventLogger(self.board)
        self.steps = StepSequencer(list(build_step_executors(rig, library)), self.machine, journal)
        sensing = GuidancePipeline(library, sensor, "")
        gesture_bindings = BindingDispatcher(rig, library)
        gestures = GestureBehavior(
            self.machine, sensing, gesture_bindings, journal, self.steps.gesture_history
        )
        gpio = SimpleNamespace(
            poll_enable_switch=lambda: self.is_enabled, update_status_led=lambda _: None
        )
        self.loop = ControlLoop(
            self.machine, journal, sensor, gestures, self, gpio, steps=self.steps
        )
        self.update = self.loop.tick
        if starts:
            self.loop.begin_startup(recoveries)

    def poll_requests(self):
        clients, self._pending_clients = self._pending_clients, []
        return clients

    def send_command(self, command, **details):
        """Submit `command`, run the loop until it replies, and return the reply."""
        replies, line = [], json.dumps({"command": command, **details}).encode()
        no_op_methods = dict.fromkeys(("receive_data", "send_acknowledgment"), lambda: None)
        self._pending_clients = [
            SimpleNamespace(
                request_line=line, is_disconnected=False, send_reply=replies.append, **no_op_methods
            )
        ]
        self.wait_until(lambda: bool(replies))
        return replies[0]

    def apply_gesture(self, gesture, duration_s):
        self.force_sensor.gesture = gesture
        self.run_for(duration_s)

    def run_to_completion(self):
        self.wait_until(lambda: self.steps.is_finished)
        self.run_for(0.03)
        return self.progress

    def assert_stationary(self):
        self.run_for(0.06)
        position = self.get_true_position_mm()
        self.run_for(0.1)
        assert self.get_true_position_mm() == pytest.approx(position, abs=0.05)

    @property
    def progress(self):
        """The sequencer's state and the number of completed steps."""
        return self.steps.state, self.steps.get_status()["done"]


def interrupt_by_command(harness):
    harness.send_command("stop", disarm=True)


def interrupt_by_gesture(harness):
    harness.apply_gesture("pull", 0.1)
    harness.apply_gesture("rest", 0.05)


def interrupt_by_enable_switch(harness):
    harness.is_enabled = False
    harness.run_for(0.01)
    harness.is_enabled = True


def interrupt_by_fault(harness):
    harness.apply_gesture("broken", 0.05)
    assert harness.fault_names == {"sensor"} and "reset" in str(harness.send_command("go"))
    harness.apply_gesture("rest", 0.05)
    harness.send_command("reset")


@pytest.mark.parametrize(
    "interrupt",
    [interrupt_by_command, interrupt_by_gesture, interrupt_by_enable_switch, interrupt_by_fault],
)
def test_move_step_resumes_to_original_target_only_on_go(interrupt):
    harness = StepHarness(OUT, BACK)
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    interrupt(harness)
    assert harness.send_command("arm")["steps"]["state"] == "paused"
    harness.assert_stationary()
    assert harness.progress == ("paused", 0) and harness.get_true_position_mm() < 18
    assert harness.send_command("move", targets={"x": -3})["steps"]["name"] == "out"
    harness.assert_stationary()
    assert harness.send_command("go")["steps"]["state"] == "running"
    assert harness.run_to_completion() == ("done", 2)
    assert harness.get_true_position_mm() == pytest.approx(15, abs=0.1)


def test_play_step_restarts_from_original_start_after_interrupt(tmp_path):
    trajectory = 10 * compute_minimum_jerk(np.linspace(0, 1, 50))[:, None]
    save_skill(
        tmp_path / "a.skill", Skill("keypoints", ("x",), ("mm",), 0.3, trajectory, frame="start")
    )
    harness = StepHarness(StepConfig("play", skill=str(tmp_path / "a.skill")))
    harness.wait_until(lambda: harness.get_true_position_mm() > 3)
    harness.send_command("stop")
    harness.send_command("go")
    assert harness.run_to_completion() == ("done", 1)
    assert harness.get_true_position_mm() == pytest.approx(10, abs=0.1)


def test_steps_do_not_start_on_manual_arm_and_home():
    harness = StepHarness(OUT, starts=False)
    harness.run_for(0.03)
    assert "not armed" in str(harness.send_command("go"))
    harness.send_command("arm")
    assert "not homed" in str(harness.send_command("go"))
    status = harness.send_command("home") | {
        "backend": "sim",
        "loop": RateLimiter(harness.board, 1).get_status(),
    }
    assert "0 of 1 done; 'tactum go' starts them" in format_status(status)
    harness.assert_stationary()
    harness.apply_gesture("pull", 0.1)
    harness.send_command("go")
    harness.assert_stationary()
    assert harness.progress == ("paused", 0), "a stop gesture that is being held still counts"
    harness.apply_gesture("rest", 0.1)
    harness.send_command("go")
    assert "busy" in str(harness.send_command("move", targets={"x": 1}))
    assert harness.run_to_completion() == ("done", 1)


@pytest.mark.parametrize("was_paused", [False, True])
def test_recovery_resumes_only_steps_interrupted_by_fault(was_paused, monkeypatch):
    monkeypatch.setattr("tactum.runtime.recovery.RECOVERY_DELAY_S", 0.05)
    harness = StepHarness(OUT, recoveries=1)
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    if was_paused:
        interrupt_by_gesture(harness)
    harness.apply_gesture("broken", 0.05)
    assert not harness.loop.is_unrecoverable
    harness.apply_gesture("rest", 0.5)
    assert harness.machine.is_engaged
    assert harness.progress == (("paused", 0) if was_paused else ("done", 1))


@pytest.mark.parametrize("interrupt", [interrupt_by_gesture, interrupt_by_enable_switch])
def test_recovery_does_not_resume_steps_after_stop_during_fault(interrupt, monkeypatch):
    monkeypatch.setattr("tactum.runtime.recovery.RECOVERY_DELAY_S", 0.2)
    harness = StepHarness(OUT, recoveries=1)
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    harness.apply_gesture("broken", 0.05)
    harness.apply_gesture("rest", 0.03)
    interrupt(harness)
    harness.apply_gesture("rest", 0.5)
    assert harness.progress == ("paused", 0) and harness.get_true_position_mm() < 18


def test_recovery_does_not_rehome_at_mid_move_position(monkeypatch):
    monkeypatch.setattr("tactum.runtime.recovery.RECOVERY_DELAY_S", 0.05)
    axis = make_stepper_axis(travel=(0, 30), after_fault="coast")
    harness = StepHarness(StepConfig("move", to={"x": 30}), recoveries=1, axis=axis)
    harness.wait_until(lambda: harness.get_true_position_mm() > 10)
    harness.board.sleep(0.1)
    harness.run_for(0.6)
    assert harness.get_true_position_mm() < 30
    assert harness.fault_names == {"watchdog"} and harness.loop.is_unrecoverable
    assert "x has lost its homing" in harness.loop.event_logger.failures[-1]


def test_stop_gesture_blocks_go_despite_brief_dropout():
    harness = StepHarness(OUT, starts=False)
    harness.run_for(0.03)
    harness.send_command("arm")
    harness.send_command("home")
    harness.apply_gesture("pull", 0.1)
    harness.force_sensor.gesture = "rest"
    harness.wait_until(lambda: harness.steps.gesture_history.gesture != "pull")
    harness.force_sensor.gesture = "pull"
    harness.send_command("go")
    harness.assert_stationary()


def test_play_step_rejects_skill_longer_than_timeout(tmp_path):
    trajectory = 10 * compute_minimum_jerk(np.linspace(0, 1, 50))[:, None]
    save_skill(tmp_path / "a.skill", Skill("keypoints", ("x",), ("mm",), 70, trajectory))
    step = StepConfig("play", skill=str(tmp_path / "a.skill"))
    rig = replace(make_rig(make_servo_axis()), steps=(replace(step, speed=2), step))
    with pytest.raises(UserError, match=r"steps\[2\].*takes 7. s.*timeout_s"):
        list(build_step_executors(rig, None))


def test_until_gesture_ends_one_step_and_fires_no_binding():
    press_action = BindingConfig("press", "move", by={"x": -9}, **SHORT_DEBOUNCE)
    wait = StepConfig("wait", until="press", **SHORT_DEBOUNCE)
    guarded_move = replace(OUT, until="press", **SHORT_DEBOUNCE)
    harness = StepHarness(wait, guarded_move, bindings=[press_action])
    harness.apply_gesture("rest", 0.15)
    harness.apply_gesture("press", 0.25)
    assert harness.progress == ("running", 1) and abs(harness.get_true_position_mm()) < 0.05
    harness.apply_gesture("rest", 0.08)
    harness.force_sensor.gesture = "press"
    assert harness.run_to_completion() == ("done", 2) and 1 < harness.get_true_position_mm() < 18


def test_guide_step_moves_only_during_its_gesture():
    harness = StepHarness(
        StepConfig("guide", gesture="press", axes={"x": "vx"}, for_s=0.8, gain=2, **SHORT_DEBOUNCE)
    )
    harness.apply_gesture("rest", 0.2)
    assert abs(harness.get_true_position_mm()) < 0.05
    harness.apply_gesture("press", 0.3)
    assert harness.get_true_speed_mm_s() == pytest.approx(20, rel=0.15)
    harness.force_sensor.gesture = "rest"
    harness.assert_stationary()
    assert harness.run_to_completion() == ("done", 1)


def test_guide_step_restores_position_control_after_effort():
    press_action = StepConfig(
        "guide", gesture="press", axes={"x": "vx"}, gain=4, effort=0.2, for_s=0.25, **SHORT_DEBOUNCE
    )
    harness = StepHarness(press_action, StepConfig("move", to={"x": -2}))
    harness.apply_gesture("press", 0.22)
    assert harness.machine.applies_effort and harness.get_true_position_mm() > 0.3
    assert harness.run_to_completion() == (
        "done",
        2,
    ) and harness.get_true_position_mm() == pytest.approx(-2, abs=0.1)


def test_relative_move_step_does_not_resume_after_homing():
    harness = StepHarness(OUT, starts=False, axis=make_servo_axis())
    harness.send_command("arm")
    harness.send_command("go")
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    harness.send_command("stop")
    harness.send_command("home")
    assert "new zero" in str(harness.send_command("go"))


def test_step_timeout_decelerates_before_latching_fault():
    harness, moving = StepHarness(replace(OUT, timeout_s=0.1), BACK), []
    harness.on_tick = lambda: moving.append(
        not harness.fault_names and abs(harness.get_true_speed_mm_s())
    )
    assert harness.run_to_completion() == ("timed_out", 0) and harness.fault_names == {
        "step_timeout"
    }
    speeds = [speed for speed in moving if speed is not False]
    assert max(speeds) > 90 and speeds[-1] < 10 and 5 < harness.get_true_position_mm() < 15
    assert "over" in str(harness.send_command("go"))


def test_move_step_times_out_without_until_gesture():
    harness = StepHarness(replace(BACK, until="press", timeout_s=0.3))
    assert harness.run_to_completion() == ("timed_out", 0)
    assert "the gesture 'press'" in harness.machine.faults[0].meaning


def test_step_outside_travel_latches_fault(tmp_path):
    save_skill(
        tmp_path / "a.skill", Skill("keypoints", ("x",), ("mm",), 1, np.c_[np.linspace(0, 60, 9)])
    )
    for step in replace(OUT, by={"x": 60}), StepConfig("play", skill=str(tmp_path / "a.skill")):
        harness = StepHarness(step, BACK)
        assert harness.wait_for_fault() == {"step_refused"}
        assert harness.progress == ("paused", 0) and abs(harness.get_true_position_mm()) < 0.05


AXIS = pressing_rig.AXIS.partition("[[bindings]]")[0]
START = 'start = { arm = "sim", home = true }\n'


@pytest.mark.parametrize(
    ("preamble", "last_step_keys", "state", "failure"),
    [
        ("", "for_s = 0.05", "done", None),
        (pressing_rig.RIG, 'until = "pull"\ntimeout_s = 0.1', "timed_out", "step_timeout"),
        (pressing_rig.RIG, "for_s = 5", "paused", "the recording ended before step 2 of 2"),
    ],
    ids=["done", "timeout", "short recording"],
)
def test_run_exits_when_steps_or_recording_end(
    tmp_path, capsys, monkeypatch, preamble, last_step_keys, state, failure
):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    steps = f'[[steps]]\naction = "move"\nto.x = 1\n[[steps]]\naction = "wait"\n{last_step_keys}'
    pressing_rig.write_rig(tmp_path, START + preamble + AXIS + steps)
    exit_code = main(["run", "rig.toml", "--json", "--socket", "rig.sock", "--log", "run.mcap"])
    status = json.loads(capsys.readouterr().out)
    assert exit_code == bool(failure) and status["steps"]["state"] == state
    assert status["steps"]["done"] == 2 - exit_code and (failure or "") in "".join(
        status["failures"]
    )
    events = [event.text for event in read_run_log("run.mcap").events if event.kind == "step"]
    assert events[:2] == ["step 1 of 2 (move)", "step 2 of 2 (wait)"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('action = "wait"', "either until or for_s"),
        ('action = "wait", for_s = 90', "always time out"),
        ('action = "wait", until = "pull"', "bound to stop"),
        ('action = "move", to.x = 1, gesture = "press"', "use until"),
        ('action = "move", to.y = 1', "no axis 'y'"),
        ('action = "move", to.x = 1, for_s = 1', "only ends a guide or a wait"),
        ('action = "guide", axes.x = "vx", gesture = "a", until = "a"', "both guide it and end"),
    ],
)
def test_load_rig_rejects_invalid_step(keys, message, tmp_path):
    text = f'steps = [{{ {keys} }}]\nbindings = [{{ gesture = "pull", action = "stop" }}]\n'
    with pytest.raises(UserError, match=rf"steps\[1\].*{message}"):
        load_rig(tmp_path / "rig.toml", text + pressing_rig.RIG + AXIS)


def test_binding_requires_enable_switch_at_gesture_onset():
    harness = StepHarness(
        OUT,
        bindings=[BindingConfig("press", "guide", axes={"x": "vx"}, **SHORT_DEBOUNCE)],
        starts=False,
    )
    harness.run_for(0.03)
    harness.send_command("arm")
    harness.send_command("home")
    harness.is_enabled = False
    harness.apply_gesture("rest", 0.1)
    harness.apply_gesture("press", 0.2)
    harness.is_enabled = True
    harness.apply_gesture("press", 0.2)
    assert abs(harness.get_true_position_mm()) < 0.05
    harness.apply_gesture("rest", 0.1)
    harness.apply_gesture("press", 0.2)
    assert harness.get_true_position_mm() > 0.5


def test_relative_move_step_does_not_resume_after_core_reset():
    harness = StepHarness(OUT, starts=False, axis=make_servo_axis())
    harness.send_command("arm")
    harness.send_command("go")
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    for is_held in (True, False):
        harness.board.force_high(pins.RESET, is_held)
        harness.board.sleep(0.001)
    assert "core_reset" in harness.wait_for_fault()
    harness.send_command("reset")
    harness.send_command("arm")
    assert "new zero" in str(harness.send_command("go"))


def test_move_step_pauses_on_halt_without_fault():
    harness = StepHarness(OUT, BACK)
    harness.wait_until(lambda: harness.get_true_position_mm() > 1)
    harness.machine.halt_motion()
    harness.assert_stationary()
    assert harness.progress == ("paused", 0) and not harness.fault_names
