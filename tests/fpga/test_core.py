"""The core's scenarios, on the compiled gateware."""

import pytest

from tests.support.core_scenarios import SCENARIOS, check_servo_arithmetic
from tests.support.rig_bench import Bench, make_compiled_board, make_rig, make_servo_axis


def make_bench(axis):
    rig = make_rig(axis)
    return Bench(rig, make_compiled_board(rig))


@pytest.mark.parametrize("name", SCENARIOS)
def test_core_passes_scenario(name):
    SCENARIOS[name](make_bench)


def test_servo_matches_reference_with_random_gains():
    core = make_bench(make_servo_axis()).core
    efforts = set().union(*(check_servo_arithmetic(core, seed, 45) for seed in range(40)))
    assert {-(1 << 25), 1 << 25} < efforts, "both limits should have been reached"
