"""Diagnostics for commissioning a rig: the checks of `tactum doctor`, and `tactum bench`."""
