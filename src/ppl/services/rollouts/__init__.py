"""The background work that keeps the gateway in line with the rows. It knows of no request."""
