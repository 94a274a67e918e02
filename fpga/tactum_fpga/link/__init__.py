"""The core's side of the SPI link: receives requests, executes them and sends replies."""
