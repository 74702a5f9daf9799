"""Races, bad accesses, lost blocks and cache misses, in programs that `stint cc` has built."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import cross
import libcs
from checks_support import (CXX_FLAGS, FLAGS, FOLDER, SOURCES, differences, events_for, expected,
                            rebuilt, verdicts)
from heap_support import functions_in
from support import ROOT, STINT, named, program, refusal, stint, stint_csv, stint_json

GEOMETRY = "16k,4,32/256k,8,64"


def record(events, *command, options=()):
    stint("record", "-e", events, *options, "--", *command)


def line_of(source, text):
    lines = (ROOT / FOLDER / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def check_cases(source, built):
    cases = expected(built)
    record(events_for(source), built, "all")
    assert differences(cases, verdicts(source, "trace.stint", cases)) == {}


@pytest.mark.parametrize("source", SOURCES)
def test_cases(source):
    check_cases(source, rebuilt(source))


@pytest.mark.parametrize("source", ["races.c", *(pytest.param(source, marks=pytest.mark.wide)
                                                 for source in SOURCES[1:])])
def test_cases_by_clang(source):
    check_cases(source, rebuilt(source, compiler="clang" if source.endswith(".c") else "clang++"))


@pytest.mark.parametrize("libc, source", [
    ("i386", "races.c"), ("i386", "accesses.c"),
    *(pytest.param(*pair, marks=pytest.mark.wide) for pair in [
        ("glibc-2.12", "accesses.c"), ("musl", "races.c"), ("musl", "accesses.c")])])
def test_cases_on_other_c_libraries(libc, source):
    compiler, flags = libcs.LIBCS[libc]()
    if libc == "i386":
        cross.agent("i386")
    check_cases(source, rebuilt(source, *flags, compiler=compiler))


# The peers.

MEMCHECK_WORDS = {
    "Invalid (read|write).*\n(.*\n)*?.*(after|before|inside) a block of size \\S+ alloc": "overrun",
    "unaddressable byte": "overrun",
    "Invalid (read|write).*\n(.*\n)*?.*inside a block of size \\S+ free'd": "use-after-free",
    "uninitialised (value|byte)": "uninitialised-read",
    "Source and destination overlap": "overlap",
    "Invalid free.*\n(.*\n)*?.*free'd": "double-free",
    "Invalid free.*\n(.*\n)*?.*alloc'd": "invalid-free",
    "Mismatched free": "mismatched-free",
    "are definitely lost": "lost",
    "are possibly lost": "possibly-lost",
}


def memcheck_verdict(built, name):
    """That of its first report."""
    said = subprocess.run(["valgrind", "-q", "--leak-check=full", built, name], text=True,
                          capture_output=True).stderr
    return next((verdict for report in re.split(r"^==\d+== $", said, flags=re.M)
                 for words, verdict in MEMCHECK_WORDS.items() if re.search(words, report)), "clean")


def sanitizer_verdict(built, name):
    said = subprocess.run([built, name], text=True, capture_output=True,
                          env={"TSAN_OPTIONS": "atexit_sleep_ms=0"}).stderr
    return "race" if "ThreadSanitizer: data race" in said else "clean"


# docs/checks.md explains each.
PEERS_DIFFER = {
    "races.c": {"fences": ("clean", "race")},
    "accesses.c": {name: ("overlap", "clean")
                   for name in ("memcpy_forwards", "memcpy_backwards", "in_variable")},
}


@pytest.mark.wide
@pytest.mark.parametrize("source", SOURCES)
def test_the_peers_reach_the_cases_verdicts(source):
    if not shutil.which("valgrind"):
        pytest.skip("needs valgrind")
    flags = [*FLAGS, "-fno-builtin", *(CXX_FLAGS if source.endswith(".cc") else [])]
    has_races = events_for(source) == "races"
    built = program(Path(FOLDER, source), *flags, *(["-fsanitize=thread"] if has_races else []))
    cases = expected(built)
    judge = sanitizer_verdict if has_races else memcheck_verdict
    theirs = {name: judge(built, name) for name in cases}
    assert differences(cases, theirs) == PEERS_DIFFER.get(source, {})


@pytest.mark.wide
@pytest.mark.parametrize("data, last", [("16384,4,32", "262144,8,64"),
                                        ("32768,8,64", "1048576,16,64")])
def test_misses_are_those_of_cachegrind(data, last):
    if not shutil.which("valgrind"):
        pytest.skip("needs valgrind")
    subprocess.run(["valgrind", "-q", "--tool=cachegrind", "--cache-sim=yes", f"--I1={data}",
                    f"--D1={data}", f"--LL={last}", "--cachegrind-out-file=theirs",
                    program(Path(FOLDER, "loads.c"), *FLAGS)], check=True)
    theirs = {}
    for line in Path("theirs").read_text().splitlines():
        if line.startswith("fn="):
            sums = theirs.setdefault(line[3:], [0, 0])
        elif line[0].isdigit():
            _, _, _, _, _, read, last_read, _, written, last_written = map(int, line.split())
            sums[:] = sums[0] + read + written, sums[1] + last_read + last_written
    record("cache", rebuilt("loads.c"), options=["--cache", f"{data}/{last}"])
    rows = [row for row in stint_json("cache")["functions"] if row["misses"] > 1000]
    assert len(rows) == 6
    for row in rows:
        print(row["name"], row["misses"], row["last_misses"], theirs[row["name"]])
        assert [row["misses"], row["last_misses"]] == pytest.approx(theirs[row["name"]], rel=0.05,
                                                                    abs=20)


# Races.

def test_a_race_has_its_variable_threads_lines_and_locks():
    record("races", rebuilt("races.c"), "different_locks")
    [race] = stint_json("races")["findings"]
    later, earlier = race["accesses"]
    assert (race["kind"], race["variable"], race["offset"]) == ("race", "counter", 0)
    assert (earlier["function"], earlier["access"]) == ("different_locks_first", "write")
    assert functions_in(later["stack"])[:2] == ["different_locks_second", "run_function"]
    assert later["line"] == earlier["line"] == line_of("races.c", "different_locks")
    assert later["thread"]["tid"] != earlier["thread"]["tid"]
    assert [[lock["name"] for lock in access["locks"]] for access in race["accesses"]] == [
        ["other_lock"], ["lock"]]
    assert "holding mutex other_lock from different_locks_second" in stint("races").stdout
    assert [row["variable"] for row in stint_csv("races")] == ["counter"] * 2
    assert stint_json("races", "--thread", earlier["thread"]["tid"])["findings"] == [race]


def test_a_race_in_a_block_has_its_allocation():
    record("races", rebuilt("races.c"), "in_block")
    [race] = stint_json("races")["findings"]
    assert (race["block"]["size"], race["offset"]) == (40, 28)
    assert race["variable"].startswith("block from in_block (races.c:")


@pytest.mark.parametrize("rule, status", [
    ("race: counter", 0), ("race: write_read_first", 0), ("race: write_read_second", 0),
    ("race: write_read_first ; write_read_second", 0), ("race: write_read_first ; other", 1),
    ("race: other_counter", 1), ("overrun: *", 1)])
def test_a_race_can_be_accepted(rule, status):
    record("races", rebuilt("races.c"), "write_read")
    Path("known").write_text(rule)
    stint("races", "--check", "--suppress", "known", status=status)
    stint("races", "--write-suppressions", "known")
    stint("races", "--check", "--suppress", "known")


def test_a_program_that_was_not_rebuilt_is_not_called_free_of_races():
    record("races", program(Path(FOLDER, "races.c"), *FLAGS), "write_write")
    done = stint("races", "--check", status=1)
    assert "not all was" in done.stdout and "was not built with `stint cc`" in done.stderr


def test_a_shell_around_the_program_does_not_fail_the_check():
    record("races", "sh", "-c", f"{rebuilt('races.c')} same_lock; true")
    assert stint("races", "--check").stdout == "No data races.\n"


def test_libraries_that_were_not_rebuilt_order_threads():
    glib = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0"], text=True)
    check_cases("races", rebuilt("library_races.c", "-fopenmp", *glib.split()))


def test_the_limit_of_memory_is_told():
    record("races", rebuilt("loads.c"), options=["--check-memory", 1])
    assert "limit of memory" in stint("races", "--check", status=1).stderr


# The heap.

def test_a_bad_access_has_its_three_stacks():
    record("accesses", rebuilt("accesses.c"), "used_after_other_thread_freed")
    [finding] = stint_json("heap")["findings"]
    assert [functions_in(finding[key])[0] for key in ("stack", "freed_at", "allocated_at")] == [
        "used_after_other_thread_freed", "free_kept", "used_after_other_thread_freed"]
    assert "read 1 B at offset 0 of a freed block of 24 B" in stint("heap").stdout
    stint("heap", "--check", status=1)
    stint("heap", "--write-suppressions", "known")
    stint("heap", "--check", "--suppress", "known")


@pytest.mark.parametrize("name, offset, size, routine", [
    ("write_before", -1, 10, None), ("word_over_the_end", 6, 6, None),
    ("by_strcpy", 20, 20, "strcpy")])
def test_an_overrun_is_placed_to_the_byte(name, offset, size, routine):
    record("accesses", rebuilt("accesses.c"), name)
    [finding] = stint_json("heap")["findings"]
    assert [finding[key] for key in ("offset", "size", "routine", "access")] == [
        offset, size, routine, "write"]


@pytest.mark.parametrize("name, kinds", [
    ("write_after", ["overrun"]), ("write_before", ["overrun"]), ("by_memset", ["overrun"]),
    ("write_freed", ["use-after-free"]), ("read_after", []), ("many_blocks", [])])
def test_guards_and_the_quarantine_need_no_rebuild(name, kinds):
    record("accesses", program(Path(FOLDER, "accesses.c"), *FLAGS), name)
    heap = stint_json("heap")
    assert [finding["kind"] for finding in heap["findings"]] == kinds
    assert not heap["saw_all"] and "bad reads are seen only in memcpy()" in heap["notices"][0]


def test_lost_blocks_are_told_from_reachable_ones_with_the_heap_alone():
    plain = program(Path(FOLDER, "accesses.c"), *FLAGS)
    keys = ("lost_blocks", "indirectly_lost_blocks", "possibly_lost_blocks", "reachable_blocks")
    for name, blocks in {"freed_only_the_head": [1, 1, 0, 0], "only_inside": [0, 0, 1, 0],
                         "kept_list": [0, 0, 0, 100], "overwritten": [1, 0, 0, 1]}.items():
        record("heap", plain, name)
        heap = stint_json("heap")
        assert [heap[key] for key in keys] == blocks
        stint("heap", "--check")
        stint("heap", "--check", "--leaks", status=blocks[0])
    assert "At exit: 8 B in 1 block lost, 8 B in 1 block still reachable" in stint("heap").stdout


def test_the_stack_of_a_thread_that_ended_before_another_began_keeps_no_block():
    record("heap", program("tests/programs/heap/ended_threads.c"))
    assert stint_json("heap")["lost_blocks"] == 4


def test_a_process_that_is_killed_is_not_said_to_have_lost_nothing():
    stint("record", "-e", "heap", "--", "sh", "-c", "kill -9 $$", status=None)
    assert stint_json("heap")["lost_blocks"] is None


# Caches.

def test_misses_by_function_line_and_data():
    record("cache", rebuilt("loads.c"), options=["--cache", GEOMETRY])
    cache = stint_json("cache")
    assert cache["caches"]["data"] == {"bytes": 16384, "ways": 4, "line_bytes": 32}
    # One miss in each line of a matrix that is larger than the cache, and one for each link.
    fill = named(cache["functions"], "fill_by_rows")
    assert (fill["writes"], fill["reads"]) == (90000, 0)
    assert fill["write_misses"] == pytest.approx(90000 * 4 / 32, abs=1)
    assert fill["last_misses"] == pytest.approx(90000 * 4 / 64, abs=1)
    chase = next(row for row in cache["lines"] if row["function"] == "chase_links")
    assert (chase["line"], chase["misses"]) == (line_of("loads.c", "= link->next"), 200000)
    links = next(row for row in cache["data"] if row["kind"] == "heap")
    assert links["misses"] == 240000 and links["allocated_at"].startswith("shuffle_links")
    matrix, product = (named(cache["data"], name) for name in ("matrix", "product"))
    assert matrix["misses"] > 100 * product["misses"] > 0
    assert sum(row["misses"] for row in cache["data"]) == cache["total"]["misses"]
    assert "blocks from shuffle_links" in stint("cache", "--by", "data").stdout
    assert stint_csv("cache")[0]["name"] == cache["functions"][0]["name"]
    exported = stint("export", "--format", "callgrind").stdout
    names, sums = (re.search(f"^{key}: (.*)", exported, re.M)[1].split()
                   for key in ("events", "summary"))
    assert int(dict(zip(names, sums))["D1mw"]) == cache["total"]["write_misses"]


def test_a_cache_is_chosen_by_its_cpu_or_is_the_machines_own():
    record("cache", rebuilt("races.c"), "both_read", options=["--cache", "arm926"])
    caches = stint_json("cache")["caches"]
    assert (caches["data"]["bytes"], caches["last"], caches["origin"]) == (16384, None, "given")
    record("cache", rebuilt("races.c"), "both_read")
    assert stint_json("cache")["caches"]["origin"] != "given"


@pytest.mark.parametrize("shape", ["z80", "", "32k,3,64", "32k,8,64/", "0,1,64",
                                   "9" * 30 + ",8,64"])
def test_a_cache_that_cannot_be_is_refused(shape):
    assert "arm926" in refusal("record", "-e", "cache", "--cache", shape, "true", status=2)


IN_STEP = """#include <pthread.h>
#include <sched.h>
static int arrivals;
static void meet(int round) {
    __atomic_fetch_add(&arrivals, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&arrivals, __ATOMIC_RELAXED) < 2 * (round + 1)) sched_yield();
}
%s
static void *run(void *unused) {\n%s return unused; }
int main(void) { pthread_t t; pthread_create(&t, 0, run, 0); run(0); return pthread_join(t, 0); }
"""


def test_races_on_memory_that_two_threads_first_touch_at_once():
    names = [f"page_{number}" for number in range(64)]
    Path("in_step.c").write_text(IN_STEP % (
        "".join(f"int {name}[1024];" for name in names),
        "".join(f"meet({number}); {name}[0]++;\n" for number, name in enumerate(names))))
    record("races", rebuilt(Path("in_step.c").absolute()))
    assert {race["variable"] for race in stint_json("races")["findings"]} == set(names)


def test_all_three_checks_at_once():
    record("races,accesses,cache", rebuilt("races.c"), "free_after_use")
    [race] = stint_json("races")["findings"]
    assert [access["access"] for access in race["accesses"]] == ["free", "read"]
    assert stint_json("heap")["findings"] == [] and stint_json("cache")["total"]["reads"]


# Building.

LIBRARY = "int shared;\nvoid touch(void) { shared++; }\n"
USER = """#include <pthread.h>
void touch(void);
static void *run(void *unused) { touch(); return unused; }
int main(void) { pthread_t t; pthread_create(&t, 0, run, 0); touch(); return pthread_join(t, 0); }
"""
PROJECT = """cmake_minimum_required(VERSION 3.10)
project(app C)
add_library(touch SHARED touch.c)
add_executable(app app.c)
target_link_libraries(app touch pthread)
"""


@pytest.mark.parametrize("build", [
    'make -s CC="$WRAPPED" CFLAGS="-O2 -flto -Werror" LDLIBS="touch.o -pthread" touch.o app',
    'CC="$WRAPPED" cmake -G Ninja . && ninja',
    "$WRAPPED -shared -fPIC -o libtouch.so touch.c && gcc -o app app.c -pthread ./libtouch.so",
    'echo "-c touch.c" >words && $WRAPPED @words && $WRAPPED -x c app.c -x none touch.o -o app'])
def test_ways_to_build(build, monkeypatch):
    for name, text in {"touch.c": LIBRARY, "app.c": USER, "CMakeLists.txt": PROJECT}.items():
        Path(name).write_text(text)
    monkeypatch.setenv("WRAPPED", f"{STINT} cc gcc")
    subprocess.run(f"{build} && ./app", shell=True, check=True)
    record("races", "./app")
    assert {race["variable"] for race in stint_json("races")["findings"]} == {"shared"}


def test_the_compiler_answers_for_itself(monkeypatch):
    assert stint("cc", "gcc", "--version").stdout.startswith("gcc")
    assert "missing.c" in stint("cc", "gcc", "-c", "missing.c", status=1).stderr
    assert "no-such-cc" in refusal("cc", "no-such-cc", "-c", "a.c")
    assert "cannot be used" in refusal("cc", "gcc", "-fsanitize=address", "a.c", status=2)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/unwritable")
    stint("cc", "gcc", "-x", "c", "-", input="int main(void) { return 0; }")
    subprocess.run(["./a.out"], check=True)
