"""Other people's test suites give the same results under `stint record` as alone.

Only their parts that need no network are run. CI runs a few tests of each."""

import functools
import os
import re
import subprocess

import pytest

from support import STINT

GLIB = "/usr/libexec/installed-tests/glib"
PYTHON = ["/usr/bin/python3", "-m", "test", "-v"]
LOOPBACK_SOCKET_TESTS = ["Basic[TU][CD]PTest*", "BasicSocketPairTest", "NonBlockingTCPTests",
                         "*msg*TCPTest", "*msg*UnixStreamTest", "Interrupted*", "TCPTimeoutTest",
                         "*FileObjectClassTestCase"]
# "mutex" fails by itself if its first thread has done all the work before the second is made.
STRESSORS = {"pthread": 500, "fork": 200, "vfork": 200, "futex": 2000, "mutex": 200000,
             "sem": 2000, "wait": 200, "dynlib": 20, "sigsuspend": 500}

WAYS = {f"{sampler}{events}": ["--sampler", sampler, *(["-e", events] if events else [])]
        for sampler in ("perf", "ptrace") for events in ("", "+locks,+heap")}


def python_tests(module, *patterns):
    return [*PYTHON, module, *(word for pattern in patterns for word in ("-m", pattern))]


def stress(*names):
    return ["stress-ng", "--verify", "-v", "--timeout", "20",
            *(word for name in names
              for word in (f"--{name}", "1", f"--{name}-ops", str(STRESSORS[name])))]


BRIEF = {
    "glib-spawn": [f"{GLIB}/spawn-singlethread"],
    "glib-cond": [f"{GLIB}/cond", "-p", "/thread/cond2"],
    "python-environments": python_tests("test_subprocess", "*.ProcessTestCase.test_*env",
                                        "test_close_fds"),
    "stress-ng": stress("pthread", "vfork", "futex"),
}
WIDE = {
    **{f"glib-{name}": [f"{GLIB}/{name}"]
       for name in ("asyncqueue", "bitlock", "cond", "environment", "gsubprocess", "mainloop",
                    "module-test-plugin", "once", "private", "spawn-multithreaded",
                    "spawn-path-search", "thread", "unix")},
    # Their other tests are benchmarks, which keep a hundred threads busy for minutes.
    **{f"glib-{name}": [f"{GLIB}/{name}", *(f"-p=/thread/{name}{number}" for number in (1, 2, 3))]
       for name in ("mutex", "rec-mutex", "rwlock")},
    **{f"python-{name}": python_tests(f"test_{name}")
       for name in ("threading", "signal", "subprocess")},
    "python-socket": python_tests("test_socket", *LOOPBACK_SOCKET_TESTS),
    "stress-ng-all": stress(*STRESSORS),
}


def results(command):
    """The exit status, and each test with how it went."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True,
                          stderr=subprocess.STDOUT, errors="replace", timeout=900,
                          env={**os.environ, "G_TEST_SRCDIR": GLIB, "G_TEST_BUILDDIR": GLIB})
    patterns = [r"^(?:not )?ok \d+ \S+", r"^(?:FAIL|ERROR): \S+ \S+", r"^Ran \d+ tests?",
                r"^(?:OK|FAILED)\b.*", r"\w*successful run", r"stress-ng: (?:fail|error)"]
    return done.returncode, re.findall("|".join(patterns), done.stdout, re.M)


@functools.cache
def results_alone(name):
    return results({**BRIEF, **WIDE}[name])


@pytest.mark.parametrize("name, way", [
    *((name, way) for name in BRIEF for way in ("perf", "ptrace+locks,+heap")),
    *(pytest.param(name, way, marks=[pytest.mark.wide, pytest.mark.timeout(1800)])
      for name in WIDE for way in WAYS)])
def test_same_results(name, way):
    status, tests = results_alone(name)
    assert tests
    assert results([STINT, "record", *WAYS[way], "--", *{**BRIEF, **WIDE}[name]]) == (status, tests)
