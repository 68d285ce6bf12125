"""A small synchronous client for a `ppl` server. The CLI is built on it."""

from ppl.client.client import Client
from ppl.errors import PplError

__all__ = ["Client", "PplError"]
