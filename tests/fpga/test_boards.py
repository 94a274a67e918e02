"""Every board up to synthesis: its pins, its PLL, and the output and errors of `tactum build`."""

import json
import pkgutil
import re
import subprocess

import pytest

from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.config.wiring import build_rig_pinout
from tactum.wire.boards import BOARDS, find_board
from tactum.wire.manifest import read_manifest
from tactum_fpga import build
from tactum_fpga.tools import find_tool
from tactum_fpga.top import Top
from tests.support.wiring_cases import write_rig


@pytest.mark.parametrize("name", BOARDS)
def test_board_pins_map_to_distinct_balls(name):
    board = find_board(name)
    connectors = pkgutil.resolve_name(board.platform)().connectors.values()
    balls = dict(pair for connector in connectors for pair in connector)
    assert len({balls[site] for site in board.pins.values()}) == len(board.pins)


@pytest.mark.parametrize(
    ("board", "pin", "constraint", "calculator", "reference_mhz"),
    [
        ("icebreaker", "PMOD2.1", "set_io motor_a_1_0__io 27", "icepll", 12),
        ("icepi-zero", "GPIO22", '"motor_a_1_0__io" SITE "P2"', "ecppll", 50),
        ("ulx3s-12f", "GN20", '"motor_a_1_0__io" SITE "E17"', "ecppll", 25),
    ],
)
def test_top_uses_rig_pins_and_vendor_pll_parameters(
    board, pin, constraint, calculator, reference_mhz, tmp_path
):
    path = write_rig(tmp_path, "x", f'port = 1\n[pins]\nx.motor_a = "{pin}"', board)
    pinout = build_rig_pinout(load_rig(path))
    files = (
        pkgutil.resolve_name(pinout.board.platform)()
        .prepare(Top(pinout), "top", debug_verilog=False)
        .files
    )
    constraints = files.get("top.pcf") or files["top.lpf"]
    assert constraint in constraints
    assert "motor_a_0" not in constraints
    inputs = {"sck", "cs_n", "mosi", "stop_loop", "encoder_a_1", "encoder_b_1", "switch_1"}
    if board == "icebreaker":
        assert files["top.il"].count("\\PULLUP 1\n") == len(inputs)
    else:
        balls = dict(re.findall(r'"(\w+)_0__io" SITE "(\w+)"', constraints))
        pulled_up = {balls[name] for name in re.findall(r'"(\w+)_0__io".*PULLMODE=UP', constraints)}
        # wifi_gpio0 in the board's own ulx3s_v20.lpf and ulx3s_v316.lpf
        esp32_gpio0 = {"L2", "F1"} if board.startswith("ulx3s") else set()
        assert pulled_up == {balls[name] for name in inputs} | esp32_gpio0

    frequencies = ["-i", str(reference_mhz), "-o", str(pinout.spec.clock_hz // 1_000_000)]
    command = [find_tool(f"yowasp-{calculator}"), *frequencies, "-f", "pll.v"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    expected = re.findall(
        r"\.(\w*DIV[RFQ]?|FILTER_RANGE|CLKOP_CPHASE)\((\d'b)?(\d+)\)",
        (tmp_path / "pll.v").read_text(),
    )
    assert len(expected) == 4
    for name, binary, digits in expected:
        assert f"\\{name} {int(digits, 2 if binary else 10)}\n" in files["top.il"]


def test_wiring_table_names_axes_and_driver_inputs(tmp_path, capsys):
    drivers = ("pwm_dir", "bridge", "step_dir")
    path = write_rig(tmp_path, "xyz", "switch = true", drivers=drivers)
    assert main(["build", str(path), "--dry-run"]) == 0
    table = capsys.readouterr().out
    for row in (
        r"sck +PMOD1A.1 .*pin 23",
        r"x.motor_a +PMOD1B.1 +the driver's PWM",
        r"y.motor_b +PMOD1B.8 +the driver's IN2",
        r"z.motor_a +PMOD2.1 +the driver's STEP",
        r"z.encoder_a +PMOD2.3 +nothing",
        r"x.switch +PMOD2.10 +nothing",
        r"z.switch +PMOD2.8 +its normally closed",
    ):
        assert re.search(f"^{row}", table, re.MULTILINE)


@pytest.mark.parametrize(
    ("device", "ends"),
    [
        ("/dev/spidev0.1", ["pin 23", "pin 26", "pin 19", "pin 21"]),
        ("/dev/spidev1.0", ["pin 40", "pin 12", "pin 38", "pin 35"]),
        ("/dev/spidev5.0", ["of /dev/spidev5.0"] * 4),
    ],
)
def test_wiring_table_follows_spi_device(device, ends, tmp_path, capsys):
    path = write_rig(tmp_path, "x", f'[link]\ndevice = "{device}"')
    assert main(["build", str(path), "--dry-run"]) == 0
    table = capsys.readouterr().out
    for signal, end in zip(("sck", "cs_n", "mosi", "miso"), ends, strict=True):
        assert re.search(f"^{signal} .*{end}$", table, re.MULTILINE)


@pytest.mark.parametrize(
    ("timings_mhz", "seed"),
    [([(40, 20)], 1), ([(35.9, 20), (40, 15.9), (37, 17)], 3), ([(35.9, 20)] * 5, None)],
)
def test_build_writes_only_placement_that_meets_timing(
    timings_mhz, seed, tmp_path, monkeypatch, capsys
):
    def place_and_route(pinout, directory, seed):
        (directory / "tactum.bin").write_bytes(bytes([seed]))
        core, spi = timings_mhz[seed - 1]
        return {
            "fmax": {
                "a": {"achieved": core, "constraint": 36},
                "b": {"achieved": spi, "constraint": 16},
            },
            "utilization": {"ICESTORM_LC": {"used": 1, "available": 2}},
        }

    monkeypatch.setattr(build, "place_and_route", place_and_route)
    path, output_directory = write_rig(tmp_path, "xy"), tmp_path / "out"
    status = main(["build", str(path), "--out", str(output_directory), "--json"])
    captured = capsys.readouterr()
    if seed is None:
        assert (status, output_directory.exists()) == (1, False)
        assert "missed timing in 5 attempts, the last with 35.9 of 36 MHz" in captured.err
    else:
        bitstream = output_directory / "tactum-icebreaker.bin"
        assert bitstream.read_bytes() == bytes([seed])
        assert read_manifest(bitstream).core == build_rig_pinout(load_rig(path)).spec
        assert json.loads(captured.out)["wiring"]["y.motor_a"]["pin"] == "PMOD1B.7"


def test_build_rejects_board_that_conflicts_with_rig(tmp_path, capsys):
    assert main(["build", str(write_rig(tmp_path, "x")), "--board", "ulx3s"]) == 2
    assert "board is icebreaker, but --board is ulx3s" in capsys.readouterr().err
