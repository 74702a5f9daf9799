"""A Cortex-M3's debug port behind OpenOCD's remote_bitbang adapter: JTAG, the debug and access
ports of ADIv5, and the core's debug registers. The CPU and its memory are QEMU's.

The firmware's time passes only when the debugger does something, however busy the host is: a tick
for each look at its RAM, and a few instructions more before each halt."""

import contextlib
import itertools
import random
import socket
import threading
from pathlib import Path

from firmware import images

IDCODE = 0x4BA00477
DHCSR, DCRSR, DCRDR, DFSR = 0xE000EDF0, 0xE000EDF4, 0xE000EDF8, 0xE000ED30
CPUID, SYSTEM, RAM = 0xE000ED00, 0xE0000000, 0x20000000
# The state after each one, for a TMS of 0 and of 1.
TAP = {"reset": ("idle", "reset"), "idle": ("idle", "select DR"),
       "select DR": ("capture DR", "select IR"), "select IR": ("capture IR", "reset"),
       **{f"{state} {side}": tuple(name if name in ("idle", "select DR") else f"{name} {side}"
                                   for name in after)
          for side in ("DR", "IR") for state, after in {
              "capture": ("shift", "exit1"), "shift": ("shift", "exit1"),
              "exit1": ("pause", "update"), "pause": ("pause", "exit2"),
              "exit2": ("shift", "update"), "update": ("idle", "select DR")}.items()}}


class Machine:
    """QEMU, through its own stub. It stands still except within run_to()."""

    def __init__(self, tick):
        self.link = socket.socket(socket.AF_UNIX)
        self.link.connect("stub")
        self.tick, self.pending = tick, b""
        self.ticks, self.resets_at = 0, None
        # Only once this has been read does it give the registers of an M-profile core.
        while self.ask("qXfer:features:read:target.xml:0,ffb")[0] not in "lm":
            pass

    def ask(self, request):
        self.link.sendall(b"+$%s#%02x" % (request.encode(), sum(request.encode()) & 255))
        while b"#" not in self.pending[:-2]:
            self.pending += self.link.recv(4096)
        reply, self.pending = self.pending.split(b"#", 1)
        self.pending = self.pending[2:]
        return reply.split(b"$")[1].decode()

    def run_to(self, address):
        self.ticks += address == self.tick
        if self.ticks == self.resets_at:
            images.ask_qemu("system_reset")
        for request in ("s", f"Z0,{address:x},2", "c", f"z0,{address:x},2"):
            self.ask(request)

    def read(self, address, size):
        reply = self.ask(f"m{address:x},{size:x}")
        return bytes(size) if len(reply) % 2 else bytes.fromhex(reply)

    def register(self, number):
        """By DCRSR's numbers, of which 16 is xPSR and 17 MSP; the others read as 0."""
        number = {16: 25, 17: 13}.get(number, number if number < 16 else None)
        return number is not None and int.from_bytes(
            bytes.fromhex(self.ask(f"p{number:x}")), "little")


class Core:
    """A core as its access port shows it. It halts at each of `places` in turn."""

    def __init__(self, machine, places):
        self.machine, self.places = machine, itertools.cycle(places)
        self.is_halted, self.halts = False, 0
        self.system = {CPUID: 0x412FC231, DFSR: 1}
        self.registers = []
        self.control, self.address, self.block = 0, 0, (None, b"")

    def read(self, address):
        if address == DHCSR:
            return self.system.get(DHCSR, 0) & 0xF | 1 << 16 | self.is_halted << 17
        if address >= SYSTEM:
            return self.system.get(address, 0)
        if self.block[0] != address >> 8:
            self.block = address >> 8, self.machine.read(address & ~255, 256)
        return int.from_bytes(self.block[1][address & 252:][:4], "little")

    def write(self, address, value):
        if address == DHCSR and value & 2 and not self.is_halted:
            self.halts += 1
            self.machine.run_to(next(self.places))
            for _ in range(random.randrange(4)):
                self.machine.ask("s")
            self.registers = [self.machine.register(number) for number in range(18)]
        if address == DHCSR:
            self.is_halted = bool(value & 2)
        if address == DCRSR and not value >> 16:
            self.system[DCRDR] = self.registers[value] if value < len(self.registers) else 0
        elif address < SYSTEM:
            self.machine.ask(f"M{address:x},4:{value.to_bytes(4, 'little').hex()}")
        elif address != DFSR:
            self.system[address] = value

    def access(self, register, value):
        """Reads a register of the access port, if `value` is None; else writes it."""
        if register == 0x00:
            self.control = self.control if value is None else value & ~0x20  # no packed transfers
            return self.control | 0x40
        if register == 0x04 and value is not None:
            self.address, self.block = value, (None, b"")
            if RAM <= value < SYSTEM and not self.is_halted:
                self.machine.run_to(self.machine.tick)
        if not 0x0C <= register <= 0x1C:
            return {0x04: self.address, 0xF8: 0xE00FF003, 0xFC: 0x24770011}.get(register, 0)
        address = self.address & ~3 if register == 0x0C else self.address & ~15 | register & 12
        if register == 0x0C and self.control & 0x10:
            self.address += 1 << (self.control & 7)
        return self.read(address) if value is None else self.write(address, value)


class Port:
    """The TAP and the debug port, with an access port for each core."""

    def __init__(self, cores):
        self.cores = cores
        self.state, self.instruction, self.shifted, self.length = "reset", 0xE, 0, 1
        self.result = self.control = self.select = 0

    def transfer(self, request):
        register, value = (request >> 1 & 3) * 4, None if request & 1 else request >> 3
        if self.instruction == 0xB and self.select >> 24 < len(self.cores):
            return self.cores[self.select >> 24].access(self.select & 0xF0 | register, value)
        if self.instruction == 0xA and register == 4:
            self.control = self.control if value is None else value & 0x50000000
            return self.control | self.control << 1  # each request for power is granted
        if self.instruction == 0xA and register == 8 and value is not None:
            self.select = value
        return 0

    def clock(self, tms, tdi):
        if self.state.startswith("shift"):
            self.shifted = self.shifted >> 1 | tdi << self.length - 1
        elif self.state == "capture IR":
            self.shifted, self.length = 1, 4
        elif self.state == "capture DR":
            self.shifted, self.length = (
                (IDCODE, 32) if self.instruction == 0xE else
                (0, 1) if self.instruction == 0xF else (self.result << 3 | 2, 35))
        self.state = TAP[self.state][tms]
        if self.state == "reset":
            self.instruction = 0xE
        elif self.state == "update IR":
            self.instruction = self.shifted
        elif self.state == "update DR" and self.length == 35:
            self.result = self.transfer(self.shifted) or 0

    def serve(self, listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as caller, contextlib.suppress(ConnectionError):
                    self.converse(caller)

    def converse(self, caller):
        was_high = False
        while commands := caller.recv(65536):
            replies = bytearray()
            for command in commands:
                if command == ord("R"):
                    replies.append(ord("0") + (self.shifted & 1))
                elif command >> 3 == ord("0") >> 3:  # its three low bits are TCK, TMS and TDI
                    if command & 4 and not was_high:
                        self.clock(command >> 1 & 1, command & 1)
                    was_high = command & 4
            caller.sendall(replies)


@contextlib.contextmanager
def board(image, halting_in=(["SysTick_Handler"],), ticks_before=0, rtos=None):
    """Boots an image and writes board.cfg for it. Gives a Core for each list of functions."""
    with images.with_stub(image, "-S"), \
            socket.socket(socket.AF_UNIX) as listener:
        machine = Machine(images.address_of(image, "SysTick_Handler"))
        for _ in range(ticks_before + 1):
            machine.run_to(machine.tick)
        cores = [Core(machine, [images.address_of(image, name) for name in names])
                 for names in halting_in]
        Path("jtag").unlink(missing_ok=True)
        listener.bind("jtag")
        listener.listen()
        threading.Thread(target=Port(cores).serve, args=[listener], daemon=True).start()
        names = [f"chip.cpu{number}" for number in range(len(cores))]
        with open("board.cfg", "w") as file:
            print("adapter driver remote_bitbang; remote_bitbang port 0; remote_bitbang host jtag",
                  "transport select jtag",
                  f"jtag newtap chip tap -irlen 4 -expected-id {IDCODE:#x}",
                  "dap create chip.dap -chain-position chip.tap",
                  *(f"target create {name} cortex_m -dap chip.dap -ap-num {number} -coreid {number}"
                    + (f" -rtos {rtos}" if rtos else "") for number, name in enumerate(names)),
                  *([f"target smp {' '.join(names)}", "targets chip.cpu0"] if names[1:] else []),
                  sep="\n", file=file)
        yield cores
        listener.shutdown(socket.SHUT_RDWR)
