"""The bit position of each of the core's pins in the simulator's input and output words."""

# Inputs. The last three start a field with one bit per axis.
CLOCK = 0  # set for a step that is a rising edge of the core's clock
RESET = 1
SCK = 2
CS_N = 3
MOSI = 4
STOP_LOOP = 5
ENCODER_A = 8
ENCODER_B = 16
SWITCH = 24

# Outputs. The last two start a field with one bit per axis.
MISO = 0
ENABLE = 1
MOTOR_A = 8
MOTOR_B = 16
