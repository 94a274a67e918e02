"""Servo feedback that the Pi supplies instead of an encoder, and balancing with that feedback."""
