"""A resolver that is far behind the recorder. A pipe that nobody reads holds it back."""

import contextlib
import os
import re
import select
import signal
import subprocess
from pathlib import Path

from support import STINT, program, stint_json, wait_until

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
    """Gives a recorder whose program has ended, the pid of its heir, and the trace so far."""
    with subprocess.Popen([STINT, "record", "-e", "locks", "-o", "-", "--",
                           program("bench/locks.c"), "uncontended", str(ROUNDS)], bufsize=0,
                          pipesize=4096,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          start_new_session=True) as recorder:
        trace = bytearray()

        def heir():
            if select.select([recorder.stdout], [], [], 0)[0]:
                trace.extend(recorder.stdout.read(4096))
            return child_named(recorder.pid, "trace-resolver")

        try:
            while not (line := recorder.stderr.readline()).startswith(b"each:"):
                assert line
            pid = wait_until(heir)
            # It has handed over all that there is once it waits for the heir to end.
            wait_until(lambda: Path(f"/proc/{recorder.pid}/wchan").read_text() == "do_wait")
            yield recorder, pid, trace
        finally:
            recorder.kill()


def acquisitions(trace):
    Path("trace.stint").write_bytes(trace)
    return max(lock["acquisitions"] for lock in stint_json("locks")["locks"])


def test_the_trace_is_whole_in_the_end():
    with far_behind() as (recorder, _, trace):
        trace += recorder.stdout.read()
        assert recorder.wait() == 0 and b" 0 lost" in recorder.stderr.read()
    assert acquisitions(trace) == ROUNDS and not stint_json("report")["cut"]


def test_a_kill_of_the_recorder_loses_nothing_that_had_arrived():
    with far_behind() as (recorder, _, trace):
        os.killpg(recorder.pid, signal.SIGKILL)
        assert recorder.wait() == -signal.SIGKILL
        trace += recorder.stdout.read()
    assert acquisitions(trace) == ROUNDS


def test_a_kill_of_the_heir_is_an_error():
    with far_behind() as (recorder, heir, _):
        os.kill(heir, signal.SIGKILL)
        assert recorder.wait() == 1 and b"ends early" in recorder.stderr.read()
