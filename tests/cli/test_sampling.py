"""Sampling real programs on this machine, by perf events and by ptrace."""

import contextlib
import math
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import cross
import pytest
import support
from far_end import board_dir  # noqa: F401
from support import (STINT, as_nobody, events, named, needs_root, refusal, stint, stint_json,
                     wait_until)

SAMPLERS = ["perf", "ptrace"]


def shares(*flags):
    return support.program("tests/programs/shares.c", *flags)


def profile(*command, options=(), reading=()):
    stint("record", "-e", "stacks", *options, "--", *command)
    return stint_json("report", *reading)


def total(report, function):
    return named(report["functions"], function)["total_percent"]


def names(report):
    return {row["name"] for row in report["functions"]}


def is_near(percent, expected, count):
    """Within four standard errors of so many samples, and a point."""
    return abs(percent - expected) <= 1 + 4 * math.sqrt(expected * (100 - expected) / count)


@contextlib.contextmanager
def running(*command, **options):
    """Runs a program that creates the file "ready" once it is."""
    with subprocess.Popen([*map(str, command), "ready"], **options) as process:
        try:
            wait_until(Path("ready").exists)
            yield process
        finally:
            process.kill()


def parked(workers, depth, *flags, **environment):
    return running(support.program("tests/programs/parked.c", *flags), workers, depth,
                   env={**os.environ, **environment}, stdout=subprocess.DEVNULL)


def of_threads(pid, key):
    return {re.search(rf"^{key}:\s+(\S+)", path.read_text(), re.M)[1]
            for path in Path(f"/proc/{pid}/task").glob("*/status")}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_shares_of_time(sampler):
    report = profile(shares(), "split", 400, options=["--sampler", sampler, "-F", 2000],
                     reading=["--called-by", "burn"])
    assert report["sampler"] == sampler and report["cut_percent"] == 0
    for function, share in {"seventy": 70, "twenty": 20, "ten": 10}.items():
        assert is_near(total(report, function), share, report["samples"]), function
    assert total(report, "_start") == total(report, "main") == 100
    line = stint_json("report", "--by", "line")["lines"][0]
    assert (line["name"], Path(line["file"]).name) == ("burn", "shares.c")


@needs_root
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_waits_have_stacks(sampler):
    stint("record", "-e", "switches,stacks", "--sampler", sampler, "--", shares(), "waits", 700)
    report = stint_json("report", "--wall")
    assert sampler == "ptrace" or total(report, "long_nap") > total(report, "short_nap") > 0
    assert total(report, "long_nap") > 0
    # A sample on the CPU can land there; the waits, which are most of the time, must not.
    assert "do_nanosleep" not in names(report) or total(report, "do_nanosleep") < 5
    assert "hrtimer_nanosleep" in names(stint_json("report", "--wall", "--kernel-waits"))


@needs_root
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_threads_that_were_already_waiting(sampler):
    with parked(2, 3) as process:
        stint("record", "-e", "switches,stacks", "--sampler", sampler, "-p", process.pid, "-d",
              "0.4s")
        assert process.poll() is None
    report = stint_json("report", "--wall")
    assert {"take_gate", "poller", "main"} <= names(report) and report["cut_percent"] == 0


@needs_root
def test_a_storm_of_switches_is_thinned_without_loss():
    pingpong = support.program("tests/programs/pingpong.c")
    stint("record", "-e", "switches,stacks", "--", pingpong, 50000)
    assert 0 < len(events("trace.stint", "BLOCKED_AT")) < 10000
    assert all(not loss["classes"] & 8 for loss in events("trace.stint", "LOSS"))


@needs_root
def test_through_the_kernel_and_the_vdso():
    report = profile("dd", "if=/dev/zero", "of=/dev/null", "bs=4k", "count=100000")
    assert named(report["functions"], "vfs_read")["module"] == "[kernel]"
    profile(shares(), "clock", 100)
    assert any(row["module"] == "[vdso]"
               for row in stint_json("report", "--called-by", "ask_time")["functions"])


def test_a_wide_frame_is_whole_or_marked_as_cut():
    burning = ["--called-by", "burn"]
    whole = profile(shares(), "deep", 100, options=["--sampler", "ptrace", "-F", 1000],
                    reading=burning)
    assert total(whole, "main") == 100
    cut = profile(shares(), "deep", 100, reading=burning)
    assert cut["cut_percent"] == total(cut, "[cut]") == total(cut, "wide") == 100
    assert "100.0% in stacks that lack their outer frames" in stint("report", *burning).stdout


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_through_the_frames_of_a_jit(sampler):
    report = profile(shares(), "jit", 100, options=["--sampler", sampler, "-F", 1000],
                     reading=["--called-by", "burn"])
    assert total(report, "[unknown]") == total(report, "main") == 100
    assert report["cut_percent"] == 0


def test_short_lived_processes_at_one_address():
    """Each exec puts other code where the last program's was."""
    other = shares("-no-pie", "-Dseventy=rival", "-Dburn=scorch", "-O1")
    script = f"for i in 1 2 3 4 5 6 7 8; do {shares('-no-pie')} split 8; {other} split 8; done"
    profile("sh", "-c", script, options=["-F", 4000])
    stacks = [sample["stack"] for sample in events("trace.stint", "SAMPLE")]
    pairs = {tuple(stack[stack.index("main") + 1:][:2]) for stack in stacks
             if {"seventy", "rival"} & set(stack) and {"burn", "scorch"} & set(stack)}
    assert pairs == {("seventy", "burn"), ("rival", "scorch")}


def test_a_stripped_program_is_named_later():
    """Its own unwind tables are gone too, so only the kept bytes can finish the stacks."""
    built = shares("-fno-asynchronous-unwind-tables")
    Path("debug").mkdir()
    shutil.copy(built, "debug")
    subprocess.run(["strip", "-o", "shares", built], check=True)
    before = profile("./shares", "split", 100)
    lacking = [row for row in before["unnamed_modules"] if row["module"] == "shares"][0]
    assert "burn" not in names(before) and lacking["self_percent"] > 25 and lacking["tried"]
    assert lacking["reason"] in stint("report").stdout

    stint("resolve", "trace.stint", "--debug-dir", "debug", "-o", "named.stint")
    shutil.rmtree("debug")
    os.remove("shares")
    after = stint_json("report", "named.stint", "--called-by", "burn")
    assert total(after, "main") == 100 and "seventy" in names(after)
    stint("resolve", "named.stint", "--sysroot", ".", "-o", "named.stint")
    assert stint_json("report", "named.stint", "--called-by", "burn") == after


@pytest.mark.parametrize("link", [[], ["-Wl,--build-id=none"]], ids=["build-id", "none"])
def test_a_trace_copied_from_a_board(link):
    shutil.copy(shares(*link), "shares")
    subprocess.run([cross.agent("x86_64"), "record", "-e", "stacks", "-o", "raw.stint", "--",
                    "./shares", "split", "100"], check=True)
    in_sysroot = Path("root" + os.getcwd())
    in_sysroot.mkdir(parents=True)
    shutil.move("shares", in_sysroot)
    shutil.copy(shares(*link, "-Dburn=scorch", "-O1"), "shares")

    stint("resolve", "raw.stint", "-o", "trace.stint")
    wrong = stint_json("report")
    assert not {"scorch", "burn", "main"} & names(wrong) and wrong["cut_percent"] > 50
    assert wrong["functions"][0]["name"].startswith("shares+0x")
    assert "build" in wrong["unnamed_modules"][0]["reason"]
    assert events("trace.stint", "STACK_COPY")

    stint("resolve", "trace.stint", "--debug-dir", in_sysroot, "-o", "trace.stint")
    right = stint_json("report", "--called-by", "burn")
    assert total(right, "main") == 100 and right["cut_percent"] == 0
    assert len(events("trace.stint", "STACK_COPY")) < right["samples"] / 10
    assert "burn" in names(stint_json("report", "raw.stint", "--sysroot", "root"))


def test_the_environment_is_not_copied():
    """Not even from processes that are gone before their map can be read."""
    subprocess.run([
        cross.agent("x86_64"), "record", "-e", "stacks", "-F", "5000", "-o", "raw.stint", "--",
        "sh", "-c", "for i in 1 2 3 4 5 6 7 8 9; do /bin/true; done"
    ], env={"SECRET": "z" * 99}, check=True)
    word = int.from_bytes(b"z" * 8, "little") << 1
    coded = bytes(word >> shift & 0x7f | 0x80 for shift in range(0, 63, 7))
    assert events("raw.stint", "SAMPLE") and coded not in Path("raw.stint").read_bytes()


def test_a_deleted_program_keeps_its_names():
    shutil.copy(support.program("tests/programs/parked.c"), "gone")
    with running("./gone", 1, 1, stdout=subprocess.DEVNULL) as process:
        os.remove("gone")
        assert "take_gate" in stint("stack", process.pid).stdout


def test_page_faults():
    report = profile(shares(), "faults", 2000, options=["--sample-on", "page-faults"])
    assert report["sampled_on"] == "page-faults"
    for function, faults in {"touch_many": 1500, "touch_few": 500}.items():
        assert abs(named(report["functions"], function)["self_events"] - faults) < 30


def test_a_hardware_counter_is_sampled_or_refused():
    done = stint("record", "--sample-on", "branch-misses", "--", shares(), "split", 50, status=None)
    if done.returncode:
        assert "has no counter of branch-misses" in done.stderr
    else:
        assert stint_json("report")["sampled_on"] == "branch-misses"


@pytest.mark.parametrize("option, said", [
    (["--sample-on", "luck"], "page-faults"), (["--sampler", "luck"], "perf, ptrace"),
    (["-F", "1000000"], "100000"), (["--stack-kb", "9999"], "256")])
def test_bad_options(option, said):
    assert said in refusal("record", *option, "--", "true", status=2)


def test_an_ordinary_user_can_sample():
    with as_nobody(shares()) as (folder, drop):
        subprocess.run([*drop, "./stint", "record", "--", "./shares", "split", "100"], cwd=folder,
                       check=True)
        may_use_perf = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) <= 2
        assert stint_json("report", folder / "trace.stint")["sampler"] == (
            "perf" if may_use_perf else "ptrace")
        assert total(stint_json("report", folder / "trace.stint", "--called-by", "burn"),
                     "main") == 100


REAL_PROGRAMS = {
    "pigz": "pigz -9 -p 2 -c /usr/bin/python3",
    "sqlite3": "sqlite3 :memory: 'with recursive n(i) as (select 1 union all select i + 1 from n "
               "limit 400000) select count(distinct i * 7919 % 100003) from n'",
    "python3": "/usr/bin/python3 -c 'import json\n"
               "for i in range(60000): json.loads(json.dumps({i: [i] * 9}))'",
    "g++": "echo '#include <regex>' | g++ -fsyntax-only -x c++ -",
}


@pytest.mark.parametrize("name", REAL_PROGRAMS)
def test_real_programs_unwind_to_their_entry(name):
    report = profile("sh", "-c", REAL_PROGRAMS[name] + " > /dev/null", options=["-F", 2000])
    assert report["samples"] > 100 and report["cut_percent"] <= 1


def test_functions_agree_with_perf():
    """Both sample the same run. As root, perf would mount tracefs for everyone."""
    perf = "unshare --mount perf" if os.geteuid() == 0 else "perf"
    stint(
        "record", "-e", "stacks", "-F", 3001, "--", "sh", "-c",
        f"{perf} record -q -N -B -o perf.data -F 2503 -e cpu-clock:u -- {REAL_PROGRAMS['sqlite3']}")
    text = subprocess.run(f"{perf} report -i perf.data -n --sort sym --stdio".split(),
                          capture_output=True, text=True).stdout
    theirs = {name: int(count) for count, name in re.findall(r"% +(\d+) +\[\.\] (\S+)", text)}
    ours = {
        row["name"]: row["self"]
        for row in stint_json("report", "--process", "sqlite3")["functions"]
        if row["module"] != "[kernel]"
    }
    count = sum(theirs.values())
    for name in [name for name in theirs if name.startswith("sqlite3")][:5]:
        assert is_near(100 * ours[name] / sum(ours.values()), 100 * theirs[name] / count,
                       count / 2), name


@pytest.mark.parametrize(
    "options",
    [["--sampler", "ptrace", "-F", 3000], ["--sampler", "ptrace", "--snapshots", 10**6, "-F", 500]],
    ids=["samples", "snapshots"])
def test_stops_do_not_disturb(options):
    stint("record", "-e", "stacks", *options, "--", support.program("tests/programs/undisturbed.c"),
          700)
    assert stint_json("report")["samples"] + len(events("trace.stint", "BLOCKED_AT")) > 5


@pytest.mark.parametrize("options", [["-F", 3000], ["--snapshots", 10**6, "-F", 1000]],
                         ids=["samples", "snapshots"])
@pytest.mark.parametrize("compiler", ["gcc", "i686-linux-gnu-gcc"])
def test_stops_cut_no_transfer_short(options, compiler):
    """On i386, glibc makes the calls on sockets through socketcall()."""
    stint("record", "-e", "stacks", "--sampler", "ptrace", *options, "--",
          support.program("tests/programs/transfers.c", "-static", compiler=compiler), 120)
    assert stint_json("report")["samples"] + len(events("trace.stint", "BLOCKED_AT")) > 20


@pytest.mark.parametrize("agent, subject", [("x86_64", "i386"), ("i386", "i386"),
                                            ("i386", "x86_64")])
def test_stops_do_not_disturb_across_word_sizes(agent, subject):
    program = cross.build(subject, "tests/programs/undisturbed.c")
    for options in (["-F", "3000"], ["--snapshots", "1000000", "-F", "500"]):
        subprocess.run([cross.agent(agent), "record", "-e", "stacks", "--sampler", "ptrace",
                        *options, "--", program, "300"], check=True)
    assert events("trace.stint", "BLOCKED_AT")


@pytest.mark.parametrize("agent", ["x86_64", "i386"])
@pytest.mark.parametrize("sampler", ["ptrace", "proc"])
def test_a_32_bit_program_waits_with_its_whole_stack(agent, sampler):
    """musl's unwind tables miss what it pushes for a system call."""
    with running(cross.build("i386", "tests/programs/parked.c"), 1, 2,
                 stdout=subprocess.DEVNULL) as process:
        subprocess.run([cross.agent(agent), "record", "-e", "stacks", "--snapshots", "1",
                        "--sampler", sampler, "-p", str(process.pid)], check=True)
        assert process.poll() is None
    stacks = [" ".join(wait["stack"]) for wait in events("trace.stint", "BLOCKED_AT")]
    assert any(stack.startswith("__clone start worker descend descend take_gate ")
               for stack in stacks)
    assert not any("[cut]" in stack for stack in stacks)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_32_bit_agent_samples(sampler):
    subprocess.run([cross.agent("i386"), "record", "-e", "stacks", "--sampler", sampler, "-F",
                    "2000", "--", cross.build("i386", "tests/programs/shares.c"), "split", "300"],
                   check=True)
    report = stint_json("report", "--called-by", "burn")
    assert total(report, "main") == 100 and is_near(total(report, "seventy"), 70, report["samples"])


def test_a_killed_recorder_leaves_the_program_running():
    with running(support.program("tests/programs/undisturbed.c"), 0) as process:
        for number in [signal.SIGKILL, signal.SIGINT] * 4:
            with subprocess.Popen([
                    STINT, "record", "-e", "stacks", "--snapshots", "1000000", "-F", "1000",
                    "--sampler", "ptrace", "-p",
                    str(process.pid), "-o", "-"
            ], stdout=subprocess.PIPE, start_new_session=True) as recorder:
                recorder.stdout.read(1)
                time.sleep(random.uniform(0, 0.03))
                os.killpg(recorder.pid, number)
                recorder.stdout.read()
            wait_until(
                lambda: process.poll() is not None or of_threads(process.pid, "TracerPid") == {"0"})
        assert not of_threads(process.pid, "State") & {"T", "t"}
        process.terminate()
        assert process.wait() == 0


def groups(*arguments):
    return {
        group["threads"][0]["name"]: group
        for group in stint_json("stack", *arguments)["stacks"]
    }


def functions_in(group):
    return [frame["name"] for frame in group["frames"] if frame["module"] == "parked"]


@pytest.mark.parametrize("flags", [["-O2"], ["-O0"], ["-DVARIABLE_FRAME"]], ids=str)
def test_stack_groups_threads(flags):
    with parked(5, 3, *flags, SPINNER="1") as process:
        found = groups(process.pid)
        text = stint("stack", process.pid, "--lines").stdout
        repeated = stint_json("stack", process.pid, "-n", 3, "-F", 100)["stacks"]
        assert process.poll() is None
    assert functions_in(found["worker"]) == ["take_gate", "descend", "descend", "descend", "worker"]
    assert len(found["worker"]["threads"]) == 5
    assert sum(group["count"] for group in repeated if "take_gate" in functions_in(group)) == 15
    assert [found[name]["state"] for name in ("poller", "spinner")] == ["waiting", "running"]
    assert text.startswith("5 threads waiting: worker ") and re.search(
        r"take_gate +\S*parked.c:\d+", text)


@needs_root
def test_stack_does_not_stop_a_running_thread():
    """It is stopped only if it happens to have no CPU, which on a busy machine is often."""
    def stops_none():
        before = of_threads(process.pid, "voluntary_ctxt_switches")
        assert functions_in(groups(process.pid)["spinner"]) == ["spinner"]
        return of_threads(process.pid, "voluntary_ctxt_switches") == before

    with parked(0, 1, SPINNER="1") as process:
        wait_until(stops_none)


@needs_root
def test_stack_shows_the_kernel_on_request():
    with parked(0, 1) as process:
        assert groups(process.pid, "--kernel")["poller"]["frames"][0]["module"] == "[kernel]"
        assert groups(process.pid)["poller"]["frames"][0]["name"] == "epoll_wait"


def test_stack_leaves_a_suspended_program_suspended():
    with parked(1, 2, TOLERANT="1") as process:
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: of_threads(process.pid, "State") == {"T"})
        assert functions_in(groups(process.pid)["worker"])[-1] == "worker"
        wait_until(lambda: of_threads(process.pid, "State") == {"T"})


def test_stack_over_a_link(board_dir):  # noqa: F811
    cross.agent("x86_64")
    with parked(2, 1) as process:
        found = groups(process.pid, "--via", "busybox sh", "--board-dir", board_dir)
    assert functions_in(found["worker"]) == ["take_gate", "descend", "worker"]


def test_stack_says_what_denies_it():
    assert "no process is called" in refusal("stack", "no-such-name")
    with parked(0, 1, TOLERANT="1") as process:
        with subprocess.Popen(["strace", "-o", "/dev/null", "-p", str(process.pid)]) as tracer:
            wait_until(lambda: str(tracer.pid) in of_threads(process.pid, "TracerPid"))
            said = refusal("stack", process.pid)
            tracer.terminate()
    assert f"traced by pid {tracer.pid}" in said


@needs_root
def test_stack_of_another_users_process():
    with parked(0, 1) as process, as_nobody() as (folder, drop):
        done = subprocess.run(
            [*drop, folder / "stint", "stack", str(process.pid)], capture_output=True, text=True)
    assert done.returncode == 1 and "belongs to another user" in done.stderr


@pytest.mark.parametrize("device", ["zero", "urandom"])
def test_stops_do_not_shorten_reads_that_always_fill(device):
    done = stint("record", "--sampler", "ptrace", "-F", 500, "--", "dd", f"if=/dev/{device}",
                 "of=/dev/null", "bs=16M", "count=4")
    assert "4+0 records in" in done.stderr
