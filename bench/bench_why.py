"""Explaining stalls, beside perf, and what the flight recorder costs. Needs root and two CPUs."""

from typing import Iterator

import harness
from bench_switches import PERF_RECORD, load, stint
from harness import PERF, ROOT, STINT, Command, Figure

EVENTS = 10_000_000


def at_scale() -> Iterator[Figure]:
    for threads in (40, 2000):
        harness.run([ROOT / "build/tests/crowd", "crowd.stint", EVENTS, threads, 4])
        ours = harness.fastest([STINT, "why", "crowd.stint"], rounds=2)
        what = f"`why` on 10 million events of {threads} threads"
        yield Figure(what, "s", ours.seconds, target=2)
        yield Figure(f"{what}: memory", "MB", ours.peak_mb, target=200)


def beside_perf() -> Iterator[Figure]:
    load([*PERF_RECORD, "-e", "sched:sched_switch", "-e", "sched:sched_waking"], 500_000)
    theirs = harness.fastest([*PERF, "sched", "-i", "perf.data", "latency"])
    load(stint("switches,wakeups"), 500_000)
    ours = harness.fastest([STINT, "why"])
    what, peer = "`why` on a million switches and their wakeups", "`perf sched latency`"
    yield Figure(what, "s", ours.seconds, peer, theirs.seconds, 2)
    yield Figure(f"{what}: memory", "MB", ours.peak_mb, peer, theirs.peak_mb, 2)


def flight() -> Iterator[Figure]:
    ours: Command = [*stint("switches,wakeups"), "--until-stall", "1s"]
    theirs: Command = [*PERF_RECORD, "--overwrite", "-e", "sched:sched_switch",
                       "-e", "sched:sched_waking"]
    took = harness.medians({"plain": lambda: load([]), "ours": lambda: load(ours),
                            "theirs": lambda: load(theirs)}, rounds=3)
    yield Figure("Time added to a switch by the flight recorder", "ns",
                 took["ours"] - took["plain"], "`perf record --overwrite`",
                 took["theirs"] - took["plain"], 2)


def run() -> Iterator[Figure]:
    harness.build("tests/programs/pingpong.c")
    yield from at_scale()
    yield from beside_perf()
    yield from flight()
