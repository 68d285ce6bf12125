"""A real Chromium, for tests of web pages.

from browser import chromium, open_page

with chromium() as browser, open_page(browser) as page:    # playwright's Browser and Page
    page.goto(url)

Starting the browser is the slow part, so keep it in a module's fixture and open a page for each test.
"""

import contextlib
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


@contextlib.contextmanager
def chromium():
    executable = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if executable is None:
        missing("Chromium is not on PATH: apt-get install chromium-headless-shell")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=_FLAGS) as browser,
    ):
        yield browser


@contextlib.contextmanager
def open_page(browser, **options):
    """A page with cookies of its own. `options` go to playwright's `new_context`."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()
