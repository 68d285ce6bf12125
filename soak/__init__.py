"""Long runs that crash, starve and fuzz a real server. docs/reliability.md gives the method."""
