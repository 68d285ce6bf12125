"""Sorts support tickets and drafts a first reply."""
