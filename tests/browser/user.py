"""What a user does with the page, and sees of it."""

import json
import time
from urllib.parse import parse_qs, urlencode

import browser
from browser import settle
from support import stint


def show(page, trace, *options, fragment=""):
    stint("view", trace, "-o", "page.html", *options)
    browser.load(page, "page.html", fragment)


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


def rows_of(page, name):
    """The rows of a table that is showing, by column title, with the exact figures behind the
    rounded ones. An empty cell is None."""
    return page.evaluate("""((name) => {
        const table = document.querySelector(`table[data-name="${name}"]`);
        if (!table) return [];
        while (table.caption) table.caption.firstChild.click();
        const titles = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
        return [...table.querySelectorAll(":scope > tbody > .row")].map((row) =>
            Object.fromEntries([...row.cells].map(({dataset: {value}, textContent}, i) =>
                [titles[i], value ? +value : textContent || null])));
    })""" + f"({json.dumps(name)})")


def table(page, tab, name=None):
    """Opens a panel, and gives the rows of one of its tables."""
    click(page, ".tab", tab)
    return rows_of(page, name or tab.lower())


def click_row(page, name, text):
    click(page, f'table[data-name="{name}"] > tbody > .row', text)


def go(page, **wanted):
    """Changes the address, as following a link to the same page does."""
    page.evaluate(f"""location.hash = {json.dumps(urlencode({**wanted, "to": time.time_ns()}))};
                      new Promise((done) => addEventListener("hashchange", () => done()))""")
    settle(page)


def type_into(page, key, text, *then):
    """Types into the box that a key leads to."""
    press(page, key)
    page.keyboard.type(text)
    settle(page)
    press(page, *then)


def in_sight(page):
    """The selected range and the name of its lane, both of which must be on the screen."""
    (begin, end), (left, right) = span(page, "range"), span(page, "window")
    assert left <= begin and end <= right
    lanes, lane = (page.locator(each).boundingBox() for each in ("#lanes", "#cursor"))
    assert lanes["y"] - 1 <= lane["y"] <= lanes["y"] + lanes["height"] - lane["height"] + 1
    return texts(page, "#cursor .name")[0], begin, end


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
