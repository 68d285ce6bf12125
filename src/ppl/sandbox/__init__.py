"""What component code may reach: files, signals and environment variables."""

from ppl.sandbox.policy import Level, confined, level, system_paths
from ppl.sandbox.variables import environment

__all__ = ["Level", "confined", "environment", "level", "system_paths"]
