"""Timing of every command and public call against its peers: the equivalents in other libraries."""
