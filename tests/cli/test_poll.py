"""Polling on this machine, and the replay of what agents recorded on real Linux 2.6 kernels."""

import os
import subprocess

import pytest
from support import ROOT, STINT, named, needs_root, program, refusal, stint, stint_csv, stint_json
from truth import truth

RECORDINGS = ROOT / "tests/truth/recordings"
# The least share of time given to the right thread, of runs seen, and of edges within 20 us:
# a little under what the solver makes of each recording.
FLOORS = {
    "2.6.35-ppc-bare-poll": (0.94, 0.98, 0.58),
    "2.6.35-ppc-bare-mem": (0.985, 0.99, 0.88),
    "2.6.35-ppc-debug-poll": (0.95, 0.98, 0.75),
    "2.6.32-arm-bare-poll": (0.97, 0.98, 0.75),
    "2.6.32-arm-davinci-poll": (0.90, 0.93, 0.22),
    "2.6.32-i386-debug-poll": (0.975, 0.99, 0.87),
    "2.6.32-i386-dual-debug-poll": (0.95, 0.99, 0.73),
}


@pytest.mark.parametrize("name", FLOORS)
def test_replay(name):
    trace = RECORDINGS / f"{name}.stint"
    score = truth.score(trace, trace.with_suffix(".log"))
    found = score.time_right, score.runs_seen, score.edges_close
    assert all(share >= floor for share, floor in zip(found, FLOORS[name])), score
    assert score.edges_honest >= 0.99, score
    report = stint_json("report", trace)
    assert report["system"].startswith(f"Linux {name[:6]}") and not report["exact"]
    assert named(report["threads"], "sibling-rt")["priority"] == "FIFO 30"


def test_a_gap_in_a_polled_trace_is_unknown_time(tmp_path):
    whole = RECORDINGS / "2.6.35-ppc-bare-poll.stint"
    data = whole.read_bytes()
    middle = len(data) // 2
    (tmp_path / "torn.stint").write_bytes(data[:middle] + data[middle + 100:])
    before, after = ({thread["tid"]: thread["run_ns"] for thread in report["threads"]} for report
                     in (stint_json("report", whole), stint_json("report", "torn.stint", status=1)))
    assert after[-1] > before.get(-1, 0) + 150e6
    assert all(run_ns <= before[tid] + 3e6 for tid, run_ns in after.items() if tid != -1)


@needs_root
@pytest.mark.live
def test_poll_on_this_machine():
    """In a pid namespace, so that whatever else runs here is there but cannot be seen."""
    cpu = str(max(os.sched_getaffinity(0)))
    subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", "taskset", "-c", cpu,
                    STINT, "record", "--source", "poll", "-e", "switches,wakeups,irqs", "--",
                    program(truth.SOURCE), "201", "1000", "log", "--cpu", cpu], check=True)
    score = truth.score("trace.stint", "log")
    assert score.time_right > 0.8 and score.runs_seen > 0.9, score
    assert "placed" in stint("report").stdout


def test_mem_is_refused_before_dev_mem_is_opened_on_a_64_bit_kernel():
    done = stint("record", "--source", "mem", "-e", "switches", "--", "true")
    assert "it needs a 32-bit kernel" in done.stderr


def test_text_folds_polls_and_csv_does_not():
    trace = RECORDINGS / "2.6.35-ppc-bare-mem.stint"
    folded, whole = (stint("switches", trace, *more).stdout.splitlines()
                     for more in ([], ["--polls"]))
    assert "polls are left out" in folded[-1] and len(folded) < len(whole) / 3
    assert len(whole) == len(stint_csv("switches", trace)) + 1


def test_limits_are_refused():
    record = "record", "--source", "poll"
    assert "at most 25" in refusal(*record, "--poll-cpu", "90", "--", "true")
    assert "at most 100ms" in refusal(*record, "--poll-period", "1s", "--", "true")
