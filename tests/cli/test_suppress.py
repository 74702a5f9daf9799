"""Files of findings that have been accepted."""

from pathlib import Path

import pytest

import heap_support
from planted_locks import FAULTS
from support import program, refusal, stint, stint_json


def kinds(command, *options, **more):
    return [finding["kind"] for finding in stint_json(command, *options, **more)["findings"]]


def test_what_stint_writes_accepts_those_findings_and_no_others():
    stint("record", "-e", "waits", "--", program(FAULTS), "inversion", "exit-holding")
    assert "added 2 lines" in stint("locks", "--write-suppressions", "accepted").stderr
    assert "added 0 lines" in stint("locks", "--write-suppressions", "accepted").stderr
    # Another build, at other addresses.
    stint("record", "-e", "waits", "--", program(FAULTS, "-O1"), "inversion", "exit-holding")
    assert stint_json("locks", "--check", "--suppress", "accepted")["suppressed"] == 2
    stint("record", "-e", "waits", "--", program(FAULTS), "inversion", "philosophers")
    assert kinds("locks", "--check", "--suppress", "accepted", status=1) == ["lock-order"]


def test_one_file_serves_the_heap_too():
    stint("record", "-e", "heap", "--", program(heap_support.PLANTED, "-fno-builtin"),
          "double", status=None)
    Path("accepted").write_text("lock-order: *")
    assert kinds("heap", "--suppress", "accepted", "--write-suppressions", "accepted") == [
        "double-free"]
    assert kinds("heap", "--suppress", "accepted") == []


@pytest.mark.parametrize("encoding, line_end", [("utf-8", "\n"), ("utf-8-sig", "\r\n"),
                                                ("utf-16", "\r\n"), ("latin-1", "\r")])
def test_a_file_written_by_hand(encoding, line_end):
    stint("record", "-e", "waits", "--", program(FAULTS), "inversion", "exit-holding")
    lines = ["lock-order : faul*  ", "", "  # déjà vu", "exit-holding:\telsewhere < main"]
    Path("accepted").write_bytes(line_end.join(lines).encode(encoding))
    assert kinds("locks", "--suppress", "accepted") == ["exit-holding"]


def test_a_wrong_file_is_refused_and_left_alone():
    stint("record", "-e", "waits", "--", "true")
    for text, cause in [("#\nleak: main", "line 2: it does not start with a kind"),
                        ("main", "line 1: it is not of the form"), ("deadlock:", "is missing"),
                        ("deadlock: a ; ", "is missing")]:
        Path("accepted").write_text(text)
        assert cause in refusal("locks", "--suppress", "accepted")
    assert "No such file" in refusal("locks", "--suppress", "missing")
    before = Path("trace.stint").read_bytes()
    assert "is not text" in refusal("locks", "--write-suppressions", "trace.stint")
    assert Path("trace.stint").read_bytes() == before
