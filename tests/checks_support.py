"""The cases in tests/programs/checks, and stint's verdicts on them, here and in guests."""

import collections
import subprocess
from pathlib import Path

import support
from support import stint_json

FOLDER = "tests/programs/checks"
SOURCES = ["races.c", "accesses.c", "cxx_races.cc", "cxx_accesses.cc"]
# The cases do on purpose what the compiler warns of.
FLAGS = ["-O1", "-w"]
CXX_FLAGS = ["-std=gnu++17"]


def rebuilt(source, *flags, compiler=None):
    """Builds a program with `stint cc`."""
    compiler = compiler or ("gcc" if str(source).endswith(".c") else "g++")
    flags += (*CXX_FLAGS,) if str(source).endswith(".cc") else ()
    return support.program(Path(FOLDER, source), *FLAGS, *flags, compiler=compiler,
                           launcher=[support.STINT, "cc"])


def events_for(source):
    return "races" if "races" in str(source) else "accesses"


def cases_in(listing):
    """From what a file of cases prints: each name, in order, with its verdict."""
    return {name: verdict.replace("_", "-")
            for verdict, name in map(str.split, listing.splitlines())}


def expected(program):
    return cases_in(subprocess.check_output([program], text=True))


def verdicts(source, trace, cases, *options):
    """The verdict on each case, in a trace of `PROGRAM all`."""
    names = {f"case {number}": name for number, name in enumerate(cases)}
    found = collections.defaultdict(set)
    if events_for(source) == "races":
        result = stint_json("races", trace, *options)
        for race in result["findings"]:
            # A thread that outlives its case has the program's name.
            [name] = {access["thread"]["name"] for access in race["accesses"]} & set(names)
            found[names[name]].add("race")
    else:
        result = stint_json("heap", trace, *options)
        for finding in result["findings"]:
            found[names[finding["thread"]["name"]]].add(finding["kind"])
        for process, name in names.items():
            heap = stint_json("heap", trace, "--process", process, *options)
            assert heap["lost_blocks"] is not None, name
            found[name] |= {kind.replace("_", "-") for kind in ("lost", "possibly_lost")
                            if heap[f"{kind}_blocks"]}
    assert result["saw_all"] and result["notices"] == []
    return {name: " ".join(sorted(found[name])) or "clean" for name in cases}


def differences(one, other):
    return {name: (one[name], other[name]) for name in one if one[name] != other[name]}
