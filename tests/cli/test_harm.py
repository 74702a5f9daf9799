"""A program that limits itself, or is large, runs under stint as it does alone."""

import os
import re
import shutil
import signal
import subprocess

import pytest

import libcs
from planted_locks import FAULTS, function
from support import ROOT, STINT, events, named, needs_root, program, stint, stint_json

CONFINED = "tests/programs/locks/confined.c"
FUTEX = {"x86_64": 202, "aarch64": 98}[os.uname().machine]


def record(*command, count=1, level="waits", options=(), **more):
    return stint("record", "-e", level, *options, "--", *command,
                 env={**os.environ, "COUNT": str(count)}, **more)


def taken(name):
    result = stint_json("locks", "--check")
    assert result["lost"] == 0 and result["saw_all"]
    return named(result["locks"], name)["acquisitions"]


def sleeps_while_stopped(recorder):
    """Stops the recorder between its program's two pauses, and returns what that prints there."""
    assert recorder.stdout.readline() == b"paused\n"
    recorder.send_signal(signal.SIGSTOP)
    recorder.stdin.write(b"g")
    sleeps = int(recorder.stdout.readline())
    recorder.send_signal(signal.SIGCONT)
    recorder.stdin.write(b"g")
    return sleeps


@pytest.mark.parametrize("level", ["waits", "locks,waits,heap"])
def test_a_seccomp_filter_that_allows_only_what_threads_need(level):
    record(program(CONFINED), "allow-threads", "threads", "work", count=2000, level=level)
    assert taken("inner_lock") == 4001
    waits = events("trace.stint", "WAIT_BEGIN")
    assert len([wait for wait in waits if wait["stack"][-1] == "work"]) == 4001


def test_a_filter_that_outlives_an_exec():
    record(program(CONFINED), "allow-loading", "exec", "--", program(CONFINED), "threads", count=5)
    assert taken("inner_lock") == 5


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12", "musl"])
@pytest.mark.parametrize("level", ["waits", "locks,waits,heap,calls"])
def test_a_static_launchers_filter_of_only_what_the_program_needs(libc, level, monkeypatch):
    launcher = shutil.copy(program(CONFINED, "-static"), "./launcher")
    command = [libcs.build(libc, "tests/programs/locks/counted.c"), "mutexes"]
    # A preloaded library of any kind has the loader open a file.
    plugin = libcs.build(libc, "tests/programs/locks/plugin.c", "-shared", "-fPIC")
    calls = subprocess.run(["strace", "-fn", "-E", f"LD_PRELOAD={plugin}", *command], check=True,
                           capture_output=True, text=True).stderr
    # Whether a thread has to wait for another differs from run to run.
    numbers = {*re.findall(r"\[ *(\d+)\] \w+\(", calls), str(FUTEX)}
    monkeypatch.setenv("CALLS", " ".join(numbers))
    record("env", launcher, "allow-listed", "exec", "--", *command, level=level)
    reasons = {one["name"]: one["reason"]
               for one in stint_json("locks", "--check", status=1)["unseen"]}
    assert "seccomp filter that the library has not read" in reasons["counted"]


def test_a_filter_that_a_go_program_installs_itself():
    subprocess.run(["go", "build", "-o", "confined", ROOT / "tests/programs/locks/confined.go"],
                   check=True)
    for level in "waits", "locks,waits,heap":
        record("./confined", level=level)
        assert taken("inner_lock") == 200


def test_filters_that_the_recorder_is_under_or_the_library_has_read_keep_it_in():
    launch = [program(CONFINED), "allow-all", "exec", "--"]
    subprocess.run([*launch, STINT, "record", "--", *launch, *launch, program(CONFINED), "work"],
                   check=True)
    assert taken("inner_lock") == 1


@needs_root
def test_a_thread_in_another_pid_namespace_does_not_wait_for_the_recorder():
    with subprocess.Popen([STINT, "record", "-e", "waits", "--", "unshare", "--pid", "--fork",
                           "--mount-proc", program(CONFINED), "pause", "thread-sleeps", "pause"],
                          bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        assert sleeps_while_stopped(recorder) < 100
    assert taken("inner_lock") == 1


def test_the_strict_mode_ends_the_recording_of_a_program_and_not_the_program():
    assert "leaves the library no clock" in record(program(CONFINED), "strict").stderr
    assert [one["name"] for one in stint_json("locks", "--check", status=1)["unseen"]] == [
        "confined"]


@pytest.mark.parametrize("level", ["waits", "locks,waits,heap"])
def test_a_program_that_forbids_the_cycle_counter(level):
    record(program(CONFINED), "forbid-counter", "work", "threads", count=3, level=level)
    assert taken("inner_lock") == 7


@pytest.mark.parametrize("level", ["waits", "locks,waits,heap"])
def test_thread_sanitizer_finds_the_same_cycle_as_without_stint(level):
    built = program(FAULTS, "-fsanitize=thread")
    alone = subprocess.run(["setarch", "-R", built, "inversion"], capture_output=True,
                           text=True)
    traced = record("setarch", "-R", built, "inversion", status=alone.returncode, level=level)
    assert alone.stderr.count("lock-order-inversion") == 2
    assert traced.stderr.count("lock-order-inversion") == 2
    assert [one["kind"] for one in stint_json("locks")["findings"]] == ["lock-order"]


@pytest.mark.parametrize("number", [signal.SIGXFSZ, signal.SIGPIPE, signal.SIGINT, signal.SIGHUP,
                                    signal.SIGTERM, signal.SIGQUIT])
def test_an_ignored_signal_stays_ignored(number):
    command = ["grep", "^Sig[IB]", "/proc/self/status"]
    ignore = {"preexec_fn": lambda: signal.signal(number, signal.SIG_IGN)}
    alone = subprocess.run(command, capture_output=True, text=True, **ignore)
    assert stint("record", "--", *command, **ignore).stdout == alone.stdout


def test_idle_threads_take_no_room_from_busy_ones():
    record(program(CONFINED), "idlers", "threads", count=1000, options=["--buffer", "4096"])
    assert taken("inner_lock") == 1000


def test_default_events_are_lost_sooner_than_make_a_program_wait():
    with subprocess.Popen([STINT, "record", "--buffer", "128", "-e", "waits", "--",
                           program(CONFINED), "pause", "count-sleeps", "pause"], bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          env={**os.environ, "COUNT": "100000"}) as recorder:
        sleeps = sleeps_while_stopped(recorder)
    assert sleeps < 100  # for page faults; a wait for the recorder would be thousands
    done = stint("locks", "--check", status=1)
    assert "events were lost" in done.stderr and "No lock was used" not in done.stdout


def added_kb(*cases, count, level="waits", flags=()):
    built = program(CONFINED, *flags)
    environment = {**os.environ, "COUNT": str(count), "MALLOC_ARENA_MAX": "1"}
    alone = subprocess.check_output([built, *cases, "size"], env=environment)
    traced = stint("record", "-e", level, "--", built, *cases, "size", env=environment).stdout
    return int(traced) - int(alone)


def test_the_memory_that_mlockall_would_lock():
    process = added_kb("work", "threads", "idlers", count=1)
    assert process <= 256
    assert added_kb("work", "idlers", count=100) - process <= 8 * 100
    assert added_kb("idlers", count=1000) - process <= 8 * 1000


def test_the_memory_of_exact_calls():
    assert added_kb("idlers", count=200, level="calls", flags=["-finstrument-functions"]) < 4000


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12", "musl"])
def test_each_opened_library_is_found_without_reading_all_mappings_again(libc):
    plugin = libcs.build(libc, "tests/programs/locks/plugin.c", "-shared", "-fPIC")
    for number in range(50):
        shutil.copy(plugin, f"lib{number}.so")
    host = libcs.build(libc, "tests/programs/locks/awkward.c")
    os.environ["PLUGINS"] = ":".join(f"./lib{number}.so" for number in range(50))
    try:
        record("strace", "-o", "calls", "-e", "trace=openat", host, "plugins")
    finally:
        del os.environ["PLUGINS"]
    assert "/proc/self/maps" not in open("calls").read()
    assert sum(site["acquisitions"] for lock in stint_json("locks")["locks"]
               for site in lock["take_sites"] if function(site["site"]) == "plugin_work") == 50


@pytest.mark.parametrize("is_renewed", [True, False])
def test_a_read_write_lock_made_anew_starts_with_no_order(is_renewed):
    record(program(CONFINED), "renew-rwlock", count=int(is_renewed))
    kinds = [one["kind"] for one in stint_json("locks")["findings"]]
    assert kinds == ([] if is_renewed else ["lock-order"])


OTHER_WAYS = "tests/programs/heap/other_ways.c"


def blocks_by_size():
    heap = stint_json("heap", "--check")
    assert heap["findings"] == [] and heap["notices"] == []
    return {site["allocated_bytes"] // site["allocations"]: site["unfreed_bytes"]
            for site in heap["sites"] if site["allocations"] == 100}


def test_blocks_pass_to_and_from_a_deeply_bound_plug_in():
    plugin = program(OTHER_WAYS, "-DPLUGIN", "-shared", "-fPIC", "-fno-builtin")
    record(program(OTHER_WAYS), plugin, level="heap")
    assert blocks_by_size() == {1000: 0, 5000: 0}


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt"])
def test_jemallocs_own_calls(binding):
    record(program(OTHER_WAYS, "-DJEMALLOC", "-ljemalloc", binding), level="heap")
    assert blocks_by_size() == {10: 0, 20: 0, 1000: 0, 5000: 0}


def test_an_allocators_unknown_calls_are_a_doubt_and_not_a_finding():
    record(program(OTHER_WAYS, "-DTCMALLOC", "-l:libtcmalloc_minimal.so.4"), level="heap")
    heap = stint_json("heap", "--check", status=1)
    assert heap["findings"] == [] and "allocator's own functions" in heap["notices"][0]
