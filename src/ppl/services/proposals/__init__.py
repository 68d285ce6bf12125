"""Filing, showing and deciding proposals."""
