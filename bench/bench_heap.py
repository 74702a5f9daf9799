"""The heap beside heaptrack, and exact calls beside uftrace. The program times itself."""

import re
from pathlib import Path
from typing import Iterator

import harness
from harness import STINT, Command, Figure, build, fastest, medians

COUNT = 1_000_000


def each_ns(*command: Command) -> float:
    output = harness.run([word for part in command for word in part]).stdout
    found = re.search(r"each ([\d.]+)", output)
    assert found
    return float(found[1])


def added(what: str, program: Command, events: str, peer: str, theirs: Command) -> Figure:
    seen = medians({
        "alone": lambda: each_ns(program),
        "ours": lambda: each_ns([STINT, "record", "-e", events, "--"], program),
        "theirs": lambda: each_ns(theirs, program),
    }, rounds=3)
    return Figure(what, "ns", seen["ours"] - seen["alone"], peer, seen["theirs"] - seen["alone"], 2)


def run_heap() -> Iterator[Figure]:
    program = build("bench/heap.c")
    for frames in (10, 30):
        yield added(f"Added to a malloc and free, {frames} frames deep", [program, frames, COUNT],
                    "heap", "`heaptrack --raw`", ["heaptrack", "--raw", "-o", "theirs"])
    yield Figure("Bytes of trace for a malloc and free", "B",
                 Path("trace.stint").stat().st_size / COUNT)
    peaks = {}
    for count in (COUNT // 10, 4 * COUNT):
        harness.run([STINT, "record", "-e", "heap", "--", program, 10, count])
        peaks[count] = fastest([STINT, "heap"], rounds=1)
    yield Figure("`stint heap` on 8 million events", "s", peaks[4 * COUNT].seconds)
    yield Figure("Its memory, over that for 0.2 million", "x",
                 peaks[4 * COUNT].peak_mb / peaks[COUNT // 10].peak_mb, target=2)


def run_calls() -> Iterator[Figure]:
    program = build("bench/heap.c", "-finstrument-functions")
    yield added("Added to an instrumented call", [program, "calls", 2 * COUNT], "calls",
                "`uftrace record`", ["uftrace", "record", "--no-libcall", "--no-event"])


def run() -> Iterator[Figure]:
    yield from run_heap()
    yield from run_calls()
