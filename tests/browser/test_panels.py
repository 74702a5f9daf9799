"""What each panel shows, and that its rows, bars and findings lead to their moments."""

from pathlib import Path

import pytest

import stories
from figures import check_heap
from stories import MS
from support import make_trace, named, stint_json
from user import (choices, click, click_row, go, in_sight, press, rows_of, show, table, texts,
                  tooltip, type_into)

WORKSHOP = Path(__file__).parent / "traces/workshop.stint"


def origin_ns():
    return stint_json("report", WORKSHOP)["begin_ns"]


def panel_text(page):
    return " ".join(page.locator("#panel").innerText().split())


@pytest.mark.everywhere
def test_system_calls_have_a_row_and_a_way_to_the_slowest(page):
    calls = stint_json("syscalls", WORKSHOP, "--list")["calls"]
    show(page, WORKSHOP, fragment="#tab=syscalls")
    click(page, ".summary .link")
    slowest = max(calls, key=lambda call: call["duration_ns"] or 0)
    begin = slowest["time_ns"] - origin_ns()
    assert in_sight(page) == ("system calls", begin, begin + slowest["duration_ns"])
    click_row(page, "syscalls", "openat")
    failures = sum((call["name"], call["result"]) == ("openat", -2) for call in calls)
    click(page, ".details .link", f"ENOENT ×{failures}")
    _, begin, end = in_sight(page)
    assert {"name": "openat", "result": -2}.items() <= next(
        call for call in calls if call["time_ns"] - origin_ns() == begin).items()
    page.mouse.move(0, 0)
    lane = page.locator("#cursor").boundingBox()
    page.mouse.move(900, lane["y"] + 8)
    assert "Result-2 ENOENT" in texts(page, "#tooltip")[0]


def test_exact_calls_lead_to_the_worst_and_split_its_time(page):
    worst = named(stint_json("report", WORKSHOP)["calls"], "work")
    show(page, WORKSHOP, fragment="#tab=functions&calls=true")
    click(page, '.row:has(:first-child[title="work"])')
    begin = worst["worst_begin_ns"] - origin_ns()
    assert in_sight(page)[1:] == (begin, begin + worst["worst_ns"])
    assert choices(page)["lane"].startswith("call.")
    assert "{:.0f} ms running, {:.0f} ms ready and {:.0f} ms waiting".format(
        *(worst[f"worst_{state}_ns"] / MS for state in ("running", "ready", "waiting"))
    ) in panel_text(page)
    assert "frame_dummy: its symbol has no size" in texts(page, "details")[0]


def test_locks_have_holders_and_sites_and_contention_comes_first(page):
    locks = stint_json("locks", WORKSHOP)["locks"]
    ledger = locks[0]
    show(page, WORKSHOP, fragment="#tab=locks")
    rows = rows_of(page, "locks")
    assert rows[0]["Lock"] == "ledger in workshop" and " x4 " in str([row["Lock"] for row in rows])
    assert rows_of(page, "waited on")[0]["Waited"] > rows[0]["Waited"]  # the join
    click(page, "#panel .row")
    begin = ledger["worst_wait_begin_ns"] - origin_ns()
    assert in_sight(page) == (f"worker {ledger['worst_waiter']['tid']}", begin,
                              begin + ledger["worst_wait_ns"])
    site = rows_of(page, "wait sites")[0]
    assert (site["Behind"], site["Which took it in"]) == (
        f"worker {ledger['wait_sites'][0]['other']['tid']}", ledger["wait_sites"][0]["other_site"])
    click(page, '.leads span:has-text("Longest hold") .link')
    begin = ledger["worst_hold_begin_ns"] - origin_ns()
    assert in_sight(page)[1:] == (begin, begin + ledger["worst_hold_ns"])
    assert rows_of(page, "locks") == rows


def test_a_click_on_a_row_empties_no_panel(page, inversion):
    press(page, "Escape")
    before = [table(page, tab) for tab in ("Functions", "Threads", "Locks")]
    click_row(page, "locks", "config_lock")
    assert in_sight(page) == ("encoder", 500.1 * MS, 550.1 * MS)
    press(page, "3")
    click_row(page, "functions", "crunch")
    assert in_sight(page) == ("indexer", 495.5 * MS, 547.5 * MS)
    assert [table(page, tab) for tab in ("Functions", "Threads", "Locks")] == before
    click(page, "#scope .link", "Sum the selected 52.0 ms")
    assert [row["Function"] for row in table(page, "Functions")] == ["crunch", "main"]


@pytest.mark.sanitized
def test_the_heap_sums_processes_and_names_the_code(page):
    show(page, stories.heaps("t.stint"), fragment="#tab=heap")
    check_heap(page, "t.stint")
    assert "peak 25.1 MB (25,090,000 bytes) at 0.090000 s; 99.0 kB in 99 blocks not freed" in (
        panel_text(page))
    assert rows_of(page, "heap peak")[0]["Site < callers"] == "load (load.c:3) < main"
    assert tooltip(page, "heap", 5.5 * MS) == "5.00 kB heap"
    click(page, ".summary .link")
    assert in_sight(page)[:2] == ("heap", 90 * MS)
    click_row(page, "heap unfreed", "remember")
    assert in_sight(page)[:2] == ("heap", 99 * MS)
    assert "99.0 kB, by leaker remember notes.c:7 main" in panel_text(page)
    for figure, ms in ("lost", 89), ("possiblyLost", 29):
        click_row(page, f"heap {figure}", "remember")
        assert in_sight(page)[:2] == ("heap", ms * MS)
    click_row(page, "heap shortLived", "open_note")
    assert in_sight(page) == ("heap", 50.1 * MS, 50.2 * MS)
    assert ("in clean_up notes.c:40 main program already freed in close_note notes.c:30 main "
            "program allocated in open_note notes.c:20 main") in panel_text(page)
    click_row(page, "heap findings", "Double free")
    assert in_sight(page)[:2] == ("leaker", 50.5 * MS)
    click(page, "#cursor .label")
    assert check_heap(page, "t.stint", "--thread", "leaker") == 100
    type_into(page, "g", "--from 25ms", "Enter")
    check_heap(page, "t.stint", "--thread", "leaker", "--from", "25ms")
    type_into(page, "g", "0-96ms", "Enter")
    assert rows_of(page, "heap growth")[0]["A second"] == pytest.approx(1e6, rel=0.02)
    check_heap(page, "t.stint", "--thread", "leaker", "--to", "96ms")


def test_a_finding_of_locks_leads_to_its_moment(page):
    story = stories.Story("switches,waits,locks")
    story.thread(11, "worker")
    story.switch(1, 11)
    story.add(7, "LOCK_NOTE lock=64 note=1 stack=main;finish@job.c:9")
    show(page, story.write("t.stint", 10), fragment="#tab=locks")
    assert "worker [11] unlocked mutex" in panel_text(page) and "job.c:9" in panel_text(page)
    click_row(page, "locks findings", "Unlock by a thread")
    assert in_sight(page)[:2] == ("worker", 7 * MS)


def test_a_function_has_its_lines_and_the_flame_graph_the_hot_one(page):
    story = stories.Story("switches,stacks")
    story.thread(11, "worker")
    story.switch(1, 11)
    story.work(1, 2, "main;sum@sum.c:3")
    story.work(2, 11, "main;sum@sum.c:8")
    show(page, story.write("t.stint", 12), fragment="#tab=flame")
    flame = page.locator(".flame").boundingBox()
    page.mouse.click(flame["x"] + 50, flame["y"] + 3 * 18 + 9)
    assert "Insum.c:8 (90.0%)sum.c:3 (10.0%)" in texts(page, "#tooltip")[0]
    press(page, "3")
    assert in_sight(page) == ("worker", 1.5 * MS, 10.5 * MS)
    click_row(page, "functions", "sum")
    assert [(row["Line"], row["Samples"]) for row in rows_of(page, "lines")] == [
        ("sum.c:8", 9), ("sum.c:3", 1)]
    click_row(page, "lines", "sum.c:8")
    assert in_sight(page) == ("worker", 2.5 * MS, 10.5 * MS)
    click(page, ".details .link", "flame graph")
    assert texts(page, ".matched") == ["100.0% matches"]


def test_a_row_unfolds_its_lane_and_scrolls_to_it(page):
    show(page, stories.crowd_of_names("t.stint"), fragment="#tab=threads&flipped=recorded")
    assert not texts(page, ".lane.thread")
    click_row(page, "threads", "cat")
    assert in_sight(page) == ("cat", 3 * MS, 4 * MS)
    assert [row["Thread"] for row in rows_of(page, "threads")] == ["cat"]
    go(page, tab="functions", scroll=1200)
    click_row(page, "functions", "allocate_stack")
    assert in_sight(page)[0] == "worker-70"


def test_tables_sort_both_ways(page, inversion):
    press(page, "Escape", "4")
    for title, order in [
            ("Running", "logger indexer encoder"), ("Thread", "encoder indexer logger"),
            ("Thread", "logger indexer encoder"), ("Running", "encoder indexer logger")]:
        click(page, f'th button:text-is("{title}")')
        assert [row["Thread"] for row in rows_of(page, "threads")] == order.split()


def test_an_empty_panel_offers_only_what_helps(page, inversion):
    go(page, tab="locks", range=f"{10 * MS}-{15 * MS}")
    click(page, "#panel .link", "Sum the whole trace")
    assert rows_of(page, "locks")
    click(page, ".lane.thread .label", "indexer")
    type_into(page, "g", "500ms-600ms", "Enter")
    assert texts(page, "#panel .link") == ["Sum all threads"]
    show(page, make_trace("t.stint", ["fact events=switches", "1 0 0 SWITCH next_tid=7",
                                      "900 0 7 SWITCH next_tid=0 prev_state=3", "1000 0 0 END"]),
         fragment="#tab=latency&range=1-500")
    assert panel_text(page) == "No waits for a CPU in this page."


@pytest.mark.parametrize("facts, tab, words", [
    ({"source": "probe"}, "heap", "only on Linux"),
    ({"source": "probe"}, "locks", "STINT_PROBE_LOCKS"),
    ({"source": "gdb"}, "syscalls", "only on Linux"),
    ({"events": "switches,waits"}, "locks", "there were none")])
def test_no_option_is_advised_that_cannot_help(page, facts, tab, words):
    story = stories.Story(**{"events": "switches", **facts})
    show(page, story.write("t.stint", 10), fragment=f"#tab={tab}")
    assert words in panel_text(page) and "stint record" not in panel_text(page)


@pytest.mark.sanitized
def test_the_checkers_findings_lead_to_their_moments(page):
    trace = WORKSHOP.with_name("checked.stint")
    origin = stint_json("report", trace)["begin_ns"]
    show(page, trace, fragment="#tab=races")
    (race,) = stint_json("races", trace)["findings"]
    click_row(page, "races findings", "words_seen")
    assert in_sight(page)[:2] == (f"tally {race['accesses'][0]['thread']['tid']}",
                                  race["time_ns"] - origin)
    assert texts(page, ".details .frame").count("count_wordtally.c:27") == 2
    press(page, "7")
    overrun = stint_json("heap", trace)["findings"][0]
    click_row(page, "heap findings", "Overrun")
    assert in_sight(page)[1] == overrun["time_ns"] - origin and "copy_word" in panel_text(page)
    assert "At exit: 11 B in 2 blocks lost" in panel_text(page)
    click_row(page, "heap lost", "copy_word")
    assert in_sight(page)[0] == "heap"
    click(page, ".tab", "Cache")
    click_row(page, "cache", "sum_pairs")
    _, begin, end = in_sight(page)
    assert begin < race["time_ns"] - origin < end
