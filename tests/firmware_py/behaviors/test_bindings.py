"""Tests of gesture bindings on a simulated rig, from recording to motor position."""

import numpy as np
import pytest

from tactum.cli import main
from tactum.errors import UserError
from tactum.events import EventLogger
from tactum.guidance.triggers import GestureDebouncer
from tactum.recording import Recording, write_recording
from tactum.runlog import read_run_log
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.run import run_rig
from tactum.skills.file import save_skill
from tactum.skills.skill import Skill
from tactum_host.training import train
from tactum_sim import pins
from tests.support.rig_bench import Bench, make_compiled_board, make_rig, make_servo_axis

RATE_HZ = 100
FORCES = {"rest": (0, 0), "push": (5, 0), "pull": (-5, 0), "tap": (0, 5), "odd": (60, -60)}
AXIS = """
unit = "mm"
driver = "pwm_dir"
counts_per_unit = 100
max_speed = 50
max_acceleration = 2000
max_jerk = 100000
travel = [-100, 100]
servo = { kp = 0.8, ki = 10, kd = 0.01, kv = 0.005, ka = 0.00015 }
"""


def make_recording(*script, seed=0):
    """Return a recording of the (gesture, seconds) pairs in `script`. vx is 0.02 m/s in push."""
    labels = np.concatenate([[name] * round(seconds * RATE_HZ) for name, seconds in script])
    rng = np.random.default_rng(seed)
    samples = np.array([(*FORCES[name], 0.02 * (name == "push")) for name in labels])
    samples += rng.normal(0, (0.1, 0.1, 1e-4), samples.shape)
    times_s = np.arange(len(labels)) / RATE_HZ
    return Recording(times_s, ("fx", "fy", "vx"), ("N", "N", "m/s"), samples, labels)


@pytest.fixture(scope="module")
def library():
    demonstrations = [
        make_recording(*((name, 3) for name in list(FORCES)[:4]), seed=seed) for seed in (1, 2, 3)
    ]
    return train(
        demonstrations, channels=["fx", "fy"], guide=["vx"], method="gmm", gaussians=1
    ).library


@pytest.fixture
def run(library, tmp_path):
    def run_bindings(bindings, *script, start='arm = "sim", home = true'):
        """Replay `script` through `bindings`, and return the final x position in mm."""
        library.save(tmp_path / "taught.tactum")
        write_recording(tmp_path / "trial.csv", make_recording(*script))
        (tmp_path / "rig.toml").write_text(
            'library = "taught.tactum"\nsensor = { kind = "replay", file = "trial.csv" }\n'
            f"start = {{ {start} }}\nbindings = [{bindings}]\n[axes.x]{AXIS}"
        )
        summary = run_rig(tmp_path / "rig.toml", log_path=tmp_path / "run.mcap")
        assert not summary["failures"]
        return summary["axes"]["x"]["position"]

    return run_bindings


def test_debouncer_requires_dwell_and_release():
    trigger = GestureDebouncer(dwell_s=0.3, release_s=0.2)
    present = "###.####.#####...####"
    fired = [trigger.update_presence(mark == "#", index / 10) for index, mark in enumerate(present)]
    assert [index for index, fires in enumerate(fired) if fires] == [7, 20]


def test_play_binding_fires_once_per_gesture(run, tmp_path):
    points = np.array([[5.0], [9.0], [8.0]])
    save_skill(tmp_path / "a.skill", Skill("gmr", ("reach",), ("mm",), 0.2, points, "start"))
    play = '{ gesture = "tap", action = "play", skill = "a.skill", axes = { x = "reach" } }'
    script = [("tap", 0.3), ("rest", 0.6)] * 2
    assert run(play, ("rest", 0.3), *script) == pytest.approx(6, abs=0.05)
    with pytest.raises(UserError, match=r"bindings\[1\].*b.skill: cannot read"):
        run(play.replace("a.skill", "b.skill"), *script)


def test_move_binding_fires_once_per_gesture(run):
    step = '{ gesture = "tap", action = "move", by = { x = 2 } }'
    flicker, release = ("rest", 0.04), ("rest", 0.3)
    script = [("tap", 0.05), release, ("tap", 0.5), flicker, ("tap", 0.3), release, ("tap", 0.4)]
    assert run(step, *script, release) == pytest.approx(4, abs=0.05)


def test_guide_binding_converts_units_and_stops_on_unknown(run):
    guide = '{ gesture = "push", action = "guide", axes = { x = "vx" }, gain = -1.5 }'
    # Guidance starts after a 0.1 s dwell, and the 0.1 s fade-in loses another 0.05 s of travel.
    assert run(guide, ("push", 0.6), ("odd", 0.6)) == pytest.approx(-30 * 0.45, abs=0.8)


def test_effort_guidance_moves_unloaded_handle(run):
    guide = '{ gesture = "push", action = "guide", axes = { x = "vx" }, effort = 0.2 }'
    # 20 of 50 mm/s is an effort of 0.08. Friction subtracts 0.02, and the top speed is 200 mm/s.
    assert run(guide, ("push", 0.6), ("odd", 0.3)) == pytest.approx(12 * 0.43, abs=0.6)


def test_move_binding_stops_on_release_if_held_or_on_stop_gesture(run):
    long_move = '{ gesture = "push", action = "move", to = { x = 90 }'
    script = ("push", 0.3), ("rest", 0.2), ("pull", 0.5)
    assert run(long_move + ', fires = "held" }', *script) == pytest.approx(50 * 0.2, abs=1)
    stop = '{ gesture = "pull", action = "stop" }'
    assert run(f"{long_move} }}, {stop}", *script) == pytest.approx(50 * 0.5, abs=1)


@pytest.mark.parametrize("start", ["", 'arm = "sim"'])
def test_bindings_are_inactive_until_armed_and_homed(run, start):
    step = '{ gesture = "tap", action = "move", by = { x = 2 } }'
    assert run(step, ("tap", 0.5), start=start) == 0


def test_debouncer_requires_release_after_cancel():
    trigger = GestureDebouncer(dwell_s=0.1, release_s=0.1)
    trigger.update_presence(True, 0.0)
    trigger.cancel_activation()
    assert not any(trigger.update_presence(True, index / 10) for index in range(1, 9))


def test_bindings_reject_unknown_gesture_or_output(run):
    with pytest.raises(UserError, match=r"bindings\[1\].*Did you mean 'push'"):
        run('{ gesture = "posh", action = "stop" }', ("rest", 0.1))
    with pytest.raises(UserError, match="no output 'vy'"):
        run('{ gesture = "push", action = "guide", axes = { x = "vy" } }', ("rest", 0.1))


def test_control_loop_is_disarmed_and_unhomed_after_core_reset():
    rig = make_rig(make_servo_axis())
    bench = Bench(rig, make_compiled_board(rig)).arm_axes().home_axes()
    loop = ControlLoop(bench.machine, EventLogger(bench.board))
    for is_reset in (True, False):
        bench.board.force_high(pins.RESET, is_reset)
        bench.board.sleep(0.001)
    loop.tick()
    status = loop.get_status()
    assert [fault["name"] for fault in status["faults"]] == ["core_reset"]
    assert (status["axes"]["x"]["homed"], bench.machine.is_armed) == (False, False)
    bench.reset_faults()
    bench.arm_axes().move_by(x=1)


def test_guide_bindings_follow_real_assembly_recording(real_data, tmp_path):
    library, trial = tmp_path / "snap.tactum", real_data / "hiro_snap/test/trial12.csv"
    train_arguments = [str(real_data / "hiro_snap/train"), "--guide", "x_rate,y_rate,z_rate"]
    assert main(["train", *train_arguments, "--method", "gmm", "-o", str(library)]) == 0
    axis = AXIS.replace('"mm"', '"m"').replace("= 100\n", "= 1e5\n").replace("travel", "# travel")
    axis = axis.replace("= 50", "= 0.05").replace("= 2000", "= 2").replace("= 100000", "= 100")
    axis = axis.replace("0.8, ki = 10, kd = 0.01, kv = 0.005, ka = 0.00015", "800, kd = 10, kv = 5")
    bindings = "".join(
        f'[[bindings]]\ngesture = "{name}"\naction = "guide"\n'
        'axes = { x = "x_rate", z = "z_rate" }\n'
        for name in ("approach", "alignment", "insertion", "mating")
    )
    (tmp_path / "rig.toml").write_text(
        f'library = "snap.tactum"\nsensor = {{ kind = "replay", file = "{trial}" }}\n'
        f"[axes.x]{axis}[axes.z]{axis}{bindings}"
    )
    summary = run_rig(tmp_path / "rig.toml", "sim", tmp_path / "run.mcap", arm=True)
    assert not summary["failures"]

    log = read_run_log(tmp_path / "run.mcap")
    assert np.mean(log.gestures == log.labels) > 0.97
    demonstrated = np.genfromtxt(trial, delimiter=",", names=True)
    moved = np.array([summary["axes"][name]["position"] for name in "xz"])
    expected = np.array([demonstrated[name][-1] - demonstrated[name][0] for name in "xz"])
    # Guidance is attenuated where demonstrations disagree: same direction, shorter distance.
    assert moved @ expected > 0.99 * np.linalg.norm(moved) * np.linalg.norm(expected)
    assert 0.5 < np.linalg.norm(moved) / np.linalg.norm(expected) < 1
