"""The page in a real browser, against the command line's figures for the same trace."""

import random
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from support import (AWKWARD_NAMES, make_trace, named, needs_root, program, stint, stint_json,
                     tool)

sys.path.insert(0, str(Path(__file__).parent))
import browser  # noqa: E402
import stories  # noqa: E402
from browser import settle  # noqa: E402
from stories import MS  # noqa: E402


@pytest.fixture(scope="module")
def watched_page():
    with browser.chromium() as chromium:
        yield browser.new_page(chromium)


@pytest.fixture
def page(watched_page):
    """One tab serves all tests, and each fails on a console error or a network request."""
    page, faults = watched_page
    yield page
    assert faults() == []


def show(page, trace, *options, fragment=""):
    stint("view", trace, "-o", "page.html", *options)
    browser.load(page, "page.html", fragment)


@pytest.fixture
def inversion(page):
    show(page, stories.inversion("inversion.stint"))
    return "inversion.stint"


def click(page, selector, text=None, **options):
    page.locator(selector, {"hasText": text} if text else {}).first().click(options)
    settle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def texts(page, selector):
    return page.locator(selector).allTextContents()


def choices(page):
    """What the address says, which it is brought to at once when the page loses the focus."""
    fragment = page.evaluate("dispatchEvent(new Event('blur')), location.hash")
    return {key: values[0] for key, values in parse_qs(fragment[1:]).items()}


def span(page, key):
    return tuple(map(int, choices(page)[key].split("-")))


def table(page, tab):
    """A panel's rows by column title, with the exact figures behind the rounded ones."""
    click(page, ".tab", tab)
    while page.locator("#panel caption").count():
        click(page, "#panel caption button")
    titles = texts(page, "#panel th")
    rows = page.evaluate("""[...document.querySelectorAll("#panel tbody tr")].map((row) =>
        [...row.cells].map(({dataset: {value}, textContent}) => value ? +value : textContent))""")
    return [dict(zip(titles, row)) for row in rows]


def point(page, lane, time_ns):
    """Where on the screen a lane, by name, has a moment."""
    begin, end = span(page, "window")
    plot = page.locator("#plot").boundingBox()
    name = page.locator(".lane:not(.group)", {"hasText": lane}).first().boundingBox()
    share = (time_ns - begin) / (end - begin)
    return plot["x"] + plot["width"] * share, name["y"] + name["height"] / 2


def tooltip(page, lane, time_ns):
    page.mouse.move(*point(page, lane, time_ns))
    return page.locator("#tooltip").innerText().replace("\n", " ")


def bar_height(page, lane, time_ns, colour):
    """How many pixels of a column across a lane have one of the style sheet's colours."""
    return page.evaluate("""(([x, y], name) => {
        const plot = document.getElementById("plot"), box = plot.getBoundingClientRect();
        const copy = new OffscreenCanvas(2, 26).getContext("2d");
        copy.drawImage(plot, Math.floor(x - box.x), y - box.y - 13, 1, 26, 0, 0, 1, 26);
        copy.fillStyle = getComputedStyle(plot).getPropertyValue(name);
        copy.fillRect(1, 0, 1, 26);
        const pixels = new Uint32Array(copy.getImageData(0, 0, 2, 26).data.buffer);
        return pixels.filter((pixel) => pixel === pixels[1]).length - 26;
    })""" + f"({list(point(page, lane, time_ns))}, '--{colour}')")


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, {"steps": 3})
    page.mouse.up()
    settle(page)


def drag_on_axis(page, first_share, last_share):
    axis = page.locator("#axis").boundingBox()
    drag(page, *[(axis["x"] + axis["width"] * share, axis["y"] + 10)
                 for share in (first_share, last_share)])
    begin, end = span(page, "range")
    return "--from", f"{begin}ns", "--to", f"{end}ns"


def check_threads(page, trace, *options):
    columns = {"Running": "run_ns", "Switches": "switches", "Ready": "ready_ns",
               "Worst wait": "ready_worst_ns", "Sleeping": "sleeping_ns", "Blocked": "blocked_ns"}
    rows = table(page, "Threads")
    expected = [row for row in stint_json("report", trace, *options)["threads"]
                if row["tid"] > 0 and (row["run_ns"] or row["switches"] or row["ready_ns"])]
    assert expected
    assert sorted([row["TID"], *(row[title] for title in columns)] for row in rows) == sorted(
        [row["tid"], *(row[key] or 0 for key in columns.values())] for row in expected)


def check_functions(page, trace, *options):
    expected = stint_json("report", trace, *options)["functions"]
    rows = table(page, "Functions")
    assert len(rows) == len(expected) > 0
    samples = {(row["name"], row["module"]): row["self"] for row in expected}
    for row in rows:
        assert row["Samples"] == samples[row["Function"], row["Module"]]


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
    assert texts(page, ".why h2") == [why["groups"][0]["text"]]
    for step, link in zip(texts(page, ".step"), worst["chain"], strict=True):
        assert link["text"] in step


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


def test_locks_sum_as_on_the_command_line(page, inversion):
    press(page, "Escape", "0")
    for part in lambda: (), lambda: drag_on_axis(page, 0.3037, 0.5214):
        expected = named(stint_json("locks", inversion, *part())["locks"], "config_lock")
        (row,) = table(page, "Locks")
        assert [row[title] for title in ("Lock", "Waits", "Waited", "Holds", "Held")] == [
            expected[key] for key in ("name", "waits", "wait_ns", "acquisitions", "hold_ns")]


def test_waits_holds_and_missed_deadlines_are_drawn(page, inversion):
    assert bar_height(page, "encoder", 540 * MS, "lock") == 14
    assert re.match(r"50.0 ms encoder waits for config_lock .*Held by logger "
                    r"load_settings config.c:88",
                    tooltip(page, "encoder", 540 * MS))
    assert bar_height(page, "spans", 540 * MS, "alarm") == 16
    assert bar_height(page, "spans", 508 * MS, "missed") == 16
    assert "Deadline 10.0 ms, missed" in tooltip(page, "spans", 540 * MS)
    assert tooltip(page, "calls", 552 * MS).startswith("3.00 ms encode ")


def test_the_heap_peaks_as_on_the_command_line(page, inversion):
    press(page, "Escape", "0", "7")
    for part in lambda: (), lambda: drag_on_axis(page, 0.3037, 0.5214):
        peak = stint_json("heap", inversion, *part())["peak_bytes"]
        assert f"({peak:,} bytes)" in texts(page, ".summary")[0]
    assert tooltip(page, "heap", 110 * MS) == "6.00 kB heap"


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
        page.evaluate(f"""location.hash = "window={490 * MS}-{510 * MS}";
                          new Promise((done) => addEventListener("hashchange", () => done()))""")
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


def test_search_goes_from_match_to_match(page, inversion):
    press(page, "Escape", "/")
    page.keyboard.type("rotate")
    press(page, "Enter")
    assert span(page, "range")[0] == 492 * MS
    page.locator("#search").fill("logger")
    for key, begin_ms in ("Enter", 548), ("Enter", 555), ("Shift+Enter", 548):
        press(page, key)
        assert span(page, "range")[0] == begin_ms * MS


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
def test_real_traces_give_the_command_lines_figures(page, name, seen):
    trace = Path(__file__).parent / f"traces/{name}.stint"
    show(page, trace)
    assert texts(page, "#fidelity") == [seen]
    check_stalls(page, trace)
    press(page, "Escape", "0")
    check_threads(page, trace)
    part = drag_on_axis(page, 0.21, 0.68)
    check_threads(page, trace, *part)
    check_functions(page, trace, *part)
    press(page, *"25678", "Escape", "3")
    click(page, ".toggle", "Wall clock")
    wall = stint_json("report", trace, "--wall")["functions"]
    assert {(row["Function"], row["Module"]): row["Total"] for row in table(page, "Functions")} == (
        pytest.approx({(row["name"], row["module"]): row["total_ns"] for row in wall}, abs=1000))


@needs_root
def test_a_recording_of_this_machine(page):
    stint("record", "-o", "t.stint", "-e", "switches,wakeups,irqs", "--",
          program("tests/programs/pingpong.c"), 2000)
    show(page, "t.stint")
    press(page, "Escape", "0")
    check_threads(page, "t.stint")


def test_a_page_of_part_of_a_trace_has_that_part_alone(page):
    part = "--from", "510ms", "--to", "700ms", "--thread", "logger"
    show(page, stories.inversion("t.stint"), *part, fragment="#tab=threads")
    assert texts(page, ".lane.thread .name") == ["logger"]
    check_threads(page, "t.stint", *part)
    assert "At 0.548 000 000 s" in tooltip(page, "logger", 39 * MS)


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


def test_events_that_contradict_each_other_still_give_a_page(page):
    shapes = ["SWITCH next_tid={tid} prev_state={few} uncertainty_ns={any}", "THREAD_EXIT",
              "WAKEUP woken_tid={tid}", "IRQ_ENTER irq={few}", "IRQ_EXIT irq={few}", "MARK :m",
              "IRQ_COUNT count={any} interval_ns={any}", "LOSS classes={few} gap_ns={any}",
              "THREAD_START pid={tid}", "THREAD_STATE state={few} age_ns={any}", "SPAN_END",
              "SAMPLE stack=a;b{few} weight={any}", "BLOCKED_AT stack=a period_ns={any}",
              "LOCK_ACQUIRE lock={few}", "LOCK_RELEASE lock={few}", "WAIT_END lock={few}",
              "WAIT_BEGIN lock={few} type={few} holder_tid={tid}", "COUNTER value={any} :c",
              "SPAN_BEGIN depth={few} deadline_ns={any} :s", "ALLOC address={few} size={any}",
              "FREE address={few}", "CALL_ENTER depth={few} function=f", "CALL_EXIT depth={few}"]
    dice = random.Random(1)
    lines = [f"{i * 1000} {dice.randint(-1, 2)} {dice.randint(-1, 4)} "
             + dice.choice(shapes).format(tid=dice.randint(-1, 4), few=dice.randint(0, 8),
                                          any=2 ** dice.randint(0, 64) - 1)
             for i in range(3000)]
    events = "fact events=switches,wakeups,irqs,stacks,waits,locks,heap,calls"
    show(page, make_trace("t.stint", [events, *lines]))
    press(page, *"0wn2345678")
    page.mouse.move(1300, 480, {"steps": 20})
    assert texts(page, "#status") == [""] and texts(page, ".lane")


def test_what_is_missing_is_said_with_how_to_record_it(page):
    story = stories.Story("switches")
    story.thread(11, "worker")
    story.switch(1, 11)
    show(page, story.write("t.stint", 10))
    for tab, events in [("Flame", "stacks"), ("Functions", "stacks"), ("Locks", "locks"),
                        ("Heap", "heap")]:
        click(page, ".tab", tab)
        assert f"stint record -e +{events}" in texts(page, "#panel")[0]


def test_an_empty_trace_and_a_cut_page_say_so(page):
    show(page, make_trace("t.stint", ""))
    assert "nothing to draw" in texts(page, "#status")[0]
    press(page, *"12345678nfw0")
    Path("cut.html").write_bytes(Path("page.html").read_bytes()[:-150])
    browser.load(page, "cut.html")
    assert "cut short" in texts(page, "#status")[0]
