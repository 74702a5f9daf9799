"""`stint why` and the flight recorder on whole systems, against stalls that were planted there."""

import re
import subprocess
from pathlib import Path

import pytest

import guest
import planted
from support import ROOT, events, stint, stint_json

GLIBC = {"armv5": ("arm-linux-gnueabi", "ld-linux.so.3"), "ppc32": ("powerpc-linux-gnu", "ld.so.1")}


def built(*names):
    """Debian's glibc and the driver need the kernels that are built here, whatever KERNEL says."""
    return [guest.BOARDS[name] for name in names]


def plant_files(board):
    """The agent and a dynamically linked plant, so that the preload library sees its locks."""
    agent = board.agent()
    files = {"stint-agent": agent, "stint-preload.so": agent.with_name("stint-preload.so")}
    triple, loader = GLIBC.get(board.arch, ("x86_64-linux-gnu", None))
    subprocess.run([f"{triple}-gcc", "-O2", "-g", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include",
                    ROOT / planted.SOURCE, "-o", "plant"], check=True)
    if not loader:
        return {**files, **guest.host_program(Path("plant").resolve())}
    return {**files, "plant": "plant",
            **{f"/lib/{name}": f"/usr/{triple}/lib/{name}" for name in (loader, "libc.so.6")}}


def record(*plant_arguments, options=(), output="t.stint"):
    return ["stint-agent", "record", *options, "-o", output, "--", "plant", *plant_arguments]


def scored(run):
    Path("t.txt").write_text(run[-1].stdout)  # for whoever looks into a failure
    score = planted.score(run.save("t.stint", "."), run[-1].stdout)
    print(score)
    return score


@pytest.mark.parametrize("board", built("arm-bare", "ppc-bare"), ids=str)
def test_planted_stalls_on_a_bare_kernel(board):
    kinds = planted.arguments(2, 6, 40, 4 * planted.ANYWHERE)
    score = scored(board.run([record(*kinds)], plant_files(board)))
    assert len(score.planted) >= 40 and score.right >= 0.9 and score.count("unjust") == 0


@pytest.mark.parametrize("board", built("pc-ftrace"), ids=str)
def test_planted_stalls_with_an_exact_source(board):
    """The quota comes last, since a process cannot leave it behind and be real-time again."""
    kinds = planted.arguments(3, 6, 25, 2 * planted.ANYWHERE + ["timer-storm", "rt-limit"])
    run = board.run(["mount cgroup2 /sys/fs/cgroup",
                     "write /sys/fs/cgroup/cgroup.subtree_control +cpu",
                     record(*kinds, "quota")], plant_files(board))
    score = scored(run)
    assert score.right >= 0.95 and score.count("unjust") == 0
    for kind in ("timer-storm", "rt-limit", "quota"):
        assert score.of(kind)[0].verdict == "right"


@pytest.mark.parametrize("board", built("pc-dual"), ids=str)
def test_a_holder_on_another_cpu(board):
    score = scored(board.run([record(1, 6, 20, "far-holder")], plant_files(board)))
    assert score.count("right") == 1


@pytest.mark.parametrize("board", built("arm-coarse"), ids=str)
def test_the_video_recorders_kind_of_kernel(board):
    kinds = ["hog", "stranger", "threaded-irq", "driver-wait", "driver-sleep"]
    files = {**plant_files(board), "slow.ko": board.module("tests/programs/kernel/slow_driver.c")}
    score = scored(board.run(["insmod slow.ko", record(*planted.arguments(4, 21, 60, 2 * kinds))],
                             files))
    assert score.count("right") == 2 * len(kinds)
    assert all(one.found["chain"][-1]["kernel_function"] == "slow_wait_for_frame"
               for one in score.of("driver-wait"))


@pytest.mark.parametrize("board", built("arm-bare", "arm-coarse", "pc-ftrace"), ids=str)
def test_healthy_programs_have_no_stall(board):
    run = board.run([record(5, 6, 6, *3 * ["healthy"])], plant_files(board))
    assert [stall["text"] for stall in stint_json("why", run.save("t.stint", "."))["stalls"]] == []


@pytest.mark.parametrize("board, source", [
    *((board, source) for board in built("arm-bare") for source in ("poll", "mem")),
    *((board, "ftrace") for board in built("pc-ftrace"))], ids=str)
def test_the_flight_recorder_catches_a_late_stall(board, source):
    options = ["--source", source, "--last", "300ms", "--until-stall", "20ms",
               "--thread", "victim*"]
    run = board.run([record(6, 30, 40, "healthy", "healthy", "inversion", *3 * ["healthy"],
                            options=options)], plant_files(board))
    assert scored(run).of("inversion")[0].verdict == "right"
    assert stint_json("why", "t.stint")["trigger"].startswith("victim3 ")
    assert stint_json("report", "t.stint")["duration_ns"] < run[-1].elapsed_us * 1000 / 2


@pytest.mark.parametrize("board", built("arm-bare", "ppc-bare"), ids=str)
def test_a_bare_kernel_names_the_call_that_a_stall_sat_in(board):
    """The scenes' main thread is preempted, and then blocked in vfork."""
    run = board.run(["stint-agent record -o t.stint -- poll_scenes"],
                    files=[board.agent(), board.build("tests/programs/poll_scenes.c")])
    trace = run.save("t.stint", ".")
    blocked_ns = next(event["time_ns"] for event in events(trace, "WAIT_CHANNEL")
                      if re.search("fork|clone", event["data"]))
    since = f"{blocked_ns - stint_json('report', trace)['begin_ns']}ns"
    said = stint("why", trace, "--from", since, "--deadline", "20ms").stdout
    assert re.search(r" in (vfork|clone)\b", said), said
