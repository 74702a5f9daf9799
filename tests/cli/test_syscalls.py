import os
import re
import subprocess

import cross
from support import ROOT, events, named, needs_root, program, stint, stint_csv, stint_json


@needs_root
def test_counts_are_straces():
    command = ["sh", "-c", "sqlite3 t.db 'create table t(a); insert into t values (1)'; rm t.db"]
    summary = subprocess.run(["strace", "-f", "-c", "-U", "name,calls,errors", *command],
                             capture_output=True, text=True, check=True).stderr
    theirs = {name: (int(calls), int(errors or 0))
              for name, calls, errors in re.findall(r"^(\w+) +(\d+) *(\d*)$", summary, re.M)}
    del theirs["total"]
    stint("record", "-e", "switches,syscalls", "--", *command)
    ours = stint_json("syscalls")["syscalls"]
    assert {row["name"]: (row["calls"], row["errors"]) for row in ours} == theirs
    assert len(stint_csv("syscalls", "--list")) == sum(row["calls"] for row in ours)


@needs_root
def test_each_call_has_its_time_and_result():
    stint("record", "-e", "syscalls", "--", "sh", "-c", "sleep 0.05; cat /no/such/file", status=1)
    slow = stint_json("syscalls", "--longer-than", "50ms", "--thread", "sleep")["calls"]
    assert named(slow, "clock_nanosleep")["result"] == 0
    assert re.search(r"cat +openat +[\d.]+  -2 ENOENT", stint("syscalls", "-l").stdout)


@needs_root
def test_a_32_bit_program_has_its_own_names():
    pingpong = cross.build("i386", "tests/programs/pingpong.c", flags=["-D_GNU_SOURCE"])
    stint("record", "-e", "syscalls", "--", pingpong, 100)
    assert named(stint_json("syscalls")["syscalls"], "write")["calls"] == 200


@needs_root
def test_a_static_programs_waits_come_from_futex_calls():
    done = stint("record", "-e", "switches,waits", "--",
                 program("tests/programs/named.c", "-static"), "one", "two", "three")
    assert done.stderr.count("futex") == 1
    begun, ended = events("trace.stint", "WAIT_BEGIN"), events("trace.stint", "WAIT_END")
    assert begun and [wait["lock"] for wait in begun] == [wait["lock"] for wait in ended]


def test_the_names_are_those_in_the_kernels_headers():
    made = subprocess.run([ROOT / "tools/syscall-table"], stdout=subprocess.PIPE, text=True,
                          check=True, env={"PATH": os.defpath})
    assert made.stdout == (ROOT / "src/analysis/syscall_table.inc").read_text()
