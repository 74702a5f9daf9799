"""Snapshots beside eu-stack and gdb, and sampling beside perf. Needs root."""

import contextlib
import csv
import io
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import harness
from harness import PERF, STINT, Command, Figure

QUERY = ("with recursive n(i) as (select 1 union all select i + 1 from n limit 1500000) "
         "select count(distinct i * 7919 % 100003) from n")
# Prints when the work began and ended, in nanoseconds.
WORK: Command = ["sh", "-c", 'date +%s%N; sqlite3 :memory: "$0" > /dev/null; date +%s%N', QUERY]


@contextlib.contextmanager
def parked(program: Path, threads: int, depth: int, **settings: str) -> Iterator[int]:
    with subprocess.Popen([program, str(threads), str(depth)], stdout=subprocess.PIPE,
                          env={**os.environ, "TOLERANT": "1", **settings}) as process:
        try:
            assert process.stdout and process.stdout.readline()
            yield process.pid
        finally:
            process.kill()


def milliseconds(command: Command) -> float:
    begin = time.perf_counter()
    subprocess.run([str(word) for word in command], stdout=subprocess.DEVNULL,
                   stderr=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - begin) * 1e3


def stopped_us(command: Command, pid: int, thread: str = "*") -> list[float]:
    """Each time from a thread's stopping to its running again, from the kernel's switches."""
    harness.run([STINT, "record", "-e", "switches", "-o", "stops.stint", "--",
                 "sh", "-c", '"$@"; sleep 0.05', "sh", *command])
    text = harness.run([STINT, "switches", "stops.stint", "--process", pid,
                        "--thread", thread, "--format", "csv"]).stdout
    since: dict[str, int] = {}
    stops = []
    for row in csv.DictReader(io.StringIO(text)):
        if row["next_tid"] in since:
            stops.append((int(row["time_ns"]) - since.pop(row["next_tid"])) / 1e3)
        if row["prev_state"] == "T" and thread in ("*", row["prev_name"]):
            since[row["prev_tid"]] = int(row["time_ns"])
    return stops


def snapshots() -> Iterator[Figure]:
    program = harness.build("tests/programs/parked.c")
    with parked(program, 64, 30) as pid:
        ours: Command = [STINT, "stack", pid]
        theirs: Command = ["eu-stack", "-p", pid]
        took = harness.medians({"stint": lambda: milliseconds(ours),
                                "eu-stack": lambda: milliseconds(theirs)}, rounds=15)
        yield Figure("Stacks of 64 threads, 30 deep", "ms", took["stint"], "`eu-stack`",
                     took["eu-stack"], 2)
        yield Figure("Time that each of them, all waiting, is stopped", "µs",
                     sum(stopped_us(ours, pid)) / 66, "`eu-stack`",
                     sum(stopped_us(theirs, pid)) / 66, 2)
    with parked(program, 0, 1, SPINNER="1") as pid:
        our_us, their_us = (statistics.median(sum(stopped_us([*tool, pid], pid, "spinner"))
                                              for _ in range(7))
                            for tool in (ours[:-1], theirs[:-1]))
        yield Figure("Time that a running thread is stopped", "µs", our_us, "`eu-stack`", their_us,
                     2)


def large_program() -> Path:
    """One unit of many types and functions, linked in again and again."""
    fields = "".join(f"long field{number};" for number in range(40))
    Path("unit.c").write_text("".join(
        f"struct s{number} {{ {fields} }};\n"
        "__attribute__((used)) "
        f"static long f{number}(struct s{number} *s) {{ return s->field1; }}\n"
        for number in range(2000)))
    harness.run(["gcc", "-g", "-c", "unit.c"])
    return harness.build("tests/programs/parked.c", *["unit.o"] * 250)


def first_stack() -> Iterator[Figure]:
    program = large_program()
    with parked(program, 0, 1) as pid:
        yield Figure(f"A stack with lines, from a program of {program.stat().st_size >> 20} MB",
                     "ms", milliseconds([STINT, "stack", "--lines", pid]), "`gdb -batch -ex bt`",
                     milliseconds(["gdb", "-nx", "-batch", "-p", pid, "-ex", "bt"]), 10)
    program.unlink()


@dataclass
class Profiled:
    work_s: float
    report_s: float  # from the end of the work
    size: int


def profiled(record: Command, report: Command, trace: str) -> Profiled:
    begin_ns, end_ns = map(int, harness.run([*record, *WORK]).stdout.split())
    harness.run(report, keep_output=False)
    return Profiled((end_ns - begin_ns) / 1e9, (time.time_ns() - end_ns) / 1e9,
                    os.path.getsize(trace))


def sampling() -> Iterator[Figure]:
    Path("empty").touch()
    tools: dict[str, tuple[Command, Command, str]] = {
        "plain": ([], ["true"], "empty"),
        "stint": ([STINT, "record", "-e", "stacks", "-F", 10000, "--"], [STINT,
                                                                         "report"], "trace.stint"),
        "perf": ([
            *PERF, "record", "-q", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock", "-F", 10000,
            "--call-graph", "dwarf", "-z", "-o", "perf.data", "--"
        ], [*PERF, "report", "-i", "perf.data", "--stdio", "-g", "none",
            "--no-inline"], "perf.data"),
        "timer": ([*PERF, "record", "-q", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock", "-F",
                   10000, "-o", "timer.data", "--"], ["true"], "timer.data"),
    }
    rounds = [{name: profiled(*tool) for name, tool in tools.items()} for _ in range(3)]
    plain, ours, theirs, timer = (
        Profiled(min(each[name].work_s for each in rounds),
                 min(each[name].report_s for each in rounds),
                 min(each[name].size for each in rounds)) for name in tools)
    peer = "`perf record --call-graph dwarf -z`"
    yield Figure("Slowdown of sqlite3, sampled at 10 kHz", "%",
                 100 * (ours.work_s / plain.work_s - 1), peer,
                 100 * (theirs.work_s / plain.work_s - 1), 1)
    yield Figure("Of that, the kernel's timer, with no stack taken", "%",
                 100 * (timer.work_s / plain.work_s - 1))
    yield Figure("The size of that trace", "kB", ours.size / 1e3, peer, theirs.size / 1e3, 4)
    yield Figure("From the end of that run to its report", "ms", ours.report_s * 1e3,
                 "`perf report`", theirs.report_s * 1e3, 5)


def run() -> Iterator[Figure]:
    yield from snapshots()
    yield from first_stack()
    yield from sampling()
