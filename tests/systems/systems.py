#!/usr/bin/python3
"""Systems that others made: a kernel and a root file system with BusyBox, booted in QEMU.

A System is a guest.Board, and runs commands in the same way. But BusyBox's init starts them, beside
syslogd and a shell loop that spawns commands, and programs are linked dynamically with the system's
own C library:

    dvr = system.build("tests/systems/dvr.c")
    run = system.run(["stint-agent record -o t.stint -- dvr 50"], [*system.stint_files(), dvr])
    stint("why", run.save("t.stint", "."), *system.names(dvr))

Debian's are made from its packages. Any other is given in the environment:

    KERNEL=path      a PowerPC vmlinux for g3beige, an ARM zImage for versatilepb, or a bzImage
    ROOTFS=folder    its root file system, with bin/busybox
    ROOTFS_CC=path   a compiler for it; not needed if the folder has usr/include and crt1.o

Try one by hand:  tests/systems/systems.py armhf -f tests/systems/dvr.c -a 'stint-agent -- dvr 50'
"""

import dataclasses
import functools
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in (".", "boards")]
import debian  # noqa: E402
import guest  # noqa: E402
import support  # noqa: E402

INITTAB = b"""\
::sysinit:/bin/busybox sh /etc/stint-boot
::once:/bin/syslogd -n -O /tmp/messages
::once:/bin/sh /etc/stint-chores
::once:/stint-job
"""
BOOT = b"""\
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/shm /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
chmod 666 /dev/null
"""
CHORES = b"""\
while sleep 1; do
    cat /proc/loadavg | cut -d ' ' -f 1 | logger -t chores
done
"""
# What a board would not carry, and what the kernel or the files above provide.
LEFT_OUT = ("usr/include", "usr/share", "dev", "proc", "sys", "tmp", "etc/ld.so.cache")
PERIOD_COMPILERS = {"ppc32": "powerpc-linux-gnu-gcc", "armv5": "arm-linux-gnueabi-gcc",
                    "i386": "i686-linux-gnu-gcc", "x86_64": "gcc"}


def entries_of(root):
    """A folder's files, in the form that guest.archive() takes."""
    entries = {}
    for folder, folders, files in os.walk(root):
        for name in [*folders, *files]:
            path = Path(folder, name)
            inside, mode = str(path.relative_to(root)), path.lstat().st_mode
            if inside in LEFT_OUT or path.suffix in (".a", ".o"):
                folders[:] = [other for other in folders if other != name]
            elif stat.S_ISLNK(mode):
                entries[f"/{inside}"] = guest.link_to(os.readlink(path))
            elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                entries[f"/{inside}"] = guest.Entry(
                    mode | 0o755, path.read_bytes() if stat.S_ISREG(mode) else b"")
    return entries


@dataclasses.dataclass(frozen=True)
class System(guest.Board):
    def root(self):
        raise NotImplementedError

    def compiler(self):
        """The program, then its flags."""
        raise NotImplementedError

    def build(self, source, flags=(), last_flags=()):
        compiler, *own_flags = self.compiler()
        return support.program(source, *flags, *own_flags, *last_flags, compiler=compiler)

    def names(self, *programs):
        """The options with which stint finds the names in this system and those programs."""
        return ["--sysroot", self.root(),
                *(word for program in programs for word in ("--debug-dir", program.parent))]

    def start_files(self):
        return {**entries_of(self.root()), "/init": guest.link_to("bin/busybox"),
                "/stint-job": guest.executable(self.job_runner()),
                "/etc": guest.FOLDER, "/etc/inittab": guest.executable(INITTAB),
                "/etc/stint-boot": guest.executable(BOOT),
                "/etc/stint-chores": guest.executable(CHORES)}


@dataclasses.dataclass(frozen=True)
class Debian(System):
    """`kernel` is the flavour of a linux-image package."""
    architecture: str = ""
    triplet: str = ""
    device_tree: str = ""

    def image(self):
        return debian.kernel(self.architecture, self.kernel, self.device_tree)

    def root(self):
        return debian.root(self.architecture)

    def compiler(self):
        return [f"{self.triplet}-gcc"]

    def job_runner(self):
        """Not by zig, which would first take a minute to build its C library for the CPU."""
        return self.build("tests/boards/init.c")


@dataclasses.dataclass(frozen=True)
class Given(System):
    folder: Path = None
    own_compiler: str = ""

    def root(self):
        return self.folder

    def compiler(self):
        if self.own_compiler:
            return [self.own_compiler]
        compiler = PERIOD_COMPILERS[self.arch]
        start_file = next(self.folder.glob("usr/lib/**/crt1.o"), None)
        if not start_file:
            raise ValueError(f"{self.folder} has no crt1.o to link with: give ROOTFS_CC")
        own = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
        headers = [*self.folder.glob("usr/include/*-linux-*"), self.folder / "usr/include", own]
        libraries = [start_file.parent, next(self.folder.glob("lib/**/libc.so.*")).parent]
        return [compiler, f"--sysroot={self.folder}", "-nostdinc", "-fno-pie", "-no-pie",
                "-fno-stack-protector", "-fgnu89-inline", "-static-libgcc",
                "-Wl,--hash-style=sysv",
                *(f"-isystem{folder}" for folder in headers),
                *(f"{flag}{folder}" for folder in libraries
                  for flag in ("-B", "-L", "-Wl,-rpath-link=")), "-lrt"]


def virt(qemu, cpu):
    return guest.Machine(f"qemu-system-{qemu} -M virt -cpu {cpu}", "ttyAMA0")


# The self-tests of the kernel's ciphers are most of a boot.
STOCK = "cryptomgr.notests"
DEBIAN = {system.name: system for system in (
    # QEMU's Raspberry Pi lacks the power controller, whose driver would crash the kernel.
    Debian("armel", "armv5", "ftrace", "rpi", f"{STOCK} initcall_blacklist=bcm2835_pm_driver_init",
           machine=guest.Machine("qemu-system-arm -M raspi0", "ttyAMA0", ram_mb=512),
           architecture="armel", triplet="arm-linux-gnueabi",
           device_tree="bcm2835-rpi-zero.dtb"),
    Debian("armhf", "armv5", "ftrace", "armmp", STOCK, machine=virt("arm", "cortex-a15"),
           architecture="armhf", triplet="arm-linux-gnueabihf"),
    Debian("i386", "i386", "ftrace", "686", STOCK, architecture="i386", triplet="i686-linux-gnu"),
    Debian("amd64", "x86_64", "ftrace", "amd64", STOCK, architecture="amd64",
           triplet="x86_64-linux-gnu"),
    # Under -icount, a MIPS CPU that idles in `wait` can miss its timer for good.
    Debian("mipsel", "mipsel", "ftrace", "4kc-malta", f"{STOCK} nowait",
           machine=guest.Machine("qemu-system-mipsel -M malta -cpu 24Kf -vga none", "ttyS0"),
           architecture="mipsel", triplet="mipsel-linux-gnu"),
    Debian("arm64", "aarch64", "ftrace", "arm64", STOCK, machine=virt("aarch64", "cortex-a53"),
           architecture="arm64", triplet="aarch64-linux-gnu"),
    Debian("arm64-rt", "aarch64", "ftrace", "rt-arm64", STOCK,
           machine=virt("aarch64", "cortex-a53"), architecture="arm64",
           triplet="aarch64-linux-gnu"),
)}


@functools.cache
def given(kernel, root, compiler=""):
    root = (support.ROOT / root).resolve()
    if not (root / "bin/busybox").exists():
        raise ValueError(f"{root} has no bin/busybox")
    board = guest.from_image(support.ROOT / kernel)
    return Given(f"{Path(board.kernel).parent.name}-{root.name}", board.arch, board.kind,
                 board.kernel, folder=root, own_compiler=compiler)


class Console:
    """A person at a guest's serial line, between two runs of stint."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(600)
        self.socket.connect(path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def type(self, line):
        self.socket.sendall(line.encode() + b"\n")

    def expect(self, text):
        seen = b""
        while text not in seen:
            more = self.socket.recv(4096)
            assert more, seen
            seen += more


def from_environment():
    """The system that KERNEL and ROOTFS give, or None."""
    if not os.environ.get("ROOTFS"):
        return None
    if not os.environ.get("KERNEL"):
        raise ValueError("ROOTFS needs a KERNEL to boot it with")
    return given(os.environ["KERNEL"], os.environ["ROOTFS"], os.environ.get("ROOTFS_CC", ""))


def systems(*quick):
    """A test's parameters: the given system, or Debian's, of which CI runs the `quick` ones."""
    import pytest
    if from_environment():
        return [from_environment()]
    return [pytest.param(system, marks=[pytest.mark.xdist_group(name),
                                        *([] if name in quick else [pytest.mark.wide])])
            for name, system in DEBIAN.items()]


if __name__ == "__main__":
    guest.main(f"given (by KERNEL and ROOTFS), or one of: {' '.join(DEBIAN)}",
               lambda name: from_environment() if name == "given" else DEBIAN[name])
