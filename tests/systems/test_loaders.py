"""What old loaders and old CPUs ask of the files that go to a board.

These stand in for the period systems, which CI does not have.
"""

import re
import subprocess
from pathlib import Path

import pytest

import cross
import libcs
import support
from planted_locks import CASES, COUNTED, check_counted

pytestmark = pytest.mark.other_cpus
each_cpu = pytest.mark.parametrize("arch", cross.CPUS)
# Every loader has known these from its beginning.
RELOCATIONS = r"R_\w+_(RELATIVE|GLOB_DAT|ADDR32|ABS32|ABS64|32|64|REL32|NONE)"
TLS_RELOCATIONS = r"R_\w+_(TPOFF64|TLS_TPREL(64)?)"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def library(arch, name="stint-preload.so"):
    return cross.agent(arch).with_name(name)


each_library = pytest.mark.parametrize("name", ["stint-preload.so", "stint-preload-checks.so"])


def symbols(*options):
    return {line.split()[0].split("@")[0] for line in output("llvm-nm", "-P", *options).splitlines()
            if len(line.split()) > 1}


@each_cpu
@each_library
def test_the_library_has_no_plt_and_only_plain_relocations(arch, name):
    """glibc 2.5 on ARM and 2.13 on PowerPC crash on LLD's layout of a PLT's relocations."""
    text = output("readelf", "--wide", "--dynamic", "--relocs", "--segments", library(arch, name))
    tags = set(re.findall(r"^ 0x\w+ \((\w+)\)", text, re.MULTILINE))
    assert "HASH" in tags and not tags & {"JMPREL", "NEEDED", "TEXTREL", "RELR", "VERNEED"}
    is_32_bit = library(arch).read_bytes()[4] == 1
    allowed = RELOCATIONS if is_32_bit else f"{RELOCATIONS}|{TLS_RELOCATIONS}"
    kinds = set(re.findall(r" (R_\w+)", text))
    assert kinds and not [kind for kind in kinds if not re.fullmatch(allowed, kind)]
    assert not (is_32_bit and re.search(r"^ +TLS ", text, re.MULTILINE))


@each_cpu
@each_library
def test_the_library_imports_only_what_every_c_library_has(arch, name):
    needed = symbols("--dynamic", "--undefined-only", "--no-weak", library(arch, name))
    assert needed == {"environ", "dl_iterate_phdr"}


@each_cpu
def test_the_library_exports_only_what_it_means_to(arch):
    """The compiler's run-time library must not take the place of the program's."""
    objects = library(arch).parent.glob("CMakeFiles/stint-preload.dir/**/*.o")
    exported = symbols("--dynamic", "--defined-only", library(arch))
    assert "malloc" in exported and exported <= symbols("--defined-only", *objects)


@each_cpu
def test_the_checkers_export_their_memcpy_and_its_kin(arch):
    """The compiler's run-time library has hidden ones, which would hide these."""
    exported = symbols("--dynamic", "--defined-only", library(arch, "stint-preload-checks.so"))
    assert exported >= {"memcpy", "memmove", "memset", "memcmp", "strlen", "printf"}


def instructions(*command):
    return re.findall(r"^ *[0-9a-f]+:\t(\S.*)$", output(*command, "-d", "--no-show-raw-insn"),
                      re.MULTILINE)


@pytest.mark.parametrize("arch, registers", [
    ("x86_64", r", %[xy]mm"), ("aarch64", r"\t(?!st)\w+\t([vq]\d+|[ds][0-7])[.,]"),
    ("riscv64", r"\t(?!fs[dw])[\w.]+\tf[ta]\d+,")])
def test_the_hooks_of_calls_leave_floating_point_arguments_alone(arch, registers):
    """No instruction writes to one that a callee need not restore."""
    # Only the C: the stubs have data among them, which could be read as anything.
    objects = library(arch).parent.glob("CMakeFiles/stint-preload-calls.dir/**/*.c.o")
    code = output("llvm-objdump", "-d", "--no-show-raw-insn", *objects)
    assert code.count("\n") > 10_000 and not re.findall(registers, code)


def board_files(arch):
    return cross.agent(arch), library(arch)


@pytest.mark.parametrize("model", ["603", "405", "440", "e500"])
def test_powerpc_code_suits_each_family(model):
    """QEMU runs lwsync and a hinted lwarx on an e500, where the real one traps."""
    found = instructions("powerpc-linux-gnu-objdump", "-M", model.replace("603", "ppc32"),
                         *board_files("ppc32"))
    assert len(found) > 50_000
    assert not {text for text in found
                if re.match(r"lwsync|m?sync +[12]|lwarx .*,.*,.*,1|isel|m[ft]ocrf|[ls]t?sw[ix]|"
                            r"mftb|\.long 0x7[c-f]", text)}


@each_library
@pytest.mark.parametrize("arch, objdump, saving", [
    ("ppc32", "powerpc-linux-gnu-objdump", r"stfd\s+f31,"),
    ("armv5", "arm-linux-gnueabi-objdump", r"vpush\s+\{d8")])
def test_the_library_saves_no_registers_that_a_board_may_lack(arch, objdump, saving, name):
    found = instructions(objdump, library(arch, name))
    assert len(found) > 10_000 and not [text for text in found if re.match(saving, text)]


@pytest.mark.parametrize("arch", ["mips", "mipsel"])
def test_mips_code_is_of_the_first_release(arch):
    """The kernel stands in for rdhwr, with which musl finds its thread. The linker pads with
    0x4170001, and musl's _start has negative offsets among its code."""
    found = instructions("mips-linux-gnu-objdump", "-m", "mips:isa32r2", *board_files(arch))
    assert len(found) > 50_000
    assert not {text for text in found
                if re.match(r"(ext|ins|se[bh]|wsbh|rorv?|rotrv?|synci|ehb|\w+\.hb)\s|"
                            r"\.word\s0x(?!4170001|fff)", text)}


def test_i386_code_suits_a_486():
    found = instructions("i686-linux-gnu-objdump", *board_files("i386"))
    assert len(found) > 50_000
    assert not {text for text in found
                if re.match(r"(lock )?(cmov|cmpxchg8b|fcmov|fu?comi|nop[lw] |[lms]fence|endbr|"
                            r"popcnt|movbe)|.*%[xy]?mm\d", text)}


@pytest.mark.parametrize("arch, pattern", [("armv5", r"Tag_CPU_arch: v5TEJ?$"),
                                           ("riscv64", r'arch: "rv64i\w+_m\w+_a\w+_f\w+_d\w+_c')])
def test_the_linker_found_no_later_code(arch, pattern):
    """Data lies among the code there, so the files' own record of their instructions is read."""
    for path in board_files(arch):
        assert re.search(pattern, output("readelf", "-A", path), re.MULTILINE)


@pytest.mark.parametrize("model, is_own", [("arm926", False), ("arm1136", True),
                                           ("cortex-a9", True)])
def test_arm_needs_the_kernels_helpers_only_on_armv5(model, is_own):
    program = support.program("tests/programs/shared_words.c", f"-I{support.ROOT}/src", "-static",
                              support.ROOT / "src/base/atomic_arm.c",
                              compiler="arm-linux-gnueabi-gcc")
    assert output(*cross.emulator("armv5", model), program) == (
        f"400000 {'own' if is_own else 'helpers'}\n")


def test_aarch64_with_a_glibc_whose_vdso_names_are_variables():
    root, flags = libcs.old_aarch64_glibc()
    program = support.program(COUNTED, *flags, compiler="aarch64-linux-gnu-gcc")
    assert "OBJECT" in re.search(r".* __vdso_clock_gettime",
                                 output("readelf", "-sW", Path(root, "lib64/libc.so.6")))[0]
    # QEMU has no robust futexes.
    cases = [case for case in CASES if case not in ("robust", "inheriting")]
    check_counted(libcs.record_emulated("aarch64", root, "locks", program, *cases),
                  without=["robust_lock", "inheriting_lock"])
