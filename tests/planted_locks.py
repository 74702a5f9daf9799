"""What `stint locks` must say of tests/programs/locks/counted.c and faults.c, on any system."""

import re

from support import named, stint_json

COUNTED = "tests/programs/locks/counted.c"
FAULTS = "tests/programs/locks/faults.c"
CASES = ("mutexes busy timed recursive inheriting robust rwlock condition semaphore barrier spin "
         "annotated").split()

# For each lock: its type, acquisitions and waits; then who waited where, and for whom from where.
EXPECTED = {
    "config_lock": ("mutex", 6, 3, "encoder", "load_settings", "flush_log"),
    "pool+0x40": ("mutex", 2, 1, "encoder", "load_settings", "flush_log"),
    "made in make_lock": ("mutex", 2, 1, "encoder", "load_settings", "flush_log"),
    "inheriting_lock": ("mutex", 2, 1, "encoder", "load_settings", "flush_log"),
    "robust_lock": ("mutex", 4, 1, "encoder", "load_settings", "flush_log"),
    "timed_lock": ("mutex", 2, 1, "impatient", "give_up", "timed"),
    "table_lock": ("rwlock", 3, 1, "writer", "write_table", "read_table"),
    "spinner": ("spinlock", 2, 1, "spinner", "spin", "hold_spinner"),
    "queue_filled": ("condition", 0, 1, "consumer", "consume", "produce"),
    "tokens": ("semaphore", 2, 1, "taker", "take_tokens", "give_token"),
}


def function(frame):
    return re.sub(r" \(.*", "", frame)


def functions(stack):
    return [function(frame) for frame in stack]


def check_counted(trace, *options, without=()):
    result = stint_json("locks", trace, *options)
    locks = [{**lock, "name": function(lock["name"])} for lock in result["locks"]]
    assert result["findings"] == [] and result["lost"] == 0
    for name, (kind, taken, waits, waiter, waited_in, other_in) in EXPECTED.items():
        if name in without:
            continue
        lock = named(locks, name)
        assert (lock["type"], lock["acquisitions"], lock["waits"]) == (kind, taken, waits), name
        [site] = lock["wait_sites"]
        assert (site["worst_waiter"]["name"], function(site["site"])) == (waiter, waited_in), name
        assert (site["other"]["tid"], function(site["other_site"])) == (lock["pid"], other_in), name
        assert lock["inherits_priority"] == (name == "inheriting_lock")
    stack = functions(named(locks, "config_lock")["wait_sites"][0]["stack"])
    assert stack[:4] == ["load_settings", "prepare", "encode", "run_helper"]
    for name, taken in ("busy_lock", 20000), ("recursive_lock", 100), ("queue_lock", 3):
        assert named(locks, name)["acquisitions"] == taken, name
    for name in "timed_lock", "never_signalled":
        assert named(locks, name)["timeouts"] == 1
    assert named(locks, "never_signalled")["wait_ns"] > 0
    assert named(locks, "meeting")["waits"] == 2
    return locks


def story(finding):
    """A finding's steps as (thread, lock, function, other thread, function that took it)."""
    return sorted((step["thread"]["name"], step["lock"]["name"],
                   function(step["stack"][0]) if step["stack"] else None,
                   (step["other"] or {}).get("name"), function(step["held_site"] or "") or None)
                  for step in finding["steps"])


def check_deadlock(trace, *options):
    [finding] = stint_json("locks", trace, *options)["findings"]
    assert finding["kind"] == "deadlock"
    assert story(finding) == [("auditor", "first", "audit", "teller", "transfer"),
                              ("teller", "second", "transfer", "auditor", "audit")]
