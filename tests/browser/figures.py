"""Each check opens a panel, and compares all its figures with a command's, given `options`."""

from collections import Counter

import pytest

from support import stint_json
from user import click, click_row, rows_of, table, texts

USAGE = {"Running": "run_ns", "Switches": "switches", "Ready": "ready_ns",
         "Median": "ready_median_ns", "P99": "ready_p99_ns", "Worst wait": "ready_worst_ns",
         "Sleeping": "sleeping_ns", "Blocked": "blocked_ns"}
SPREAD = {"Median": "median_ns", "P99": "p99_ns", "Worst": "worst_ns"}
WAITS = {"Waits": "waits", "Waited": "wait_ns", "Worst wait": "worst_wait_ns"}
HOLDS = {"Held": "hold_ns", "Longest hold": "worst_hold_ns"}
HEAP = {"allocations": ("Allocations", "allocations"), "peak": ("Held", "peak_bytes"),
        "allocated": ("Allocated", "allocated_bytes"), "shortLived": ("Short-lived", "short_lived"),
        "growth": ("A second", "growth_bytes_per_s"), "unfreed": ("Unfreed", "unfreed_bytes"),
        "unfreedBlocks": ("Blocks", "unfreed_blocks"), "lost": ("Lost", "lost_bytes"),
        "lostBlocks": ("Lost blocks", "lost_blocks"),
        "possiblyLost": ("Possibly lost", "possibly_lost_bytes")}


def same(rows, expected, columns):
    """`columns` has the command's key for each title. Returns how many rows there are."""
    assert Counter(tuple(row[title] or 0 for title in columns) for row in rows) == Counter(
        tuple(row[key] or 0 for key in columns.values()) for row in expected)
    return len(rows)


def toggled(page, title):
    """Whether the panel has the choice, which is then made."""
    offered = title in texts(page, ".toggle")
    if offered:
        click(page, f'.toggle:text-is("{title}")')
    return offered


def check_threads(page, trace, *options):
    report = stint_json("report", trace, *options)
    click(page, ".tab", "Threads")
    for title, columns in [
            ("Processes", {"PID": "pid", "Threads": "threads", **USAGE}),
            ("Programs", {"Program": "name", "Processes": "processes", **USAGE}),
            ("Interrupts", {"Interrupt": "name", "Count": "count", "Time": "time_ns",
                            "Worst": "worst_ns"})]:
        if toggled(page, title):
            expected = report["irqs" if title == "Interrupts" else title.lower()]
            same(rows_of(page, title.lower()), expected, columns)
    toggled(page, "Threads")
    rows = [row for row in rows_of(page, "threads")
            if row["Running"] or row["Switches"] or row["Ready"]]
    expected = [row for row in report["threads"]
                if row["tid"] > 0 and (row["run_ns"] or row["switches"] or row["ready_ns"])]
    return same(rows, expected, {"TID": "tid", **USAGE})


def check_functions(page, trace, *options):
    click(page, ".tab", "Functions")
    toggled(page, "On CPU")
    report = stint_json("report", trace, "--by", "line", *options)
    costs = {"Self": "self_ns", "Total": "total_ns", "Samples": "self"}
    rows = rows_of(page, "functions")
    same(rows, report["functions"], {"Function": "name", "Module": "module", **costs})
    for line in [line for line in report["lines"] if line["line"]][:1]:
        row = f'[data-name="functions"] > tbody > .row:has(:first-child[title="{line["name"]}"])'
        if page.locator(row).first().getAttribute("aria-expanded") == "false":
            click(page, row)
        same([row for row in rows_of(page, "lines") if row["Line"] != "not known"],
             [row for row in report["lines"] if row["name"] == line["name"] and row["line"]],
             {"Line": "place", **costs})
    return len(rows)


def check_wall_clock(page, trace, *options):
    click(page, ".tab", "Functions")
    assert toggled(page, "Wall clock")
    return same(rows_of(page, "functions"),
                stint_json("report", trace, "--wall", *options)["functions"],
                {"Function": "name", "Module": "module", "Self": "self_ns", "Total": "total_ns"})


def check_calls(page, trace, *options):
    click(page, ".tab", "Functions")
    assert toggled(page, "Exact calls")
    calls = stint_json("report", trace, *options)["calls"]
    same(rows_of(page, "functions"), calls,
         {"Function": "name", "Calls": "calls", "Self": "self_ns", "Total": "total_ns", **SPREAD})
    click(page, ".tab", "Latency")
    if toggled(page, "Calls"):
        same(rows_of(page, "latency of return"),
             [row for row in calls if row["worst_ns"] is not None], {"Function": "name", **SPREAD})
    return len(calls)


def summed(rows, key, figure):
    """The command tells apart sites that differ only within the C library."""
    sums = Counter()
    for row in rows:
        sums[key(row)] += row[figure] or 0
    return +sums


def check_sites(page, lock):
    if not page.locator('[data-name="locks"] > tbody > [aria-expanded=true]:first-child').count():
        click_row(page, "locks", lock["name"])
    for title, key in ("Waits", "waits"), ("Waited", "wait_ns"):
        assert summed(rows_of(page, "wait sites"),
                      lambda row: (row["Waited in"] or "").split(" < ")[0], title) == summed(
                          lock["wait_sites"], lambda row: row["site"] or "", key)
    for title, key in {"Taken": "acquisitions", "Held": "hold_ns"}.items():
        rows = [{title: None, **row} for row in rows_of(page, "take sites")]
        assert summed(rows, lambda row: row["Taken in"], title) == summed(
            lock["take_sites"], lambda row: row["site"], key)


def check_locks(page, trace, *options):
    locks = stint_json("locks", trace, *options)["locks"]
    held = [row for row in locks if not row["for_work"]]
    rows = table(page, "Locks")
    same(rows, held, {"Type": "type", "Taken": "acquisitions", **WAITS,
                      **(HOLDS if rows and "Held" in rows[0] else {})})
    same(rows_of(page, "waited on"), [row for row in locks if row["for_work"] and row["waits"]],
         {"Type": "type", "Timeouts": "timeouts", **WAITS})
    if held and held[0]["waits"]:
        assert rows[0]["Lock"].startswith(held[0]["name"])
        check_sites(page, held[0])
    return len(rows)


def check_syscalls(page, trace, *options):
    expected = stint_json("syscalls", trace, *options)["syscalls"]
    same(table(page, "System calls", "syscalls"), expected,
         {"Call": "name", "Calls": "calls", "Errors": "errors", "Time": "time_ns", **SPREAD})
    click(page, ".tab", "Latency")
    assert toggled(page, "System calls")
    return same(rows_of(page, "latency of syscall"),
                [row for row in expected if row["worst_ns"] is not None],
                {"System call": "name", "Time": "time_ns", **SPREAD})


def check_heap(page, trace, *options):
    click(page, ".tab", "Heap")
    for title, more in ("Lines", ["--lines"]), ("Whole stacks", []):
        heap = stint_json("heap", trace, *options, *more)
        assert toggled(page, title)
        for figure in "peak", "growth", "unfreed", "shortLived", "lost", "possiblyLost":
            rows = rows_of(page, f"heap {figure}")
            for row in rows:
                row["Site"] = row["Site < callers"].split(" < ")[0]
            same(rows, [site for site in heap["sites"] if site[HEAP[figure][1]]],
                 {"Site": "site", **{title: key for title, key in HEAP.values()
                                     if rows and title in rows[0]}})
    totals = dict(page.evaluate("""[...document.querySelectorAll("[data-figure]")].map(
        ({dataset}) => [dataset.figure, +dataset.value])"""))
    for figure in "allocations", "allocated", "peak", "unfreed", "unfreedBlocks":
        assert totals.get(figure, 0) == heap[HEAP[figure][1]], figure
    for figure, key in {"lost": "lost", "indirectlyLost": "indirectly_lost",
                        "possiblyLost": "possibly_lost", "reachable": "reachable"}.items():
        assert totals.get(figure, 0) == sum(site[f"{key}_bytes"] for site in heap["sites"]), figure
    if heap["peak_bytes"]:
        at_s = (heap["peak_time_ns"] - stint_json("report", trace)["begin_ns"]) / 1e9
        assert float(texts(page, ".summary .link")[0].split()[1]) == pytest.approx(at_s, abs=6e-7)
    return heap["allocations"]


def check_cache(page, trace, *options):
    cache = stint_json("cache", trace, *options)
    click(page, ".tab", "Cache")
    of_code = {"Accesses": "accesses", "Fetch misses": "instruction_misses"}
    for title, key, more in ("Data", "data", {}), ("Line", "lines", of_code), (
            "Function", "functions", of_code):
        assert toggled(page, title)
        same(rows_of(page, "cache"), cache[key],
             {title: "name", "Misses": "misses", "Last level": "last_misses", **more})
    return len(cache["functions"])
