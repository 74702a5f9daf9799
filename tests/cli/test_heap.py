import re
import shutil
import subprocess
from pathlib import Path

import pytest

from heap_support import PLANTED, check_double_free, check_planted, functions_in, sum_of
from support import make_trace, program, refusal, stint, stint_csv, stint_json

OPERATORS = "tests/programs/heap/operators.cc"
QUERY = ("create table t(a, b); with recursive c(x) as (select 1 union all select x + 1 from c "
         "where x < 2000) insert into t select x, hex(zeroblob(x % 50)) from c; "
         "create index i on t(b); select count(*) from t;")


def record(*command, status=0):
    stint("record", "-e", "heap", "--", *command, status=status)
    return stint_json("heap")


def valgrind(tool, *command):
    options = ["--peak-inaccuracy=0", "--heap-admin=0", "--massif-out-file=massif.out"]
    return subprocess.run(["valgrind", f"--tool={tool}", "--run-libc-freeres=no",
                           "--run-cxx-freeres=no", *(options if tool == "massif" else []),
                           *command], capture_output=True, text=True, check=True).stderr


def numbers_after(label, text):
    return [int(number.replace(",", ""))
            for number in re.findall(r"\d[\d,]*", re.search(f"{label}(.*)", text)[1])]


def test_planted_figures():
    heap = record(program(PLANTED))
    check_planted(heap)
    assert sum_of(heap, "churn", "short_lived") > 900
    assert max(part["bytes"] for part in heap["timeline"]) == heap["peak_bytes"]
    text = stint("heap").stdout
    assert re.search(r"Held at the peak:\n.*\n +\d.* hold_peak \(planted.c:\d+\) < main", text)
    assert re.search(r"Never freed:\n.*\n +1.00 kB +10 +leak_small", text)
    assert stint_csv("heap")[0]["function"] == "leak_small"
    assert {site["function"] for site in stint_json("heap", "--called-by", "churn")["sites"]} == {
        "churn"}
    stint("heap", "--check")
    folded = stint("export", "--format", "folded", "--profile", "heap-unfreed", "-o", "-").stdout
    assert re.search(r"main;leak_small 1000$", folded, re.M)


def test_nothing_is_lost_when_the_program_is_killed():
    check_planted(record(program(PLANTED), "killed", status=128 + 9))


@pytest.mark.parametrize("name", ["planted", "operators", "sqlite3"])
def test_agrees_with_valgrind(name):
    command = {"planted": lambda: [program(PLANTED), "plain"],
               "operators": lambda: [program(OPERATORS, "-w"), "wrongly"],
               "sqlite3": lambda: ["sqlite3", ":memory:", QUERY]}[name]()
    heap = record(*command)
    checked = valgrind("memcheck", *command)
    assert [heap["allocations"], heap["frees"], heap["allocated_bytes"]] == numbers_after(
        "total heap usage:", checked)
    assert [heap["unfreed_bytes"], heap["unfreed_blocks"]] == numbers_after("in use at exit:",
                                                                            checked)
    assert len(heap["findings"]) == checked.count("Mismatched free()")
    valgrind("massif", *command)
    sizes = re.findall(r"mem_heap_B=(\d+)", Path("massif.out").read_text())
    assert heap["peak_bytes"] == max(map(int, sizes))


def test_double_free_is_recorded_before_the_abort():
    check_double_free(record(program(PLANTED), "double", status=128 + 6))
    text = stint("heap", "--check", status=1).stdout
    assert re.search(r"Double free: planted .* 48 B from malloc.*\n +in\n +free_twice", text)


def test_free_of_what_was_never_allocated():
    [finding] = record(program(PLANTED), "invalid", status=None)["findings"]
    assert (finding["kind"], functions_in(finding["stack"])[0]) == ("invalid-free", "free_middle")


def test_operators():
    heap = record(program(OPERATORS, "-w"))  # which also checks that bad_alloc is thrown
    assert heap["findings"] == []
    assert sum_of(heap, "pair_rightly", "allocations") == 6
    assert sum_of(heap, "pair_rightly", "allocated_bytes") == 1 + 10 + 1 + 128 + 256 + 400
    heap = record(program(OPERATORS, "-w"), "wrongly")
    assert [(f["kind"], f["allocated_by"], f["freed_by"]) for f in heap["findings"]] == [
        ("mismatched-free", "new[]", "delete"), ("mismatched-free", "new", "free"),
        ("mismatched-free", "malloc", "delete[]")]
    assert sum_of(heap, "pair_wrongly", "unfreed_bytes") == 77


@pytest.mark.parametrize("events", ["heap", "waits"])
def test_operators_that_come_and_go_with_a_plugin(events):
    plugin = program(OPERATORS, "-w", "-shared", "-fPIC", "-static-libstdc++", "-fno-gnu-unique")
    larger = program(OPERATORS, "-w", "-shared", "-fPIC", "-O0")
    stint("record", "-e", events, "--", program("tests/programs/heap/plugin_host.c"),
          shutil.copy(plugin, "./one.so"), shutil.copy(larger, "./two.so"))
    if events == "heap":
        heap = stint_json("heap")
        assert heap["findings"] == [] and sum_of(heap, "pair_rightly", "allocations") == 12


def test_own_allocators_get_a_notice():
    heap = record(program("tests/programs/heap/own_malloc.c", "-fno-builtin"))
    assert (heap["unfreed_bytes"], heap["findings"]) == (0, [])
    assert "its own malloc()" in stint("heap").stderr
    heap = record(program(OPERATORS, "-w", "-DOWN_NEW"))
    assert heap["findings"] == [] and sum_of(heap, "pair_rightly", "unfreed_bytes") == 0
    assert "its own operator new" in heap["notices"][0]


def test_blocks_that_pass_between_threads():
    heap = record(program(PLANTED), "threads")
    assert heap["findings"] == []
    assert sum_of(heap, "trade", "allocations") == 80000
    assert sum_of(heap, "trade", "unfreed_bytes") == 0


def test_forks_while_threads_allocate():
    heap = record(program(PLANTED), "forks")
    assert heap["findings"] == [] and heap["notices"] == []
    assert sum_of(heap, "fork_children", "allocations") == 200
    assert sum_of(heap, "fork_children", "unfreed_bytes") == 50 * 7  # an exec takes the others


def made_up(*lines, begins=True):
    make_trace("trace.stint", ["fact events=heap", "0 -1 7 BEGIN", "0 -1 7 THREAD pid=7 :app",
                               "0 -1 8 THREAD pid=7 :other", *["1 -1 7 HEAP_BEGIN"] * begins,
                               *lines, "8000000000 -1 7 END"])
    return stint_json("heap")


def test_only_a_site_that_keeps_growing_is_called_so():
    lines = []
    for tick in range(1, 80):
        time, address = tick * 10**8, tick * 4096
        lines.append(f"{time} -1 7 ALLOC address={address} size=100 stack=main;leaky")
        if tick < 40:
            lines.append(f"{time} -1 7 ALLOC address={address + 1024} size=900 stack=main;cache")
        lines += [f"{time} -1 7 ALLOC address=16 size={tick * 1000} stack=main;buffer",
                  f"{time + 5000} -1 7 FREE address=16 stack=main"]
    heap = made_up(*lines)
    growing = {site["function"]: site["growth_bytes_per_s"] for site in heap["sites"]}
    assert growing == {"leaky": pytest.approx(1000, rel=0.02), "cache": 0, "buffer": 0}
    assert re.search(r"Still growing:\n.*\n.*leaky", stint("heap").stdout)
    assert stint_json("heap", "--from", "4.05s")["unfreed_bytes"] == 39 * 100


def test_lost_events_give_a_notice_and_no_false_leak():
    heap = made_up("100 -1 7 ALLOC address=16 size=500 stack=main;freed_in_the_gap",
                   "900000 -1 7 FREE address=4096 stack=main",
                   "1000000 -1 7 LOSS classes=64 count=2 gap_ns=500000",
                   "2000000 -1 7 ALLOC address=32 size=9 stack=main;leaky")
    assert (heap["unfreed_bytes"], heap["findings"]) == (9, [])
    assert "heap events were lost" in stint("heap").stderr


def test_a_trace_that_begins_late_finds_no_false_free():
    heap = made_up("100 -1 7 FREE address=4096 stack=main", begins=False)
    assert heap["findings"] == [] and "begins after the program" in heap["notices"][0]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_a_coarse_clock_may_mix_the_order_of_threads(order):
    one_tick = ["7 FREE address=16 stack=main", "8 ALLOC address=16 size=2 stack=main;second",
                "9 FREE address=16 stack=main"]
    heap = made_up("2 -1 9 THREAD pid=7 :third",
                   "100 -1 7 ALLOC address=16 size=1 stack=main;first",
                   *(f"10000000 -1 {one_tick[index]}" for index in order))
    assert (heap["allocations"], heap["unfreed_bytes"], heap["findings"]) == (2, 0, [])


def test_a_trace_without_the_heap_says_how_to_record_it():
    make_trace("trace.stint", ["fact events=switches", "0 0 7 BEGIN", "9 0 7 END"])
    assert "-e +heap" in refusal("heap")
