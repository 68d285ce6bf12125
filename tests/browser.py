"""A real Chromium, for tests of web pages.

from browser import chromium, open_page

with chromium() as browser, open_page(browser) as page:    # playwright's Browser and Page
    page.goto(url)

Starting the browser is the slow part, so keep it in a module's fixture and open a page for each test.

With PPL_TEST_IN_FIREFOX=1 the same tests drive Debian's firefox-esr, over WebDriver BiDi. Firefox 153 lacks a
command that newer releases of Playwright send, so put 1.62 first:

    uv pip install --target /tmp/playwright playwright==1.62.0
    PPL_TEST_IN_FIREFOX=1 PYTHONPATH=/tmp/playwright .venv/bin/pytest -m "" tests/review
"""

import contextlib
import os
import shutil

from prerequisites import missing

# Without these Chromium keeps calling its makers' hosts. Playwright passes --no-sandbox itself.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The headless shell builds no window around a page, so it takes far less CPU.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
_PATIENCE_MS = 120_000
IN_FIREFOX = bool(os.environ.get("PPL_TEST_IN_FIREFOX"))
# Playwright's profile turns off telemetry and updates. With no DNS, the rest cannot call out either.
# Scrollbars take no room, as in Chromium here.
_PREFERENCES = {"network.dns.disabled": True, "ui.useOverlayScrollbars": 1}
_FIREFOX = {"channel": "moz-firefox", "firefox_user_prefs": _PREFERENCES}


@contextlib.contextmanager
def chromium(**launch):
    programs = ["firefox-esr"] if IN_FIREFOX else _PROGRAMS
    executable = next(filter(None, map(shutil.which, programs)), None)
    if executable is None:
        missing(f"{'Firefox' if IN_FIREFOX else 'Chromium'} is not on PATH: apt-get install {programs[0]}")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        kind, options = (
            (playwright.firefox, _FIREFOX) if IN_FIREFOX else (playwright.chromium, {"args": _FLAGS})
        )
        with kind.launch(executable_path=executable, **options, **launch) as browser:
            yield browser


@contextlib.contextmanager
def open_page(browser, **options):
    """A page with cookies of its own. `options` go to playwright's `new_context`."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()
