"""Headless Chromium and Firefox, through Playwright's own (JavaScript) interface.

    with chromium() as browser:
        page = browser.newPage()
        load(page, "trace.html")
        page.locator(".stall").first().click()

CHROMIUM and FIREFOX name the browsers if they are not `chromium` and `firefox-esr` on PATH.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
LAPTOP = {"width": 1366, "height": 768}
PATIENCE_MS = 60_000


class Remote:
    """An object in driver.js, or a method of one."""

    def __init__(self, driver, number, path=()):
        self.driver, self.number, self.path = driver, number, path

    def __getattr__(self, name):
        return Remote(self.driver, self.number, (*self.path, name))

    def __call__(self, *args):
        request = {"object": self.number, "path": self.path, "args": args}
        print(json.dumps(request, default=lambda remote: {"remote": remote.number}),
              file=self.driver.stdin, flush=True)
        reply = json.loads(self.driver.stdout.readline())
        assert "error" not in reply, reply["error"]
        return Remote(self.driver, reply["remote"]) if "remote" in reply else reply.get("value")


@contextlib.contextmanager
def launched(kind, name, **options):
    modules = subprocess.run([HERE / "install"], stdout=subprocess.PIPE, text=True, check=True)
    with subprocess.Popen(["node", HERE / "driver.js"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True,
                          env={**os.environ, "NODE_PATH": modules.stdout.strip()}) as driver:
        browser = getattr(Remote(driver, 0), kind).launch({
            "executablePath": shutil.which(os.environ.get(kind.upper(), name)),
            "timeout": PATIENCE_MS, **options})
        try:
            yield browser
        finally:
            browser.close()


def chromium():
    return launched("chromium", "chromium", args=["--disable-gpu", "--disable-quic"])


def firefox():
    """This channel is Firefox as Mozilla makes it, which is driven by WebDriver BiDi."""
    return launched("firefox", "firefox-esr", channel="moz-firefox")


def new_page(browser, **options):
    """A page, and a function that gives its errors and network requests since the last call."""
    page = browser.newPage({"viewport": LAPTOP, **options})
    page.setDefaultTimeout(PATIENCE_MS)
    return page, Remote(browser.driver, 0).watch(page)


def settle(page):
    """Waits until the page shows the result of what was done to it."""
    page.evaluate("""(async () => {
        do await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
        while (document.querySelector("[aria-busy]"));
    })()""")


def load(page, path, fragment=""):
    page.goto("about:blank")
    page.goto(Path(path).resolve().as_uri() + fragment)
    settle(page)
