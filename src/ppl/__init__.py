"""A platform where agents build and deploy Python services, and people release them."""

# Workers and the launcher import this package, so it imports nothing itself.
__version__ = "0.3.0"
