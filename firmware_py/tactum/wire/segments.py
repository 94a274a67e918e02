"""The number format of motion segments.

Set-point position, velocity, acceleration and jerk are integers in 2^-48 counts and servo ticks. On
every tick the core computes exactly, in this order:

    acceleration += jerk;  velocity += acceleration;  position += velocity

A segment applies a constant jerk from its start tick until the next segment's. The state "at tick
n" is the state before tick n runs.
"""

FRACTION_BITS = 48
JERK_BITS = 48  # signed, so just under half a count per tick cubed
START_TICK_BITS = 16
MAX_SEGMENT_TICKS = (1 << START_TICK_BITS) - 1
MAX_JERK = (1 << (JERK_BITS - 1)) - 1

MAX_COUNTS = (1 << 31) - 1  # in either direction from zero
MAX_COUNTS_PER_TICK = 100
MAX_COUNTS_PER_TICK2 = 8
