"""`record --gdb`, through gdbserver, QEMU's stub and a mock of the rest."""

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from firmware import images
from support import STINT, events, named, program, refusal, stint, stint_json, wait_until

# Of lookalike.c.
LOADS = ["filter_block", "update_pid", "rest"]
TASKS = {("audio", "filter_block"), ("control", "update_pid"), ("idle", "rest")}


@pytest.fixture(scope="module")
def elf():
    return images.example("-DWRITE=NULL")


def mock(elf, habit):
    return f"|exec {sys.executable} {images.HERE}/mock_stub.py {elf} {habit}"


@pytest.fixture(scope="module", autouse=True)
def waiting(elf, tmp_path_factory):
    """Recordings that must wait out a stub's silence, which they do beside the other tests."""
    folder = tmp_path_factory.mktemp("waiting")
    with contextlib.ExitStack() as stack:
        yield folder, {habit: stack.enter_context(images.running(
            [STINT, "record", "--gdb", mock(elf, habit), "--elf", elf, "-o", habit,
             *(["-d", "0.2s"] if habit == "deaf" else [])],
            cwd=folder, stderr=subprocess.PIPE, text=True))
            for habit in ("mute", "freezes", "deaf")}


def record_until(samples, *arguments):
    """Records until the trace has so many samples, however slow the machine, then sends Ctrl-C."""
    with images.running([STINT, "record", *arguments], stderr=subprocess.PIPE,
                        text=True) as recorder:
        while recorder.poll() is None and not (
                Path("trace.stint").exists() and os.path.getsize("trace.stint") > 100
                and len(events("trace.stint", "SAMPLE")) >= samples):
            with contextlib.suppress(subprocess.TimeoutExpired):
                recorder.wait(0.2)
        recorder.send_signal(signal.SIGINT)
        said = recorder.communicate()[1]
        assert recorder.returncode == 0, said
    return said


def stacks():
    return [tuple(event["stack"]) for event in events("trace.stint", "SAMPLE")]


def samples():
    """The CPU, the thread's name and the function of each."""
    names = {event["tid"]: event["data"] for event in events("trace.stint", "THREAD")}
    return [(event["cpu"], names.get(event["tid"], "idle"), event["stack"][-1])
            for event in events("trace.stint", "SAMPLE")]


@contextlib.contextmanager
def two_loads():
    """Gives the process, and a function for its counts of rounds, EINTRs and signals."""
    def counts():
        print(file=process.stdin, flush=True)
        return [int(count) for count in process.stdout.readline().split()]

    with images.running([program("tests/programs/two_loads.c")], stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE, text=True) as process:
        while counts()[0] == 0:
            pass
        yield process, counts


def attach(process):
    return f"|exec gdbserver --attach - {process.pid} 2>/dev/null"


def test_gdbserver_gives_whole_stacks_and_leaves_the_program_as_it_was():
    with two_loads() as (process, counts):
        said = record_until(200, "--gdb", attach(process), "--elf", process.args[0])
        rounds, interrupted, signals = counts()
        while counts()[0] == rounds or counts()[2] == signals:
            pass
        assert "TracerPid:\t0" in Path(f"/proc/{process.pid}/status").read_text()
    # Attaching and detaching each stop every thread once. The 200 samples leave a waiting thread
    # alone, but the first few can meet it while it is still on its way back into the wait.
    assert interrupted <= 5 and signals > 0
    assert re.search(r"took \d+ samples, \d+ a second.* halted \d+% of the time", said)
    report = stint_json("report")
    assert report["source"] == "gdb"
    assert named(report["threads"], "worker")["samples"] >= 190
    in_major = [stack for stack in stacks() if stack[-1] == "major"]
    assert sum("major" in stack for stack in stacks()) > sum(
        "minor" in stack for stack in stacks()) > 0
    assert in_major and all(stack[-2] == "compute" and len(stack) > 3 and "[cut]" not in stack
                            for stack in in_major)


def test_a_program_that_gdbserver_starts_is_followed_to_its_end():
    Path("count").write_text("i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done")
    done = stint("record", "--gdb", "|exec gdbserver - /bin/sh count", "--elf", "/bin/sh")
    assert "the program ended" in done.stderr
    assert any("__libc_start_main" in name for stack in stacks() for name in stack)


def test_gdbserver_with_another_build_is_refused_and_the_program_runs_on():
    other = program("tests/programs/two_loads.c", "-O1")
    with two_loads() as (process, counts):
        assert "does not match" in refusal("record", "--gdb", attach(process), "--elf", other)
        assert counts()
    assert not Path("trace.stint").exists()


def test_qemu_gives_whole_stacks_and_is_left_running(elf):
    with images.with_stub(elf) as address:
        record_until(150, "--gdb", address, "--elf", elf)
        assert images.is_running()
    for leaf in ("filter_block", "update_pid"):
        assert {stack for stack in stacks() if stack[-1] == leaf} == {
            ("Reset_Handler", "main", "run_frame", leaf)}


@pytest.mark.parametrize("flags, priority", [
    ([], 2), (["-DZEPHYR"], -2), (["-DZEPHYR", "-DNAMELESS"], -2)],
    ids=["threadx", "zephyr", "zephyr without names"])
def test_tasks_are_known_from_the_elfs_types(flags, priority):
    image = images.bare_metal("lookalike.c", *flags)
    with images.with_stub(image) as address:
        record_until(100, "--gdb", address, "--elf", image)
    assert {sample[1:] for sample in samples() if sample[2] in LOADS} == TASKS
    assert named(stint_json("report")["threads"], "audio")["prio"] == priority


def test_each_of_several_cores_has_its_own_task():
    image = images.bare_metal("lookalike.c", "-DZEPHYR")
    record_until(20, "--gdb", mock(image, "cores"), "--elf", image)
    assert {sample[:2] for sample in samples()} == {(0, "audio"), (1, "radio")}


def test_pyocd_is_asked_for_threads_in_its_way_and_left_listening(elf):
    record_until(20, "--gdb", mock(elf, "pyocd"), "--elf", elf)
    assert {sample[1:] for sample in samples()} == TASKS - {("idle", "rest")}
    assert Path("pyocd.left").read_text() == "running, detached"


@pytest.mark.parametrize("is_halted", [True, False], ids=["halted", "running"])
def test_qemu_is_left_running_by_a_killed_recorder(elf, is_halted):
    def freezes_it():
        recorder.send_signal(signal.SIGCONT)
        time.sleep(random.random() / 100)
        recorder.send_signal(signal.SIGSTOP)
        os.waitpid(recorder.pid, os.WUNTRACED)
        return images.is_running() != is_halted

    with images.with_stub(elf) as address, subprocess.Popen(
            [STINT, "record", "--gdb", address, "--elf", elf], stderr=subprocess.PIPE) as recorder:
        wait_until(Path("trace.stint").exists)
        wait_until(freezes_it)
        recorder.kill()
        recorder.stderr.read()  # until its guardian has gone too
        assert images.is_running()


def test_the_ring_is_read_once_or_followed(elf):
    with images.with_stub(elf) as address:
        record_until(1200, "--gdb", address, "--elf", elf, "--ring", "-d", "200s")
        threads = stint_json("report")["threads"]
        audio, control = (named(threads, name)["run_ns"] for name in ("audio", "control"))
        assert 3.2 < audio / control < 3.8
        stint("record", "--gdb", address, "--elf", elf, "--ring")
        assert images.is_running()
    report = stint_json("report")
    assert report["lost"] == 0 and 0.15e9 < report["duration_ns"] < 0.4e9
    assert named(report["threads"], "display")["functions"][0]["name"] == "draw_digits"


def test_qemu_with_another_elf_is_refused(elf):
    with images.with_stub(elf) as address:
        assert "differs" in refusal("record", "--gdb", address, "--elf", images.example("-O2"))
        assert "another kind of CPU" in refusal("record", "--gdb", address, "--elf", "/bin/sh")
        assert "has no probe" in refusal("record", "--gdb", address, "--ring", "--elf",
                                         images.example(probe=False))
        assert images.is_running()
    assert not Path("trace.stint").exists()


@pytest.mark.parametrize("habit", ["plain", "noisy"])
def test_a_stub_that_lists_threads_names_them(elf, habit):
    record_until(100, "--gdb", mock(elf, habit), "--elf", elf, "-F", "2000")
    names = {event["tid"]: event["data"] for event in events("trace.stint", "THREAD")}
    assert set(names.values()) == {"audio", "control", "asleep"}
    seen = [(names[event["tid"]], event["stack"][-1]) for event in events("trace.stint", "SAMPLE")]
    audio, control = ("audio", "filter_block"), ("control", "update_pid")
    assert seen[:100] == [audio, audio, control, audio] * 25
    assert Path(f"{habit}.left").read_text() == "running"


def test_a_stub_that_hangs_up_leaves_the_samples_so_far(elf):
    assert "ends early" in refusal("record", "--gdb", mock(elf, "hangs-up"), "--elf", elf)
    assert len(stacks()) == 49


def test_a_machine_is_sent_a_continue_after_a_damaged_reply_in_a_sample(elf):
    said = refusal("record", "--gdb", mock(elf, "garbles"), "--elf", elf)
    assert "ends early" in said and "damaged packets" in said
    assert len(stacks()) == 49
    assert Path("garbles.left").read_text() == "running"


def test_usage(elf):
    assert "needs --elf" in refusal("record", "--gdb", "|true", status=2)
    assert "needs --gdb" in refusal("record", "--ring", status=2)
    assert "only stacks" in refusal("record", "--gdb", "|true", "--elf", elf, "-e", "switches")
    assert "not a stub" in refusal("record", "--gdb", elf, "--elf", elf)


@pytest.mark.parametrize("habit, status, words", [
    ("deaf", 0, "took"), ("mute", 1, "does not answer"), ("freezes", 1, "stopped answering")])
def test_silence_is_never_a_hang(waiting, habit, status, words):
    folder, recorders = waiting
    assert words in recorders[habit].communicate()[1]
    assert recorders[habit].returncode == status
    assert (folder / habit).exists() == (habit != "mute")
