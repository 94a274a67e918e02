"""The offline subcommands of `tactum`, one per module."""
