"""The axes of a rig: planning, core settings, telemetry, homing and skill playback."""
