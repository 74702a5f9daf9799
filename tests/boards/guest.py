#!/usr/bin/python3
"""Boots a whole Linux system in QEMU, runs commands there, and returns what they wrote.

    @pytest.mark.parametrize("board", guest.boards("ppc-bare", "arm-coarse"), ids=str)
    def test_it(board, tmp_path):
        run = board.run(["spin &", "stint-agent record -a -d 1s -o t.stint"],
                        files=[board.agent(), board.build("tests/programs/spin.c")])
        run[1].stdout, run[1].status, run.save("t.stint", tmp_path)

Commands run in order, as root, in /work, which is on PATH and holds `files`. There is no shell: a
command is a list of words, or a string that is split like one. Init (init.c) understands:

    COMMAND &            run in the background; killed at the end unless waited for
    NAME=VALUE COMMAND   set a variable
    nobody COMMAND       run without privilege
    console COMMAND      run on the serial line
    $!  $N               the pid of the last background command; of command number N
    wait [PID]           sleep SECONDS        await FILE          kill -NUMBER PID
    cat FILE...          ls FOLDER            write FILE TEXT     mount TYPE FOLDER [OPTIONS]
    insmod FILE [OPTIONS]

Guests run under -icount: a repeatable 250 MIPS whatever the host is doing, with idle time skipped.
Try one by hand:  tests/boards/guest.py ppc-bare -f PROGRAM -o FOLDER 'cat /proc/version' PROGRAM
"""

import argparse
import contextlib
import dataclasses
import functools
import mmap
import os
import re
import shlex
import stat
import struct
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import cross  # noqa: E402
import kernels  # noqa: E402


class Machine(typing.NamedTuple):
    qemu: str
    console: str
    ram_mb: int = 256


class Entry(typing.NamedTuple):
    """A file in the guest."""
    mode: int
    data: bytes = b""
    device: tuple = (0, 0)


MACHINES = {
    "ppc32": Machine("qemu-system-ppc -M g3beige,graphics=off -cpu G3 -vga none", "ttyS0"),
    "armv5": Machine("qemu-system-arm -M versatilepb -cpu arm926 -audiodev none,id=mute "
                     "-global pl041.audiodev=mute", "ttyAMA0"),
    "i386": Machine("qemu-system-i386 -M pc -vga none", "ttyS0"),
    "x86_64": Machine("qemu-system-x86_64 -M pc -vga none", "ttyS0"),
}
FOLDER = Entry(stat.S_IFDIR | 0o1777)
PAGE_BYTES, PAGE_HEADER_BYTES, PAGE_MARK = 4096, 32, b"stint-result-page "
LOW_RESOLUTION = "highres=off nohz=off"
# Under -icount the CPUs take turns, each until QEMU's next timer. A packet filter on a hub that
# leads nowhere supplies one every 8 us. QEMU 7 gives the CPU after the first no time at all, so
# that place is taken by a third, which the kernel (nr_cpus=2) never starts.
TWO_CPUS = ("-smp 1,sockets=3,maxcpus=3 "
            "-device qemu64-x86_64-cpu,socket-id=2,core-id=0,thread-id=0 "
            "-device qemu64-x86_64-cpu,socket-id=1,core-id=0,thread-id=0 "
            "-netdev hubport,id=nowhere,hubid=0 "
            "-object filter-buffer,id=turns,netdev=nowhere,interval=8")
# The kernel distrusts the TSCs of several sockets, and would count time in jiffies.
TWO_CPUS_BOOT = "nr_cpus=2 tsc=reliable"


@dataclasses.dataclass
class Outcome:
    """How one command went. A fatal signal gives status 128 plus its number."""
    command: str
    stdout: str = ""
    stderr: str = ""
    pid: int = 0
    status: int = 0
    elapsed_us: int = 0
    cpu_us: int = 0  # with its children's
    peak_resident_kb: int = 0


@dataclasses.dataclass
class Run:
    """run[N] is the Outcome of command N; `files` has the bytes of what was written in /work."""
    outcomes: list
    files: dict
    console: str

    def __getitem__(self, index):
        return self.outcomes[index]

    def save(self, name, folder):
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.files[name])
        return path


@dataclasses.dataclass(frozen=True)
class Board:
    name: str
    arch: str
    kind: str  # what the kernel offers: bare, debug (SCHED_DEBUG), coarse, perf or ftrace
    kernel: str  # a name in kernels.py, or the path of an image
    boot_args: str = ""
    cpus: int = 1
    machine: Machine = None  # by default, the CPU's in MACHINES

    def __str__(self):
        return self.name

    @property
    def low_resolution(self):
        return LOW_RESOLUTION in self.boot_args

    def image(self):
        """The kernel's path. System.map and vmlinux are beside those that we build."""
        return kernels.image(self.kernel) if self.kernel in kernels.KERNELS else Path(self.kernel)

    def agent(self):
        return cross.agent(self.arch)

    def build(self, *sources, **options):
        return cross.build(self.arch, *sources, **options)

    def stint_files(self, calls=False, checks=False):
        libraries = ["stint-preload.so", *(["stint-preload-calls.so"] if calls else []),
                     *(["stint-preload-checks.so"] if checks else [])]
        return [self.agent(), *map(self.agent().with_name, libraries)]

    def job_runner(self):
        return cross.build(self.arch, "tests/boards/init.c")

    def start_files(self):
        """What the guest has besides the job and its files, by path."""
        return {"/init": executable(self.job_runner()), "/bin": FOLDER,
                "/bin/sleep": link_to("/init"), "/bin/cat": link_to("/init")}

    def module(self, source):
        """A kernel module, built in the current folder; only the arm boards can load one."""
        return kernels.module(self.kernel, cross.ROOT / source, Path.cwd())

    @contextlib.contextmanager
    def boot(self, commands, files=(), boot_args="", serial="stdio", icount=True, timeout=300,
             qemu_args=(), real_time=False):
        """Yields the running QEMU and the file that holds its RAM, for talking to a guest.

        With `real_time`, idle time is not skipped, or an agent would think its host silent.
        """
        with (tempfile.TemporaryDirectory(prefix="stint-guest-") as scratch,
              open(os.memfd_create("guest-ram"), "rb") as memory):
            ram = Path(f"/proc/{os.getpid()}/fd/{memory.fileno()}")  # never written to a disk
            initrd, image = Path(scratch) / "initrd", self.image()
            initrd.write_bytes(initramfs(self.start_files(), commands, files))
            machine, console, ram_mb = self.machine or MACHINES[self.arch]
            command = [
                "timeout", "--foreground", "--kill-after=5", str(timeout), *machine.split(),
                "-accel", "tcg", "-m", str(ram_mb), "-machine", "memory-backend=ram", "-object",
                f"memory-backend-file,id=ram,size={ram_mb}M,mem-path={ram},share=on",
                "-nic", "none", "-display", "none", "-monitor", "none", "-serial", serial,
                "-no-reboot", "-kernel", image, "-initrd", initrd,
                "-append", f"console={console} quiet panic=1 {self.boot_args} {boot_args}",
                *qemu_args]
            if icount:
                sleep = "on" if real_time else "off"
                command += ["-icount", f"shift={2 // self.cpus},sleep={sleep}", "-rtc", "clock=vm"]
            if self.cpus == 2:
                command += TWO_CPUS.split()
            if image.with_suffix(".dtb").exists():
                command += ["-dtb", image.with_suffix(".dtb")]
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                  stderr=subprocess.STDOUT) as qemu:
                try:
                    yield qemu, ram
                finally:
                    qemu.terminate()

    def run(self, commands, files=(), check=True, **options):
        """Boots, runs `commands` and returns a Run.

        `files` lists paths to put in /work, or maps guest paths to host paths or bytes. With
        `check`, a foreground command that fails raises. `options` are those of boot().
        """
        with self.boot(commands, files, **options) as (qemu, ram):
            console = ""
            for line in qemu.stdout:
                console += line.decode(errors="replace")
                if b"stint-guest: done" in line:
                    break
            else:
                raise RuntimeError(f"{self} crashed or timed out:\n{console[-4000:]}")
            written = files_in_ram(ram)
        outcomes = [outcome(index, command, written) for index, command in enumerate(commands)]
        for result, command in zip(outcomes, commands):
            if check and result.status != 0 and words(command)[-1] != "&":
                raise AssertionError(f"on {self}, `{result.command}` gave status {result.status}:\n"
                                     f"{result.stdout[-2000:]}{result.stderr[-2000:]}"
                                     f"{console[-3000:]}")
        return Run(outcomes, {path.removeprefix("/work/"): data for path, data in written.items()
                              if path.startswith("/work/")}, console)


BOARDS = {board.name: board for board in (
    Board("ppc-bare", "ppc32", "bare", "ppc-bare"),
    Board("ppc-debug", "ppc32", "debug", "ppc-debug"),
    Board("ppc-perf", "ppc32", "perf", "ppc-perf"),
    Board("ppc-lowres", "ppc32", "bare", "ppc-bare", LOW_RESOLUTION),
    Board("arm-bare", "armv5", "bare", "arm-bare"),
    Board("arm-debug", "armv5", "debug", "arm-debug"),
    Board("arm-coarse", "armv5", "coarse", "arm-debug", "jiffies_sched_clock threadirqs"),
    Board("arm-lowres", "armv5", "bare", "arm-bare", LOW_RESOLUTION),
    Board("pc-ftrace", "x86_64", "ftrace", "pc-ftrace"),
    Board("pc-dual", "x86_64", "ftrace", "pc-ftrace", TWO_CPUS_BOOT, cpus=2),
    Board("pc-dual-nodebug", "x86_64", "ftrace", "pc-nodebug", TWO_CPUS_BOOT, cpus=2),
)}


def boards(*names):
    """The boards that a test runs on.

    With KERNEL=path, that image stands in for each one-CPU board of its kind, whatever the CPU.
    """
    named = [BOARDS[name] for name in names]
    if not os.environ.get("KERNEL"):
        return named
    given = from_image(os.environ["KERNEL"])
    slow = dataclasses.replace(given, name=f"{given}-lowres", boot_args=LOW_RESOLUTION)
    return list(dict.fromkeys(slow if board.low_resolution else given for board in named
                              if board.kind == given.kind and board.cpus == 1))


@functools.cache
def from_image(path):
    """The board for a kernel image: its CPU is read from the file, its kind found by booting it."""
    path = Path(path).resolve()
    with open(path, "rb") as image:
        head = image.read(0x240)
    if head[:4] == b"\x7fELF" and head[18:20] == b"\0\x14":
        arch = "ppc32"
    elif head[0x24:0x28] == b"\x18\x28\x6f\x01":
        arch = "armv5"
    elif head[0x202:0x206] == b"HdrS":
        has_load_flags = struct.unpack_from("<H", head, 0x206)[0] >= 0x20c
        arch = "x86_64" if has_load_flags and head[0x236] & 1 else "i386"
    else:
        raise ValueError(f"{path} is not a PowerPC vmlinux, an ARM zImage or an x86 bzImage")
    board = Board(f"{path.parent.name}-{path.name}", arch, "", str(path))
    return dataclasses.replace(board, kind=board.run(["kind"])[0].stdout.strip())


def host_program(path):
    """`files` for one of the host's programs with its libraries, for the pc boards."""
    libraries = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
    return {Path(path).name: path, **{name: name for name in re.findall(r"(/\S+) \(0x", libraries)}}


def words(command):
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def executable(content):
    """An Entry with the bytes, or those of the file at that path."""
    return Entry(stat.S_IFREG | 0o755,
                 content if isinstance(content, bytes) else Path(content).read_bytes())


def link_to(target):
    return Entry(stat.S_IFLNK | 0o777, os.fsencode(target))


def initramfs(start_files, commands, files):
    if not isinstance(files, dict):
        files = {Path(path).name: path for path in files}
    job = "".join(word + "\0" for command in commands for word in (*words(command), "\n"))
    entries = dict.fromkeys(("/dev", "/proc", "/sys", "/tmp", "/work", "/results"), FOLDER)
    entries["/dev/console"] = Entry(stat.S_IFCHR | 0o600, device=(5, 1))
    entries["/dev/null"] = Entry(stat.S_IFCHR | 0o666, device=(1, 3))
    entries["/dev/mem"] = Entry(stat.S_IFCHR | 0o600, device=(1, 1))
    entries.update(start_files)
    for name, content in {"/job": os.fsencode(job), **files}.items():
        path = Path("/work") / name
        for folder in reversed(path.parents[:-1]):
            entries.setdefault(str(folder), Entry(stat.S_IFDIR | 0o755))
        entries[str(path)] = executable(content)
    return archive(entries)


def archive(entries):
    """A cpio archive in the "newc" format, written here because device nodes would need root."""
    entries = {**entries, "/TRAILER!!!": Entry(0)}
    packed = bytearray()
    for inode, (path, (mode, data, device)) in enumerate(entries.items(), 1):
        name = os.fsencode(path[1:]) + b"\0"
        fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(name), 0)
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + name, data):
            packed += part + bytes(-len(part) % 4)
    return packed


def files_in_ram(path):
    """Collects the pages that init marked, and cuts them back into files."""
    pages = {}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as ram:
        start = 0
        with contextlib.suppress(OSError):  # no data beyond the last page that the guest touched
            while True:
                start = file.seek(start, os.SEEK_DATA)
                end = file.seek(start, os.SEEK_HOLE)
                for at in range(start, end, PAGE_BYTES):
                    if ram[at:at + len(PAGE_MARK)] == PAGE_MARK:
                        number = int(ram[at + len(PAGE_MARK):at + len(PAGE_MARK) + 10])
                        pages[number] = ram[at + PAGE_HEADER_BYTES:at + PAGE_BYTES]
                start = end
    stream = b"".join(pages[number] for number in range(len(pages)))
    files, at = {}, 0
    while not stream.startswith(b"end\0", at):
        header_end = stream.index(b"\0", at)
        size, name = stream[at:header_end].split(b" ", 1)
        at = header_end + 1 + int(size)
        files[os.fsdecode(name)] = stream[header_end + 1:at]
    return files


def outcome(index, command, written):
    stdout, stderr, status = (written.get(f"/results/{index}.{part}", b"").decode(errors="replace")
                              for part in ("out", "err", "status"))
    return Outcome(shlex.join(words(command)), stdout, stderr, *map(int, status.split()))


def main(choices, board_named):
    parser = argparse.ArgumentParser(description="Run commands in a guest.")
    parser.add_argument("board", help=choices)
    parser.add_argument("commands", nargs="+")
    parser.add_argument("-f", "--file", action="append", default=[],
                        help="a file to put in /work; a .c file is compiled first")
    parser.add_argument("-a", "--agent", action="store_true",
                        help="put stint-agent and its libraries in /work")
    parser.add_argument("-o", "--output", help="a folder for the files that the guest writes")
    parser.add_argument("--boot-args", default="")
    args = parser.parse_intermixed_args()
    board = board_named(args.board)
    files = [board.build(Path(path).resolve()) if path.endswith(".c") else path
             for path in args.file] + (board.stint_files(calls=True) if args.agent else [])
    run = board.run(args.commands, files, check=False, boot_args=args.boot_args)
    for result in run:
        print(f"$ {result.command}  # status {result.status}, {result.elapsed_us} us, "
              f"{result.cpu_us} us of CPU\n{result.stdout}{result.stderr}", end="")
    for name in run.files if args.output else ():
        print("wrote", run.save(name, args.output))


if __name__ == "__main__":
    main(f"a kernel image, or one of: {' '.join(BOARDS)}",
         lambda name: BOARDS.get(name) or from_image(name))
