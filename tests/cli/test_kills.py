"""Kills the recorder, the program or the link at random moments. KILLS says how many times."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import cross
import pytest
from far_end import board_dir, processes_from  # noqa: F401
from support import STINT, program, stint, wait_until

KILLS = int(os.environ.get("KILLS", 24))
CABLE = "sh -c 'echo $$ >cable; exec cat' | busybox sh"
WAYS = {
    "recorder": ["-e", "+locks,+heap"],
    "recorder with ptrace": ["--source", "poll", "--sampler", "ptrace", "-F", 500],
    "program": ["-e", "+locks,+heap"],
    "link": ["--source", "perf"],
}


def settings():
    files = ["kernel/perf_event_paranoid", "kernel/kptr_restrict", "kernel/sched_rt_runtime_us"]
    return [Path("/proc/sys", name).read_text() for name in files], Path("/proc/mounts").read_text()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(KILLS // len(WAYS)))
def test_a_kill_at_a_random_moment(way, seed, board_dir):  # noqa: F811
    rng = random.Random(f"{way} {seed}")
    before = settings()
    link = ["--via", CABLE, "--board-dir", board_dir] if way == "link" else []
    if link:
        cross.agent("x86_64")
    echo = program("tests/programs/busy_echo.c")
    os.mkfifo("in")
    os.mkfifo("out")
    recorder = subprocess.Popen(list(map(str, [STINT, "record", *link, *WAYS[way], "--", echo,
                                               Path("in").resolve(), Path("out").resolve()])),
                                stderr=subprocess.DEVNULL)
    with open("in", "w") as given, open("out") as answers:
        pid = int(answers.readline())
        wait_until(lambda: os.path.exists("trace.stint") and os.path.getsize("trace.stint"))
        time.sleep(rng.random() ** 3 * 0.5)
        victim = pid if way == "program" else recorder.pid
        if link:
            victim = int(Path("cable").read_text())
        os.kill(victim, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        recorder.wait(timeout=120)
        if way.startswith("recorder"):
            print("still there?", file=given, flush=True)
            assert answers.readline() == "still there?\n"
    assert "damaged" not in stint("report").stderr
    wait_until(lambda: pid not in processes_from(echo.parent))
    wait_until(lambda: not processes_from(board_dir))
    assert settings() == before
