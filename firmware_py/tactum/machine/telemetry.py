"""Decoding of the core's axis telemetry and faults, in the rig file's units and names."""

from collections.abc import Sequence
from typing import NamedTuple

from tactum.config.rig import RigConfig
from tactum.link.transport import Reply
from tactum.wire.faults import Fault
from tactum.wire.fields import sign_extend_word
from tactum.wire.registers import (
    FINE_BITS,
    FULL_EFFORT,
    ILLEGAL_TRANSITIONS,
    MODE,
    TELEMETRY_WORDS,
    AxisFlag,
    Mode,
    Telemetry,
)


class AxisReading(NamedTuple):
    """The telemetry of one axis. `position` and `setpoint` are in the axis's unit."""

    position: float
    setpoint: float
    effort: float  # -1 to 1
    setpoint_counts: int  # exact whenever the core is settled
    flags: int

    @property
    def mode(self) -> Mode:
        """The axis's control mode, decoded from the `MODE` field of `flags`."""
        return Mode(MODE.unpack(self.flags))

    @property
    def is_homed(self) -> bool:
        """Whether the axis's position is referenced to its home."""
        return bool(self.flags & AxisFlag.HOMED)

    @property
    def is_on_switch(self) -> bool:
        """Whether the axis's limit switch is open."""
        return bool(self.flags & AxisFlag.ON_SWITCH)

    @property
    def blocked_direction(self) -> int:
        """The direction of travel when the limit switch opened: 1, -1, or 0 if unknown."""
        return bool(self.flags & AxisFlag.BLOCKED_UP) - bool(self.flags & AxisFlag.BLOCKED_DOWN)

    @property
    def illegal_transition_count(self) -> int:
        """The core's wrapping count of illegal encoder transitions."""
        return ILLEGAL_TRANSITIONS.unpack(self.flags)


def decode_axis_readings(rig: RigConfig, reply: Reply) -> list[AxisReading]:
    """Decode each axis's telemetry. With external feedback, the set-point equals the position."""
    readings = []
    for axis, port in zip(rig.axes.values(), rig.ports, strict=True):
        words = reply.body[port * TELEMETRY_WORDS :]
        counts = sign_extend_word(words[Telemetry.POSITION])
        fine_error = 0 if axis.feedback else sign_extend_word(words[Telemetry.ERROR])
        setpoint_counts = counts + fine_error / (1 << FINE_BITS)
        readings.append(
            AxisReading(
                position=counts / axis.counts_per_unit,
                setpoint=setpoint_counts / axis.counts_per_unit,
                effort=sign_extend_word(words[Telemetry.EFFORT]) / FULL_EFFORT,
                setpoint_counts=round(setpoint_counts),
                flags=words[Telemetry.FLAGS],
            )
        )
    return readings


class LatchedFault(NamedTuple):
    """A latched fault, with the names of the affected axes and a description for the user."""

    name: str
    axes: Sequence[str]
    meaning: str

    def __str__(self) -> str:
        """Format the fault as "name on axes: meaning", or as "name: meaning" if it has no axes."""
        axis_suffix = f" on {', '.join(self.axes)}" if self.axes else ""
        return f"{self.name}{axis_suffix}: {self.meaning}"


def decode_faults(rig: RigConfig, reply: Reply) -> list[LatchedFault]:
    """Decode the faults in `reply`. Each lists all faulty axes, unless it is core-wide."""
    axis_ports = zip(rig.axes, rig.ports, strict=True)
    faulty_axes = [name for name, port in axis_ports if reply.faulty_axes >> port & 1]
    core_wide_faults = (Fault.EMERGENCY_STOP, Fault.WATCHDOG)
    return [
        LatchedFault(
            fault.name.lower(), [] if fault in core_wide_faults else faulty_axes, fault.meaning
        )
        for fault in Fault
        if reply.faults & fault
    ]
