"""What tests/programs/heap plants, for the tests on this machine and in guests."""

from support import stint

PLANTED = "tests/programs/heap/planted.c"
CALLS = "tests/programs/heap/calls.c"
CALL_COUNTS = {"main": 1, "fibonacci": 465, "sort": 1, "compare": 1, "jump_often": 1,
               "abandoned": 10, "jump_out": 10, "after_jump": 5, "leaf": 505, "inlined": 505,
               "worker": 1, "nap": 1, "spin": 1}
CALL_PATHS = {"main", "main;sort", "main;sort;compare", "main;jump_often",
              "main;jump_often;abandoned", "main;jump_often;abandoned;jump_out",
              "main;jump_often;after_jump", "main;jump_often;after_jump;leaf",
              "main;jump_often;after_jump;leaf;inlined", "main;nap", "main;spin", "worker",
              "worker;leaf", "worker;leaf;inlined",
              *("main" + ";fibonacci" * depth for depth in range(1, 13))}


def sum_of(heap, function, key):
    return sum(site[key] for site in heap["sites"] if site["function"] == function)


def check_planted(heap, strdup_site="use_every_form"):
    assert heap["findings"] == [] and heap["notices"] == []
    assert sum_of(heap, "leak_small", "unfreed_bytes") == 1000
    assert sum_of(heap, "leak_small", "unfreed_blocks") == 10
    assert sum_of(heap, "hold_peak", "peak_bytes") == 1_000_000
    assert sum_of(heap, "hold_peak", "unfreed_bytes") == 0
    assert sum_of(heap, "churn", "allocations") == 1000
    sites = {"use_every_form", strdup_site}
    assert sum(sum_of(heap, site, "allocations") for site in sites) == 5
    assert sum(sum_of(heap, site, "unfreed_bytes") for site in sites) == 33 + len("leaked") + 1
    assert 1_001_000 <= heap["peak_bytes"] < 1_005_000


def functions_in(stack):
    return [frame.split()[0] for frame in stack]


def check_double_free(heap):
    [finding] = heap["findings"]
    assert (finding["kind"], finding["size"]) == ("double-free", 48)
    assert functions_in(finding["stack"])[:2] == ["free_twice", "main"]
    assert functions_in(finding["first_freed_at"])[:2] == ["free_first", "free_twice"]
    assert functions_in(finding["allocated_at"])[0] == "free_twice"


def call_counts(report):
    return {row["name"]: row["calls"] for row in report["calls"]}


def call_paths(trace, *options):
    """Each path of calls, outermost first, from the callgrind-like profile."""
    text = stint("export", trace, "--format", "folded", "--profile", "calls", "-o", "-",
                 *options).stdout
    return {line.rsplit(" ", 1)[0].split(";", 1)[1] for line in text.splitlines()}
