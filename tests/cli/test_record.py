"""`stint record` on this machine's own kernel."""

import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from support import (AWKWARD_NAMES, STINT, as_line, as_nobody, as_text, events, named, needs_root,
                     program, refusal, stint, stint_csv, stint_json, wait_until)

SCHEDULING = ("-e", "switches,wakeups,irqs")
EXACT = pytest.mark.parametrize("source", ["bpf", "perf"])
CPU = max(os.sched_getaffinity(0))


def pingpong():
    return program("tests/programs/pingpong.c")


def traced_threads():
    return [row for row in stint_json("report")["threads"] if row["traced"]]


def start_recording(*arguments, **options):
    """Returns once the trace has events in it."""
    recorder = subprocess.Popen([STINT, "record", *map(str, arguments)], **options)
    wait_until(lambda: os.path.exists("trace.stint") and stint("switches", status=None).stdout)
    return recorder


@pytest.mark.live
@needs_root
@EXACT
def test_switch_count_is_the_kernels(source):
    done = stint("record", "--source", source, *SCHEDULING, "--", pingpong(), 20000, CPU)
    report = stint_json("report")
    assert (report["source"], report["lost"]) == (source, 0)
    # Some virtual machines' kernels keep their own agents out of every trace.
    assert report["exact"] == (report["missed_switches"] == 0)
    assert report["missed_switches"] < report["switches"] / 100
    pong = named([row for row in report["threads"] if row["traced"]], "pong")
    # The count that wait4() returns may lack the last switch or two.
    assert 0 <= pong["switches"] - int(done.stdout.split()[1]) <= 2
    assert report["placed_switches"] == pytest.approx(report["kernel_switches"], rel=0.02)
    assert sum(row["run_ns"] for row in report["threads"]) == report["duration_ns"] * report["cpus"]


@needs_root
@EXACT
@pytest.mark.parametrize("first, last", [(0, CPU), (CPU, 0)])
def test_a_thread_that_moves_between_cpus_keeps_its_last_name_and_priority(source, first, last):
    stint("record", "--source", source, *SCHEDULING, "--", "taskset", "-c", first, "sh", "-c",
          f"sleep 0; exec taskset -c {last} nice -n 5 timeout 9 sleep 0.001")
    assert named(traced_threads(), "timeout")["prio"] == min(139, 125 + os.nice(0))


@pytest.mark.live
@needs_root
@EXACT
def test_states_priorities_starts_and_exits(source):
    stint("record", "--source", source, *SCHEDULING, "--", "sh", "-c",
          "chrt -f 7 sleep 0.3; nice -n 5 tail -n0 /dev/null")
    threads = traced_threads()
    sleeper = named(threads, "sleep")
    assert (sleeper["priority"], sleeper["prio"]) == ("FIFO 7", 92)
    assert sleeper["sleeping_ns"] >= 0.29e9
    assert named(threads, "tail")["prio"] == min(139, 125 + os.nice(0))
    states = [row["prev_state"] for row in stint_csv("switches", "--thread", sleeper["tid"])
              if row["prev_tid"] == str(sleeper["tid"])]
    assert "S" in states and states[-1] == "X"
    assert [event["kind"] for event in events("trace.stint", "THREAD_START", "THREAD_EXIT")
            if event["tid"] == sleeper["tid"]] == ["THREAD_START", "THREAD_EXIT"]
    assert any(wakeup["woken_tid"] == sleeper["tid"] for wakeup in events("trace.stint", "WAKEUP"))


@pytest.mark.live
@pytest.mark.parametrize("source", [pytest.param("bpf", marks=needs_root), "perf"])
def test_short_threads_keep_their_awkward_names_and_their_time(source):
    subprocess.run([STINT, "record", "--source", source, "-e", "switches", "--",
                    program("tests/programs/named.c"), *AWKWARD_NAMES], check=True)
    threads = traced_threads()
    cells = {row["prev_name"] for row in stint_csv("switches")}
    text = stint("report", "-n", 0).stdout + stint("switches").stdout
    # Each switch that the kernel leaves out spoils the runs on both sides of it.
    whole = [thread["name"] for thread in threads if thread["run_ns"] >= 2.9e6]
    spoilt = [name for name in AWKWARD_NAMES if whole.count(as_text(name)) != 1]
    assert len(spoilt) <= 2 * stint_json("report")["missed_switches"]
    for name in set(AWKWARD_NAMES) - set(spoilt):
        assert ("'" if name == b"=1+1" else "") + as_line(name) in cells
        assert as_line(name) in text
    assert "\x1b" not in text


def test_an_ordinary_user_gets_the_programs_switches_and_one_hint():
    with as_nobody(pingpong()) as (folder, nobody):
        done = subprocess.run([*nobody, "./stint", "record", "-e", "switches", "--", "./pingpong",
                               "2000"], cwd=folder, capture_output=True, text=True, check=True)
        report = stint_json("report", folder / "trace.stint")
    assert done.stderr.count("as root") == 1
    assert not report["exact"]
    # A thread's own events end as it begins to exit, while the kernel's count goes on.
    assert abs(named(report["threads"], "pong")["switches"] - int(done.stdout.split()[1])) <= 10


@pytest.mark.live
@needs_root
@EXACT
@pytest.mark.parametrize("inside", [True, False], ids=["recorder inside", "program inside"])
def test_a_pid_namespace_makes_one_track(source, inside):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    record = [STINT, "record", "--source", source, *SCHEDULING, "--"]
    done = subprocess.run([*(unshare + record if inside else record + unshare), pingpong(), "500"],
                          stdout=subprocess.PIPE, check=True)
    pong = named(traced_threads(), "pong")
    assert abs(pong["switches"] - int(done.stdout.split()[1])) <= 2
    assert (pong["tid"] < 10) == inside


@needs_root
@EXACT
def test_a_paused_recorder_counts_its_loss_and_calls_the_gap_unknown(source):
    recorder = start_recording("--source", source, "-e", "switches", "--buffer", 64, "-a")
    recorder.send_signal(signal.SIGSTOP)
    subprocess.run([pingpong(), "50000", str(CPU)], check=True, stdout=subprocess.DEVNULL)
    recorder.send_signal(signal.SIGCONT)
    wait_until(lambda: stint_json("report")["lost"])
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    report = stint_json("report")
    assert not report["exact"] and "were lost" in stint("report").stderr
    assert report["placed_switches"] + report["lost"] == pytest.approx(report["kernel_switches"],
                                                                       rel=0.03)
    gap_ns = max(loss["gap_ns"] for loss in events("trace.stint", "LOSS"))
    assert named(report["threads"], "unknown")["run_ns"] >= gap_ns > 0


@needs_root
@EXACT
def test_a_running_process_by_name_ends_the_recording_when_it_ends(source):
    name = f"cat{os.getpid()}"
    os.symlink("/bin/cat", name)
    with subprocess.Popen([f"./{name}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        recorder = start_recording("--source", source, *SCHEDULING, "-p", name)
        cat.communicate(b"x")
    assert recorder.wait() == 0
    row = named(stint_json("report")["threads"], name)
    assert row["traced"] and row["tid"] == cat.pid and row["sleeping_ns"] > 0


@pytest.mark.parametrize("script, status", [("exit 7", 7), ("kill -TERM $$", 128 + 15)])
def test_the_exit_status_is_the_commands(script, status):
    stint("record", "--", "sh", "-c", script, status=status)
    assert not stint_json("report")["cut"]


def test_the_command_gets_its_own_signals_descriptors_and_input():
    script = "grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; cat"
    plain = subprocess.run(["sh", "-c", script], input="in", capture_output=True, text=True)
    assert stint("record", *SCHEDULING, "sh", "-c", script, input="in").stdout == plain.stdout


def test_a_duration_ends_the_command():
    stint("record", "-d", "0.2 s", "--", "sleep", 600)
    assert stint_json("report")["duration_ns"] >= 0.2e9


def test_a_terminal_shows_the_status_and_ctrl_c_finishes_the_trace():
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(STINT, [STINT, "record", "--", "sleep", "600"])
    shown = b""
    while b"0 lost" not in shown:
        shown += os.read(terminal, 1000)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 128 + signal.SIGINT
    os.close(terminal)
    assert b"recording: " in shown and b" events, " in shown
    assert not stint_json("report")["cut"]


def test_a_killed_recorder_leaves_the_program_running_and_a_trace_that_says_it_was_cut():
    recorder = start_recording("--", "cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    seen_ns = stint_json("report")["duration_ns"]
    wait_until(lambda: stint_json("report")["duration_ns"] > seen_ns)  # though nothing happens
    recorder.kill()
    assert recorder.communicate(b"alive")[0] == b"alive"
    assert "was cut" in stint("report").stderr
    assert stint_json("report")["cut"]


def test_a_full_disk_is_an_error_and_the_trace_opens():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    done = stint("record", *SCHEDULING, "--", pingpong(), 200000, preexec_fn=limit, status=1)
    assert "cannot write trace.stint" in done.stderr
    assert "was cut" in stint("report").stderr
    assert named(traced_threads(), "pong")["switches"] > 1000


def test_an_earlier_trace_is_kept_and_a_failed_start_changes_nothing():
    stint("record", "true")
    first = Path("trace.stint").read_bytes()
    stint("record", "true")
    assert "no such command" in refusal("record", "no-such-program", status=127)
    assert Path("trace.stint.old").read_bytes() == first
    second = Path("trace.stint").read_bytes()
    Path("script").write_text("#!/no/such/shell\n")
    os.chmod("script", 0o755)
    assert "cannot run" in stint("record", "./script", status=127).stderr
    assert Path("trace.stint").read_bytes() == second
    assert os.stat("trace.stint").st_mode & 0o777 == 0o600


def test_a_planted_link_is_not_followed():
    Path("victim").write_text("kept")
    os.symlink("victim", "trace.stint")
    stint("record", "true")
    assert Path("victim").read_text() == "kept" and not os.path.islink("trace.stint")


def test_a_trace_streams_through_a_pipe_apart_from_the_commands_output():
    done = stint("record", "-o", "-", "echo", "hello", text=False)
    assert b"hello\n" in done.stderr
    assert b"echo" in stint("report", "-", "-n", 0, input=done.stdout, text=False).stdout


def test_a_pid_that_is_gone():
    with subprocess.Popen("true") as gone:
        pass
    assert f"no process has pid {gone.pid}" in refusal("record", "-p", gone.pid)
    assert "no process is called" in refusal("record", "-p", "no such name")
    assert not os.path.exists("trace.stint")


@pytest.mark.parametrize("arguments, words", [
    (["frobnicate"], "unknown command 'frobnicate'"),
    (["record", "--frob"], "unknown option '--frob'"),
    (["record", "-d"], "--duration needs a value"),
    (["record", "-d", "soon"], "not a duration"),
    (["record", "-e", "+heep"], "no events are called 'heep'"),
    (["record", "--source", "dtrace"], "not one of auto, bpf"),
    (["record", "-p", "1", "true"], "not both"),
    (["report", "--format", "xml"], "not one of text, json, csv"),
    (["report", "a", "b"], "unexpected 'b'"),
])
def test_usage_errors(arguments, words):
    assert words in refusal(*arguments, status=2)
