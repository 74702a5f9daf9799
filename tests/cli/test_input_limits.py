"""Input past a limit of docs/commands.md is refused at once, in little memory."""

import os
from pathlib import Path

import pytest
from support import capped, events, make_trace, refusal, stint

PREAMBLE, CHUNK_OVERHEAD = 8, 12
SWITCH = "a-7 [{}] d..2 5.000001: sched_waking: comm=b pid=9 prio=49\n"


@pytest.mark.parametrize("command", [["report"], ["why"], ["export", "--format", "folded"]])
def test_a_small_trace_that_unpacks_to_gigabytes(command):
    facts = [f"fact note={letter * 100_000}" for letter in "ab"]
    make_trace("trace.stint", facts + ["5 -1 -1 END"])
    content = Path("trace.stint").read_bytes()
    end = PREAMBLE + CHUNK_OVERHEAD + int.from_bytes(content[PREAMBLE + 4:PREAMBLE + 7], "little")
    Path("trace.stint").write_bytes(content[:end] + content[PREAMBLE:end] * 10_000 + content[end:])
    assert "past the limit of 128 MB plus 100 times" in refusal(*command, **capped())


@pytest.mark.parametrize("frames, fits", [(65536, True), (65537, False)])
def test_the_depth_of_a_stack(frames, fits):
    stack = "main" + ";f" * (frames - 1)
    make_trace("trace.stint", ["fact events=stacks", f"5 0 7 SAMPLE stack={stack}"])
    if fits:
        assert stint("export", "--format", "folded", **capped()).stdout.count(";") == frames
    else:
        assert "past the limit of 65536 frames" in refusal("report", **capped())


def test_endless_input_without_events():
    assert "no events in its first 64 MB" in refusal("import", "/dev/zero", **capped(30))
    assert os.listdir() == []


@pytest.mark.parametrize("line", [SWITCH.format(4096), "x" * 40_000_000 + "\n"],
                         ids=["cpu", "length"])
def test_a_line_past_a_limit_is_skipped(line):
    text = SWITCH.format(4095) + line + SWITCH.format(0)
    assert "skipped 1 line; the first is line 2" in stint("import", "-", input=text,
                                                          **capped(30)).stderr
    assert [event["cpu"] for event in events("trace.stint", "WAKEUP")] == [4095, 0]


def test_a_call_chain_past_the_limit_is_marked_as_cut():
    frames = "".join(f"\t4005d0 f{depth}+0x1 (/bin/a)\n" for depth in range(5000))
    stint("import", "-", input=f"a 7 [000] 5.000001: 1000 cpu-clock:\n{frames}", **capped(30))
    stack = events("trace.stint", "SAMPLE")[0]["stack"]
    assert (len(stack), stack[:2], stack[-1]) == (4097, ["[cut]", "f4095"], "f0")


def test_one_tid_used_a_hundred_thousand_times():
    """As an RTOS does with the address of a task. A search for each event takes minutes."""
    lines = ["fact events=switches"]
    for ns in range(100, 10_000_100, 100):
        lines += [f"{ns} 0 7 THREAD_START pid=7", f"{ns + 10} 0 0 SWITCH next_tid=7",
                  f"{ns + 20} 0 7 SWITCH next_tid=0 prev_state=6"]
    make_trace("trace.stint", lines)
    assert "... and 99981 more" in stint("report", "--by", "thread", **capped()).stdout
