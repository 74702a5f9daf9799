"""Checks a recording of tests/programs/states.c."""

from collections import Counter

from support import named, stint_csv, stint_json

SOURCE = "tests/programs/states.c"
ROUNDS = 20


def check(trace):
    report = stint_json("report", trace)
    switches = stint_csv("switches", trace)
    for name, letter in ("sleeping", "S"), ("blocked", "D"), ("stopped", "T"), ("preempted", "R"):
        tid = str(named(report["threads"], name)["tid"])
        *lived, last = [row["prev_state"] for row in switches if row["prev_tid"] == tid]
        # Any of them can also be preempted.
        waits = Counter(state for state in lived if state != "R")
        assert waits == ({} if letter == "R" else {letter: ROUNDS}), name
        assert len(lived) >= ROUNDS and last == "X", name
    assert {row["prev_state"] for row in switches if row["prev_tid"] == "0"} == {"R"}
    # The kernel's own workers are idle nearly all the time, and must not count as waiting to run.
    for thread in report["threads"]:
        if thread["name"].startswith(("kworker", "rcu_")):
            assert thread["ready_ns"] < report["duration_ns"] / 10, thread
