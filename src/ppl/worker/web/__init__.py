"""Serves an ASGI or WSGI app. The worker listens on no port: requests arrive in its frames."""
