"""Tests of the bundles that `tactum deploy` writes."""

import gzip
import json
import shutil
import zipfile

import pytest

from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.config.wiring import build_rig_pinout
from tactum.wire.manifest import read_manifest, write_bitstream
from tactum_deploy.rig_files import collect_rig_files
from tests.support.bundles import run_command, unpack_bundle, write_wheel
from tests.support.pressing_rig import AXIS, RIG, write_rig


def test_deploy_writes_complete_reproducible_bundle(offline_pip, tmp_path, capsys):
    rig = write_rig(tmp_path)
    write_bitstream(tmp_path / "core.bin", b"bits", build_rig_pinout(load_rig(rig)))
    plugin = write_wheel(tmp_path, "my-sensor", "1.0", {"my_sensor.py": ""})
    arguments = [
        "deploy",
        str(rig),
        "--bitstream",
        str(tmp_path / "core.bin"),
        "--with",
        str(plugin),
    ]
    assert main([*arguments, "--out", str(tmp_path / "a"), "--os", "bookworm", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    bundle = unpack_bundle(result["bundle"], tmp_path)
    assert (bundle.name, result["backend"]) == (result["folder"], "spi")
    for name in "rig/rig.toml", "rig/press.tactum", "rig/press.csv", "bitstream/core.json":
        assert (bundle / name).read_bytes() == (tmp_path / name.partition("/")[2]).read_bytes()
    assert read_manifest(bundle / "bitstream/core.bin").board == "icebreaker"
    wheels = {path.name.partition("-")[0]: path for path in (bundle / "wheels/3.11").iterdir()}
    assert {"tactum", "pip", "numpy", "llvmlite", "my_sensor"} <= set(wheels)
    assert "scipy" not in wheels
    members = zipfile.ZipFile(wheels["tactum"]).namelist()
    assert "tactum/watch/page.js" in members and not any("tactum_" in name for name in members)
    if shutil.which("sha256sum"):
        checksum_lines = run_command(
            "sha256sum", "--check", "SHA256SUMS", cwd=bundle
        ).stdout.splitlines()
        assert len(checksum_lines) == len(result["files"]) - 1

    assert main([*arguments, "--out", str(tmp_path / "b.tar.gz"), "--os", "bookworm"]) == 0
    rebuilt_tar = gzip.decompress((tmp_path / "b.tar.gz").read_bytes())
    assert rebuilt_tar == (tmp_path / "a/tactum-rig.tar").read_bytes()


def test_gather_rig_files_relocates_external_files_and_rewrites_paths(tmp_path):
    write_rig(tmp_path)
    (tmp_path / "rigs").mkdir()
    (tmp_path / "rigs/gains.json").write_text("{}")
    text = RIG.replace('"press.tactum"', '"../press.tactum"  # ours')
    text = text.replace('"press.csv"', json.dumps(str(tmp_path / "press.csv")))
    (tmp_path / "rigs/rig.toml").write_text(f'{text}calibration = "gains.json"\n')
    for name, content in collect_rig_files(load_rig(tmp_path / "rigs/rig.toml")).items():
        (tmp_path / "pi" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pi" / name).write_bytes(content)
    relocated_rig = load_rig(tmp_path / "pi/rig.toml")
    assert (
        "# ours" in relocated_rig.path.read_text()
        and relocated_rig.resolve_path("gains.json").is_file()
    )
    for name, original in (
        (relocated_rig.library, "press.tactum"),
        (relocated_rig.sensor["file"], "press.csv"),
    ):
        assert relocated_rig.resolve_path(name).resolve().is_relative_to(tmp_path / "pi")
        assert relocated_rig.resolve_path(name).read_bytes() == (tmp_path / original).read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'board = "ulx3s"\n{RIG}{AXIS}', "built for the icebreaker"),
        (RIG + AXIS.replace('unit = "mm"', 'unit = "mm"\nport = 3'), "does not suit"),
    ],
    ids=["board", "port"],
)
def test_deploy_rejects_bitstream_for_another_rig(tmp_path, capsys, text, message):
    pinout = build_rig_pinout(load_rig(write_rig(tmp_path, RIG + AXIS)))
    write_bitstream(bitstream := tmp_path / "core.bin", b"bits", pinout)
    assert main(["deploy", str(write_rig(tmp_path, text)), "--bitstream", str(bitstream)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (RIG, [], "Run 'tactum build'"),
        (f"link.clock_hz = 200_000\n{RIG}{AXIS}", [], "SPI traffic needs"),
        (RIG + AXIS.replace("kp = 1.2", "kp = 1e9"), [], "servo.kp"),
        (RIG + AXIS.replace('"press"', '"prss"'), [], "no gesture 'prss'"),
        (RIG, ["--out", "press.csv"], "not a directory"),
        (RIG.replace("press.tactum", "press.csv"), ["--backend", "cpu"], "press.csv"),
        (RIG.replace("press.csv", "gone.csv"), ["--backend", "cpu"], "cannot be read"),
        (RIG.replace("replay", "script"), ["--backend", "cpu"], "the Pi will not have"),
        (RIG, ["--backend", "cpu", "--os", "trixie", "--with", "gone.whl"], "Give --with a wheel"),
    ],
    ids=[
        "bitstream",
        "traffic",
        "gain",
        "gesture",
        "out",
        "library",
        "recording",
        "sensor",
        "package",
    ],
)
def test_deploy_writes_nothing_on_invalid_input(
    offline_pip, tmp_path, monkeypatch, capsys, text, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["deploy", str(write_rig(tmp_path, text)), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "build").exists()
