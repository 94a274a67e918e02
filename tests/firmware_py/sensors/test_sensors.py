"""Each sensor driver against a byte-level mock, with data loss, corruption and disconnection."""

import math
import os
import random
import socket
import sys
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import pytest

from tactum.errors import UserError
from tactum.plugins import load_plugin
from tactum.sensors import live
from tactum.sensors.csv_lines import SenderClock
from tactum.sensors.ft300 import compute_modbus_crc
from tests.support import sensor_mocks as mocks
from tests.support.sensor_mocks import LOOPBACK, encode_ft300_frame, wait_for

G = 9.80665


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_reader(stack, monkeypatch):
    # otherwise a slow test could lose its sample
    monkeypatch.setattr(live, "MAX_QUEUED_SAMPLES", 100_000)

    def open_reader(kind, **options):
        reader = mocks.SensorProbe(kind, **options)
        stack.callback(reader.sensor.close)
        return reader

    return open_reader


@pytest.fixture
def cable(stack, tmp_path):
    cable = mocks.MockSerialPort(tmp_path / "tty")
    stack.callback(cable.disconnect_device)
    return cable


@pytest.fixture
def netft(stack):
    return stack.enter_context(closing(mocks.MockNetFt()))


@pytest.fixture
def ft300(stack, cable):
    cable.connect_device()
    device = mocks.MockFt300(cable)
    stack.callback(device.stop)
    return device


@pytest.fixture
def chip(monkeypatch, tmp_path):
    chip = mocks.MockMpu6050()
    monkeypatch.setattr("smbus2.smbus2.ioctl", chip.ioctl)
    chip.device = tmp_path / "i2c-1"
    chip.device.touch()
    return chip


@pytest.fixture
def udp(stack):
    sender = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    port = mocks.find_free_udp_port()
    return port, lambda data: sender.sendto(data, (LOOPBACK, port))


def test_live_sensor_uses_caller_clock_and_bounds_its_queue(monkeypatch):
    monkeypatch.setattr(live.time, "monotonic", lambda: 1000.0)
    sensor = live.LiveSensor({"fx": "N"}, "silent")
    for taken_s in 990, 999.5, 999.4, 999.75:
        sensor.put(taken_s, np.zeros(1))
    assert [sample.time_s for sample in sensor.read(2)] == [1.5, pytest.approx(1.500001), 1.75]
    for count in range(10_000):
        sensor.put(1000, np.array([count]))
    samples = sensor.read(3)
    assert (len(samples), samples[-1].values[0], sensor.problem) == (
        live.MAX_QUEUED_SAMPLES,
        9999,
        None,
    )


@pytest.mark.parametrize(
    ("units", "newtons", "newton_meters"),
    [
        (("N", "Nmm"), 1, 0.001),
        (("lbf", "lbf-in"), 4.448222, 0.1129848),
        (("klbf", "lbf-ft"), 4448.222, 1.355818),
        (("kgf", "kgf-cm"), 9.80665, 0.0980665),
        (("kN", "kN-m"), 1000, 1000),
    ],
)
def test_netft_reads_scale_and_units_from_device(netft, open_reader, units, newtons, newton_meters):
    netft.units = units
    netft.counts_per_unit = (1000, 50)
    netft.counts = [1000, -2000, 500, 50, 100, -25]
    reader = open_reader("ati_netft", **netft.options)
    expected = np.array([1, -2, 0.5, 1, 2, -0.5]) * np.repeat([newtons, newton_meters], 3)
    assert reader.wait_for_sample(lambda _: True).values == pytest.approx(expected, rel=1e-6)
    assert list(reader.sensor.units) == ["N"] * 3 + ["Nm"] * 3
    assert reader.samples[0].time_s > 99


def test_netft_tolerates_lost_duplicate_and_corrupt_records(netft, open_reader):
    rng = random.Random(1)
    stale = bytes([0, 0, 0, 1] * 2 + [0] * 4 + [0x7F] * 24)

    def corrupt_record(record):
        late = [stale] if int.from_bytes(record[:4]) > 5 else []
        return rng.choice([[], [record, record], [record[:20]], [b"x" * 99], [record, *late]])

    netft.counts[0], netft.mangle = 3000, corrupt_record
    reader = open_reader("ati_netft", **netft.options)
    reader.wait_for_sample(lambda _: len(reader.samples) > 40)
    assert set(reader.get_first_channel_values()) == {3}


def test_netft_rereads_scale_after_reconnecting(netft, open_reader):
    netft.counts[0], netft.is_plugged = 4000, False
    reader = open_reader("ati_netft", **netft.options)
    reader.wait_for_problem("does not stream")
    netft.is_plugged = True
    reader.wait_for_value(4)
    netft.is_plugged = False
    reader.wait_for_problem("does not stream")
    netft.counts_per_unit, netft.is_plugged = (500, 500), True
    reader.wait_for_value(8)


def test_netft_discards_readings_with_bad_status(netft, open_reader):
    netft.status = 0x8001_0000
    reader = open_reader("ati_netft", **netft.options)
    assert not reader.wait_for_value(0).saturated
    netft.status = 0x8002_0000
    netft.counts[0] = 9000
    reader.wait_for_sample(lambda sample: sample.saturated)
    netft.status = 0x8000_0020
    reader.wait_for_problem("0x80000020")
    assert 9 not in reader.get_first_channel_values()
    netft.status = 0
    reader.wait_for_value(9)


def test_netft_rejects_unknown_unit(netft, open_reader):
    netft.units = ("stone", "Nm")
    reader = open_reader("ati_netft", **netft.options)
    reader.wait_for_problem("unknown force unit")
    assert not reader.samples


def test_netft_is_exclusive_and_sends_stop_but_never_bias(netft, open_reader):
    reader = open_reader("ati_netft", **netft.options)
    reader.wait_for_value(0)
    with pytest.raises(UserError, match="another Tactum process"):
        open_reader("ati_netft", **netft.options)
    reader.sensor.close()
    wait_for(lambda: netft.commands[-1] == 0)
    assert set(netft.commands) == {0, 2}


def test_netft_ignores_http_proxy(netft, open_reader, stack, monkeypatch):
    proxy_socket = stack.enter_context(socket.socket())
    proxy_socket.bind((LOOPBACK, 0))
    monkeypatch.setenv("http_proxy", f"http://{LOOPBACK}:{proxy_socket.getsockname()[1]}")
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.setenv(name, "")
    open_reader("ati_netft", **netft.options).wait_for_value(0)


def test_modbus_crc_matches_published_check_value():
    assert compute_modbus_crc(b"123456789") == (0x4B37).to_bytes(2, "little")


def test_ft300_starts_scales_saturates_and_stops(ft300, open_reader):
    # fz equals the frame start marker
    ft300.frame = encode_ft300_frame(150, -250, 0x4E20, 1500, -2, 29999)
    reader = open_reader("ft300", device=str(ft300.cable.path))
    sample = reader.wait_for_sample(lambda _: True)
    assert sample.values.tolist() == [1.5, -2.5, 200, 1.5, -0.002, 29.999]
    assert not sample.saturated
    ft300.frame = encode_ft300_frame(100, 0, -32768)
    assert reader.wait_for_value(1).saturated
    ft300.stops_to_miss = 2
    reader.sensor.close()
    wait_for(lambda: not ft300.is_streaming)


def test_ft300_accepts_exactly_the_intact_frames(ft300, open_reader):
    reader = open_reader("ft300", device=str(ft300.cable.path))
    reader.wait_for_value(0)
    rng, stream = random.Random(2), b""
    for count in range(1, 100):
        corrupt_frame = bytearray(encode_ft300_frame(-700, 0x4E20))
        corrupt_frame[count % 16] ^= 1 << count % 8
        stream += rng.choice(
            [corrupt_frame, encode_ft300_frame(-700)[: count % 14], rng.randbytes(count)]
        )
        stream += encode_ft300_frame(100 * count)
    ft300.cable.send_bytes(stream)
    reader.wait_for_value(99)
    assert reader.get_first_channel_values(excluded=[0]) == list(range(1, 100))
    assert all(a.time_s < b.time_s for a, b in pairwise(reader.samples))


def test_ft300_recovers_from_disconnection_corruption_and_power_loss(ft300, open_reader):
    reader = open_reader("ft300", device=str(ft300.cable.path))
    reader.wait_for_value(0)
    ft300.cable.disconnect_device()
    reader.wait_for_problem("is not there")
    ft300.frame = bytes(range(16))
    ft300.cable.connect_device()
    reader.wait_for_problem("no intact FT 300 frame")
    ft300.frame = encode_ft300_frame(500)
    reader.wait_for_value(5)
    ft300.is_streaming, ft300.frame = False, encode_ft300_frame(600)
    reader.poll_samples()
    reader.wait_for_sample(lambda sample: ft300.is_streaming and sample.values[0] == 6)


@pytest.mark.parametrize(("range_g", "range_deg_s"), [(2, 2000), (4, 1000), (8, 500), (16, 250)])
def test_mpu6050_reads_in_si_on_every_range(chip, open_reader, range_g, range_deg_s):
    chip.g, chip.deg_s = [0.5, -1.5, 1], [90, -180, 45]
    options = {"range_g": range_g, "range_deg_s": range_deg_s, "rate_hz": 200}
    reader = open_reader("mpu6050", device=str(chip.device), **options)
    reader.wait_for_sample(lambda _: len(reader.samples) > 3)
    for sample in reader.samples:
        expected = [0.5 * G, -1.5 * G, G, math.pi / 2, -math.pi, math.pi / 4]
        assert sample.values == pytest.approx(expected, rel=3e-3)
        assert not sample.saturated
    assert chip.registers[0x19:0x1B] == bytes([4, 2])
    chip.g = [0, -range_g - 1, 0]
    assert reader.wait_for_value(0).saturated


def test_mpu6050_recovers_from_disconnection_corruption_and_power_loss(chip, open_reader):
    chip.g = [1, 0, 0]
    reader = open_reader("mpu6050", device=str(chip.device))
    reader.wait_for_value(G)
    chip.is_plugged = False
    reader.wait_for_problem("nothing answers")
    chip.is_plugged = True
    reader.wait_for_value(G)
    chip.reads_ones = True
    reader.wait_for_problem("has identity 0xff")
    chip.reads_ones = False
    reader.wait_for_value(G)
    chip.registers[0x1C] = 0  # a lost range setting would read four times too high
    wait_for(lambda: chip.registers[0x1C])
    chip.lose_power()
    chip.g = [2, 0, 0]
    reader.wait_for_value(2 * G)
    assert set(reader.get_first_channel_values()) == {round(G, 6), round(2 * G, 6)}


def test_mpu6050_read_does_not_block_on_stuck_bus(chip, open_reader):
    reader = open_reader("mpu6050", device=str(chip.device))
    reader.wait_for_value(0)
    chip.bus_is_free.clear()
    wait_for(lambda: chip.is_stuck)
    reader.wait_for_problem("no new sample")
    chip.bus_is_free.set()
    reader.wait_for_value(0)


def test_mpu6050_reports_how_to_enable_missing_bus(open_reader, tmp_path):
    open_reader("mpu6050", device=str(tmp_path / "i2c-9")).wait_for_problem("dtparam=i2c_arm=on")


def test_threaded_sensor_copies_caller_scheduling_policy(open_reader, udp, monkeypatch):
    reader, calls = open_reader("csv_udp", port=udp[0], columns="fx"), []
    monkeypatch.setattr(os, "sched_getscheduler", lambda _: os.SCHED_FIFO)
    monkeypatch.setattr(os, "sched_setscheduler", lambda *call: calls.append(call[:2]))
    reader.poll_samples()
    assert calls == [(reader.sensor._thread.native_id, os.SCHED_FIFO)]


def test_csv_serial_accepts_only_complete_valid_lines(cable, open_reader):
    cable.connect_device()
    options = {"columns": "fx [kgf], -, wx [deg/s], grip", "full_scale": {"fx": 50}}
    reader = open_reader("csv_serial", device=str(cable.path), **options)
    reader.wait_for_problem("not 4 columns", lambda: cable.send_bytes(b"banner\r\n"))
    lines = [
        b"1,ok,180,5\r\n2;a_b;0;0\n3\tx\t0\t0\r4  x 0 0,\n",
        b"9,x,0\n9,x,0,0,0\n9,x,,0\n9_0,x,0,0\novf,x,0,0\n\xff\xfe\x00\n",
        b" " * 5000 + b"9,x,0,0\n",
        b"5,x,nan,0\n-5",
        b"0,x,0,0\n",
    ]
    for line in lines:
        cable.send_bytes(line)
    assert reader.wait_for_value(-50 * G).saturated
    *_, first, _, _, _, missed, _ = reader.samples
    assert reader.get_first_channel_values() == pytest.approx(np.array([1, 2, 3, 4, 5, -50]) * G)
    assert first.values == pytest.approx([G, math.pi, 5])
    assert math.isnan(missed.values[1])
    assert list(reader.sensor.units) == ["N", "rad/s", None]


def test_csv_serial_drops_first_partial_line_and_reconnects(cable, open_reader):
    reader = open_reader("csv_serial", device=str(cable.path), columns="fx, fy")
    for count in 1, 2:
        reader.wait_for_problem("is not there")
        cable.connect_device()
        reader.wait_for_problem("sends nothing")
        cable.send_bytes(b"77,0\n%d,0\n88,0" % count)
        reader.wait_for_value(count)
        cable.disconnect_device()
    assert reader.get_first_channel_values() == [1, 2]


def test_serial_sensor_opens_port_exclusively(cable, open_reader):
    cable.connect_device()
    first = open_reader("csv_serial", device=str(cable.path), columns="fx")
    first.wait_for_value(1, lambda: cable.send_bytes(b"1\n"))
    open_reader("ft300", device=str(cable.path)).wait_for_problem("in use")
    first.wait_for_problem("no ends of lines", lambda: cable.send_bytes(b"x" * 200))


def test_serial_sensor_reports_device_that_is_not_a_port(open_reader, tmp_path):
    (tmp_path / "plain").touch()
    open_reader("ft300", device=str(tmp_path / "plain")).wait_for_problem("sensor.device")


def test_csv_udp_tolerates_invalid_datagrams_and_silence(open_reader, udp):
    port, send = udp
    reader = open_reader("csv_udp", port=port, columns="fx, tz [N*mm]")
    assert reader.wait_for_value(1, lambda: send(b"1,250")).values[1] == 0.25
    reader.wait_for_problem("not 2 columns", lambda: send(b"\x00\xff9"))
    reader.wait_for_problem("datagrams of over", lambda: send(b"9,9\n" * 2000))
    reader.wait_for_value(3, lambda: send(b"2,0\r\n9\n3,0\n"))
    reader.wait_for_problem("Start the sender")
    reader.wait_for_value(4, lambda: send(b"4,0"))
    assert set(reader.get_first_channel_values()) == {1, 2, 3, 4}


def test_csv_udp_uses_sender_time_and_drops_out_of_order_lines(open_reader, udp):
    port, send = udp
    reader = open_reader("csv_udp", port=port, columns="t [ms], fx")
    reader.wait_for_value(1, lambda: send(b"5000,1"))
    reader.wait_for_value(3, lambda: send(b"5010,2\n5005,9\nnan,9\n5020,3"))
    assert 9 not in reader.get_first_channel_values()
    reader.wait_for_problem("runs backwards or slow", lambda: send(b"5020,3"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127/8")
def test_csv_udp_binds_loopback_and_filters_by_sender(open_reader, udp, stack):
    port, send = udp
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as blocking_socket:
        blocking_socket.bind((LOOPBACK, port))
        reader = open_reader("csv_udp", port=port, columns="fx", sender="127.0.0.2")
        reader.wait_for_problem("Stop the program that has it")
    reader.wait_for_problem("hears only from 127.0.0.1", lambda: send(b"9"))
    # The same port is free on another address, which a wildcard bind would prevent.
    allowed_sender = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    allowed_sender.bind(("127.0.0.2", port))
    reader.wait_for_value(1, lambda: allowed_sender.sendto(b"1", (LOOPBACK, port)))
    assert set(reader.get_first_channel_values()) == {1}


@pytest.mark.parametrize("speed", [0.995, 1.005])
def test_sender_clock_tracks_jitter_drift_and_wraparound(speed):
    rng, clock, errors_s = random.Random(3), SenderClock(), []
    for step in range(5000):
        true_s = 700 + step * 0.01
        arrived_s = true_s + 0.001 + rng.choice([0, 0, 0.004, 0.008])
        errors_s.append(clock.convert_to_local_s(true_s * speed % 65.536, arrived_s) - true_s)
    assert min(errors_s) > 0
    assert np.percentile(errors_s, 99) < 0.0025


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ati_netft", {}, "sensor.address is missing"),
        ("ati_netft", {"address": ""}, "IPv4 address or host name"),
        ("ft300", {"devise": "x"}, "Did you mean 'device'"),
        ("mpu6050", {"device": "none", "range_g": 3}, "Choose from: 2, 4, 8, 16"),
        ("csv_udp", {"columns": "fx"}, "sensor.port is missing"),
        ("csv_udp", {"columns": "fx", "port": 9, "listen": ""}, "IPv4"),
        ("csv_serial", {"device": "none", "columns": "fx, Fx"}, "each column once"),
        ("csv_serial", {"device": "none", "columns": "t, -"}, "no channel"),
        ("csv_serial", {"device": "none", "columns": "fx [mm]"}, "different things"),
        ("csv_serial", {"device": "none", "columns": "fx", "full_scale": {"fy": 1}}, "no column"),
    ],
)
def test_open_sensor_reports_invalid_options(open_reader, kind, options, message):
    with pytest.raises(UserError, match=message):
        open_reader(kind, **options)


def test_netft_names_its_extra_if_pynetft_is_missing(monkeypatch):
    monkeypatch.delitem(sys.modules, "tactum.sensors.ati_netft", raising=False)
    monkeypatch.setitem(sys.modules, "pynetft", None)
    with pytest.raises(UserError, match=r"needs the package pynetft.*\[netft\]"):
        load_plugin("sensors", "ati_netft")
