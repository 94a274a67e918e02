"""The rig file's schema, and its loading and validation.

Values are in each axis's unit and seconds. Field names are the keys of the file.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from tactum.backend_names import SIM_BACKEND
from tactum.config.actions import (
    BindingConfig,
    GuidanceConfig,
    StepConfig,
    WakeConfig,
    check_binding,
    check_step,
)
from tactum.config.axes import AxisConfig, check_axis
from tactum.config.feedback import BalanceConfig, check_balance, check_feedback
from tactum.config.pins import resolve_pinout
from tactum.config.schema import Between, NonNegative, Positive, read_table
from tactum.config.toml_loader import MAX_FILE_BYTES, parse_toml, read_toml_text
from tactum.errors import UserError, add_context, suggest_name
from tactum.runlog.format import DEFAULT_FILE_MB, DEFAULT_KEEP_FILES
from tactum.wire.boards import DEFAULT_BOARD, MAX_SPI_HZ, MAX_STATES, get_core_spec

FORMAT_VERSION = 1


@dataclass(frozen=True)
class LinkConfig:
    """The [link] table: the back end, its SPI device and clock, and the control loop's timing."""

    backend: str = SIM_BACKEND
    device: str = "/dev/spidev0.0"
    clock_hz: Annotated[int, Between(100_000, MAX_SPI_HZ)] = 4_000_000
    control_hz: Annotated[float, Between(50, 5000)] = 1000.0
    watchdog_s: Annotated[float, Between(0.01, 1)] = 0.05


@dataclass(frozen=True)
class StartConfig:
    """The [start] table: automatic arming and homing, and the limit on automatic recoveries."""

    arm: Literal["never", "sim", "always"] = "never"
    home: bool = False
    recoveries: Annotated[int, Between(0, 1000)] = 0


@dataclass(frozen=True)
class SimulationConfig:
    """The [sim] table: settings that apply only on the simulator."""

    clock: Literal["slow", "real"] = "slow"
    switch_chain: bool = False
    sensor: Mapping[str, Any] | None = None  # Replaces [sensor] on the simulator.


Vector = tuple[float, float, float]


@dataclass(frozen=True)
class SensorConfig:
    """The keys of [sensor] that every kind of sensor has. Vectors are in the rig's frame."""

    stale_s: Annotated[float, Between(0.005, 10)] | None = None
    max_force_n: Positive | None = None
    max_torque_nm: Positive | None = None
    mounting_deg: Vector = (0.0, 0.0, 0.0)
    offset_n: Vector = (0.0, 0.0, 0.0)
    offset_nm: Vector = (0.0, 0.0, 0.0)
    tool_mass_kg: NonNegative = 0.0
    tool_centre_m: Vector = (0.0, 0.0, 0.0)
    gravity: Vector = (0.0, 0.0, -9.81)


@dataclass(frozen=True)
class LeadConfig:
    """The [lead] table: the admittance control of `tactum record --lead`."""

    axes: Mapping[str, str]
    full_speed_n: Positive = 20.0
    full_speed_nm: Positive = 2.0
    deadband: Annotated[float, Between(0.01, 0.9)] = 0.05


_BcmPin = Annotated[int, Between(0, 27)]


@dataclass(frozen=True)
class GpioConfig:
    """The [gpio] table: the BCM pin number of each optional line."""

    teach_button: _BcmPin | None = None
    enable_switch: _BcmPin | None = None
    status_led: _BcmPin | None = None


@dataclass(frozen=True)
class OutputConfig:
    """The [output] table: a UDP destination for the cpu back end's guidance, instead of stdout."""

    udp_host: str = "127.0.0.1"
    udp_port: Annotated[int, Between(1, 65535)] | None = None


@dataclass(frozen=True)
class LogConfig:
    """The [log] table: the size at which a run's log rotates, and how many files are kept."""

    file_mb: Annotated[float, Between(1, 2000)] = DEFAULT_FILE_MB
    keep_files: Annotated[int, Between(2, 10_000)] = DEFAULT_KEEP_FILES


@dataclass(frozen=True)
class RigConfig:
    """The content of a rig file. `path` is the file's location, and is not a key."""

    version: Annotated[int, Between(1, FORMAT_VERSION)] = FORMAT_VERSION
    board: str = DEFAULT_BOARD
    library: str | None = None
    link: LinkConfig = LinkConfig()
    start: StartConfig = StartConfig()
    sim: SimulationConfig = SimulationConfig()
    sensor: Mapping[str, Any] | None = None  # The keys depend on the sensor's `kind`.
    axes: Mapping[str, AxisConfig] = field(default_factory=dict)
    pins: Mapping[str, Any] = field(default_factory=dict)  # The keys depend on the axis names.
    bindings: tuple[BindingConfig, ...] = ()
    steps: tuple[StepConfig, ...] = ()
    guidance: GuidanceConfig = field(default_factory=GuidanceConfig)
    wake: WakeConfig | None = None
    lead: LeadConfig | None = None
    balance: BalanceConfig | None = None
    gpio: GpioConfig = GpioConfig()
    output: OutputConfig = OutputConfig()
    log: LogConfig = LogConfig()
    path: Path = field(default=Path("rig.toml"), metadata={"key": False})

    @property
    def ports(self) -> list[int]:
        """The core port of each axis, in file order. An axis's default port is its index."""
        return [
            index if axis.port is None else axis.port
            for index, axis in enumerate(self.axes.values())
        ]

    @property
    def axis_ports(self) -> dict[str, int]:
        """The core port of each axis, by axis name."""
        return dict(zip(self.axes, self.ports, strict=True))

    @property
    def supplies_feedback(self) -> bool:
        """Whether any servo takes its feedback from the Pi instead of an encoder."""
        return any(axis.feedback for axis in self.axes.values())

    def resolve_path(self, name: str) -> Path:
        """Return the path `name` resolved against the rig file's directory, with "~" expanded."""
        # Path.expanduser raises for an unknown user.
        return self.path.parent / os.path.expanduser(name)  # noqa: PTH111


def load_rig(path: Path, text: str | None = None) -> RigConfig:
    """Read and validate the rig file at `path`. If `text` is given, it replaces the content.

    Raises:
        UserError: The file is unreadable or invalid. The message names the path and the key.
    """
    try:
        if text is not None and len(text.encode()) > MAX_FILE_BYTES:
            raise UserError("the file would exceed the limit of 1 MiB.", hint="Use fewer steps.")
        table = parse_toml(read_toml_text(path) if text is None else text)
        if type(version := table.get("version")) is int and version > FORMAT_VERSION:
            raise UserError(
                f"version is {version!r}, and this Tactum reads {FORMAT_VERSION}.",
                hint="Upgrade Tactum.",
            )
        rig = replace(read_table(RigConfig, table), path=path)
        _check_rig(rig)
    except UserError as error:
        raise add_context(path, error) from error
    return rig


def _check_rig(rig: RigConfig) -> None:
    """Raise a `UserError` if `rig` violates a constraint that involves several keys.

    For example, two axes share a port, or gesture bindings have no library or sensor.
    """
    port_count = get_core_spec(rig.board).axes
    for (name, axis), port in zip(rig.axes.items(), rig.ports, strict=True):
        if port >= port_count:
            raise UserError(
                f"axes.{name} is on port {port}, and the {rig.board} has ports 0 to "
                f"{port_count - 1}.",
                hint="Use fewer axes or a larger board.",
            )
        if rig.ports.count(port) > 1:
            raise UserError(
                f"axes.{name} shares port {port} with another axis.",
                hint="Assign each axis its own port.",
            )
        check_axis(f"axes.{name}", axis)
        check_feedback(f"axes.{name}", axis)
    if rig.balance:
        check_balance(rig.balance, rig.axes)
    if rig.supplies_feedback and rig.sensor is None:
        raise UserError(
            "servo.feedback comes from the sensor, and the rig has none.", hint="Add a [sensor]."
        )
    if rig.supplies_feedback and (rig.library or rig.steps or rig.lead):
        raise UserError(
            "a rig with servo.feedback takes no library, steps or lead.", hint="Remove them."
        )
    resolve_pinout(rig.board, rig.axis_ports, rig.pins)
    if rig.link.watchdog_s * rig.link.control_hz < 4:
        raise UserError(
            f"link.watchdog_s must be at least 4 / link.control_hz = {4 / rig.link.control_hz:g} "
            f"s, got {rig.link.watchdog_s:g}.",
            hint="Raise it, or link.control_hz.",
        )
    if rig.start.recoveries and rig.start.arm == "never":
        raise UserError(
            "start.recoveries needs automatic arming, and start.arm is 'never'.",
            hint="Set start.arm to 'sim' or 'always'.",
        )
    for name in rig.lead.axes if rig.lead else ():
        if name not in rig.axes:
            raise UserError(
                f"lead.axes: there is no axis {name!r}.", hint=suggest_name(name, rig.axes)
            )
    if rig.bindings and not (rig.library and rig.sensor):
        raise UserError("bindings need a library and a [sensor].", hint="Add what is missing.")
    if bool(rig.guidance.override) != bool(rig.guidance.override_at):
        raise UserError(
            "guidance.override and override_at go together.", hint="Set both, or neither."
        )
    if rig.wake and not rig.bindings:
        raise UserError(
            "[wake] only gates bindings, and the rig has none.",
            hint="Add bindings, or remove [wake].",
        )
    if len(rig.bindings) > MAX_STATES:
        raise UserError(
            f"bindings can name at most {MAX_STATES} gestures, got {len(rig.bindings)}.",
            hint="Remove some bindings.",
        )
    for number, binding in enumerate(rig.bindings, start=1):
        check_binding(f"bindings[{number}]", binding, rig.bindings, rig.axes)
    can_recognize = bool(rig.library and rig.sensor)
    for number, step in enumerate(rig.steps, start=1):
        check_step(f"steps[{number}]", step, rig.bindings, rig.axes, can_recognize)
