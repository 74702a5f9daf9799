import random
import re

from support import make_trace, named, stint, stint_csv, stint_json


def service(path, seed, cycles, parse_us=300, lock_us=50, delay_us=20, lost=()):
    """A thread that wakes every 2 ms, takes a lock, parses and replies, with jitter."""
    rng = random.Random(seed)
    lines = ["fact events=switches,wakeups,stacks,waits", "fact cpus=1", "1 -1 -1 BEGIN",
             f"1 -1 {seed} THREAD pid={seed} prio=120 :server",
             f"1 -1 {seed} LOCK_NAME lock=64 :table_lock"]
    for cycle in range(cycles):
        now = (cycle + 1) * 2_000_000
        if cycle in lost:
            lines.append(f"{now + 1_999_999} 0 -1 LOSS classes=511 gap_ns=1999999")
            continue
        delay, lock, parse, reply = (int(us * 1000 * rng.uniform(0.5, 1.5))
                                     for us in (delay_us, lock_us, parse_us, 200))
        lines.append(f"{now} 0 0 WAKEUP woken_tid={seed}")
        now += delay
        lines += [f"{now} 0 0 SWITCH next_tid={seed}", f"{now} 0 {seed} WAIT_BEGIN lock=64"]
        now += lock
        lines.append(f"{now} 0 {seed} WAIT_END lock=64")
        for function, length in ("parse", parse), ("reply", reply):
            if rng.random() < length / 1e6:
                lines.append(f"{now} 0 {seed} SAMPLE stack=main;{function} weight=1000000")
            now += length
        lines.append(f"{now} 0 {seed} SWITCH next_tid=0 prev_state=3")
    return make_trace(path, lines)


def changes(before, after):
    return {(row["measure"], row["name"], row["verdict"])
            for row in stint_csv("diff", before, after) if row["verdict"] != "same"}


def test_noise_and_length_are_no_change():
    before = service("before", 100, 500)
    for seed in range(101, 111):
        assert changes(before, service("after", seed, 300 + seed % 10 * 200)) == set()
    assert stint("diff", before, "after").stdout.count("no change beyond the noise") == 4


def test_a_gap_is_no_change():
    before = service("before", 1, 1000)
    assert changes(before, service("after", 2, 1000, lost=range(200, 800))) == set()


def test_planted_changes_are_found_and_nothing_else():
    before = service("before", 1, 2000)
    after = service("after", 2, 3000, parse_us=600, lock_us=10, delay_us=100)
    assert changes(before, after) == {
        ("threads", "server", "up"), ("threads", "idle", "down"), ("functions", "parse", "up"),
        ("locks", "table_lock", "down"), ("latency", "server", "up")}
    parse = named(stint_json("diff", before, after)["functions"], "parse")
    assert abs(parse["change"] - 15) < parse["noise"] < 5
    assert "parse" in stint("diff", before, after).stdout


def test_check_fails_only_for_the_worse():
    before = service("before", 1, 2000)
    stint("diff", "--check", before, service("same", 2, 3000))
    stint("diff", "--check", before, service("better", 2, 3000, parse_us=100, lock_us=10))
    done = stint("diff", "--check", before, service("worse", 2, 3000, parse_us=600), status=1)
    assert re.search(r"worse .* parse", done.stdout) and "got worse" in done.stderr
    other = make_trace("other", ["fact events=heap", "1 -1 -1 BEGIN", "9999 -1 -1 END"])
    assert "nothing" in stint("diff", "--check", before, other, status=1).stderr


def job(path, steps, syncs=False, writes=1, block_bytes=64, bystander_us=0):
    """A command that runs to its end: each step computes for 1 ms, allocates and writes."""
    lines = ["fact events=switches,stacks,syscalls,calls,heap", "fact cpus=2", "fact exit_status=0",
             "1 -1 -1 BEGIN", "1 -1 7 THREAD pid=7 flags=2 :job", "1 -1 8 THREAD pid=8 :cron",
             "1 0 0 SWITCH next_tid=7", "1 1 0 SWITCH next_tid=8"]
    now = 1
    for step in range(steps):
        lines += [f"{now} 0 7 CALL_ENTER function=step",
                  f"{now} 0 7 ALLOC address={4096 * (step + 1)} size={block_bytes} stack=main;step",
                  f"{now} 0 7 SAMPLE stack=main;step weight=1000000"]
        lines += [f"{now} 0 7 SYSCALL_{edge} number=1"
                  for edge in ("ENTER", "EXIT")] * writes
        now += 1_000_000
        lines.append(f"{now} 0 7 CALL_EXIT")
        if step == bystander_us // 1000:
            lines.append(f"{now} 1 8 SWITCH next_tid=0 prev_state=3")
        if syncs:
            lines += [f"{now} 0 7 SWITCH next_tid=0 prev_state=4",
                      f"{now} 0 7 BLOCKED_AT stack=main;commit;fsync",
                      f"{now + 9_000_000} 0 0 SWITCH next_tid=7"]
            now += 9_000_000
    return make_trace(path, lines)


def regressions(before, after):
    found = {(row["measure"], row["name"]) for row in stint_csv("diff", before, after)
             if row["regression"] == "true"}
    stint("diff", "--check", before, after, status=1 if found else 0)
    return found


def test_whole_runs():
    before = job("before", 200)
    assert regressions(before, job("after", 200, bystander_us=150_000)) == set()
    assert regressions(before, job("after", 100)) == set()
    assert regressions(before, job("after", 200, syncs=True)) == {
        ("run", "elapsed"), ("waits", "fsync < commit"), ("blocked", "job")}
    assert regressions(before, job("after", 200, writes=3)) == {("syscalls", "write")}
    assert regressions(before, job("after", 200, block_bytes=1024)) == {
        ("heap", "at the peak"), ("heap", "never freed"), ("allocated_bytes", "step")}
    # Every share is as it was.
    assert regressions(before, job("after", 400)) >= {
        ("run", "elapsed"), ("run", "CPU"), ("calls", "step"), ("allocations", "step")}
    assert named(stint_json("diff", before, "after")["calls"], "step")["after"] == 400
    each_second = stint_json("diff", before, "after", "--to", "100ms")
    assert each_second["run"] is None and named(each_second["calls"], "step")["verdict"] == "same"
