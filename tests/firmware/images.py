"""Builds the firmware that the tests run, and boots it in QEMU.

The bare-metal example needs only arm-none-eabi-gcc. The real kernels come from your own trees:

    FREERTOS=path   a FreeRTOS-Kernel checkout; its headers need libnewlib-dev
    ECOS=path       an eCos checkout, with ecosconfig and i386-elf-gcc on PATH

Run as a program, with both, this records the captures in recorded/ anew.
"""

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
FREERTOS = os.environ.get("FREERTOS")
ECOS = os.environ.get("ECOS")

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
    port = PROBE / "ports/cortex-m"
    return cached(Path(source).stem, (source, flags), lambda _, image: run(
        *CORTEX_M3, *WARNINGS, "-DSTINT_PROBE", f"-I{port}", *flags, HERE / source,
        EXAMPLE / "board.c", PROBE / "stint_probe.c", port / "stint_probe_port.c", *LINK,
        "-o", image))


def freertos(*flags, probe=True):
    tree = Path(FREERTOS)
    cpu = tree / "portable/GCC/ARM_CM3"
    port = PROBE / "ports/freertos"
    return cached("freertos", (tree, flags, probe), lambda _, image: run(
        *CORTEX_M3, "-Wall", "-fno-exceptions", *flags, *(["-DSTINT_PROBE"] if probe else []),
        "-idirafter", "/usr/include/newlib", f"-I{HERE}/freertos", f"-I{port}",
        f"-I{tree}/include", f"-I{cpu}", HERE / "load.cc", HERE / "freertos/kernel.c",
        EXAMPLE / "board.c", PROBE / "stint_probe.c", port / "stint_probe_port.c",
        *(tree / name for name in ("tasks.c", "queue.c", "list.c", "portable/MemMang/heap_4.c")),
        cpu / "port.c", *LINK, "-o", image))


ECOS_OPTIONS = {
    "SERIAL": {"CYGPKG_IO_SERIAL_DEVICES": "1", "CYGPKG_IO_SERIAL_I386_PC_SERIAL1": "1",
               "CYGNUM_IO_SERIAL_I386_PC_SERIAL1_BAUD": "115200"},
    "TCP": {"CYGHWR_NET_DRIVER_ETH0_BOOTP": "0", "CYGHWR_NET_DRIVER_ETH0_ADDRS": "1",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_IP": "10.0.2.15",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_BROADCAST": "10.0.2.255",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_GATEWAY": "10.0.2.2"},
    "RING": {},
}


def ecos(link):
    """eCos for QEMU's pc with the probe's package; `link` is SERIAL, TCP or RING."""
    def build(folder, image):
        run(ROOT / "tools/ecos-package", f"{ECOS}/packages", folder / "package")
        options = {"CYG_HAL_STARTUP": "GRUB", "CYGDAT_STINT_LINK": link, **ECOS_OPTIONS[link]}
        (folder / "options.ecm").write_text("".join(
            f"cdl_option {name} {{ user_value {value} }};\n" for name, value in options.items()))
        place = {"cwd": folder, "env": {
            **os.environ, "ECOS_REPOSITORY": f"{folder}/package:{ECOS}/packages"}}
        for step in (["new", "pc_rltk8139", "net" if link == "TCP" else "kernel"],
                     ["add", "stint"], ["import", "options.ecm"], ["resolve"], ["tree"]):
            run("ecosconfig", *step, **place)
        run("make", "-s", **place)
        run("i386-elf-gcc", "-std=gnu++11", "-O2", "-g", "-fno-exceptions", "-fno-rtti",
            "-fno-threadsafe-statics", "-ffunction-sections", "-Iinstall/include",
            "-Iinstall/include/cyg/stint", "-DSTINT_PROBE=1", f"-I{HERE}", HERE / "load.cc",
            HERE / "ecos/kernel.cc", "-nostdlib", "-Linstall/lib", "-Ttarget.ld",
            "-Wl,--gc-sections,-static,--wrap=cyg_instrument,--wrap=interrupt_end", "-o", image,
            **place)
    return cached("ecos", (ECOS, link), build)


def qemu(image, *options, counted=True):
    """The command that boots an image. If its time is `counted` in instructions, of 32 ns each, it
    does the same however busy the host is."""
    machine = (["qemu-system-i386", "-M", "pc", "-vga", "none", "-rtc", "clock=vm",
                "-serial", "null"] if image.stem == "ecos" else
               ["qemu-system-arm", "-M", "mps2-an385"])
    return ["timeout", "300", *machine, "-display", "none", "-monitor", "none", "-nic", "none",
            *(["-icount", "shift=5,sleep=off"] if counted else []), "-kernel", str(image), *options]


def over_serial(image):
    """An ADDRESS that boots the image and gives its serial line."""
    return "|exec " + shlex.join(qemu(image, "-serial", "stdio")) + " 2>/dev/null"


TRIALS = ["costs", "narrow clock", "long time", "full ring", "nesting", "slow line",
          "samples alone", "names"]


def trial(name, path):
    """Saves what a trial of trials.c sends, and returns its image."""
    image = bare_metal("trials.c")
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
        if len(fields) > 4 and (f"{ROOT}/src/" in os.path.normpath(fields[4])):
            sizes["ram" if fields[2] in "bBdD" else "code"] += int(fields[1], 16)
    return sizes


@contextlib.contextmanager
def listening(path):
    """A Unix socket for QEMU to inherit, so that it can be called before QEMU is up."""
    with socket.socket(socket.AF_UNIX) as server:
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
        assert is_running()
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


if __name__ == "__main__":
    (HERE / "recorded/freertos.probe").write_bytes(capture(freertos(), 48_000))
    (HERE / "recorded/ecos.probe").write_bytes(capture(ecos("SERIAL"), 32_000))
