"""Nothing that a board sends makes the host write elsewhere, run a command or emit escapes."""

import os
import pty
import random
import subprocess
import tty
import unicodedata
from pathlib import Path

import mock_agent
import pytest
from far_end import toolbox
from mock_agent import ERRORS, EXIT, FAILURE, GET_DATA, GET_END, GET_SIZE, OUTPUT, TRACE
from support import STINT, refusal, stint, stint_json, tool

# A title, a clear screen, the same as a C1 byte and as its UTF-8, and a change of direction.
ESCAPES = b"\033]0;owned\007\033[2J\x9b2J\xc2\x9b2J\xe2\x80\xae"
COMMANDS = "$(touch ran)`touch ran`;touch ran"
DONE = (EXIT, b"\0")
VIA = ["--via", "sh", "--board-dir", "board"]


@pytest.fixture(autouse=True)
def folders():
    """Afterwards both ends' temporary folders are empty, and nothing else is new."""
    for name in ("board", "temporary"):
        Path(name).mkdir()
    yield
    assert not [*Path("board").iterdir(), *Path("temporary").iterdir()]
    assert set(os.listdir()) <= {"board", "temporary", "agents", "tools", "raw", "trace.stint"}


def board(**messages):
    return {**mock_agent.install(**messages), "TMPDIR": str(Path("temporary").resolve()),
            "NO_COLOR": "1"}


def on_a_terminal(*arguments, **options):
    """All that stint writes to a terminal that is both its output and its errors."""
    near, far = pty.openpty()
    tty.setraw(far)
    with subprocess.Popen([STINT, *arguments], stdin=subprocess.DEVNULL, stdout=far, stderr=far,
                          **options), open(near, "rb", buffering=0) as screen:
        os.close(far)
        shown = b""
        try:
            while part := screen.read(65536):
                shown += part
        except OSError:  # the terminal has been closed
            pass
    return shown


def assert_plain(shown):
    assert not {letter for letter in shown.decode()
                if unicodedata.category(letter) in ("Cc", "Cf")} - set("\n\r\t")


def raw_trace(*paths):
    """A recording with hostile texts, whose samples are in each of the files."""
    text = "".join(f"\\{byte:03o}" for byte in ESCAPES) + COMMANDS
    lines = ["1000 -1 -1 BEGIN", "1000 -1 -1 INFO :events=stacks", f"1000 -1 -1 INFO :host={text}",
             f"1000 -1 -1 NOTICE :{text}", f"1000 -1 7 THREAD pid=7 flags=2 :{text}"]
    for page, path in enumerate(paths, 1):
        lines += [f"2000 -1 7 MAPPING start={page << 14} length=4096 file_size=100 :{path}",
                  f"2000 -1 7 RAW_STACK id={page} :\\220\\200\\{page:03o}",
                  f"2000 0 7 SAMPLE stack={page} weight=1000"]
    lines += ["3000 -1 -1 HORIZON", "3000 -1 -1 END"]
    subprocess.run([tool("events"), "raw", "raw"], input="\n".join(lines) + "\n", text=True,
                   check=True)
    return TRACE, Path("raw").read_bytes()


def test_a_commands_output_reaches_a_terminal_as_text():
    said = [(OUTPUT, b"one" + ESCAPES + b"\0two caf\xc3"), (OUTPUT, b"\xa9\n\xc2"),
            (OUTPUT, b"\x9b2J\n"), (ERRORS, ESCAPES + b"three\n\xc2")]
    shown = on_a_terminal("record", *VIA, "--", "program", env=board(run=[*said, DONE]))
    assert_plain(shown)
    for part in ("one\\x1b]0;", "\\x00two café\n", "three\n\\xc2"):
        assert part in shown.decode()


def test_a_commands_output_reaches_a_pipe_unchanged():
    environment = board(run=[(OUTPUT, ESCAPES + b"\0\xff"), DONE])
    assert stint("record", *VIA, "--", "program", env=environment, text=False).stdout == \
        ESCAPES + b"\0\xff"


@pytest.mark.parametrize("command", [["doctor"], ["record", "-a"]], ids=" ".join)
def test_the_agents_own_words_are_text_even_in_a_pipe(command):
    environment = board(run=[(OUTPUT, ESCAPES), (ERRORS, ESCAPES), (FAILURE, ESCAPES)])
    done = stint(*command, *VIA, env=environment, text=False, status=1)
    assert_plain(done.stdout + done.stderr)
    assert (done.stdout + done.stderr).count(b"owned") == 3


def test_names_of_files_to_fetch_are_only_names():
    here = Path.cwd()
    paths = [f"{here}/planted", f"/../../..{here}/planted", "../planted", f"/{COMMANDS}",
             "/\\033[2J", "/dev/zero"]
    environment = board(run=[raw_trace(*paths)], after_get=[DONE],
                        get=[(GET_SIZE, b"100"), (GET_DATA, ESCAPES.ljust(100)), (GET_END, b"")])
    shown = on_a_terminal("record", *VIA, "-a", env=environment)
    shown += on_a_terminal("report", env=environment)
    assert_plain(shown)
    assert b"owned" in shown and b"wrote trace.stint" in shown
    assert len(stint_json("report")["functions"]) >= 3


@pytest.mark.parametrize("get, said", [
    ([(GET_SIZE, b"%d" % (1 << 40)), (GET_DATA, bytes(200_000))], "not fetching /lib/none"),
    ([(GET_SIZE, b"10"), (GET_DATA, bytes(200_000))], "wrote"),
    ([(GET_DATA, bytes(200_000))], "wrote"),
], ids=["huge", "longer than it said", "of no size"])
def test_a_file_cannot_fill_the_hosts_disk(get, said):
    environment = board(run=[raw_trace("/lib/none")], get=[*get, (GET_END, b"")], after_get=[DONE])
    # The limit is on the files that stint writes; to go over it is SIGXFSZ. The mock is copied
    # by the board's shell, which lifts it again.
    done = subprocess.run(["prlimit", "--fsize=100000:unlimited", STINT, "record", "-a", "--via",
                           "prlimit --fsize=unlimited sh", "--board-dir", "board"],
                          env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and said in done.stderr
    assert "stint-board" not in stint("report").stdout


def test_messages_of_any_type_and_content_do_no_harm():
    chance = random.Random(1)
    kinds = [kind for kind in range(mock_agent.STATUS + 1, 256)
             if kind not in (EXIT, FAILURE, mock_agent.BYE)]
    noise = [(kind, chance.randbytes(chance.choice([0, 1, 300]))) for kind in kinds * 3]
    shown = on_a_terminal("record", *VIA, "-a", env=board(run=[*noise, (EXIT, b"")]))
    assert_plain(shown)
    assert b"wrote trace.stint" in shown


def test_the_shells_answers_are_only_text():
    tools = toolbox("tools")
    (tools / "uname").write_text("#!/bin/sh\nprintf '\\033[2J\\0late\\n' >&3\n"
                                 "echo '../..$(touch ran)'\n")
    (tools / "uname").chmod(0o755)
    done = stint("doctor", "--via", f"exec 3>&2; env PATH={tools}", status=1, text=False)
    assert_plain(done.stderr)
    assert b"late" in done.stderr and b"CPU, '../..$(touch ran)'" in done.stderr


def test_a_serial_line_is_never_a_command():
    assert "--via" in refusal("doctor", "--serial", "|touch ran")


def test_what_a_stub_writes_to_its_errors_stays_text():
    text = "".join(f"\\{byte:03o}" for byte in ESCAPES)
    shown = on_a_terminal("record", "--gdb", f"|printf '{text}' >&2", "--elf", STINT,
                          env={**os.environ, "NO_COLOR": "1"})
    assert b"owned" in shown
    assert_plain(shown)
