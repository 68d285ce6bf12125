"""`backend call --each`, which sends many inputs and can resume."""
