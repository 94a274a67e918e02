"""The commented rig file that `tactum init` generates."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NONE = "none"
MAX_FORCE_N = 20
MOTOR_DESCRIPTIONS = {
    "pwm_dir": "a DC motor and encoder, on a driver with PWM and DIR inputs",
    "bridge": "a DC motor and encoder, on a driver with IN1 and IN2",
    "step_dir": "a stepper, on a driver with STEP and DIR inputs",
}
_SERIAL_DEVICE = 'device = "/dev/ttyUSB0"  # its name in /dev/serial/by-id survives replugging'
_COLUMNS = """\
columns = "fx [N], fy [N], fz [N]"  # of each line; t [ms] is the sender's time, and - is ignored
# full_scale = { fx = 50, fy = 50, fz = 50 }  # a reading this large counts as saturated"""
SENSOR_TEMPLATES = {
    "ati_netft": "address = ADDRESS  # its scale and units are read from it",
    "ft300": _SERIAL_DEVICE,
    "mpu6050": """\
device = "/dev/i2c-1"
address = 0x68  # 0x69 with AD0 high
rate_hz = 100
range_g = 8  # 2, 4, 8 or 16
range_deg_s = 2000  # 250, 500, 1000 or 2000""",
    "csv_serial": f"{_SERIAL_DEVICE}\nbaud = 115200\n{_COLUMNS}",
    "csv_udp": f"""\
port = 5005
listen = "127.0.0.1"  # this computer's address on the network, for a sender elsewhere
{_COLUMNS}""",
}
_COMMENT_COLUMN = 28

_HEADER = """\
# A Tactum rig. Its numbers are examples: set them for your parts before you power a motor.
#
#     tactum run RIG                        try it on the simulator
#     tactum build RIG                      the bitstream, and which pin is which
#     tactum doctor RIG --backend spi       check the board and the sensor, moving nothing
#     tactum doctor RIG --backend spi --directions
#     tactum tune RIG --backend spi         find the gains of DC servos
version = 1
board = "{board}"  # 'tactum init --help' lists the others
{library}

[link]
backend = "sim"  # "spi" for the board; "cpu" for gestures alone, with no board
device = "/dev/spidev0.0"
clock_hz = 4_000_000  # 'tactum doctor' finds the highest that is clean
{rate}
[start]
{start}
"""
_NO_LIBRARY = """# library = "gestures.tactum"  # from 'tactum record' and 'tactum train'"""
_GUIDANCE_RATE = "control_hz = 500  # at 1000, guiding three axes needs a higher clock_hz\n"
_MANUAL_START = """arm = "never"  # so motors are off until 'tactum arm'"""
_AUTOMATIC_START = """arm = "sim"  # a board's motors are off until 'tactum arm'\nhome = true"""
_SENSOR = """
[sensor]
kind = "{kind}"
{keys}
stale_s = 0.1  # silence for this long stops the motors
mounting_deg = [0, 0, 0]  # roll, pitch and yaw; 'tactum doctor --directions' finds them
{force}
[sim.sensor]  # what stands in for it on the simulator
"""
_SCRIPT = 'kind = "script"\nchannels = "{channels}"\n'
_REPLAY = 'kind = "replay"\nfile = {file}\n'
_FORCE = f"""\
max_force_n = {MAX_FORCE_N}  # any more stops the motors
tool_mass_kg = 0  # of what is mounted beyond the sensor
"""
_AXIS = """
[axes.{name}]
unit = "mm"
driver = "{motor}"  # {description}
counts_per_unit = {counts}
max_speed = 20  # mm/s
max_acceleration = 200
max_jerk = 4000
invert_motor = false
travel = [-50, 50]  # soft limits, once homed
switch = false  # true if normally closed limit switches are wired
home = "here"  # or "low" or "high", to seek a switch
"""
_SERVO = """
[axes.{name}.servo]  # an effort of 1 is the full supply
kp = 1.2  # effort per mm of error
ki = 15
kd = 0.012
kv = 0.005  # 1 over the motor's top speed
ka = 0.00015  # kv times the motor's time constant
max_effort = 0.5
invert_encoder = false
"""
_EXAMPLE_BINDING = """
# What a gesture does, once there is a library.
# [[bindings]]
# gesture = "push"
# action = "move"
# by = {{ {name} = 5 }}
"""
_GUIDE_BINDING = """
[[bindings]]
gesture = {gesture}
action = "guide"
axes = {{ {routes} }}
"""


class LibrarySettings(NamedTuple):
    """The parts of a generated rig file that come from a trained library.

    Attributes:
        library: The library's path, relative to the rig file.
        gestures: The gestures to bind to guidance.
        axis_outputs: Axis name to the library output that guides the axis.
        replay: Path of a recording to simulate with, relative to the rig file, or None.
    """

    library: str
    gestures: Sequence[str]
    axis_outputs: Mapping[str, str]
    replay: str | None


def render_rig_template(
    board: str,
    sensor: str,
    motor: str,
    axes: Sequence[str],
    address: str = "",
    library_settings: LibrarySettings | None = None,
) -> str:
    """Return the TOML text of a commented rig file with example values.

    Args:
        sensor: A key of `SENSOR_TEMPLATES`, or `NONE`.
        motor: A key of `MOTOR_DESCRIPTIONS`, used for every axis in `axes`.
        address: The network address of an `ati_netft` sensor.
    """
    replay = library_settings.replay if library_settings else None
    library_line = (
        f"library = {_quote_string(library_settings.library)}" if library_settings else _NO_LIBRARY
    )
    text = _HEADER.format(
        board=board,
        library=library_line,
        rate=_GUIDANCE_RATE if library_settings and library_settings.axis_outputs else "",
        start=_AUTOMATIC_START if replay else _MANUAL_START,
    )
    if sensor != NONE:
        measures_force = sensor != "mpu6050"
        text += _SENSOR.format(
            kind=sensor,
            keys=SENSOR_TEMPLATES[sensor].replace("ADDRESS", _quote_string(address)),
            force=_FORCE * measures_force,
        )
        script = _SCRIPT.format(channels="wrench" if measures_force else "imu")
        text += _REPLAY.format(file=_quote_string(replay)) if replay else script
    is_stepper = motor == "step_dir"
    counts = "80  # microsteps" if is_stepper else "200  # encoder edges, four to a line"
    for name in axes:
        text += _AXIS.format(
            name=name, motor=motor, description=MOTOR_DESCRIPTIONS[motor], counts=counts
        )
        text += "" if is_stepper else _SERVO.format(name=name)
    if library_settings and library_settings.axis_outputs:
        routes = ", ".join(
            f"{axis} = {_quote_string(output)}"
            for axis, output in library_settings.axis_outputs.items()
        )
        for gesture in library_settings.gestures:
            text += _GUIDE_BINDING.format(gesture=_quote_string(gesture), routes=routes)
    elif axes and sensor != NONE:
        text += _EXAMPLE_BINDING.format(name=axes[0])
    return "".join(map(_align_comment, text.splitlines(keepends=True)))


def _quote_string(text: str) -> str:
    """Return `text` as a TOML string, with "#" escaped so that it is not aligned as a comment."""
    return json.dumps(text, ensure_ascii=False).replace("#", "\\u0023")


def _align_comment(line: str) -> str:
    """Pad `line` so that its trailing comment, if any, starts at `_COMMENT_COLUMN` or later."""
    setting, separator, comment = line.partition("  # ")
    return f"{setting:<{_COMMENT_COLUMN - 2}}{separator}{comment}" if separator else line
