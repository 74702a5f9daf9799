"""No failure, and no slip with -o, destroys a trace."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import cross
import pytest
from support import (SANITIZED, STINT, as_nobody, make_trace, needs_root, program, refusal, stint,
                     stint_json, wait_until)

SWITCHES = ["--source", "perf", "-e", "switches"]
EARLIER = {"trace.stint": b"the last one", "trace.stint.old": b"the one before"}
TEXT = "a-7 [000] 1.000001: sched_switch: a:7 [120] S ==> b:9 [120]\n"


def plant(folder="."):
    for name, content in EARLIER.items():
        Path(folder, name).write_bytes(content)


def traces(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).glob("trace.stint*")}


def recorder(route):
    agent = cross.agent("x86_64") if route != "local" else None
    return [agent] if route == "agent" else [STINT, "record", *(["--via", "busybox"] * bool(agent))]


def record(route, *words, **options):
    return subprocess.run([*recorder(route), *SWITCHES, *words], capture_output=True, text=True,
                          **options)


def limited(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


@pytest.mark.parametrize("route", ["local", "agent", "link"])
def test_a_command_that_cannot_be_run_changes_nothing(route):
    plant()
    Path("script").write_text("#!/no/such/interpreter\n")
    Path("script").chmod(0o755)
    done = record(route, "--", "./script")
    assert done.returncode == 127 and "cannot run" in done.stderr and "wrote" not in done.stderr
    assert traces() == EARLIER
    assert record(route, "--", "sh", "-c", "exit 127").returncode == 127
    assert sorted(traces()) == sorted(EARLIER) and traces()["trace.stint.old"] == b"the last one"


@pytest.mark.parametrize("route", ["local", "agent"])
def test_recordings_that_run_out_of_room_displace_nothing(route):
    plant()
    for _ in range(3):
        done = record(route, "--", program("tests/programs/pingpong.c"), "30000",
                      **limited(resource.RLIMIT_FSIZE, 20_000))
        assert done.returncode == 1 and "trace.stint.failed" in done.stderr
        left = traces()
        assert left.pop("trace.stint.failed") and left == EARLIER
    assert stint_json("report", "trace.stint.failed")["cut"]


@needs_root
@pytest.mark.parametrize("route", ["local", "agent"])
def test_a_full_disk_changes_nothing(route):
    plant()
    Path("disk").mkdir()
    script = ('mount -t tmpfs -o size=64k none disk && cp trace.stint* disk && rm trace.stint* && '
              'cd disk && { cat /dev/zero >filler; "$@"; "$@"; "$@"; cp trace.stint* ..; }')
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *recorder(route),
                           *SWITCHES, "--", "true"], capture_output=True, text=True)
    assert done.stderr.count("trace.stint: No space left") == 3
    assert traces() == EARLIER


@pytest.mark.parametrize("route", ["local", "agent"])
def test_a_trace_that_is_being_written_is_left_to_its_recorder(route):
    make_trace("other", ["1 0 7 MARK :hello"])
    with subprocess.Popen([*recorder(route), *SWITCHES, "--", "sh", "-c", ": >ready; read line"],
                          stdin=subprocess.PIPE) as first:
        wait_until(Path("ready").exists)
        others = [subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE,
                                   text=True)
                  for command in ([*recorder(route), *SWITCHES, "--", "touch", "ran"],
                                  [STINT, "import", "-"],
                                  [STINT, "resolve", "other", "-o", "trace.stint"])]
        for other in others:
            assert "still writing trace.stint" in other.communicate(TEXT)[1]
        first.communicate(b"\n")
    assert first.returncode == 0 and not stint_json("report")["cut"]
    assert sorted(os.listdir()) == ["other", "ready", "trace.stint"]


def test_of_recorders_that_start_together_each_that_says_wrote_has_its_trace():
    command = [STINT, "record", *SWITCHES, "--", "sh", "-c", "echo $$; read line"]
    all_of_them = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                    stderr=subprocess.PIPE, text=True) for _ in range(3)]
    running = [each for each in all_of_them if each.stdout.readline()]
    assert len(running) == 1
    assert sum("wrote" in each.communicate("\n")[1] for each in all_of_them) == 1


def test_a_killed_recorder_loses_neither_of_the_earlier_traces():
    plant()
    with subprocess.Popen([STINT, "record", *SWITCHES, "--", "sh", "-c", "echo; read line"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killed:
        killed.stdout.readline()
        killed.send_signal(signal.SIGKILL)
    assert set(EARLIER.values()) < set(traces().values())


def test_no_result_overwrites_a_trace():
    for name in "one", "two":
        make_trace(name, ["fact events=switches", f"1 0 7 MARK :{name}", "5 0 7 SWITCH next_tid=9"])
    two = Path("two").read_bytes()
    assert "another trace" in refusal("view", "one", "-o", "two")
    assert "another trace" in refusal("export", "one", "--format", "chrome", "-o", "two")
    stint("resolve", "one", "-o", "two")
    assert Path("two.old").read_bytes() == two != Path("two").read_bytes()
    stint("resolve", "two", "-o", "two")
    assert Path("two.old").read_bytes() == two


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"])
def test_standard_output_by_name_is_appended_to_if_the_shell_says_so(name):
    make_trace("one", ["fact events=switches", "5 0 7 SWITCH next_tid=9"])
    for words in (["export", "one", "--format", "chrome", "-o", name],
                  ["record", *SWITCHES, "-o", name, "--", "echo", "a word from the program"]):
        Path("log").write_bytes(b"earlier\n")
        with open("log", "ab") as log:
            subprocess.run([STINT, *words], stdout=log, check=True)
        earlier, _, result = Path("log").read_bytes().partition(b"\n")
        assert earlier == b"earlier" and result and b"a word" not in result
    Path("rest").write_bytes(result)
    assert not stint_json("report", "rest")["cut"]


def check_works_or_says_why(done, folder="."):
    if done.returncode == 0:
        assert traces(folder)["trace.stint.old"] == b"the last one"
        assert not stint_json("report", Path(folder, "trace.stint"))["cut"]
    else:
        assert done.returncode == 1 and done.stderr.startswith("stint: "), done
        assert traces(folder) == EARLIER
    return done.returncode == 0


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs terabytes of addresses")
@pytest.mark.parametrize("kilobytes", [30_000, 45_000, 60_000, 100_000, 200_000])
def test_with_few_addresses_a_recording_works_or_says_why(kilobytes):
    plant()
    done = stint("record", "--", "sh", "-c", "ls /usr/lib >/dev/null", status=None,
                 **limited(resource.RLIMIT_AS, kilobytes * 1024))
    assert check_works_or_says_why(done) or kilobytes < 200_000


@needs_root
@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs a thread of its own")
def test_with_few_processes_a_recording_works_or_says_why():
    user = 70_000 + os.getpid() % 10_000  # who has no other processes
    with as_nobody() as (folder, _):
        worked = []
        for most in range(1, 8):
            plant(folder)
            done = subprocess.run(["./stint", "record", "--", "true"], cwd=folder, user=user,
                                  capture_output=True, text=True,
                                  **limited(resource.RLIMIT_NPROC, most))
            worked.append(check_works_or_says_why(done, folder))
    assert not worked[0] and worked[-1]
