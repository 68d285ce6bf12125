"""Runs workers on a Ray cluster. Ray itself is loaded only in child processes, and on the nodes."""
