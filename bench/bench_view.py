"""The page: how soon it is usable, and how long a frame takes. Chromium draws without a GPU."""

import sys
import time
from pathlib import Path
from typing import Any, Iterator

import harness
from harness import ROOT, STINT, Figure

sys.path.insert(0, str(ROOT / "tests/browser"))
import browser  # noqa: E402

CROWD = ROOT / "build/tests/crowd"

# Zooms by the wheel from the whole trace down to nanoseconds, at the top of the lanes and further
# down. A frame is the page's own work, and the drawing that reading a pixel back forces.
FRAMES_MS = """(async () => {
    const [plot, times, request] = [document.getElementById("plot"), [], requestAnimationFrame];
    const probe = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const box = plot.getBoundingClientRect();
    const frame = (event) => new Promise((done) => {
        window.requestAnimationFrame = (work) => request((now) => {
            const began = performance.now();
            work(now);
            probe.drawImage(plot, 0, 0);
            probe.getImageData(0, 0, 1, 1);
            done(performance.now() - began);
        });
        plot.dispatchEvent(new WheelEvent("wheel", {clientX: box.x + box.width / 3, ...event}));
    });
    for (const way of [-1, 1]) {
        for (let step = 0; step < 30; step++) {
            const three = [];
            for (let i = 0; i < 3; i++) three.push(await frame({deltaY: way * 83}));
            times.push(three.sort((a, b) => a - b)[1]);
        }
        await frame({deltaY: 400, shiftKey: true});
    }
    return times;
})()"""


def measure(page: Any, what: str, trace: str, most_s: float) -> Iterator[Figure]:
    def usable_s() -> float:
        page.goto("about:blank")
        began = time.perf_counter()
        harness.run([STINT, "view", trace, "-o", "page.html"])
        page.goto(Path("page.html").resolve().as_uri())
        browser.settle(page)
        return time.perf_counter() - began

    yield Figure(f"From `stint view` to a usable page, {what}", "s",
                 min(usable_s() for _ in range(2)), target=most_s)
    page.keyboard.press("Escape")
    page.keyboard.press("0")
    browser.settle(page)
    yield Figure(f"A frame at the slowest zoom, {what}", "ms", max(page.evaluate(FRAMES_MS)),
                 target=16)


def run() -> Iterator[Figure]:
    with browser.chromium() as chromium:
        page, faults = browser.new_page(chromium)
        for millions, threads, cpus, most_s in (1, 40, 4, 1), (1, 2000, 8, 1), (10, 40, 4, 5):
            harness.run([CROWD, "crowd.stint", millions * 10**6, threads, cpus])
            what = f"{millions} million events of {threads} threads"
            yield from measure(page, what, "crowd.stint", most_s)
        if found := faults():
            raise RuntimeError(f"the page failed: {found}")
