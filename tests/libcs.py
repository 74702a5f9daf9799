"""Builds dynamic programs against each C library that the preload library must load on.

    program = libcs.build("glibc-2.12", "tests/programs/locks/counted.c")

Each program names its own loader, so it runs here as it is.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import cross
import support

UCLIBC_OPTIONS = """TARGET_x86_64 UCLIBC_HAS_THREADS_NATIVE HAVE_SHARED DOPIC UCLIBC_HAS_FLOATS
UCLIBC_CTOR_DTOR LDSO_PRELOAD_ENV_SUPPORT LDSO_LD_LIBRARY_PATH LDSO_RUNPATH LDSO_GNU_HASH_SUPPORT
UCLIBC_HAS_REALTIME UCLIBC_HAS_ADVANCED_REALTIME UCLIBC_LINUX_SPECIFIC UCLIBC_SUSV3_LEGACY
ARCH_HAS_MMU ARCH_USE_MMU UCLIBC_HAS_FPU UCLIBC_HAS_GNU_ERROR UCLIBC_HAS_GNU_GETOPT MALLOC_STANDARD
UCLIBC_HAS_NETWORK_SUPPORT UCLIBC_HAS_SOCKET""".split()
KERNEL_HEADERS = "/usr/x86_64-linux-gnu/include"


def foreign(include, lib, loader, compiler="gcc"):
    """gcc's flags for the libc that has these folders."""
    own = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    return ["-nostdinc", *(f"-isystem{folder}" for folder in (*include, own)),
            *(flag for folder in lib for flag in (f"-B{folder}", f"-L{folder}")),
            f"-Wl,--dynamic-linker={loader},-rpath={loader.parent},--disable-new-dtags"]


def conda_sysroot(name, package):
    prefix = cross.CACHE / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(cross.CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            command = f"micromamba create -y -q -p {prefix} -c conda-forge {package}"
            if not shutil.which("micromamba"):
                pytest.skip(f"{name} is missing: {command}")
            subprocess.run(command.split(), check=True)
    return next(prefix.glob("*/sysroot"))


def old_aarch64_glibc():
    """Its root, for qemu-user, and the compiler's flags."""
    root = conda_sysroot("glibc-2.17-aarch64", "sysroot_linux-aarch64=2.17")
    return root, [f"--sysroot={root}", "-lrt", "-ldl",
                  *foreign([root / "usr/include"], [root / "usr/lib64", root / "lib64"],
                           root / "lib64/ld-linux-aarch64.so.1", "aarch64-linux-gnu-gcc")]


@functools.cache
def old_glibc():
    root = conda_sysroot("glibc-2.12", "sysroot_linux-64=2.12")
    return [f"--sysroot={root}", "-lrt", "-ldl",
            *foreign([root / "usr/include"], [root / "usr/lib64", root / "lib64"],
                     root / "lib64/ld-linux-x86-64.so.2")]


def build_uclibc(tarball, root):
    with tempfile.TemporaryDirectory(dir=cross.CACHE) as tree:
        def make(*arguments):
            subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "ARCH=x86_64", *arguments],
                           cwd=tree, env={"PATH": os.environ["PATH"]}, check=True,
                           stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

        subprocess.run(["tar", "-xf", tarball, "-C", tree, "--strip-components=1"], check=True)
        Path(tree, "wanted").write_text("".join(f"{name}=y\n" for name in UCLIBC_OPTIONS) + (
            f'KERNEL_HEADERS="{KERNEL_HEADERS}"\nRUNTIME_PREFIX="/"\nDEVEL_PREFIX="/usr/"\n'
            'UCLIBC_EXTRA_CFLAGS="-w"\n'))
        make("allnoconfig", "KCONFIG_ALLCONFIG=wanted")
        make()
        make(f"PREFIX={tree}/installed", "install")
        Path(tree, "installed").rename(root)


@functools.cache
def uclibc():
    """Built from Debian's uclibc-source, once, in a minute or two."""
    tarball = max(Path("/usr/src").glob("uClibc-ng-*.tar.xz"))
    root = cross.CACHE / tarball.name.removesuffix(".tar.xz")
    with open(cross.CACHE / "uclibc.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            build_uclibc(tarball, root)
    return [f"--sysroot={root}", "-static-libgcc", "-fno-stack-protector",
            *foreign([root / "usr/include", KERNEL_HEADERS], [root / "usr/lib", root / "lib"],
                     root / "lib/ld64-uClibc.so.0")]


I386 = ["-Wl,--dynamic-linker=/usr/i686-linux-gnu/lib/ld-linux.so.2,-rpath=/usr/i686-linux-gnu/lib",
        "-Wl,--disable-new-dtags"]
# As Debian 6 built programs: at a fixed address, with frame pointers and no unwind tables.
DEBIAN_6 = ["-fno-pie", "-no-pie", "-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables",
            "-fno-unwind-tables"]
LIBCS = {
    "glibc": lambda: (None, []),
    "glibc-2.12": lambda: ("gcc", old_glibc()),
    # Unlike a toolchain made for musl, the wrapper leaves out the index of the unwind tables.
    "musl": lambda: ("musl-gcc", ["-Wl,--eh-frame-hdr"]),
    "uclibc": lambda: ("gcc", uclibc()),
    "i386": lambda: ("i686-linux-gnu-gcc", I386 + DEBIAN_6),
    "i386-time64": lambda: ("i686-linux-gnu-gcc",
                            I386 + ["-D_TIME_BITS=64", "-D_FILE_OFFSET_BITS=64"]),
}


def build(libc, source, *flags):
    compiler, own_flags = LIBCS[libc]()
    if libc.startswith("i386"):
        cross.agent("i386")
    return support.program(source, *flags, *own_flags, compiler=compiler)


EMULATED = {  # the CPUs that no guest has: agent, compiler and its flags, libc
    "aarch64": ("aarch64", ["aarch64-linux-gnu-gcc"], "/usr/aarch64-linux-gnu"),
    "riscv64": ("riscv64", ["riscv64-linux-gnu-gcc", "-fasynchronous-unwind-tables"],
                "/usr/riscv64-linux-gnu"),
    "mips": ("mips", ["mips-linux-gnu-gcc"], "/usr/mips-linux-gnu"),
    "arm-tables": ("armv5", ["arm-linux-gnueabi-gcc", "-funwind-tables"], "/usr/arm-linux-gnueabi"),
    "thumb-2-hard-float": ("armv5", ["arm-linux-gnueabihf-gcc", "-funwind-tables"],
                           "/usr/arm-linux-gnueabihf"),
}


def record_emulated(arch, root, events, *command, options=(), **run_options):
    """Records a dynamic program of another CPU under qemu-user, and returns the trace's name."""
    agent = shutil.copy(cross.agent(arch), ".")
    # Without binfmt the command has to be this machine's, so the agent needs that library too.
    name = "stint-preload-calls.so" if "calls" in events else "stint-preload.so"
    shutil.copy(support.BUILD / name, ".")
    library = cross.agent(arch).with_name(name)
    # The agent sleeps meanwhile, or it would take the emulator's mappings for the program's.
    script = 'unset LD_PRELOAD; kill -STOP $PPID; "$@"; status=$?; kill -CONT $PPID; exit $status'
    # With a loader of its own, it is only linked in the library's trial. To be recorded there, it
    # would need the agent's byte order.
    launcher = [build("musl", "tests/programs/without_preload.c")] if arch == "mips" else []
    subprocess.run([*cross.emulator(arch), agent, "record", "-e", events, "-o", "raw.stint",
                    *options, "--", *launcher, "sh", "-c", script, "sh", *cross.emulator(arch),
                    "-L", root, "-E", f"LD_PRELOAD={library}", *command], check=True, **run_options)
    return "raw.stint"
