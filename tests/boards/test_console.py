"""A whole recording through a guest's serial console, while its kernel writes to the same line."""

import os
import shutil
import subprocess
from pathlib import Path

import guest
import pytest
import support
from support import ROOT, stint, stint_json, wait_until

CHATTER = "while sleep 0.2; do echo '<0>chatter from the kernel' >/dev/kmsg; done"
LOGIN = "busybox --install -s /bin; exec sh -i"


@pytest.mark.parametrize("board", guest.boards("pc-ftrace"), ids=str)
def test_doctor_and_record_over_the_console(board):
    if board.arch != "x86_64" and not os.environ.get("BUSYBOX"):
        pytest.skip("Debian's BusyBox needs an x86-64 guest; give a static one as BUSYBOX=path")
    busybox = ROOT / (os.environ.get("BUSYBOX") or shutil.which("busybox"))
    board.agent()
    strip = {"ppc32": "powerpc-linux-gnu-strip", "armv5": "arm-linux-gnueabi-strip"}
    subprocess.run([strip.get(board.arch, "strip"), "--strip-debug", "-o", "pingpong",
                    board.build("tests/programs/pingpong.c")], check=True)
    files = {"/bin/busybox": busybox, "/opt/pingpong": "pingpong"}
    commands = [["busybox", "sh", "-c", CHATTER, "&"], ["console", "busybox", "sh", "-c", LOGIN]]
    # Guest time has to follow the host's here, or the agent would think the host silent.
    with board.boot(commands, files, serial="unix:line,server=on,wait=off", icount=False):
        wait_until(Path("line").exists)
        done = stint("record", "--serial", "line", "-F", "2000", "--", "/opt/pingpong", "3000", "0")
        assert "fetching /opt/pingpong" in done.stderr
        doctor = stint("doctor", "--serial", "line").stdout
    assert "from ftrace: exact" in doctor
    report = stint_json("report", "trace.stint")
    assert report["source"] == "ftrace"
    assert support.named(report["threads"], "ping")["switches"] >= 3000
    assert any(function["module"].endswith("pingpong") and function["name"] == "main"
               for function in report["functions"])
