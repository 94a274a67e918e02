"""Names of the built-in back ends, as `--backend` takes them and logs record them."""

from typing import Final

CPU_BACKEND: Final = "cpu"  # no core: the CPU scores, and no motor moves
SIM_BACKEND: Final = "sim"  # the simulated gateware and motors
SPI_BACKEND: Final = "spi"  # a real board
