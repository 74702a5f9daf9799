"""A resolver that is far behind the recorder. A pipe that nobody reads holds it back."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import mock_agent
from support import ROOT, STINT, program, stint_json, wait_until

# Well over what is resolved before the first write blocks, and the 8 MB that then wait in memory.
ROUNDS = 25_000_000


def child_named(parent, name):
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if found := re.match(rf"(\d+) \({name}\) . {parent} ".encode(), path.read_bytes()):
                return int(found[1])
    return None


@contextlib.contextmanager
def far_behind():
    """Gives a recorder whose program has ended, and the pid of its resolver."""
    with subprocess.Popen([STINT, "record", "-e", "locks", "-o", "-", "--",
                           program("bench/locks.c"), "uncontended", str(ROUNDS)], bufsize=0,
                          pipesize=4096,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          start_new_session=True) as recorder:
        try:
            while not (line := recorder.stderr.readline()).startswith(b"each:"):
                assert line
            # It has handed over all that there is once it waits for the resolver to end.
            wait_until(lambda: "futex" in Path(f"/proc/{recorder.pid}/wchan").read_text())
            yield recorder, child_named(recorder.pid, "trace-resolver")
        finally:
            recorder.kill()


def acquisitions(trace):
    Path("trace.stint").write_bytes(trace)
    return max(lock["acquisitions"] for lock in stint_json("locks")["locks"])


def test_the_trace_is_whole_in_the_end():
    with far_behind() as (recorder, _):
        trace = recorder.stdout.read()
        assert recorder.wait() == 0 and b" 0 lost" in recorder.stderr.read()
    assert acquisitions(trace) == ROUNDS and not stint_json("report")["cut"]


def test_a_kill_of_the_recorder_loses_nothing_that_had_arrived():
    with far_behind() as (recorder, _):
        os.killpg(recorder.pid, signal.SIGKILL)
        assert recorder.wait() == -signal.SIGKILL
        trace = recorder.stdout.read()
    assert acquisitions(trace) == ROUNDS


def test_a_kill_of_the_resolver_is_an_error():
    with far_behind() as (recorder, resolver):
        os.kill(resolver, signal.SIGKILL)
        assert recorder.wait() == 1 and b"ends early" in recorder.stderr.read()


def test_a_kill_loses_nothing_that_had_arrived_over_a_link():
    raw = ROOT / "tests/stored/exact-raw.stint"
    environment = mock_agent.install(run=[(mock_agent.TRACE, raw.read_bytes()),
                                          (mock_agent.ERRORS, b"all sent\n")])
    Path("board").mkdir()
    with subprocess.Popen([STINT, "record", "--via", "sh", "--board-dir", "board", "-o", "-"],
                          pipesize=4096, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          env={**environment, "TMPDIR": os.getcwd()},
                          start_new_session=True) as recorder:
        while (line := recorder.stderr.readline()) != b"all sent\n":
            assert line
        os.killpg(recorder.pid, signal.SIGKILL)
        Path("trace.stint").write_bytes(recorder.stdout.read())
    kept, sent = stint_json("report"), stint_json("report", raw)
    assert not kept["cut"] and kept["threads"] == sent["threads"] and kept["threads"]
