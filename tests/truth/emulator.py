"""Every switch of a one-CPU guest, from QEMU's own log of the kernel functions that it enters.

No program in the guest takes part, so this truth holds for any workload and for a kernel with no
tracing, and it times stint's own processes too. It needs the System.map beside the kernel.

The log has the registers at each entry. On PowerPC they include the time base. On ARM the time is
the last value that the kernel read from the board's 24 MHz counter, as it does before each switch.
"""

import dataclasses
import re
import struct

FUNCTIONS = ("__switch_to", "alloc_pid", "wake_up_new_task", "setup_new_exec", "sys_getsid")
ISYNC = bytes.fromhex("4c00012c")
# QEMU says so if an interrupt came before the first instruction, and then logs the entry again.
BROKEN_OFF = rb"Stopped execution of TB chain before \w+ \[0*(?P<undone>\w{8})\]|"
ENTRIES = {
    "ppc32": re.compile(BROKEN_OFF +
                        rb"NIP (?P<pc>\w{8}) [^\n]*\n[^\n]*\nTB \d+ (?P<ticks>\d+)[^\n]*\n"
                        rb"GPR00 \w+ \w+ \w+ \w{8}(?P<argument>\w{8})"),
    "armv5": re.compile(BROKEN_OFF + rb"addr 0x1000005c value 0x(?P<counter>\w+)|"
                        rb"R00=(?P<argument>\w{8})[^\n]*\n[^\n]*\n[^\n]*\n[^\n]*R15=(?P<pc>\w{8})"),
}


@dataclasses.dataclass(eq=False)
class Task:
    tid: int  # 0 for the idle task
    parent: "Task" = None
    exec_times: list = dataclasses.field(default_factory=list)
    stints: list = dataclasses.field(default_factory=list)  # (begin, end)


def symbols(board):
    lines = (board.image().parent / "System.map").read_text().splitlines()
    return {name: int(address, 16) for address, _, name in map(str.split, lines)}


def add_detours(image, address_of):
    """QEMU can log PowerPC's time base only after an instruction that leaves translated code. So
    each function first takes a detour through an `isync`, in the space of a system call that no
    guest makes. Returns the address after each of those, with the function's name."""
    header_at, = struct.unpack_from(">I", image, 28)
    _, offset, start = struct.unpack_from(">III", image, header_at)

    def branch(origin, target):
        return struct.pack(">I", 0x48000000 | (target - origin) & 0x3fffffc)

    logged = {}
    for index, name in enumerate(FUNCTIONS):
        entry, detour = address_of[name], address_of["sys_pivot_root"] + 12 * index
        entry_at, detour_at = entry - start + offset, detour - start + offset
        image[detour_at:detour_at + 12] = (ISYNC + image[entry_at:entry_at + 4] +
                                           branch(detour + 8, entry + 4))
        image[entry_at:entry_at + 4] = branch(entry, detour)
        logged[detour + 4] = name
    return logged


def run(board, commands, files, folder):
    """Returns the Run, and the tasks by tid, with times on CLOCK_MONOTONIC.

    The first and the last command must be `shapes clock`.
    """
    log, address_of, items = folder / "emulator.log", symbols(board), "cpu,exec"
    if board.arch == "ppc32":
        image = bytearray(board.image().read_bytes())
        logged = add_detours(image, address_of)
        (folder / "vmlinux").write_bytes(image)
        board = dataclasses.replace(board, kernel=str(folder / "vmlinux"))
    else:
        logged = {address_of[name]: name for name in FUNCTIONS}
        items += ",trace:memory_region_ops_read"
    done = board.run(commands, files, qemu_args=[
        "-D", log, "-d", items, "-dfilter", ",".join(f"{address:#x}+1" for address in logged)])
    tasks = read_tasks(read_entries(board, log, logged), (done[0], done[-1]))
    log.unlink()
    (folder / "vmlinux").unlink(missing_ok=True)
    return done, tasks


def read_entries(board, log, names):
    """The time in ticks, the function and its first argument, for each entry."""
    ticks, entries = 0, []
    for entry in ENTRIES[board.arch].finditer(log.read_bytes()):
        if entry["undone"]:
            assert entries.pop()[1] == names[int(entry["undone"], 16)]
        elif not entry["pc"]:
            ticks += (int(entry["counter"], 16) - ticks) % 2**32
        else:
            ticks = int(entry["ticks"]) if board.arch == "ppc32" else ticks
            entries.append((ticks, names[int(entry["pc"], 16)], int(entry["argument"], 16)))
    return entries


def read_tasks(entries, clocks):
    tasks, at_address, forking, marks = [Task(0)], {}, {}, {}
    pending, since = [], 0
    for entry in entries:
        pending.append(entry)
        if entry[1] != "__switch_to":
            continue
        # Only a switch tells who has been running: its first argument is the task that leaves.
        running = at_address.get(entry[2], tasks[0])
        for ticks, function, argument in pending:
            if function == "alloc_pid":  # ids are given out in order
                forking[running] = Task(len(tasks), running)
                tasks.append(forking[running])
            elif function == "wake_up_new_task":
                at_address[argument] = forking.pop(running)
            elif function == "setup_new_exec":
                running.exec_times.append(ticks)
            elif function == "sys_getsid":
                marks[running.tid] = ticks
        running.stints.append((since, entry[0]))
        pending, since = [], entry[0]

    (first, first_ns), (last, last_ns) = ((marks[clock.pid], int(clock.stdout)) for clock in clocks)

    def time_ns(ticks):
        return first_ns + (ticks - first) * (last_ns - first_ns) // (last - first)

    for task in tasks:
        task.exec_times = [time_ns(ticks) for ticks in task.exec_times]
        task.stints = [(time_ns(begin), time_ns(end)) for begin, end in task.stints]
    return tasks
