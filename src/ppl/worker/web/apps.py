"""Tells a web app from a function, and lists its routes where its framework describes them."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

# Frameworks add these methods by themselves.
_IMPLIED = {"HEAD", "OPTIONS"}


def protocol_of(target: Any) -> str:
    """'asgi', 'wsgi', or nothing. It goes by the names that the two standards give the parameters."""
    try:
        names = [name.strip("_") for name in inspect.signature(target).parameters]
    except (TypeError, ValueError):
        return ""
    if names[1:3] == ["receive", "send"] or (names[:1] == ["scope"] and "send" in names):
        return "asgi"
    is_wsgi = names[1:2] == ["start_response"] or names in (["environ", "start"], ["environ", "respond"])
    return "wsgi" if is_wsgi else ""


def summary_of(app: Any) -> str:
    """What FastAPI's author wrote about it."""
    texts = (getattr(app, name, None) for name in ("summary", "description"))
    return "\n\n".join(inspect.cleandoc(text) for text in texts if text and isinstance(text, str))


def routes_of(app: Any) -> list[str] | None:
    """Each is like 'GET /items/{id}'. None if the app does not describe them."""
    with contextlib.suppress(Exception):
        return sorted(set(_routes(app, "")), key=lambda route: route.split(" ")[::-1]) or None
    return None


def _routes(app: Any, prefix: str) -> Iterator[str]:
    if hasattr(app, "url_map"):  # Flask and Quart.
        for rule in app.url_map.iter_rules():
            yield from _named(rule.methods, prefix + rule.rule)
    elif type(app).__module__.startswith("django."):
        yield from _django_routes(importlib.import_module("django.urls").get_resolver(), prefix + "/")
    elif hasattr(app, "routes"):  # Starlette and FastAPI.
        # Newer releases of FastAPI keep an included router whole, and flatten it with this function.
        flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
        for route in flatten(app.routes):
            path = prefix + getattr(route, "path", "")
            is_mount = not hasattr(route, "endpoint") or route.endpoint is None
            inner = list(_routes(route.app, path)) if is_mount else []
            yield from inner or _named(getattr(route, "methods", None), path + "/..." * is_mount)
    elif wrapped := getattr(app, "app", None) or getattr(app, "application", None):  # Middleware.
        yield from _routes(wrapped, prefix)


def _django_routes(resolver: Any, prefix: str) -> Iterator[str]:
    for each in resolver.url_patterns:
        path = prefix + str(each.pattern)
        yield from _django_routes(each, path) if hasattr(each, "url_patterns") else _named(None, path)


def _named(methods: Any, path: str) -> list[str]:
    return [f"{method} {path}" for method in set(methods or ()) - _IMPLIED or methods or ["ANY"]]


def as_developed(app: Any) -> Any:
    """With DEBUG on, Django's own server also serves static files, and a project relies on that."""
    if type(app).__module__ not in ("django.core.handlers.wsgi", "django.core.handlers.asgi"):
        return app
    settings = importlib.import_module("django.conf").settings
    if not (settings.DEBUG and "django.contrib.staticfiles" in settings.INSTALLED_APPS):
        return app
    handlers = importlib.import_module("django.contrib.staticfiles.handlers")
    return (handlers.StaticFilesHandler if protocol_of(app) == "wsgi" else handlers.ASGIStaticFilesHandler)(
        app
    )


def wants_prefix_in_path(app: Any) -> bool:
    """ASGI says that `path` starts with `root_path`. These apps would then match none of their routes."""
    starlette = getattr(sys.modules.get("starlette"), "__version__", "1.0")
    is_old = starlette.startswith("0.") and int(starlette.split(".")[1]) < 33
    # FastAPI(root_path=...) replaces the prefix with its own.
    return not (is_old or getattr(app, "root_path", ""))
