"""Tactum's gateware in Amaranth, and the tools that build and flash it."""
