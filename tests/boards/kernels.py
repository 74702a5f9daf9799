#!/usr/bin/python3
"""Builds the guests' kernels from Debian's linux-source-6.1, and caches them outside the checkout.

Run as a script, it builds the kernels that are named, or all, and prints their paths.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stint" / "kernels"
TARBALL = Path("/usr/src/linux-source-6.1.tar.xz")
FRAGMENTS = Path(__file__).parent / "configs"

# Many ARM926 boards have no sched_clock, so their CPU accounting moves in jiffies. QEMU's boards
# all have one. With this edit, the boot parameter "jiffies_sched_clock" makes the kernel ignore it.
SCHED_CLOCK_FILE = "kernel/time/sched_clock.c"
SCHED_CLOCK_ANCHOR = "if (cd.rate > rate)"
SCHED_CLOCK_EDIT = ('if (cd.rate > rate || (read != jiffy_sched_clock_read && '
                    'strstr(boot_command_line, "jiffies_sched_clock")))')

# Kbuild recompiles whatever includes a header that mentions a changed option. Nearly every file
# includes these two, where SCHED_DEBUG guards only declarations. Without the guards, turning it on
# takes seconds instead of minutes.
SCHED_DEBUG_HEADERS = ("include/linux/sched/topology.h", "include/linux/sched/debug.h")


@dataclass(frozen=True)
class Platform:
    make_args: tuple
    targets: tuple
    products: dict  # name in the cache: path in the build tree


PLATFORMS = {
    "ppc": Platform(("ARCH=powerpc", "CROSS_COMPILE=powerpc-linux-gnu-"), ("vmlinux",),
                    {"image": "vmlinux"}),
    "arm": Platform(("ARCH=arm", "CROSS_COMPILE=arm-linux-gnueabi-"),
                    ("zImage", "versatile-pb.dtb"),
                    {"image": "arch/arm/boot/zImage",
                     "image.dtb": "arch/arm/boot/dts/versatile-pb.dtb"}),
    "pc": Platform(("ARCH=x86_64",), ("bzImage",), {"image": "arch/x86/boot/bzImage"}),
}

# Name: platform, then further fragments. Kernels of one platform share a build tree, and this
# order rebuilds the least.
KERNELS = {
    "ppc-bare": ("ppc",),
    "ppc-debug": ("ppc", "sched-debug"),
    "ppc-perf": ("ppc", "perf"),
    "arm-debug": ("arm", "sched-debug"),
    "arm-bare": ("arm",),
    "pc-ftrace": ("pc", "sched-debug", "ftrace"),
    "pc-nodebug": ("pc", "ftrace"),
}


@contextlib.contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def source_key():
    if not TARBALL.exists():
        raise RuntimeError(f"{TARBALL} is missing: install Debian's linux-source-6.1")
    return digest(TARBALL.stat().st_size, SCHED_CLOCK_EDIT)


def edit(path, old, new):
    text = path.read_text()
    assert old in text, f"{path} lacks {old}"
    path.write_text(text.replace(old, new))


def source_tree():
    """The unpacked and edited kernel source."""
    tree = CACHE / f"source-{source_key()}"
    with locked("source"):
        if not tree.exists():
            partial = tree.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            subprocess.run(["tar", "-xf", TARBALL, "-C", partial, "--strip-components=1"],
                           check=True)
            edit(partial / SCHED_CLOCK_FILE, SCHED_CLOCK_ANCHOR, SCHED_CLOCK_EDIT)
            for header in SCHED_DEBUG_HEADERS:
                edit(partial / header, "#ifdef CONFIG_SCHED_DEBUG", "#if 1")
            partial.rename(tree)
    return tree


def wanted_options(name):
    lines = []
    for fragment in ("common", *KERNELS[name]):
        lines += (FRAGMENTS / f"{fragment}.config").read_text().splitlines()
    return [line for line in lines if line.startswith(("CONFIG_", "# CONFIG_"))]


def make(platform, tree, *args):
    command = ["make", "-s", "-C", source_tree(), f"O={tree}", f"-j{os.cpu_count()}",
               *platform.make_args, "KBUILD_BUILD_USER=stint", "KBUILD_BUILD_HOST=stint", *args]
    # An outer make's variables, such as KERNEL, must not reach the kernel's own Makefile.
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode != 0:
        raise RuntimeError(f"the kernel build in {tree} failed:\n{done.stdout[-4000:]}")


def build_tree(platform):
    return CACHE / f"build-{platform}-{source_key()}"


def build(name, destination):
    platform = PLATFORMS[KERNELS[name][0]]
    tree = build_tree(KERNELS[name][0])
    tree.mkdir(exist_ok=True)
    wanted = wanted_options(name)
    (tree / "wanted.config").write_text("\n".join(wanted) + "\n")
    make(platform, tree, "allnoconfig", f"KCONFIG_ALLCONFIG={tree}/wanted.config")
    dropped = set(wanted) - set((tree / ".config").read_text().splitlines())
    if dropped:
        raise RuntimeError(f"kernel {name} did not take these options: {sorted(dropped)}")
    make(platform, tree, *platform.targets)

    partial = destination.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    products = {"config": ".config", "System.map": "System.map", "vmlinux": "vmlinux",
                **platform.products}
    for product, path in products.items():
        shutil.copy(tree / path, partial / product)
    partial.rename(destination)


def image(name):
    """A kernel's image, built if need be. Beside it are config, System.map and vmlinux."""
    folder = CACHE / f"{name}-{digest(source_key(), wanted_options(name))}"
    if not folder.exists():
        with locked(KERNELS[name][0]):
            if not folder.exists():
                print(f"building kernel {name} (minutes, once)", file=sys.stderr, flush=True)
                start = time.monotonic()
                build(name, folder)
                print(f"built {name} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return folder / "image"


def module(name, source, folder):
    """Builds one C file in `folder` as a module for an ARM kernel, and returns its path."""
    image(name)
    platform = KERNELS[name][0]
    folder = Path(folder).resolve()
    shutil.copy(source, folder)
    (folder / "Kbuild").write_text(f"obj-m := {Path(source).stem}.o\n")
    with locked(platform):
        make(PLATFORMS[platform], build_tree(platform), "modules_prepare")
        make(PLATFORMS[platform], build_tree(platform), f"M={folder}", "KBUILD_MODPOST_WARN=1",
             "modules")
    return folder / f"{Path(source).stem}.ko"


if __name__ == "__main__":
    for kernel in sys.argv[1:] or KERNELS:
        print(image(kernel), flush=True)
