"""The layout of each axis's 128-word page in the core, and the number formats of its registers.

A "fine" value is in counts, or counts per tick, with 16 fraction bits.
"""

import math

from tactum.wire.fields import WORD_MASK, BitField, ProtocolCode
from tactum.wire.segments import JERK_BITS, MAX_SEGMENT_TICKS

FINE_BITS = 16
FULL_EFFORT = 1 << 26
PRODUCT_LIMIT = 1 << 28  # products saturate here, so that a sum of five cannot overflow
ACCELERATION_BITS = 24  # fraction bits of the acceleration used for feed-forward
COMMAND_FRACTION_BITS = 8  # of the per-tick command to the pins, in PWM cycles or steps

PAGE_WORDS = 128
SCRATCH = range(4, 32)  # the servo program's variables
ORDERS = range(32, 36)
QUEUE_TAIL = 36  # each block of segments sets it to the ring offset after the block
SETTINGS = range(37, 64)
QUEUE = range(64, 128)  # a ring buffer of segments
SEGMENT_WORDS = 2
QUEUE_SEGMENTS = len(QUEUE) // SEGMENT_WORDS


class Telemetry(ProtocolCode):
    """Page offsets that the core writes on every tick and returns in replies."""

    POSITION = 0, "Encoder counts, or steps issued"
    ERROR = 1, "Set-point minus position, fine; or the supplied feedback, negated"
    EFFORT = 2, "2^26 is full effort"
    FLAGS = 3, "The mode in bits 0 to 2, the axis flags, and illegal transitions in bits 8 to 15"


TELEMETRY_WORDS = len(Telemetry)
MODE = BitField(0, 3)
ILLEGAL_TRANSITIONS = BitField(8, 8)  # the encoder's count of them, modulo 256


class Mode(ProtocolCode):
    """An axis's control mode, from least to most active. The servo program relies on the order."""

    COAST = 0, "Not driven. The set-point tracks the position"
    BRAKE = 1, "Windings shorted. The set-point tracks the position"
    HOLD = 2, "Holding a whole count"
    RAMP = 3, "Decelerating to rest, without the queue"
    FOLLOW = 4, "Following the segment queue"
    EFFORT = 5, "Applying a direct effort"
    FEEDBACK = 6, "Driving the feedback that the Pi supplies to zero"


class AxisFlag(ProtocolCode):
    """Bits of `Telemetry.FLAGS`."""

    HOMED = 8, "The position is absolute"
    ON_SWITCH = 16, "The limit switch is open, or was within `RELEASE_TICKS`"
    BLOCKED_UP = 32, "The switch opened while counting up"
    BLOCKED_DOWN = 64, "The switch opened while counting down"


class Order(ProtocolCode):
    """Page offsets that MOVE writes. The core clears them whenever it is not running."""

    EFFORT = 32, "The direct effort to slew to; or, with feedback, an offset to the loop's effort"
    EFFORT_TICKS = 33, "Ticks until the effort and the feedback expire"
    HOMING = 34, "One of the homing codes"
    FEEDBACK = 35, "Fine, with its lowest bit set; 0 for none"


class Homing(ProtocolCode):
    """Values of `Order.HOMING`."""

    NONE = 0, "An opening switch is a fault"
    BYSTANDER = 1, "Another axis is homing, possibly on the same switch chain"
    SEEK = 2, "Set the home position when the switch opens; then halt"
    HERE = 3, "Set the home position now; then halt"


class Setting(ProtocolCode):
    """Page offsets that CONFIGURE writes."""

    PINS = 37, "Driver, polarities and step timing"
    KP = 38, "Gain on the error"
    KI = 39, "Gain on the error, accumulated on each tick"
    KD = 40, "Gain on the error minus the filtered error"
    DERIVATIVE_FILTER = 41, "Per-tick gain of the low-pass filter that gives the filtered error"
    KV = 42, "Gain on the set-point's velocity"
    KA = 43, "Gain on the set-point's acceleration, taken with 24 fraction bits"
    EFFORT_LIMIT = 44, "Maximum effort magnitude, in every mode"
    EFFORT_SLEW = 45, "Maximum change of a direct effort per tick"
    DUTY_GAIN = 46, "Gain from effort to PWM on-time, in 1/256 cycles"
    SPEED_FILTER = 47, "Per-tick gain of the filter that measures speed"
    SPEED_LIMIT = 48, "Limit on the set-point's speed and the measured speed, fine"
    BACK_OFF_SPEED = 49, "Speed limit while on the switch, fine"
    FOLLOWING_LIMIT = 50, "Limit on the error's magnitude, fine"
    STALL_EFFORT = 51, "Change from the effort that held the load at which counts are required"
    STALL_TICKS = 52, "Ticks for which that effort may produce no counts"
    QUIET_TICKS = 53, "Ticks without counts after which a following error is a dead encoder"
    RELEASE_TICKS = 54, "Ticks the switch must stay closed to count as closed; 0 for no switch"
    STOP_LOW = 55, "The stop ramp's deceleration, with 48 fraction bits: low word"
    STOP_HIGH = 56, "The stop ramp's deceleration: high word"
    STOP_TIME_GAIN = 57, "Gain from speed to half the stop ramp's duration in ticks"
    HOME_POSITION = 58, "The position that homing sets, in counts"
    TRAVEL_LOW = 59, "Lower travel limit, in counts"
    TRAVEL_HIGH = 60, "Upper travel limit, in counts"
    OPTIONS = 61, "The mode at rest after a fault, in bits 0 to 2, and the option bits"
    TRAVEL_SLACK = 62, "Margin on the travel limits while following the queue, in counts"
    SWITCH_ZONE = 63, "Counts within which a switch that reopens is treated as the same switch"


class Option(ProtocolCode):
    """Bits of `Setting.OPTIONS`."""

    GUARD_TRAVEL = AxisFlag.HOMED.value, "Travel is limited, once homed"
    SUPPLIED_FEEDBACK = 16, "The gains are for supplied feedback: no FOLLOW, RAMP or HOLD"


class Driver(ProtocolCode):
    """The motor driver's interface, in `Setting.PINS`."""

    PWM_DIR = 0, "PWM on the first pin, direction on the second"
    BRIDGE = 1, "A two-input bridge, alternating drive and brake"
    STEP_DIR = 2, "Step on the first pin, direction on the second"


# The PINS setting.
PIN_DRIVER = BitField(0, 2)
PIN_INVERT_MOTOR = BitField(2, 1)
PIN_INVERT_ENCODER = BitField(3, 1)
PIN_PULSE_CYCLES = BitField(4, 10)  # cycles minus one, and at least 1
PIN_SETUP_CYCLES = BitField(14, 10)  # cycles minus one

# A gain is mantissa / 256^exponent.
GAIN_MANTISSA = BitField(0, 16)
GAIN_EXPONENT = BitField(16, 2)
MIN_GAIN = 2.0**-20  # a smaller gain would keep fewer than four significant bits


def encode_gain(gain: float) -> int:
    """Encode `gain` as a register word that represents mantissa / 256^exponent, rounding down.

    Raises:
        OverflowError: `gain` is negative, or 65,536 or more.
    """
    for exponent in range(GAIN_EXPONENT.max_value, 0, -1):
        if (mantissa := math.floor(gain * 256**exponent)) <= GAIN_MANTISSA.max_value:
            return GAIN_EXPONENT.pack(exponent) | GAIN_MANTISSA.pack(mantissa)
    return GAIN_MANTISSA.pack(math.floor(gain))


# A segment's first word holds the start tick and the jerk's high 16 bits; the second holds the
# jerk's low 32 bits. The jerk is offset to make it unsigned, so the core needs no sign extension.
SEGMENT_START = BitField(16, 16)
SEGMENT_JERK_HIGH = BitField(0, 16)
JERK_OFFSET = 1 << JERK_BITS - 1


def encode_segment(start_tick: int, jerk: int) -> tuple[int, int]:
    """Pack a motion segment, a constant `jerk` from `start_tick` on, into two 32-bit queue words.

    `jerk` is in 2^-48 counts per tick cubed. The function uses only plain arithmetic, so that numba
    can compile it too.
    """
    unsigned_jerk = jerk + JERK_OFFSET
    start_bits = (start_tick & MAX_SEGMENT_TICKS) << SEGMENT_START.offset
    return start_bits | unsigned_jerk >> 32, unsigned_jerk & WORD_MASK
