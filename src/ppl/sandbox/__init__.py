"""What component code may reach: files, signals and environment variables."""

from ppl.sandbox.machine import gaps, level, require_means, warnings
from ppl.sandbox.policy import confined, system_paths
from ppl.sandbox.variables import environment

__all__ = ["confined", "environment", "gaps", "level", "require_means", "system_paths", "warnings"]
