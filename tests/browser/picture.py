#!/usr/bin/python3
"""Makes docs/page.png: records examples/video.c in a QEMU guest, and shows the page for it.

Run `make` first. The guest's kernel is built as for `make test-boards`."""

import contextlib
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS), str(TESTS / "boards")]
import browser  # noqa: E402
import guest  # noqa: E402
from support import BUILD, ROOT, stint  # noqa: E402


def record():
    board = guest.BOARDS["pc-ftrace"]
    files = guest.host_program(BUILD / "examples/video")
    for name in "stint-agent", "stint-preload.so":
        files[name] = board.agent().with_name(name)
    board.run(["stint-agent record -e +locks -o raw.stint -- /work/video"], files).save("raw.stint", ".")
    stint("resolve", "raw.stint", "-o", "video.stint", "--debug-dir", BUILD / "examples")


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record()
        stint("view", "video.stint", "--no-open")
        with browser.chromium() as chromium:
            page, _ = browser.new_page(chromium, deviceScaleFactor=2)
            browser.load(page, "video.html")
            page.screenshot({"path": str(ROOT / "docs/page.png")})


if __name__ == "__main__":
    main()
