"""Automatic label proposals for an unlabelled recording."""
