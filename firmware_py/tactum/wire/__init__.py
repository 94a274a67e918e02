"""The single definition of the SPI protocol, from which the driver, gateware and docs derive."""
