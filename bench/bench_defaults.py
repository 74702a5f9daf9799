"""`stint record` with no options, beside `perf record` with none, on real programs. Needs root.

perf's default takes no stacks, switches or locks, but it is what people compare with."""

import os
import re
import resource
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Iterator

import harness
from harness import PERF, ROOT, STINT, Command, Figure

TOOLS: dict[str, Command] = {"plain": [], "stint": [STINT, "record", "--"],
                             "perf": [*PERF, "record", "-q", "--"]}
PEER = "`perf record`"


def sqlite(rows: int) -> str:
    return ("sqlite3 :memory: 'create table t as with recursive c(x) as (select 1 union all "
            f"select x + 1 from c where x < {rows}) select x, hex(randomblob(8)) y from c; "
            "create index i on t(y)'")


LOADS = {
    "sqlite3 building an index": sqlite(1_000_000),
    "pigz with four threads": "pigz -p4 -c input",
    "gcc on 20 small files": "for _ in $(seq 20); do gcc -O2 -c busy.c; done",
}


@dataclass
class Cost:
    work_s: float
    own_cpu_s: float  # the recorder's, with its helpers


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(tool: Command, script: str) -> Cost:
    """The shell times the work from inside the recording."""
    before_s = children_cpu_s()
    done = harness.run([*tool, "bash", "-c",
                        f"TIMEFORMAT='took %R %U %S'; time {{ {script}; }} >/dev/null"])
    work_s, user_s, system_s = map(float, re.findall(r"took (\S+) (\S+) (\S+)", done.stderr)[0])
    return Cost(work_s, children_cpu_s() - before_s - user_s - system_s)


def typical_costs(script: str, rounds: int = 5) -> list[Cost]:
    """The medians for each tool. They take turns, so that drift in the machine hits all alike."""
    seen = [[cost(tool, script) for tool in TOOLS.values()] for _ in range(rounds)]
    return [Cost(statistics.median(each.work_s for each in costs),
                 statistics.median(each.own_cpu_s for each in costs)) for costs in zip(*seen)]


def real_programs() -> Iterator[Figure]:
    Path("input").write_bytes(STINT.read_bytes()[:2 << 20] * 12)
    Path("busy.c").write_text((ROOT / "bench/busy.c").read_text())
    for name, script in LOADS.items():
        plain, ours, theirs = typical_costs(script)
        yield Figure(f"Slowdown of {name}", "%", 100 * (ours.work_s / plain.work_s - 1), PEER,
                     100 * (theirs.work_s / plain.work_s - 1))
        yield Figure(f"The recorder's own CPU time for {name}", "ms",
                     (ours.own_cpu_s - plain.own_cpu_s) * 1000, PEER,
                     (theirs.own_cpu_s - plain.own_cpu_s) * 1000)


def fixed_costs() -> Iterator[Figure]:
    plain, ours, _ = typical_costs("true")
    yield Figure("CPU time of an empty recording", "ms", (ours.own_cpu_s - plain.own_cpu_s) * 1000,
                 target=25)
    short, long = (cost(TOOLS["stint"], f"for _ in $(seq {times}); do {sqlite(1_000_000)}; done")
                   for times in (1, 9))
    yield Figure("The recorder's share of a CPU, once sqlite3 is under way", "%",
                 100 * (long.own_cpu_s - short.own_cpu_s) / (long.work_s - short.work_s), target=1)

    def lost_ms(tool: Command) -> float:
        one_cpu: Command = ["taskset", "-c", max(os.sched_getaffinity(0))]
        return float(harness.run([*one_cpu, *tool, "./busy", 300]).stdout)

    harness.build("bench/busy.c")
    lost = harness.medians({name: partial(lost_ms, TOOLS[name]) for name in ("plain", "stint")})
    yield Figure("Taken from a busy program's first 300 ms, with no CPU to spare", "ms",
                 lost["stint"] - lost["plain"], target=10)


def run() -> Iterator[Figure]:
    yield from real_programs()
    yield from fixed_costs()
