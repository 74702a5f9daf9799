"""The page in a real browser: its timeline, its stalls, and what it says of the trace."""

import random
import re
import subprocess
from pathlib import Path

import pytest

import browser
import stories
from browser import settle
from figures import check_functions, check_threads, check_wall_clock
from stories import MS
from support import AWKWARD_NAMES, make_trace, named, needs_root, program, stint, stint_json, tool
from user import (bar_height, choices, click, drag, drag_on_axis, go, point, press, show, span,
                  table, texts, tooltip)


def check_stalls(page, trace):
    why = stint_json("why", trace)
    worst = why["stalls"][0]
    assert texts(page, "#stall-count")[0].replace(",", "").endswith(str(why["count"]))
    press(page, "Escape", "0")
    click(page, ".stall")
    origin = stint_json("report", trace)["begin_ns"]
    begin, end = span(page, "range")
    assert (begin + origin, end - begin) == (worst["begin_ns"], worst["duration_ns"])
    left, right = span(page, "window")
    assert left <= begin and end <= right and right - left < 1.5 * (end - begin)
    assert texts(page, ".stall .when")[0] in texts(page, ".why h2")[0]
    assert texts(page, ".why h2") == [why["groups"][0]["text"]]
    for step, link in zip(texts(page, ".step"), worst["chain"], strict=True):
        assert link["text"] in step


@pytest.mark.everywhere
def test_it_opens_on_the_worst_stall_with_its_chain_on_top(page, inversion):
    assert "priority inversion" in texts(page, ".why h2")[0]
    assert "PTHREAD_PRIO_INHERIT" in texts(page, ".advice")[0]
    assert texts(page, ".lane.group .name")[0] == "Chain of causes"
    assert texts(page, ".lane.thread .name") == ["encoder", "logger", "indexer"]
    assert texts(page, ".lane.thread .note") == ["FIFO 50", "FIFO 10", "FIFO 30"]
    assert bar_height(page, "logger", 530 * MS, "ink") > 0  # the frame around a link
    check_stalls(page, inversion)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_states_differ_in_shape_as_well_as_colour(page, scheme):
    show(page, stories.inversion("t.stint"),
         fragment=f"#window={480 * MS}-{580 * MS}&scheme={scheme}")
    heights = [bar_height(page, "indexer", 540 * MS, "running"),
               bar_height(page, "logger", 540 * MS, "ready"),
               bar_height(page, "logger", 561 * MS, "blocked"),
               bar_height(page, "logger", 485 * MS, "sleeping")]
    assert heights == [18, 12, 6, 2]


def test_tooltips_have_the_times_the_waker_and_the_stack(page, inversion):
    assert re.match(r"47.8 ms indexer running .*CPU 0 .*crunch index.c:12 main",
                    tooltip(page, "indexer", 520 * MS))
    press(page, "Escape", "0")
    assert re.match(r"495 ms indexer sleeping .*Woken by logger",
                    tooltip(page, "indexer", 300 * MS))


def test_selected_ranges_and_threads_sum_as_on_the_command_line(page, inversion):
    press(page, "Escape", "0")
    check_threads(page, inversion)
    check_functions(page, inversion)
    part = drag_on_axis(page, 0.3037, 0.5214)
    check_threads(page, inversion, *part)
    check_functions(page, inversion, *part)
    click(page, ".lane.thread .label", "encoder")
    check_threads(page, inversion, *part, "--thread", "encoder")
    click(page, ".lane.thread .label", "indexer", modifiers=["Control"])
    check_functions(page, inversion, *part, "--thread", "encoder", "--thread", "indexer")


def test_recursion_counts_once_and_wall_clock_adds_up(page, inversion):
    press(page, "Escape")
    click(page, ".lane.thread .label", "encoder")
    rows = {row["Function"]: row for row in table(page, "Functions")}
    assert (rows["encode"]["Self"], rows["encode"]["Total"]) == (47 * MS, 141 * MS)
    click(page, ".toggle", "Wall clock")
    rows = {row["Function"]: row for row in table(page, "Functions")}
    states = named(stint_json("report", inversion)["threads"], "encoder")
    assert sum(row["Self"] for row in rows.values()) == (
        141 * MS + states["sleeping_ns"] + states["ready_ns"])
    assert rows["next_frame"]["Self"] > 700 * MS


def test_waits_holds_and_missed_deadlines_are_drawn(page, inversion):
    assert bar_height(page, "encoder", 540 * MS, "lock") == 14
    assert re.match(r"50.0 ms encoder waits for config_lock .*Held by logger "
                    r"Taken in flush_log .log.c:41. load_settings config.c:88",
                    tooltip(page, "encoder", 540 * MS))
    assert bar_height(page, "spans", 540 * MS, "alarm") == 16
    assert bar_height(page, "spans", 508 * MS, "missed") == 16
    assert "Deadline 10.0 ms, missed" in tooltip(page, "spans", 540 * MS)
    assert tooltip(page, "calls", 552 * MS).startswith("3.00 ms encode ")


def test_the_flame_graph_zooms_inverts_and_is_searched(page, inversion):
    def box_at(row, share=0.02):
        flame = page.locator(".flame").boundingBox()
        page.mouse.move(flame["x"] + flame["width"] * share, flame["y"] + 18 * row + 9)
        return texts(page, "#tooltip .heading")[0]

    press(page, "Escape", "2")
    assert [box_at(row) for row in range(5)] == [
        "193 ms all", "141 ms encoder", "141 ms main", "141 ms encode", "94.0 ms transform"]
    assert box_at(1, 0.9) == "52.0 ms indexer"
    page.mouse.down()
    page.mouse.up()
    assert box_at(3) == "52.0 ms crunch"
    click(page, ".toggle", "Inverted")
    assert [box_at(row) for row in (1, 2)] == ["94.0 ms transform", "94.0 ms encode"]
    page.locator("#search").fill("CRUNCH")
    settle(page)
    assert texts(page, ".matched") == [f"{100 * 52 / 193:.1f}% matches"]


def test_the_histogram_counts_every_wait_and_leads_to_the_longest(page, inversion):
    press(page, "Escape", "0")
    click(page, ".tab", "Latency")
    assert sum(map(int, texts(page, ".bar"))) == 46 + 5 + 3  # frames, instant starts, preemptions
    assert "53.0 ms (logger)" in texts(page, ".summary")[0]
    click(page, ".summary .link")
    begin, end = span(page, "window")
    assert 480 * MS < begin < 495 * MS and 548 * MS < end < 560 * MS


def test_wheel_drag_and_keys_move_the_window(page, inversion):
    press(page, "Escape", "0")
    x, y = point(page, "encoder", 250 * MS)
    page.mouse.move(x, y)
    page.evaluate("window.wheeled = new Promise((done) => addEventListener('wheel', done)); 0")
    page.mouse.wheel(0, -250)
    page.evaluate("wheeled.then(() => 0)")
    assert span(page, "window") == pytest.approx((125 * MS, 625 * MS), abs=MS)
    drag(page, (x, y), point(page, "encoder", 150 * MS))
    assert span(page, "window") == pytest.approx((225 * MS, 725 * MS), abs=MS)
    for key, moves in ("d", (1, 1)), ("a", (-1, -1)), ("w", (1, -1)), ("s", (-1, 1)):
        go(page, window=f"{490 * MS}-{510 * MS}")
        press(page, key)
        begin, end = span(page, "window")
        assert (begin - 490 * MS) * moves[0] > 0 and (end - 510 * MS) * moves[1] > 0


def test_the_ruler_snaps_to_edges(page, inversion):
    press(page, "Escape")
    ends = point(page, "indexer", 500.3 * MS), point(page, "indexer", 547.9 * MS)
    page.keyboard.down("Shift")
    drag(page, *ends)
    page.keyboard.up("Shift")
    assert span(page, "range") == (500.2 * MS, 548 * MS)


def test_the_address_brings_the_view_back(page, inversion):
    click(page, ".lane.thread .label", "logger")
    press(page, "w", "t", "4")
    click(page, ".fold:visible")
    before = choices(page), texts(page, "#panel td")
    picture = page.evaluate("document.getElementById('plot').toDataURL()")
    assert before[0].keys() >= {"window", "range", "threads", "stall", "tab", "scheme", "flipped"}
    browser.load(page, "page.html", page.evaluate("location.hash"))
    assert (choices(page), texts(page, "#panel td")) == before
    assert page.evaluate("document.getElementById('plot').toDataURL()") == picture
    browser.load(page, "page.html",
                 "#window=9-x&range=5-2&threads=77.a&stall=-3&tab=no&scroll=1e99")
    assert span(page, "window") == (0, 1000 * MS)


def test_help_opens_and_closes(page, inversion):
    press(page, "?")
    assert page.locator("#help").isVisible()
    press(page, "Escape")
    assert not page.locator("#help").isVisible()


def test_doubt_and_loss_do_not_look_like_facts(page):
    story = stories.Story("switches,wakeups", exact=0)
    story.thread(11, "worker")
    story.switch(10, 11)
    story.switch(50, 0, stories.SLEEPING, blur_ms=5)
    story.add(80, f"LOSS classes=1 count=12 gap_ns={10 * MS}", -1)
    show(page, story.write("t.stint", 100), fragment="#tab=threads")
    assert bar_height(page, "worker", 40 * MS, "running") == 18
    assert bar_height(page, "worker", 47 * MS, "running") == 0
    assert "inferred: ± 0 ns and ± 5.00 ms" in tooltip(page, "worker", 30 * MS)
    assert "Lost here 12 events (switches)" in tooltip(page, "CPU 0", 75 * MS)
    assert bar_height(page, "worker", 75 * MS, "sleeping") == 0
    assert texts(page, "#fidelity") == ["12 events lost"]
    assert {"uncertain edge", "unknown", "lost"} <= set(texts(page, "#legend span:visible"))


@pytest.mark.parametrize("name, seen", [
    ("exact", "every switch"), ("polled", "some switches inferred"), ("firmware", "every switch")])
@pytest.mark.sanitized
def test_real_traces_give_the_command_lines_stalls(page, name, seen):
    trace = Path(__file__).parent / f"traces/{name}.stint"
    show(page, trace)
    assert texts(page, "#fidelity") == [seen]
    check_stalls(page, trace)


@needs_root
def test_a_recording_of_this_machine(page):
    stint("record", "-o", "t.stint", "-e", "switches,wakeups,irqs", "--",
          program("tests/programs/pingpong.c"), 2000)
    show(page, "t.stint")
    press(page, "Escape", "0")
    check_threads(page, "t.stint")


def test_a_first_stint_overrules_what_was_stated_of_its_thread(page):
    story = stories.Story("switches")
    story.add(1, f"THREAD_STATE state={stories.SLEEPING}", 11)
    story.add(2, f"THREAD_STATE state={stories.RUNNING}", 11)
    story.running = 11
    story.switch(2, 0, stories.SLEEPING)
    show(page, story.write("t.stint", 10))
    assert check_threads(page, "t.stint") == 1


def test_a_page_of_part_of_a_trace_has_that_part_alone(page):
    part = "--from", "510ms", "--to", "700ms", "--thread", "logger"
    show(page, stories.inversion("t.stint"), *part, fragment="#tab=threads")
    assert texts(page, ".lane.thread .name") == ["logger"]
    check_threads(page, "t.stint", *part)
    assert "At 0.548 000 000 s" in tooltip(page, "logger", 39 * MS)


@pytest.mark.sanitized
def test_two_thousand_threads(page):
    subprocess.run([tool("crowd"), "t.stint", "10000", "2000", "4"], check=True)
    show(page, "t.stint", fragment="#tab=about")
    assert 3 < page.locator(".lane").count() < 40
    page.evaluate("document.getElementById('lanes').scrollTop = 1e9")
    settle(page)
    assert int(choices(page)["scroll"]) > 40_000 and texts(page, ".lane.thread")
    wanted = max(row["name"] for row in stint_json("report", "t.stint")["threads"]
                 if len(row["name"]) == len("worker-1234"))
    page.locator("#search").fill(wanted)
    settle(page)
    assert texts(page, ".lane.thread .name") == [wanted]
    check_threads(page, "t.stint", "--thread", wanted)


@pytest.mark.sanitized
def test_names_stay_text(page):
    names = [*AWKWARD_NAMES, b"<img src=x onerror=alert(1)>", b"<!--"]
    story = stories.Story("switches,stacks", system="<script>alert(1)</script>")
    for tid, name in enumerate(names, 20):
        written = "".join(f"\\{byte:03o}" for byte in name)
        story.thread(tid, written, pid=20)
        story.switch(tid, tid, stories.SLEEPING)
        story.add(tid + 0.5, f"SAMPLE stack={written} weight={MS}")
    show(page, story.write("<b>.stint", 40), fragment="#tab=flame")
    shown = ["a) R 1 (b", "new\\x0aline", 'a "quote", too', "byte\\xff", "</script>", "=1+1",
             "\\x1b[31mred", "<img src=x onerror=alert(1)>", "<!--"]
    assert sorted(texts(page, ".lane.thread .name")) == sorted(shown)
    assert sorted(row["Function"] for row in table(page, "Functions")) == sorted(shown)
    assert "<img src=x onerror=alert(1)> running" in tooltip(page, "<img", 27.5 * MS)
    assert page.title() == "<b>.stint · stint" and "<script>" in texts(page, "#title")[0]
    assert page.locator("img").count() == 0


@pytest.mark.sanitized
def test_events_that_contradict_each_other_still_give_a_page(page):
    shapes = ["SWITCH next_tid={tid} prev_state={few} uncertainty_ns={any}", "THREAD_EXIT",
              "WAKEUP woken_tid={tid}", "IRQ_ENTER irq={few}", "IRQ_EXIT irq={few}", "MARK :m",
              "IRQ_COUNT count={any} interval_ns={any}", "LOSS classes={few} gap_ns={any}",
              "THREAD_START pid={tid}", "THREAD_STATE state={few} age_ns={any}", "SPAN_END",
              "SAMPLE stack=a;b{few} weight={any}", "BLOCKED_AT stack=a period_ns={any}",
              "LOCK_ACQUIRE lock={few}", "LOCK_RELEASE lock={few}", "WAIT_END lock={few}",
              "WAIT_BEGIN lock={few} type={few} holder_tid={tid}", "COUNTER value={any} :c",
              "SPAN_BEGIN depth={few} deadline_ns={any} :s", "ALLOC address={few} size={any}",
              "FREE address={few}", "CALL_ENTER depth={few} function=f", "CALL_EXIT depth={few}",
              "SYSCALL_ENTER number={few}", "SYSCALL_EXIT number={few} result={any}"]
    dice = random.Random(1)
    lines = [f"{i * 1000} {dice.randint(-1, 2)} {dice.randint(-1, 4)} "
             + dice.choice(shapes).format(tid=dice.randint(-1, 4), few=dice.randint(0, 8),
                                          any=2 ** dice.randint(0, 64) - 1)
             for i in range(3000)]
    events = "fact events=switches,wakeups,irqs,stacks,waits,locks,heap,calls,syscalls"
    show(page, make_trace("t.stint", [events, *lines]))
    press(page, *"0wn23456789")
    for tab in "345678":
        press(page, tab)
        click(page, "#panel .row")
    page.mouse.move(1300, 480, {"steps": 20})
    assert texts(page, "#status") == [""] and texts(page, ".lane")


def test_what_is_missing_is_said_with_how_to_record_it(page):
    story = stories.Story("switches")
    story.thread(11, "worker")
    story.switch(1, 11)
    show(page, story.write("t.stint", 10))
    for tab, events in [("Flame", "stacks"), ("Functions", "stacks"), ("Locks", "locks"),
                        ("Heap", "heap"), ("System calls", "syscalls"), ("Races", "races"),
                        ("Cache", "cache")]:
        click(page, ".tab", tab)
        assert f"stint record -e +{events}" in texts(page, "#panel")[0]


@pytest.mark.sanitized
def test_an_empty_trace_and_a_cut_page_say_so(page):
    show(page, make_trace("t.stint", ""))
    assert "nothing to draw" in texts(page, "#status")[0]
    press(page, *"123456789nfw0l", "ArrowDown", "ArrowRight", "Enter")
    Path("cut.html").write_bytes(Path("page.html").read_bytes()[:-150])
    browser.load(page, "cut.html")
    assert "cut short" in texts(page, "#status")[0]


@pytest.mark.sanitized
def test_a_link_of_pieces_frames_the_pieces(page):
    show(page, stories.interrupted_inversion("t.stint"))
    click(page, ".step", "40.0 ms in 2 pieces, over 55.0 ms")
    assert span(page, "range") == (11 * MS, 66 * MS)
    assert [bar_height(page, "logger", ms * MS, "ink") > 0 for ms in (20, 38, 55)] == [
        True, False, True]
    assert bar_height(page, "indexer", 20 * MS, "running") > 0
    assert bar_height(page, "logger", 38 * MS, "running") == 0  # faded, as not selected


@pytest.mark.sanitized
def test_a_page_of_one_thread_has_every_cpu_and_says_its_filters(page):
    show(page, make_trace("t.stint", [
        "fact events=switches", "0 0 7 THREAD pid=7 :it's me", "0 1 8 THREAD pid=8 :busy",
        "0 0 0 SWITCH next_tid=7", "0 1 0 SWITCH next_tid=8", f"{10 * MS} 0 0 END"]),
         "--thread", "it's me", "--to", "8ms", fragment="#tab=about")
    assert "2 CPUs" in texts(page, "#title")[0]
    assert texts(page, "#filters") == ["only --to 0.008s --thread 'it'\\''s me'"]
    assert bar_height(page, "CPU 1", 4 * MS, "sleeping") == 18
    assert "threads left out" in tooltip(page, "CPU 1", 4 * MS)


def test_the_overview_tells_unknown_time_from_idleness(page):
    story = stories.Story("switches")
    story.thread(11, "worker")
    story.switch(1, 11)
    story.switch(2, -1)
    story.switch(50, 11)
    story.switch(51, 0, stories.SLEEPING)
    show(page, story.write("t.stint", 100), fragment="#tab=about")
    unknown, idle = (page.evaluate(f"""(() => {{
        const overview = document.getElementById("overview");
        const x = overview.width * {share};
        return overview.getContext("2d").getImageData(x, 10, 12, 20).data.some(Boolean);
    }})()""") for share in (0.25, 0.75))
    assert unknown and not idle


def test_a_cpus_lane_tells_namesakes_apart(page):
    show(page, stories.crowd_of_names("t.stint"), fragment="#tab=about")
    assert tooltip(page, "CPU 0", 4.5 * MS).startswith("1.00 ms sort 31329 ")
    assert tooltip(page, "CPU 0", 5.5 * MS).startswith("1.00 ms sort 31330 ")


def test_a_click_that_slips_on_the_overview_is_a_click(page, inversion):
    begin, end = span(page, "window")
    box = page.locator("#overview").boundingBox()
    x, y = box["x"] + box["width"] / 5, box["y"] + 10
    drag(page, (x, y), (x + 2, y + 9))
    assert span(page, "window") == pytest.approx(
        (200 * MS - (end - begin) / 2, 200 * MS + (end - begin) / 2), abs=2 * MS)


@pytest.mark.everywhere
def test_nothing_is_cut_off_at_700_pixels(page):
    page.setViewportSize({"width": 700, "height": 768})
    try:
        show(page, Path(__file__).parent / "traces/workshop.stint", fragment="#tab=latency")
        assert page.evaluate("""[...document.querySelectorAll(
            ".tab, .toggle, #legend span:not([hidden]), header input, .icon")].filter((each) => {
            const {right, top, height} = each.getBoundingClientRect();
            return !each.contains(document.elementFromPoint(right - 9, top + height / 2));
        }).map((each) => each.outerHTML)""") == []
    finally:
        page.setViewportSize(browser.LAPTOP)


@needs_root
@pytest.mark.live
@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
def test_waits_that_are_known_fill_a_range_and_no_more(page, sampler):
    """The program works for 50 ms, sleeps for 150 in long_nap() and then for 50 in short_nap()."""
    stint("record", "-o", "t.stint", "-e", "switches,stacks,syscalls", "--sampler", sampler, "--",
          program("tests/programs/shares.c"), "waits", 600)
    origin = stint_json("report", "t.stint")["begin_ns"]
    # A sleep that the sampler interrupts goes on under another name, so each nap has one of these.
    nap = [call for call in stint_json("syscalls", "t.stint", "--list")["calls"]
           if (call["thread"], call["name"]) == ("shares", "clock_nanosleep")][2]
    begin = nap["time_ns"] - origin + 10 * MS
    part = "--from", f"{begin}ns", "--to", f"{begin + 100 * MS}ns", "--process", "shares"
    show(page, "t.stint", *part[4:], fragment=f"#range={begin}-{begin + 100 * MS}")
    check_wall_clock(page, "t.stint", *part)
    totals = {row["Function"]: row["Total"] for row in table(page, "Functions")}
    assert 95 * MS < totals["long_nap"] <= 101 * MS and "short_nap" not in totals
