"""Input that never ends, or is past a stated limit, is refused in one line and in little memory."""

import os
import resource
import shlex
import subprocess

import pytest
from support import SANITIZED, STINT

CAP_MB = 400
ZEROS = "cat /dev/zero"
LINES = "yes 'not what stint reads'"
# A packet that begins and never ends.
PACKET = "sh -c \"printf '+\\$'; tr '\\\\0' a </dev/zero\""
CASES = {  # what comes on standard input, the command, and words of its refusal
    "trace": (ZEROS, ["report", "-"], "not a stint trace"),
    "import of one line": ("tr '\\0' a </dev/zero", ["import", "-", "-o", "t.stint"], "64 MB"),
    "import of lines": (LINES, ["import", "-", "-o", "t.stint"], "64 MB"),
    "probe": ("true", ["record", "--probe", f"|exec {ZEROS}"], "none from a probe"),
    "stub": ("true", ["record", "--gdb", f"|exec {PACKET}", "--elf", "/bin/true"], "packet"),
    "board": ("true", ["record", "--via", f"exec {LINES}", "-a"], "no answer from a shell"),
    "buffer": ("true", ["record", "--buffer", "2000000", "--", "true"], "the most is"),
    "flight recorder": ("true", ["record", "--last", "1s", "--memory", "4096", "--", "true"],
                        "the most is"),
}


def cap_memory():
    """ASan reserves terabytes of addresses, so there its own limit on resident memory stands in."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_MB << 20, CAP_MB << 20))


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_cap_on_memory(name):
    source, arguments, words = CASES[name]
    options = f"{os.environ['ASAN_OPTIONS']}:hard_rss_limit_mb={2 * CAP_MB}"
    done = subprocess.run(f"{source} | {shlex.join([str(STINT), *arguments])}", shell=True,
                          capture_output=True, text=True, preexec_fn=cap_memory, timeout=120,
                          env={**os.environ, "ASAN_OPTIONS": options})
    said = [line for line in done.stderr.splitlines() if line.startswith("stint: ")]
    assert done.returncode in (1, 2) and len(said) == 1 and words in said[0], done.stderr[-1000:]
    assert not os.listdir()
