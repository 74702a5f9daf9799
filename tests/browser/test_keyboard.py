"""Search, typed times, and the whole page by the keyboard alone."""

from pathlib import Path

import pytest

import stories
from stories import MS
from user import (choices, click, in_sight, point, press, rows_of, show, span, texts, type_into)


def focused(page, what="textContent"):
    return page.evaluate(f"document.activeElement.{what}")


def tab_to(page, selector):
    for _ in range(40):
        press(page, "Tab")
        if focused(page, f"matches('{selector}')"):
            return
    pytest.fail(f"Tab never came to {selector}")


def steps(page, text, count):
    """The lanes and milliseconds that Enter goes to, and what the search then says."""
    type_into(page, "/", text)
    found = []
    for _ in range(count):
        press(page, "Enter")
        lane, begin, _ = in_sight(page)
        found.append((lane, begin / MS))
    said = texts(page, ".match.chosen")
    press(page, "Escape", "Escape")
    return found, said


@pytest.fixture
def crowd(page):
    show(page, stories.crowd_of_names("t.stint"), fragment="#tab=threads")


@pytest.mark.parametrize("text, lane, first_ms", [
    ("sort 31329", "sort 31329", 4), ("31330", "sort 31330", 5), ("worker-7", "worker-7", 1),
    ("CAT", "cat", 3)])
def test_search_steps_through_one_thread(page, crowd, text, lane, first_ms):
    assert steps(page, text, 2) == ([(lane, first_ms), (lane, first_ms + 5)],
                                    [f"thread {lane}2 of 10 stints"])


def test_search_says_what_matches_and_keeps_to_the_selected_thread(page, crowd):
    type_into(page, "/", "cat")
    assert texts(page, ".match") == ["thread cat10 stints", "function allocate_stack10 places"]
    press(page, "ArrowDown", "Enter")
    assert in_sight(page)[:2] == ("worker-70", 2.5 * MS)
    press(page, "Escape", "Escape")
    type_into(page, "/", "nothing", "Enter")
    assert texts(page, "#matches") == ["Nothing has that in its name."]
    press(page, "Escape")
    click(page, ".lane.thread .label", "sort 31330")
    assert steps(page, "compare", 2) == (
        [("sort 31330", 5.5), ("sort 31330", 10.5)],
        ["function compare2 of 10 places in the selected thread"])


def test_search_goes_both_ways_and_round(page, inversion):
    press(page, "Escape")
    type_into(page, "/", "rotate", "Enter")
    assert in_sight(page)[:2] == ("marks", 492 * MS)
    page.locator("#search").fill("logger")
    for key, ms in ("Enter", 548), ("Shift+Enter", 490), ("Shift+Enter", 566), ("Enter", 490):
        press(page, key)
        assert span(page, "range")[0] == ms * MS


def test_times_are_typed_and_shown_as_the_commands_take_them(page):
    show(page, stories.inversion("t.stint"), "--from", "100ms", fragment="#tab=threads")
    for text, begin_ms, end_ms, shown in [
            ("0.25", 150, 150.000001, "0.25s"), ("at 0.548 000 000 s", 448, 448.000001, "0.548s"),
            ("300-400 ms", 200, 300, "--from 0.3s --to 0.4s"),
            ("--from 500000us --to=0.6s", 400, 500, "--from 0.5s --to 0.6s"),
            ("--from 0.9s", 800, 900, "--from 0.9s --to 1s")]:
        type_into(page, "g", text, "Enter")
        (begin, end), (left, right) = span(page, "range"), span(page, "window")
        assert (begin, end) == (round(begin_ms * MS), round(end_ms * MS))
        assert left <= begin and end <= right and right - left < 200 * MS
        assert page.locator("#time").inputValue() == shown
    for text, fault in [("soon", "Write it like"), ("50ms", "runs from 0.1s to 1s"),
                        ("9" * 400, "runs from"), ("0.5-0.4", "ends before"), ("-1", "Write it"),
                        ("0,5s", "Write it"), ("0.2.5", "Write it")]:
        type_into(page, "g", text, "Enter")
        assert fault in texts(page, "#time-fault")[0] and span(page, "range")[0] == 800 * MS
        press(page, "Escape")
    page.mouse.move(*point(page, "encoder", 850 * MS))
    assert float(texts(page, "#pointer")[0].split()[2]) == pytest.approx(0.95, abs=0.0003)


def test_tab_comes_to_each_part_once(page, crowd):
    stops = []
    while not stops or stops[-1] != "row":
        press(page, "Tab")
        stops.append(focused(page, "id || document.activeElement.className"))
        assert len(stops) < 30
    assert stops.count("lanes") == 1 and {"time", "search", "splitter", "tab"} <= set(stops)


def test_arrow_and_page_keys_scroll_the_lanes(page, crowd):
    for keys in [], ["l"]:
        press(page, *keys, "PageDown")
        down = int(choices(page)["scroll"])
        assert down > 200
        press(page, *["ArrowDown"] * 15)
        assert int(choices(page)["scroll"]) > down
        press(page, "End")
        assert texts(page, ".lane.thread .name")[-1] == "idler-159"
        press(page, "Home")
        assert "scroll" not in choices(page)


@pytest.mark.everywhere
def test_the_lanes_by_keyboard(page, inversion):
    press(page, "l", "ArrowDown", "ArrowDown", "ArrowRight")
    assert texts(page, "#cursor .name") == ["encoder"]
    assert in_sight(page) == ("encoder", 500.2 * MS, 550 * MS)
    assert "waits for config_lock" in page.locator("#tooltip").innerText()
    press(page, "Shift+ArrowRight")
    assert span(page, "range") == (500.2 * MS, 555 * MS)
    press(page, "ArrowLeft", "ArrowLeft", "ArrowLeft")
    assert in_sight(page) == ("encoder", 480.1 * MS, 485 * MS)
    press(page, "Enter")
    assert texts(page, ".lane.thread.picked .name") == ["encoder"]
    assert focused(page, "id") == "lanes"
    press(page, "Escape", "Home", " ")
    assert choices(page)["flipped"] == "cpus" and focused(page, "id") == "lanes"


@pytest.mark.everywhere
def test_the_panels_by_keyboard(page):
    show(page, Path(__file__).parent / "traces/workshop.stint", fragment="#tab=functions")
    tab_to(page, ".toggle[aria-pressed=false]")
    press(page, "Enter")
    assert choices(page)["wall"] and focused(page) == "Wall clock"
    tab_to(page, "th button")
    press(page, "ArrowRight", "Enter", "Enter")
    assert focused(page, "parentElement.ariaSort") == "descending" and focused(page) == "Module"
    press(page, "4")
    tab_to(page, ".row")
    press(page, "ArrowDown")
    row = focused(page)
    press(page, "Enter")
    assert focused(page) == row and len(rows_of(page, "threads")) == 1 and in_sight(page)
    press(page, "Escape", "6")
    tab_to(page, ".bar")
    press(page, "End", "Enter")
    assert "Longest" in page.locator("#tooltip").innerText() and focused(page, "className") == "bar"
    _, begin, end = in_sight(page)
    assert end - begin == max(row["Worst"] for row in rows_of(page, "latency of thread"))


def test_the_flame_graph_by_keyboard(page, inversion):
    press(page, "Escape", "2")
    tab_to(page, ".flame")
    press(page, "ArrowDown", "ArrowRight", "ArrowDown", "ArrowDown")
    assert texts(page, "#tooltip .heading") == ["52.0 ms crunch"]
    press(page, "Enter")
    assert in_sight(page) == ("indexer", 495.5 * MS, 547.5 * MS)


def test_shortcuts_work_with_caps_lock(page, inversion):
    press(page, "Escape", "T", "N")
    assert choices(page).items() >= {"scheme": "dark", "stall": "1"}.items()
    press(page, "0", "F")
    assert span(page, "window")[0] > 400 * MS
