"""The control loop on the compiled core: sensor faults, force limits, enable switch and
recovery.
"""

import gc
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tactum.behaviors.record.admittance import AdmittanceController
from tactum.config.rig import LeadConfig, StartConfig
from tactum.errors import RigError, UserError
from tactum.events import EventLogger
from tactum.machine import operations
from tactum.runtime.control_loop import ControlLoop
from tactum.sensors import Sample, sensor_input
from tactum.sensors.sensor_input import SensorInput
from tactum_sim import pins
from tests.support.rig_bench import (
    Bench,
    PathChecker,
    make_compiled_board,
    make_rig,
    make_servo_axis,
)


class FakeLiveSensor:
    channels, units = ("fx", "fy", "fz", "tx", "ty", "tz"), ("N",) * 3 + ("N*mm",) * 3
    duration_s, problem = None, "Plug it in."

    def __init__(self):
        self.values, self.saturated, self.is_silent = np.zeros(6), False, False

    def read(self, elapsed_s):
        return [] if self.is_silent else [Sample(elapsed_s, self.values, None, self.saturated)]

    def close(self):
        pass


@pytest.fixture
def live_sensor(monkeypatch):
    sensor = FakeLiveSensor()
    monkeypatch.setattr(sensor_input, "load_plugin", lambda *_: lambda *_: sensor)
    return sensor


class LoopBench(Bench):
    def __init__(self, sensor=None, gpio=None, recoveries=0, **axis):
        sensor = {"kind": "live", "max_force_n": 20} | (sensor or {})
        rig = replace(
            make_rig(make_servo_axis(**axis)),
            sensor=sensor,
            start=StartConfig("sim", True, recoveries),
        )
        super().__init__(rig, make_compiled_board(rig))
        self.sensor = SensorInput(rig, "sim")
        self.sensor.attach_port(self.board)
        self.loop = ControlLoop(self.machine, EventLogger(self.board), self.sensor, gpio=gpio)
        self.update = self.loop.tick

    def run_startup(self):
        self.loop.begin_startup(self.rig.start.recoveries)
        self.wait_until(lambda: not self.loop.is_busy)
        return self


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"is_silent": True}, "no sample received for 0.1 s. Plug it in."),
        ({"saturated": True}, "saturated"),
        ({"values": np.array([0, math.nan, 0, 0, 0, 0])}, "not a number"),
    ],
)
def test_loop_stops_and_holds_on_sensor_problem(live_sensor, change, message):
    bench = LoopBench().run_startup()
    bench.start_cruising()
    speeds = []
    bench.on_tick = lambda: speeds.append(bench.get_true_speed_mm_s())
    vars(live_sensor).update(change)
    assert bench.wait_for_fault() == {"sensor"}
    assert message in bench.machine.faults[0].meaning
    assert np.abs(np.diff(speeds)).max() < 1.5 * 5000 * 0.004, "exceeded max_acceleration"
    assert bench.machine.is_armed, "the axis must hold"


def test_startup_waits_for_sensor(live_sensor):
    live_sensor.is_silent = True
    bench = LoopBench()
    bench.loop.begin_startup()
    bench.run_for(0.3)
    assert not bench.machine.is_armed
    live_sensor.is_silent = False
    bench.wait_until(lambda: bench.machine.is_running)


def test_sensor_input_requires_force_limit_with_motors(live_sensor):
    rig = replace(make_rig(make_servo_axis()), sensor={"kind": "live"})
    with pytest.raises(UserError, match=r"Add sensor\.max_force_n"):
        SensorInput(rig, "spi")
    assert SensorInput(rig, "cpu").channels


def test_sensor_input_rotates_readings_and_removes_tool_weight(live_sensor):
    angles, center_m, weight_n = [30, -50, 110], [0.01, 0, -0.04], np.array([0, 0, -4.905])
    force_n, torque_nm = np.array([1, 2, 3]), np.array([0.1, 0, -0.2])
    to_sensor = Rotation.from_euler("xyz", angles, degrees=True).inv()
    measured_nm = torque_nm + np.cross(center_m, weight_n)
    live_sensor.values = np.array(
        [*to_sensor.apply(force_n + weight_n), *to_sensor.apply(measured_nm * 1000)]
    )
    table = {"kind": "live", "mounting_deg": angles, "tool_mass_kg": 0.5, "tool_centre_m": center_m}
    (sample,) = SensorInput(replace(make_rig(), sensor=table), "spi").read_samples(0)
    assert sample.values == pytest.approx([*force_n, *torque_nm * 1000])


def test_force_limit_allows_backing_off_but_not_pushing_further():
    wall = {"axis": "x", "at": 2.0, "stiffness": 100}
    bench = LoopBench({"kind": "script", "rate_hz": 250, "seed": 1, "wall": wall}).run_startup()
    bench.machine.follow_velocities({0: 10}, 100)
    assert bench.wait_for_fault() == {"force_limit"}
    first_mm = bench.get_true_position_mm()
    assert 20 < (first_mm - 2) * 100 < 36  # 1 N per ms, over a sample, a tick and the ramp

    bench.reset_faults()
    bench.arm_axes().run_for(0.1)
    assert not bench.fault_names
    with pytest.raises(RigError, match="force_limit"):
        bench.run_operation(operations.jog_axis(bench.machine, "x", 1, 5))
    bench.reset_faults()
    assert bench.get_true_position_mm() - first_mm < 0.06
    bench.arm_axes().move_to(x=0)
    bench.machine.follow_velocities({0: 1}, 100)
    assert bench.wait_for_fault(4) == {"force_limit"}
    assert (bench.get_true_position_mm() - 2) * 100 < 23, "the configured limit must apply again"


def test_recovery_stops_at_configured_count(live_sensor):
    bench = LoopBench(recoveries=2).run_startup()
    bench.tick()
    bench.board.sleep(0.1)
    assert bench.wait_for_fault() == {"watchdog"}
    bench.wait_until(lambda: bench.machine.is_running)
    for expects_recovery in (True, False):
        bench.run_for(0.02)
        live_sensor.is_silent = True
        assert bench.wait_for_fault() == {"sensor"}
        bench.run_for(1.1)
        assert not bench.machine.is_running, "recovered while the sensor was silent"
        live_sensor.is_silent = False
        bench.run_for(1.1)
        assert bench.machine.is_running == expects_recovery


def test_recovery_never_follows_emergency_stop(live_sensor):
    bench = LoopBench(recoveries=5).run_startup()
    bench.tick()
    bench.board.sleep(0.1)
    bench.wait_for_fault()
    for is_open in (True, False):
        bench.board.force_high(pins.STOP_LOOP, is_open)
        bench.run_for(0.01)
    bench.run_for(1.2)
    assert bench.fault_names == {"watchdog", "emergency_stop"}
    bench.reset_faults()
    bench.run_for(1.2)
    assert not bench.machine.is_armed


def test_enable_switch_release_stops_axes(live_sensor):
    led_states = set()
    gpio = SimpleNamespace(
        is_held=False, poll_enable_switch=lambda: gpio.is_held, update_status_led=led_states.add
    )
    bench = LoopBench(gpio=gpio)
    bench.loop.begin_startup()
    bench.run_for(0.05)
    assert not bench.machine.is_armed
    gpio.is_held = True
    bench.wait_until(lambda: not bench.loop.is_busy)
    bench.start_cruising()
    gpio.is_held = False
    bench.run_for(0.05)
    assert bench.machine.is_at_rest
    assert {"disarmed", "armed"} <= led_states


def test_stop_is_not_delayed_by_clock_jump(live_sensor):
    bench = LoopBench().run_startup()
    bench.start_cruising()
    now_s = bench.board.now_s
    bench.board.now_s = lambda: now_s() + 30
    bench.machine.stop_motion()
    bench.run_for(0.05)
    assert bench.machine.is_at_rest
    assert not bench.machine.reply.faults


def test_move_continues_across_tick_counter_wrap():
    rig = make_rig(make_servo_axis())
    bench = Bench(rig, make_compiled_board(rig)).arm_axes().home_axes()
    PathChecker(bench)
    assert bench.machine.reply.tick > 1 << 31
    bench.move_to(x=30)
    assert bench.machine.reply.tick < 1000
    assert bench.machine.readings[0].setpoint == 30


def test_tick_creates_no_reference_cycles(live_sensor):
    bench = LoopBench().run_startup()
    bench.start_cruising()
    while gc.collect():  # garbage from earlier tests, and what its finalizers free
        pass
    gc.disable()
    try:
        for tick in range(100):
            bench.machine.follow_velocities({0: tick % 7}, 0.1)
            bench.loop.tick()
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_force_limit_forbids_backing_off_above_max_ratio(live_sensor):
    bench = LoopBench().run_startup()
    for force_n in (21, 200):
        live_sensor.values = np.array([force_n, 0, 0, 0, 0, 0])
        bench.run_for(0.02)
    bench.reset_faults()
    with pytest.raises(RigError, match="reached 200 N"):
        bench.arm_axes()


def test_force_limit_identifies_channels_by_unit(live_sensor):
    live_sensor.channels = ("load", "grip")
    live_sensor.units = ("kgf", None)
    live_sensor.values = np.array([3.0, 99])
    with pytest.raises(UserError, match="needs a limit"):
        SensorInput(replace(make_rig(make_servo_axis()), sensor={"kind": "live"}), "spi")
    sensor = SensorInput(replace(make_rig(), sensor={"kind": "live", "max_force_n": 20}), "spi")
    sensor.read_samples(0, may_move=True)
    assert "29.4 N" in sensor.overload


def test_admittance_ignores_release_of_resting_hand(live_sensor):
    bench = LoopBench().run_startup()
    controller = AdmittanceController(bench.machine, LeadConfig({"x": "fx"}), bench.sensor)
    bench.on_tick = lambda: controller.handle_sample(
        Sample(bench.board.now_s(), live_sensor.values), may_move=True
    )
    for force_n, duration_s in ((4.5, 0.6), (0, 0.1)):
        live_sensor.values = np.array([force_n, 0, 0, 0, 0, 0])
        bench.run_for(duration_s)
    assert (controller.is_zeroed, bench.get_true_position_mm()) == (True, 0)
    live_sensor.values = np.array([-5, 0, 0, 0, 0, 0])
    bench.run_for(0.1)
    assert bench.get_true_position_mm() < -1


@pytest.mark.parametrize(("column", "spike"), [(0, 21), (3, 1100)], ids=["force", "torque"])
@pytest.mark.parametrize("sample_index", range(3))
def test_load_limits_trip_on_any_sample_of_tick(live_sensor, column, spike, sample_index):
    rows = np.zeros((3, 6))
    rows[sample_index, column] = spike
    live_sensor.read = lambda elapsed_s: [Sample(elapsed_s, row) for row in rows]
    table = {"kind": "live", "max_force_n": 20, "max_torque_nm": 1}
    sensor = SensorInput(replace(make_rig(), sensor=table), "spi")
    sensor.read_samples(0, may_move=True)
    assert ("max_torque_nm" if column else "max_force_n") in str(sensor.overload)


def test_sensor_input_reports_gap_between_reads(live_sensor):
    sensor = SensorInput(replace(make_rig(), sensor={"kind": "live"}), "sim")
    for elapsed_s, is_reported in (0, False), (0.09, False), (0.5, True), (0.51, False):
        assert sensor.read_samples(elapsed_s)
        assert ("0.41 s" in (sensor.problem or "")) == is_reported
