"""The simulator's commands, one per module."""
