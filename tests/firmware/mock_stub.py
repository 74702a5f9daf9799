"""A GDB stub on standard input and output, for what no real one here does: mock_stub.py ELF HABIT.

Like OpenOCD it lists an RTOS's threads, with addresses for ids. It has no target description, packs
runs, and stops in filter_block() or, every fourth time, in update_pid(). Its habits:

    plain     as above
    noisy     refuses some requests, damages some replies, and prints between them
    deaf      hears nothing until it is interrupted, like a stub in running firmware
    hangs-up  exits at the 50th stop
    freezes   answers nothing from the 50th stop on
    garbles   does without acknowledgements, and damages the registers of the 50th stop
    mute      never answers
    cores     lists two cores, and stops both, like OpenOCD with -rtos hwthread
    pyocd     lists threads only in XML, once it has a symbol, and stays deaf after a plain continue
"""

import os
import re
import subprocess
import sys
from pathlib import Path

elf, habit = sys.argv[1:]
subprocess.run(["arm-none-eabi-objcopy", "-Obinary", "-j.vectors", "-j.text", elf, f"{habit}.bin"],
               check=True)
memory = Path(f"{habit}.bin").read_bytes()
subprocess.run(["arm-none-eabi-objcopy", "-Obinary", "-j.ramcode", "-j.data", elf, f"{habit}.bin"],
               check=True)
variables = Path(f"{habit}.bin").read_bytes() if habit == "cores" else b""
symbols = {name: int(address, 16) for address, name in re.findall(
    r"(\w+) t (\w+)", subprocess.check_output(["arm-none-eabi-nm", elf], text=True))}
THREADS = {"a0001000": ("audio", "filter_block"), "a0002000": ("control", "update_pid"),
           "a0003000": ("asleep", None)}
if habit == "cores":
    THREADS = {"1": ("chip.cpu0", "filter_block"), "2": ("chip.cpu1", "update_pid")}
RAM = 0x20000000
stops = packets = 0
heard = set()
running = habit == "deaf"
acknowledges = True
last = b""


def current():
    return list(THREADS)[stops % 4 == 3]


def send(text, is_garbled=False):
    global last
    text = re.sub("0{4}", "0* ", text)
    last = b"$%s#%02x" % (text.encode(), sum(text.encode()) & 255)
    # A stop can follow console text before that is acknowledged, and only the last is sent again.
    damaged = habit == "noisy" and packets % 7 == 0 and not running or is_garbled
    os.write(1, b"100% busy\n" + last.replace(b"$", b"$!") if damaged else last)


def answer_as_pyocd(request):
    if request.startswith("qSupported"):
        return "qXfer:threads:read+;QNonStop+;QStartNoAckMode+;PacketSize=800"
    if request == "vCont;c":  # it leaves "Stop:" out of the sum
        os.write(1, b"%Stop:T02#b6")
    if request == "qSymbol::":
        return "qSymbol:" + b"update_pid".hex()
    if request.startswith("qXfer:threads:read::0,"):
        has_symbol = f"qSymbol:{symbols['update_pid']:08x}:{b'update_pid'.hex()}" in heard
        return 'l<?xml version="1.0"?><!DOCTYPE feature SYSTEM "threads.dtd"><threads>' + "".join(
            f'<thread id="{key}" name="{name}">Ready; Priority 1</thread>'
            for key, (name, _) in THREADS.items() if has_symbol) + "</threads>"
    if request.startswith("qSymbol") or request in ("QNonStop:1", "vCont;c", "D"):
        return "OK"
    return "" if request[0] == "q" else answer(request)


def answer(request):
    if request.startswith("qSupported"):
        return "PacketSize=200" + (";QStartNoAckMode+" if habit == "garbles" else "")
    if request == "?":
        return f"T05thread:{current()};"
    if request in ("qfThreadInfo", "qsThreadInfo"):
        return "m" + ",".join(THREADS) if request[1] == "f" else "l"
    if request.startswith("qThreadExtraInfo,"):
        state = "state: debug-request" if habit == "cores" else "State: Running"
        return f"Name: {THREADS[request[17:]][0]}, {state}".encode().hex()
    if request == "g":
        registers = [0] * 13 + [0x20001000, 0, symbols[THREADS[current()][1]]]
        return "".join(value.to_bytes(4, "little").hex() for value in registers)
    if request[0] == "m":
        start, size = (int(number, 16) for number in request[1:].split(","))
        return (variables[start - RAM:] if start >= RAM else memory[start:])[:size].hex() or "E01"
    return "OK" if request[0] == "H" or request == "QStartNoAckMode" else ""


pending = b""
while more := os.read(0, 4096):
    pending += more
    while item := re.match(rb"[^$]|\$([^#]*)#..", pending):
        pending = pending[item.end():]
        if item[0] == b"+" or habit == "mute" or (habit == "freezes" and stops >= 50):
            continue
        if item[0] == b"\x03":
            stops += 1
            running = False
            if habit == "hangs-up" and stops == 50:
                sys.exit()
            send(f"T02thread:{current()};")
        elif item[0] == b"-":
            os.write(1, last)
        elif not running:
            packets += 1
            if habit == "noisy" and packets % 11 == 0:
                os.write(1, b"-")
                continue
            if acknowledges:
                os.write(1, b"+")
            acknowledges &= item[1] != b"QStartNoAckMode"
            running = item[1] == b"c"
            heard.add(item[1].decode())
            if not running:
                send((answer_as_pyocd if habit == "pyocd" else answer)(item[1].decode()),
                     is_garbled=habit == "garbles" and stops == 50 and item[1] == b"g")
            elif acknowledges:  # else stint need not wait, and may have hung up
                send("O" + b"console\n".hex())
Path(f"{habit}.left").write_text(
    ("running" if running or {"QNonStop:1", "vCont;c"} < heard else "halted")
    + (", detached" if "D" in heard else ""))
