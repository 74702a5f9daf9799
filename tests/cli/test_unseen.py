"""The library follows the command into every program that can take it, and the rest are named."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import libcs
from support import as_nobody, named, needs_root, program, stint, stint_json

CONFINED = "tests/programs/locks/confined.c"
ENVIRONMENT = {**os.environ, "COUNT": "3"}


def record(*command, options=("-e", "waits,heap")):
    return stint("record", *options, "--", *command, env=ENVIRONMENT)


def check_seen(trace="trace.stint"):
    result = stint_json("locks", trace, "--check")
    assert result["unseen"] == [] and named(result["locks"], "inner_lock")["acquisitions"] == 3


def check_unseen(name, reason, trace="trace.stint"):
    for command in "locks", "heap":
        [unseen] = stint_json(command, trace, "--check", status=1)["unseen"]
        assert unseen["name"] == name and reason in unseen["reason"]
    assert "No lock was used" not in stint("locks", trace).stdout


@pytest.mark.parametrize("launcher", [["env", "-i", "COUNT=3"], ["env", "LD_PRELOAD=libm.so.6"],
                                      ["CONFINED", "spawn-bare", "--"],
                                      ["CONFINED", "close", "exec", "--"],
                                      ["env", "-i", "COUNT=3", "sh", "-c", '"$@"; exit', "sh"]],
                         ids=" ".join)
def test_the_library_goes_along(launcher):
    built = program(CONFINED)
    done = record(*[built if word == "CONFINED" else word for word in launcher], built, "work")
    assert done.stderr.count("\n") == 1, done.stderr
    check_seen()


@pytest.mark.parametrize("variables", [[], ["A=1", "LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=", "B=2"]])
def test_an_environment_that_the_program_made_stays_as_it_made_it(variables):
    assert record("env", "-i", *variables, "env", "env").stdout.split() == variables


def test_a_static_child_is_named_in_every_command():
    static = shutil.copy(program(CONFINED, "-static"), "helper")
    assert "helper ran without" in record("sh", "-c", f"./{static} work; true",
                                          options=["-e", "+heap"]).stderr
    check_unseen("helper", "statically linked")
    for command in (["report"], ["why"], ["locks"], ["heap"], ["switches"],
                    ["view", "-o", "page.html"], ["export", "--format", "chrome", "-o", "out"]):
        assert stint(*command).stderr.count("helper ran without") == 1, command
    stint("why", "--check", status=1)
    stint("locks", "--check", "--process", "sh")
    stint("locks", "--write-suppressions", "accepted")
    assert Path("accepted").read_text().splitlines()[1:] == ["unseen: helper"]
    stint("heap", "--check", "--suppress", "accepted")


def test_a_child_of_another_word_size_hears_no_complaint_from_its_loader():
    built = program("tests/programs/locks/counted.c", *libcs.I386, compiler="i686-linux-gnu-gcc")
    done = record("env", built, "mutexes")
    assert "ld.so" not in done.stderr
    check_unseen("counted", "word size")


def test_a_program_that_is_left_out_on_purpose():
    record("env", "-u", "LD_PRELOAD", program(CONFINED), "work")
    check_unseen("confined", "LD_PRELOAD")


def test_a_program_that_the_c_library_starts_with_no_environment():
    record(program(CONFINED), "system-bare", "--", "i=0; while [ $((i+=1)) -lt 9 ]; do :; done")
    check_unseen("sh", "did not start")


def test_programs_that_fail_or_are_killed_as_they_start_are_not_named():
    Path("no-program").write_bytes(b"\x7fELF")
    os.chmod("no-program", 0o755)
    record("sh", "-c", "./no-program; ./missing; (:); for i in 1 2 3; do sleep 9 & kill $!; done")
    assert stint_json("locks", "--check")["unseen"] == []


@needs_root
@pytest.mark.parametrize("steps", [["close", "give-up-root"], ["give-up-root"],
                                   ["give-up-root", "close"]], ids=" ".join)
def test_a_launcher_that_gives_up_root(steps):
    with as_nobody(program(CONFINED)) as (folder, _):
        subprocess.run(["./stint", "record", "-e", "waits,heap", "--", "./confined", *steps, "exec",
                        "--", "./confined", "work"], cwd=folder, env=ENVIRONMENT, check=True)
        if steps[-1] == "close":
            check_unseen("confined", "descriptors were closed", folder / "trace.stint")
        else:
            check_seen(folder / "trace.stint")


@needs_root
@pytest.mark.parametrize("parent", [[], ["env"]], ids=["command", "child"])
def test_a_program_with_a_file_capability(parent):
    with as_nobody(program(CONFINED)) as (folder, drop):
        subprocess.run(["setcap", "cap_sys_nice+ep", folder / "confined"], check=True)
        subprocess.run([*drop, "./stint", "record", "-e", "waits,heap", "--", *parent, "./confined",
                        "work"], cwd=folder, env=ENVIRONMENT, check=True)
        check_unseen("confined", "file capabilities", folder / "trace.stint")
