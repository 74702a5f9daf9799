"""Compiles C for the agents' CPUs with zig, and runs the result under qemu-user.

    program = cross.build("ppc32", "tests/programs/spin.c", flags=["-O0"])
    subprocess.run([*cross.emulator("ppc32"), program])
"""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stint"


@dataclass(frozen=True)
class Cpu:
    name: str
    zig_target: str
    zig_cpu: str
    qemu: str


CPUS = {line.split()[0]: Cpu(*line.split())
        for line in (ROOT / "cmake/toolchain/cpus.txt").read_text().splitlines()
        if line and not line.startswith("#")}


LEFT_OUT = "it needs a cross compiler, so `make test` runs it"


def needed():
    """Whatever uses a cross compiler calls this first, to leave its test out of `make check`."""
    if os.environ.get("STINT_CHECK"):
        import pytest
        pytest.skip(LEFT_OUT)


def marks(arch):
    """zig takes a minute to build its C library for a CPU. So `make test` keeps to x86, and CI to
    the CPUs of the guests."""
    import pytest
    if arch in ("x86_64", "i386"):
        return []
    return [pytest.mark.other_cpus if arch in ("ppc32", "armv5") else pytest.mark.wide]


def zig():
    """The path of zig. Without it the test is skipped, with the line that gets it."""
    needed()
    found = shutil.which("zig") or shutil.which("zig", path=CACHE / "zig/bin")
    if not found:
        import pytest
        pytest.skip(f"zig is missing: micromamba create -p {CACHE}/zig -c conda-forge zig=0.15")
    return found


def compiler(arch, target=None):
    """The command that compiles for `arch`; `target` replaces the zig target, for another libc."""
    cpu = CPUS[arch]
    return [zig(), "cc", "-target", target or cpu.zig_target, f"-mcpu={cpu.zig_cpu}"]


def build(arch, *sources, flags=(), name=None, target=None):
    """Builds a program, static against musl and with -O2 -g unless `flags` say otherwise.

    Sources are relative to the checkout. The result is cached under build/ and must not be
    changed; it is named after the first source, which gives the process its name.
    """
    sources = [ROOT / source for source in sources]
    command = [*compiler(arch, target), "-O2", "-g", "-fno-sanitize=undefined",
               "-D_GNU_SOURCE", "-Wno-macro-redefined",
               f"-I{ROOT}/include", *map(str, sources), *map(str, flags)]
    folders = {ROOT / "include", *(source.parent for source in sources)}
    headers = sorted(header for folder in folders for header in folder.glob("*.h"))
    key = hashlib.sha256(repr(command).encode())
    for path in sources + headers:
        key.update(path.read_bytes())
    program = ROOT / "build/cross" / f"{arch}-{key.hexdigest()[:16]}" / (name or sources[0].stem)
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            partial = Path(scratch) / program.name
            subprocess.run([*command, "-o", partial], check=True)
            partial.rename(program)
    return program


def emulator(arch, model=None):
    """The command prefix that runs a program of `arch`, optionally on one QEMU CPU model."""
    return [CPUS[arch].qemu, *(["-cpu", model] if model else [])]


@functools.cache
def agent(arch):
    """The path of stint-agent for `arch`, brought up to date once in each test run."""
    zig()
    done = subprocess.run([ROOT / "tools/build-agents", arch], stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"the {arch} agent did not build:\n{done.stdout[-4000:]}")
    return ROOT / "build/agents" / arch / "stint-agent"
