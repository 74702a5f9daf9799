"""`--trace`, and `-e calls` for programs without hooks."""

import collections
import re
import subprocess
from pathlib import Path

import pytest

import cross
import debian
import libcs
from calls_support import (CHORES, PLUGIN, PLUGIN_FLAGS, SHAPES, UNAWARE, UNAWARE_FLAGS, UNCOUNTED,
                           check_unaware, counts_in)
from heap_support import CALLS, call_paths
from support import named, program, refusal, stint, stint_json


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def trace(*command, options=("-e", "calls")):
    """The program's output, and the report."""
    return stint("record", *options, "--", *command).stdout, stint_json("report")


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", "-O2"), ("gcc", "-O0"), ("gcc", "-Os -no-pie -fcf-protection"), ("clang", "-O2"),
    ("gcc", "-O2 -finstrument-functions"), ("clang", "-O2 -finstrument-functions")])
def test_the_program_cannot_tell(compiler, flags):
    command = [program(UNAWARE, *flags.split(), *UNAWARE_FLAGS, compiler=compiler),
               program(PLUGIN, *PLUGIN_FLAGS, compiler=compiler)]
    traced, report = trace(*command)
    check_unaware(output(*command), traced, report)
    assert counts_in(report)["plugin_start"] == 2
    paths = {">".join(path.split(";")[-2:]) for path in call_paths("trace.stint")}
    assert {"consume>produce", "produce>yield", "on_signal>in_handler", "cancelled>block"} <= paths
    assert {path for path in paths if path.endswith(">after_jump")} <= {
        "main>after_jump", "jump_and_signal>after_jump"}


@pytest.mark.parametrize("libc", ["glibc-2.12", "musl", "i386"])
def test_other_c_libraries(libc):
    without = ["-DWITHOUT_LIBGCC"] if libc == "glibc-2.12" else []
    command = [libcs.build(libc, UNAWARE, *UNAWARE_FLAGS, *without),
               program(PLUGIN, *PLUGIN_FLAGS, compiler="i686-linux-gnu-gcc") if libc == "i386"
               else libcs.build(libc, PLUGIN, *PLUGIN_FLAGS)]
    check_unaware(output(*command), *trace(*command))


def test_with_the_c_library_traced_too():
    command = [program(UNAWARE, *UNAWARE_FLAGS), program(PLUGIN, *PLUGIN_FLAGS)]
    traced, report = trace(*command, options=["--trace", "*"])
    check_unaware(output(*command), traced, report)
    assert counts_in(report)["setitimer"] == 2


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("options", [["-e", "calls"], ["--trace", "*"]])
def test_exceptions(compiler, options):
    built = program(SHAPES, compiler=compiler)
    check_unaware(output(built), *trace(built, options=options), more={})
    assert [path.split("main;")[-1] for path in call_paths("trace.stint")
            if "after_catch" in path] == ["catcher(int);after_catch()"]


# qemu-user makes a fork() of it, which the library cannot know.
WITHOUT_VFORK = {name: count for name, count in UNCOUNTED.items() if name != "in_child"}
OTHER_CPUS = {
    **{name: cpu for name, cpu in libcs.EMULATED.items() if name != "mips"},
    "thumb-1": ("armv5", ["arm-linux-gnueabi-gcc", "-mthumb"], "/usr/arm-linux-gnueabi"),
    "mipsel": ("mipsel", ["mipsel-linux-gnu-gcc"], "/usr/mipsel-linux-gnu"),
}


@pytest.mark.other_cpus
@pytest.mark.parametrize("name", OTHER_CPUS)
def test_other_cpus(name):
    arch, (compiler, *flags), root = OTHER_CPUS[name]
    command = [program(UNAWARE, *flags, *UNAWARE_FLAGS, compiler=compiler),
               program(PLUGIN, *flags, *PLUGIN_FLAGS, compiler=compiler)]
    with open("traced", "w") as traced:
        recorded = libcs.record_emulated(arch, root, "calls", *command, stdout=traced)
    check_unaware(output(*cross.emulator(arch), "-L", root, *command), open("traced").read(),
                  stint_json("report", recorded), WITHOUT_VFORK)


REAL = {"libraries": ["tests/programs/calls/libraries.c", "-l:libsqlite3.a", "-l:libz.a",
                      "-l:libbz2.a", "-lm"],
        "streams": ["tests/programs/calls/streams.cc", "-static-libstdc++"]}


def callgrinds_counts(*command):
    """By linked name, for the program's own file."""
    subprocess.run(["valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=theirs",
                    "--demangle=no", "--compress-strings=no", "--separate-recs=1", *command],
                   check=True, stdout=subprocess.DEVNULL)
    counts = collections.Counter()
    for name, count in re.findall(r"^cfn=(.*)\ncalls=(\d+)", open("theirs").read(), re.M):
        counts[name] += int(count)
    return counts


@pytest.mark.parametrize("name", REAL)
def test_real_programs_count_as_callgrind_does(name):
    command = [program(*REAL[name]), "500"]
    traced, report = trace(*command)
    assert traced == output(*command)
    assert len(report["untraced_functions"]) <= 0.02 * report["traced_functions"]
    # To Callgrind each part of a split function is one of its own, and to reports all variants of
    # a constructor are one.
    symbols = re.findall(r"^(\w+) [tTW] (\S+)", output("nm", command[0]), re.M)
    split = {symbol.split(".")[0] for _, symbol in symbols if "." in symbol}
    names = dict(zip((symbol for _, symbol in symbols), subprocess.check_output(
        ["c++filt", "--no-verbose"], input="\n".join(symbol for _, symbol in symbols),
        text=True).splitlines()))
    shared = collections.Counter(address for address, _ in symbols)
    alike = collections.Counter(names.values())
    left_out = {row["name"] for row in report["untraced_functions"]}
    theirs = callgrinds_counts(*command)
    wanted = {names[symbol]: theirs[symbol] for address, symbol in symbols
              if symbol.split(".")[0] not in split | {"_start", "_init", "_fini"}
              and shared[address] == alike[names[symbol]] == 1 and names[symbol] not in left_out}
    ours = {row["name"]: row["calls"] for row in report["calls"]}
    # Reports leave out the result's type, which c++filt gives for a template.
    ours |= {whole: calls for whole in wanted for name, calls in ours.items()
             if whole.endswith(f" {name}") and "<" in name}
    assert sum(map(bool, wanted.values())) > 50
    assert {name: (ours.get(name, 0), count) for name, count in wanted.items()
            if ours.get(name, 0) != count} == {}


@pytest.mark.wide
@pytest.mark.parametrize("name, architecture", [
    ("aarch64", "arm64"), ("arm-tables", "armel"), ("thumb-2-hard-float", "armhf"),
    ("mipsel", "mipsel")])
def test_real_programs_on_other_cpus(name, architecture):
    arch, (compiler, *flags), root = OTHER_CPUS[name]
    packages = ["libsqlite3-dev", "libbz2-dev", "zlib1g-dev"]
    usr = debian.cached(architecture, "libraries", lambda: packages, r".*\.[ah]$") / "usr"
    command = [program(*REAL["libraries"], *flags, f"-I{usr}/include",
                       f"-L{usr}/lib/{Path(root).name}", compiler=compiler), "500"]
    with open("traced", "w") as traced:
        report = stint_json("report", libcs.record_emulated(
            arch, root, "calls", *command, options=["--buffer", "65536"], stdout=traced))
    assert open("traced").read() == output(*cross.emulator(arch), "-L", root, *command)
    assert len(report["untraced_functions"]) <= 0.02 * report["traced_functions"]
    assert (counts_in(report)["sqlite3_open"], report["lost"]) == (1, 0)


def traced_names(*patterns):
    options = [word for pattern in patterns for word in ("--trace", pattern)]
    return {row["name"] for row in trace(program(SHAPES), options=options)[1]["calls"]}


def test_patterns():
    area, by_int = "geometry::Square::area() const", "geometry::Square::scale(int)"
    by_double = "geometry::Square::scale(double, int)"
    assert traced_names("geometry::Square::*") == {area, by_int, by_double}
    assert traced_names(f"{by_double},shapes:c?tcher", "libc:puts") == {by_double, "catcher(int)",
                                                                        "puts"}
    assert len(traced_names("geometry::largest")) == 2


def test_a_pattern_that_matches_nothing():
    chores = program(CHORES)
    assert "near names are set_mask" in refusal("record", "--trace", "set_maks", "--", chores)
    assert "is stripped" in refusal("record", "--trace", "set_mask", "--", program(CHORES, "-s"))
    for malformed in "", "a,,b", "a@", "a@soon", "libc:":
        assert "a pattern is" in refusal("record", "--trace", malformed, "--", chores, status=2)
    done = stint("record", "--trace", "set_maks", "--", "sh", "-c", f"{chores} 1", status=1)
    assert "'set_maks' matched no function" in done.stderr


def test_a_function_that_is_inlined_everywhere():
    assert "inlined everywhere" in refusal("record", "--trace", "inlined", "--", program(CALLS))


def test_a_library_that_is_opened_later():
    command = [program(UNAWARE, *UNAWARE_FLAGS), program(PLUGIN, *PLUGIN_FLAGS)]
    assert counts_in(trace(*command, options=["--trace", "plugin:*_step"])[1]) == {
        "plugin_step": 10}


@pytest.mark.live
def test_a_deadline_and_the_worst_call():
    report = trace(program(CHORES), "20", options=["--trace", "do_round@25ms,set_mask"])[1]
    row = named(report["calls"], "do_round")
    assert row["calls"] == 20 and row["median_ns"] < 30e6 <= row["worst_ns"]
    assert row["worst_waiting_ns"] > 25e6
    missed = [stall for stall in stint_json("why")["stalls"] if stall["span"] == "do_round"]
    assert len(missed) >= 2
    assert max(stall["duration_ns"] for stall in missed) == pytest.approx(row["worst_ns"], rel=0.01)


def test_samples_see_through_traced_calls():
    built = program(*REAL["libraries"])
    stint("record", "-e", "stacks,calls", "-F", "5000", "--", built, "3000")
    lines = stint("export", "--format", "folded", "--profile", "cpu", "-o", "-").stdout.splitlines()
    inside = [line for line in lines if "sqlite3VdbeExec" in line]
    assert len(inside) > 10 and all(";main;" in line for line in inside)
    assert not [line for line in lines if "glue_" in line or "returns_" in line]
