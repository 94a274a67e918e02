"""Byte-level mocks of sensor devices, on loopback, pseudo-terminals and smbus2's ioctls."""

import errno
import os
import select
import socket
import struct
import threading
import time
import tty
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from tactum.config.rig import RigConfig
from tactum.plugins import load_plugin

TIMEOUT_S = 20
LOOPBACK = "127.0.0.1"


def wait_for(condition):
    """Poll `condition` until it is truthy and return its value, or fail after `TIMEOUT_S`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, (
            f"Timed out after {TIMEOUT_S} s waiting for {condition.__qualname__}"
        )
        time.sleep(0.003)
    return result


def find_free_udp_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


class SensorProbe:
    """Opens a sensor by its kind, and collects every sample that it outputs."""

    def __init__(self, kind, **options):
        self.sensor = load_plugin("sensors", kind)(options, RigConfig(), None)
        self._origin_s, self.samples = time.monotonic() - 100, []

    def poll_samples(self):
        new_samples = self.sensor.read(time.monotonic() - self._origin_s)
        self.samples += new_samples
        return new_samples

    def wait_for_sample(self, predicate, on_poll=lambda: None):
        """Return the next sample that satisfies `predicate`, calling `on_poll` before each poll."""
        return wait_for(
            lambda: (on_poll(), [sample for sample in self.poll_samples() if predicate(sample)])[1]
        )[0]

    def wait_for_value(self, value, on_poll=lambda: None):
        return self.wait_for_sample(lambda sample: abs(sample.values[0] - value) < 1e-6, on_poll)

    def wait_for_problem(self, expected_text, on_poll=lambda: None):
        wait_for(
            lambda: (on_poll(), self.poll_samples(), expected_text in (self.sensor.problem or ""))[
                2
            ]
        )

    def get_first_channel_values(self, excluded=()):
        values = [round(float(sample.values[0]), 6) for sample in self.samples]
        return [value for value in values if value not in excluded]


class PeriodicThread:
    """Calls `step` every 4 ms in a thread, from `start` until `stop`."""

    def start(self):
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._step_until_stopped, daemon=True)
        self._thread.start()

    def _step_until_stopped(self):
        while not self._closing.wait(0.004):
            self.step()

    def stop(self):
        self._closing.set()
        self._thread.join()


class MockSerialPort:
    """A pseudo-terminal behind a symbolic link that can disappear, as in /dev/serial/by-id."""

    def __init__(self, path):
        self.path, self._descriptors, self._lock = path, (), threading.Lock()

    def connect_device(self):
        with self._lock:
            self._descriptors = os.openpty()
            tty.setraw(self._descriptors[1])
            os.set_blocking(self._descriptors[0], False)
            self.path.symlink_to(os.ttyname(self._descriptors[1]))

    def disconnect_device(self):
        with self._lock:
            self.path.unlink(missing_ok=True)
            for descriptor in self._descriptors:
                os.close(descriptor)
            self._descriptors = ()

    def send_bytes(self, data):
        with self._lock:
            while (
                data
                and self._descriptors
                and select.select([], self._descriptors[:1], [], TIMEOUT_S)[1]
            ):
                data = data[os.write(self._descriptors[0], data) :]

    def receive_bytes(self):
        with self._lock, suppress(BlockingIOError):
            return os.read(self._descriptors[0], 4096) if self._descriptors else b""
        return b""


def encode_ft300_frame(*counts):
    body = b"\x20\x4e" + struct.pack("<6h", *counts, *[0] * (6 - len(counts)))
    crc = 0xFFFF
    for bit in (byte >> shift & 1 for byte in body for shift in range(8)):
        crc = crc >> 1 ^ (0xA001 if (crc ^ bit) & 1 else 0)
    return body + struct.pack("<H", crc)


class MockFt300(PeriodicThread):
    """An FT 300 that streams only after the start command, and ignores Modbus while streaming."""

    START = bytes.fromhex("09 10 01 9A 00 01 02 02 00 CD CA")

    def __init__(self, cable):
        self.cable = cable
        self.is_streaming = False
        self.frame = encode_ft300_frame()
        self._received = b""
        self.stops_to_miss = 0  # the line is half duplex, so stop commands can collide
        self.start()

    def step(self):
        for byte in self.cable.receive_bytes():
            self._received = self._received[-49:] + bytes([byte])
            if self._received == b"\xff" * 50:
                self.is_streaming &= self.stops_to_miss > 0
                self.stops_to_miss, self._received = self.stops_to_miss - 1, b""
            elif self._received.endswith(self.START) and not self.is_streaming:
                self.is_streaming = True
                self.cable.send_bytes(bytes.fromhex("09 10 01 9A 00 01 21 52"))
        if self.is_streaming:
            self.cable.send_bytes(self.frame)


class MockNetFt(PeriodicThread):
    """A Net F/T that serves its settings over HTTP and streams records over UDP, on loopback."""

    def __init__(self):
        self.counts, self.status, self.is_plugged, self.commands = [0] * 6, 0, True, []
        self.units = ("N", "Nm")
        self.counts_per_unit = (1000, 1000)
        self.mangle = lambda data: [data]
        self._client, self._sequence, self._sample_counter = None, 0, 0
        self._udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._udp.bind((LOOPBACK, 0))
        self._udp.setblocking(False)
        device = self

        class Pages(BaseHTTPRequestHandler):
            def do_GET(self):
                if device.is_plugged and self.path == "/netftapi2.xml":
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(device.format_settings_xml().encode())

            def log_message(self, *_):
                pass

        self._http = HTTPServer((LOOPBACK, 0), Pages)
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self.options = {
            "address": LOOPBACK,
            "port": self._udp.getsockname()[1],
            "http_port": self._http.server_port,
        }
        self.start()

    def format_settings_xml(self):
        values = ("Mock", *self.counts_per_unit, *self.units)
        tags = zip(("prodname", "cfgcpf", "cfgcpt", "scfgfu", "scfgtu"), values, strict=True)
        return f"<netft>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in tags)}</netft>"

    def step(self):
        with suppress(BlockingIOError):
            request, client = self._udp.recvfrom(100)
            header, command, _ = struct.unpack(">HHI", request)
            self.commands.append(command)
            self._client, self._sequence = client if (header, command) == (0x1234, 2) else None, 0
        if not self.is_plugged:
            self._client = None
        if self._client:
            self._sequence, self._sample_counter = self._sequence + 1, self._sample_counter + 28
            record = struct.pack(
                ">III6i", self._sequence, self._sample_counter, self.status, *self.counts
            )
            for datagram in self.mangle(record):
                self._udp.sendto(datagram, self._client)

    def close(self):
        self.stop()
        self._http.shutdown()
        self._http.server_close()
        self._udp.close()


class MockMpu6050:
    """An MPU-6050's registers behind i2c-dev's ioctls, measuring `g` and `deg_s`."""

    def __init__(self):
        self.g, self.deg_s, self.identity, self.address = [0, 0, 1], [0, 0, 0], 0x68, 0x68
        self.is_plugged, self.reads_ones, self._status_read_count = True, False, 0
        self.bus_is_free, self.is_stuck = threading.Event(), False
        self.bus_is_free.set()
        self.lose_power()

    def lose_power(self):
        self.registers = bytearray(128)
        self.registers[0x6B] = 0x40
        self._awake_s = 0

    def ioctl(self, descriptor, request, argument):
        if request == 0x0703:
            self._selected = argument
        if request != 0x0720:
            return
        self.is_stuck = not self.bus_is_free.is_set()
        self.bus_is_free.wait()
        if not self.is_plugged or self._selected != self.address:
            raise OSError(errno.EREMOTEIO, "Remote I/O error")
        data = argument.data.contents
        first_register = argument.command
        is_block = argument.size == 8
        length = data.block[0] if is_block else 1
        if argument.read_write:
            response = (
                b"\xff" * length
                if self.reads_ones
                else self._read_registers(first_register, length)
            )
            data.block[is_block : is_block + length] = list(response)
        elif time.monotonic() >= self._awake_s:
            self.registers[first_register : first_register + length] = data.block[
                is_block : is_block + length
            ]
            if first_register == 0x6B:
                self._awake_s = time.monotonic() + 0.005  # Linux's INV_MPU6050_REG_UP_TIME_MIN
            if self.registers[0x6B] & 0x80:
                self.lose_power()

    def _read_registers(self, first_register, length):
        registers = self.registers.copy()
        registers[0x75] = self.identity
        if first_register == 0x3A and not registers[0x6B] & 0x40:
            self._status_read_count += 1
            per_g, per_deg_s = 16384 >> (registers[0x1C] >> 3), 131 / (1 << (registers[0x1B] >> 3))
            counts = [*(g * per_g for g in self.g), 999, *(rate * per_deg_s for rate in self.deg_s)]
            is_new = self._status_read_count % 2 and registers[0x38]
            # Stale data gets a sentinel value, so that a test detects its use.
            counts = [
                min(max(round(count), -32768), 32767) if is_new else 12345 for count in counts
            ]
            registers[0x3A:0x49] = struct.pack(">B7h", is_new, *counts)
        return registers[first_register : first_register + length]
