"""Importing this registers the service of every operation."""

import pkgutil
from importlib import import_module

from ppl import services

for _module in pkgutil.walk_packages(services.__path__, f"{services.__name__}."):
    import_module(_module.name)
