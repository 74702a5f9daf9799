"""Waits and locks in whole systems, and on uClibc, which has to be built first."""

from pathlib import Path

import pytest

import guest
import libcs
from planted_locks import CASES, COUNTED, FAULTS, check_counted, check_deadlock
from support import events, named, program, stint, stint_json

DEBIAN = {"armv5": ("arm-linux-gnueabi", "ld-linux.so.3"),
          "ppc32": ("powerpc-linux-gnu", "ld.so.1")}


def files_for(board, *sources):
    """The agent, its library, and programs built as Debian builds them, with its glibc."""
    triplet, loader = DEBIAN[board.arch]
    programs = [program(source, compiler=f"{triplet}-gcc") for source in sources]
    paths = [board.agent(), board.agent().with_name("stint-preload.so"), *programs]
    return {**{f"/work/{path.name}": path for path in paths},
            **{f"/lib/{name}": Path(f"/usr/{triplet}/lib/{name}")
               for name in (loader, "libc.so.6")}}


def sysroot_of(files):
    for name, source in files.items():
        Path(f"sysroot{name}").parent.mkdir(parents=True, exist_ok=True)
        Path(f"sysroot{name}").symlink_to(source)
    return "--sysroot", "sysroot"


# Not guest.boards(): Debian's glibc does not run on the old kernels that KERNEL names.
@pytest.mark.parametrize("name", ["arm-bare", "ppc-bare", "arm-lowres"])
def test_counts_holders_and_findings(name, tmp_path):
    board = guest.BOARDS[name]
    files = files_for(board, COUNTED, FAULTS, "tests/programs/locks/awkward.c")
    files["/work/plugin"] = program("tests/programs/locks/plugin.c", "-shared", "-fPIC",
                                    compiler=f"{DEBIAN[board.arch][0]}-gcc")
    cases = " ".join(CASES)
    run = board.run([f"stint-agent record -o default -- counted {cases}",
                     f"stint-agent record -e +locks -o every -- counted {cases}",
                     "stint-agent record -o deadlock -- faults deadlock",
                     "stint-agent record -o faults.stint -- faults inversion held-across-fork "
                     "non-owner",
                     "COUNT=200 stint-agent record -o crowd -- awkward threads-at-once",
                     "EVEN=./plugin stint-agent record -o opened -- awkward plugins-in-threads"],
                    files)
    options = sysroot_of(files)
    for trace in "default", "every":
        lock = named(check_counted(run.save(trace, tmp_path), *options), "config_lock")
        assert "[cut]" not in lock["wait_sites"][0]["stack"]
    check_deadlock(run.save("deadlock", tmp_path), *options)
    findings = stint_json("locks", run.save("faults.stint", tmp_path), *options)["findings"]
    assert [finding["kind"] for finding in findings] == ["lock-order", "unlock-by-non-owner"]
    # So many threads need more of the pool than is mapped at first.
    crowd = stint_json("locks", run.save("crowd", tmp_path), *options)
    assert named(crowd["locks"], "plain_lock")["acquisitions"] == 200 and crowd["lost"] == 0
    stint("resolve", run.save("opened", tmp_path), *options, "-o", "opened.stint")
    stacks = [event["stack"] for event in events("opened.stint", "LOCK_NOTE")]
    assert stacks and all({"come_and_go", "plugin_work"} <= set(stack) for stack in stacks)


@pytest.mark.parametrize("level", ["waits", "locks"])
def test_uclibc(level):
    stint("record", "-e", level, "--", libcs.build("uclibc", COUNTED), *CASES)
    check_counted("trace.stint")
    faults = libcs.build("uclibc", FAULTS)
    stint("record", "-e", level, "--", faults, "held-across-fork", "deadlock")
    check_deadlock("trace.stint")
