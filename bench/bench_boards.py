"""The agents' sizes, and the ftrace source beside trace-cmd in a guest that counts instructions."""

import shutil
import sys
from typing import Iterator

from harness import ROOT, Figure

sys.path += [str(ROOT / "tests"), str(ROOT / "tests/boards")]
import guest  # noqa: E402
from cross import CPUS, agent  # noqa: E402

ROUNDS = (2_000, 22_000)
RECORDERS = {
    "none": "{}",
    "stint": "stint-agent --source ftrace -e switches,wakeups -o stint.out -- {}",
    "trace-cmd": "trace-cmd record -e sched_switch -e sched_waking -o trace-cmd.out {}",
}


def run() -> Iterator[Figure]:
    board = guest.BOARDS["pc-ftrace"]
    files = {"stint-agent": board.agent(), "pingpong": board.build("tests/programs/pingpong.c"),
             **guest.host_program(shutil.which("trace-cmd"))}
    ns: dict[str, float] = {}
    short_ms: dict[str, float] = {}
    size: dict[str, float] = {}
    for name, form in RECORDERS.items():
        done = board.run(["mount tracefs /sys/kernel/tracing",
                          *(form.format(f"pingpong {rounds} 0") for rounds in ROUNDS)], files)
        # From start to exit, so that work put off until the end counts too.
        ns[name] = 1000 * (done[2].elapsed_us - done[1].elapsed_us) / (2 * (ROUNDS[1] - ROUNDS[0]))
        short_ms[name] = done[1].elapsed_us / 1000
        size[name] = len(done.files.get(f"{name}.out", b"")) / (2 * ROUNDS[1])
    yield Figure("ftrace at 250 MIPS: time added to a switch and its wakeup", "ns",
                 ns["stint"] - ns["none"], "trace-cmd", ns["trace-cmd"] - ns["none"], 1)
    yield Figure("ftrace at 250 MIPS: time added to a run of 4,000 switches", "ms",
                 short_ms["stint"] - short_ms["none"], "trace-cmd",
                 short_ms["trace-cmd"] - short_ms["none"], 1)
    yield Figure("ftrace: bytes written on the board for a switch and its wakeup", "B",
                 size["stint"], "trace-cmd", size["trace-cmd"])
    for arch in CPUS:
        yield Figure(f"The {arch} agent", "kB", agent(arch).stat().st_size / 1000, target=350)
