"""`stint report` on made-up samples and waits, where every figure is known."""

import pytest
from support import make_trace, named, refusal, stint, stint_csv, stint_json

MS = 1_000_000
HEAD = ["fact events=switches,stacks", "fact cpus=1", "1000 0 0 BEGIN",
        "1000 0 7 THREAD pid=7 :main", "1000 0 8 THREAD pid=7 :other"]


def samples(*counted):
    """Lines for (count, tid, stack), a millisecond each."""
    stacks = [(tid, stack) for count, tid, stack in counted for _ in range(count)]
    return [f"{(at + 1) * MS} 0 {tid} SAMPLE stack={stack} weight={MS}"
            for at, (tid, stack) in enumerate(stacks)] + [f"{(len(stacks) + 1) * MS} 0 0 END"]


@pytest.fixture(autouse=True)
def trace(in_scratch_folder):
    make_trace("trace.stint", HEAD + samples(
        (5, 7, "main;parse;copy@copy.c:3"), (1, 7, "main;parse;copy@copy.c:4"),
        (1, 7, "main;" + "walk;" * 9 + "walk"), (3, 8, "serve;copy@copy.c:3")))


def counts(rows):
    return {row["name"]: (row["self"], row["total"]) for row in rows}


def test_self_and_total_count_recursion_once():
    report = stint_json("report")
    assert counts(report["functions"]) == {
        "copy": (9, 9), "walk": (1, 1), "main": (0, 7), "parse": (0, 6), "serve": (0, 3)}
    assert report["functions"][0]["name"] == "copy"
    assert named(report["functions"], "walk")["total_percent"] == 10
    assert (report["samples"], report["sampled_ns"]) == (10, 10 * MS)


def test_each_thread_has_its_own_functions():
    other = named(stint_json("report")["threads"], "other")
    assert other["samples"] == 3
    assert counts(other["functions"]) == {"copy": (3, 3), "serve": (0, 3)}
    assert "In other (8):" in stint("report").stdout


def test_filters():
    assert counts(stint_json("report", "--called-by", "parse")["functions"]) == {
        "copy": (6, 6), "parse": (0, 6), "main": (0, 6)}
    assert stint_json("report", "--thread", "other")["samples"] == 3
    assert stint_json("report", "--from", "1.5ms", "--to", "4.5ms")["samples"] == 3


def test_lines():
    rows = stint_csv("report", "--by", "line")
    assert [(row["file"], row["line"], row["self"]) for row in rows[:2]] == [
        ("copy.c", "3", "8"), ("copy.c", "4", "1")]
    assert "copy.c:3" in stint("report", "--by", "line").stdout


def test_trees():
    def shape(nodes, depth):
        return [(node["name"], node["total"], *shape(node["children"], depth - 1))
                for node in nodes if depth]

    assert shape(stint_json("report", "--tree", "callees")["tree"], 2) == [
        ("main", 7, ("parse", 6), ("walk", 1)), ("serve", 3, ("copy", 3))]
    assert shape(stint_json("report", "--tree", "callers")["tree"], 2) == [
        ("copy", 9, ("parse", 6), ("serve", 3)), ("walk", 1, ("walk", 1))]
    assert " 60.0%  │ ├ parse\n" in stint("report", "--tree", "callers").stdout


def wall_ms(*options):
    return {row["name"]: round(row["self_ns"] / MS)
            for row in stint_json("report", "--wall", *options)["functions"]}


def sleeps(*lengths_and_stacks):
    """Thread 7 sleeps for each length in ms, with no time between."""
    lines, now = [*HEAD, "1000 0 0 SWITCH next_tid=7 prev_state=2"], 1000
    for length, seen in lengths_and_stacks:
        lines.append(f"{now} 0 7 SWITCH next_tid=0 prev_state=3")
        if seen:
            lines.append(f"{now + 1} 0 7 BLOCKED_AT {seen}")
        now += length * MS
        lines.append(f"{now} 0 0 SWITCH next_tid=7 prev_state=2")
    make_trace("trace.stint", [*lines, f"{now} 0 0 END"])
    return wall_ms()


def test_a_wait_counts_where_it_was_seen_and_nowhere_else():
    assert sleeps((30, "stack=read"), (10, None), (60, "stack=sleep")) == {
        "read": 30, "[not seen]": 10, "sleep": 60}


def test_a_short_wait_that_a_look_found_stands_for_those_between_the_looks():
    short = [(10, f"stack=poll period_ns={100 * MS}")] + [(10, None)] * 9
    assert sleeps(*short, (500, f"stack=sleep period_ns={100 * MS}")) == {"poll": 100, "sleep": 500}


def test_a_long_wait_that_a_look_cut_in_two_stands_for_no_others():
    look = f"period_ns={100 * MS}"
    assert sleeps((10, f"stack=sleep {look}"), (190, "stack=sleep"), (10, f"stack=poll {look}"),
                  (90, None)) == {"sleep": 200, "poll": 100}


@pytest.mark.parametrize("from_ms, to_ms, expected", [
    (31, 39, {"[not seen]": 8}), (35, 70, {"[not seen]": 5, "sleep": 30}), (10, 20, {"read": 10})])
def test_a_wait_seen_before_the_range_is_not_given_to_a_later_one(from_ms, to_ms, expected):
    sleeps((30, "stack=read"), (10, None), (60, "stack=sleep"))
    assert wall_ms("--from", f"{from_ms}ms", "--to", f"{to_ms}ms") == expected


def test_a_look_after_the_range_places_a_wait_within_it():
    make_trace("trace.stint", [
        *HEAD, "1000 0 7 SWITCH next_tid=0 prev_state=3",
        f"{90 * MS} 0 7 BLOCKED_AT stack=read period_ns={100 * MS}", f"{200 * MS} 0 0 END"])
    assert wall_ms("--from", "20ms", "--to", "50ms") == {"read": 30}


def test_short_waits_stand_for_no_more_than_the_range_has():
    sleeps((10, f"stack=poll period_ns={100 * MS}"), *[(10, None)] * 9)
    assert wall_ms("--to", "25ms") == {"poll": 25}


def test_waits_that_the_switches_do_not_tell_apart():
    make_trace("trace.stint", [
        *HEAD, "1000 0 7 SWITCH next_tid=0 prev_state=3",
        f"{10 * MS} 0 7 BLOCKED_AT stack=read period_ns={40 * MS}",
        f"{50 * MS} 0 7 BLOCKED_AT stack=sleep period_ns={40 * MS}", f"{100 * MS} 0 0 END"])
    assert wall_ms() == {"read": 30, "sleep": 70}


def test_names_stay_text():
    make_trace("trace.stint", HEAD + samples((1, 7, "=1+1"), (2, 7, "\x1b[31m")))
    assert [row["name"] for row in stint_csv("report", "--by", "function")][1] == "'=1+1"
    for options in ([], ["--tree", "callees"]):
        assert "\x1b" not in stint("report", *options).stdout


def test_refusals():
    assert "function, line, module" in refusal("report", "--by", "colour", status=2)
    assert "callees, callers" in refusal("report", "--tree", "oak", status=2)
    make_trace("trace.stint", ["fact events=stacks", *HEAD[1:], *samples((1, 7, "main"))])
    assert "-e +switches" in refusal("report", "--wall")
    make_trace("trace.stint", ["fact events=switches", *HEAD[1:]])
    assert "-e +stacks" in refusal("report", "--by", "line")
