"""Drives tests/tools/symbols_shell, and takes snapshots of a program through qemu-user's stub."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import support

COMPLETE = "the thread began here"
SIGTRAP, SIGUSR2 = 5, 31  # in GDB's numbering


def ask(lines, *options, env=None):
    """The answers of symbols_shell."""
    done = subprocess.run([support.tool("symbols_shell"), *map(str, options)], text=True, env=env,
                          input="".join(f"{line}\n" for line in lines), stdout=subprocess.PIPE,
                          check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def numbered(letter, count):
    return [f"{letter}{number}" for number in range(count)]


@dataclass(frozen=True)
class Layout:
    """A CPU's registers in the order of the stub's "g" reply."""
    names: list
    sp: str
    link: str = None
    pc: str = "pc"


LAYOUTS = {  # by ELF machine
    3: Layout("eax ecx edx ebx esp ebp esi edi eip".split(), "esp", pc="eip"),
    62: Layout("rax rbx rcx rdx rsi rdi rbp rsp".split() + numbered("r", 16)[8:] + ["rip"], "rsp",
               pc="rip"),
    40: Layout(numbered("r", 15) + ["pc"] + ["fpa"] * 25 + ["cpsr"], "r13", "r14"),
    183: Layout(numbered("x", 31) + ["sp", "pc"], "sp", "x30"),
    20: Layout(numbered("r", 32) + ["fpr"] * 64 + ["pc", "msr", "cr", "lr"], "r1", "lr"),
    8: Layout(numbered("r", 32) + ["sr", "lo", "hi", "bad", "cause", "pc"], "r29", "r31"),
    243: Layout(numbered("x", 32) + ["pc"], "x2", "x1"),
}


class Debugged:
    """A program under qemu-user. What is seen of it piles up in `script`, for symbols_shell."""

    def __init__(self, connection, program):
        header = Path(program).read_bytes()[:20]
        self.word = 4 * header[4]
        self.order = "big" if header[5] == 2 else "little"
        machine = int.from_bytes(header[18:20], self.order)
        self.layout = LAYOUTS[machine]
        self.connection = connection
        self.script = [f"abi {machine:x} {self.word} {int(self.order == 'big')}"]
        self.entries, self.stale_links = set(), []
        self.first_sp = self.registers()[self.layout.sp]

    def command(self, text):
        self.connection.sendall(f"+${text}#{sum(text.encode()) % 256:02x}".encode())
        reply = b""
        while reply[-3:-2] != b"#":
            more = self.connection.recv(8192)
            assert more, "the program has ended"
            reply += more
        return reply[reply.index(b"$") + 1:-3].decode()

    def registers(self):
        data = bytes.fromhex(self.command("g"))
        return {name: int.from_bytes(data[at * self.word:(at + 1) * self.word], self.order)
                for at, name in enumerate(self.layout.names)}

    def copy(self, start, end):
        for address in range(start, end, 2000):
            reply = self.command(f"m{address:x},{min(2000, end - address):x}")
            self.script.append(f"memory {address:x} {reply}")

    def word_at(self, address):
        return int.from_bytes(bytes.fromhex(self.command(f"m{address:x},{self.word:x}")),
                              self.order)

    def unwind(self, registers):
        self.script.append("unwind " + " ".join(f"{k}={v:x}" for k, v in registers.items()))

    def run_to_stop(self):
        """Runs to the next SIGUSR2 and asks for the stack there."""
        reply = self.command("c")
        while int(reply[1:3], 16) != SIGUSR2:
            assert reply[0] == "T", reply
            reply = self.command(f"C{reply[1:3]}")
        registers = self.registers()
        sp = registers[self.layout.sp]
        for line in Path("maps").read_text().splitlines():
            span, access, offset, _, _, *path = line.split()
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= sp < end:
                self.copy(sp, self.first_sp + 64 if sp < self.first_sp < end else
                          min(end, sp + 8192))
            elif "w" not in access and path and path[0].startswith("/"):
                # QEMU runs neighbours together, and with them whether they are executable.
                self.script += [f"module {path[0]}", f"map {start:x} {end:x} {offset}"]
            elif "x" in access and end - start == 4096 and start != 0xffff0000 and not path:
                self.copy(start, start + 256)  # QEMU's signal trampolines
        self.unwind(registers)

    def pushed_return(self, before, after):
        """The return address, if the step from `before` to `after` was a call."""
        layout = self.layout
        old_pc, new_pc = before[layout.pc], after[layout.pc]
        if layout.link:
            address = after[layout.link] & ~1
        elif after[layout.sp] == before[layout.sp] - self.word:
            address = self.word_at(after[layout.sp])
        else:
            return None
        longest = 8 if layout.link else 7
        if layout.link and address in self.stale_links and new_pc not in self.entries:
            return None
        is_call = 0 < address - old_pc <= longest and not 0 < new_pc - old_pc <= longest
        return address if is_call else None

    def step_to_stop(self):
        """Steps to the next SIGUSR2, asking for the stack at each instruction.

        Returns, for each, the return addresses of the calls that were seen and are still open, and
        how many calls from before the first step have returned.
        """
        layout, before = self.layout, self.registers()
        calls, truths = [], []
        while int(self.command("s")[1:3], 16) == SIGTRAP:
            now = self.registers()
            pc, sp = now[layout.pc], now[layout.sp]
            # On leaving one of ARM's kernel helpers, QEMU runs one instruction more.
            late = 4 if before[layout.pc] >> 16 == 0xffff else 0
            if calls and 0 <= pc - calls[-1][0] <= late and sp >= calls[-1][1]:
                calls.pop()
            elif address := self.pushed_return(before, now):
                calls.append((address, before[layout.sp]))
                self.entries.add(pc)
            # MIPS sets the link a step before it jumps.
            self.stale_links = [before[layout.link] & ~1] if layout.link else []
            self.copy(sp, min(sp + 256, self.first_sp))
            if calls and calls[-1][1] > sp + 200:
                self.copy(calls[-1][1] - 200, calls[-1][1] + 16)
            self.unwind(now)
            truths.append([pc] + [address for address, _ in reversed(calls)])
            before = now
            assert len(truths) < 100_000, "a load-linked loop never ends when it is stepped"
        return truths


@contextlib.contextmanager
def debugged(emulator, program, **environment):
    with subprocess.Popen([*emulator, "-g", "stub", program],
                          env={"PATH": os.environ["PATH"], **environment}) as qemu:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                while connection.connect_ex("stub") != 0:
                    assert qemu.poll() is None
                    time.sleep(0.005)
                yield Debugged(connection, program)
        finally:
            qemu.kill()


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE,
                          **options).stdout


def symbol_addresses(path):
    """Each symbol's address, according to nm."""
    return {name: int(address, 16)
            for address, name in re.findall(r"^(\w+) \w (\S+)$", run("nm", path), re.M)}
