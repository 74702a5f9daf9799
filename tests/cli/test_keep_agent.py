"""--keep-agent. The "board" is this machine, behind BusyBox."""

import os
import shutil
import subprocess
from pathlib import Path

import cross
import pytest
from far_end import Console, processes_from, toolbox
from support import STINT, needs_root, stint, stint_json, wait_until

AGENT_BYTES_LEAST = 50_000  # packed


@pytest.fixture(autouse=True)
def board():
    cross.agent("x86_64")
    Path("board").mkdir()


def link(shell="busybox sh"):
    return ["--via", f"tee sent | {shell}", "--board-dir", "board"]


def await_quiet_board():
    """The agent's last helper ends a moment after the command."""
    wait_until(lambda: not processes_from(Path("board").resolve()))


def is_sent(*options, **more):
    """Runs a command on the board, and says whether the agent had to be copied."""
    await_quiet_board()
    assert "switches" in stint("doctor", *link(), *options, **more).stdout
    await_quiet_board()
    return Path("sent").stat().st_size > AGENT_BYTES_LEAST


def kept():
    folder, = Path("board").iterdir()
    return folder


def test_a_later_command_on_a_console_finds_the_agent_and_its_library():
    with Console() as console:
        serial = ["--serial", console.device, "--board-dir", Path.cwd() / "board"]
        assert "agent stays in the board's" in stint("doctor", *serial, "--keep-agent").stderr
        assert len(console.typed) > AGENT_BYTES_LEAST
        before = {path: path.stat() for path in kept().iterdir()}
        for _ in range(2):
            console.typed.clear()
            stint("record", *serial, "-e", "heap", "--sysroot", "/", "--", "ls")
            assert len(console.typed) < 5000 and stint_json("heap")["allocations"] > 0
    assert all(os.path.samestat(path.stat(), status) for path, status in before.items())


def test_a_board_with_almost_no_tools_and_a_careless_umask():
    tools = toolbox("tools", "mkdir", "chmod", "mv", "rm", "uname")
    shell = f"(umask 0; exec env -i PATH={tools} sh) #"
    stint("doctor", *link(shell), "--keep-agent")
    assert not any(path.stat().st_mode & 0o022 for path in [kept(), *kept().iterdir()])
    stint("doctor", *link(shell))
    assert Path("sent").stat().st_size < 5000


@pytest.mark.parametrize("name, size", [("stint-agent", 0), ("stint-agent", 5000),
                                        ("stint-agent", -1), ("stint-preload.so", -1),
                                        ("stint-preload.so", None)])
def test_a_damaged_copy_is_replaced(name, size):
    assert is_sent("--keep-agent")
    path = kept() / name
    if size is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:size])
    assert is_sent("--keep-agent") and kept() != path.parent
    assert not is_sent()


def test_another_version_is_not_used_and_makes_room_unless_it_runs():
    shutil.copytree(cross.agent("x86_64").parent, "other/x86_64", ignore=lambda _, names: [
        name for name in names if not name.startswith("stint-")])
    with open("other/x86_64/stint-preload.so", "ab") as library:
        library.write(b"\0")
    other = {"env": {**os.environ, "STINT_AGENTS": "other"}}
    assert is_sent("--keep-agent", **other)
    old = kept()
    assert is_sent() and kept() == old
    with subprocess.Popen([STINT, "record", *link("busybox sh"), "-e", "heap", "--", "sh", "-c",
                           "echo; exec sleep 100"], stdout=subprocess.PIPE, **other) as running:
        running.stdout.readline()
        stint("doctor", *link(), "--keep-agent")
        assert len(list(Path("board").iterdir())) == 2
        running.send_signal(2)
    shutil.rmtree(next(path for path in Path("board").iterdir() if path != old))
    assert is_sent("--keep-agent") and kept() != old


@needs_root
@pytest.mark.parametrize("planted", ["folder", "stint-agent", "stint-preload.so", "link to folder",
                                     "link to agent"])
def test_what_another_user_may_have_put_there_is_never_run(planted):
    assert is_sent("--keep-agent")
    folder = kept()
    agent = folder / "stint-agent"
    agent.write_text(f"#!/bin/sh\n: >{Path.cwd()}/ran\n")
    if planted.startswith("link"):
        moved = folder if planted == "link to folder" else agent
        moved.symlink_to(moved.rename("elsewhere").resolve())
    else:
        os.chown(folder if planted == "folder" else folder / planted, 65534, 65534)
    assert is_sent("--keep-agent") and not is_sent()
    assert agent.exists() and not Path("ran").exists()
