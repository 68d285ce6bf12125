"""Logins, users, teams and tokens."""
