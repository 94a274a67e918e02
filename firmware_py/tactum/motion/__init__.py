"""Jerk-limited motion planning, from targets to the segments that the core integrates."""
