"""`stint why` on made-up event loops, requests and queues: where a thread idles, and its jobs."""

import pytest

from support import named, stint, stint_json
from why_stories import (DEAD, HOG, HOLDER, IDLE, KERNEL, MS, OTHER, RECORDER, SLEEPING, VICTIM,
                         Story, verdict)

TICK = "main;loop@loop.c:20;clock_nanosleep"


def loop_story(**options):
    story = Story(events=options.pop("events", "switches,wakeups,irqs,stacks"), **options)
    for tid, name in [(VICTIM, "victim"), (HOLDER, "holder"), (OTHER, "other"), (HOG, "hog")]:
        story.thread(tid, name, 0)
    return story


def sleep(story, ms, stack, then=IDLE):
    tid = story.running[0]
    story.switch(ms, then, SLEEPING)
    if stack:
        story.say(ms, tid, f"BLOCKED_AT stack={stack}")


def ticks(story, first_ms, count, seen_one_in=1):
    for turn in range(count):
        story.start(first_ms + 10 * turn, VICTIM)
        sleep(story, first_ms + 10 * turn + 1, TICK if turn % seen_one_in == 0 else None)


def with_a_wait(stack, end_wait=lambda story: story.start(501, VICTIM), **options):
    """A loop of 10 ms that waits from 401 ms to 501 ms."""
    story = loop_story()
    ticks(story, 0, 40, **options)
    story.start(400, VICTIM)
    sleep(story, 401, stack)
    end_wait(story)
    sleep(story, 502, TICK)
    ticks(story, 510, 10, **options)
    story.end_ms = 610
    return story


@pytest.mark.parametrize("seen_one_in", [1, 13], ids=["every stack", "few stacks"])
@pytest.mark.parametrize("call, cause, said", [
    ("clock_nanosleep", "sleep", "slept 100 ms, in retry (loop.c:7) < loop (loop.c:24)"),
    ("poll", "timeout",
     "waited 100 ms in retry (loop.c:7) < loop (loop.c:24), until it timed out")])
def test_a_wait_anywhere_else_holds_a_loop_up(call, cause, said, seen_one_in):
    stack = f"main;loop@loop.c:24;retry@loop.c:7;{call}"
    stall = with_a_wait(stack, seen_one_in=seen_one_in).only()
    assert verdict(stall) == ("victim", cause, "victim", 100) and stall["confident"]
    assert (stall["chain"][0]["text"], stall["chain"][0]["function"]) == (said, "retry")
    assert [(frame["name"], frame["own"]) for frame in stall["chain"][0]["stack"]] == [
        (call, False), ("retry", True), ("loop", True), ("main", True)]
    assert f"    | {call}  program\n    | retry (loop.c:7)  program\n" in stint(
        "why", "--stacks").stdout
    assert named(stint_json("why")["threads"], "victim")["worst_late_ns"] == 101 * MS


def test_a_longer_sleep_from_the_same_place_is_told_without_confidence():
    stall = with_a_wait(TICK).only()
    assert verdict(stall)[1:3] == ("sleep", "victim") and not stall["confident"]


@pytest.mark.parametrize("call, cause, words", [
    ("sem_wait", "lock", ": lock"), ("write", "peer", ": a full pipe or socket"),
    ("waitpid;do_wait", "peer", ": waiting for a child"),
    ("pthread_cond_wait", "peer", ": waiting for another thread")])
def test_a_wait_is_followed_to_whoever_ended_it(call, cause, words):
    def end_wait(story):
        story.start(401, HOLDER)
        story.say(450, HOLDER, "SAMPLE stack=main;flash@flash.c:9 weight=1000000")
        story.wake(501, VICTIM, by_timer=False)
        sleep(story, 501, None, then=VICTIM)
    stall = with_a_wait(f"main;loop@loop.c:24;{call}", end_wait).only()
    assert verdict(stall) == ("victim", cause, "holder", 100) and stall["text"].endswith(words)
    assert stall["chain"][-1]["function"] == "flash"


@pytest.mark.parametrize("from_device, cause, culprit", [(False, "peer", "holder"),
                                                         (True, "io", "victim")])
def test_a_packet_leads_to_its_sender_only_if_that_is_on_this_machine(from_device, cause, culprit):
    def end_wait(story):
        story.start(401, HOLDER)
        if from_device:
            story.say(500.9, HOLDER, "IRQ_ENTER irq=9")
            story.say(500.99, HOLDER, "IRQ_EXIT irq=9")
        story.say(500.995, HOLDER, "IRQ_ENTER irq=0x10003")
        story.wake(501, VICTIM)
        story.say(501, HOLDER, "IRQ_EXIT irq=0x10003")
        sleep(story, 501, None, then=VICTIM)
    stall = with_a_wait("main;loop@loop.c:24;recv", end_wait).only()
    assert verdict(stall) == ("victim", cause, culprit, 100)


def test_a_wait_that_is_tried_again_is_no_timeout():
    def end_wait(story):
        story.start(401, HOLDER)
        for ms in range(406, 500, 5):
            story.start(ms, VICTIM)
            sleep(story, ms + 0.01, "main;loop@loop.c:24;pthread_cond_timedwait", then=HOLDER)
        story.wake(501, VICTIM, by_timer=False)
        sleep(story, 501, None, then=VICTIM)
    stall = with_a_wait("main;loop@loop.c:24;pthread_cond_timedwait", end_wait).only()
    assert verdict(stall) == ("victim", "peer", "holder", 100)


def test_a_wait_for_good_is_an_unfinished_stall_however_long_it_lasts():
    story = loop_story()
    ticks(story, 0, 40)
    story.start(400, VICTIM)
    sleep(story, 401, "main;loop@loop.c:24;read;pipe_read")
    story.end_ms = 600_000
    stall = story.only()
    assert verdict(stall)[1:3] == ("hang", "victim") and stall["unfinished"] and stall["confident"]


def test_starting_up_and_shutting_down_are_no_stall():
    story = loop_story()
    story.facts.append("fact command=victim")
    story.start(0, VICTIM)
    sleep(story, 1, TICK)
    story.start(2, VICTIM)
    sleep(story, 90, "main;configure;poll")
    ticks(story, 200, 40)
    story.start(600, VICTIM)
    sleep(story, 680, "main;pthread_join")
    story.start(1500, VICTIM)
    story.say(1501, VICTIM, "THREAD_EXIT")
    story.switch(1501, IDLE, DEAD)
    story.end_ms = 1600
    assert story.stalls() == []


def test_an_interpreter_may_come_to_its_idle_wait_in_another_way():
    story = loop_story()
    for turn in range(60):
        story.start(10 * turn, VICTIM)
        caller = "eval_slowly" if 20 <= turn < 28 else "eval"
        sleep(story, 10 * turn + 1, f"main;{caller};time_sleep;clock_nanosleep")
    story.end_ms = 600
    assert story.stalls("--deadline", "5ms") == []


def serve(story, slow_ms):
    """Requests come at random, and the 40th takes `slow_ms`."""
    ms = 0
    for turn in range(60):
        story.start(ms, VICTIM)
        ms += slow_ms if turn == 40 else 0.3
        sleep(story, ms, "main;loop@loop.c:20;epoll_wait")
        ms += 1 + turn * turn * 7 % 23
    story.end_ms = ms
    return story


def test_one_slow_request_among_others_that_come_at_random():
    stall = serve(loop_story(), 80).only()
    assert verdict(stall) == ("victim", "overrun", "victim", 80) and stall["symptom"] == "long-job"
    assert serve(loop_story(), 8).stalls() == []
    stint("why", "--deadline", "5ms", "--check", status=1)
    stint("why", "--deadline", "10ms", "--check")


def test_extra_work_goes_before_the_turns_that_it_has_to_take():
    story = loop_story()
    ticks(story, 0, 40)
    story.start(400, VICTIM)
    for ms in range(400, 600, 30):
        story.switch(ms + 10, HOG)
        story.switch(ms + 30, VICTIM)
    sleep(story, 611, TICK)
    story.end_ms = 615
    stall = story.only("--thread", "victim")
    assert verdict(stall) == ("victim", "overrun", "victim", 211) and stall["confident"]
    assert stall["split_ns"]["preempted"] == 140 * MS and "real-time" not in stall["remedy"]


def test_catching_up_on_a_queue_belongs_to_the_wait_before_it():
    story = loop_story()
    for ms in [*range(0, 400, 10), *range(700, 800, 10)]:
        story.start(ms, VICTIM)
        sleep(story, ms + 6.5, TICK)
    story.start(400, VICTIM)
    sleep(story, 400, "main;loop@loop.c:24;pthread_mutex_lock")
    story.start(400, HOLDER)
    story.wake(500, VICTIM, by_timer=False)
    sleep(story, 500, None, then=VICTIM)
    sleep(story, 695, TICK)
    story.end_ms = 800
    stall = story.only()
    assert verdict(stall) == ("victim", "lock", "holder", 100)
    assert stall["catch_up_ns"] == 188.5 * MS


def test_a_stage_that_never_catches_up():
    story = loop_story()
    story.switch(0, OTHER)
    sleep(story, 0.1, "main;encode;pthread_cond_wait")
    for ms in range(10, 600, 10):
        story.start(ms, VICTIM)
        if ms == 100:
            story.wake(ms + 0.1, OTHER, by_timer=False)
        sleep(story, ms + 0.2, TICK, then=OTHER if ms >= 100 else IDLE)
    story.end_ms = 600
    stall = story.only()
    assert verdict(stall)[:3] == ("other", "overrun", "other") and stall["symptom"] == "backlog"
    assert "victim, which woke it, went through 49 more cycles" in stall["symptom_text"]


def gate(story, *options):
    return stint("why", story.save(), "--check", *options, status=None)


def test_the_gate_fails_where_others_cannot_be_seen():
    story = loop_story(events="switches")
    story.lines = [line for line in story.lines if "THREAD_STATE" not in line[1]]
    story.prios[-1] = 1000
    story.running = [-1]
    for ms in [0, 7, 30, 34, 200]:
        story.switch(ms, VICTIM)
        story.switch(ms + 1, -1, SLEEPING)
    done = gate(story, "--deadline", "20ms")
    assert done.returncode == 1 and "cannot tell: victim was off the CPU for 165 ms" in done.stderr


def test_the_gate_fails_on_a_cycle_that_was_left_out():
    story = loop_story()
    story.cycles(0, 20)
    story.cycles(300, 10)
    assert gate(story).returncode == 0
    done = gate(story, "--deadline", "20ms")
    assert done.returncode == 1 and "victim began a cycle 100 ms late" in done.stderr


def test_a_switch_that_polls_could_not_place_makes_no_stall():
    story = Story(exact=0)
    blur = f"flags=2 uncertainty_ns={MS}"
    for ms in range(0, 50, 5):
        story.switch(ms, VICTIM, more=blur)
        story.switch(ms + 2, IDLE, SLEEPING, more=blur)
    story.switch(95, VICTIM, more=blur)
    story.switch(97, HOG, more=blur)
    story.switch(214, VICTIM, SLEEPING, more=f"flags=2 uncertainty_ns={218 * MS}")
    story.switch(215, IDLE, SLEEPING, more=blur)
    assert story.stalls() == []
    assert "could not time well enough" in gate(story, "--deadline", "50ms").stderr
    assert "timed only to within" in gate(story, "--deadline", "500us", "--thread", "other").stderr


def test_names_and_remedies_make_sense():
    story = Story()
    story.thread(HOG, "victim", 70, flags=0)
    story.thread(OTHER, "stack-sampler", 99, RECORDER)
    story.thread(HOLDER, "kworker/0:1", 0, KERNEL)
    for ms, hog, held in [(100, HOG, VICTIM), (200, OTHER, VICTIM), (300, HOG, HOLDER)]:
        story.start(ms - 1, hog)
        story.wake(ms, held)
        story.switch(ms + 30, held, SLEEPING)
        story.switch(ms + 31, IDLE, SLEEPING)
    said = stint("why", story.save(), "--thread", VICTIM, "--thread", HOLDER).stdout
    assert "raise victim [10] above victim [13]" in said and "raise kworker" not in said
    assert "stint's own stack-sampler (FIFO 99) ran" in said
