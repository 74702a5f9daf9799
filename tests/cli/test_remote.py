"""Recording over links. The "board" is this machine, behind BusyBox, dropbear or a terminal."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import cross
import pytest
import support
from far_end import Console, board_dir, processes_from, ssh_server, toolbox  # noqa: F401
from support import STINT, named, refusal, stint, stint_json, wait_until

# Any user may record a command's switches with perf.
SWITCHES = ["--source", "perf", "-e", "switches"]
LEAST_TOOLS = ["mkdir", "chmod", "mv", "rm", "uname"]


@pytest.fixture(autouse=True, scope="module")
def agent():
    return cross.agent("x86_64")


def record(*link, folder, command, **options):
    return stint("record", *link, "--board-dir", folder, *SWITCHES, "--", *command, **options)


def pingpong(rounds):
    return [support.program("tests/programs/pingpong.c"), str(rounds)]


def check_pingpong(rounds):
    report = stint_json("report", "trace.stint")
    assert report["lost"] == 0
    switches = sum(thread["switches"] for thread in report["threads"]
                   if thread["name"].startswith(("ping", "pong")))
    assert switches + report["missed_switches"] >= 2 * rounds


def start_recording(folder, *link, script="exec sleep 200"):
    """Returns once the command runs."""
    process = subprocess.Popen(
        [STINT, "record", *link, "--board-dir", folder, *SWITCHES, "--", "sh", "-c",
         f"echo $$; {script}"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        start_new_session=True)
    return process, int(process.stdout.readline())


def test_over_ssh(board_dir):  # noqa: F811
    with ssh_server("home") as environment:
        record("--ssh", "board", folder=board_dir, command=pingpong(20000), env=environment)
    check_pingpong(20000)


def test_words_output_and_status_arrive_unchanged(board_dir):  # noqa: F811
    words = ["a b", "", "$HOME `id` 'x' \"y\" \\", "two\nlines", "-o", "é" * 20000]
    done = record("--via", "busybox", folder=board_dir, status=3,
                  command=["sh", "-c", 'printf "%s|" "$@"; echo trouble >&2; exit 3', "sh", *words])
    assert done.stdout == "|".join(words) + "|"
    assert done.stderr.startswith("trouble\n")


@pytest.mark.parametrize("more_tools", [[], ["gunzip"], ["base64"], ["head", "cat"]], ids=str)
def test_a_board_with_almost_no_tools(board_dir, more_tools):  # noqa: F811
    via = f"env -i PATH={toolbox('tools', *LEAST_TOOLS, *more_tools)}"
    record("--via", via, folder=board_dir, command=pingpong(100))
    check_pingpong(100)


def test_a_console_full_of_kernel_messages_loses_nothing(board_dir):  # noqa: F811
    with Console(noise_every=2999) as console:
        record("--serial", f"{console.device}:115200", folder=board_dir, command=pingpong(2000))
        check_pingpong(2000)
        assert console.messages > 10
        assert all(byte in b"\n\x15" or 32 <= byte < 127 for byte in console.typed)
        console.type(f"echo still logged in >{Path.cwd()}/after")
        wait_until(Path("after").exists)


def test_a_console_that_misses_the_first_bytes_is_asked_again():
    with Console(deaf_for=12) as console:
        assert "make agents" in refusal("doctor", "--serial", console.device,
                                        env={**os.environ, "STINT_AGENTS": "none"})
        console.type(f"echo still logged in >{Path.cwd()}/after")
        wait_until(Path("after").exists)


def test_ctrl_c_finishes_the_trace_and_reaches_the_command(board_dir):  # noqa: F811
    process, _ = start_recording(board_dir, "--via", "busybox sh")
    os.killpg(process.pid, signal.SIGINT)
    assert "wrote trace.stint" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGINT
    assert "cut" not in stint("report", "trace.stint").stderr


def test_a_killed_host_leaves_no_agent_and_spares_the_program(board_dir):  # noqa: F811
    process, program = start_recording(board_dir, "--via", "busybox sh")
    assert processes_from(board_dir)
    process.kill()
    process.wait()
    wait_until(lambda: not processes_from(board_dir))
    os.kill(program, signal.SIGKILL)  # raises if it has gone


@pytest.mark.parametrize("mishap", ["SIGTERM", "SIGHUP", "host killed", "link dropped",
                                    "agent killed", "no cat"])
def test_a_program_that_prints_runs_on_undisturbed(board_dir, mishap):  # noqa: F811
    """Afterwards it prints more than a pipe holds, to both outputs."""
    tools = toolbox("tools", *LEAST_TOOLS, *([] if mishap == "no cat" else ["cat"]))
    script = ("PATH=/usr/bin:/bin; echo $PPID >recorder; until [ -e go ]; do echo a; sleep 0.02; "
              "done; head -c 300000 /dev/zero && head -c 300000 /dev/zero >&2 && : >survived")
    process, _ = start_recording(board_dir, "--via",
                                 f"sh -c 'echo $$ >cable; exec cat' | env PATH={tools} sh",
                                 script=script)
    assert process.stdout.readline() == "a\n"
    recorder = Path("/proc", Path("recorder").read_text().strip())
    if mishap == "link dropped":
        os.kill(int(Path("cable").read_text()), signal.SIGKILL)
    elif mishap == "agent killed":
        os.kill(int((recorder / "stat").read_text().split()[3]), signal.SIGKILL)
    else:
        process.send_signal(getattr(signal, mishap, signal.SIGKILL))
    said = process.communicate()[1]
    wait_until(lambda: not list(board_dir.iterdir()) and not (recorder / "exe").exists())
    Path("go").touch()
    wait_until(Path("survived").exists, 30)
    if mishap.startswith("SIG"):
        assert process.returncode == 0 and "runs on" in said and "wrote trace.stint" in said


def test_a_child_that_outlives_the_command_may_still_print(board_dir):  # noqa: F811
    record("--via", "busybox", folder=board_dir,
           command=["sh", "-c", "(until [ -e go ]; do sleep 0.02; done; echo a && : >survived) &"])
    Path("go").touch()
    wait_until(Path("survived").exists, 30)


@pytest.mark.parametrize("is_console", [False, True], ids=["pipe", "console"])
def test_a_32_bit_program_on_a_64_bit_kernel_gets_its_library(board_dir, is_console):  # noqa: F811
    cross.agent("i386")
    narrow = support.program("tests/programs/locks/c11.c", compiler="i686-linux-gnu-gcc")
    with Console() as console:
        link = ["--serial", console.device] if is_console else ["--via", "busybox"]
        stint("record", *link, "--board-dir", board_dir, "-e", "locks", "--", narrow)
    assert stint_json("locks")["locks"]


def test_a_dropped_link_keeps_what_arrived(board_dir):  # noqa: F811
    process, program = start_recording(board_dir, "--via",
                                       "sh -c 'echo $$ >cable; exec cat' | busybox sh")
    wait_until(lambda: "sleep" in stint("report", "--process", program, status=None).stdout)
    os.kill(int(Path("cable").read_text()), signal.SIGKILL)
    assert "the link to the board broke" in process.communicate()[1]
    assert process.returncode == 1
    os.kill(program, signal.SIGKILL)
    done = stint("report", "trace.stint")
    assert "cut" in done.stderr + done.stdout
    named(stint_json("report", "trace.stint", "--process", program)["threads"], "sleep")


def test_the_agent_goes_to_ram_by_default():
    folder = stint("record", "--via", "busybox sh", *SWITCHES, "--", "sh", "-c",
                   'd=$(readlink /proc/$PPID/exe); echo "${d%/*}"; stat -f -c %T "$d"'
                   ).stdout.split()
    assert folder[1] in ("tmpfs", "ramfs")
    assert not Path(folder[0]).exists()


@pytest.mark.parametrize("machine, expected", [
    ("sparc64", "no agent for the board's CPU, 'sparc64'"),
    ("armv4tl", "no agent for the board's CPU, 'armv4tl'"),
    ("ppc64le", "no agent for the board's CPU, 'ppc64le' (little-endian)"),
    ("mips", "make agents ARCHS=mipsel"),
    ("armv5tejl", "make agents ARCHS=armv5"),
    ("i586", "make agents ARCHS=i386"),
])
def test_the_cpu_picks_the_agent(machine, expected):
    tools = toolbox("tools")
    (tools / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (tools / "uname").chmod(0o755)
    assert expected in refusal("record", "--via", f"env PATH={tools}",
                               env={**os.environ, "STINT_AGENTS": "none"})
    assert not Path("trace.stint").exists()


def test_nowhere_to_put_the_agent():
    via = f"env PATH={toolbox('tools', 'uname')}"
    assert "--board-dir" in refusal("record", "--via", via)
    assert "missing" in refusal("record", "--via", "busybox sh", "--board-dir", "missing")


def test_an_agent_that_cannot_run_is_removed(board_dir):  # noqa: F811
    Path("agents/x86_64").mkdir(parents=True)
    Path("agents/x86_64/stint-agent").write_text("#!/bin/sh\nexit 132\n")
    assert "does not run" in refusal("record", "--via", "busybox sh", "--board-dir", board_dir,
                                     env={**os.environ, "STINT_AGENTS": "agents"})


def test_links_that_do_not_open():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "refused" in refusal("record", "--serial", "127.0.0.1:%d" % unused.getsockname()[1])
    assert "closed the link" in refusal("record", "--via", "read line #")
    assert "No such file" in refusal("record", "--serial", "./ttyUSB9:115200")
    assert "only one" in refusal("record", "--via", "busybox sh", "--serial", "./ttyUSB9")
    with Console() as console:
        assert "baud" in refusal("record", "--serial", f"{console.device}:12345")


def test_a_console_that_is_not_logged_in():
    with Console() as console:
        console.type("stty -echo; : >ready; while read name; do printf 'Pass''word: '; done")
        wait_until(Path("ready").exists)
        assert "log in there first" in refusal("doctor", "--serial", console.device)


def test_doctor_here_and_over_a_link(board_dir):  # noqa: F811
    here = stint("doctor").stdout.splitlines()
    there = stint("doctor", "--via", "busybox sh", "--board-dir", board_dir).stdout.splitlines()
    assert here[0] == there[0] and os.uname().release in here[0]
    stint("record", "-e", "switches", "--", "true")
    assert here[1].startswith(f"switches    from {stint_json('report')['source']}")


def test_what_a_board_writes_to_standard_error_stays_text():
    done = stint("doctor", "--via", r"printf '\033[2Jhello\n' >&2; read line #", status=1)
    assert done.stderr.startswith("\\033[2Jhello\n")
