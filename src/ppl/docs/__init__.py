"""The manual that ships in the package."""
