"""`stint top`, into a pipe and in a real terminal."""

import json
import platform
import re
import shlex
import subprocess
import time

import pytest

import cross
from firmware import images
from support import STINT, named, needs_root, program, refusal, stint

PATIENCE_S = 50


@pytest.fixture
def spinners():
    with subprocess.Popen([program("tests/programs/spinners.c")], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child.pid
        child.kill()


def own_spinner(frame):
    return named([row for row in frame["threads"] if row["process"] == "spinners"], "spinner")


class Terminal:
    """A tmux server of the test's own, with a socket in its folder."""

    def tmux(self, *words):
        return subprocess.run(["tmux", "-u", "-S", "socket", "-f", "/dev/null", *map(str, words)],
                              check=True, capture_output=True, text=True).stdout

    def start(self, *arguments):
        command = shlex.join(map(str, [STINT, *arguments]))
        self.tmux("new-session", "-d", "-x", 120, "-y", 30,
                  f"LC_ALL=C.UTF-8 {command}; echo status $?; stty -a | grep -o ' echo '; read x")

    def await_screen(self, pattern):
        """The screen, once it matches."""
        deadline = time.monotonic() + PATIENCE_S
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.M | re.S):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen


@pytest.fixture
def terminal():
    yield Terminal()
    subprocess.run(["tmux", "-S", "socket", "kill-server"], check=False)


@needs_root
def test_the_screen_follows_keys_and_size_and_is_given_back(terminal, spinners):
    terminal.start("top", "-p", spinners, "--interval", "200ms")
    screen = terminal.await_screen(r"^spinner +spinners +\d+ [^\n]*% +burn")
    assert re.search(r"PROCESS +TID +PRIO +%CPU +SWITCHES +WAIT +MAX WAIT +SHARE +HOTTEST", screen)
    terminal.await_screen(r"^\\x1b\[31mred\\x0a +spinners")

    terminal.tmux("send-keys", "s", "Space")
    paused = terminal.await_screen(r"^PAUSED.*by switches").splitlines()
    column = paused[2].index("SWITCHES") + len("SWITCHES")
    switches = [int(line[:column].split()[-1]) for line in paused[3:6]]
    assert switches == sorted(switches, reverse=True)

    terminal.tmux("resize-window", "-x", 70, "-y", 6)
    small = terminal.await_screen(r"^THREAD +TID.*^PAUSED").splitlines()
    assert len(small) == 6 and small[1] == paused[1][:70]
    terminal.tmux("send-keys", "Down")
    terminal.await_screen(r"THREAD[^\n]*\n(?!" + re.escape(small[3]) + ").*^PAUSED")
    terminal.tmux("resize-window", "-x", 5, "-y", 2)
    terminal.await_screen(r"^PAUSE$")
    terminal.tmux("resize-window", "-x", 140, "-y", 40)
    assert len(terminal.await_screen(r"PROCESS.*^PAUSED").splitlines()) == 40

    terminal.tmux("send-keys", "q")
    assert "THREAD" in terminal.await_screen(r"^status 0\n echo$")


@needs_root
def test_ctrl_c_ends_it_too(terminal, spinners):
    terminal.start("top", "-p", spinners, "--interval", "100ms")
    terminal.await_screen("q quit")
    terminal.tmux("send-keys", "C-c")
    terminal.await_screen(r"^status 0\n echo$")


@needs_root
@pytest.mark.live
def test_frames_add_up_to_the_kernels_own_count(spinners):
    def cpu_ns():
        return time.clock_gettime_ns((~spinners << 3) | 2)  # the process's CPU clock

    before_ns, began_ns = cpu_ns(), time.monotonic_ns()
    top = stint("top", "-p", spinners, "-d", "1s", "--interval", "250ms", "--format", "json")
    used_ns, took_ns = cpu_ns() - before_ns, time.monotonic_ns() - began_ns
    frames = [json.loads(line) for line in top.stdout.splitlines()]
    seen_ns = sum(row["run_ns"] for frame in frames for row in frame["threads"]
                  if row["process"] == "spinners")
    unwatched_ns = took_ns - sum(frame["interval_ns"] for frame in frames)
    assert 0.9 * (used_ns - unwatched_ns) <= seen_ns <= took_ns and seen_ns > 0
    spinner = [own_spinner(frame) for frame in frames]
    assert max(row["wait_ns"] or 0 for row in spinner) == spinner[-1]["worst_ns"]


@needs_root
def test_into_a_pipe_it_prints_tables_until_the_reader_leaves(spinners):
    with subprocess.Popen([STINT, "top", "-p", str(spinners), "--interval", "100ms"],
                          stdout=subprocess.PIPE, text=True) as top:
        heading = [top.stdout.readline() for _ in range(3)]
        top.stdout.close()
    assert "switches a second" in heading[1] and heading[2].startswith("THREAD")


@needs_root
def test_over_a_link(request, tmp_path):
    cross.agent(platform.machine())  # first, since building it may outlast the spinners
    spinners = request.getfixturevalue("spinners")
    top = stint("top", "-p", spinners, "--via", "sh", "--board-dir", tmp_path, "-d", "500ms",
                "--interval", "1min", "--format", "json")
    assert own_spinner(json.loads(top.stdout))["function"] == "burn"


def test_from_a_probe():
    image = images.example()
    top = stint("top", "--probe", images.over_serial(image), "--elf", image, "-d", "2500ms",
                "--format", "json")
    frames = [json.loads(line) for line in top.stdout.splitlines()]
    assert [frame["interval_ns"] for frame in frames[:2]] == [10**9, 10**9]
    tasks = frames[1]["threads"][:3]
    assert [task["run_ns"] / sum(task["run_ns"] for task in tasks) for task in tasks] == (
        pytest.approx([0.7, 0.2, 0.1], abs=0.01))
    assert (tasks[0]["function"], tasks[0]["switches"]) == ("filter_block", 100)


def test_mistakes():
    assert "keeps no trace" in refusal("top", "-o", "x.stint", status=2)
    assert "--interval" in refusal("top", "--interval", "0", status=2)
    assert "text, json" in refusal("top", "--format", "csv", status=2)
    assert "no process" in refusal("top", "-p", "no-such-program")
