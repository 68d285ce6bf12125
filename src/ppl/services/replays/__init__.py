"""Sends an endpoint's recorded calls through what a proposal would deploy there."""
