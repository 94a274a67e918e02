"""The machine's part of the status that clients receive."""

from tactum.ipc.status import MachineStatus
from tactum.machine.machine import Machine


def get_machine_state(machine: Machine) -> str:
    """Return "fault", "armed", "holding" (armed core, but not engaged) or "disarmed"."""
    if machine.faults:
        return "fault"
    if machine.is_engaged:
        return "armed"
    return "holding" if machine.is_armed else "disarmed"


def build_machine_status(machine: Machine) -> MachineStatus:
    """Build the status fields for the machine's state, faults and axes."""
    axes = zip(
        machine.names,
        machine.axes,
        machine.readings,
        machine.illegal_transition_counts,
        strict=True,
    )
    return {
        "state": get_machine_state(machine),
        "faults": [
            {"name": fault.name, "axes": fault.axes, "meaning": fault.meaning}
            for fault in machine.faults
        ],
        "late_frames": machine.late_frame_count,
        "axes": {
            name: {
                "unit": axis.unit,
                "max_speed": axis.max_speed,
                "max_acceleration": axis.max_acceleration,
                "max_jerk": axis.max_jerk,
                "position": reading.position,
                "setpoint": reading.setpoint,
                "effort": reading.effort,
                "mode": reading.mode.name.lower(),
                "homed": reading.is_homed,
                "on_switch": reading.is_on_switch,
                "illegal_transitions": illegal_transitions,
            }
            for name, axis, reading, illegal_transitions in axes
        },
    }
