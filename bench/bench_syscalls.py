"""The cost of tracing a system call, beside strace. Needs root."""

import json
import re
from typing import Iterator

import harness
from harness import STINT, Command, Figure


def call_ns(tracer: Command, blocks: int) -> float:
    """dd reads and writes each block, and times itself."""
    said = harness.run([*tracer, "dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={blocks}"])
    return float(re.findall(r"copied, ([\d.]+) s", said.stderr)[0]) * 1e9 / blocks / 2


def run() -> Iterator[Figure]:
    took = harness.medians({
        "plain": lambda: call_ns([], 500_000),
        "strace": lambda: call_ns(["strace", "-c", "-o", "/dev/null"], 20_000),
        "stint": lambda: call_ns([STINT, "record", "-e", "syscalls", "--"], 500_000),
    }, rounds=3)
    yield Figure("Time added to a system call", "ns", took["stint"] - took["plain"], "`strace -c`",
                 took["strace"] - took["plain"], 10)
    lost = json.loads(harness.run([STINT, "syscalls", "--format", "json"]).stdout)["lost"]
    yield Figure("Events lost in a million such calls", "events", lost, target=0)
