"""The probe against SystemView's published figures, and sampling through stubs against gdb."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator

import harness
from harness import ROOT, STINT, Figure

sys.path.append(str(ROOT / "tests"))
from firmware import images  # noqa: E402
from support import events  # noqa: E402

SYSTEMVIEW = "SystemView, published"
SECONDS = 3


def costs(*flags: str) -> dict[str, float]:
    elf = images.trial("costs", "capture", *flags)
    harness.run([STINT, "record", "--probe", "capture", "--elf", elf])
    return {event["data"]: images.instructions(event["value"])
            for event in events("trace.stint", "COUNTER")}


def probe() -> Iterator[Figure]:
    cost = costs()
    for event in ("switch", "sample"):
        yield Figure(f"Probe: a {event} on a Cortex-M3 (the peer counts cycles)", "instructions",
                     cost[event], SYSTEMVIEW, 200, 2)
    yield Figure("Probe: the whole sampling interrupt", "instructions", cost["sampling interrupt"])
    yield Figure("Probe: each further word of its stack", "instructions",
                 (cost["deep stack"] - cost["sampling interrupt"]) / 100)
    yield Figure("Probe: emptying the table of stacks", "instructions",
                 cost["new table"] - cost["sampling interrupt"])
    yield Figure("Probe: the sampling interrupt without stacks", "instructions",
                 costs(images.NO_STACKS)["sampling interrupt"])
    yield Figure("Probe: packing an event, in the sender", "instructions", cost["drain"])
    sizes = images.footprint(images.example(images.NO_STACKS, "-DCLOCK=board_clock"))
    yield Figure("Probe: code without stacks", "bytes", sizes["code"], SYSTEMVIEW, 2048, 1)
    yield Figure("Probe: RAM without stacks", "bytes", sizes["ram"], target=128)
    sizes = images.footprint(images.example("-DCLOCK=board_clock"))
    yield Figure("Probe: code with stacks", "bytes", sizes["code"])
    yield Figure("Probe: RAM with stacks", "bytes", sizes["ram"])
    sizes = images.footprint(images.example("-DSTINT_PROBE_RTT=4096", "-Wl,--no-gc-sections"))
    yield Figure("Probe: code with everything", "bytes", sizes["code"], target=4096)
    images.trial("stacks on a line", "capture")
    yield Figure("Probe: 200 whole stacks and 500 switches", "bytes a second",
                 os.path.getsize("capture") / 3, target=11520)
    images.trial("samples alone", "capture")
    yield Figure("Probe: a sample on the wire", "bytes", os.path.getsize("capture") / 1000,
                 target=7)


def gdb_rate(*arguments: str) -> float:
    """Stacks a second from running gdb once for each."""
    return 1 / harness.fastest(["gdb-multiarch", "-nx", "-batch", *arguments, "-ex", "bt"]).seconds


def sampled(name: str, address: str, elf: Path, progress: Callable[[], int],
            peer: float) -> Iterator[Figure]:
    """How much the target runs is judged by its own `progress`, against that when left alone."""
    def pace(during: Callable[[], object]) -> float:
        before, begin = progress(), time.perf_counter()
        during()
        return (progress() - before) / (time.perf_counter() - begin)

    said: list[str] = []
    alone = pace(lambda: time.sleep(1))
    sampling = pace(lambda: said.append(harness.run(
        [STINT, "record", "--gdb", address, "--elf", elf, "-d", f"{SECONDS}s"]).stderr))
    whole = int(re.findall(r"(\d+) have whole stacks", said[0])[0])
    yield Figure(f"Whole stacks through {name}", "a second", whole / SECONDS, "a gdb loop", peer,
                 100, higher_is_better=True)
    yield Figure(f"The target's pace meanwhile ({name})", "%", 100 * sampling / alone, target=50,
                 higher_is_better=True)


def through_gdbserver() -> Iterator[Figure]:
    program = harness.build("tests/programs/two_loads.c")
    # gdb can leave a process stopped, so it gets one of its own.
    with images.running([program], stdin=subprocess.PIPE) as other:
        peer = gdb_rate(str(program), "-ex", "set sysroot /", "-ex",
                        f"target remote |gdbserver --attach - {other.pid}")
        other.kill()
    with images.running([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                        text=True) as process:
        def rounds() -> int:
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline().split()[0])

        rounds()
        address = f"|gdbserver --attach - {process.pid}"
        yield from sampled("gdbserver", address, program, rounds, peer)


def through_qemu() -> Iterator[Figure]:
    elf = images.example(probe=False)
    look = {"command-line": f"xp/1uw {images.address_of(elf, 'frames_due')}"}
    with images.with_stub(elf, counted=False) as address:
        peer = gdb_rate(str(elf), "-ex", f"target remote {address}")
        yield from sampled(
            "QEMU's stub", address, elf,
            lambda: int(images.ask_qemu("human-monitor-command", **look).split()[1]), peer)


def run() -> Iterator[Figure]:
    yield from probe()
    yield from through_gdbserver()
    yield from through_qemu()
