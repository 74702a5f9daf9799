import bz2
import gzip
import lzma
import re
import signal
import subprocess
import zlib
from pathlib import Path

import pytest
from support import (STINT, events, named, needs_root, program, refusal, stint, stint_csv,
                     stint_json)

# One story in each dialect: "a-b 1" (7) wakes "k/0:1" (9), is preempted by it, and runs again.
DIALECTS = {
    "today": """# tracer: nop
#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION
           a-b 1-7       [000] d..2.   100.000100: sched_waking: comm=k/0:1 pid=9 prio=49 target_cpu=000
           a-b 1-7       [000] dN.3.   100.000150: sched_wakeup: comm=k/0:1 pid=9 prio=49 target_cpu=000
           a-b 1-7       [000] d..2.   100.000200: sched_switch: prev_comm=a-b 1 prev_pid=7 prev_prio=120 prev_state=R+ ==> next_comm=k/0:1 next_pid=9 next_prio=49
           <...>-9       [000] d..2.   100.000500: sched_switch: prev_comm=k/0:1 prev_pid=9 prev_prio=49 prev_state=D ==> next_comm=a-b 1 next_pid=7 next_prio=120
""",  # noqa: E501
    "2.6.32": """
           a-b 1-7     [000]   100.000100: sched_wakeup: task k/0:1:9 [49] success=1 [000]
           a-b 1-7     [000]   100.000200: sched_switch: task a-b 1:7 [120] (R) ==> k/0:1:9 [49]
           k/0:1-9     [000]   100.000500: sched_switch: task k/0:1:9 [49] (D) ==> a-b 1:7 [120]
""",
    "tracer": """# tracer: sched_switch
           a-b 1-7     [000]   100.000100:      7:120:R   + [000]     9: 49:D k/0:1
           a-b 1-7     [000]   100.000200:      7:120:R ==> [000]     9: 49:R k/0:1
           k/0:1-9     [000]   100.000500:      9: 49:D ==> [000]     7:120:R a-b 1
""",
    "trace-cmd": """version = 6
cpus=1
           a-b 1-7     [000]   100.000100000: sched_wakeup:         k/0:1:9 [49] CPU:000
           a-b 1-7     [000]   100.000200000: sched_switch:         a-b 1:7 [120] R ==> k/0:1:9 [49]
           k/0:1-9     [000]   100.000500000: sched_switch:         k/0:1:9 [49] D ==> a-b 1:7 [120]
""",
    "trace-cmd with --ts-diff and -w": """
 a-b 1-7 [000] 100.000100:          sched_wakeup: k/0:1:9 [49] CPU:000
 a-b 1-7 [000] 100.000200: (+100)   sched_switch: a-b 1:7 [120] R ==> k/0:1:9 [49] Latency: 100.000 usecs
 k/0:1-9 [000] 100.000500: (+300)   sched_switch: k/0:1:9 [49] D ==> a-b 1:7 [120]
""",  # noqa: E501
    "trace-cmd -l": """
   a-b 1-7       0d..2. 100.000100: sched_wakeup:         k/0:1:9 [49] CPU:000
   a-b 1-7       0d..2. 100.000200: sched_switch:         a-b 1:7 [120] R ==> k/0:1:9 [49]
   k/0:1-9       0d..2. 100.000500: sched_switch:         k/0:1:9 [49] D ==> a-b 1:7 [120]
""",
    "wakeup tracer": """# wakeup latency trace v1.1.5 on 3.10.99
   a-b 1-7       0d.h3 100000100us+:      7:120:R   + [000]     9: 49:D k/0:1
   a-b 1-7       0d..3 100000200us!:      7:120:R ==> [000]     9: 49:R k/0:1
   k/0:1-9       0d..3 100000500us :      9: 49:D ==> [000]     7:120:R a-b 1
""",
    "dump on the console": """
[  177.100000]    a-b 1-7       0d..2. 100000100us : sched_wakeup: task k/0:1:9 [49] success=1 [000]
[  177.100900]    a-b 1-7       0d..2. 100000200us : sched_switch: task a-b 1:7 [120] (R) ==> k/0:1:9 [49]
[  177.101800]    k/0:1-9       0d..2. 100000500us : sched_switch: task k/0:1:9 [49] (D) ==> a-b 1:7 [120]
""",  # noqa: E501
    "systrace": """<!DOCTYPE html>
<script>var x = "not-1 [000] 1.0: trace";</script>
<script class="trace-data" type="application/text">
a-b 1-7 (    7) [000] d..5 100.000100: sched_wakeup: comm=k/0:1 pid=9 prio=49 success=1 target_cpu=000
<7>-7   (-----) [000] d..3 100.000200: sched_switch: prev_comm=a-b 1 prev_pid=7 prev_prio=120 prev_state=R ==> next_comm=k/0:1 next_pid=9 next_prio=49
k/0:1-9 (    9) [000] d..3 100.000500: sched_switch: prev_comm=k/0:1 prev_pid=9 prev_prio=49 prev_state=2 next_comm=a-b 1 next_pid=7 next_prio=120
</script>
</html>
""",  # noqa: E501
    "perf": """
           a-b 1     7/7 [000]   100.000100:       sched:sched_waking: comm=k/0:1 pid=9 prio=49 target_cpu=000
           a-b 1     7/7 [000]   100.000200:       sched:sched_switch: a-b 1:7 [120] R ==> k/0:1:9 [49]
             :-1   -1/-1 [000]   100.000500:       sched:sched_switch: k/0:1:9 [49] D ==> a-b 1:7 [120]
""",  # noqa: E501
}
SWITCHES = ["100000200000,0,7,a-b 1,120,R,9,k/0:1,49,0",
            "100000500000,0,9,k/0:1,49,D,7,a-b 1,120,0"]


def import_text(text):
    return stint("import", "-", input=text.encode(), text=False).stderr.decode()


def switches():
    return stint("switches", "--format", "csv").stdout.splitlines()[1:]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("save", [str, str.rstrip, lambda text: "\ufeff" + text,
                                  lambda text: text.replace("\n", "\r\r\n"),
                                  lambda text: text.replace("\n", "\r")],
                         ids=["plain", "no last newline", "BOM", "serial log", "returns"])
def test_every_dialect_tells_the_same_story(dialect, save):
    assert "skipped" not in import_text(save(DIALECTS[dialect]))
    assert switches() == SWITCHES
    assert named(stint_json("report")["threads"], "k/0:1")["ready_ns"] == 100_000


def packed_by(program):
    return lambda text: subprocess.run([program], input=text, stdout=subprocess.PIPE).stdout


PACKINGS = {"gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress,
            "zstd": packed_by("zstd"),
            "gzip in parts": lambda text: gzip.compress(text[:99]) + gzip.compress(text[99:]),
            "atrace": lambda text: b"capturing trace... done\nTRACE:\n" + zlib.compress(text),
            "xz in gzip": lambda text: gzip.compress(lzma.compress(text))}


@pytest.mark.parametrize("packing", PACKINGS)
def test_compressed_text_is_read_from_a_file_or_a_pipe_and_damage_is_an_error(packing):
    packed = PACKINGS[packing](DIALECTS["today"].encode() + b"# a comment\n" * 30_000)
    Path("packed").write_bytes(packed)
    for source in "packed", "-":
        stint("import", source, input=packed, text=False)
        assert switches() == SWITCHES
    Path("packed").write_bytes(packed[:-9])
    assert re.search("cut short|failed", refusal("import", "packed"))
    assert switches() == SWITCHES


def test_other_formats_are_named():
    import_text(DIALECTS["today"])
    for name in "perfetto", "chrome", "ctf":
        stint("export", "--format", name, "-o", name)
    for path, words in [("perfetto", "Perfetto"), ("chrome", "Chrome"), ("ctf", "CTF"),
                        ("ctf/metadata", "CTF"), ("trace.stint", "a stint trace"),
                        (STINT, "core file")]:
        assert words in refusal("import", path, "-o", "other")
    Path("trace.dat").write_bytes(b"\x17\x08\x44tracing6")
    assert "`trace-cmd` reads" in refusal("import", "trace.dat", env={"PATH": "/none"})


def test_banners_and_a_cut_last_line_are_counted_and_the_first_is_shown():
    text = DIALECTS["2.6.32"]
    said = import_text("\x1b[1mroot@board:~# cat trace" + text + text.splitlines()[-1][:-9])
    assert r"skipped 2 lines; the first is line 1: \x1b[1mroot@board:~# cat trace" in said
    assert switches() == SWITCHES


@pytest.mark.parametrize("stray", ["Test 3 results:",
                                   "x-7 [000] 900.000150: sched_wakeup: x:1 [1]"])
def test_a_line_that_its_neighbour_contradicts_is_skipped(stray):
    _, first, *rest = DIALECTS["2.6.32"].splitlines()
    assert "skipped 1 line; the first is line 2" in import_text("\n".join([first, stray, *rest]))
    assert switches() == SWITCHES


def test_ctrl_c_ends_a_pipe():
    with subprocess.Popen([STINT, "import", "-"], stdin=subprocess.PIPE) as importing:
        importing.stdin.write(DIALECTS["today"].encode() + b"\n" * 1_000_000)
        importing.stdin.flush()
        importing.send_signal(signal.SIGINT)
        assert importing.wait() == 0
    assert switches() == SWITCHES


@pytest.mark.parametrize("marker, lost", [("CPU:0 [LOST 12 EVENTS]", 12),
                                          ("CPU:0 [12 EVENTS DROPPED]", 12),
                                          ("##### CPU 0 buffer started ####", 1)])
def test_lost_events_make_a_gap(marker, lost):
    lines = DIALECTS["2.6.32"].splitlines()
    import_text("\n".join(lines[:-1] + [marker, lines[-1]]))
    report = stint_json("report")
    assert (report["lost"], report["exact"]) == (lost, False)
    assert named(report["threads"], "k/0:1")["run_ns"] == 0


def test_markers_interrupts_and_other_events():
    import_text("""
        ui-5 [001] ...1 1.000001: tracing_mark_write: B|4|draw frame
        ui-5 [001] d.h1 1.000002: irq_handler_entry: irq=24 name=eth 0
        ui-5 [001] d.h1 1.000005: irq_handler_exit: irq=24 ret=handled
        ui-5 [001] ...1 1.000006: tracing_mark_write: C|4|queue|-3
        ui-5 [001] ...1 1.000007: cpu_frequency: state=800000 cpu_id=1
        ui-5 [001] ...1 1.000009: tracing_mark_write: E""")
    assert [(event["kind"], event["data"], event.get("value")) for event in
            events("trace.stint", "SPAN_BEGIN", "SPAN_END", "COUNTER", "MARK")] == [
        ("SPAN_BEGIN", "draw frame", None), ("COUNTER", "queue", -3),
        ("MARK", "cpu_frequency: state=800000 cpu_id=1", None), ("SPAN_END", "", None)]
    assert named(stint_json("report")["irqs"], "eth 0")["time_ns"] == 3000


@pytest.mark.parametrize("text, words", [
    ("", "expected UTF-8 text from ftrace"),
    ("Run 2 output:\n", "expected UTF-8 text from ftrace"),
    ("Dear diary: 12.5: nothing\n", "expected UTF-8 text from ftrace"),
    ("a-7 [000] d..2 88123: sched_waking: comm=b pid=9 prio=49\n", "trace_clock"),
])
def test_nothing_usable_is_an_error_that_harms_no_trace(text, words):
    Path("trace.stint").write_text("kept")
    assert words in refusal("import", "-", input=text)
    assert [path.read_text() for path in Path().iterdir()] == ["kept"]


def perf(*arguments):
    """perf mounts tracefs where it is missing, so it gets mounts of its own."""
    return subprocess.run(["unshare", "--mount", "perf", *map(str, arguments)], check=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          errors="replace").stdout


def stints_of(tid):
    """For each time that it left a CPU: how long ago that CPU's last switch was, and whether it was
    to this thread. Some virtual machines' kernels leave out the switches from their own agents.
    perf gives an agent's time to whoever is seen next, and stint calls it unknown."""
    last, stints = {}, []
    for line in stint_csv("switches"):
        if line["prev_tid"] == str(tid):
            before = last[line["cpu"]]
            stints.append((int(line["time_ns"]) - int(before["time_ns"]),
                           before["next_tid"] == str(tid)))
        last[line["cpu"]] = line
    return stints


@needs_root
def test_run_times_are_those_of_perf_sched_timehist():
    perf("record", "-qo", "perf.data", "-a", "-k", "mono", "-N", "--no-bpf-event", "-m", "16M",
         "-e", "sched:sched_switch", "-e", "sched:sched_waking", "--",
         program("tests/programs/pingpong.c"), 2000)
    count = perf("script").count("sched_switch:")
    for options in ("-F comm,tid,time,event,trace", "-F +pid,+misc,+period --header", "--reltime",
                    "-F +tod", "--deltatime", "-F -time", "-F -tid", "-F -trace", "-F -comm"):
        done = stint("import", "-", status=None, input=perf("script", "--ns", *options.split()))
        assert done.returncode == 1 or len(switches()) == count, options
    assert "skipped" not in stint("import", "perf.data").stderr
    assert len(switches()) == count
    summary = perf("sched", "timehist", "-s")
    threads = stint_json("report")["threads"]
    for name in "ping", "pong":
        row = named(threads, name)
        count, milliseconds = re.search(rf"\[{row['tid']}\] +\S+ +(\d+) +([\d.]+)",
                                        summary).groups()
        stints = stints_of(row["tid"])
        assert sum(length for length, is_whole in stints if is_whole) == row["run_ns"]
        # perf cannot tell whose the last stint is, once the thread has been reaped.
        lengths = [length for length, _ in stints]
        assert len(lengths) - int(count) in (0, 1)
        assert sum(lengths[:int(count)]) / 1e6 == pytest.approx(float(milliseconds), abs=0.002)


@needs_root
def test_samples_are_those_of_perf_report():
    perf("record", "-qo", "perf.data", "-N", "--no-bpf-event", "-g", "-e", "cpu-clock", "-F", 2000,
         "--", "sh", "-c", "head -c 20000000 /dev/urandom | sha256sum")
    packed = gzip.compress(Path("perf.data").read_bytes())
    assert b"skipped" not in stint("import", "-", input=packed, text=False).stderr
    theirs = perf("report", "-q", "--no-children", "-g", "none", "-F", "sample,sym", "--stdio")
    counts = re.findall(r"^ *(\d+) +\[.\] (\S+)", theirs, re.M)
    ours = stint_json("report")["functions"]
    assert sum(row["self"] for row in ours) == sum(int(count) for count, _ in counts)
    count, name = next((count, name) for count, name in counts if not name.startswith("0x"))
    assert named(ours, name)["self"] == int(count)
