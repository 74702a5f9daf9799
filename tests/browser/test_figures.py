"""For seeded random ranges and threads, every figure in every panel is the command's."""

import random
from collections import Counter
from pathlib import Path

import pytest

import figures
from support import stint_json
from user import choices, click, go, press, show, type_into

TRACES = Path(__file__).parent / "traces"
CHECKS = {"switches": [figures.check_threads], "waits": [figures.check_locks],
          "stacks": [figures.check_functions, figures.check_wall_clock],
          "calls": [figures.check_calls], "syscalls": [figures.check_syscalls],
          "heap": [figures.check_heap], "cache": [figures.check_cache]}


def check_all(page, trace, events, options):
    """Returns how many rows each check compared."""
    return Counter({check: check(page, trace, *options)
                    for name in events.split(",") for check in CHECKS.get(name, [])})


def select_at_random(page, dice, report):
    """Selects a range and some threads as a user would, and returns the options that say the
    same."""
    begin, end = sorted(dice.sample(range(report["duration_ns"]), 2))
    busy = [row["tid"] for row in report["threads"] if row["tid"] > 0 and row["samples"]]
    tids = dice.sample(busy, min(dice.choice([0, 1, 1, 2]), len(busy)))
    go(page)
    for tid in tids:
        type_into(page, "/", str(tid))
        click(page, ".lane.thread .label", modifiers=["Control"])
        press(page, "/", "Escape")
    type_into(page, "g", f"{begin}ns-{end}ns", "Enter")
    assert choices(page)["range"] == f"{begin}-{end}"
    return [*page.locator("#time").inputValue().split(),
            *(word for tid in tids for word in ("--thread", tid))]


@pytest.mark.parametrize("seed, rounds", [(1, 1), pytest.param(2, 12, marks=pytest.mark.wide)])
@pytest.mark.parametrize("name", ["exact", "polled", "firmware", "workshop", "checked"])
def test_every_figure_is_the_commands(page, name, seed, rounds):
    trace = TRACES / f"{name}.stint"
    report = stint_json("report", trace)
    dice = random.Random(f"{name} {seed}")
    show(page, trace, fragment="#tab=about")
    compared = check_all(page, trace, report["events"], [])
    assert all(compared.values()), compared
    for _ in range(rounds):
        check_all(page, trace, report["events"], select_at_random(page, dice, report))


@pytest.mark.parametrize("options", [
    ["--called-by", "write_ledger"], ["--from", "200ms", "--to", "400ms", "--thread", "worker"]])
@pytest.mark.sanitized
def test_a_page_that_was_made_with_filters_has_their_figures(page, options):
    trace = TRACES / "workshop.stint"
    show(page, trace, *options, fragment="#tab=about")
    events = "switches,stacks,waits,calls" + ",heap,syscalls" * ("--from" in options)
    compared = check_all(page, trace, events, options)
    assert compared[figures.check_wall_clock] and compared[figures.check_locks]
