"""Runs graphs: the gateway, its dataflow engine, and the drivers that start workers."""
