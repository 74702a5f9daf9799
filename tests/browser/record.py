#!/usr/bin/python3
"""Records examples/video.c in QEMU guests, for traces/ and for the picture in docs/page.png.

Run `make` first; the guests' kernels are built as for `make test-boards`. traces/firmware.stint is
a second of tests/firmware/load.cc on FreeRTOS, from `stint record --probe`."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "boards")]
import browser  # noqa: E402
import guest  # noqa: E402
from support import ROOT, program, stint  # noqa: E402


def record(board, video, files, options, name):
    shutil.copy(video, "video")
    command = f"stint-agent record {options} -o raw.stint -- /work/video"
    board.run([command], {"stint-agent": board.agent(), **files}).save("raw.stint", ".")
    stint("resolve", "raw.stint", "-o", "video.stint", "--debug-dir", ".")
    shutil.copyfile("video.stint", HERE / "traces" / name)


def main():
    old, new = guest.BOARDS["ppc-bare"], guest.BOARDS["pc-ftrace"]
    # The flags keep this machine's folders out of the traces.
    video = old.build("examples/video.c", flags=["-Wl,--strip-debug"])
    record(old, video, {"video": video}, "", "polled.stint")
    video = program("examples/video.c", f"-ffile-prefix-map={ROOT}=.",
                    f"-ffile-prefix-map={Path.cwd()}=.")
    preload = new.agent().with_name("stint-preload.so")
    record(new, video, {preload.name: preload, **guest.host_program(video)}, "-e +locks",
           "exact.stint")
    stint("view", "video.stint", "--no-open")
    with browser.chromium() as chromium:
        page, _ = browser.new_page(chromium, deviceScaleFactor=2)
        browser.load(page, "video.html")
        page.screenshot({"path": str(ROOT / "docs/page.png")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
