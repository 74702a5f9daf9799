#!/usr/bin/python3
"""Scores a trace from any source against the log of workload.c.

    stint record -o t.stint -- workload 7 2000 truth.log --cpu 0
    truth.score("t.stint", "truth.log").time_right            or:  truth.py t.stint truth.log

A *span* is a stretch in which a worker had the CPU. A *run* joins the spans of one burst on one
CPU that no other worker came between, so the recorder's own interruptions, which a poller knows
exactly, do not count as edges. A worker cannot see the kernel's path into and out of a switch, so
a logged edge lies a little inside the true one. Honesty is judged with `blind_ns` of allowance for
that; three times that where it was preempted, since an interrupt handler then ran before the
switch.
"""

import bisect
import dataclasses
import statistics
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from support import stint_csv  # noqa: E402

SOURCE = "tests/truth/workload.c"
BLIND_NS = 20_000
CLOSE_NS = 20_000
SHORT_NS = 200_000
UNKNOWN = -1


@dataclasses.dataclass
class Stretch:
    tid: int
    begin: int
    end: int
    begins_burst: bool = False
    begin_uncertainty: int = 0
    end_uncertainty: int = 0
    preempted: bool = False
    cpu: int = 0


@dataclasses.dataclass
class Score:
    """Shares are from 0 to 1."""
    time_right: float  # of the workers' running time, what the trace gives to the right thread
    time_right_by_name: dict
    time_excess: float  # time that the trace gives to workers beyond that, as a share of the same
    runs: int
    runs_seen: float  # runs with a stint of their own, within its stated uncertainty
    short_runs_seen: float  # the same for runs under 200 us
    edges_close: float  # true edges with an edge of the same thread and direction within 20 us
    edges_honest: float  # true edges within the stated uncertainty of one, or in unknown time
    median_uncertainty_ns: int  # stated for the edges that cover true ones
    spans: int  # times that a worker got the CPU, by the kernel's count
    stints: int  # the same, by the trace
    taken: float  # of the length of runs, what went to the recorder and other outsiders
    misses: list = dataclasses.field(repr=False, default_factory=list)  # (time, name, edge)

    def __str__(self):
        return (f"time right {self.time_right:.2%} (excess {self.time_excess:.2%}), "
                f"runs seen {self.runs_seen:.1%} of {self.runs} "
                f"(short {self.short_runs_seen:.1%}), "
                f"edges close {self.edges_close:.1%}, honest {self.edges_honest:.2%}, "
                f"median uncertainty {self.median_uncertainty_ns / 1000:.0f} us, "
                f"stints {self.stints}/{self.spans}, taken {self.taken:.1%}")


def read_log(text):
    """The spans in time order, and the name of each tid."""
    spans, names, cpu = [], {}, 0
    for kind, *words in map(str.split, text.splitlines()):
        if kind == "thread":
            tid, time = int(words[0]), int(words[2])
            names[tid] = words[1]
        elif kind == "cpu":
            cpu = int(words[0])
        elif kind in ("b", "c"):
            begin = time + int(words[0])
            time = begin + int(words[1])
            spans.append(Stretch(tid, begin, time, kind == "b", cpu=cpu))
        elif kind != "window":
            raise ValueError(f"the workload's log says: {kind}")
    return sorted(spans, key=lambda span: span.begin), names


def read_stints(switches):
    """Each tid's stints, in time order."""
    stints, last = defaultdict(list), {}
    for row in switches:
        tid, time = int(row["prev_tid"]), int(row["time_ns"])
        uncertainty = int(row["uncertainty_ns"])
        next_tid, begin, begin_uncertainty = last.get(row["cpu"], (None, 0, 0))
        if next_tid == tid:
            stints[tid].append(Stretch(tid, begin, time, False, begin_uncertainty, uncertainty,
                                       cpu=int(row["cpu"])))
        last[row["cpu"]] = int(row["next_tid"]), time, uncertainty
    for own in stints.values():
        own.sort(key=lambda stint: stint.begin)
    return stints


def join_runs(spans):
    runs, open_runs, last_on = [], {}, {}
    for span in spans:
        run = open_runs.get(span.tid)
        if run and not span.begins_burst and last_on.get(span.cpu) is run:
            run.end = span.end
        else:
            if run:
                run.preempted = not span.begins_burst
            runs.append(dataclasses.replace(span))
            open_runs[span.tid] = last_on[span.cpu] = runs[-1]
    return runs


class Track:
    """One thread's stints, searchable by time."""

    def __init__(self, stints):
        self.stints = stints
        self.begins = [stint.begin for stint in stints]
        self.reach = max((max(stint.begin_uncertainty,
                              stint.end - stint.begin + stint.end_uncertainty)
                          for stint in stints), default=0)

    def near(self, begin, end):
        """At least those that may touch this stretch, given their uncertainty."""
        return self.stints[bisect.bisect_left(self.begins, begin - self.reach):
                           bisect.bisect_right(self.begins, end + self.reach)]

    def touching(self, begin, end):
        return [stint for stint in self.near(begin, end)
                if stint.begin - stint.begin_uncertainty <= end
                and stint.end + stint.end_uncertainty >= begin]

    def overlap(self, stretch):
        first = max(bisect.bisect_right(self.begins, stretch.begin) - 1, 0)
        return sum(max(0, min(stint.end, stretch.end) - max(stint.begin, stretch.begin))
                   for stint in self.stints[first:bisect.bisect_left(self.begins, stretch.end)])


def seen_runs(runs, tracks):
    """The runs that can each be paired with a stint of their own."""
    used, seen = set(), []
    for run in sorted(runs, key=lambda run: -tracks[run.tid].overlap(run)):
        free = [stint for stint in tracks[run.tid].touching(run.begin, run.end)
                if id(stint) not in used]
        if free:
            best = min(free, key=lambda stint: abs(stint.begin + stint.end - run.begin - run.end))
            used.add(id(best))
            seen.append(run)
    return seen


def judge_edge(run, edge, tracks, blind_ns):
    """Whether the trace has this edge close by, and the least uncertainty that covers it."""
    time, reach = getattr(run, edge), blind_ns + CLOSE_NS
    near = [(abs(getattr(stint, edge) - time), getattr(stint, f"{edge}_uncertainty"))
            for stint in tracks[run.tid].near(time - reach, time + reach)]
    covering = [stated for error, stated in near if error <= stated + blind_ns]
    covering += [stint.end - stint.begin + max(stint.begin_uncertainty, stint.end_uncertainty)
                 for stint in tracks[UNKNOWN].touching(time - blind_ns, time + blind_ns)]
    return any(error <= CLOSE_NS for error, _ in near), min(covering, default=None)


def score(trace, log, blind_ns=BLIND_NS):
    """`log` is the path of the workload's log."""
    spans, names = read_log(Path(log).read_text())
    stints = read_stints(stint_csv("switches", trace))
    tracks = {tid: Track(stints[tid]) for tid in (*names, UNKNOWN)}
    runs = join_runs(spans)

    right, total, first, last = defaultdict(int), defaultdict(int), {}, {}
    for span in spans:
        right[names[span.tid]] += tracks[span.tid].overlap(span)
        total[names[span.tid]] += span.end - span.begin
        first.setdefault(span.tid, span.begin)
        last[span.tid] = span.end
    lives = [Stretch(tid, first[tid], last[tid]) for tid in names]
    total_ns, right_ns = sum(total.values()), sum(right.values())

    seen = seen_runs(runs, tracks)
    edges = [(run, edge, *judge_edge(run, edge, tracks,
                                     blind_ns * (3 if edge == "end" and run.preempted else 1)))
             for run in runs for edge in ("begin", "end")
             # The time that a thread takes to start and to exit is not in its log.
             if names[run.tid] != "brief" or first[run.tid] < getattr(run, edge) < last[run.tid]]
    stated = [covering for *_, covering in edges if covering is not None]

    def count_short(some):
        return sum(run.end - run.begin < SHORT_NS for run in some)

    return Score(
        time_right=right_ns / total_ns,
        time_right_by_name={name: right[name] / total[name] for name in total},
        time_excess=(sum(tracks[life.tid].overlap(life) for life in lives) - right_ns) / total_ns,
        runs=len(runs),
        runs_seen=len(seen) / len(runs),
        short_runs_seen=count_short(seen) / max(count_short(runs), 1),
        edges_close=sum(close for _, _, close, _ in edges) / len(edges),
        edges_honest=len(stated) / len(edges),
        median_uncertainty_ns=int(statistics.median(stated or [0])),
        spans=len(spans),
        stints=sum(stint.end >= life.begin and stint.begin <= life.end
                   for life in lives for stint in stints[life.tid]),
        taken=1 - total_ns / sum(run.end - run.begin for run in runs),
        misses=[(getattr(run, edge), names[run.tid], edge)
                for run, edge, _, covering in edges if covering is None])


if __name__ == "__main__":
    print(score(*sys.argv[1:3]))
