"""Names, from files in all the states that they are found in."""

import functools
import http.server
import os
import random
import re
import shutil
import threading
import zlib
from pathlib import Path

import pytest

import support
from symbols_support import ask, run, symbol_addresses

SOURCE = "tests/programs/symbols/named.cc"
LINES = (support.ROOT / SOURCE).read_text().splitlines()
INLINED = [[function, str(support.ROOT / SOURCE),
            next(number for number, line in enumerate(LINES, 1) if text in line)]
           for function, text in [("square", "in_square"),
                                  ("shapes::Circle::area(int) const", "square(radius)")]]
BASE = 0x7f0000000000


def build(*flags, compiler="g++"):
    """A copy in the scratch folder."""
    return Path(shutil.copy(support.program(SOURCE, *flags, compiler=compiler), "app")).absolute()


def code_segment(path):
    """Its offset, address and size."""
    found = re.search(r"LOAD +(\S+) (\S+) \S+ (\S+) \S+ R E", run("readelf", "-lW", path))
    return [int(number, 16) for number in found.groups()]


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path))[1]


class Loaded:
    """A program as the kernel would map it, noted before its file is tampered with."""

    def __init__(self, path, bias=BASE):
        offset, address, size = code_segment(path)
        self.map = (f"map {bias + address & ~4095:x} {bias + address + size + 4095 & ~4095:x} "
                    f"{offset & ~4095:x}")
        self.at = {name: bias + value for name, value in symbol_addresses(path).items()}
        self.crc = zlib.crc32(path.read_bytes()[max(offset, 64):offset + size])
        self.path = path

    def look(self, symbol, *options, path=None, identity="", **more):
        """The frames at a symbol, and the module's status."""
        return ask([f"module {path or self.path} {identity}", self.map,
                    f"source {self.at[symbol]:x}", "status"], *options, **more)


def split_off(path, *flags):
    debug = path.with_name("app.debug")
    run("objcopy", "--only-keep-debug", *flags, path, debug)
    run("strip", path)
    return debug


def move(path, to):
    Path(to).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(path, to))


@pytest.mark.parametrize("flags, bias", [
    (["-no-pie"], 0), (["-pie"], BASE), (["-shared", "-fPIC"], BASE), (["-fuse-ld=lld"], BASE),
    (["-fuse-ld=gold"], BASE), (["-static"], 0),
    (["-shared", "-fPIC", "-Wl,-Ttext-segment=0x3000000000"], -0x2000000000)])
def test_any_load_address(flags, bias):
    loaded = Loaded(build(*flags), bias)
    assert loaded.look("in_square")[0] == INLINED
    assert ask([f"module {loaded.path}", loaded.map, f"variable {loaded.at['pool'] + 0x40:x}",
                f"variable {loaded.at['pool'] + 0x100000:x}"]) == [["pool", 0x40], None]


@pytest.mark.parametrize("compiler, flags", [
    ("g++", ["-gdwarf-2"]), ("g++", ["-gdwarf-4", "-gz=zlib-gnu"]),
    ("g++", ["-gz"]), ("g++", ["-Wl,--compress-debug-sections=zstd"]), ("g++", ["-flto"]),
    ("clang++", [])])
def test_any_kind_of_debug_data(compiler, flags):
    frames = Loaded(build(*flags, compiler=compiler)).look("in_square")[0]
    assert "square" in frames[0][0]
    assert [frame[1:] for frame in frames] == [frame[1:] for frame in INLINED]


def test_lines_agree_with_llvm_on_a_real_program():
    """stint's own test program, at two thousand addresses."""
    path = support.tool("symbols_shell")
    _, start, size = code_segment(path)
    addresses = random.Random(1).sample(range(start, start + size), 2000)
    ours = ask([f"open {path}", "link", *(f"source {address:x}" for address in addresses)])[1:]
    theirs = run("llvm-symbolizer", f"--obj={path}", input="\n".join(map(hex, addresses)))
    compared = 0
    for frames, text in zip(ours, theirs.split("\n\n")):
        lines = text.splitlines()
        expected = [(name.split(".")[0], os.path.basename(place.split(":")[0]),
                     int(place.split(":")[1])) for name, place in zip(lines[::2], lines[1::2])]
        if frames and frames[-1][0] and all(line for _, _, line in expected):
            assert [(name, os.path.basename(file), line) for name, file, line in frames] == expected
            compared += 1
    assert compared > 700  # the rest is in libraries without debug data


@pytest.mark.parametrize("strip", [["strip"], ["llvm-objcopy", "--strip-sections"]])
def test_stripped_code_is_never_given_its_neighbours_name(strip):
    loaded = Loaded(build("-rdynamic", "-fno-toplevel-reorder"))
    assert loaded.at["hidden"] > loaded.at["exported"]
    run(*strip, loaded.path)
    assert loaded.look("exported")[0] == [["exported", None, 0]]
    frames, status = loaded.look("hidden", "--debug-dir", "nowhere")
    assert frames == [[None, None, 0]]
    assert status["state"] == "stripped" and "no debug file" in status["reason"]
    assert "nowhere/app.debug" in status["tried"]


@pytest.mark.parametrize("place", ["beside", ".debug", "debug-dir", "build-id", "sysroot"])
@pytest.mark.parametrize("has_id", [True, False])
def test_separate_debug_files(place, has_id):
    loaded = Loaded(build("-Wl,--build-id" if has_id or place == "build-id" else
                          "-Wl,--build-id=none"))
    debug = split_off(loaded.path, "--compress-debug-sections")
    options, path = [], None
    if place == "build-id":
        name = build_id(loaded.path)
        move(debug, f"tree/.build-id/{name[:2]}/{name[2:]}.debug")
        options = ["--debug-dir", "tree"]
    else:
        run("objcopy", f"--add-gnu-debuglink={debug}", loaded.path)
    if place == ".debug":
        move(debug, ".debug/app.debug")
    elif place == "debug-dir":
        move(debug, "flat/app.debug")
        options = ["--debug-dir", "flat"]
    elif place == "sysroot":
        move(loaded.path, "root/opt/app")
        move(debug, "root/usr/lib/debug/opt/app.debug")
        options, path = ["--sysroot", "root"], "/opt/app"
    assert loaded.look("in_square", *options, path=path)[0] == INLINED


@pytest.mark.parametrize("fault", ["dangling", "stale"])
def test_a_bad_debug_link_leaves_the_files_own_symbols(fault):
    loaded = Loaded(build("-rdynamic", "-Wl,--build-id=none"))
    debug = split_off(loaded.path)
    run("objcopy", f"--add-gnu-debuglink={debug}", loaded.path)
    debug.write_bytes(debug.read_bytes() + b"\0") if fault == "stale" else debug.unlink()
    frames, status = loaded.look("exported")
    assert frames == [["exported", None, 0]] and str(debug) in status["tried"]
    assert ("checksum differs" in status["reason"]) == (fault == "stale")


def test_mini_debug_info():
    loaded = Loaded(build())
    debug = split_off(loaded.path)
    run("strip", "--strip-debug", debug)
    run("xz", debug)
    run("objcopy", "--add-section", f".gnu_debugdata={debug}.xz", loaded.path)
    frames, status = loaded.look("hidden")
    assert (frames, status["state"]) == ([["hidden", None, 0]], "named")


def test_debug_data_shared_by_dwz():
    loaded = Loaded(build("-gdwarf-4"))
    shutil.copy(loaded.path, "twin")
    run("dwz", "-m", "shared.debug", "-M", "/usr/lib/debug/.dwz/shared.debug", "app", "twin")
    move("shared.debug", "root/usr/lib/debug/.dwz/shared.debug")
    move(loaded.path, "root/app")
    assert loaded.look("in_square", "--sysroot", "root", path="/app")[0] == INLINED


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_split_dwarf(compiler):
    run(compiler, "-O2", "-gdwarf-4", "-gsplit-dwarf", "-c", support.ROOT / SOURCE)
    run(compiler, "named.o", "-o", "app")
    loaded = Loaded(Path("app").absolute())
    places = [frame[1:] for frame in INLINED]
    assert [frame[1:] for frame in loaded.look("in_square")[0]] == places

    run("llvm-dwp", "named.dwo", "-o", "packed")
    os.remove("named.dwo")
    frames, status = loaded.look("in_square")
    assert frames[0][1:] == places[0] and "named.dwo was not found" in status["notice"]
    os.rename("packed", "app.dwp")
    frames, status = loaded.look("in_square")
    assert [frame[1:] for frame in frames] == places or "app.dwp cannot" in status["notice"]


def test_debuginfod_is_asked_only_when_configured():
    loaded = Loaded(build())
    move(split_off(loaded.path), f"served/buildid/{build_id(loaded.path)}/debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        plain = {"DEBUGINFOD_CACHE_PATH": str(Path("cache").absolute()),
                 "ASAN_OPTIONS": "detect_leaks=0"}  # curl keeps what it allocates
        assert loaded.look("hidden", env=plain)[0] == [[None, None, 0]]
        urls = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}"}
        assert loaded.look("in_square", env={**plain, **urls})[0] == INLINED
        server.shutdown()


@pytest.mark.parametrize("known_by", ["build-id", "crc", "size", "modified"])
def test_another_build_gives_no_names_and_the_reason(known_by):
    loaded = Loaded(build())
    status = loaded.path.stat()
    identity = {"build-id": f"build-id={build_id(loaded.path)}", "crc": f"crc={loaded.crc:x}",
                "size": f"size={status.st_size:x}",
                "modified": f"modified={int(status.st_mtime):x}"}[known_by]
    assert loaded.look("in_square", identity=identity)[0] == INLINED
    original = move(loaded.path, "kept/app")
    os.utime(build("-O1"), (1, 1))
    frames, status = loaded.look("in_square", identity=identity)
    assert (frames, status["state"]) == ([[None, None, 0]], "mismatched")
    assert status["reason"].startswith(str(loaded.path))
    assert loaded.look("in_square", "--fetch", original, identity=identity)[0] == INLINED
    assert loaded.look("in_square", "--debug-dir", "kept", identity=identity)[0] == INLINED


def test_only_the_debug_file_of_a_deleted_program():
    loaded = Loaded(build())
    name = build_id(loaded.path)
    move(split_off(loaded.path), f"tree/.build-id/{name[:2]}/{name[2:]}.debug")
    loaded.path.unlink()
    assert loaded.look("hidden", identity=f"build-id={name}")[1]["state"] == "missing"
    assert loaded.look("in_square", "--debug-dir", "tree",
                       identity=f"build-id={name}")[0] == INLINED


def test_files_that_cannot_be_used():
    loaded = Loaded(build())
    whole = loaded.path.read_bytes()
    for content, reason in [(whole[:len(whole) // 2], "is truncated"), (b"", "is not an ELF file"),
                            (b"#!/bin/sh\n", "is not an ELF file")]:
        loaded.path.write_bytes(content)
        frames, status = loaded.look("hidden")
        assert (frames, status["reason"]) == ([[None, None, 0]], f"{loaded.path} {reason}")
        assert ask([f"open {loaded.path}"]) == [f"{loaded.path} {reason}"]
    loaded.path.write_bytes(whole)
    assert "another CPU" in ask(["abi 14 4 1", f"module {loaded.path}", "status"])[0]["reason"]
    os.mkfifo("pipe")
    assert loaded.look("hidden", path="pipe")[1]["state"] == "missing"


def test_damage_anywhere_is_survived():
    loaded = Loaded(build())
    whole, chance = loaded.path.read_bytes(), random.Random(2)
    script = ["abi 3e 8 0", f"memory 1000 {'00' * 256}"]
    for number in range(150):
        damaged = bytearray(whole)
        for _ in range(40):
            damaged[chance.randrange(len(whole))] = chance.randrange(128)
        Path(str(number)).write_bytes(damaged)
        script += [f"module {number}", loaded.map, f"unwind rip={loaded.at['hidden']:x} rsp=1000",
                   f"source {loaded.at['in_square']:x}", "member Circle radius"]
    assert len(ask(script)) == 450


def test_symbols_and_members():
    path = build()
    assert ask([f"open {path}", "symbol pool", "symbol absent", "member task_t text",
                "member Circle name", "member Circle label", "member Circle absent"])[1:] == [
        [symbol_addresses(path)["pool"], 256], None, [8, 8, True], [8, 16, False], [24, 8, True],
        None]


def test_an_image_from_memory():
    loaded = Loaded(build())
    assert ask([f"image {loaded.path}", loaded.map,
                f"source {loaded.at['in_square']:x}"])[1] == INLINED


@pytest.mark.parametrize("start, ending", [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_kernel_symbol_lists(start, ending):
    lines = ["c0000000 T _stext", "c0000100 t schedule.isra.0", "c0000200 T _etext",
             "c0000300 D jiffies", "bf000000 t probe\t[widget]"]
    Path("map").write_bytes((start + ending.join(lines)).encode())
    found = ask(["kernel map", "link", *(f"source {address}" for address in (
        "c0000004", "c0000180", "c0000280", "bf000010", "bf800000"))])[1:]
    assert [frames[0][0] for frames in found] == ["_stext", "schedule", None, "probe", None]
    Path("hidden").write_text("00000000 T _stext\n")
    assert "nor a symbol list with addresses" in ask(["kernel hidden"])[0]


def test_firmware_at_address_zero_and_far_apart():
    """The linker leaves the debug data of what it discards at 0, over the real code."""
    Path("firmware.c").write_text("""
        volatile int sink;
        #define FOUR sink++; sink++; sink++; sink++;
        void discarded(void) { volatile char room[400]; room[sink] = 1; FOUR FOUR FOUR FOUR }
        __attribute__((noipa, section(".fast"))) void in_ram(void) { sink++; }
        __attribute__((noipa)) void in_rom(void) { sink++; }
        void reset(void) { in_rom(); in_ram(); for (;;); }""")
    Path("layout").write_text("SECTIONS { .text 0 : { LONG(0) LONG(0) *(.text*) } "
                              ".fast 0x40000000 : { *(.fast) } .bss 0x20000000 : { *(.bss*) } }")
    run("arm-linux-gnueabi-gcc", "-mthumb", "-mcpu=cortex-m3", "-O2", "-g", "-nostdlib", "-static",
        "-fno-pie", "-ffunction-sections", "-Wl,--gc-sections,--build-id=none,-e,reset", "-T",
        "layout", "firmware.c", "-o", "firmware")
    at = {name: value & ~1 for name, value in symbol_addresses("firmware").items()}
    frame = [0] * 5 + [at["reset"] + 7, at["in_rom"], 1 << 24]  # as an exception stacks it
    _, rom, ram, sink, stack = ask([
        "open firmware", "link", "abi 28 4 0", f"source {at['in_rom']:x}",
        f"source {at['in_ram']:x}", f"variable {at['sink']:x}",
        "memory 20002000 " + b"".join(word.to_bytes(4, "little") for word in frame).hex(),
        f"unwind pc={at['in_ram']:x} sp=20001000 lr=fffffffd psp=20002000 xpsr=1000000"])
    assert ([f[0] for f in rom], [f[0] for f in ram], sink) == (["in_rom"], ["in_ram"], ["sink", 0])
    assert stack["functions"] == ["in_ram", "in_rom", "reset"]
