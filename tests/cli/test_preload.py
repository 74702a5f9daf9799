"""The preload library does no harm and loses nothing, whatever the program or the recorder does."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import cross
import heap_support
import libcs
from planted_locks import CASES, COUNTED, check_counted, function, functions
from support import (BUILD, STINT, as_nobody, events, named, needs_root, program, refusal, stint,
                     stint_json)
from why_stories import TRACED

FOLDER = "tests/programs/locks"
AWKWARD = f"{FOLDER}/awkward.c"
HARMED = f"{FOLDER}/harmed.c"


def record(*command, level="waits", options=(), count=1, env=None, **more):
    done = stint("record", "-e", level, *options, "--", *command,
                 env={**os.environ, "COUNT": str(count), **(env or {})}, **more)
    was_killed = more.get("status", 0) > 128
    assert done.stderr.count("\n") == 1 + was_killed, done.stderr
    result = stint_json("locks")
    assert result["findings"] == [] and result["lost"] == 0
    return {**result, "stdout": done.stdout}


def taken(result, name):
    return sum(lock["acquisitions"] for lock in result["locks"] if function(lock["name"]) == name)


@pytest.mark.parametrize("level", ["waits", "locks"])
@pytest.mark.parametrize("end, number", [("die", signal.SIGKILL), ("crash", signal.SIGSEGV)])
def test_a_killed_program_loses_nothing(end, number, level):
    result = record(program(AWKWARD), "contend", "take-many", end, level=level, count=12345,
                    status=128 + number)
    assert taken(result, "plain_lock") == 12347
    assert named(result["locks"], "plain_lock")["waits"] == 1


def start_paused(count):
    """A recording with the smallest buffers, whose program waits for a byte and then fills them."""
    recorder = subprocess.Popen(
        [STINT, "record", "-e", "locks", "--buffer", "128", "--", program(AWKWARD), "pause",
         "take-many", "pause"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
        env={**os.environ, "COUNT": str(count)})
    assert recorder.stdout.readline() == b"paused\n"
    return recorder


def test_full_buffers_make_the_program_wait():
    result = record(program(AWKWARD), "take-many", level="locks", count=300_000,
                    options=["--buffer", "128"])
    assert taken(result, "plain_lock") == 300_000


def test_a_paused_recorder_counts_what_it_lost():
    with start_paused(200_000) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        recorder.stdin.write(b"g")
        assert recorder.stdout.readline() == b"paused\n"
        recorder.send_signal(signal.SIGCONT)
        recorder.stdin.write(b"g")
    assert recorder.returncode == 0
    kept = events("trace.stint", "LOCK_ACQUIRE", "LOCK_RELEASE")
    result = stint_json("locks")
    assert 0 < len(kept) == 400_000 - result["lost"] < 400_000
    assert result["findings"] == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_the_program_outlives_the_recorder(number):
    with start_paused(3_000_000) as recorder:
        recorder.send_signal(number)
        recorder.wait()
        recorder.stdin.write(b"gg")
        assert recorder.stdout.read() == b"paused\n"


@pytest.mark.parametrize("case, count", [("many-threads", 10_000), ("threads-at-once", 2000)])
def test_many_threads(case, count):
    result = record(program(AWKWARD), case, count=count)
    assert taken(result, "plain_lock") == count
    assert len({event["tid"] for event in events("trace.stint", "LOCK_COUNT")}) > count / 2


def test_a_million_mutexes():
    result = record(program(AWKWARD), "many-mutexes", count=1_000_000)
    [lock] = result["locks"]
    assert function(lock["name"]) == "made in many_mutexes"
    assert lock["instances"] == lock["acquisitions"] == 1_000_000


@pytest.mark.parametrize("libc, count", [("glibc", 1000), ("glibc-2.12", 50), ("musl", 50)])
def test_forks_and_execs_while_threads_allocate(libc, count):
    result = record(libcs.build(libc, AWKWARD), "fork-and-exec", count=count)
    assert taken(result, "child_lock") == 2 * count


def test_a_fork_that_runs_no_handlers():
    record(program(AWKWARD), "fork-without-libc", level="locks")
    by_thread = Counter(event["tid"] for event in events("trace.stint", "LOCK_ACQUIRE"))
    assert sorted(by_thread.values()) == [2, 5]


def test_descriptors_are_the_programs_own():
    result = record(program(AWKWARD), "replace-descriptors")
    assert taken(result, "plain_lock") == taken(result, "child_lock") == 1
    assert Path("own-file").read_bytes() == b""


@pytest.mark.parametrize("level", ["waits", "locks"])
def test_locks_in_signal_handlers(level):
    result = record(program(AWKWARD), "interrupted", level=level)
    assert taken(result, "plain_lock") == int(result["stdout"])


@pytest.mark.parametrize("flags", [[], ["-O0"], ["-Os", "-fno-pie", "-no-pie"]], ids=" ".join)
def test_stacks(flags):
    result = record(program(AWKWARD, *flags), "stacks")
    [condition] = [lock for lock in result["locks"] if lock["type"] == "condition"]
    stacks = Counter()
    for site in condition["wait_sites"]:
        stacks[";".join(functions(site["stack"]))] += site["waits"]

    def waits_at(start, *further):
        return sum(waits for stack, waits in stacks.items()
                   if stack.startswith(start) and all(part in stack for part in further))

    assert waits_at("time_out;" + "recurse;" * 4 + "by_north;stacks", "main") == 6, stacks
    assert waits_at("time_out;" + "recurse;" * 4 + "by_south;stacks", "main") == 4
    assert waits_at("time_out;" + "recurse;" * 100, "[cut]") == 1
    assert waits_at("time_out;on_signal", "stacks") == waits_at("time_out;in_coroutine") == 1
    assert not waits_at("time_out;" + "recurse;" * 4 + "by_", "[cut]")


def plugin(name, *flags):
    built = program(f"{FOLDER}/plugin.c", "-shared", "-fPIC", f"-DLOCK={name}_lock",
                    f"-DWORK={name}_work", *flags)
    return Path(shutil.copy(built, f"lib{name}.so")).resolve()


def test_a_library_opens_its_sibling_through_origin():
    plugin("sibling")
    first = plugin("first", '-DSIBLING="libsibling.so"', "-Wl,-rpath,$ORIGIN")
    result = record(program(AWKWARD), "plugins", env={"PLUGINS": str(first)})
    assert taken(result, "first_lock") == taken(result, "sibling_lock") == 1


@pytest.mark.parametrize("level", ["waits", "locks"])
def test_libraries_that_take_turns_at_one_address(level):
    result = record(program(AWKWARD), "plugins", level=level,
                    env={"PLUGINS": f"{plugin('north')}:{plugin('south')}:./libnorth.so"})
    assert {lock["name"]: [(function(site["site"]), site["acquisitions"])
                           for site in lock["take_sites"]] for lock in result["locks"]} == {
        "north_lock": [("north_work", 2)], "south_lock": [("south_work", 1)]}


def test_libraries_come_and_go_while_other_threads_walk_through_them():
    result = record(program(AWKWARD), "plugins-in-threads", level="waits,heap", count=200,
                    env={"EVEN": str(plugin("north")), "ODD": str(plugin("south"))})
    assert taken(result, "child_lock") == 600
    stacks = [event["stack"] for event in events("trace.stint", "LOCK_NOTE")]
    assert stacks and all("come_and_go" in stack for stack in stacks)


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12"])
@pytest.mark.parametrize("is_preloaded", [False, True], ids=["linked", "preloaded"])
def test_an_allocator_that_locks_and_an_early_constructor(libc, is_preloaded):
    allocator = libcs.build(libc, f"{FOLDER}/allocator.c", "-shared", "-fPIC", "-fno-builtin")
    if is_preloaded:
        command = ["sh", "-c", f'LD_PRELOAD=$LD_PRELOAD:{allocator} exec "$0" "$@"',
                   libcs.build(libc, AWKWARD)]
    else:
        command = [libcs.build(libc, AWKWARD, "-Wl,--no-as-needed", allocator)]
    result = record(*command, "contend", "fork-and-exec")
    assert taken(result, "early_lock") == 4 and taken(result, "heap_lock") > 0


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12"])
def test_old_condition_variables_reach_their_own_version(libc):
    result = record(libcs.build(libc, f"{FOLDER}/old_condition.c"))
    assert taken(result, "old_lock") == 2


def test_it_does_not_touch_freed_locks():
    assert taken(record(program(HARMED), "free-while-held"), "registry_lock") == 1


@pytest.mark.parametrize("libc", ["glibc", "glibc-2.12", "musl"])
def test_it_never_waits_for_the_loader(libc):
    library = libcs.build(libc, f"{FOLDER}/plugin.c", "-shared", "-fPIC")
    result = record(libcs.build(libc, HARMED), "lock-beside-loader", env={"PLUGINS": str(library)})
    assert taken(result, "registry_lock") == 2
    # Taken inside another lock, it has a stack, and that goes through the library to its caller.
    stacks = [event["stack"] for event in events("trace.stint", "LOCK_NOTE")]
    assert len([stack for stack in stacks if "main" in stack and "plugin_work" in stack]) == 2


def test_a_plug_in_brings_libpthread():
    host = libcs.build("glibc-2.12", f"{FOLDER}/late_threads.c", "-Wl,--as-needed")
    assert b"libpthread" not in host.read_bytes()
    library = libcs.build("glibc-2.12", f"{FOLDER}/plugin.c", "-shared", "-fPIC")
    result = record(host, library)
    assert {lock["type"] for lock in result["locks"]} == {"mutex", "thread"}


@pytest.mark.parametrize("parent", [[], ["sh", "-c", '"$@"; exit', "sh"]], ids=["command", "child"])
def test_locking_all_memory_does_not_lock_the_pool(parent):
    with as_nobody(program(HARMED)) as (folder, drop):
        done = subprocess.run([*drop, "prlimit", f"--memlock={8 << 20}", "./stint", "record", "--",
                               *parent, "./harmed", "lock-memory"],
                              cwd=folder, stdout=subprocess.PIPE, check=True)
        assert int(done.stdout) < 8192  # kB
        assert taken(stint_json("locks", folder / "trace.stint"), "registry_lock") == 1


def test_a_program_with_address_sanitizer_starts():
    result = record(program(AWKWARD, "-fsanitize=address"), "contend")
    assert taken(result, "plain_lock") == 2


NEW_PIDS = ["unshare", "--pid", "--fork"]
LINK_CLOSED = ["bash", "-c", 'exec "$@" 501<&-', "-"]


@needs_root
@pytest.mark.parametrize("mount", [["--mount-proc"], [], LINK_CLOSED],
                         ids=["own-proc", "our-proc", "link-closed"])
def test_a_thread_in_another_pid_namespace_is_one_track(mount):
    stint("record", "--", *NEW_PIDS, *mount, program(AWKWARD), "many-threads",
          env={**os.environ, "COUNT": "5"})
    briefs = {event["tid"] for event in events("trace.stint", "THREAD")
              if event["data"] == "brief" and event["flags"] & TRACED}
    assert len(briefs) == 5
    assert {event["tid"] for event in events("trace.stint", "LOCK_COUNT")
            if event["data"] == "plain_lock"} == briefs
    report = stint_json("report")
    tracks = [thread for thread in report["threads"] if thread["tid"] in briefs]
    assert len(tracks) == len({thread["tid"] for thread in tracks})
    # Each switch that the kernel leaves out spoils the runs on both sides of it.
    assert sum(thread["run_ns"] > 0 for thread in tracks) >= 5 - 2 * report["missed_switches"]


@needs_root
def test_a_thread_in_another_pid_namespace_is_found_while_others_exit():
    stint("record", "-e", "waits", "--", *NEW_PIDS, *LINK_CLOSED, program(AWKWARD),
          "threads-come-and-go", env={**os.environ, "COUNT": "300"})
    assert taken(stint_json("locks"), "plain_lock") == 16 * 300


@needs_root
def test_the_first_program_of_a_pid_namespace_is_not_said_to_lack_the_library():
    assert "preload library" not in stint("record", "--", *NEW_PIDS, "sleep", "2.5").stderr


def test_a_static_program_is_told_of_in_one_line():
    static = program(COUNTED, "-static")
    lines = stint("record", "--", static, "mutexes").stderr.splitlines()
    assert len([line for line in lines if "counted is statically linked" in line]) == 1
    assert "statically linked" in refusal("record", "-e", "locks", "--", static)
    Path("script").write_text(f"#! {static}\n")
    os.chmod("script", 0o755)
    assert "counted is statically linked" in refusal("record", "-e", "locks", "--", "./script")


@needs_root
def test_a_setuid_program_is_told_of():
    shutil.copy(program(COUNTED), "counted")
    os.chown("counted", 65534, -1)
    os.chmod("counted", 0o4755)
    assert "counted is setuid" in refusal("record", "-e", "locks", "--", "./counted")


def test_an_installation_finds_its_library(tmp_path):
    prefix = tmp_path / "a [folder] with spaces"
    for source, place in (STINT, "bin"), (BUILD / "stint-preload.so", "lib/stint"):
        (prefix / place).mkdir(parents=True)
        shutil.copy(source, prefix / place)
    command = [prefix / "bin/stint", "record", "-e", "locks", "--", program(AWKWARD), "contend"]
    subprocess.run(command, check=True)
    assert taken(stint_json("locks"), "plain_lock") == 2
    shutil.rmtree(prefix / "lib")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "has no stint-preload.so" in done.stderr


def test_debian_6_on_i386_by_copying_one_file():
    """The board has the agent and its library; the trace is read elsewhere, under a sysroot."""
    Path("board").mkdir()
    for source in (cross.agent("i386"), cross.agent("i386").with_name("stint-preload.so"),
                   libcs.build("i386", COUNTED)):
        shutil.copy(source, "board")
    subprocess.run(["./stint-agent", "record", "-e", "waits", "-o", "../copied.stint", "--",
                    "./counted", *CASES], cwd="board", check=True)
    copy = Path(f"sysroot{Path.cwd()}")
    copy.mkdir(parents=True)
    shutil.move("board", copy)
    check_counted("copied.stint", "--sysroot", "sysroot")
    stint("view", "copied.stint", "--sysroot", "sysroot", "-o", "page.html")
    assert Path("page.html").stat().st_size > 10_000


def record_emulated(name, events, source, *arguments, flags=()):
    arch, (compiler, *own_flags), root = libcs.EMULATED[name]
    built = program(source, *own_flags, *flags, compiler=compiler)
    return libcs.record_emulated(arch, root, events, built, *arguments)


@pytest.mark.other_cpus
@pytest.mark.parametrize("name", libcs.EMULATED)
def test_other_cpus(name):
    # QEMU has no robust futexes, and those that inherit priority only in the host's byte order.
    cases = [case for case in CASES if case not in ("robust", "inheriting")]
    check_counted(record_emulated(name, "locks", COUNTED, *cases),
                  without=["robust_lock", "inheriting_lock"])


@pytest.mark.other_cpus
@pytest.mark.parametrize("name", ["aarch64", "riscv64", "mips"])
def test_heap_and_calls_on_other_cpus(name):
    trace = record_emulated(name, "heap", heap_support.PLANTED)
    # Debian's RISC-V C library has no unwind tables, so a walk ends inside it.
    heap = stint_json("heap", trace, "--process", "qemu*")
    strdup, = [site["function"] for site in heap["sites"] if site["unfreed_bytes"] == 7]
    assert strdup.startswith("libc.so.6+" if name == "riscv64" else "use_every_form")
    heap_support.check_planted(heap, strdup)
    trace = record_emulated(name, "calls", heap_support.CALLS, flags=["-finstrument-functions"])
    assert heap_support.call_counts(stint_json("report", trace)) == heap_support.CALL_COUNTS
