import csv
import re
import subprocess

import pytest

from heap_support import CALL_COUNTS, CALL_PATHS, CALLS, call_counts, call_paths
from support import make_trace, named, needs_root, program, refusal, stint, stint_csv, stint_json

INSTRUMENT = "-finstrument-functions"


def record(built, *options, events="calls"):
    stint("record", "-e", events, *options, "--", built)
    return stint_json("report")


@pytest.mark.parametrize("compiler, level", [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")])
def test_counts_and_paths_across_longjmp(compiler, level):
    report = record(program(CALLS, INSTRUMENT, level, compiler=compiler))
    assert call_counts(report) == CALL_COUNTS
    assert call_paths("trace.stint") == CALL_PATHS


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_exceptions(compiler):
    report = record(program("tests/programs/heap/throws.cc", INSTRUMENT, compiler=compiler))
    assert call_counts(report) == {"main": 1, "between": 5, "thrower": 5, "after_catch": 5}
    assert call_paths("trace.stint") == {"main", "main;between", "main;between;thrower",
                                         "main;after_catch"}


def calls_in(path):
    """The calls of each function, as callgrind_annotate reads them."""
    text = subprocess.run(["callgrind_annotate", "--tree=calling", "--threshold=100", "--auto=no",
                           path], capture_output=True, text=True, check=True).stdout
    counts = {}
    for name, count in re.findall(r">\s+\S*:(\w+)(?:'\d+)? \(([\d,]+)x\)", text):
        counts[name] = counts.get(name, 0) + int(count.replace(",", ""))
    return counts


def test_counts_agree_with_callgrind():
    built = program(CALLS, INSTRUMENT, "-O0")
    subprocess.run(["valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=theirs", built],
                   check=True)
    theirs = calls_in("theirs")
    assert call_counts(record(built)) == {name: theirs[name] for name in CALL_COUNTS}
    stint("export", "--format", "callgrind", "-o", "ours")
    ours = calls_in("ours")
    called = set(CALL_COUNTS) - {"main", "worker"}
    assert {name: ours[name] for name in called} == {name: theirs[name] for name in called}


@needs_root
@pytest.mark.parametrize("options", [[], ["--call-least", "50ms"]])
@pytest.mark.live
def test_time_off_the_cpu_is_taken_out(options):
    rows = record(program(CALLS, INSTRUMENT), *options, events="switches,calls")["calls"]
    assert named(rows, "nap")["total_ns"] < named(rows, "spin")["self_ns"] / 4
    assert named(rows, "spin")["self_ns"] > 90e6
    assert named(rows, "main")["total_ns"] >= named(rows, "spin")["total_ns"]


def test_limits():
    built = program(CALLS, INSTRUMENT)
    record(built, "--call-depth", "2")
    assert call_paths("trace.stint") == {path for path in CALL_PATHS if path.count(";") < 2}
    report = record(built, "--call-least", "90ms")
    assert {"main", "nap", "spin"} <= set(call_counts(report))
    assert sum(call_counts(report).values()) < 30  # others only if they were preempted
    assert named(report["calls"], "nap")["total_ns"] > 299e6
    assert "of at least 90.0 ms" in stint("report").stdout
    assert "need -e +calls" in refusal("record", "--call-depth", "2", "--", "true", status=2)


def test_a_program_with_neither_hooks_nor_symbols_is_told_so():
    record(program("tests/programs/heap/throws.cc", "-s"))
    assert "need a program's symbols" in stint("report").stdout


def test_exact_times():
    make_trace("trace.stint", """fact events=switches,calls
        0 0 7 BEGIN
        0 0 7 THREAD pid=7 :app
        0 0 0 SWITCH next_tid=7 prev_state=2
        100 -1 7 CALL_ENTER depth=0 function=main
        200 -1 7 CALL_ENTER depth=1 function=walk
        250 -1 7 CALL_ENTER depth=2 function=walk
        300 0 7 SWITCH next_tid=0 prev_state=3
        5300 0 0 SWITCH next_tid=7 prev_state=2
        5310 -1 7 CALL_EXIT depth=2
        5400 -1 7 CALL_EXIT depth=1
        5500 0 7 SWITCH next_tid=0 prev_state=2
        5800 0 0 SWITCH next_tid=7 prev_state=2
        5900 -1 7 CALL_ENTER depth=1 function=told_late age_ns=450
        6000 0 7 END""".replace("\n        ", "\n"))
    rows = stint_csv("report", "--by", "call")
    assert {row["name"]: [int(row[key]) for key in ("calls", "self_ns", "total_ns")]
            for row in rows} == {"main": [1, 150, 600], "walk": [2, 200, 200],
                                 "told_late": [1, 250, 250]}
    worst = ("worst_ns", "worst_begin_ns", "worst_running_ns", "worst_ready_ns")
    stint("export", "--format", "tables", "-o", "tables")
    exported = {row["function"]: row for row in csv.DictReader(open("tables/functions.csv"))}
    for name, times in {"walk": [5200, 200, 200, 0], "main": [5900, 100, 600, 300]}.items():
        for row in named(rows, name), exported[name]:
            assert [int(row[key]) for key in worst] == times
    assert call_counts(stint_json("report", "--called-by", "walk")) == {"walk": 2, "main": 0}


def test_an_exec_ends_the_open_calls():
    report = record(program("tests/programs/heap/launch.c", INSTRUMENT))
    assert named(report["calls"], "main")["total_ns"] <= report["duration_ns"] - 499e6
