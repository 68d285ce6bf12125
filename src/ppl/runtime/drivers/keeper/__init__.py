"""The keeper is the parent of one worker. It holds the worker to its limits, and ends all that it started.

Each worker has one, so it has to be small. These modules import only the standard library, each other, and
the modules of `ppl.sandbox` that do likewise.
"""
