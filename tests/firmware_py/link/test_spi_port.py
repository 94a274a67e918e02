"""The real spidev package, driving the simulated core through its ioctls."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tactum.errors import UserError
from tactum.link.backends import open_core
from tests.support.core_scenarios import check_scores
from tests.support.paths import ROOT
from tests.support.rig_bench import Bench, make_compiled_board, make_rig, make_servo_axis


def make_spidev_3_6():
    """Return a stub of spidev 3.6, as in Debian 12, which has no `open_path`."""
    import spidev

    class SpiDev(spidev.SpiDev):
        @property
        def open_path(self):
            raise AttributeError

    return SimpleNamespace(SpiDev=SpiDev)


def run_core_through_shim(shim, device):
    """Score and move on the simulated core through spidev. The library `shim` must be preloaded."""
    sys.modules["spidev"] = make_spidev_3_6()
    rig = make_rig(make_servo_axis(), device=device, clock_hz=5_000_000)
    board, settings = make_compiled_board(rig), set()

    @ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_uint32] * 3)
    def on_transfer(sent, received, length, hz, mode):
        settings.add((hz, mode))
        ctypes.memmove(received, board.transfer(ctypes.string_at(sent, length)), length)

    hook = ctypes.c_void_p.in_dll(ctypes.CDLL(shim), "on_transfer")
    hook.value = ctypes.cast(on_transfer, ctypes.c_void_p).value
    with open_core("spi", rig) as core:
        check_scores(core)
        with pytest.raises(UserError, match="another Tactum process"), open_core("spi", rig):
            pass
        core.port.now_s, core.port.sleep = board.now_s, board.sleep  # the core's time is simulated
        bench = Bench(rig, board, core.port).arm_axes()
        bench.move_by(x=2)
    assert bench.get_true_position_mm() == pytest.approx(2, abs=0.1)
    assert settings == {(5_000_000, 0)}


def test_spi_backend_scores_and_moves(tmp_path):
    shim, device = tmp_path / "shim.so", tmp_path / "spidev"
    source = Path(__file__).with_name("spidev_shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    device.symlink_to("/dev/spidev999.1")  # as a udev rule would
    (tmp_path / "fake").touch()
    environment = {**os.environ, "LD_PRELOAD": str(shim), "PYTHONPATH": str(ROOT)}
    environment["FAKE_SPIDEV"] = str(tmp_path / "fake")
    subprocess.run([sys.executable, __file__, shim, device], env=environment, check=True)


def test_open_port_explains_enabling_spi_if_device_is_missing(tmp_path):
    rig = make_rig(device=str(tmp_path / "spidev"))
    with pytest.raises(UserError, match="dtparam=spi=on"), open_core("spi", rig):
        pass


def test_open_port_names_valid_paths_with_old_spidev(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spidev", make_spidev_3_6())
    rig = make_rig(device=str(tmp_path / "spidev"))
    with pytest.raises(UserError, match="one like /dev/spidev0"), open_core("spi", rig):
        pass


if __name__ == "__main__":
    run_core_through_shim(*sys.argv[1:])
