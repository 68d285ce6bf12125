"""The keeper is the parent of one worker. It holds the worker to its limits, and ends all that it started.

There is one for each worker, so it has to be small. This package uses only the standard library and relative
imports, and the keeper's process loads it as `keeper`, without the rest of ppl.
"""
