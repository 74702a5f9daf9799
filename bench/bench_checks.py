"""The checkers beside Valgrind's tools and ThreadSanitizer, in CPU time and peak memory. Each
figure is that of the load on which stint does worst. The time includes the recorder's."""

import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import harness
from harness import ROOT, STINT, Command, Figure

SHAPES = ["images", "tables", "trees", "locks"]
CACHES = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=1048576,16,64"]
FIXED_MB = 4


@dataclass
class Cost:
    seconds: float
    peak_mb: float


def built(name: str, *compiler: Command) -> str:
    harness.run([*(word for part in compiler for word in part), "-O2", "-gdwarf-4", "-pthread",
                 ROOT / "bench/checks.c", "-o", name])
    return f"./{name}"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(outer: Command, command: Command) -> Cost:
    """The peak is that of `command` alone."""
    before = cpu_seconds()
    harness.run([*outer, "/usr/bin/time", "-f%M", "-o", "peak", *command])
    return Cost(cpu_seconds() - before, int(Path("peak").read_text()) / 1000)


def costs(outer: Command, *command: str) -> dict[str, Cost]:
    return {shape: cost(outer, [*command, shape]) for shape in SHAPES}


def figures(check: str, ours: dict[str, Cost], alone: dict[str, Cost],
            peers: list[tuple[str, dict[str, Cost], float]],
            memory_share: float = 0) -> Iterator[Figure]:
    for peer, theirs, target in peers:
        shape = max(SHAPES, key=lambda each: ours[each].seconds / theirs[each].seconds)
        yield Figure(f"CPU time of `-e {check}` ({shape})", "s", ours[shape].seconds, peer,
                     theirs[shape].seconds, target)
        yield Figure("Its peak memory", "MB", ours[shape].peak_mb, peer, theirs[shape].peak_mb)
    if memory_share:
        added = {shape: (ours[shape].peak_mb - alone[shape].peak_mb - FIXED_MB)
                 / alone[shape].peak_mb for shape in SHAPES}
        shape = max(SHAPES, key=lambda each: added[each])
        yield Figure(f"Memory that it adds beyond {FIXED_MB} MB, over the program's ({shape})", "x",
                     added[shape], target=memory_share)


def run() -> Iterator[Figure]:
    plain = built("plain", ["gcc"])
    rebuilt = built("rebuilt", [STINT, "cc", "gcc"])
    alone = costs([], plain)

    def ours(check: str, *options: str) -> dict[str, Cost]:
        return costs([STINT, "record", "-e", check, *options, "--"], rebuilt)

    def valgrind(tool: str, *options: str) -> dict[str, Cost]:
        return costs([], "valgrind", f"--tool={tool}", *options, plain)

    def sanitizer(compiler: str) -> dict[str, Cost]:
        return costs([], built(f"by-{compiler}", [compiler, "-fsanitize=thread"]))

    yield from figures("races", ours("races"), alone,
                       [("Helgrind", valgrind("helgrind"), 2),
                        ("GCC's ThreadSanitizer", sanitizer("gcc"), 2),
                        ("Clang's ThreadSanitizer", sanitizer("clang"), 1)], 2)
    yield from figures("accesses", ours("accesses"), alone,
                       [("Memcheck", valgrind("memcheck"), 3)], 0.5)
    yield from figures("cache", ours("cache", "--cache", "32k,8,64/1m,16,64"), alone,
                       [("Cachegrind", valgrind("cachegrind", "--cache-sim=yes", *CACHES), 3)])
