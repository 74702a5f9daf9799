"""Reading made-up traces, whose right answers are known, and bad files."""

import contextlib
import os
import pty
import random
import re
from pathlib import Path
import subprocess
import time

import pytest
from support import STINT, events, make_trace, named, refusal, stint, stint_csv, stint_json, tool

FACTS = ["fact events=switches,wakeups", "fact exact=1", "fact cpus=1", "fact source=bpf"]
READY, SLEEPING, DEAD = 2, 3, 6
SMALL = FACTS + [
    "1000 -1 -1 BEGIN",
    "1000 -1 7 THREAD pid=7 policy=1 prio=49 :encoder",
    "1000 -1 8 THREAD pid=7 policy=0 prio=125 :logger",
    f"2000 0 0 SWITCH next_tid=8 prev_state={READY} prev_prio=120 next_prio=125",
    "2500 0 8 WAKEUP woken_tid=7 prio=49",
    f"3000 0 8 SWITCH next_tid=7 prev_state={READY} prev_prio=125 next_prio=49 uncertainty_ns=40",
    f"7000 0 7 SWITCH next_tid=8 prev_state={SLEEPING} prev_prio=49 next_prio=125",
    "9000 -1 -1 END",
]


def figures(*arguments):
    return {row["name"]: (row["run_ns"], row["switches"], row["ready_ns"])
            for row in stint_json("report", *arguments)["threads"]}


@pytest.fixture(scope="module")
def long_trace(tmp_path_factory):
    """Long enough for several chunks and snapshots. Returns it with its stints."""
    rng = random.Random(5)
    lines, stints, running, now = FACTS + ["0 -1 -1 BEGIN"], [], 0, 0
    lines += [f"0 -1 {tid} THREAD pid={tid} prio=120 :t{tid}" for tid in range(1, 9)]
    for _ in range(300_000):
        length, coming = rng.randrange(1, 2000), (running + rng.randrange(1, 9)) % 9
        stints.append((running, now, now + length))
        now += length
        lines.append(f"{now} 0 {running} SWITCH next_tid={coming} prev_state={READY}")
        running = coming
    return make_trace(tmp_path_factory.mktemp("long") / "long.stint", lines), stints


def test_report_and_switches():
    make_trace("trace.stint", SMALL)
    assert figures() == {"encoder": (4000, 1, 500), "logger": (3000, 1, 4000), "idle": (1000, 1, 0)}
    report = stint_json("report")
    assert [(row["name"], row["threads"], row["run_ns"], row["ready_worst_ns"])
            for row in report["processes"]] == [("encoder", 2, 7000, 4000)]
    assert stint("switches", "--format", "csv").stdout.splitlines() == [
        "time_ns,cpu,prev_tid,prev_name,prev_prio,prev_state,next_tid,next_name,next_prio,"
        "uncertainty_ns",
        "2000,0,0,idle,120,R,8,logger,125,0",
        "3000,0,8,logger,125,R,7,encoder,49,40",
        "7000,0,7,encoder,49,S,8,logger,125,0"]
    assert [{key: str(value) for key, value in row.items()}
            for row in stint_json("switches")["switches"]] == stint_csv("switches")
    assert "FIFO 50" in stint("report").stdout and "+-40 ns" in stint("switches").stdout
    assert named(stint_csv("report"), "logger")["priority"] == "nice 5"


def test_filters():
    make_trace("trace.stint", SMALL)
    assert figures("--thread", "enc*") == figures("--thread", 7) == {"encoder": (4000, 1, 500)}
    assert set(figures("--process", "encoder")) == {"encoder", "logger"}
    assert figures("--from", "4us", "--to", "7 µs") == {"encoder": (2000, 1, 0),
                                                        "logger": (1000, 0, 2000)}
    assert len(stint_csv("switches", "--thread", "encoder")) == 2
    assert "the nearest are encoder" in refusal("report", "--thread", "encodr")
    assert "lasts 8.00 us" in refusal("report", "--from", "1s")
    assert "-e +syscalls" in refusal("syscalls")


@pytest.mark.parametrize("begin, end", [(10, 5000), (150_000_000, 150_900_000),
                                        (270_000_001, 290_000_000)])
def test_a_range_that_starts_at_a_snapshot_is_right(long_trace, begin, end):
    path, stints = long_trace
    report = stint_json("report", path, "--from", f"{begin}ns", "--to", f"{end}ns")
    for row in report["threads"]:
        own = [(first, last) for tid, first, last in stints if tid == row["tid"]]
        assert row["run_ns"] == sum(max(0, min(last, end) - max(first, begin))
                                    for first, last in own)
        if row["tid"] > 0 and own[0][0] < begin:
            assert row["run_ns"] + row["ready_ns"] == end - begin
    assert sum(row["run_ns"] for row in report["threads"]) == end - begin


def test_a_reused_tid_makes_two_tracks():
    make_trace("trace.stint", SMALL[:-1] + [
        "7500 0 8 THREAD_EXIT",
        f"8000 0 8 SWITCH next_tid=0 prev_state={DEAD}",
        "8100 0 8 THREAD_START pid=8 parent_tid=7",
        "8100 0 8 THREAD pid=8 prio=120 :newcomer",
        f"8200 0 0 SWITCH next_tid=8 prev_state={READY}",
        "9000 -1 -1 END"])
    assert figures()["logger"][0] == 2000 and figures()["newcomer"][0] == 800


def test_a_gap_is_unknown_and_never_idle():
    make_trace("trace.stint", SMALL[:7] + [
        "500 0 0 THREAD_STATE state=1",
        "6000 0 -1 LOSS classes=1 count=12 gap_ns=4000",
        f"7000 0 7 SWITCH next_tid=0 prev_state={SLEEPING}",
        "9000 -1 -1 END"])
    report = stint_json("report")
    assert (report["lost"], report["exact"]) == (12, False)
    assert figures()["idle"][0] == 3000 and figures()["unknown"][0] == 5000


def test_a_missed_switch_makes_unknown_time_and_an_inexact_trace():
    make_trace("trace.stint", SMALL[:-2] + ["7000 0 0 SWITCH next_tid=8"] + SMALL[-1:])
    report = stint_json("report")
    assert (report["exact"], report["missed_switches"]) == (False, 1)
    assert figures()["unknown"][0] == 4000 and figures()["encoder"][0] == 0
    assert stint_json("report", "--from", "7us")["exact"]


def test_a_thread_that_tells_of_its_own_start_is_one_thread():
    """On a polled board the preload library can bring the news before the poller does."""
    make_trace("trace.stint", SMALL[:-1] + [
        f"7200 0 8 SWITCH next_tid=9 prev_state={READY}", "7300 -1 9 THREAD_START pid=7",
        "7300 -1 9 THREAD pid=7 :newborn", f"8000 0 9 SWITCH next_tid=8 prev_state={SLEEPING}",
        SMALL[-1]])
    report = stint_json("report")
    assert [row["run_ns"] for row in report["threads"] if row["tid"] == 9] == [800]
    assert report["missed_switches"] == 0


def test_a_thread_that_calls_exec_takes_over_the_main_threads_tid():
    make_trace("trace.stint", SMALL[:-2] + [
        "6000 0 7 THREAD_EXIT", f"7000 0 7 SWITCH next_tid=8 prev_state={DEAD}",
        f"8000 0 7 SWITCH next_tid=0 prev_state={SLEEPING}", "9000 -1 -1 END"])
    assert stint_json("report")["exact"] and figures()["logger"][0] == 2000


def test_a_raw_file_is_sorted_and_resolves_to_the_same_report():
    shuffled = SMALL[:7] + SMALL[-2:6:-1] + SMALL[-1:]
    subprocess.run([tool("events"), "raw", "raw.stint"], input="\n".join(shuffled), text=True,
                   check=True)
    stint("resolve", "raw.stint", "-o", "named.stint")
    assert figures("raw.stint") == figures("named.stint") == figures(make_trace("t.stint", SMALL))
    times = [event["time_ns"] for event in events("named.stint")]
    assert times == sorted(times)


@pytest.mark.parametrize("content, words", [
    (None, "cannot open bad.stint: No such file"),
    (b"", "is empty"),
    (b"PERFILE2" + bytes(100), "not a stint trace"),
    (b"\x89STINTt\x63" + bytes(100), "a newer stint"),
    (b"\x89STI", "cut before its first event"),
    (b"\x89STINTr\x01" + bytes(range(256)), "is damaged"),
    (b"\x89STINTt\x01" + bytes(range(256)), "is damaged"),
])
@pytest.mark.parametrize("command", ["report", "switches"])
def test_bad_files(command, content, words):
    if content is not None:
        Path("bad.stint").write_bytes(content)
    assert words in refusal(command, "bad.stint")


def test_a_folder_is_no_trace():
    assert "Is a directory" in refusal("report", ".")


@pytest.mark.parametrize("command", [["why"], ["view", "--no-open"], ["report"]])
def test_a_damaged_catalog_leaves_its_threads_unknown(command):
    content = bytearray(Path(make_trace("trace.stint", SMALL)).read_bytes())
    content[30] ^= 1
    Path("trace.stint").write_bytes(content)
    assert re.search("is damaged|has no", stint(*command, status=1).stderr)


def test_damage_costs_its_chunk_and_is_a_failure(long_trace):
    path, stints = long_trace
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    Path("trace.stint").write_bytes(content)
    assert stint("report", status=1).stderr.count("\n") == 1
    assert "is damaged" in stint("switches", status=1).stderr
    report = stint_json("report", status=1)
    assert not report["exact"] and 0.7 * len(stints) < report["switches"] < len(stints)
    assert 0 < named(report["threads"], "unknown")["run_ns"] < 0.3 * report["duration_ns"]


@pytest.mark.parametrize("share", [0.3, 0.71, 0.999999])
def test_a_cut_trace_opens_with_all_that_arrived(long_trace, share):
    path, stints = long_trace
    content = path.read_bytes()
    Path("trace.stint").write_bytes(content[:int(len(content) * share)])
    assert "was cut" in stint("report").stderr
    assert share - 0.2 < stint_json("report")["switches"] / len(stints) <= share + 0.01


def test_processes_of_one_name_are_summed_as_a_program():
    lines = FACTS + ["0 -1 -1 BEGIN"]
    for tid, pid, name in (7, 7, "cc1"), (8, 8, "cc1"), (9, 8, "helper"), (10, 10, "make"):
        lines += [f"{tid}000 -1 {tid} THREAD pid={pid} prio=120 :{name}",
                  f"{tid}000 0 0 SWITCH next_tid={tid} prev_state={READY}",
                  f"{tid}500 0 {tid} SWITCH next_tid=0 prev_state={DEAD}"]
    make_trace("trace.stint", lines)
    assert [(row["name"], row["processes"], row["threads"], row["run_ns"])
            for row in stint_csv("report", "--by", "program")] == [("cc1", "2", "3", "1500"),
                                                                   ("make", "1", "1", "500")]
    alone = stint("report", "--by", "program").stdout
    assert re.match(r"PROGRAM .*\ncc1 +2 +3 +1.50 us", alone) and alone in stint("report").stdout


def test_why_does_not_call_a_trace_with_a_missed_switch_exact():
    make_trace("trace.stint", SMALL)
    assert stint_json("why")["exact"]
    make_trace("trace.stint", SMALL[:-1] + [f"8000 0 7 SWITCH next_tid=0 prev_state={SLEEPING}"])
    assert not stint_json("why")["exact"]


@pytest.mark.parametrize("function, shown", [
    ("ns::take(std::vector<int, std::allocator<int> >&, void (*)(int)) const", "ns::take"),
    ("(anonymous namespace)::take(int) [clone .cold]", "(anonymous namespace)::take"),
    ("run(int)::{lambda()#1}::operator()() const", "run(int)::{lambda()#1}::operator()"),
    ("operator()", "operator()"),
    ("call<void (*)(int)>", "call<void (*)(int)>"),
    ("(anonymous namespace)::take", "(anonymous namespace)::take"),
])
def test_a_place_is_named_without_its_parameters(function, shown):
    stack = function.replace(" ", "\\040")
    make_trace("trace.stint", ["fact events=heap", f"5 0 7 ALLOC address=64 size=8 stack={stack}"])
    assert stint_json("heap")["sites"][0]["site"] == shown


def test_heap_sites_that_would_look_alike_are_one_row():
    make_trace("trace.stint", ["fact events=heap"] + [
        f"{at} 0 7 ALLOC address={at} size=100 stack={outer};load;grow;xmalloc"
        for at, outer in ((16, "start"), (32, "reload"))])
    assert re.search(r"Never freed:\n.*\n +200 B +2  xmalloc < grow < load\n", stint("heap").stdout)
    assert "xmalloc < grow < load < reload" in stint("heap", "--stacks").stdout


def test_a_very_long_name_does_not_widen_its_column():
    make_trace("trace.stint", ["fact events=waits", f"1 0 7 LOCK_COUNT lock=8 count=5 :{'x' * 200}",
                               "2 0 7 LOCK_COUNT lock=16 count=3 :short"])
    heading, name, rest, other = stint("locks").stdout.splitlines()
    assert name == "x" * 200
    assert heading.index("TYPE") == rest.index("mutex") == other.index("mutex") == 7


def test_a_long_wait_shows_progress_on_a_terminal():
    """Half a second has passed by the time that the trace arrives."""
    content = Path(make_trace("trace.stint", SMALL)).read_bytes()
    os.mkfifo("slow")
    child, terminal = pty.fork()
    if not child:
        os.dup2(os.open("switches.csv", os.O_WRONLY | os.O_CREAT), 1)
        os.execv(STINT, [STINT, "switches", "slow"])
    with open("slow", "wb") as slow:
        time.sleep(0.6)
        slow.write(content)
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while part := screen.read(1000):
            shown += part
    assert os.waitpid(child, 0)[1] == 0
    assert re.fullmatch(rb"(\r\033\[Kreading: \d+%\r)+\r\033\[K", shown)


def test_a_name_in_the_recorded_program_leaves_out_its_namesakes():
    make_trace("trace.stint", FACTS + [
        "0 -1 7 THREAD pid=7 flags=2 :encoder", "0 -1 8 THREAD pid=8 :encoder",
        f"1 0 0 SWITCH next_tid=7 prev_state={READY}",
        f"5 0 7 SWITCH next_tid=8 prev_state={READY}", "6 -1 -1 END"])
    for option in "--thread", "--process":
        for wanted, tids in ("encoder", [7]), ("encoder*", [7, 8]), ("8", [8]):
            assert [row["tid"] for row in stint_json("report", option, wanted)["threads"]] == tids


def test_a_brief_run_at_a_guessed_time_does_not_end_a_wait():
    """The thread was seen in one place for 600 ms, and then in another for 200 ms."""
    ms = 1_000_000
    lines = [(0, f"7 SWITCH next_tid=0 prev_state={SLEEPING}"), (800 * ms, "0 SWITCH next_tid=7")]
    lines += [(at * ms,
               f"7 BLOCKED_AT stack={'long' if at < 600 else 'short'} period_ns={100 * ms}")
              for at in range(50, 800, 100)]
    for at in 60, 140, 270, 340:
        lines += [(at * ms, f"0 SWITCH next_tid=7 uncertainty_ns={50 * ms}"),
                  (at * ms + 20_000, f"7 SWITCH next_tid=0 prev_state={SLEEPING}")]
    make_trace("trace.stint", ["fact events=switches,stacks"]
               + [f"{ns} 0 {text}" for ns, text in sorted(lines)])
    assert {row["name"]: round(row["self_ns"] / ms)
            for row in stint_json("report", "--wall")["functions"]} == {"long": 600, "short": 200}


def test_an_interrupt_that_the_range_cuts_counts_as_far_as_it_is_inside():
    make_trace("trace.stint", ["fact events=switches,irqs", "0 0 0 BEGIN",
                               "100 0 0 IRQ_ENTER irq=5", "200 0 0 IRQ_EXIT irq=5",
                               "300 0 0 IRQ_ENTER irq=5", "900 0 0 END"])
    for options, time_ns in (["--to", "130ns"], 30), (["--from", "130ns"], 70), ([], 100):
        (irq,) = stint_json("report", *options)["irqs"]
        assert (irq["count"], irq["time_ns"]) == (1, time_ns)
