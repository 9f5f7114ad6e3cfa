"""A real browser: the Chromium on PATH, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from playwright.async_api import async_playwright, expect

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 375, "height": 740}
_PATIENCE_MS = 30_000
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    # Only loopback resolves, so nothing that a page or the browser asks for can leave the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, "
    "EXCLUDE *.localhost",
]


@asynccontextmanager
async def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "These tests need Chromium on PATH."
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()


class Tab:
    """A page, with every address that it asked for and everything that went wrong in it."""

    def __init__(self, page):
        self.page, self.requests, self.problems = page, [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", self._note)

    def _note(self, message):
        if message.type == "error":
            self.problems.append(message.text)

    @property
    def hosts(self):
        return {urlsplit(url).netloc for url in self.requests} - {""}

    async def scrolls_sideways(self):
        return await self.page.evaluate("document.documentElement.scrollWidth > innerWidth")


@asynccontextmanager
async def open_tab(browser, base_url=None, viewport=DESKTOP, **options):
    context = await browser.new_context(base_url=base_url, viewport=viewport, **options)
    context.set_default_timeout(_PATIENCE_MS)
    try:
        yield Tab(await context.new_page())
    finally:
        await context.close()
