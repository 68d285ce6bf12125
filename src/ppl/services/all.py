"""Importing this registers the service of every operation."""

import pkgutil
from importlib import import_module

from ppl import services

for _module in pkgutil.iter_modules(services.__path__):
    import_module(f"{services.__name__}.{_module.name}")
