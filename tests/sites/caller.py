"""Requests to a site, whose name only a browser can be relied on to resolve."""

from urllib.parse import urlsplit

from runtime.rig import request


def ask(url, body=None, **headers):
    """A POST if there is a body, and else a GET. It goes to loopback, with the URL's host in Host."""
    address = urlsplit(url)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    local = address._replace(netloc=f"127.0.0.1:{address.port}").geturl()
    return request(local, body, {"host": address.netloc} | named, "GET" if body is None else "POST")


def key_in(url):
    return url.rstrip("/").rpartition("/")[2]
