"""What the agent takes from a board: memory, and CPU time while it has real-time priority."""

import re

import guest
import pytest
from support import named, stint_json

DOZERS = "tests/programs/dozers.c"


def memory_kb(board, status):
    """An SMP kernel updates VmRSS only every 64 page faults, which is more than the agent takes.
    There all that it has mapped is counted instead."""
    key = "VmSize" if board.arch == "x86_64" else "VmRSS"
    return int(re.search(rf"{key}:\s*(\d+)", status.stdout)[1])


@pytest.mark.parametrize("board", guest.boards("arm-lowres", "pc-ftrace"), ids=str)
def test_memory_is_small_and_flat_for_an_hour(board):
    """Processes come and go. Polls follow the 10 ms tick, which keeps the hour short."""
    status = "cat /proc/$1/status"
    run = board.run(["dozers 500 &", "stint-agent -a -o /dev/null &", "sleep 300", status,
                     "sleep 3300", status, "kill -2 $1", "wait $1"],
                    [board.agent(), board.build(DOZERS)], timeout=800)
    assert run[1].status == 0 and run[1].peak_resident_kb < 2048
    # musl's malloc() maps and unmaps a group of up to 32 KB now and then. A leak of its least
    # block for each process would come to 100 KB.
    assert memory_kb(board, run[5]) <= memory_kb(board, run[3]) + 16 + 32


@pytest.mark.parametrize("board", guest.boards("arm-bare", "arm-coarse"), ids=str)
def test_a_real_time_agent_cannot_starve_the_board(board):
    """More threads wake than a poller can follow, and the kernel's own safety net is off."""
    work = "pingpong 40000 0"
    run = board.run(["write /proc/sys/kernel/sched_rt_runtime_us -1", "dozers 1000 400 &",
                     "sleep 1", work, "stint-agent -p $1 -e switches -o t.stint &",
                     "sleep 1", work, "kill -2 $4", "wait $4"],
                    [board.agent(), board.build(DOZERS), board.build("tests/programs/pingpong.c")])
    threads = stint_json("report", run.save("t.stint", "."))["threads"]
    assert named(threads, "stint-poller")["priority"] == "FIFO 99"
    assert run[6].elapsed_us < 1.5 * run[3].elapsed_us
