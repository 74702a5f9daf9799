"""Every command that reads a trace, on real programs at three sizes. Needs root.

Each load is recorded with the default events, and again with locks, the heap and system calls. Each
command runs in each format, on the whole trace and with filters; the table has the worst."""

import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

import harness
from harness import ROOT, STINT, Command, Figure, Run

SMALL, USUAL, TEN_TIMES = 1, 10, 100
SMALL_MOST_S = 0.05
DUCKDB = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stint/duckdb/bin/duckdb"


def compile_in_parallel(size: int) -> Command:
    sources = itertools.cycle(sorted(ROOT.glob("src/base/*.c")))
    Path("sources").write_text("\0".join(map(str, itertools.islice(sources, max(size // 2, 1)))))
    return ["xargs", "-0", "-a", "sources", "-P8", "-n1", "gcc", "-O2", "-D_GNU_SOURCE",
            f"-I{ROOT}/src", "-c", "-o", "/dev/null"]


def sysbench(size: int) -> Command:
    return ["sysbench", "threads", "--threads=32", "--thread-yields=20", f"--events={size * 200}",
            "--time=0", "run"]


def duckdb(size: int) -> Command:
    query = ("create or replace table t as select hash(i) % 50000 as k, i::text as v"
             f" from range({min(size, USUAL) * 25_000}) r(i);"
             " select count(*) from (select k, max(v) from t group by k);")
    return [DUCKDB, "-c", "set threads=64;" + query * max(size // USUAL, 1)]


def short_processes(size: int) -> Command:
    return ["sh", "-c", f"seq {size * 30} | xargs -P8 -n1 /bin/true"]


@dataclass
class Load:
    name: str
    process: str  # for the filters to pick
    command: Callable[[int], Command]


LOADS = [Load("A parallel compile", "cc1", compile_in_parallel),
         Load("sysbench, 32 threads", "sysbench", sysbench),
         Load("DuckDB, 64 threads", "duckdb", duckdb),
         Load("Short processes", "true", short_processes)]


def in_each_format(*commands: str) -> list[str]:
    return [command + option for command in commands
            for option in ("", " --format json", " --format csv")]


def exports(formats: str) -> list[str]:
    return [f"export --format {name}" for name in formats.split()]


COMMANDS = {
    "": [*in_each_format("switches", "report", "why", "locks", "diff"), "view", "report --by line",
         "report --wall --tree callees", "report --called-by *a*",
         *exports("perfetto chrome paje ctf tables callgrind pprof folded")],
    "+locks,+heap,+syscalls": [*in_each_format("locks", "heap", "syscalls"), "syscalls --list",
                               "view", *exports("perfetto pprof")],
}


@dataclass
class Sweep:
    """Of one load at one size. The keys name a command."""
    events: int
    commands: dict[str, Command]
    runs: dict[str, Run]

    def confirm(self, name: str) -> None:
        """Of hundreds of single timings, the worst is often a chance one."""
        self.runs[name] = min(self.runs[name], harness.run(self.commands[name], keep_output=False),
                              key=lambda run: run.seconds)

    def slowest(self) -> str:
        for _ in range(3):
            self.confirm(max(self.runs, key=lambda name: self.runs[name].seconds))
        return max(self.runs, key=lambda name: self.runs[name].seconds)


def words_for(command: str, trace: str) -> Command:
    words = command.split()
    rest = {"diff": [trace], "view": ["-o", "page.html"], "export": ["-o", words[-1]]}
    return [STINT, *words, trace, *rest.get(words[0], [])]


def sweep(load: Load, size: int) -> Sweep:
    counts = []
    commands: dict[str, Command] = {}
    for more, names in COMMANDS.items():
        trace = f"{load.process}-{size}{more}.stint"
        counts.append(harness.events_written(
            [STINT, "record", "-o", trace, *(["-e", more] if more else []), "--",
             *load.command(size)]))
        report = harness.run([STINT, "report", trace, "--thread", 0, "--format", "json"])
        length_ns = json.loads(report.stdout)["duration_ns"]
        filters = ["--process", load.process, "--from", f"{length_ns // 4}ns"]
        for name in names:
            label = f"`{name}`" + (" with all events" if more else "")
            commands[label] = words_for(name, trace)
            commands[f"{label}, filtered"] = [*commands[label], *filters]
    return Sweep(max(counts), commands,
                 {name: harness.run(words, keep_output=False) for name, words in commands.items()})


def worst_growth(what: str, sweeps: dict[str, dict[int, Sweep]],
                 measure: Callable[[Run], float]) -> Figure:
    def growth(pair: tuple[str, str]) -> float:
        load, name = pair
        return measure(sweeps[load][TEN_TIMES].runs[name]) / measure(sweeps[load][USUAL].runs[name])

    pairs = [(load, name) for load in sweeps for name in sweeps[load][USUAL].runs]
    for load, name in sorted(pairs, key=growth)[-3:]:
        sweeps[load][TEN_TIMES].confirm(name)
    load, name = max(pairs, key=growth)
    return Figure(f"The most that {what} grows for ten times the job: {name} ({load})", "x",
                  growth((load, name)), target=TEN_TIMES / USUAL)


def run() -> Iterator[Figure]:
    sweeps: dict[str, dict[int, Sweep]] = {}
    for load in LOADS:
        sweeps[load.name] = {size: sweep(load, size) for size in (SMALL, USUAL, TEN_TIMES)}
        for size, called in (SMALL, "small"), (USUAL, "usual"), (TEN_TIMES, "ten times that"):
            one = sweeps[load.name][size]
            name = one.slowest()
            yield Figure(f"{load.name}, {called} ({one.events:,} events): the slowest is {name}",
                         "ms", one.runs[name].seconds * 1000,
                         target=SMALL_MOST_S * 1000 if size == SMALL else None)
        name = max(one.runs, key=lambda name: one.runs[name].peak_mb)
        yield Figure(f"The most memory there: {name}", "MB", one.runs[name].peak_mb)
    yield worst_growth("time", sweeps, lambda run: run.seconds)
    yield worst_growth("memory", sweeps, lambda run: run.peak_mb)
