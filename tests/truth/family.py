#!/usr/bin/python3
"""Records a family of busy workloads with no options, and scores them by the emulator's truth.

    tests/truth/family.py ppc-bare path/to/zImage [--root FOLDER] [--options '--source poll']

prints a row of the tables in docs/polling.md for each board and workload. The scripts need --root,
a folder with a BusyBox system for the board. With --keep, a later run scores the same recordings
again without a guest, which is how to work on the solver.
"""

import argparse
import bisect
import dataclasses
import os
import pickle
import shlex
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:1] = [str(TESTS), str(TESTS / "boards"), str(TESTS / "systems")]
import cross  # noqa: E402
import guest  # noqa: E402
import systems  # noqa: E402
from support import stint_csv, stint_json  # noqa: E402
from truth import emulator, truth  # noqa: E402

SOURCE = "tests/truth/shapes.c"
NAMED_FROM_NS = 2_000_000
FIRST_NICE = 100


@dataclasses.dataclass(frozen=True)
class Workload:
    shape: str
    load: int  # per cent
    tasks: int
    script: str = ""


WORKLOADS = {
    "workers": Workload("workers", 58, 70),
    "workers-light": Workload("workers", 10, 20),
    "workers-heavy": Workload("workers", 85, 300),
    "forks": Workload("forks", 60, 150),
    "pipeline": Workload("pipeline", 70, 40),
    "pipeline-light": Workload("pipeline", 15, 300),
    "shell": Workload("script", 90, 40, "for i in 1 2 3 4 5 6 7 8 9 10; do "
                      "cat /proc/uptime | cut -d. -f1 >/dev/null; /bin/true; done"),
    "control": Workload("control", 50, 100),
    "server": Workload("server", 60, 200),
    "logs": Workload("script", 50, 100, "ls -lR /bin /proc/sys/kernel | sort | tee /tmp/list | "
                     "gzip >/tmp/list.gz; n=$(zcat /tmp/list.gz | grep -c r); "
                     "sed s/a/b/ /tmp/list | awk '{n += NF} END {print n}' >/tmp/n; md5sum /tmp/n"),
}


@dataclasses.dataclass
class Result:
    """Shares are from 0 to 1. The program's life is scored, from its exec() on."""
    source: str
    time_right: float  # of all running time but stint's own, what goes to the right thread
    cpu: dict  # by the name of each of stint's processes
    edges_close: float
    edges_honest: float  # the less of: true edges that are covered, drawn edges that are true
    impossible: int
    named: float  # of the commands that ran for 2 ms or more; 1 if there are none
    unknown: float
    bytes_per_second: int
    period_ns: int
    longest_poll_ns: int
    wrong_ns: Counter = dataclasses.field(repr=False)  # by the name of the thread that really ran
    dishonest: list = dataclasses.field(repr=False)

    @property
    def total_cpu(self):
        return sum(self.cpu.values())

    def __str__(self):
        return (f"{self.source} | {self.time_right:.2%} | {self.total_cpu:.1%} | "
                f"{self.cpu['stint-poller']:.1%} | {self.edges_close:.0%} | "
                f"{self.edges_honest:.1%} | {self.impossible} | {self.named:.0%} | "
                f"{self.unknown:.1%} | {self.bytes_per_second / 1000:.1f} | "
                f"{self.period_ns / 1e6:.1f} | {self.longest_poll_ns // 1000}")


def record(board, workload, folder, seed, milliseconds=2000, options=""):
    """Leaves the raw trace and the truth in `folder`."""
    program = ["shapes", workload.shape, seed, milliseconds, workload.load, workload.tasks]
    files = {"stint-agent": board.agent(), "shapes": cross.build(board.arch, SOURCE)}
    if workload.script:
        program += ["/bin/sh", "-c", workload.script]
    agent = ["stint-agent", "record", *shlex.split(options), "-o", "t.stint", "--", *program]
    run, tasks = emulator.run(board, ["shapes clock", agent, "shapes clock"], files, Path(folder))
    run.save("t.stint", folder)
    (Path(folder) / "truth").write_bytes(pickle.dumps((run[1].pid, tasks)))


def count_impossible(switches):
    """Switches to a thread, or to idleness, while a more urgent one is waiting for the CPU."""
    waiting, count = {}, 0
    for row in switches:
        if row["prev_state"] == "R" and int(row["prev_tid"]) > 0 and row["prev_prio"]:
            waiting[row["prev_tid"]] = min(int(row["prev_prio"]), FIRST_NICE)
        waiting.pop(row["next_tid"], None)
        if row["next_tid"] == "0" or row["next_prio"]:
            is_idle = row["next_tid"] == "0"
            rank = FIRST_NICE + 1 if is_idle else min(int(row["next_prio"]), FIRST_NICE)
            passed_over = [tid for tid, own in waiting.items() if own < rank]
            count += bool(passed_over)
            for tid in passed_over:
                del waiting[tid]
    return count


def true_runs(tasks, poller, begin, end):
    """Each thread's stints, joined where only the poller came between."""
    runs = []
    for stint_begin, stint_end, tid in sorted((*stint, task.tid) for task in tasks
                                              for stint in task.stints if task.tid != poller):
        if runs and runs[-1].tid == tid:
            runs[-1].end = stint_end
        else:
            runs.append(truth.Stretch(tid, stint_begin, stint_end))
    return [run for run in runs if run.tid and begin < run.begin and run.end < end]


def false_edges(switches, tasks, poller, begin, end):
    """How many edges the trace draws, away from polls, and those that are not where it says."""
    edges = {(task.tid, side): [stint[side] for stint in task.stints]
             for task in tasks for side in (0, 1)}
    count, false = 0, []
    for row in switches:
        time, tids = int(row["time_ns"]), (int(row["next_tid"]), int(row["prev_tid"]))
        reach = int(row["uncertainty_ns"]) + truth.BLIND_NS
        for side, tid in enumerate(tids) if begin < time < end and poller not in tids else ():
            times = edges.get((tid, side), [])
            count += tid > 0
            if tid > 0 and (bisect.bisect_left(times, time - reach) ==
                            bisect.bisect_right(times, time + reach)):
                false.append((time, tid, ("drawn begin", "drawn end")[side]))
    return count, false


def score(folder):
    trace = Path(folder) / "t.stint"
    agent, tasks = pickle.loads((Path(folder) / "truth").read_bytes())
    report, switches = stint_json("report", trace), stint_csv("switches", trace)
    names = {thread["tid"]: thread["name"] for thread in report["threads"]}
    children = [task for task in tasks if task.parent is tasks[agent]]
    program = next(task for task in children if task.exec_times)
    own = [tasks[agent], *(task for task in children if task is not program)]
    poller = max(own, key=lambda task: len(task.stints))
    begin, end = program.exec_times[0], program.stints[-1][0]

    def within(stints):
        return [truth.Stretch(0, max(first, begin), min(last, end))
                for first, last in stints if last > begin and first < end]

    def total(stretches):
        return sum(stretch.end - stretch.begin for stretch in stretches)

    drawn = truth.read_stints(switches)
    tracks = defaultdict(lambda: truth.Track([]), {tid: truth.Track(drawn[tid]) for tid in drawn})
    running_ns, wrong_ns = 0, Counter()
    for task in (task for task in tasks[1:] if task not in own):
        stints = within(task.stints)
        running_ns += total(stints)
        right_ns = sum(map(tracks[task.tid].overlap, stints))
        wrong_ns[names.get(task.tid, "?")] += total(stints) - right_ns

    judged = [(getattr(run, edge), run.tid, edge,
               *truth.judge_edge(run, edge, tracks, truth.BLIND_NS))
              for run in true_runs(tasks, poller.tid, begin, end) for edge in ("begin", "end")]
    uncovered = [edge[:3] for edge in judged if edge[4] is None]
    drawn_count, false = false_edges(switches, tasks, poller.tid, begin, end)
    commands = [names.get(task.tid) not in (None, "", "sh", "script") for task in tasks
                if task.exec_times and begin < task.exec_times[0] < end and
                names.get(task.parent.tid) != "shapes" and
                total(within(task.stints)) >= NAMED_FROM_NS]
    polls = within(poller.stints)
    return Result(
        source=report["source"],
        time_right=1 - sum(wrong_ns.values()) / running_ns,
        cpu={names.get(task.tid, "?"): total(within(task.stints)) / (end - begin) for task in own},
        edges_close=sum(edge[3] for edge in judged) / len(judged),
        edges_honest=1 - max(len(uncovered) / len(judged), len(false) / drawn_count),
        impossible=count_impossible(switches),
        named=sum(commands) / len(commands) if commands else 1,
        unknown=tracks[truth.UNKNOWN].overlap(truth.Stretch(0, begin, end)) / (end - begin),
        bytes_per_second=trace.stat().st_size * 10**9 // report["duration_ns"],
        period_ns=(end - begin) // len(polls),
        longest_poll_ns=max(poll.end - poll.begin for poll in polls),
        wrong_ns=wrong_ns, dishonest=sorted(uncovered + false))


def main():
    parser = argparse.ArgumentParser(description="Score a family of workloads in guests.")
    parser.add_argument("boards", nargs="+", help="names of boards, or kernel images")
    parser.add_argument("--workloads", help="names, with commas between; by default all")
    parser.add_argument("--seed", type=int, default=31)
    parser.add_argument("--milliseconds", type=int, default=2000)
    parser.add_argument("--options", default="", help="options for the agent")
    parser.add_argument("--root", type=Path, help="a BusyBox system, for the scripts")
    parser.add_argument("--keep", type=Path, help="a folder for recordings, which are used again")
    parser.add_argument("--verbose", action="store_true", help="say where time and CPU went")
    args = parser.parse_args()
    chosen = args.workloads.split(",") if args.workloads else [
        name for name, workload in WORKLOADS.items() if args.root or not workload.script]
    with tempfile.TemporaryDirectory() as scratch:
        for name, workload in ((name, workload) for name in args.boards for workload in chosen):
            label = name if name in guest.BOARDS else Path(name).parent.name
            folder = (args.keep or Path(scratch)) / f"{label}-{workload}-{args.seed}"
            if not (folder / "truth").exists():
                os.makedirs(folder, exist_ok=True)
                board = guest.BOARDS.get(name) or guest.from_image(name)
                if args.root:
                    board = systems.Given(**vars(board), folder=args.root.resolve())
                record(board, WORKLOADS[workload], folder, args.seed, args.milliseconds,
                       args.options)
            result = score(folder)
            print(f"| {label} | {workload} | {result} |", flush=True)
            if args.verbose:
                print("   ", {name: f"{share:.1%}" for name, share in result.cpu.items()},
                      [(name, ns // 1000) for name, ns in result.wrong_ns.most_common(4)])


if __name__ == "__main__":
    main()
