"""The flight recorder: what sets it off, and that what it saves is whole."""

import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import (BUILD, STINT, events, named, needs_root, program, refusal, stint, stint_json,
                     wait_until)

SECOND = 1_000_000_000


@pytest.fixture
def mishap():
    return program("tests/programs/mishap.c")


def wait_for_ring_to_wrap(recorder_pid):
    """The recorder sleeps at least once for each flush, which is when it drops old segments."""
    def sleeps():
        status = Path(f"/proc/{recorder_pid}/status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])
    first, begin = sleeps(), time.monotonic()
    wait_until(lambda: sleeps() > first + 6 and time.monotonic() > begin + 1)


def worst(*options):
    return stint_json("why", *options)["stalls"][0]


@needs_root
@pytest.mark.parametrize("source", ["bpf", "perf", "poll"])
@pytest.mark.live
def test_a_stall_sets_it_off_on_every_source(source):
    done = stint("record", "--source", source, "--last", "400ms", "--until-stall", "30ms",
                 "--thread", "encoder", "--", BUILD / "examples/video", "60")
    assert "saving the last moments: encoder" in done.stderr
    assert stint("why").stdout.startswith("Saved because encoder")
    assert worst("--thread", "encoder")["duration_ns"] >= 29_000_000
    assert stint_json("report")["lost"] == 0


@pytest.mark.live
def test_a_missed_deadline_sets_it_off_and_the_ring_has_wrapped(mishap):
    stint("record", "--last", "200ms", "--", mishap, "deadline", 250)
    missed = [stall for stall in stint_json("why")["stalls"] if stall["span"] == "frame"]
    first, *_, last = events("trace.stint")
    assert len(missed) == 1 and first["time_ns"] == events("trace.stint", "BEGIN")[0]["time_ns"]
    assert missed[0]["begin_ns"] - first["time_ns"] >= SECOND // 5
    assert last["time_ns"] > missed[0]["begin_ns"] + missed[0]["duration_ns"] + SECOND // 10
    report = stint_json("report")
    assert named(report["threads"], "worker")["switches"] < 250 and report["lost"] == 0
    # A switch that the kernel withholds makes unknown time of its own.
    assert report["missed_switches"] or not any(
        thread["tid"] == -1 and thread["run_ns"] > report["duration_ns"] / 20
        for thread in report["threads"] if os.geteuid() == 0)


def test_a_crash_sets_it_off(mishap):
    done = stint("record", "--last", "1s", "--", mishap, "crash", 10, status=128 + signal.SIGABRT)
    assert "ended by signal 6" in done.stderr and "signal 6" in stint_json("why")["trigger"]
    assert named(stint_json("report")["threads"], "worker")["switches"] >= 10


def test_sigusr1_shows_a_deadlock_that_is_older_than_the_ring(mishap):
    command = [STINT, "record", "--last", "100ms", "--", mishap, "deadlock", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        wait_for_ring_to_wrap(recorder.pid)
        recorder.send_signal(signal.SIGUSR1)
        assert recorder.wait() == 0
    stall = worst("--thread", "worker")
    assert stall["cause"] == "lock" and stall["culprit"]["name"] == "mishap" and stall["unfinished"]
    assert stall["begin_ns"] == events("trace.stint", "BEGIN")[0]["time_ns"] + 1
    assert stall["chain"][0]["lock"] == "table_lock"


@needs_root
@pytest.mark.live
def test_detached_it_catches_silence_and_leaves_the_program_running(mishap):
    command = ["chrt", "-f", "1", mishap, "none", "20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watched:
        try:
            watched.stdout.readline()
            done = stint("record", "--detach", "--until-stall", "200ms", "--thread", "work*",
                         "-p", watched.pid)
            recorder = os.pidfd_open(int(done.stdout))
            assert os.getsid(int(done.stdout)) != os.getsid(0)
            watched.send_signal(signal.SIGSTOP)
            assert select.select([recorder], [], [], 60)[0] and watched.poll() is None
        finally:
            watched.kill()
    assert "began no new cycle" in stint_json("why")["trigger"]


@needs_root
@pytest.mark.live
def test_memory_is_bounded_and_every_cpu_covers_the_same_window():
    done = stint("record", "--last", "1min", "--memory", 1, "-d", "1.5s", "-e", "switches", "--",
                 program("tests/programs/pingpong.c"), 1_000_000_000)
    report = stint_json("report")
    assert "do not always fit in 1.00 MB" in done.stderr and report["duration_ns"] < 1.4 * SECOND
    assert report["lost"] or not any(thread["tid"] == -1 and thread["run_ns"] > SECOND / 20
                                     for thread in report["threads"])


def test_with_no_trigger_the_last_moments_are_kept(mishap):
    done = stint("record", "--until-stall", "10s", "--thread", "wroker", "-d", "100ms", "--",
                 mishap, "none", 1000)
    assert "no thread matches 'wroker'" in done.stderr
    assert stint_json("why")["trigger"] is None and named(stint_json("report")["threads"], "mishap")


def test_refusals():
    assert "--thread needs" in refusal("record", "--thread", "x", "--", "true", status=2)
    assert "needs a file" in refusal("record", "--detach", "-o", "-", "--", "true", status=2)
    assert "no-such" in refusal("record", "--detach", "-o", "no-such/trace", "--", "true")
    assert os.listdir() == []
