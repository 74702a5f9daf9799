"""Known call chains on every CPU, however they were compiled.

Each CPU runs three of the builds; STINT_FULL_MATRIX=1 runs them all, and steps through much more
of the C library. The truth at each instruction is the calls and returns seen while stepping.
"""

import itertools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import cross
import support
from symbols_support import COMPLETE, ask, debugged, run

SOURCE = "tests/programs/symbols/chain.c"
NO_RULE = "neither unwind tables nor the code tell the caller"
FULL = bool(os.environ.get("STINT_FULL_MATRIX"))


@dataclass(frozen=True)
class Cpu:
    name: str
    arch: str  # as in cross.py
    triple: str  # of Debian's GCC
    gcc_flags: tuple = ()
    zig_flags: tuple = ()


CPUS = [
    Cpu("x86_64", "x86_64", "x86_64-linux-gnu"),
    Cpu("i386", "i386", "i686-linux-gnu"),
    Cpu("arm", "armv5", "arm-linux-gnueabi"),
    # GCC's jump tables for Thumb-1 are calls that return elsewhere, which stepping cannot follow.
    Cpu("thumb", "armv5", "arm-linux-gnueabi", ("-mthumb", "-fno-jump-tables"),
        ("-mcpu=arm926ej_s+thumb_mode",)),
    Cpu("thumb2", "armv5", "arm-linux-gnueabi", ("-mthumb", "-march=armv7-a"),
        ("-mcpu=cortex_a8+thumb_mode",)),
    Cpu("aarch64", "aarch64", "aarch64-linux-gnu"),
    Cpu("ppc32", "ppc32", "powerpc-linux-gnu"),
    Cpu("mips", "mips", "mips-linux-gnu"),
    Cpu("mipsel", "mipsel", None),
    Cpu("riscv64", "riscv64", "riscv64-linux-gnu"),
]
NO_TABLES = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
TABLES = {"tables": ["-g0", "-fasynchronous-unwind-tables", "-funwind-tables"],
          "debug": ["-g", *NO_TABLES], "bare": ["-g0", *NO_TABLES]}
POINTERS = {"fp": "-fno-omit-frame-pointer", "nofp": "-fomit-frame-pointer"}
LINKS = ["dynamic", "static", "musl"]  # GCC and glibc, twice; Clang and musl
LEVELS = ["-O0", "-O2", "-Os"]


def builds():
    for number, cpu in enumerate(CPUS):
        chosen = itertools.product(LINKS, LEVELS, POINTERS, TABLES) if FULL else [
            (link, LEVELS[(number + turn) % 3], list(POINTERS)[(number // 3 + turn) % 2],
             list(TABLES)[(number // 3 - turn + number % 3 * 2) % 3])
            for turn, link in enumerate(LINKS)]
        if cpu.name == "ppc32" and not FULL:
            # Stripped, its prologues have nothing but Clang's tables, which are wrong there.
            chosen.append(("musl", "-O0", "nofp", "tables"))
        for build in chosen:
            if cpu.triple or build[0] == "musl":
                yield pytest.param(cpu, *build, id="-".join([cpu.name, *build]).replace("--", "-"),
                                   marks=cross.marks(cpu.arch) if build[0] == "musl" else ())


def compile_chain(cpu, link, flags):
    if link != "musl":
        return support.program(SOURCE, *flags, *cpu.gcc_flags, *["-static"] * (link == "static"),
                               compiler=f"{cpu.triple}-gcc")
    # In two steps, so that zig does not build its C library anew for each set of flags.
    compiled = cross.build(cpu.arch, SOURCE, flags=["-c", *flags, *cpu.zig_flags], name="chain.o")
    return cross.build(cpu.arch, compiled)


def own(stack):
    return [name for name in stack["functions"]
            if name and (name.startswith("chain_") or name in ("main", "[signal]"))]


DEEP = ["chain_stop", "chain_early_return", "chain_compare", "chain_switch",
        *["chain_recursive"] * 3, "chain_alloca", "chain_large_frame", "chain_variadic", "main"]
BEFORE_STEPPING = [
    DEEP,
    ["chain_stop", "chain_handler", "[signal]", "chain_signalled", "main"],
    ["chain_stop", "chain_rt_handler", "[signal]", "chain_signalled", "main"],
    ["chain_stop", "chain_stepped", "main"],
]
AFTER_STEPPING = [["chain_stop", "chain_thread"], ["chain_stop", "chain_never_returns", "main"]]


def wrong_steps(stacks, truths, outer):
    """Stacks must be the calls seen while stepping, on top of some of those from before."""
    def is_right(pcs, truth):
        rest = pcs[len(truth):]
        return pcs[:len(truth)] == truth and rest == outer[-len(rest):] and len(rest) >= fewest

    def is_marked_cut(stack, truth):
        """Debian's C libraries are stripped, and jump through tables in functions without any."""
        return (stack["end"] != COMPLETE and stack["functions"][-1] is None
                and stack["pcs"] == truth[:len(stack["pcs"])])

    fewest = min(len(stack["pcs"]) - len(truth) for stack, truth in zip(stacks[-20:], truths[-20:]))
    imperfect = [(stack, truth) for stack, truth in zip(stacks, truths)
                 if not is_right(stack["pcs"], truth) or stack["end"] != COMPLETE]
    print(f"{len(imperfect)} of {len(stacks)} stacks are not whole")
    return [(stack["functions"], stack["end"], list(map(hex, stack["pcs"])), list(map(hex, truth)))
            for stack, truth in imperfect if not (FULL and is_marked_cut(stack, truth))]


@pytest.mark.parametrize("cpu, link, level, pointer, tables", builds())
def test_chain(cpu, link, level, pointer, tables):
    program = compile_chain(cpu, link, [level, POINTERS[pointer], *TABLES[tables]])
    emulator = cross.emulator(cpu.arch)
    environment = {"STEP_LIBC": "1"} if FULL and (level, pointer) == ("-O2", "nofp") else {}
    if link == "dynamic" and cpu.name != "x86_64":
        emulator += ["-L", f"/usr/{cpu.triple}"]
        environment["LD_LIBRARY_PATH"] = f"/usr/{cpu.triple}/lib"
    with debugged(emulator, program, LD_BIND_NOW="1", **environment) as target:
        for _ in BEFORE_STEPPING:
            target.run_to_stop()
        truths = target.step_to_stop()
        for _ in AFTER_STEPPING:
            target.run_to_stop()
    Path("script").write_text("\n".join(target.script) + "\n")

    stacks = ask(target.script)
    first, last = len(BEFORE_STEPPING), -len(AFTER_STEPPING)
    stops = stacks[:first] + stacks[last:]
    found = [(own(stack), stack["end"]) for stack in stops]
    expected = [(chain, COMPLETE) for chain in BEFORE_STEPPING + AFTER_STEPPING]
    if (cpu.arch, link, pointer) == ("armv5", "musl", "nofp") and found[-1] != expected[-1]:
        # Clang may save no return address in a function that never returns.
        expected[-1] = (AFTER_STEPPING[-1][:-1], NO_RULE)
    assert found == expected
    assert len(truths) > 200
    assert wrong_steps(stacks[first:last], truths, stacks[first - 1]["pcs"])[:3] == []

    # With no symbols either, a stack may be cut, but what there is of it is right.
    run("llvm-strip" if link == "musl" else f"{cpu.triple}-strip", program, "-o", "stripped")
    stripped = ask(line.replace(str(program), str(Path("stripped").absolute()))
                   for line in target.script)
    for stack, whole in zip(stripped, stacks):
        assert all(a == b for a, b in zip(stack["pcs"], whole["pcs"])), (stack, whole)
        if stack["end"] == COMPLETE:
            assert whole["functions"][len(stack["pcs"]):] in ([], ["_start"])
    reaching_main = sum(len(stack["pcs"]) > whole["functions"].index("main")
                        for stack, whole in zip(stripped, stacks) if "main" in whole["functions"])
    assert reaching_main >= 0.95 * len(stacks)


@pytest.mark.parametrize("flags", [["-marm"], ["-mthumb"], ["-mthumb", "-march=armv7-a"]], ids=str)
def test_stripped_arm_code_is_grouped_by_function(flags):
    """Most of the code is Debian's C library. Its symbols are the truth."""
    program = support.program(SOURCE, "-static", *TABLES["bare"], *flags,
                              compiler="arm-linux-gnueabi-gcc")
    listing = subprocess.check_output(["arm-linux-gnueabi-objdump", "-d", "-j", ".text", program],
                                      text=True)
    truths = {}
    for start, body in re.findall(r"^(\w+) <.*>:\n((?:.+\n)+)", listing, re.MULTILINE):
        addresses = re.findall(r"^ *(\w+):\t[^\t]+\t(?!\.|nop)", body, re.MULTILINE)
        truths.update(dict.fromkeys(addresses[18::37], int(start, 16)))
    run("arm-linux-gnueabi-strip", program, "-o", "stripped")
    starts = ask(["open stripped", *(f"start {address}" for address in truths)])[1:]
    # A function that nothing calls outright is known by its push, a few instructions in.
    right = sum(found is not None and 0 <= found - truth <= 32
                for found, truth in zip(starts, truths.values()))
    print(f"of {len(starts)} addresses, {right} are right and {starts.count(None)} not grouped")
    assert right >= 0.9 * len(starts) and right + starts.count(None) >= 0.95 * len(starts)
