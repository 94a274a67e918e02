"""A live status page for a running rig, served by a separate process."""
