"""`ppl.worker` under a second name."""

import sys

import ppl.worker
from ppl.worker import Invalid, config, run

__all__ = ["Invalid", "config", "run"]

sys.modules[__name__] = ppl.worker
