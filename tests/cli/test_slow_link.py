"""An agent whose reader does not keep up."""

import subprocess
from pathlib import Path

import cross
import support
from support import events, needs_root, stint, stint_json, wait_until


def record_unread(rounds, event_list):
    """Records a storm of switches, and reads the stream only when the storm is over."""
    pingpong = support.program("tests/programs/pingpong.c")
    with subprocess.Popen([cross.agent("x86_64"), "--source", "perf", "-e", event_list, "-o", "-",
                           "--", "sh", "-c", f"{pingpong} {rounds} >/dev/null; : >done"],
                          stdout=subprocess.PIPE) as agent:
        wait_until(Path("done").exists)
        Path("t.stint").write_bytes(agent.stdout.read())
    assert agent.returncode == 0


def test_the_queue_is_bounded_and_the_gap_shows():
    record_unread(200_000, "switches")
    assert Path("t.stint").stat().st_size < 800_000
    report = stint_json("report", "t.stint")
    kept = len(events("t.stint", "SWITCH"))
    assert kept > 20_000 and kept + report["lost"] >= 400_000 and not report["exact"]
    unknown = [thread for thread in report["threads"] if thread["tid"] == -1]
    assert unknown[0]["run_ns"] > 0
    done = stint("report", "t.stint")
    assert "link is too slow" in done.stdout + done.stderr and "cut" not in done.stderr


@needs_root
def test_wakeups_go_before_switches():
    record_unread(200_000, "switches,wakeups")
    kinds = "".join(event["kind"][0] for event in events("t.stint", "SWITCH", "WAKEUP"))
    assert kinds.count("W") > 1000 and "S" * 10_000 in kinds
    assert any(loss["classes"] == 2 and loss["count"] > 10_000
               for loss in events("t.stint", "LOSS"))


def test_the_agent_ends_when_its_reader_has_gone():
    with subprocess.Popen([cross.agent("x86_64"), "--source", "perf", "-e", "switches", "-o", "-",
                           "--", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as agent:
        agent.stdout.read(8)
        agent.stdout.close()
        assert agent.wait() == 1
        assert b"Broken pipe" in agent.stderr.readline()
