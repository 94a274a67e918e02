"""The runtime's commands, one per module, and the options that they share."""
