"""What recording locks adds to a program, beside uftrace, LTTng's pthread wrapper and EZTrace."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

import harness
from harness import STINT, Command, Figure

PAIRS = 2_000_000
PEER_PAIRS = 400_000  # they write about 100 bytes for each
ITEMS = 30_000
SESSION = f"stint-bench-{os.getpid()}"


def each_ns(command: Command) -> float:
    found = re.search(r"^each: (\S+) ns", harness.run(command).stdout, re.M)
    assert found
    return float(found[1])


def stint_command(level: str, work: Command) -> Command:
    return [STINT, "record", "-e", level, "-o", f"{level}.stint", "--", *work]


def stint(level: str, work: Command) -> float:
    done = harness.run(stint_command(level, work))
    assert ", 0 lost" in done.stderr, done.stderr
    return float(done.stdout.split()[1])


def uftrace(work: Command) -> float:
    return each_ns(["uftrace", "record", "--force", "--no-event", "-d", "uftrace.data", *work])


def eztrace(work: Command) -> float:
    shutil.rmtree("locks_trace", ignore_errors=True)
    return each_ns(["eztrace", "-t", "pthread", *work])


def lttng(work: Command) -> float:
    shutil.rmtree("lttng", ignore_errors=True)
    for words in (f"create {SESSION} --output=lttng",
                  "enable-channel -u --subbuf-size=8M --num-subbuf=8 large",
                  "enable-event -u -c large lttng_ust_pthread:*", "start"):
        harness.run(["lttng", "--no-sessiond", *words.split()])
    try:
        return each_ns(["env", "LD_PRELOAD=liblttng-ust-pthread-wrapper.so.1", *work])
    finally:
        harness.run(["lttng", "--no-sessiond", "destroy", SESSION])


@contextlib.contextmanager
def lttng_daemon() -> Iterator[None]:
    """Where one is running already, ours exits and that one is used."""
    with subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"]) as daemon:
        try:
            while daemon.poll() is None and subprocess.run(["lttng", "--no-sessiond", "list"],
                                                           capture_output=True).returncode:
                time.sleep(0.05)
            yield
        finally:
            daemon.terminate()


PEERS = {"uftrace": uftrace, "LTTng": lttng, "EZTrace": eztrace}


def added_ns(program: Path, case: str, count: int, peer_count: int) -> dict[str, float]:
    work, peer_work = [program, case, str(count)], [program, case, str(peer_count)]
    measures: dict[str, Callable[[], float]] = {
        "plain": partial(each_ns, [*work]),
        **{level: partial(stint, level, [*work]) for level in ("waits", "locks")},
        **{name: partial(peer, [*peer_work]) for name, peer in PEERS.items()}}
    times = harness.medians(measures, rounds=3)
    return {name: value - times["plain"] for name, value in times.items()}


def beside_best(what: str, added: dict[str, float], level: str, target: float) -> Figure:
    best = min(PEERS, key=lambda name: added[name])
    return Figure(f"{what}, `-e {level}`: time added", "ns", added[level], best, added[best],
                  target)


def run() -> Iterator[Figure]:
    program = harness.build("bench/locks.c")
    with lttng_daemon():
        for case, what in (("uncontended", "An uncontended lock and unlock"),
                           ("nested", "The same, nested, among 16 locks")):
            added = added_ns(program, case, PAIRS, PEER_PAIRS)
            yield beside_best(what, added, "waits", 20)
            yield beside_best(what, added, "locks", 5)
            yield Figure(f"{what}, `-e locks`: size", "bytes",
                         os.path.getsize("locks.stint") / PAIRS, target=6)
        yield beside_best("An item through a contended queue (stacks for stint alone)",
                          added_ns(program, "queue", ITEMS, ITEMS), "waits", 1)

    for pairs in 10_000_000, 40_000_000:
        done = harness.run(stint_command("locks", [program, "uncontended", pairs]))
        yield Figure(f"Recording {pairs:,} locks and unlocks: memory", "MB", done.peak_mb)
    yield Figure("The same: all the time until the trace is written, for each", "ns",
                 done.seconds * 1e9 / pairs)
    threads: Command = [program, "threads", 10_000]
    without: Command = [STINT, "record", "-e", "waits", "-o", "without.stint", "--", "env", "-u",
                        "LD_PRELOAD", *threads]
    yield Figure("A short-lived thread: time that the library adds", "ns",
                 min(stint("waits", threads) for _ in range(5))
                 - min(each_ns(without) for _ in range(5)), target=5000)
    for case, count, what in (("threads", 10_000, "A short-lived thread"),
                              ("distinct", 1_000_000, "Making and using one of a million mutexes")):
        work: Command = [program, case, count]
        yield Figure(f"{what}, `-e waits`: time added", "ns", stint("waits", work) - each_ns(work))
    yield Figure("`stint locks` on the million", "s",
                 harness.fastest([STINT, "locks", "waits.stint"]).seconds)
