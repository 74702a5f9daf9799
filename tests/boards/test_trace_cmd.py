"""What trace-cmd records in a guest, imported from its file and from each layout of its text."""

import shutil
import subprocess

import guest
from support import stint, stint_csv

LAYOUTS = ["", "-l", "-t", "-R", "-N", "-w", "--ts-diff", "-l --ts-diff", "-t --align-ts"]


def story():
    return [(row["prev_tid"], row["prev_state"], row["next_tid"]) for row in stint_csv("switches")]


def test_the_file_and_every_layout_give_all_the_switches():
    board = guest.BOARDS["pc-ftrace"]
    files = {**guest.host_program(shutil.which("trace-cmd")),
             "pingpong": board.build("tests/programs/pingpong.c")}
    run = board.run(["mount tracefs /sys/kernel/tracing",
                     "trace-cmd start -e sched_switch -e sched_wakeup", "pingpong 200 0",
                     "trace-cmd stop", "write /sys/kernel/tracing/options/latency-format 1",
                     "cat /sys/kernel/tracing/trace", "trace-cmd extract"], files)
    assert "skipped" not in stint("import", run.save("trace.dat", ".")).stderr
    whole = story()
    assert len(whole) == run[5].stdout.count("sched_switch:") > 400
    for text in (run[5].stdout, *(subprocess.check_output(["trace-cmd", "report", *layout.split()],
                                                          text=True) for layout in LAYOUTS)):
        stint("import", "-", input=text)
        assert story() == whole, text[:1000]
