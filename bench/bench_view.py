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


# What Chrome's DevTools does with a trace before it draws anything.
DEVTOOLS = """
    import {analyzeEvents} from "%s/@paulirish/trace_engine/analyze-trace.mjs";
    import fs from "node:fs";
    await analyzeEvents(JSON.parse(fs.readFileSync("crowd.json")).traceEvents);"""


def usable_s(page: Any) -> float:
    def once() -> float:
        page.goto("about:blank")
        began = time.perf_counter()
        harness.run([STINT, "view", "crowd.stint"])
        page.goto(Path("crowd.html").resolve().as_uri())
        browser.settle(page)
        return time.perf_counter() - began

    return min(once(), once())


def slowest_frame_ms(page: Any) -> float:
    page.keyboard.press("Escape")
    page.keyboard.press("0")
    browser.settle(page)
    return float(max(page.evaluate(FRAMES_MS)))


def devtools_s() -> float:
    harness.run([STINT, "export", "crowd.stint", "--format", "chrome", "-o", "crowd.json"])
    modules = harness.run([ROOT / "tests/browser/install"]).stdout.strip()
    return harness.run(["node", "--input-type=module", "-e", DEVTOOLS % modules, "-"]).seconds


def run() -> Iterator[Figure]:
    opening = "From `stint view` to a usable page"
    with browser.chromium() as chromium:
        page, faults = browser.new_page(chromium)
        for millions, threads, cpus, most_s in (1, 40, 4, 1), (1, 2000, 8, 1), (10, 40, 4, 5):
            harness.run([CROWD, "crowd.stint", millions * 10**6, threads, cpus])
            what = f"{millions} million events of {threads} threads"
            yield Figure(f"{opening}, {what}", "s", usable_s(page), target=most_s)
            yield Figure(f"A frame at the slowest zoom, {what}", "ms", slowest_frame_ms(page),
                         target=16)
        harness.run([CROWD, "crowd.stint", 500_000, 40, 4])
        yield Figure(f"{opening}, half a million events", "s", usable_s(page),
                     "DevTools' trace engine, only reading them", devtools_s(), target=2)
        if found := faults():
            raise RuntimeError(f"the page failed: {found}")
    harness.run([STINT, "record", "-e", "heap", "-o", "hoard.stint", "--",
                 harness.build("tests/programs/heap/hoard.c"), 10**7, "lost"])
    yield Figure("Memory to make a page of 10 million live blocks", "MB",
                 harness.run([STINT, "view", "hoard.stint"]).peak_mb, target=300)
