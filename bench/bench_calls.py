"""Tracing functions of programs that were not built for it, beside uftrace, uprobes and Callgrind.

All times are CPU times, the tools' own processes included."""

import re
import resource
import sys
from pathlib import Path
from typing import Iterator

import harness
from harness import ROOT, STINT, Command, Figure, build, medians

sys.path += [str(ROOT / "tests"), str(ROOT / "tests/systems")]
import cross  # noqa: E402
import systems  # noqa: E402

COUNT = 2_000_000
FUNCTIONS = 10_000
OURS: Command = [STINT, "record", "-e", "calls", "--"]
UFTRACE: Command = ["uftrace", "record", "--no-libcall", "--no-event", "-P", "."]


def cpu_seconds(*command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    harness.run([word for part in command for word in part], keep_output=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def each_ns(*command: Command) -> float:
    found = re.search(r"each ([\d.]+)",
                      harness.run([word for part in command for word in part]).stdout)
    assert found
    return float(found[1])


def run_calls() -> Iterator[Figure]:
    program: Command = [build("bench/calls.c"), COUNT]
    seen = medians({"alone": lambda: each_ns(program), "ours": lambda: each_ns(OURS, program),
                    "theirs": lambda: each_ns(UFTRACE, program)}, rounds=3)
    yield Figure("Added to a patched call", "ns", seen["ours"] - seen["alone"], "`uftrace -P`",
                 seen["theirs"] - seen["alone"], 2)


def run_uprobes() -> Iterator[Figure]:
    """In a guest, so that no probe is set in this machine's own kernel."""
    system = systems.DEBIAN["amd64"]
    files = [*system.stint_files(calls=True), system.build("bench/calls.c"),
             cross.build(system.arch, "bench/calls.c", name="static")]
    record = "stint-agent record -o t.stint -e switches --trace leaf,branch --"
    done = system.run(["calls 20000", f"{record} calls 20000", f"{record} static 20000"], files)
    alone, ours, theirs = (float(outcome.stdout.split()[1]) for outcome in done)
    yield Figure("Added to a patched call, at 250 MIPS", "ns", ours - alone,
                 "A uprobe and its return probe", theirs - alone, 20)


def run_program() -> Iterator[Figure]:
    program: Command = [build("tests/programs/calls/libraries.c", "-l:libsqlite3.a", "-l:libz.a",
                              "-l:libbz2.a", "-lm"), 10_000]
    seen = medians({"ours": lambda: cpu_seconds(OURS, program),
                    "uftrace": lambda: cpu_seconds(UFTRACE, program),
                    "callgrind": lambda: cpu_seconds(["valgrind", "--tool=callgrind"], program)},
                   rounds=3)
    what = "CPU time of SQLite, zlib and bzip2 with every call recorded"
    yield Figure(what, "s", seen["ours"], "`uftrace -P`", seen["uftrace"], 2)
    yield Figure(what, "s", seen["ours"], "Callgrind", seen["callgrind"], 5)


def run_patching() -> Iterator[Figure]:
    Path("many.c").write_text(
        "#include <stdio.h>\n#include <time.h>\nvolatile int sink;\n"
        + "".join(f"void function_{number}(void) {{ sink += {number}; }}\n"
                  for number in range(FUNCTIONS))
        + 'int main(void) { printf("each %f\\n", clock() * 1e9 / CLOCKS_PER_SEC); }\n')
    harness.run(["gcc", "-O0", "many.c", "-o", "many"])
    seen = medians({"alone": lambda: each_ns(["./many"]),
                    "ours": lambda: each_ns(OURS, ["./many"])})
    yield Figure(f"Patching {FUNCTIONS:,} functions", "ms", (seen["ours"] - seen["alone"]) / 1e6,
                 target=100)


def run() -> Iterator[Figure]:
    yield from run_calls()
    yield from run_uprobes()
    yield from run_program()
    yield from run_patching()
