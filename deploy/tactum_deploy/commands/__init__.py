"""The `tactum deploy` command."""
