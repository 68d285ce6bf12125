"""Runs calls through a graph. All of it lives on the gateway's event loop, so it needs no locks."""
