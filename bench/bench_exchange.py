"""The rate of each export and import, on a real recording of a many-process load. Needs root."""

import os
from typing import Iterator

import harness
from harness import PERF, STINT, Command, Figure

LOAD: Command = [*PERF, "bench", "sched", "messaging", "--pipe", "-g", 2, "-l", 4000]


def rate(what: str, events: int, command: Command) -> Figure:
    took = harness.fastest(command, rounds=2)
    return Figure(f"{what} of {events / 1e6:.1f} million events, in {took.peak_mb:.0f} MB",
                  "million events/s", events / took.seconds / 1e6, target=2, higher_is_better=True)


def run() -> Iterator[Figure]:
    events = harness.events_written([STINT, "record", "--", *LOAD])
    for name in "perfetto", "chrome", "paje", "ctf", "tables", "callgrind", "pprof", "folded":
        yield rate(f"`export --format {name}`", events,
                   [STINT, "export", "--format", name, "-o", name])
    yield rate("`switches --format csv`", events, [STINT, "switches", "--format", "csv"])

    harness.run([*PERF, "record", "-qo", "perf.data", "-m", "32M", "--no-bpf-event", "-N",
                 "-e", "sched:sched_switch", "-e", "sched:sched_waking", "--", *LOAD])
    os.system("perf script --ns -i perf.data > perf.txt")
    command: Command = [STINT, "import", "perf.txt"]
    yield rate("`import`", harness.events_written(command), command)
