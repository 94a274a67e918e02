"""The `build` and `flash` commands."""
