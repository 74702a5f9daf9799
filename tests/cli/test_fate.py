"""A program that dies of a signal is never reported as all clear."""

import signal
import subprocess
from pathlib import Path

import cross
import pytest
from support import STINT, needs_root, stint, stint_json, wait_until

EVENTS = ["-e", "switches,locks,heap"]
NO_CORE = "ulimit -c 0"


def check_says(name):
    for command in "report", "why", "locks", "heap":
        assert f"The program died of {name}." in stint(command).stdout
        assert stint_json(command)["fatal_signal"] == name
    for command in "why", "locks", "heap":
        assert f"check failed: the program died of {name}" in stint(command, "--check",
                                                                    status=1).stderr


@pytest.mark.parametrize("route, name", [("local", "SIGSEGV"), ("agent", "SIGKILL"),
                                         ("link", "SIGABRT"), ("flight", "SIGTERM")])
def test_every_route_and_every_check_says_so(route, name):
    agent = cross.agent("x86_64")
    recorder = {"local": [STINT, "record"], "agent": [agent],
                "link": [STINT, "record", "--via", "busybox"],
                "flight": [STINT, "record", "--last", "1s"]}[route]
    done = subprocess.run([*recorder, *EVENTS, "--", "sh", "-c",
                           f"{NO_CORE}; kill -s {name[3:]} $$"], capture_output=True, text=True)
    assert done.returncode == 128 + getattr(signal, name)
    assert f"the program died of {name}" in done.stderr
    check_says(name)


@pytest.mark.parametrize("options, script, status", [
    ([], "exit 139", 139),
    (["-d", "50ms"], "exec sleep 100", 0),
    (["--via", "busybox"], ": >ready; exec sleep 100", 130),
], ids=["status like a signal's", "time up", "Ctrl-C"])
def test_an_ending_that_was_meant_is_no_death(options, script, status):
    cross.agent("x86_64")
    command = [STINT, "record", *EVENTS, *options, "--", "sh", "-c", script]
    with subprocess.Popen(command) as running:
        if "ready" in script:
            wait_until(Path("ready").exists)
            running.send_signal(signal.SIGINT)
    assert running.returncode == status and stint_json("report")["fatal_signal"] is None
    assert "died" not in stint("heap", "--check", status=None).stderr


@pytest.mark.live
def test_a_crash_on_the_way_out_counts():
    stint("record", *EVENTS, "-d", "1s", "--", "sh", "-c",
          f"{NO_CORE}; trap 'kill -BUS $$' TERM; while :; do sleep 0.02; done",
          status=128 + signal.SIGBUS)
    check_says("SIGBUS")


@needs_root
@pytest.mark.parametrize("ending, name", [("kill -SEGV $$", "SIGSEGV"),
                                          ("kill -KILL $$", "SIGKILL"),
                                          ("trap exit SEGV; kill -SEGV $$", None),
                                          ("sh -c 'kill -SEGV $$'", None)])
def test_a_process_that_was_running_already(ending, name):
    with subprocess.Popen(["sh", "-c", f"{NO_CORE}; read line; {ending}"],
                          stdin=subprocess.PIPE) as process:
        with subprocess.Popen([STINT, "record", "-e", "switches", "-p", str(process.pid)]):
            trace = Path("trace.stint")
            wait_until(lambda: trace.exists() and trace.stat().st_size > 500)
            process.communicate(b"\n")
    assert stint_json("report")["fatal_signal"] == name
