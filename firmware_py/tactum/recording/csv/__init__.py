"""Parsing of CSV files: separators, headers, numbers and times."""
