"""Names that a symbol table alone gets wrong: namesakes, moved code, a JIT's, and stint's own."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support import ROOT, events, make_trace, named, needs_root, program, stint, stint_json, tool

ROUNDS = 60_000_000


def build_namesakes(first, second, *flags, compiler="gcc"):
    for name, run in (first, "run_a"), (second, "run_b"):
        Path(name).parent.mkdir(exist_ok=True)
        text = (ROOT / "tests/programs/names/namesake.c").read_text()
        Path(name).write_text(text.replace("RUN", run))
    Path("main.c").write_text("void run_a(long), run_b(long); int main(int count, char **words) "
                              f"{{ run_a({3 * ROUNDS}); if (count == 1) run_b({ROUNDS}); }}")
    subprocess.run([compiler, "-O2", "-pthread", *flags, first, second, "main.c", "-o", "app"],
                   check=True)


def functions(*options):
    return stint_json("report", *options)["functions"]


@pytest.mark.parametrize("files, shown, flags", [
    (["a.c", "b.c"], ["a.c", "b.c"], ["-g", "-gsplit-dwarf"]),
    (["x/util.c", "y/util.c"], ["x/util.c", "y/util.c"], ["-g", "-flto"]),
    (["x/util.c", "y/util.c"], ["util.c", "util.c#2"], [])])
def test_static_functions_of_one_name(files, shown, flags):
    build_namesakes(*files, *flags)
    stint("record", "-e", "stacks", "--", "./app")
    names = {row["name"] for row in functions()}
    assert {f"process ({file})" for file in shown} <= names and "process" not in names
    if "-flto" not in flags:
        only = {row["name"] for row in functions("--called-by", "run_b")}
        assert f"process ({shown[1]})" in only and f"process ({shown[0]})" not in only
    both = {row["name"] for row in functions("--called-by", "process")}
    assert {f"process ({file})" for file in shown} <= both


def test_namesakes_in_locks_and_diff():
    build_namesakes("a.c", "b.c", "-g")
    stint("record", "-e", "stacks,locks", "-o", "both", "--", "./app")
    assert {lock["name"] for lock in stint_json("locks", "both")["locks"]} == {"guard (a.c)",
                                                                               "guard (b.c)"}
    stint("record", "-e", "stacks", "-o", "one", "--", "./app", "only run_a")
    assert named(functions("one"), "process")
    rows = stint_json("diff", "one", "both")["functions"]
    assert named(rows, "process (a.c)")["before"] > 0 == named(rows, "process (b.c)")["before"]


@pytest.mark.parametrize("attaches", [False, True])
def test_code_that_was_moved_keeps_its_names(attaches):
    moved = program("tests/programs/names/moved.c")
    if attaches:
        with subprocess.Popen([moved], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            try:
                stint("record", "-e", "stacks", "-d", "300ms", "-p", process.pid)
            finally:
                process.kill()
    else:
        stint("record", "-e", "stacks", "-d", "500ms", "--", moved)
    assert functions()[0]["name"] == "hot_loop"
    assert named(functions("--called-by", "hot_loop"), "main")


def test_recursion_in_callgrind_annotate():
    make_trace("trace.stint", ["fact events=stacks", "1 -1 -1 BEGIN", "1 -1 7 THREAD pid=7 :app",
                               "2 0 7 SAMPLE stack=main;deep;deep;deep;leaf weight=10",
                               "3 0 7 SAMPLE stack=main;even;odd;even;odd;even weight=20",
                               "4 0 7 SAMPLE stack=main;leaf weight=70"])
    stint("export", "--format", "callgrind", "-o", "out")
    text = subprocess.check_output(["callgrind_annotate", "--inclusive=yes", "--threshold=100",
                                    "--show-percs=no", "--show=cpu", "--auto=no", "out"], text=True)
    costs = {name: int(cost) for cost, name in re.findall(r"^ *(\d+) +\S*:(\S+)", text, re.M)}
    wanted = {"main": 100, "deep": 10, "even": 20, "odd": 20, "leaf": 80}
    assert {name: costs[name] for name in wanted} == wanted


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_nodes_functions():
    Path("app.js").write_text("function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }\n"
                              "console.log(process.pid, fib(37))")
    done = stint("record", "-e", "stacks", "--", "node", "--perf-basic-prof", "app.js")
    os.remove(f"/tmp/perf-{done.stdout.split()[0]}.map")
    hottest = functions()[0]
    assert hottest["module"] == "[jit]" and re.search(r"\bfib \S*app.js:1", hottest["name"])


PID = 4_190_000  # no process has it, unless the kernel's limit was raised


def jit_trace(*addresses, pid=PID, host="board"):
    """A raw trace with a sample at each address, none of which is in a file."""
    lines = [f"fact host={host}", "fact events=stacks", "1 -1 -1 BEGIN",
             f"1 -1 {pid} THREAD pid={pid} :jit"]
    for number, address in enumerate(addresses, 1):
        assert 0 < address < 128
        lines += [f"{number} 0 {pid} RAW_STACK id={number} flags=2 :\\{address:03o}",
                  f"{number} 0 {pid} SAMPLE stack={number} weight=1"]
    subprocess.run([tool("events"), "raw",
                    "trace.stint"], input="\n".join([*lines, "99 -1 -1 END\n"]), text=True,
                   check=True)


def leaves(path):
    return [event["stack"][-1] for event in events(path, "SAMPLE")]


def test_a_map_that_is_given_later():
    jit_trace(0x10, 0x1f, 0x20, 0x30, 0x48, 0x50, 0x60)
    stint("resolve", "trace.stint", "-o", "plain")
    assert set(leaves("plain")) == {"[unknown]"}
    Path(f"perf-{PID}.map").write_bytes(
        b"10 10 first one\n0x30 0x10 int Main.work(int)\r\nnot a line\n40 20 dead\n50 4 \x1b[new\n"
        b"ffffffffffffff00 200 wraps\n60 8 last")
    for source in "trace.stint", "plain":
        stint("resolve", source, "--debug-dir", ".", "-o", "named")
        assert leaves("named") == ["first one", "first one", "[unknown]", "int Main.work(int)",
                                   "[unknown]", "\x1b[new", "last"]
    assert "\x1b" not in stint("report", "named").stdout


def plant_link(path):
    Path("elsewhere").write_text("10 10 work\n")
    path.symlink_to(Path("elsewhere").absolute())


def plant_huge(path):
    path.write_text("10 10 work\n")
    os.truncate(path, 257 << 20)


def plant_as_another_user(path):
    path.write_text("10 10 work\n")
    os.chown(path, 65534, 65534)


@pytest.mark.parametrize("plant, reason", [
    (plant_link, "not a regular file"), (os.mkfifo, "not a regular file"), (plant_huge, "256 MB"),
    pytest.param(plant_as_another_user, "another user's", marks=needs_root)])
def test_a_map_that_cannot_be_trusted(plant, reason):
    jit_trace(0x10)
    Path("root/tmp").mkdir(parents=True)
    plant(Path(f"root/tmp/perf-{PID}.map"))
    assert reason in stint("resolve", "trace.stint", "--sysroot", "root", "-o", "named").stderr
    assert leaves("named") == ["[unknown]"]


def test_a_map_of_an_earlier_process_with_the_same_pid():
    jit_trace(0x10, pid=os.getpid(), host=socket.gethostname())
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    path.write_text("10 10 work\n")
    try:
        assert leaves("trace.stint") == ["work"]
        os.utime(path, (1, 1))
        assert leaves("trace.stint") == ["[unknown]"]
    finally:
        path.unlink()


def test_a_map_that_is_written_at_the_exit_as_javas_is():
    Path("late.c").write_text(r"""
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static void spin(void) { for (volatile long i = 0; i < 100000000; i++) continue; }
        int main(void) {
            char name[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            ((void (*)(void))memcpy(code, spin, 256))();
            usleep(500000);
            sprintf(name, "/tmp/perf-%d.map", getpid());
            fprintf(fopen(name, "w"), "%p 100 compiled\n", code);
            printf("%s", name);
        }""")
    os.remove(stint("record", "-e", "stacks", "--", program(Path("late.c").absolute())).stdout)
    assert functions()[0]["name"] == "compiled"


def test_a_lock_of_a_library_and_no_frames_of_stints():
    Path("pool.c").write_text("""
        #include <pthread.h>
        #include <stdlib.h>
        void *pool_new(void) { void *p = malloc(64); pthread_mutex_init(p, 0); return p; }
        void pool_use(void *p) { pthread_mutex_lock(p); pthread_mutex_unlock(p); }""")
    Path("app.c").write_text("""
        #include <pthread.h>
        void *pool_new(void), pool_use(void *);
        void *jobs_pool(void) { return pool_new(); }
        void *work(void *pool) { for (long i = 0; i < 5000000; i++) pool_use(pool); return 0; }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, work, jobs_pool());
            pthread_join(thread, 0);
        }""")
    subprocess.run("gcc -g -shared -fPIC pool.c -o libpool.so && "
                   "gcc -g app.c -pthread -L. -lpool -Wl,-rpath,$PWD -o app",
                   shell=True, check=True)
    stint("record", "-e", "stacks,waits", "-F", "5000", "--", "./app")
    assert named(stint_json("locks")["locks"], "made in jobs_pool (app.c:4)")
    assert not any("stint" in row["module"] for row in functions())
    stacks = [event["stack"] for event in events("trace.stint", "SAMPLE")]
    assert any(stack[-3:] == ["work", "pool_use", "[tracing overhead]"] for stack in stacks)


@needs_root
def test_a_burst_of_mappings_while_the_recorder_has_no_cpu():
    Path("burst.c").write_text("""
        #include <fcntl.h>
        #include <sys/mman.h>
        int main(int count, char **words) {
            for (int i = 0, fd = open(words[0], O_RDONLY); i < 6000; i++)
                mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
        }""")
    cpu = max(os.sched_getaffinity(0))
    stint("record", "-e", "stacks", "--", "chrt", "-f", 1, program(Path("burst.c").absolute()),
          preexec_fn=lambda: os.sched_setaffinity(0, [cpu]))
    assert len(events("trace.stint", "MAPPING")) > 6000


def test_the_named_program_comes_first():
    lines = ["fact events=switches", "fact cpus=1", "1 -1 -1 BEGIN",
             "1 -1 7 THREAD pid=7 flags=2 :mine", "10 0 0 SWITCH next_tid=7"]
    last = 7
    for tid in range(100, 130):
        lines += [f"{tid * 1000} -1 {tid} THREAD pid={tid} :stranger",
                  f"{tid * 1000} 0 {last} SWITCH next_tid={tid} prev_state=3"]
        last = tid
    lines[4] = "99990 0 0 SWITCH next_tid=7"
    make_trace("trace.stint", lines)
    firsts = [line.split()[0] for line in stint("report").stdout.splitlines()[3:10]]
    assert firsts[0] == "mine" and firsts.count("stranger") <= 5 and firsts[-1] == "..."
    assert stint("report", "-n", "0").stdout.count("\nstranger") >= 29
