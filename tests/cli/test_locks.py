"""`stint locks`: counts, holders and findings, on planted programs and on real ones."""

import contextlib
import os
import random
import re
import signal
import subprocess

import pytest

import libcs
from planted_locks import CASES, COUNTED, FAULTS, check_counted, check_deadlock, function, story
from support import (AWKWARD_NAMES, ROOT, STINT, events, make_trace, named, program, refusal, stint,
                     stint_csv, stint_json)


def record(*command, level="waits", **options):
    stint("record", "-e", level, "--", *command, **options)
    return stint_json("locks")


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12", "musl", "i386", "i386-time64"])
@pytest.mark.parametrize("level", ["waits", "locks"])
def test_counts_and_holders_are_exact(libc, level):
    record(libcs.build(libc, COUNTED), *CASES, level=level)
    lock = named(check_counted("trace.stint"), "config_lock")
    if level == "locks":
        assert lock["hold_ns"] > lock["wait_ns"] / 2
        assert function(lock["take_sites"][0]["site"]) == "flush_log"
    else:
        assert lock["hold_ns"] is None


def test_the_default_recording_has_waits_on_the_clock_of_the_switches():
    stint("record", "--", program(COUNTED), "mutexes")
    recorded = events("trace.stint", "SWITCH", "WAIT_BEGIN", "WAIT_END")
    waiters = {event["tid"] for event in recorded if event.get("holder_site")}
    assert len(waiters) == 5
    for tid in waiters:
        story_of_thread = "".join(
            {"WAIT_BEGIN": "(", "WAIT_END": ")"}.get(event["kind"], "s") for event in recorded
            if event["tid"] == tid and event.get("prev_state", 3) == 3)  # 3 is sleeping
        assert re.search(r"\(s+\)", story_of_thread), story_of_thread


def test_text_names_both_sides():
    record(program(COUNTED), "mutexes", "condition")
    text = stint("locks").stdout
    assert re.search(r"^config_lock +mutex +6 +3 ", text, re.M)
    assert re.search(r"3 waits, .*, in load_settings \(counted.c:\d+\) < prepare", text)
    assert re.search(r"encoder \[\d+\] behind counted \[\d+\], which took it in flush_log", text)
    assert re.search(r"consumer \[\d+\] woken by counted \[\d+\] in produce", text)
    assert named(stint_csv("locks"), "config_lock")["acquisitions"] == "6"
    assert named(stint_json("locks", "--thread", "encoder")["locks"],
                 "config_lock")["acquisitions"] == 3


@pytest.mark.parametrize("libc", ["glibc", "i386"])  # the second is not position-independent
def test_annotations(libc):
    counted = libcs.build(libc, COUNTED)
    subprocess.run([counted, "annotated"], check=True)
    record(counted, "annotated")
    assert [(event["kind"], event["data"], event.get("depth", event.get("value")),
             event.get("deadline_ns"))
            for event in events("trace.stint", "SPAN_BEGIN", "SPAN_END", "MARK", "COUNTER")] == [
        ("SPAN_BEGIN", "frame", 0, 40_000_000), ("SPAN_BEGIN", "scale", 1, 0),
        ("COUNTER", "queue", -7, None), ("SPAN_END", "", 1, None),
        ("MARK", "dropped", None, None), ("SPAN_END", "", 0, None)]


@pytest.mark.parametrize("flags", [["-std=c89"], ["-xc++", "-std=c++98"], ["-DSTINT_DISABLE"],
                                   ["-DSTINT_PROBE", "-ffreestanding"]], ids=" ".join)
def test_the_header_compiles_cleanly(flags):
    subprocess.run(["gcc", "-xc", *flags, "-pedantic", "-Wall", "-Wextra", "-Werror",
                    f"-I{ROOT}/include", "-c", "-", "-o", "use.o"], check=True,
                   input=b'#include "stint.h"\nvoid use(void) { stint_mark("x"); }\n')


@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_c11(libc):
    result = record(libcs.build(libc, "tests/programs/locks/c11.c"))
    lock = named(result["locks"], "c11_lock")
    assert (lock["acquisitions"], lock["waits"], lock["timeouts"]) == (4, 2, 1)
    assert function(named(result["locks"], "c11_ready")["wait_sites"][0]["other_site"]) == "main"
    assert result["findings"] == []


def test_cplusplus_is_named_by_the_programs_own_code():
    result = record(program("tests/programs/locks/standard.cc"))
    [site] = named(result["locks"], "bank::ledger_lock")["wait_sites"]
    assert "post_entry" in site["site"] and function(site["other_site"]) == "main"
    assert named(result["locks"], "bank::opened")["timeouts"] == 1
    assert named(result["locks"], "bank::rates_lock")["type"] == "rwlock"
    assert result["findings"] == []


FINDINGS = {
    "inversion": ("lock-order", [("backwards", "first", "backwards", None, "backwards"),
                                 ("forwards", "second", "forwards", None, "forwards")]),
    "gated-but-once": ("lock-order", [("careless", "first", "backwards", None, "backwards"),
                                      ("forwards", "second", "forwards", None, "forwards")]),
    "philosophers": ("lock-order", [
        ("philosopher", f"forks{place}", "dine", None, "dine")
        for place in ("", "+0x28", "+0x50", "+0x78", "+0xa0")]),
    "writers": ("lock-order", [("faults", name, "nest_tables", None, "nest_tables")
                               for name in ("left_table", "right_table")]),
    "non-owner": ("unlock-by-non-owner",
                  [("thief", "first", "unlock_anothers", "owner", "hand_over")]),
    "not-locked": ("unlock-by-non-owner", [("faults", "first", "unlock_anothers", None, None)]),
    "destroy-held": ("destroy-held", [("faults", "first", "destroy_held", "faults",
                                       "destroy_held")]),
    "exit-holding": ("exit-holding", [("forgetful", "first", None, "forgetful",
                                       "forget_to_unlock")]),
    "two-mutexes": ("condition-two-mutexes", [(name, "ready", "await_ready", None, None)
                                              for name in ("one", "other")]),
}
CORRECT = ["consistent", "remade", "reallocated", "two-mutexes-in-turn", "held-across-fork",
           "unlocked-by-destructor", "cancelled"]
# Orders that cannot deadlock, which helgrind reports all the same.
HARMLESS = ["gated", "tried", "readers"]


@pytest.mark.parametrize("level", ["waits", "locks"])
@pytest.mark.parametrize("case", FINDINGS)
def test_finding(case, level):
    [finding] = record(program(FAULTS), case, level=level)["findings"]
    assert (finding["kind"], story(finding)) == FINDINGS[case]
    text = stint("locks", "--check", status=1).stdout
    assert all(part in text for step in story(finding) for part in step if part)


@pytest.mark.parametrize("libc, level", [("glibc", "waits"), ("glibc", "locks"), ("musl", "waits"),
                                         ("glibc-2.12", "waits"), ("i386", "waits")])
def test_no_finding_in_correct_programs(libc, level):
    cases = CORRECT + HARMLESS
    if libc == "glibc-2.12":  # its pthread_cancel() needs a libgcc_s of its own age
        cases.remove("cancelled")
    script = f'for case in {" ".join(cases)}; do "$0" $case || exit; done'
    faults = libcs.build(libc, FAULTS)
    if libc == "i386":  # a shell here is a 64-bit program
        for case in "reallocated", "cancelled":
            assert record(faults, case)["findings"] == []
        return
    result = record("sh", "-c", script, faults, level=level)
    assert result["findings"] == [] and named(result["locks"], "gate")["acquisitions"] == 2
    stint("locks", "--check")


HELGRIND_SAYS = {"lock order": "lock-order", "unlocked lock": "unlock-by-non-owner",
                 "unlocked an invalid lock": "unlock-by-non-owner",
                 "unlocked a not-locked": "unlock-by-non-owner",
                 "destroy of a locked mutex": "destroy-held", "still holds": "exit-holding",
                 "associated with a different mutex": "condition-two-mutexes"}


@pytest.mark.parametrize("case", [*FINDINGS, "consistent", "remade", "two-mutexes-in-turn"])
def test_helgrind_agrees(case):
    said = subprocess.run(["valgrind", "--tool=helgrind", "--history-level=none",
                           "--read-inline-info=no", program(FAULTS), case],
                          capture_output=True, text=True, check=True).stderr
    verdicts = {kind for words, kind in HELGRIND_SAYS.items() if words in said}
    if case in ("destroy-held", "non-owner"):  # helgrind goes on taking the lock for held
        verdicts -= {"exit-holding"}
    assert verdicts == ({FINDINGS[case][0]} if case in FINDINGS else set()), said


def interrupt_when_stuck(case, whole_group):
    with subprocess.Popen([STINT, "record", "--", program(FAULTS), case], stdout=subprocess.PIPE,
                          env={**os.environ, "STAY": "1"}, start_new_session=True) as recorder:
        try:
            assert recorder.stdout.readline() == b"stuck\n"
            (os.killpg if whole_group else os.kill)(recorder.pid, signal.SIGINT)
            recorder.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(recorder.pid, signal.SIGKILL)


@pytest.mark.parametrize("whole_group", [True, False], ids=["ctrl-c", "program-runs-on"])
def test_a_live_deadlock(whole_group):
    interrupt_when_stuck("deadlock", whole_group)
    check_deadlock("trace.stint")
    text = stint("locks").stdout
    assert re.search(r"teller \[\d+\] waits for mutex second, held by auditor", text)


def test_deadlocks_through_a_join_and_with_oneself():
    findings = record(program(FAULTS), "other-deadlocks")["findings"]
    assert {finding["kind"] for finding in findings} == {"deadlock"}
    assert sorted([(step[0], step[3]) for step in story(finding)] for finding in findings) == [
        [("absent-minded", "absent-minded")], [("boss", "worker"), ("worker", "boss")]]


def test_waiting_for_a_slow_thread_is_no_deadlock():
    result = record(program(FAULTS), "stuck-behind-main")
    assert result["findings"] == [] and named(result["locks"], "second")["waits"] == 1


PYTHON = """
import concurrent.futures, hashlib, subprocess
def work(n):
    return hashlib.sha256(b"%d" % sum(range(n)) * 1000).hexdigest()
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(*pool.map(work, range(0, 200000, 5000)))
print(subprocess.check_output(["echo", "child"]))
"""


@pytest.mark.parametrize("level", ["waits", "locks"])
@pytest.mark.parametrize("command", [
    ["pigz", "-n", "-p4", "-b32", "-c", "input"],
    ["xz", "-0", "-T4", "--block-size=65536", "-c", "input"],
    ["/usr/bin/python3", "-c", PYTHON],
], ids=lambda command: os.path.basename(command[0]))
def test_real_programs_are_unchanged_and_blameless(command, level):
    with open("input", "w") as file:
        file.write(" ".join(map(str, random.Random(1).choices(range(1000), k=200_000))))
    plain = subprocess.run(command, capture_output=True, check=True)
    traced = stint("record", "-e", level, "--", *command, text=False)
    assert traced.stdout == plain.stdout and traced.stderr.count(b"\n") == 1
    result = stint_json("locks")
    assert result["findings"] == [] and result["lost"] == 0
    assert sum(lock["acquisitions"] for lock in result["locks"]) > 50


@pytest.mark.parametrize("level", ["waits", "locks"])
def test_sysbench_takes_its_mutexes_as_often_as_it_was_told(level):
    result = record("sysbench", "mutex", "--threads=4", "--mutex-num=8", "--mutex-locks=5000",
                    "--mutex-loops=10", "run", level=level)
    [lock] = [lock for lock in result["locks"] if lock["acquisitions"] >= 20000]
    assert (lock["instances"], lock["acquisitions"]) == (8, 20000)
    assert result["findings"] == []


MADE_UP = """fact events=waits,locks
0 -1 1 THREAD pid=1 :one
0 -1 2 THREAD pid=1 :two
0 -1 1 LOCK_NAME lock=16 :a
0 -1 1 LOCK_NAME lock=32 :b
1000 -1 1 LOCK_ACQUIRE lock=16 site=main;fill
2000 -1 2 LOCK_ACQUIRE lock=32 site=main;drain
3000 -1 2 WAIT_BEGIN lock=16 stack=main;drain holder_tid=1
"""


def test_times_are_cut_to_the_range():
    make_trace("trace.stint", MADE_UP + """7000 -1 1 LOCK_RELEASE lock=16
8000 -1 2 WAIT_END lock=16 waker_tid=1
9000 -1 -1 END""")
    part = ["--from", "4us", "--to", "6us"]
    for options, wait_ns, hold_ns in ([], 5000, 6000), (part, 2000, 2000):
        lock = named(stint_json("locks", *options)["locks"], "a")
        assert (lock["wait_ns"], lock["hold_ns"]) == (wait_ns, hold_ns)


@pytest.mark.parametrize("between, kinds", [
    ("", ["deadlock"]), ("3500 -1 -1 LOSS classes=48 count=3 gap_ns=100\n", [])])
def test_a_gap_gives_no_false_deadlock(between, kinds):
    make_trace("trace.stint", MADE_UP + between + "4000 -1 1 WAIT_BEGIN lock=32 holder_tid=2")
    assert [finding["kind"] for finding in stint_json("locks")["findings"]] == kinds


def test_names_stay_text():
    lines = ["fact events=waits"]
    for index, name in enumerate(AWKWARD_NAMES, 1):
        text = "".join(f"\\{byte:03o}" for byte in name)
        lines += [f"{index} -1 {index} THREAD pid={index} :{text}",
                  f"{index} -1 {index} LOCK_NAME lock=8 :{text}",
                  f"{index} -1 {index} LOCK_NOTE lock=8 note=1 stack=f{index}",
                  f"{index} -1 {index} WAIT_BEGIN lock=8"]
    make_trace("trace.stint", lines)
    text = stint("locks", "-n0").stdout
    assert "\x1b" not in text and "new\nline" not in text and text.count("unlocked mutex") == 7
    rows = stint_csv("locks")
    assert len(rows) == len(stint_json("locks")["locks"]) == 7
    assert not any(row["name"].startswith("=") for row in rows)


def test_a_trace_without_waits_says_how_to_record_them():
    make_trace("trace.stint", ["fact events=switches", "1 -1 -1 END"])
    assert "-e" in refusal("locks")
