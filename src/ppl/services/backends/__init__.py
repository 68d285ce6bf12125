"""Backends: their records, their edits, and their files."""
