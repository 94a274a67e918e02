"""Loading of rig files, and their conversion to core settings."""

from importlib.resources import files

import pytest

from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.machine.core_settings import compute_core_settings
from tactum.motion.servo import apply_gain
from tactum.wire.boards import BOARDS
from tactum.wire.registers import FULL_EFFORT, Setting

AXIS = """
[axes.x]
unit = "mm"
driver = "pwm_dir"
counts_per_unit = 200
max_speed = 60
max_acceleration = 600
max_jerk = 12000
servo = { kp = 1.2, kv = 0.005 }
"""
BINDING_PREFIX = (
    'library = "a"\nsensor = { kind = "replay" }\n' + AXIS + '[[bindings]]\ngesture = "g"\n'
)


def load_core_settings(text, directory, encoding="utf-8"):
    """Write `text` as a rig file, and return its per-axis settings for an iCEBreaker core."""
    path = directory / "rig.toml"
    path.write_bytes(text.encode(encoding))
    return compute_core_settings(load_rig(path), BOARDS["icebreaker"])


def test_core_settings_convert_gains_to_core_units(tmp_path):
    settings = load_core_settings(AXIS, tmp_path)[0]
    half_millimeter, top_speed = 100 << 16, round(200 * 200 / 20_000 * 65536)
    assert apply_gain(half_millimeter, settings[Setting.KP]) == pytest.approx(
        0.6 * FULL_EFFORT, rel=4e-3
    )
    assert apply_gain(top_speed, settings[Setting.KV]) == pytest.approx(FULL_EFFORT, rel=4e-3)


def test_load_rig_accepts_crlf_and_byte_order_mark(tmp_path):
    assert load_core_settings(
        AXIS.replace("\n", "\r\n"), tmp_path, "utf-8-sig"
    ) == load_core_settings(AXIS, tmp_path)


def test_demo_rig_is_valid_on_every_board(tmp_path):
    text = (files("tactum_sim") / "demo_rig.toml").read_text()
    (tmp_path / "rig.toml").write_text(text)
    for spec in BOARDS.values():
        assert len(compute_core_settings(load_rig(tmp_path / "rig.toml"), spec)) == spec.axes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            AXIS.replace("max_speed", "max_sped"),
            "axes.x.max_sped is not a known key. Did you mean 'max_speed'",
        ),
        (AXIS.replace("max_jerk = 12000", ""), "axes.x.max_jerk is missing"),
        (AXIS.replace("= 60\n", "= 0\n"), "axes.x.max_speed must be above 0, got 0"),
        (AXIS.replace("= 60\n", "= nan\n"), "axes.x.max_speed must be a finite.*got nan"),
        (AXIS.replace("= 60\n", '= "60"\n'), "axes.x.max_speed must be a number, got '60'"),
        (AXIS.replace("= 60\n", "= true\n"), "must be a number, got True"),
        (AXIS.replace("= 60\n", "= 60,5\n"), "not valid TOML.*line 6"),
        (AXIS.replace("= 60\n", "= 1e6\n"), r"axes.x.max_speed is 1e\+06.*must be from"),
        (AXIS.replace("pwm_dir", "pwmdir"), "Did you mean 'pwm_dir'"),
        (AXIS.replace("pwm_dir", "step_dir"), "stepper, which has no gains"),
        (AXIS.replace("kp = 1.2", "kp = 1e9"), "axes.x.servo.kp is 1e"),
        (AXIS + "travel = [5, -5]", "lower end first"),
        (AXIS + "travel = [0, 1e9]", "axes.x.travel is 1e"),
        (AXIS + 'home = "low"', "Set switch = true"),
        (AXIS + 'home = "high"\nswitch = true\ntravel = [0, 9]\nhome_position = 0', "beyond 9"),
        ('version = "1"', "version must be an integer"),
        (AXIS + "port = 4", "has ports 0 to 3"),
        (AXIS + AXIS.replace("axes.x", "axes.y") + "port = 0", "shares port 0"),
        (AXIS.replace("[axes.x]", "[[axes]]"), "table of names"),
        ("version = 2", "Upgrade Tactum"),
        ('board = "icebraker"', "Did you mean 'icebreaker'"),
        (BINDING_PREFIX + 'action = "move"', "either to or by"),
        (
            BINDING_PREFIX + 'action = "move"\nto = { q = 1 }',
            r"bindings\[1\]: there is no axis 'q'",
        ),
        (BINDING_PREFIX + 'action = "guide"\nfires = "once"\naxes = { x = "a" }', "lasts while"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_load_rig_error_names_file_and_key(text, message, tmp_path):
    with pytest.raises(UserError, match=f"rig.toml: .*{message}"):
        load_core_settings(text, tmp_path)
