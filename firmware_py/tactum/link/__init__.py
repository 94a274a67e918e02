"""The host side of the SPI link: back ends, reliable transport and the core's driver."""
