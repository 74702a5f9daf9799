"""`--trace`, and `-e calls` for programs without hooks."""

import subprocess

import pytest

import libcs
from calls_support import (PLUGIN, PLUGIN_FLAGS, SHAPES, UNAWARE, UNAWARE_FLAGS, check_unaware,
                           counts_in)
from heap_support import call_paths
from support import program, stint, stint_json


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
               libcs.build(libc, PLUGIN, *PLUGIN_FLAGS)]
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
