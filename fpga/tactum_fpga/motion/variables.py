"""The servo program's variables: the scratch words of each axis's page, and its inputs."""

from tactum.wire.registers import MODE, QUEUE_TAIL, SCRATCH, Setting, Telemetry
from tactum_fpga.motion.assembler import Expression, RegisterPair, get_input, get_register
from tactum_fpga.motion.instructions import Input

_free_offsets = iter(SCRATCH)


def _allocate_register() -> Expression:
    """Return the next unused scratch register."""
    return get_register(next(_free_offsets))


def _allocate_pair() -> RegisterPair:
    """Return the next two unused scratch registers, as a 64-bit number."""
    return RegisterPair(_allocate_register(), _allocate_register())


counts = get_input(Input.COUNTS)
tick = get_input(Input.TICK)
status = get_input(Input.STATUS)

position = get_register(Telemetry.POSITION)
error = get_register(Telemetry.ERROR)
effort = get_register(Telemetry.EFFORT)
flags = get_register(Telemetry.FLAGS)
queue_tail = get_register(QUEUE_TAIL)
options = get_register(Setting.OPTIONS)
rest_mode = options & MODE.max_value

# These have 48 fraction bits, so each high word is a fine value. The set-point wraps with `counts`,
# every 65,536 counts: only their difference is ever used.
setpoint = _allocate_pair()
velocity = _allocate_pair()
acceleration = _allocate_pair()
jerk = _allocate_pair()

mode = _allocate_register()
homed = _allocate_register()  # AxisFlag.HOMED or 0
switch = _allocate_register()  # the other axis flags
release_ticks = _allocate_register()
switch_position = _allocate_register()  # the position at which the switch was last open
last_switch = _allocate_register()  # the value of `switch` at that time
queue_head = _allocate_register()
last_counts = _allocate_register()
filtered_counts = _allocate_register()
measured_velocity = _allocate_register()
filtered_error = _allocate_register()
integral = _allocate_register()
stepped_position = _allocate_register()
last_motion_counts = _allocate_register()  # `counts` at the last motion of more than one count
load_effort = _allocate_register()  # the integral at that time
quiet_ticks = _allocate_register()  # ticks since that time
stall_ticks = _allocate_register()  # consecutive ticks of high effort since that time
speed = _allocate_register()  # magnitude of the set-point's velocity, fine
travel_slack = _allocate_register()
temporary = _allocate_register()
