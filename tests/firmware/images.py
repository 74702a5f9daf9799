"""Builds the bare-metal firmware that the tests run, and boots any in QEMU."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
EXAMPLE = ROOT / "examples/firmware"
PROBE = ROOT / "src/probe"

CORTEX_M3 = ["arm-none-eabi-gcc", "-mcpu=cortex-m3", "-mthumb", "-Os", "-g", "-ffreestanding",
             "-ffunction-sections", "-fdata-sections", f"-I{ROOT}/include", f"-I{ROOT}/src",
             f"-I{PROBE}", f"-I{EXAMPLE}", f"-I{HERE}"]
LINK = ["-nostdlib", f"-T{EXAMPLE}/board.ld", "-Wl,--gc-sections,--no-warn-rwx-segments", "-lgcc"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout[-4000:]}"
    return done.stdout


def cached(name, key, build):
    """The image that build(folder, output) makes, kept until the key or a source changes."""
    digest = hashlib.sha256(repr(key).encode())
    for folder in (PROBE, ROOT / "src/format", ROOT / "include", EXAMPLE, HERE):
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".c", ".cc", ".h", ".ld", ".cdl") or path.name == "Makefile":
                digest.update(path.read_bytes())
    image = ROOT / "build/firmware" / digest.hexdigest()[:16] / f"{name}.elf"
    if not image.exists():
        image.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=image.parent) as folder:
            build(Path(folder), Path(folder) / image.name)
            os.rename(Path(folder) / image.name, image)
    return image


def example(*flags, probe=True):
    """examples/firmware, by its own Makefile."""
    return cached("example", (flags, probe), lambda folder, _: run(
        "make", "-C", EXAMPLE, f"OUT={folder}", f"MORE={shlex.join(flags)}",
        *([] if probe else ["PROBE="])))


def bare_metal(source, *flags):
    """A program of tests/firmware, on the example's board."""
    port = PROBE / "ports/bare"
    return cached(Path(source).stem, (source, flags), lambda _, image: run(
        *CORTEX_M3, *WARNINGS, "-DSTINT_PROBE", f"-I{port}", *flags, HERE / source,
        EXAMPLE / "board.c", PROBE / "stint_probe.c", port / "stint_probe_port.c", *LINK,
        "-o", image))


QUIET = ["-audiodev", "none,id=none", "-global", "pl041.audiodev=none"]
# By the name of the image. Any other runs on the example's board.
MACHINES = {
    "arm7-thumb": ["qemu-system-arm", "-M", "versatilepb", *QUIET],
    "arm9": ["qemu-system-arm", "-M", "versatilepb", *QUIET],
    "i386": ["qemu-system-i386", "-M", "pc", "-vga", "none"],
    "powerpc": ["qemu-system-ppc", "-M", "ppce500"],
    "rv32": ["qemu-system-riscv32", "-M", "virt", "-bios", "none", "-rtc", "clock=vm"],
    "ecos-arm9": ["qemu-system-arm", "-M", "integratorcp", *QUIET],
    "ecos-cortex-m3": ["qemu-system-arm", "-M", "lm3s6965evb"],
    "ecos-i386": ["qemu-system-i386", "-M", "pc", "-vga", "none", "-rtc", "clock=vm", "-serial",
                  "null"],
    "ecos-powerpc": ["qemu-system-ppc", "-M", "ref405ep"],
}
CPUS = {
    "arm7-thumb": ["arm-none-eabi-gcc", "-mcpu=arm7tdmi", "-mthumb", "-Wl,-Ttext=0x10000"],
    "arm9": ["arm-none-eabi-gcc", "-mcpu=arm926ej-s", "-marm", "-Wl,-Ttext=0x10000"],
    "i386": ["i686-linux-gnu-gcc", "-march=i486", "-Wl,-Ttext=0x100000"],
    "powerpc": ["powerpc-linux-gnu-gcc", "-msoft-float", "-msdata=none", "-Wl,-Ttext=0x100000"],
    "rv32": ["riscv64-linux-gnu-gcc", "-march=rv32imac_zicsr", "-mabi=ilp32", "-mno-relax",
             "-mcmodel=medany", "-Wl,-Ttext=0x80000000,-Tdata=0x80100000"],
}
FREESTANDING = ["-g", "-ffreestanding", "-fno-pic", "-fno-stack-protector", "-static", "-nostdlib",
                "-fno-reorder-functions",
                "-Wl,-n,--build-id=none,--no-warn-rwx-segments", "-DSTINT_PROBE",
                f"-I{ROOT}/include", f"-I{ROOT}/src", f"-I{PROBE}", f"-I{HERE}"]


def any_cpu(cpu, *flags):
    port = PROBE / "ports/bare"
    return cached(cpu, flags, lambda _, image: run(
        *CPUS[cpu], *FREESTANDING, *WARNINGS, *flags, f"-I{port}", HERE / "any_cpu.c",
        PROBE / "stint_probe.c", port / "stint_probe_port.c", "-lgcc", "-o", image))


def qemu(image, *options, counted=True):
    """The command that boots an image. If its time is `counted` in instructions, of 32 ns each, it
    does the same however busy the host is."""
    machine = MACHINES.get(image.stem, ["qemu-system-arm", "-M", "mps2-an385"])
    return ["timeout", "300", *machine, "-display", "none", "-monitor", "none", "-nic", "none",
            *(["-icount", "shift=5,sleep=off"] if counted else []), "-kernel", str(image),
            *options]


def over_serial(image):
    """An ADDRESS that boots the image and gives its serial line."""
    return "|exec " + shlex.join(qemu(image, "-serial", "stdio")) + " 2>/dev/null"


TRIALS = ["costs", "narrow clock", "long time", "full ring", "nesting", "slow line",
          "samples alone", "names", "stacks on a line", "too many stacks", "big frame",
          "systick clock", "stopping clock"]
NO_STACKS = "-DSTINT_PROBE_STACK_WORDS=0"


def trial(name, path, *flags):
    """Saves what a trial of trials.c sends, and returns its image."""
    image = bare_metal("trials.c", *flags)
    run(*qemu(image, "-no-reboot", "-serial", f"file:{path}", "-device",
              f"loader,addr=0x20200000,data={TRIALS.index(name)},data-len=4"))
    return image


def capture(image, size):
    """The first bytes that an image sends."""
    with running(qemu(image, "-serial", "stdio"), stdout=subprocess.PIPE,
                 stderr=subprocess.DEVNULL) as machine:
        sent = machine.stdout.read(size)
        machine.stdout.close()
    assert len(sent) == size
    return sent


def footprint(image):
    """The bytes of code and constants, and of variables, that the probe's files put in an image."""
    sizes = {"code": 0, "ram": 0}
    for line in run("arm-none-eabi-nm", "--print-size", "--line-numbers", image).splitlines():
        fields = line.split()
        if len(fields) > 4 and re.search("/src/(probe|format)/", os.path.normpath(fields[4])):
            sizes["ram" if fields[2] in "bBdD" else "code"] += int(fields[1], 16)
    return sizes


@contextlib.contextmanager
def listening(path):
    """A Unix socket for QEMU to inherit, so that it can be called before QEMU is up."""
    with socket.socket(socket.AF_UNIX) as server:
        Path(path).unlink(missing_ok=True)
        server.bind(path)
        server.listen()
        yield server.fileno()


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, **options})
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def with_stub(image, *options, counted=True):
    """Boots an image, and gives the ADDRESS of QEMU's debug stub."""
    with listening("stub") as stub, listening("monitor") as monitor, running(
            qemu(image, "-chardev", f"socket,id=stub,fd={stub},server=on,wait=off",
                 "-chardev", f"socket,id=monitor,fd={monitor},server=on,wait=off",
                 "-gdb", "chardev:stub", "-mon", "monitor,mode=control", *options, counted=counted),
            pass_fds=[stub, monitor], stderr=subprocess.DEVNULL):
        assert is_running() != ("-S" in options)
        yield "./stub"


def ask_qemu(command, **arguments):
    """Asks the QEMU of with_stub(), by a way other than its stub."""
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect("monitor")
        monitor.sendall(b'{"execute": "qmp_capabilities"}' + json.dumps(
            {"execute": command, "arguments": arguments, "id": 1}).encode())
        return next(reply["return"] for reply in map(json.loads, monitor.makefile())
                    if "id" in reply)


def is_running():
    return ask_qemu("query-status")["running"]


def address_of(image, name):
    return int(re.search(rf"(\w+) \w {name}\n", run("arm-none-eabi-nm", image))[1], 16)


def instructions(ticks):
    """A counter of the trial "costs", as instructions for each of its 200 events."""
    return ticks * 40 / 32 / 200
