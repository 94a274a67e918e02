"""Tests of a bundle's installer against a temporary root directory with a fake systemctl."""

import json
import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from tactum.config.rig import load_rig
from tactum.runlog import read_run_log
from tactum_deploy.bundle import build_bundle
from tactum_deploy.installer import contents
from tactum_deploy.installer.boot_config import apply_boot_settings
from tactum_deploy.installer.layout import InstallLayout
from tests.support.bundles import LOCAL_TARGET, run_command, unpack_bundle
from tests.support.pressing_rig import write_rig

SHELL_UNSAFE_NAME = "it's $(touch pwned) %n; é.toml"
CONFIG = b"# caf\xe9\r\ndtparam=audio=on\r\n[cm4]\r\notg_mode=1"
SYSTEMCTL = """#!/bin/sh
echo "$1" >> "$ROOT/systemctl.log"
case $1 in *start) ! grep -qs "does not start" "$ROOT"/opt/tactum/current/rig/*.toml ;; esac
"""
SEARCH_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"

pytestmark = pytest.mark.skipif(
    not shutil.which("useradd", path=SEARCH_PATH), reason="the installer is for Linux"
)


class FakePi(InstallLayout):
    def install(self, bundle, *arguments, status=0, **environment):
        """Run the installer and check its exit `status`. Return its JSON, or stderr on failure."""
        path = f"{self.root}/bin{os.pathsep}{SEARCH_PATH}"
        environment = {**os.environ, "ROOT": str(self.root), "PATH": path, **environment}
        program = [sys.executable, "-I", "-S", bundle / "install", "--root", self.root, "--json"]
        result = run_command(*program, *arguments, status=status, env=environment)
        return result.stderr if status else json.loads(result.stdout)

    def pop_systemctl_commands(self):
        """Return and clear the logged systemctl commands, omitting daemon-reload."""
        (log := self.root / "systemctl.log").touch()
        commands = log.read_text().split()
        log.unlink()
        return [command for command in commands if command != "daemon-reload"]

    def list_releases(self):
        return {path.name for path in self.releases_directory.iterdir()}


@pytest.fixture
def pi(tmp_path):
    root = tmp_path / "pi's root"
    for name, content in {
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\n",
        "etc/group": b"root:x:0:\nspi:x:989:\nsudo:x:27:\n",
        "boot/firmware/config.txt": CONFIG,
        "bin/systemctl": SYSTEMCTL.encode(),
        "run/systemd/system/.keep": b"",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    (root / "bin/systemctl").chmod(0o755)
    return FakePi(root)


def build_unpacked_bundle(rig_path, backend):
    """Build and unpack a bundle for this machine, and return its directory."""
    archive_path = rig_path.with_name("bundle.tar")
    build_bundle(load_rig(rig_path), backend, [], [LOCAL_TARGET], [], archive_path, lambda _: None)
    return unpack_bundle(archive_path, rig_path.parent)


@pytest.fixture
def bundle(offline_pip, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # each release would compile the planner anew
    (tmp_path / "rig.toml").write_text("version = 1\n")
    return build_unpacked_bundle(tmp_path / "rig.toml", "spi")


def copy_bundle(bundle, name, rig_text):
    """Copy `bundle` to the sibling directory `name`, with a new rig file and valid checksums."""
    copy = Path(shutil.copytree(bundle, bundle.with_name(name)))
    (copy / "rig/rig.toml").write_text(rig_text)
    (copy / contents.CHECKSUMS_FILE).unlink()
    (copy / contents.CHECKSUMS_FILE).write_text(contents.format_checksums(copy))
    return copy


def test_installed_rig_runs_from_warm_cache_with_shell_unsafe_name(offline_pip, pi, tmp_path):
    bundle = build_unpacked_bundle(write_rig(tmp_path, name=SHELL_UNSAFE_NAME), "cpu")
    assert pi.install(bundle)["running"] and pi.started_marker.exists()
    shutil.rmtree(bundle)
    cache_files = set(pi.cache_directory.rglob("*.nbc"))
    run_command(pi.current_link / "serve", cwd=tmp_path)
    log = read_run_log(pi.log_path)
    assert log.header.rig_name == SHELL_UNSAFE_NAME and "pull" in log.gestures
    assert cache_files and set(pi.cache_directory.rglob("*.nbc")) == cache_files
    assert not list(tmp_path.rglob("pwned"))
    assert str(pi.socket_path) in run_command(pi.command_path, "status", status=2).stderr


def test_installer_reinstalls_upgrades_and_rolls_back(pi, bundle):
    first = pi.install(bundle)
    assert (
        first["needs_reboot"] and not first["running"] and pi.pop_systemctl_commands() == ["stop"]
    )
    assert "/usr/sbin/nologin" in (pi.root / "etc/passwd").read_text().splitlines()[1]
    groups = (pi.root / "etc/group").read_text()
    assert "spi:x:989:tactum\n" in groups and "sudo:x:27:\n" in groups
    assert pi.boot_config.with_name("config.txt.before-tactum").read_bytes() == CONFIG
    assert (
        pi.unit_path.parent / "multi-user.target.wants/tactum.service"
    ).resolve() == pi.unit_path
    assert "no earlier release" in pi.install(pi.current_link, "--rollback", status=2)

    (pi.root / "dev").mkdir()
    (pi.root / "dev/spidev0.0").touch()  # simulates the reboot that enables SPI
    built_ns = (pi.current_link / "venv/pyvenv.cfg").stat().st_mtime_ns
    assert pi.install(bundle) == {**first, "needs_reboot": False, "running": True}
    assert (pi.current_link / "venv/pyvenv.cfg").stat().st_mtime_ns == built_ns
    assert pi.pop_systemctl_commands() == ["start"]  # "start" does not restart a running service

    (pi.releases_directory / "cut-off-by-a-power-cut").mkdir()
    second = pi.install(copy_bundle(bundle, "second", "# second\n"))["release"]
    assert pi.current_link.resolve().name == second and pi.pop_systemctl_commands() == ["restart"]
    assert pi.list_releases() == {first["release"], second}
    assert pi.install(pi.current_link, "--rollback")["release"] == first["release"]
    assert (pi.current_link / "rig/rig.toml").read_text() == "version = 1\n"
    assert pi.pop_systemctl_commands() == ["restart"]

    message = pi.install(copy_bundle(bundle, "third", "# does not start\n"), status=1)
    assert f"so {first['release']} is back" in message and pi.pop_systemctl_commands() == [
        "restart",
        "restart",
    ]
    assert pi.current_link.resolve().name == first["release"]

    before = pi.list_releases()
    assert "bord is not a known key" in pi.install(copy_bundle(bundle, "4", "bord = 1\n"), status=1)
    assert pi.list_releases() == before and pi.pop_systemctl_commands() == []
    assert pi.install(pi.current_link, "--rollback")["release"] == second


def test_installer_changes_nothing_with_corrupt_or_incompatible_bundle(pi, bundle):
    before = sorted(pi.root.rglob("*"))
    wheel, listing = next(bundle.glob("wheels/*/numba*")), bundle / contents.CHECKSUMS_FILE
    for path, corrupt, message in [
        (wheel, lambda data: data[:-1] + b"x", "its checksum is wrong"),
        (listing, lambda data: data.partition(b"\n")[0], "is truncated"),
        (listing, lambda data: data.replace(b"numba", b"gone"), "not a complete bundle"),
    ]:
        intact = path.read_bytes()
        path.write_bytes(corrupt(intact))
        assert message in pi.install(bundle, status=2)
        path.write_bytes(intact)
    (bundle / "wheels" / LOCAL_TARGET.python_version).rename(bundle / "wheels/3.9")
    assert "no wheels for" in pi.install(copy_bundle(bundle, "python", ""), status=2)
    description = bundle / contents.DESCRIPTION_FILE
    description.write_text(description.read_text().replace(LOCAL_TARGET.machine, "riscv64"))
    assert "is for riscv64" in pi.install(copy_bundle(bundle, "machine", ""), status=2)
    assert sorted(pi.root.rglob("*")) == before


def parse_boot_settings(model, config):
    """Return the config.txt settings for `model`. A [filter] applies until the next filter."""
    settings, applies = {}, True
    for line in config.decode("latin-1").splitlines():
        if line.startswith("["):
            applies = line in ("[all]", f"[{model}]")
        elif applies and "=" in line:
            key, _, value = line.rpartition("=")
            settings[key] = value
    return settings


@pytest.mark.parametrize(
    ("model", "core_mhz"), [("pi3", "400"), ("pi02", "400"), ("pi4", "500"), ("pi5", None)]
)
def test_boot_config_enables_spi_and_fixes_core_clock_per_model(model, core_mhz):
    config = apply_boot_settings(CONFIG, uses_i2c=False) + b"mine=1\n"
    settings = parse_boot_settings(model, config)
    assert (settings["dtparam=spi"], settings["mine"], settings.get("dtparam=i2c_arm")) == (
        "on",
        "1",
        None,
    )
    assert settings.get("core_freq") == settings.get("core_freq_min") == core_mhz
    assert config.startswith(CONFIG) and apply_boot_settings(config, uses_i2c=False) == config
    assert (
        parse_boot_settings(model, apply_boot_settings(config, uses_i2c=True))["dtparam=i2c_arm"]
        == "on"
    )


@pytest.mark.parametrize(
    ("user_line", "bus_hz"),
    [
        (b"", "400000"),
        (b"#dtparam=i2c_arm_baudrate=50000\n", "400000"),
        (b"dtparam=i2c_arm_baudrate=50000\n", "50000"),
    ],
)
def test_boot_config_sets_i2c_baud_rate_unless_user_defined(user_line, bus_hz):
    config = apply_boot_settings(user_line + CONFIG, uses_i2c=True)
    assert parse_boot_settings("pi4", config)["dtparam=i2c_arm_baudrate"] == bus_hz
    assert apply_boot_settings(config, uses_i2c=True) == config


def test_systemd_unit_matches_layout_and_passes_verification(tmp_path):
    text = (files("tactum_deploy") / contents.UNIT_FILE).read_text()
    layout = InstallLayout(Path("/"))
    unit = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    assert Path(unit["ExecStart"]) == layout.current_link / "serve"
    assert Path("/run", unit["RuntimeDirectory"]) == layout.started_marker.parent
    assert Path("/var/log", unit["LogsDirectory"]) == layout.log_path.parent
    assert Path("/var/cache", unit["CacheDirectory"]) == layout.cache_directory
    if not shutil.which("systemd-analyze"):
        pytest.skip("there is no systemd-analyze on PATH")
    (tmp_path / contents.UNIT_FILE).write_text(text.replace(unit["ExecStart"], "/bin/true"))
    assert (
        contents.UNIT_FILE
        not in run_command("systemd-analyze", "verify", tmp_path / contents.UNIT_FILE).stderr
    )
