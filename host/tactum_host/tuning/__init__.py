"""Servo tuning: system identification, gain optimization and validation on the core.

This module imports nothing, because the simulator imports the motor model from this package.
"""
