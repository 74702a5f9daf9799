"""Traces of format version 1 keep opening, with the same results. Never record these again: add to
them. Each NAME.json has, for some commands, a part of what they must print."""

import json

import pytest
from support import ROOT, stint_json


def has(found, wanted):
    """Results may gain keys, and lists may gain rows after those stored."""
    if isinstance(wanted, dict):
        return all(key in found and has(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) >= len(wanted) and all(map(has, found, wanted))
    return found == wanted


@pytest.mark.parametrize("kind", ["exact", "exact-raw", "polled", "polled-raw", "firmware",
                                  "imported"])
def test_a_stored_trace(kind):
    trace = ROOT / f"tests/stored/{kind}.stint"
    assert trace.read_bytes()[7] == 1
    for command, wanted in json.loads(trace.with_suffix(".json").read_text()).items():
        found = stint_json(command, trace)
        assert wanted and has(found, wanted), (command, wanted)
