"""Pin assignment from a rig file, and compatibility of a core with a rig."""

from dataclasses import replace

import pytest

from tactum.config.rig import load_rig
from tactum.config.wiring import build_rig_pinout, check_core_wiring
from tactum.errors import UserError
from tactum.machine.core_settings import compute_core_settings
from tactum.wire.boards import BOARDS, find_board
from tactum.wire.pinout import Wire, assign_pins, build_default_pinout
from tactum_sim.backend import get_simulated_spec
from tests.support.wiring_cases import write_rig


@pytest.fixture
def rig(tmp_path):
    return lambda *arguments, **options: load_rig(write_rig(tmp_path, *arguments, **options))


def build_default_core(board):
    return build_default_pinout(find_board(board)).spec


@pytest.mark.parametrize("name", BOARDS)
def test_default_pinout_is_stable_as_axes_are_added(name):
    board = find_board(name)
    full = build_default_pinout(board).pins
    for axes in range(board.core.axes + 1):
        pins = assign_pins(board, range(axes)).pins
        assert len(set(pins.values())) == len(pins)
        assert all(full[wire] == pin for wire, pin in pins.items() if wire.signal != "switch")
        switches = [pin for wire, pin in pins.items() if wire.signal == "switch"]
        assert len(switches) == (axes if 7 + 5 * axes <= len(board.pins) else 0)
        # With individual switches, the default core's chain input stays open and stops it.
        assert full[Wire("switch_chain")] not in switches


def test_pinout_has_only_axes_that_rig_uses(rig):
    assert [build_rig_pinout(rig(axes)).spec.axes for axes in ("", "x", "xyz")] == [1, 1, 3]
    pinout = build_rig_pinout(rig("x", "port = 2"))
    assert pinout.spec.axes == 3
    assert {wire.port for wire in pinout.pins} == {None, 2}


def test_pinout_overrides_defaults_with_pins_table(rig):
    text = '[pins]\nx.motor_a = "PMOD2.10"\n"y.encoder_b" = "PMOD1B.1"\nenable = "PMOD1A.10"'
    pins, default_pins = build_rig_pinout(rig("xy", text)).pins, build_rig_pinout(rig("xy")).pins
    assert {str(wire): pin for wire, pin in pins.items() if default_pins[wire] != pin} == {
        "motor_a_0": "PMOD2.10",
        "encoder_b_1": "PMOD1B.1",
        "enable": "PMOD1A.10",
        "switch_0": "PMOD2.9",
        "switch_1": "PMOD2.8",
    }


def test_pinout_uses_switch_chain_for_axes_without_switch_pin(rig):
    pins = build_rig_pinout(
        rig("xy", '[pins]\nswitch_chain = "PMOD2.1"\ny.switch = "PMOD2.2"')
    ).pins
    switches = {str(wire): pin for wire, pin in pins.items() if "switch" in wire.signal}
    assert switches == {"switch_chain": "PMOD2.1", "switch_1": "PMOD2.2"}


@pytest.mark.parametrize(
    ("axes", "pins", "message"),
    [
        ("x", 'x.motor_c = "PMOD2.1"', "pins.x.motor_c is not a signal.*Did you mean 'x.motor_"),
        ("x", 'y.motor_a = "PMOD2.1"', "pins.y.motor_a is not a signal"),
        ("x", 'sck = "pmod2.1"', "pins.sck is 'pmod2.1', which is not.*Did you mean 'PMOD2.1'"),
        ("x", 'sck = "PMOD2.5"', "'PMOD2.5', which is not a free pin of the icebreaker"),
        ("x", "sck = 11", "pins.sck is 11, which is not"),
        ("x", 'x.switch = ["PMOD2.1"]', "pins.x.switch is .*which is not"),
        ("x", 'x.switch.pin = "PMOD2.1"', "pins.x.switch is .*which is not"),
        ("x", 'enable = "PMOD1B.3"', "pins.enable is PMOD1B.3, which x.encoder_a has by default"),
        ("x", 'sck = "PMOD2.1"\nx.switch = "PMOD2.1"', "sck is PMOD2.1, which x.switch has too"),
        ("wxyz", 'x.switch = "PMOD1A.10"', "which switch_chain has by default"),
    ],
)
def test_load_rig_rejects_invalid_pins_by_key(rig, axes, pins, message):
    with pytest.raises(UserError, match=f"rig.toml: .*{message}"):
        rig(axes, f"[pins]\n{pins}")


@pytest.mark.parametrize("board", BOARDS)
def test_core_settings_accept_default_and_custom_core_without_pins_table(rig, board):
    for axes, extra in (("", ""), ("x", ""), ("x", "port = 2"), ("wxyz", "")):
        plain = rig(axes, extra, board=board)
        for spec in (build_default_core(board), build_rig_pinout(plain).spec):
            assert len(compute_core_settings(plain, spec)) == spec.axes


def test_core_settings_accept_simulated_and_custom_core_with_pins_table(rig):
    for clock in ("slow", "real"):
        moved = rig("x", f'[pins]\nsck = "PMOD2.1"\n[sim]\nclock = "{clock}"')
        for spec in (get_simulated_spec(moved), build_rig_pinout(moved).spec):
            assert len(compute_core_settings(moved, spec)) == spec.axes


def test_pinout_spec_ignores_axis_names_and_pin_order(rig):
    first = build_rig_pinout(rig("x", '[pins]\nx.motor_a = "PMOD2.1"\nsck = "PMOD2.2"')).spec
    assert (
        first == build_rig_pinout(rig("z", '[pins]\nsck = "PMOD2.2"\nz.motor_a = "PMOD2.1"')).spec
    )


@pytest.mark.parametrize("check", [check_core_wiring, compute_core_settings])
def test_core_check_rejects_other_wiring_with_hint(rig, check):
    plain = rig("xy")
    swapped = rig("xy", '[pins]\nx.motor_a = "PMOD1B.2"\nx.motor_b = "PMOD1B.1"')
    for wired, spec, message in [
        (swapped, build_default_core("icebreaker"), r"default pins, not those in \[pins\]"),
        (plain, build_rig_pinout(swapped).spec, "another board or other pins"),
        (plain, build_default_core("ulx3s-12f"), "built for the ulx3s-12f"),
        (
            plain,
            build_rig_pinout(rig("x")).spec,
            "axes.y is on port 1, and the core's last port is 0",
        ),
        (plain, build_rig_pinout(rig("y", "port = 1")).spec, "another board or other pins"),
        (plain, replace(build_default_core("icebreaker"), wiring_checksum=7), "other pins"),
    ]:
        with pytest.raises(UserError, match=f"rig.toml: .*{message}.*'tactum flash'"):
            check(wired, spec)
