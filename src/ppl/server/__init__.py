"""HTTP, authentication, and the one dispatcher that every way in goes through."""
