"""Locks that are built on futexes, with no call of pthread's."""

import subprocess

from planted_locks import function, functions
from support import named, program, stint, stint_json


def record(*cases, **options):
    glib = subprocess.check_output(["pkgconf", "--cflags", "--libs", "glib-2.0"], text=True)
    built = program("tests/programs/locks/futexes.cc", *glib.split())
    stint("record", "-e", "waits", "--", built, *cases, **options)


def story(steps):
    return sorted((step["thread"]["name"], function(step["stack"][0])) for step in steps)


def test_waits_have_a_name_a_stack_and_whoever_ended_them():
    record("mutex", "future")
    futexes = [lock for lock in stint_json("locks", "--check")["locks"] if lock["type"] == "futex"]
    assert {(site["worst_waiter"]["name"], functions(site["stack"])[0], site["other"]["name"],
             function(site["other_site"]), lock["waits"], lock["for_work"])
            for lock in futexes for site in lock["wait_sites"]} == {
        ("reader", "read_model", "futexes", "save_model", 1, False),
        ("asker", "await_answer", "futexes", "give_answer", 1, True)}
    assert named(futexes, "model_lock")


def test_a_deadlock_beside_a_thread_that_runs_on():
    record("deadlock")
    [finding] = stint_json("locks", "--check", status=1)["findings"]
    assert finding["kind"] == "stuck"
    assert story(finding["steps"]) == [("drawer", "draw"), ("updater", "update")]
    assert "waits for futex view_lock" in stint("locks").stdout


def test_a_process_whose_threads_all_wait():
    record("hang", status=142)
    [finding] = stint_json("locks")["findings"]
    assert story(finding["steps"]) == [("asker", "await_answer"), ("futexes", "finish")]


def test_an_idle_worker_is_listed_and_is_no_finding():
    record("idle")
    assert story(stint_json("locks", "--check")["open_futex_waits"]) == [("worker", "await_work")]
    assert "Still waiting" in stint("locks").stdout
