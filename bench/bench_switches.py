"""Recording and summing context switches, beside perf. Needs root and two CPUs.

The load is two processes passing a byte on the last CPU; the recorders keep to the others."""

import json
import os
from typing import Callable, Iterator

import harness
from harness import PERF, STINT, Command, Figure

ROUNDS = 200_000
CPUS = sorted(os.sched_getaffinity(0))
ASIDE: Command = ["taskset", "-c", ",".join(map(str, CPUS[:-1]))]
PERF_RECORD: Command = [*PERF, "record", "-q", "-o", "perf.data", f"-C{CPUS[-1]}", "-m", "32M",
                        "--no-bpf-event", "-B", "-N"]


def stint(events: str) -> Command:
    return [STINT, "record", "-e", events]


def load(recorder: Command, rounds: int = ROUNDS) -> float:
    """Nanoseconds a switch."""
    words: Command = [*recorder, "--"] if recorder else []
    return float(harness.run([*ASIDE, *words, "./pingpong", rounds, CPUS[-1]]).stdout.split()[0])


def under(recorder: Command) -> Callable[[], float]:
    return lambda: load(recorder)


def report() -> dict[str, int]:
    found: dict[str, int] = json.loads(harness.run([STINT, "report", "--format", "json"]).stdout)
    return found


def recording() -> Iterator[Figure]:
    took = harness.medians({
        "plain": under([]),
        "switches": under(stint("switches")),
        "perf cs": under([*PERF_RECORD, "-e", "cs", "-c", 1]),
        "wakeups": under(stint("switches,wakeups")),
        "perf both": under([*PERF_RECORD, "-e", "sched:sched_switch", "-e", "sched:sched_waking"]),
        "default": under([STINT, "record"]),
        "idle event": under([*PERF, "stat", "-o", "/dev/null", "-e", "dummy"]),
    })
    added = {name: value - took["plain"] for name, value in took.items()}
    yield Figure("Time added to a switch", "ns", added["switches"], "`perf record -e cs -c 1`",
                 added["perf cs"], 4)
    yield Figure("Time added to a switch and its wakeup", "ns", added["wakeups"],
                 "perf's two tracepoints", added["perf both"], 4)
    yield Figure("The same with all of the default, stacks included", "ns", added["default"],
                 "perf's two tracepoints", added["perf both"], 3)
    yield Figure("Of that, the kernel's price for any perf event that follows a program", "ns",
                 added["idle event"])
    yield Figure("Events lost in that ping-pong", "events", report()["lost"], target=0)

    load(stint("switches"))
    load([*PERF_RECORD, "-e", "dummy", "--switch-events", "-z"])
    yield Figure("Bytes a switch", "B", os.path.getsize("trace.stint") / report()["switches"],
                 "`perf record --switch-events -z`", os.path.getsize("perf.data") / 2 / ROUNDS, 2)
    yield Figure("Recording an empty command", "ms",
                 harness.fastest([STINT, "record", "true"]).seconds * 1000, "`perf record -e cs`",
                 harness.fastest([*PERF, "record", "-e", "cs", "-o", "perf.data", "--no-bpf-event",
                                  "-B", "-N", "true"]).seconds * 1000)


def reading() -> Iterator[Figure]:
    load([*PERF_RECORD, "-e", "sched:sched_switch", "-e", "sched:sched_waking"], 1_000_000)
    theirs = harness.fastest([*PERF, "sched", "-i", "perf.data", "timehist", "-s"])
    load(stint("switches,wakeups"), 1_000_000)
    ours = harness.fastest([STINT, "report"])
    yield Figure("`report` on 2 million switches and their wakeups", "ms", ours.seconds * 1000,
                 "`perf sched timehist -s`", theirs.seconds * 1000, 5)
    yield Figure("Its memory", "MB", ours.peak_mb, "the same", theirs.peak_mb, 20)
    load(stint("switches,wakeups"), 10_000_000)
    yield Figure("Its memory at 20 million switches", "MB",
                 harness.run([STINT, "report"]).peak_mb, target=round(ours.peak_mb * 1.2, 1))


def run() -> Iterator[Figure]:
    harness.build("tests/programs/pingpong.c")
    yield from recording()
    yield from reading()
