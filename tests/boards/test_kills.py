"""Kills the agent at random moments while it has the kernel's tracer and a program in its hands.
KILLS says how many times; tests/cli/test_kills.py has the other victims."""

import os
import random

import guest
import pytest
from support import stint

KILLS = int(os.environ.get("KILLS", 24))
KILLS_A_BOOT = 50
TRACING = "/debug/tracing"
SETTINGS = ("tracing_on", "set_event", "trace_clock", "current_tracer")
# On 2.6 the tracer is only in debugfs; the 6.1 guest has tracefs alone. Neither is where the agent
# looks, so it mounts its own.
MOUNT = ["mount debugfs /debug", f"mount tracefs {TRACING}"]
LOOK = [f"cat /proc/mounts {' '.join(f'{TRACING}/{name}' for name in SETTINGS)}",
        f"ls {TRACING}/instances", "ls /tmp"]


def a_kill(number):
    rng = random.Random(number)
    return [f"stint-agent -p $0 --source ftrace --sampler ptrace -F 1000 -o {number}.stint &",
            f"sleep {rng.random() ** 3 * 0.3:.6f}", f"kill -{rng.choice([9, 9, 15])} $!",
            "sleep 1.5", "cat /proc/$0/status", *LOOK]


@pytest.mark.parametrize("board", guest.boards("pc-ftrace"), ids=str)
@pytest.mark.parametrize("first", range(0, KILLS, KILLS_A_BOOT))
def test_a_kill_at_a_random_moment(board, first, tmp_path):
    start = ["dozers 100000 2 &", *MOUNT, *LOOK]
    kills = [a_kill(number) for number in range(first, min(KILLS, first + KILLS_A_BOOT))]
    run = board.run(sum(kills, start), [board.agent(), board.build("tests/programs/dozers.c")],
                    check=False)
    outputs = [outcome.stdout for outcome in run.outcomes]
    before = outputs[len(start) - len(LOOK):len(start)]
    assert "nop" in before[0]
    for at, kill in enumerate(kills, 1):
        end = len(start) + at * len(kill)
        status, *after = outputs[end - len(LOOK) - 1:end]
        assert "State:\tS" in status and "TracerPid:\t0" in status, kill
        assert after == before, kill
    assert len(run.files) > len(kills) / 4
    for name in run.files:
        assert "damaged" not in stint("report", run.save(name, tmp_path)).stderr
