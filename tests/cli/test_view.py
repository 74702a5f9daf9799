"""`stint view` as a command; tests/browser has the page itself."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from support import STINT, capped, make_trace, program, refusal, stint, tool


@pytest.fixture
def trace():
    return make_trace("trace.stint", ["fact events=switches", "1000 0 7 THREAD pid=7 :worker",
                                      "2000 0 0 SWITCH next_tid=7", "9000 0 7 SWITCH prev_state=3"])


def test_the_page_is_named_after_the_trace_and_may_be_made_again(trace):
    for _ in range(2):
        assert "wrote trace.html" in stint("view").stderr
    assert stint("view", "-o", "-").stdout == Path("trace.html").read_text()


def test_nothing_else_is_overwritten(trace):
    Path("trace.html").write_text("<p>my notes")
    assert "is in the way" in refusal("view")
    assert "the trace itself" in refusal("view", "-o", "./trace.stint")
    assert "nowhere/page.html" in refusal("view", "-o", "nowhere/page.html")
    assert Path("trace.html").read_text() == "<p>my notes"
    assert sorted(os.listdir()) == ["trace.html", "trace.stint"]


@pytest.mark.parametrize("display, options, opens", [
    (":0", [], True), (":0", ["--no-open"], False), (None, [], False)])
def test_it_opens_the_page_only_at_a_desktop(trace, tmp_path, display, options, opens):
    Path("xdg-open").write_text('#!/bin/sh\necho "$1" >opened\n')
    Path("xdg-open").chmod(0o755)
    os.mkfifo("opened")
    terminal, its_end = pty.openpty()
    subprocess.run([STINT, "view", *options], stderr=its_end, check=True,
                   env={"PATH": str(tmp_path), **({"DISPLAY": display} if display else {})})
    assert (b"opened it" in os.read(terminal, 1000)) == opens
    if opens:
        assert Path("opened").read_text() == f"{tmp_path}/trace.html\n"


def test_past_the_limit_it_names_a_range_that_fits():
    subprocess.run([tool("crowd"), "trace.stint", "20100000", "4", "1"], check=True)
    advice = re.search(r"20 million events.* --from 0ms --to (\d+)ms",
                       refusal("view", **capped(50)))
    assert advice and os.listdir() == ["trace.stint"]
    stint("view", "--from", "1s", "--to", "2s")


def test_half_a_million_names_of_spans_fit_in_300_megabytes():
    make_trace("trace.stint", [
        "fact events=switches", "0 0 0 SWITCH next_tid=7",
        *(f"{i}000 0 7 SPAN_BEGIN :request {i}\n{i}500 0 7 SPAN_END" for i in range(1, 500_001))])
    stint("view", **capped(300))


@pytest.mark.wide
@pytest.mark.parametrize("fate", ["kept", "lost"])
def test_ten_million_live_blocks_fit_in_300_megabytes(fate):
    stint("record", "-e", "heap", "--", program("tests/programs/heap/hoard.c"), 10**7, fate)
    stint("view", **capped(300, 30))
