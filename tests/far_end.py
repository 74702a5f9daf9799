"""Stand-ins for the far end of a link: a slow, noisy console, and an ssh server on loopback."""

import contextlib
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import threading
import tty
from pathlib import Path

import pytest
from support import wait_until

KERNEL_MESSAGE = b"[  12.345678] eth0: link is up <1:0:> #\r\n"


def toolbox(folder, *applets):
    """A folder for PATH with dash as `sh`, and these BusyBox applets alone."""
    folder = Path(folder).resolve()
    folder.mkdir()
    (folder / "sh").symlink_to(shutil.which("dash"))
    for applet in applets:
        (folder / applet).symlink_to(shutil.which("busybox"))
    return folder


def processes_from(folder):
    """The pids of the programs that were started from under `folder`."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/exe").startswith(f"{folder}/"):
                found.append(int(pid))
    return found


class Console:
    """An interactive BusyBox shell behind a serial line, whose near end is `device`.

    A kernel message is put into what the board sends after every `noise_every` bytes. The first
    `deaf_for` bytes that are typed never reach it.
    """

    def __init__(self, noise_every=None, deaf_for=0):
        self.deaf_for = deaf_for
        self.noise_every = noise_every
        self.messages = 0
        self.typed = bytearray()
        self.near, self.device_fd = pty.openpty()
        tty.setraw(self.device_fd)
        self.device = os.ttyname(self.device_fd)
        self.far, terminal = pty.openpty()
        self.shell = subprocess.Popen(["setsid", "--ctty", "busybox", "sh", "-i"], stdin=terminal,
                                      stdout=terminal, stderr=terminal,
                                      env={"PATH": os.environ["PATH"], "HISTFILE": "/dev/null"})
        os.close(terminal)
        self.closing = False
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def carry(self):
        queued = {self.near: bytearray(), self.far: bytearray()}
        since_noise = 0
        for fd in queued:
            os.set_blocking(fd, False)
        while not self.closing and self.shell.poll() is None:
            waiting = [fd for fd in queued if queued[fd]]
            readable, writable, _ = select.select(queued, waiting, [], 0.1)
            if self.near in readable:
                data = os.read(self.near, 4096)
                queued[self.far] += data[max(0, self.deaf_for - len(self.typed)):]
                self.typed += data
            if self.far in readable:
                data = os.read(self.far, min(4096, (self.noise_every or 1 << 30) - since_noise))
                queued[self.near] += data
                since_noise += len(data)
                if since_noise == self.noise_every:
                    queued[self.near] += KERNEL_MESSAGE
                    self.messages += 1
                    since_noise = 0
            for fd in writable:
                with contextlib.suppress(BlockingIOError):
                    del queued[fd][:os.write(fd, queued[fd])]

    def type(self, line):
        os.write(self.device_fd, line.encode() + b"\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing = True
        self.thread.join()
        for fd in (self.far, self.near, self.device_fd):
            os.close(fd)
        self.shell.send_signal(signal.SIGKILL)
        self.shell.wait()


@contextlib.contextmanager
def ssh_server(folder):
    """Serves one login with dropbear, and yields an environment whose `ssh board` reaches it.

    nss_wrapper gives the account a home in `folder`, so nobody's real keys are touched.
    """
    folder = Path(folder).resolve()
    (folder / ".ssh").mkdir(0o700, parents=True)
    folder.chmod(0o700)
    for command in (["dropbearkey", "-t", "ed25519", "-f", folder / "host"],
                    ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"]):
        subprocess.run(command, check=True, capture_output=True)
    shutil.copy(folder / "key.pub", folder / ".ssh/authorized_keys")
    (folder / "passwd").write_text(f"tester:x:{os.getuid()}:{os.getgid()}::{folder}:/bin/sh\n")
    (folder / "group").write_text(f"tester:x:{os.getgid()}:\n")
    environment = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(folder / "passwd"),
                   "NSS_WRAPPER_GROUP": str(folder / "group")}

    def serve(listener):
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            subprocess.run(["/usr/sbin/dropbear", "-i", "-s", "-j", "-k", "-r", folder / "host"],
                           stdin=connection, stdout=connection, env=environment)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (folder / "config").write_text(
            f"Host board\nHostName 127.0.0.1\nPort {listener.getsockname()[1]}\nUser tester\n"
            f"IdentityFile {folder}/key\nIdentityAgent none\nUserKnownHostsFile /dev/null\n"
            "StrictHostKeyChecking no\nBatchMode yes\nLogLevel error\n")
        wrapper = folder / "ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        wrapper.chmod(0o700)
        server = threading.Thread(target=serve, args=[listener])
        server.start()
        try:
            yield {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()


@pytest.fixture
def board_dir(tmp_path):
    """A folder for the agent, which has to be empty and idle again when the test is over."""
    folder = tmp_path / "board's folder"
    folder.mkdir()
    yield folder
    wait_until(lambda: not list(folder.iterdir()) and not processes_from(folder))
