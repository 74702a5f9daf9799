"""Kills the recorder, the program or the link at random moments, start-up included. KILLS says how
many times. The kernel's settings, which only ftrace changes, are in tests/boards/test_kills.py."""

import contextlib
import os
import random
import select
import signal
import subprocess
import time
from pathlib import Path

import cross
import pytest
from far_end import board_dir  # noqa: F401
from support import STINT, program, stint, wait_until

KILLS = int(os.environ.get("KILLS", 24))
CABLE = "sh -c 'echo $$ >cable.new; mv cable.new cable; exec cat' | busybox sh"
PRELOAD = ["-e", "+locks,+heap"]
PTRACE = ["--source", "poll", "--sampler", "ptrace", "-F", 500]
WAYS = {  # the victim, whether there is a link, and the options
    "recorder": ("recorder", False, PRELOAD),
    "recorder with ptrace": ("recorder", False, PTRACE),
    "program": ("program", False, PRELOAD),
    "program with ptrace": ("program", False, PTRACE),
    "link": ("link", True, ["--source", "perf"]),
    "link with ptrace": ("link", True, PTRACE),
    "recorder on the desk": ("recorder", True, PTRACE),
    "agent": ("agent", True, PTRACE),
}


def processes_here():
    """What the test has started, however far down: all of it inherits the scratch folder."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == os.getcwd():
                found.add(int(pid))
    return found - {os.getpid()}


@contextlib.contextmanager
def fifo(name):
    """Open at both ends, so that neither side waits for the other."""
    os.mkfifo(name)
    with open(name, "r+b", buffering=0) as opened:
        yield opened


def next_line(answers):
    """The program's next line; None once nothing is left that could write one."""
    def has_line():
        return select.select([answers], [], [], 0)[0]

    wait_until(lambda: has_line() or not processes_here())
    return answers.readline() if has_line() else None


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def mounts():
    return Path("/proc/mounts").read_text()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(KILLS // len(WAYS)))
def test_a_kill_at_a_random_moment(way, seed, board_dir):  # noqa: F811
    rng = random.Random(f"{way} {seed}")
    victim, has_link, options = WAYS[way]
    if has_link:
        cross.agent("x86_64")
        options = ["--via", CABLE, "--board-dir", board_dir, *options]
    command = [STINT, "record", *options, "--", program("tests/programs/busy_echo.c"),
               Path("in").resolve(), Path("out").resolve()]
    mounted = mounts()
    with fifo("in") as given, fifo("out") as answers:
        recorder = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
        is_early = victim in ("recorder", "link") and rng.random() < 0.4
        pid = None if is_early else int(next_line(answers))
        if victim == "link":
            target = int(wait_until(lambda: os.path.exists("cable") and Path("cable").read_text()))
        else:
            target = {"program": pid, "agent": pid and parent_of(pid)}.get(victim, recorder.pid)
        time.sleep(rng.random() ** 3 * 0.5)
        os.kill(target, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        recorder.wait(timeout=120)
        pid = pid or next_line(answers)
        given.write(b"still there?\n")
        # A program on a board may be hung up on with its link, but not left stopped.
        if pid and victim != "program":
            assert next_line(answers) in (b"still there?\n", *[None] * has_link)
    wait_until(lambda: not processes_here())
    if os.path.exists("trace.stint") or (pid and not has_link):
        assert "damaged" not in stint("report").stderr
    assert mounts() == mounted


ATTACHING = {
    "flight recorder": ["-p", "PID", "--last", "1s"],
    "ptrace": ["-p", "PID", *PTRACE],
    "gdbserver": ["--gdb", "|exec gdbserver --once --attach - PID", "--elf", "PROGRAM"],
}


@pytest.mark.parametrize("way", ATTACHING)
@pytest.mark.parametrize("seed", range(KILLS // 12))
def test_a_kill_of_a_recorder_that_has_attached(way, seed):
    rng = random.Random(f"{way} {seed}")
    echo = program("tests/programs/busy_echo.c")
    with fifo("in") as given, fifo("out") as answers:
        running = subprocess.Popen([echo, "in", "out"])
        next_line(answers)
        options = [str(word).replace("PID", str(running.pid)).replace("PROGRAM", str(echo))
                   for word in ATTACHING[way]]
        recorder = subprocess.Popen([STINT, "record", *options], stderr=subprocess.DEVNULL)
        time.sleep(rng.random() ** 2 * 0.5)
        recorder.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        recorder.wait(timeout=120)
        wait_until(lambda: processes_here() <= {running.pid})
        given.write(b"still there?\n")
        assert next_line(answers) == b"still there?\n"
    assert running.wait(timeout=120) == 0
    if os.path.exists("trace.stint"):
        assert "damaged" not in stint("report").stderr
