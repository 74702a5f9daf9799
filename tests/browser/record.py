#!/usr/bin/python3
"""Records programs in QEMU guests, for traces/ and for the picture in docs/page.png. Arguments
choose among polled, exact, workshop, checked and picture.

Run `make` first; the guests' kernels are built as for `make test-boards`. traces/firmware.stint is
a second of tests/firmware/load.cc on FreeRTOS, from `stint record --probe`."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "boards")]
import browser  # noqa: E402
import guest  # noqa: E402
from support import ROOT, STINT, stint  # noqa: E402


def record(board, built, files, options, name):
    shutil.copy(built, built.name)
    command = f"stint-agent record {options} -o raw.stint -- /work/{built.name}"
    own = {path.name: path for path in board.stint_files("calls" in options, "races" in options)}
    board.run([command], {**own, **files}).save("raw.stint", ".")
    stint("resolve", "raw.stint", "-o", "named.stint", "--debug-dir", ".")
    shutil.copyfile("named.stint", HERE / f"traces/{name}.stint")


def for_pc(source, *before):
    """The flags keep this machine's folders out of the traces."""
    built = Path("built", Path(source).stem).resolve()
    built.parent.mkdir(exist_ok=True)
    subprocess.run([*before, "gcc", "-O2", "-g", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include",
                    f"-ffile-prefix-map={ROOT}=.", f"-ffile-prefix-map={Path.cwd()}=.",
                    ROOT / source, "-o", built], check=True)
    return built, guest.host_program(built)


def main():
    wanted = sys.argv[1:] or ["polled", "exact", "workshop", "checked", "picture"]
    if "polled" in wanted:
        old = guest.BOARDS["ppc-bare"]
        video = old.build("examples/video.c", flags=["-Wl,--strip-debug"])
        record(old, video, {"video": video}, "", "polled")
    if "exact" in wanted:
        record(guest.BOARDS["pc-ftrace"], *for_pc("examples/video.c"), "-e +locks", "exact")
    if "workshop" in wanted:
        record(guest.BOARDS["pc-dual"], *for_pc("tests/programs/workshop.c"),
               "-e +locks,+heap,+calls,+syscalls", "workshop")
    if "checked" in wanted:
        record(guest.BOARDS["pc-ftrace"], *for_pc("examples/tally.c", STINT, "cc"),
               "-e +races,+accesses,+cache --cache cortex-a8", "checked")
    if "picture" in wanted:
        shutil.copy(HERE / "traces/exact.stint", "video.stint")
        stint("view", "video.stint", "--no-open")
        with browser.chromium() as chromium:
            page, _ = browser.new_page(chromium, deviceScaleFactor=2)
            browser.load(page, "video.html")
            page.screenshot({"path": str(ROOT / "docs/page.png")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
