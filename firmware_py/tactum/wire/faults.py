"""The faults that the core latches."""

from tactum.wire.fields import ProtocolCode


class Fault(ProtocolCode):
    """Bits of the status word's fault field. Each `meaning` gives a cause and then a hint."""

    EMERGENCY_STOP = (
        1 << 0,
        "the emergency stop loop opened. Release the button, or check its wiring.",
    )
    WATCHDOG = (
        1 << 1,
        "no new motion frame arrived in time. Check the SPI link, and that the Pi is running.",
    )
    UNDERRUN = (
        1 << 2,
        "the segment queue emptied during a move. Check the Pi's load and the SPI link.",
    )
    LIMIT_SWITCH = (
        1 << 3,
        "a limit switch opened. After arming again, jog away from it, or check its wiring.",
    )
    TRAVEL = (
        1 << 4,
        "the axis could not have stopped within its travel. After arming again, jog back.",
    )
    OVERSPEED = (
        1 << 5,
        "the axis exceeded its speed limit. Check the load, the gains and any direct effort.",
    )
    FOLLOWING_ERROR = (
        1 << 6,
        "the position error exceeded its limit. Check for a jam, low gains or too fast a move.",
    )
    DEAD_ENCODER = (
        1 << 7,
        "the effort produced no encoder counts. Check the encoder's cable and the motor's power, "
        "or for a jam.",
    )
    REVERSED_ENCODER = (
        1 << 8,
        "the encoder counted in the opposite direction to the effort. Unless an external force "
        "overpowered the axis, change invert_encoder or invert_motor.",
    )
    STALE_FEEDBACK = (
        1 << 9,
        "no new feedback arrived in time. Check the sensor's cable and rate, and the Pi's load.",
    )
    FEEDBACK_LIMIT = (
        1 << 10,
        "the feedback error exceeded its limit, as in a fall. Return the rig to its target by "
        "hand; if the fault recurs, check the feedback's sign and the gains.",
    )
