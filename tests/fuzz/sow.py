#!/usr/bin/python3
"""Makes the seeds that a fuzzer could not guess, and that are too large or too binary to keep.

    tests/fuzz/sow.py CORPORA      writes into CORPORA/NAME
"""

import gzip
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
COMPILERS = ["arm-linux-gnueabi-gcc -funwind-tables",
             "arm-linux-gnueabi-gcc -funwind-tables -mthumb", "arm-linux-gnueabi-gcc -g1",
             "powerpc-linux-gnu-gcc", "mips-linux-gnu-gcc", "aarch64-linux-gnu-gcc",
             "riscv64-linux-gnu-gcc", "i686-linux-gnu-gcc -g1"]
SMALL = "-O1 -shared -fPIC -nostdlib -Wl,-z,max-page-size=16,-z,noseparate-code,-z,norelro"
PREAMBLE_BYTES, HEADER_BYTES, TRAILER_BYTES = 8, 8, 4
PROC_FILES = ["self/stat", "self/status", "self/sched", "interrupts", "softirqs"]


def elf_images():
    for compiler in COMPILERS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*compiler.split(), *SMALL.split(), TESTS / "programs/shares.c",
                            "-o", "image"], cwd=folder, check=True)
            yield Path(folder, "image").read_bytes()


def raw_chunks():
    """The first two of each raw recording: its snapshot, and some events."""
    for path in sorted([*TESTS.glob("stored/*-raw.stint"), *TESTS.glob("truth/*/*.stint")]):
        rest = path.read_bytes()[PREAMBLE_BYTES:]
        for _ in range(2):
            end = HEADER_BYTES + int.from_bytes(rest[4:7], "little")
            yield rest[HEADER_BYTES:end]
            rest = rest[end + TRAILER_BYTES:]


def proc_texts(names):
    return (path.read_bytes() for name in names if (path := Path("/proc", name)).exists())


def packed_texts():
    text = (TESTS / "fuzz/seeds/import/switches.txt").read_bytes()
    once = gzip.compress(text, mtime=0)
    return [once, once + once, gzip.compress(once, mtime=0), b"TRACE:\n" + zlib.compress(text)]


def main():
    corpora = Path(sys.argv[1])
    for name, seeds in {"elf": elf_images(), "raw": raw_chunks(), "proc": proc_texts(PROC_FILES),
                        "maps": proc_texts(["self/maps"]), "unpack": packed_texts()}.items():
        (corpora / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpora / name / f"sown-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
