"""`stint why` on real programs, recorded on this machine."""

import os
import re
import shutil
import subprocess

import pytest

import planted
from support import BUILD, ROOT, as_nobody, needs_root, program, stint, stint_json

VIDEO = BUILD / "examples/video"


@needs_root
@pytest.mark.live
def test_planted_waits_for_a_disk():
    """The guests, where all other kinds are planted, have no disk."""
    printed = stint("record", "--", program(planted.SOURCE),
                    *planted.arguments(1, 20, 40, 2 * ["disk", "paging"])).stdout
    score = planted.score("trace.stint", printed)
    assert score.count("right") == 4, score


def inversions(trace):
    return [stall for stall in stint_json("why", trace, "--thread", "encoder")["stalls"]
            if stall["cause"] == "priority-inversion" and stall["duration_ns"] > 20_000_000]


@needs_root
@pytest.mark.live
def test_the_demo_and_its_remedy():
    shutil.copytree(VIDEO.parent, "build/examples", ignore=shutil.ignore_patterns("*.stint*"))
    os.symlink(BUILD / "stint", "build/stint")
    shown = subprocess.run([ROOT / "examples/demo", "build"], capture_output=True, text=True,
                           check=True).stdout
    assert re.search(r"encoder \(FIFO 50\) stalled .*: priority inversion\n"
                     r"  waited .* for mutex config_lock in load_settings \(video.c:\d+\)\n"
                     r"  └ held by logger \(FIFO 10\), taken in flush_log \(video.c:\d+\)\n"
                     r"    └ ready but not running for .*: indexer \(FIFO 30\) ran, in crunch .*\n"
                     r"(.*\n)?  try: give config_lock PTHREAD_PRIO_INHERIT\n", shown), shown
    assert inversions("build/examples/trace.stint")
    stint("record", "--", VIDEO, "1", "--inherit")
    assert inversions("trace.stint") == []


def test_the_example_is_explained_to_an_ordinary_user():
    with as_nobody(VIDEO) as (folder, nobody):
        subprocess.run([*nobody, "./stint", "record", "--", "./video"], cwd=folder, check=True)
        stalls = stint_json("why", folder / "trace.stint", "--thread", "encoder",
                            "--deadline", "10ms")["stalls"]
    assert any(stall["chain"][0]["lock"] == "config_lock"
               and stall["chain"][0]["other"]["name"] == "logger" for stall in stalls), stalls


@needs_root
@pytest.mark.live
def test_latencies_agree_with_cyclictests_own():
    """A more urgent cyclictest and a hog share its CPU, so that there is a tail to agree on."""
    script = ("cyclictest -q -p 40 -i 2000 -l 400 -a 0 -t 1 -N -v --default-system & "
              f"taskset -c 0 {program(planted.SOURCE)} 3 6 9 hog hog >&2; wait")
    printed = stint("record", "-e", "switches,wakeups,irqs", "--", "sh", "-c", script).stdout
    theirs = sorted(int(ns) for ns in re.findall(r"^ *0: *\d+: *(\d+)$", printed, re.M))
    threads = stint_json("why", "--thread", "cyclictest")["threads"]
    ours = min(threads, key=lambda one: abs(one["latency"]["count"] - len(theirs)))["latency"]
    print(f"cyclictest: {len(theirs)} wakeups, median {theirs[len(theirs) // 2]} ns, "
          f"mean {sum(theirs) // len(theirs)}, worst {theirs[-1]}; stint: {ours['count']}, "
          f"{ours['median_ns']}, {ours['mean_ns']}, {ours['worst_ns']}")
    # A cycle that is already late does not sleep, and so has no wakeup.
    assert ours["count"] == pytest.approx(len(theirs), rel=0.1) and theirs[-1] > 2_000_000
    # cyclictest reads the clock some microseconds after the switch, on its way out of the call.
    assert ours["worst_ns"] == pytest.approx(theirs[-1], rel=0.05)
    assert ours["median_ns"] == pytest.approx(theirs[len(theirs) // 2], abs=40_000)
