"""Waits on futexes that were found from outside, from an agent's raw records on."""

import subprocess

from support import events, stint, stint_json, tool

MS = 1_000_000
WAITER, HOLDER, SAMPLER = 10, 11, 12


def resolved(*looks):
    """The waiter sleeps from 100 ms to 160 ms, while the holder runs."""
    lines = [
        (0, 0, "BEGIN"),
        (0, WAITER, "THREAD pid=10 prio=120 flags=2 :waiter"),
        (0, HOLDER, "THREAD pid=10 prio=120 flags=2 :holder"),
        (0, SAMPLER, "THREAD pid=12 prio=0 flags=4 :stack-sampler"),
        (99, 0, f"SWITCH next_tid={WAITER} prev_state=2 prev_prio=120 next_prio=120"),
        (100, WAITER, f"SWITCH next_tid={HOLDER} prev_state=3 prev_prio=120 next_prio=120"),
        *looks,
        (160, HOLDER, f"WAKEUP woken_tid={WAITER} prio=120"),
        (160, HOLDER, f"SWITCH next_tid={WAITER} prev_state=3 prev_prio=120 next_prio=120"),
        (161, WAITER, "SWITCH next_tid=0 prev_state=3 prev_prio=120 next_prio=120"),
        (200, 0, "END")]
    text = "".join(f"{(1000 + ms) * MS:.0f} 0 {tid} {record}\n" for ms, tid, record in lines)
    subprocess.run([tool("events"), "raw", "trace.stint"], check=True, text=True,
                   input="fact events=switches,wakeups,stacks\nfact cpus=1\nfact exact=1\n" + text)
    return events("trace.stint", "WAIT_BEGIN", "WAIT_END")


def test_a_look_becomes_the_whole_wait_with_its_holder():
    begin, end = resolved((120, WAITER, "BLOCKED_AT"),
                          (120, WAITER, f"FUTEX_SEEN lock=64 holder_tid={HOLDER}"))
    assert (begin["age_ns"], begin["holder_tid"], end["waker_tid"]) == (20 * MS, HOLDER, HOLDER)
    stall, = stint_json("why")["stalls"]
    assert (stall["cause"], stall["culprit"]["name"]) == ("lock", "holder") and stall["confident"]
    assert (stall["duration_ns"], stall["chain"][0]["lock_address"]) == (60 * MS, 64)
    assert len(stint_json("locks")["locks"]) == 1
    assert "only the long waits" in stint("locks", "--check", status=1).stderr


def test_the_stop_for_a_look_does_not_shorten_the_wait():
    begin, _ = resolved(
        (120, WAITER, "BLOCKED_AT"),
        (120.1, SAMPLER, f"WAKEUP woken_tid={WAITER} prio=120"),
        (120.1, HOLDER, f"SWITCH next_tid={WAITER} prev_state=2 prev_prio=120 next_prio=120"),
        (120.2, WAITER, f"SWITCH next_tid={HOLDER} prev_state=3 prev_prio=120 next_prio=120"),
        (123, WAITER, "BLOCKED_AT"), (123, WAITER, "FUTEX_SEEN lock=64 after_stop=1"))
    assert begin["age_ns"] == 23 * MS


def test_a_wait_that_the_library_reports_is_not_told_twice():
    waits = resolved((100, WAITER, "WAIT_BEGIN lock=64"), (120, WAITER, "BLOCKED_AT"),
                     (120, WAITER, "FUTEX_SEEN lock=64"))
    assert [(wait["kind"], wait["age_ns"]) for wait in waits] == [("WAIT_BEGIN", 0)]
