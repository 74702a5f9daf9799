"""`stint why` on made-up traces, where every time is known."""

import os

import pytest

from support import AWKWARD_NAMES, as_text, named, refusal, stint, stint_csv, stint_json
from why_stories import (BLOCKED, CONDITION, DEAD, FUTEX, HOG, HOLDER, IDLE, KERNEL, MIDDLE, MS,
                         MUTEX, OTHER, RECORDER, SLEEPING, SPIN, START_MS, STOPPED, VICTIM, Story,
                         verdict)


def preemption(story, ms, length_ms, hog=HOG):
    story.start(ms - 1, hog)
    story.wake(ms, VICTIM)
    story.switch(ms + length_ms, VICTIM, SLEEPING)
    story.switch(ms + length_ms + 1, IDLE, SLEEPING)
    return story


def inversion(story, ms=100, length_ms=50, runner=MIDDLE, kind=MUTEX):
    story.start(ms - 2, HOLDER)
    story.start(ms, VICTIM)
    if kind is not None:
        story.wait(ms, VICTIM, 64, HOLDER if kind == MUTEX else 0, kind)
    story.switch(ms, HOLDER, SLEEPING)
    story.start(ms + 0.5, runner)
    story.say(ms + 5, runner, "SAMPLE stack=main;crunch@index.c:12 weight=1000000")
    story.switch(ms + length_ms - 0.5, HOLDER, SLEEPING)
    story.hand_over(ms + length_ms, VICTIM, 64)
    story.switch(ms + length_ms + 1, HOLDER, SLEEPING)
    story.switch(ms + length_ms + 1.1, IDLE, SLEEPING)
    return story


def between_cycles(mishap, **options):
    """The victim keeps time before and after whatever happens from 100 ms to 160 ms."""
    story = Story(**options)
    story.cycles(0, 10)
    mishap(story)
    story.cycles(160, 10)
    return story


def test_an_inversion_reads_as_one_chain():
    story = Story()
    story.say(0, VICTIM, "LOCK_NAME lock=64 :config_lock")
    for ms, length_ms in [(20, 30), (100, 50), (200, 40)]:
        inversion(story, ms, length_ms)
    assert stint("why", story.save()).stdout.split("\n\n")[0].splitlines() == [
        "victim (FIFO 50) stalled 3 times; worst 50.0 ms at 0.100 s: priority inversion",
        "  waited 50.0 ms for mutex config_lock in load_settings (config.c:88)",
        "  └ held by holder (FIFO 10), taken in flush_log (log.c:41)",
        "    └ ready but not running for 49.0 ms: middle (FIFO 30) ran, in crunch (index.c:12)",
        "  try: give config_lock PTHREAD_PRIO_INHERIT"]
    worst, *rest = stint_json("why")["stalls"]
    assert verdict(worst) == ("victim", "priority-inversion", "middle", 50)
    assert worst["begin_ns"] == (START_MS + 100) * MS and worst["confident"]
    assert worst["split_ns"] == {"priority-inversion": 49 * MS, "lock": 1 * MS}
    assert [stall["duration_ns"] for stall in rest] == [40 * MS, 30 * MS]
    assert [row["culprit_name"] for row in stint_csv("why")] == ["middle"] * 3


def test_the_holders_own_stall_shows_when_it_is_asked_for():
    assert verdict(inversion(Story()).only("--thread", "holder")) == (
        "holder", "preempted", "middle", 49)


def test_a_runner_above_the_victim_is_no_inversion():
    assert verdict(inversion(Story(), runner=HOG).only()) == ("victim", "preempted", "hog", 50)


@pytest.mark.parametrize("kind", [None, FUTEX], ids=["no-waits", "futexes"])
def test_without_holders_an_inversion_is_found_through_the_waker(kind):
    story = between_cycles(lambda story: inversion(story, kind=kind), events="switches,wakeups")
    assert verdict(story.only()) == ("victim", "priority-inversion", "middle", 50)
    assert "has no lock events" in stint("why").stderr


def test_without_switches_a_lock_and_its_holder_are_still_named():
    story = Story(events="waits")
    story.wait(100, VICTIM, 64, HOLDER)
    story.say(130, VICTIM, f"WAIT_END lock=64 waker_tid={HOLDER}")
    stall = story.only()
    assert verdict(stall) == ("victim", "lock", "holder", 30) and not stall["confident"]
    assert "has no switches" in stint("why").stderr


def test_a_holder_on_another_cpu():
    story = Story(cpus=2)
    story.start(90, HOLDER, cpu=1)
    story.start(100, VICTIM)
    story.wait(100, VICTIM, 64, HOLDER, SPIN)
    story.say(120, VICTIM, f"WAIT_END lock=64 waker_tid={HOLDER}")
    story.switch(121, IDLE, SLEEPING)
    story.switch(121, IDLE, SLEEPING, cpu=1)
    assert verdict(story.only()) == ("victim", "lock", "holder", 20)


def test_a_thread_ahead_in_the_queue_is_not_blamed_for_the_first_holder():
    story = Story()
    story.start(90, HOLDER)
    for ms, tid in [(95, OTHER), (100, VICTIM)]:
        story.start(ms, tid)
        story.wait(ms, tid, 64, HOLDER)
        story.switch(ms, HOLDER, SLEEPING)
    story.hand_over(140, OTHER, 64)
    story.hand_over(141, VICTIM, 64)
    for ms, tid in [(142, OTHER), (142.1, HOLDER), (142.2, IDLE)]:
        story.switch(ms, tid, SLEEPING)
    stall = story.only("--thread", "victim")
    assert verdict(stall) == ("victim", "lock", "holder", 41)
    assert [link["thread"]["name"] for link in stall["chain"]] == ["victim", "holder"]


def test_the_holder_is_the_one_that_stint_locks_names_and_not_the_last_waker():
    story = Story()
    story.start(80, OTHER)
    story.wait(80, OTHER, 72, 0, CONDITION)
    story.switch(80, HOLDER, SLEEPING)
    story.start(100, VICTIM)
    story.wait(100, VICTIM, 64, HOLDER)
    story.switch(100, HOLDER, SLEEPING)
    story.hand_over(140, OTHER, 72)
    story.hand_over(141, VICTIM, 64)
    story.switch(142, IDLE, SLEEPING)
    assert verdict(story.only("--thread", "victim")) == ("victim", "lock", "holder", 41)


def test_a_thread_that_gets_the_lock_first_comes_after_the_first_holder():
    story = Story()
    story.start(90, HOLDER)
    story.start(100, VICTIM)
    story.wait(100, VICTIM, 64, HOLDER)
    story.switch(100, HOLDER, SLEEPING)
    story.switch(101, OTHER, SLEEPING)
    story.hand_over(141, VICTIM, 64)
    story.switch(142, IDLE, SLEEPING)
    stall = story.only("--thread", "victim")
    assert verdict(stall) == ("victim", "lock", "other", 41)
    assert [(link["kind"], link["thread"]["name"]) for link in stall["chain"]] == [
        ("lock", "victim"), ("handover", "holder"), ("running", "other")]


def test_a_deadlock_is_found_whatever_the_threshold():
    story = Story()
    for ms, tid, lock, holder in [(100, VICTIM, 64, HOLDER), (110, HOLDER, 72, VICTIM)]:
        story.start(ms, tid)
        story.wait(ms, tid, lock, holder)
        story.switch(ms, IDLE, SLEEPING)
    stalls = story.stalls("--deadline", "10s")
    assert [verdict(stall) for stall in stalls] == [("victim", "deadlock", "holder", 300),
                                                    ("holder", "deadlock", "victim", 290)]
    assert stalls[0]["unfinished"] and "at least 300 ms" in stalls[0]["text"]


def test_a_holder_that_ends_leaves_a_deadlock():
    story = Story()
    story.start(90, HOLDER)
    story.switch(91, IDLE, DEAD)
    story.start(100, VICTIM)
    story.wait(100, VICTIM, 64, HOLDER)
    story.switch(100, IDLE, SLEEPING)
    stall = story.only()
    assert verdict(stall)[:3] == ("victim", "deadlock", "holder")
    assert stall["chain"][-1]["kind"] == "abandoned"


def test_an_interrupt_handler_and_an_interrupt_thread():
    story = Story()
    story.thread(HOG, "irq/17-vpif", 70, KERNEL)
    story.say(0, -1, "IRQ_NAME irq=9 :eth0")
    story.start(100, VICTIM)
    story.say(100.5, VICTIM, "IRQ_ENTER irq=9")
    story.say(112.5, VICTIM, "IRQ_EXIT irq=9")
    story.switch(113, IDLE, SLEEPING)
    preemption(story, 200, 8)
    assert [verdict(stall) for stall in story.stalls()] == [("victim", "irq", "eth0", 12),
                                                            ("victim", "irq", "irq/17-vpif", 8)]
    rivals = named(stint_json("why")["threads"], "victim")["competitors"]
    assert [(one["name"], one["priority"], one["longest_ns"] / MS) for one in rivals] == [
        ("eth0", "interrupt", 12), ("irq/17-vpif", "FIFO 70", 9)]


def test_a_late_timer_counts_as_latency():
    story = Story()
    story.cycles(10, 1)
    story.say(107, IDLE, f"IRQ_ENTER irq=0x2ffff late_ns={7 * MS}")
    story.wake(107, VICTIM)
    story.say(107, IDLE, "IRQ_EXIT irq=0x2ffff")
    story.switch(107.5, VICTIM)
    story.switch(108, IDLE, SLEEPING)
    stall = story.only()
    assert verdict(stall) == ("victim", "unknown", "unknown", 7.5) and not stall["confident"]
    assert named(stint_json("why")["threads"], "victim")["latency"]["worst_ns"] == 7.5 * MS


@pytest.mark.parametrize("stack, faults, cause", [
    ("main;save", 0, "io"), ("main;save;filemap_fault", 0, "page-fault"),
    ("main", 3, "page-fault")])
def test_waits_in_the_kernel(stack, faults, cause):
    story = Story()
    story.start(100, VICTIM)
    story.switch(101, IDLE, BLOCKED, more="flags=1")
    story.say(101, VICTIM, f"BLOCKED_AT stack={stack}")
    story.start(126, VICTIM)
    story.switch(127, IDLE, SLEEPING)
    story.say(180, VICTIM, f"FAULTS major={faults} interval_ns={100 * MS}")
    assert verdict(story.only()) == ("victim", cause, "victim", 25)


def test_a_sleep_in_a_driver_is_told_from_the_sleep_between_cycles():
    def mishap(story):
        story.start(100, VICTIM)
        story.switch(100.5, IDLE, SLEEPING)
        story.say(101, VICTIM, "WAIT_CHANNEL :vpif_wait_frame")
        story.start(150.5, VICTIM)
        story.switch(151, IDLE, SLEEPING)
        story.say(152, VICTIM, "WAIT_CHANNEL :hrtimer_nanosleep")
    story = between_cycles(mishap)
    story.say(2, VICTIM, "WAIT_CHANNEL :hrtimer_nanosleep")
    stall = story.only()
    assert verdict(stall) == ("victim", "io", "victim", 50)
    assert stall["chain"][0]["kernel_function"] == "vpif_wait_frame"


@pytest.mark.parametrize("minor, cause", [(2, "overrun"), (9000, "page-fault")])
def test_a_long_cycle(minor, cause):
    story = between_cycles(lambda story: story.cycles(100, 1, work_ms=55))
    story.say(190, VICTIM, f"FAULTS minor={minor} system_ns={50 * MS} interval_ns={100 * MS}")
    stall = story.only()
    assert verdict(stall) == ("victim", cause, "victim", 55) and stall["symptom"] == "long-cycle"


@pytest.mark.parametrize("system_ms, cause", [(20, "overrun"), (50, "page-fault")])
def test_faults_between_samples_took_no_more_than_the_kernel_had(system_ms, cause):
    story = between_cycles(lambda story: story.cycles(100, 1, work_ms=55))
    for ms in 110, 130, 150:
        story.say(ms, VICTIM, "SAMPLE stack=main;fill weight=1000000")
    story.say(190, VICTIM, f"FAULTS minor=9000 system_ns={system_ms * MS} interval_ns={100 * MS}")
    assert verdict(story.only()) == ("victim", cause, "victim", 55)


def test_catching_up_after_a_stall_is_no_second_stall():
    def mishap(story):
        story.start(99, HOG)
        story.wake(100, VICTIM)
        story.switch(148, VICTIM, SLEEPING)
        story.switch(154, IDLE, SLEEPING)
    assert verdict(between_cycles(mishap).only()) == ("victim", "preempted", "hog", 48)


def test_the_real_time_limit_blames_who_used_it_and_not_who_ran_instead():
    story = Story()
    story.thread(OTHER, "bystander", 0)
    story.start(10, HOLDER)
    story.wake(20, OTHER)
    story.switch(200, OTHER)
    story.wake(210, VICTIM)
    story.switch(250, VICTIM, SLEEPING)
    story.switch(251, HOLDER, SLEEPING)
    story.switch(252, IDLE, SLEEPING)
    assert verdict(story.only("--thread", "victim")) == ("victim", "throttled", "holder", 40)


@pytest.mark.parametrize("instead", [IDLE, OTHER], ids=["idle", "busy"])
def test_a_cgroups_quota(instead):
    story = Story()
    story.thread(VICTIM, "victim", 0)
    story.thread(OTHER, "bystander", 0, flags=0)
    story.start(100, VICTIM)
    story.switch(120, instead)
    story.switch(200, VICTIM)
    story.switch(201, IDLE, SLEEPING)
    if instead != IDLE:
        story.say(230, VICTIM, f"THROTTLED throttled_ns={80 * MS} interval_ns={100 * MS}")
    assert verdict(story.only()) == ("victim", "throttled", "victim", 80)


def test_a_deadline_is_the_judge_of_its_span():
    story = Story()
    for ms, deadline_ms, hog_ms in [(100, 3, 2.5), (200, 30, 20)]:
        story.start(ms, VICTIM)
        story.say(ms, VICTIM, f"SPAN_BEGIN deadline_ns={deadline_ms * MS} :frame")
        story.start(ms + 0.5, HOG)
        story.switch(ms + 0.5 + hog_ms, VICTIM, SLEEPING)
        story.say(ms + 1 + hog_ms, VICTIM, "SPAN_END")
        story.switch(ms + 1 + hog_ms, IDLE, SLEEPING)
    stall = story.only()
    assert verdict(stall) == ("victim", "preempted", "hog", 3.5)
    assert stall["symptom_text"] == '"frame" missed its deadline of 3.00 ms by 500 us'


def test_late_work_is_followed_to_its_producer():
    story = Story()
    story.thread(OTHER, "producer", 60, flags=0)
    for ms in [*range(0, 100, 10), 130, *range(140, 240, 10)]:
        if ms == 130:
            story.start(99, HOG)
            story.wake(100, OTHER)
            story.switch(130, OTHER, SLEEPING)
        else:
            story.start(ms, OTHER)
        story.wake(ms + 0.5, VICTIM, by_timer=False)
        story.switch(ms + 0.5, VICTIM, SLEEPING)
        story.switch(ms + 1, IDLE, SLEEPING)
    stall = story.only()
    assert verdict(stall)[:3] == ("victim", "preempted", "hog") and stall["symptom"] == "late-start"
    assert [link["thread"]["name"] for link in stall["chain"]] == ["victim", "producer"]


def test_without_wakeups_a_late_cycle_still_names_the_hog():
    story = between_cycles(lambda story: preemption(story, 100, 50), events="switches")
    story.lines = [line for line in story.lines if "WAKEUP" not in line[1]]
    stall = story.only()
    assert verdict(stall)[:3] == ("victim", "preempted", "hog") and not stall["confident"]
    assert stall["duration_ns"] == pytest.approx(50 * MS, rel=0.01)


def test_waiting_for_work_is_no_stall():
    story = Story()
    for ms, next_ms in zip(times := [0, 3, 40, 41.5, 47, 120, 123, 160, 171, 175, 300], times[1:]):
        story.wait(ms + 1, VICTIM, 64, 0, CONDITION)
        story.switch(ms + 1, OTHER, SLEEPING)
        story.hand_over(next_ms, VICTIM, 64)
    story.switch(301, IDLE, SLEEPING)
    assert story.stalls("--deadline", "5ms", "--thread", "victim") == []
    assert between_cycles(lambda story: None).stalls("--deadline", "1ms") == []
    assert stint("why", "--check").stdout.startswith("No stall in 5 threads over 400 ms.")


def test_taking_turns_is_no_stall_unless_a_deadline_says_so():
    story = Story()
    for tid in (VICTIM, OTHER):
        story.thread(tid, "worker", 0)
    for turn in range(24):
        story.switch(turn * 16, (VICTIM, OTHER)[turn % 2])
    assert story.stalls() == []
    assert {stall["cause"] for stall in story.stalls("--deadline", "5ms")} == {"preempted"}


def test_a_gap_is_unknown_and_fails_the_gate():
    story = Story()
    story.start(99, HOG)
    story.wake(100, VICTIM)
    story.say(150, -1, f"LOSS classes=3 count=7 gap_ns={49 * MS}")
    story.switch(151, VICTIM, SLEEPING)
    story.switch(152, IDLE, SLEEPING)
    assert story.stalls() == []
    assert "7 events were lost" in stint("why").stderr
    assert "gaps that could hide one" in stint("why", "--check", status=1).stderr


def test_the_gate():
    preemption(Story(), 100, 3).save()
    stint("why", "--deadline", "5ms", "--check")
    assert "1 stall, the worst of 3.00 ms" in stint("why", "--deadline", "2 ms", "--check",
                                                    status=1).stderr
    stint("why", "--deadline", "2ms")
    assert "the nearest are victim" in refusal("why", "--thread", "vitcim")


def test_the_gate_fails_on_what_it_did_not_see():
    Story(events="waits").save()
    assert "has no switches to hold" in stint("why", "--deadline", "1ms", "--check",
                                              status=1).stderr
    between_cycles(lambda story: None).save()
    stint("why", "--check")
    os.truncate("trace.stint", os.path.getsize("trace.stint") - 4)
    assert "end of trace.stint is missing" in stint("why", "--check", status=1).stderr


def test_filters():
    story = preemption(inversion(Story(), 100), 300, 20)
    assert story.only("--from", "200ms")["cause"] == "preempted"
    assert story.only("--called-by", "crunch")["cause"] == "priority-inversion"
    assert story.only("--to", "120ms")["duration_ns"] == 20 * MS


def test_latency_period_and_jitter():
    story = Story()
    for turn in range(21):
        story.wake(10 * turn + 1, VICTIM)
        story.switch(10 * turn + 1 + (0.1, 0.3)[turn % 2], VICTIM)
        story.switch(10 * turn + 2, IDLE, SLEEPING)
    victim = named(stint_json("why", story.save())["threads"], "victim")
    assert victim["period_ns"] == pytest.approx(10 * MS, rel=0.002)
    assert victim["jitter_ns"] == pytest.approx(0.2 * MS, rel=0.01)
    assert [bucket["count"] for bucket in victim["latency"]["histogram"]] == [11, 10]
    assert "up to   500 us        10  ██" in stint("why", "--thread", "victim").stdout


def test_a_flood_of_stalls_keeps_the_worst_and_counts_the_rest():
    story = Story()
    for turn in range(25_000):
        preemption(story, 10 + turn * 10, 7 if turn == 12_345 else 5 + turn % 1000 / 1000)
    result = stint_json("why", story.save(250_100), "--deadline", "1ms", "--thread", "victim")
    assert result["count"] == 25_000 and result["stalls"][0]["duration_ns"] == 7 * MS


def test_a_samplers_stop_does_not_split_a_wait_for_a_lock():
    story = Story()
    story.start(90, HOLDER)
    story.start(100, VICTIM)
    story.wait(100, VICTIM, 64, HOLDER)
    story.switch(100, HOLDER, SLEEPING)
    for ms, state in [(120, STOPPED), (125, SLEEPING)]:
        story.start(ms, VICTIM)
        story.switch(ms + 0.05, HOLDER, state)
    story.hand_over(180, VICTIM, 64)
    story.switch(181, IDLE, SLEEPING)
    assert verdict(story.only("--thread", "victim")) == ("victim", "lock", "holder", 80)


def test_a_samplers_wakeup_is_no_cycle():
    def mishap(story):
        story.thread(OTHER, "stack-sampler", 99, RECORDER)
        story.cycles(100, 6)
        story.start(103, OTHER)
        story.wake(103, VICTIM, by_timer=False)
        story.switch(108, VICTIM, SLEEPING)
        story.switch(108.01, IDLE, SLEEPING)
    assert between_cycles(mishap).stalls() == []


def test_polls_that_place_brief_runs_at_random_do_not_hide_a_lock():
    story = Story(exact=0)
    blur = f"flags=2 uncertainty_ns={MS}"
    story.switch(90, HOLDER, more=blur)
    story.switch(99, MIDDLE, more=blur)
    story.wait(100, VICTIM, 64, HOLDER)
    for ms in (104, 111, 117):
        story.switch(ms, VICTIM, more=f"flags=2 uncertainty_ns={40 * MS}")
        story.switch(ms + 0.02, MIDDLE, SLEEPING, more=f"flags=2 uncertainty_ns={40 * MS}")
    story.say(120, VICTIM, f"WAIT_END lock=64 waker_tid={HOLDER}")
    story.switch(120, VICTIM, SLEEPING, more=blur)
    story.switch(120.1, HOG, more=f"flags=2 uncertainty_ns={179 * MS}")
    story.switch(120.12, VICTIM, SLEEPING, more=f"flags=2 uncertainty_ns={179 * MS}")
    story.switch(121, HOLDER, SLEEPING, more=blur)
    story.switch(122, IDLE, SLEEPING, more=blur)
    assert verdict(story.only()) == ("victim", "priority-inversion", "middle",
                                     pytest.approx(20, abs=0.2))


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text(name):
    story = Story()
    story.thread(HOG, "".join(f"\\{byte:03o}" for byte in name), 70)
    preemption(story, 100, 20).save()
    text = stint("why", "--details").stdout
    assert "\x1b" not in text and len(text.split("\n\n")[0].splitlines()) == 3
    assert stint_json("why")["stalls"][0]["culprit"]["name"] == as_text(name)
    assert not stint_csv("why")[0]["culprit_name"].startswith("=")


def test_a_lock_has_the_name_that_it_had_at_the_time():
    story = Story()
    story.say(1, VICTIM, "LOCK_NAME lock=64 :first_lock")
    inversion(story)
    story.say(200, VICTIM, "LOCK_NAME lock=64 :next_at_that_address")
    inversion(story, ms=300, length_ms=30)
    assert [stall["chain"][0]["lock"] for stall in story.stalls()] == ["first_lock",
                                                                       "next_at_that_address"]


def test_a_pool_is_one_group_and_its_threads_are_told_apart():
    story = Story()
    for number, tid in enumerate([21, 22, 23]):
        story.thread(tid, "worker", 50)
        ms = 100 * number + 10
        story.start(ms - 1, HOG)
        story.wake(ms, tid)
        story.switch(ms + 30 + number, tid, SLEEPING)
        story.switch(ms + 40, IDLE, SLEEPING)
    groups = stint_json("why", story.save())["groups"]
    assert [(group["count"], group["threads"]) for group in groups] == [(3, 3)]
    assert groups[0]["text"].startswith(
        "worker [23] (FIFO 50) and 2 more of that name stalled 3 times; worst 32.0 ms")


def test_the_threads_left_out_of_the_table_are_counted_and_the_listed_are_timed():
    story = Story()
    for tid in range(100, 350):
        story.thread(tid, f"t{tid}", 0)
        story.wake(tid, tid)
        story.switch(tid + 0.25, tid)
        story.switch(tid + 0.5, IDLE, SLEEPING)
    assert "... and 238 more\n" in stint("why", story.save()).stdout
    threads = stint_json("why")["threads"]
    assert [thread["latency"]["worst_ns"] for thread in threads] == [MS // 4] * 200


def test_a_stall_of_more_switches_than_the_history_holds_is_explained():
    """The victim gets a microsecond in each turn; the hog has three quarters of the rest."""
    story, turns = Story(), 120_000
    story.start(0, VICTIM)
    for turn in range(turns):
        ms = 0.1 * turn
        story.switch(ms + 0.001, HOG)
        story.switch(ms + 0.075, OTHER, SLEEPING)
        story.switch(ms + 0.1, VICTIM, SLEEPING)
    story.switch(0.1 * turns + 5, IDLE, SLEEPING)
    stall, = stint_json("why", story.save(0.1 * turns + 10), "--thread", "victim")["stalls"]
    assert verdict(stall)[1:] == ("preempted", "hog", pytest.approx(12000, abs=1))
    assert "unknown" not in stall["split_ns"] and stall["estimated"]
    assert stall["chain"][0]["duration_ns"] == pytest.approx(0.74 * 12000 * MS, rel=0.03)


def test_the_remedy_for_a_crowd_is_not_to_outrank_one_of_it():
    story = Story()
    story.thread(VICTIM, "victim", 0)
    story.wake(10, VICTIM)
    for number, tid in enumerate(range(20, 26)):
        story.thread(tid, f"rival{tid}", 0)
        story.switch(10 + 30 * number, tid, SLEEPING)
    story.switch(190, VICTIM, SLEEPING)
    story.switch(191, IDLE, SLEEPING)
    assert story.only()["remedy"].startswith("too many threads wanted the CPU")


def test_called_by_finds_a_short_stall_among_more_than_are_kept():
    story = inversion(Story(), length_ms=5)
    for number in range(10_100):
        preemption(story, 200 + 20 * number + number % 7, 6)
    options = "why", story.save(300_000), "--thread", "victim", "--deadline", "4ms"
    stalls = stint_json(*options, "--called-by", "load_settings")["stalls"]
    assert [verdict(stall)[1] for stall in stalls] == ["priority-inversion"]
