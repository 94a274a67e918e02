"""Edit the Pi's config.txt: enable SPI and I2C, and fix the core clock that SPI derives from."""

import re

from tactum.system.files import write_atomically
from tactum_deploy.installer.layout import InstallLayout
from tactum_deploy.installer.system import print_status

# Each model's stock maximum, so nothing is overclocked. A Pi 5's SPI has an independent clock.
CORE_MHZ = {"pi3": 400, "pi02": 400, "pi4": 500}
I2C_HZ = 400_000  # the default 100 kHz cannot carry 500 samples/s from an MPU-6050
BEGIN_MARKER = "# Tactum: begin. Its installer rewrites these lines."
END_MARKER = "# Tactum: end."

_BLOCK = re.compile(
    rf"^{re.escape(BEGIN_MARKER)}.*?^{re.escape(END_MARKER)}\r?\n?".encode(), re.M | re.S
)
_I2C_SPEED = re.compile(rb"^[ \t]*dtparam=[^#\n]*i2c(_arm|1)?_baudrate=", re.M)


def apply_boot_settings(config: bytes, uses_i2c: bool) -> bytes:
    """Return the config.txt content `config` with Tactum's marked block replaced or appended.

    The block enables SPI and fixes the core clock that SPI derives from. With `uses_i2c`, it also
    enables I2C, and sets its speed unless `config` already does.
    """
    lines = [BEGIN_MARKER, "[all]", "dtparam=spi=on", *(["dtparam=i2c_arm=on"] if uses_i2c else [])]
    if uses_i2c and not _I2C_SPEED.search(_BLOCK.sub(b"", config)):
        lines.append(f"dtparam=i2c_arm_baudrate={I2C_HZ}")
    for model, core_mhz in CORE_MHZ.items():
        lines += [f"[{model}]", f"core_freq={core_mhz}", f"core_freq_min={core_mhz}"]
    block = "\n".join([*lines, "[all]", END_MARKER, ""]).encode()
    if _BLOCK.search(config):
        return _BLOCK.sub(block, config)
    return config + b"\n" + block


def configure_boot(layout: InstallLayout, uses_i2c: bool) -> bool:
    """Update config.txt, and return whether it changed, which requires a reboot.

    The first change saves a backup as config.txt.before-tactum. With `uses_i2c`, the i2c-dev module
    is also set to load at boot. Nothing is written if config.txt does not exist.
    """
    path = layout.boot_config
    if not path.is_file():
        print_status(f"There is no {path}, so SPI and the core clock are left as they are.")
        return False
    if uses_i2c:
        write_atomically(layout.root / "etc/modules-load.d/tactum.conf", "i2c-dev\n")
    old_config = path.read_bytes()
    if (new_config := apply_boot_settings(old_config, uses_i2c)) == old_config:
        return False
    if not (backup_path := path.with_name(f"{path.name}.before-tactum")).exists():
        write_atomically(backup_path, old_config)
    write_atomically(path, new_config)
    return True
