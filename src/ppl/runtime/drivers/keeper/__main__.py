"""Starts a keeper, with no site-packages. Arguments: ORDERS LIFELINE TICKETS MEMORY CHANNEL."""

import os
import sys
from types import ModuleType

# Empty stand-ins for the packages above, whose own imports would double the keeper's time and memory.
_folder = os.path.dirname(__file__)
for _name in ("ppl.runtime.drivers", "ppl.runtime", "ppl"):
    _folder = os.path.dirname(_folder)
    sys.modules[_name] = ModuleType(_name)
    sys.modules[_name].__path__ = [_folder]
sys.modules["ppl.sandbox"] = ModuleType("ppl.sandbox")
sys.modules["ppl.sandbox"].__path__ = [f"{_folder}/sandbox"]

from ppl.runtime.drivers.keeper.life import keep  # noqa: E402
from ppl.runtime.drivers.keeper.orders import Orders  # noqa: E402

keep(Orders.load(sys.argv[1]), lifeline=int(sys.argv[2]), handed_on=sys.argv[3:])
