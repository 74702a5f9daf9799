#!/usr/bin/python3
"""Scores polling by the log that workload.c keeps of itself. Unlike family.py, this works with
several CPUs and with coarse accounting.

    tests/truth/survey.py ppc-bare path/to/zImage --source mem --seed 11 --keep FOLDER

prints a row of the table in docs/polling.md for each board. --keep saves the raw trace and the log,
which is how the recordings in tests/truth/recordings are made.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:1] = [str(TESTS), str(TESTS / "boards")]
import guest  # noqa: E402
from support import named, stint_json  # noqa: E402
from truth import truth  # noqa: E402


@dataclasses.dataclass
class Survey:
    score: truth.Score
    report: dict
    cpu: float  # the agent's share, without its start
    start_us: int  # the CPU time that its start and end take
    period_ns: int
    outcome: guest.Outcome  # the agent's

    def __str__(self):
        score, report = self.score, self.report
        return (f"{score.time_right:.1%} | {score.runs_seen:.1%} | {score.edges_close:.0%} | "
                f"{score.edges_honest:.1%} | {score.median_uncertainty_ns / 1e6:.2f} ms | "
                f"{report['placed_switches']} of {report['kernel_switches']} | "
                f"{self.period_ns / 1e6:.1f} ms | {self.cpu:.1%}")


def survey(board, folder, source="poll", seed=11, milliseconds=3000, load="", options="", user=""):
    """`load` and `options` are further arguments of the workload and of the agent."""
    record = f"{user} stint-agent record -e -stacks,-waits --source {source} {options}"
    # The agent takes some short sleeps as it starts, and tick timers make each 10 or 20 ms long.
    settling_ms = 700 if board.low_resolution else 300
    run = board.run([f"workload {seed} {milliseconds} log --ready ready --settle {settling_ms} "
                     f"{load} &", "await ready",
                     f"{record} -p $0 -d {milliseconds + settling_ms + 30}ms -o t.stint", "wait $0",
                     # The same processes again, to measure the agent's start alone.
                     "workload 0 0 log2 --ready ready2 &", "await ready2",
                     f"{record} -p $4 -d 1ms -o t2.stint"],
                    files=[board.agent(), board.build(truth.SOURCE)], timeout=800)
    trace, log = run.save("t.stint", folder), run.save("log", folder)
    report = stint_json("report", trace)
    poller = named(report["threads"], "stint-poller")
    # Coarse accounting only samples; there the poller's stints are timed by the monotonic clock.
    used_ns = poller["run_ns"] if board.kind == "coarse" else (run[2].cpu_us - run[6].cpu_us) * 1000
    score = truth.score(trace, log)
    return Survey(score, report, used_ns / report["duration_ns"], run[6].cpu_us,
                  report["duration_ns"] // poller["switches"], run[2])


def main():
    parser = argparse.ArgumentParser(description="Score polling in guests.")
    parser.add_argument("boards", nargs="+", help="names of boards, or kernel images")
    parser.add_argument("--source", default="poll", choices=["auto", "poll", "mem"])
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--milliseconds", type=int, default=3000)
    parser.add_argument("--low-resolution", action="store_true", help="boot with tick timers only")
    parser.add_argument("--brief", action="store_true", help="add short-lived threads")
    parser.add_argument("--nobody", action="store_true", help="record without root")
    parser.add_argument("--options", default="", help="more options for the agent")
    parser.add_argument("--keep", type=Path, help="a folder for BOARD-SOURCE.stint and .log")
    args = parser.parse_args()
    for name in args.boards:
        board = guest.BOARDS.get(name) or guest.from_image(name)
        if args.low_resolution:
            board = dataclasses.replace(board, boot_args=guest.LOW_RESOLUTION)
        with tempfile.TemporaryDirectory() as folder:
            result = survey(board, folder, args.source, args.seed, args.milliseconds,
                            "--brief" * args.brief, args.options, "nobody" * args.nobody)
            print(f"| {board} | {args.source} | {result} |", flush=True)
            stem = f"{board.name.removesuffix('-image')}-{args.source}"
            for made, suffix in (("t.stint", "stint"), ("log", "log")) if args.keep else ():
                shutil.copyfile(Path(folder) / made, args.keep / f"{stem}.{suffix}")


if __name__ == "__main__":
    main()
