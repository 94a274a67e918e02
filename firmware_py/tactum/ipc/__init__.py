"""The Unix socket between a running rig and its clients, and the status that it serves."""
