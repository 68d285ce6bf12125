"""`ppl.worker` under a second name."""

import sys

import ppl.worker
from ppl.worker import config, run

__all__ = ["config", "run"]

sys.modules[__name__] = ppl.worker
