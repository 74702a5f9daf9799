"""What tests/programs/calls must give, on this machine, under qemu-user and in guests."""

import collections
import re

UNAWARE = "tests/programs/calls/unaware.c"
PLUGIN = "tests/programs/calls/plugin.c"
CHORES = "tests/programs/calls/chores.c"
SHAPES = "tests/programs/calls/shapes.cc"
PLUGIN_FLAGS = ["-shared", "-fPIC"]
# backtrace() and cancellation need these tables on ARM, MIPS and RISC-V.
UNAWARE_FLAGS = ["-fasynchronous-unwind-tables", "-Wl,--no-as-needed", "-ldl"]
UNCOUNTED = {"main": 1, "split": 1, "in_child": 2, "plugin_run": 2, "plugin_step": 10}


def plain_name(name):
    """Without its scopes, result, template arguments and parameters."""
    return re.split(r"::| ", re.sub(r"[(<].*", "", name))[-1]


def counts_in(report):
    counts = collections.Counter()
    for row in report["calls"]:
        counts[plain_name(row["name"])] += row["calls"]
    return counts


def check_unaware(alone, traced, report, more=UNCOUNTED):
    """The same output but for the number of ticks, and each count as the program has it."""
    def steady(text):
        return re.sub(r"called (ticked|on_tick|in_tick) .*", "", text)

    assert steady(traced) == steady(alone), set(traced.split("\n")) ^ set(alone.split("\n"))
    own = {name: int(count) for name, count in re.findall(r"^called (\w+) (\d+)", traced, re.M)}
    counts = counts_in(report)
    wrong = {name: (counts[name], count) for name, count in {**own, **more}.items()
             if counts[name] != count}
    assert own and not wrong, (wrong, report["untraced_functions"][:20])
