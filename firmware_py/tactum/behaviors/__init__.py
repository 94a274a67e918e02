"""Behaviors that turn sensor samples into motion: bindings, steps, feedback and recording."""
