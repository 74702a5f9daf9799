"""A library that the loader does not take never reaches the user's program."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import STINT, program, stint_json

BROKEN = {
    "crashes as it starts": ("__attribute__((constructor)) void f(void) { *(int *)8 = 0; }",
                             "died of signal 11"),
    "lacks a symbol": ("extern int no_such_thing; int *p = &no_such_thing;", "no_such_thing"),
    "does nothing": ("int unused;", "it did not start"),
}
SCRIPT = "echo ran >> runs; echo out; exit 3"


def stint_with_library(source):
    shutil.copy(STINT, ".")
    subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", "stint-preload.so"],
                   input=source, text=True, check=True)

    def record(*arguments):
        return subprocess.run(["./stint", "record", *arguments], capture_output=True, text=True)
    return record


@pytest.mark.parametrize("fault", BROKEN)
def test_the_program_runs_once_without_it(fault):
    source, reason = BROKEN[fault]
    done = stint_with_library(source)("--", "sh", "-c", SCRIPT)
    assert (done.returncode, done.stdout, Path("runs").read_text()) == (3, "out\n", "ran\n")
    assert "does not take the preload library" in done.stderr and reason in done.stderr
    assert stint_json("report")["threads"]


def test_events_that_were_asked_for_by_name_stop_the_recording():
    done = stint_with_library(BROKEN["does nothing"][0])("-e", "+heap", "--", "sh", "-c", SCRIPT)
    assert done.returncode == 1 and "does not take" in done.stderr and not Path("runs").exists()


def test_a_program_with_a_loader_of_its_own():
    loader = Path(shutil.copy("/lib64/ld-linux-x86-64.so.2", "ld-own.so")).resolve()
    pingpong = program("tests/programs/pingpong.c", f"-Wl,--dynamic-linker={loader}")
    done = stint_with_library(BROKEN["lacks a symbol"][0])("--", pingpong, "10")
    assert done.returncode == 0 and done.stdout
    assert f"{loader} does not take" in done.stderr and "no_such_thing" in done.stderr
