import random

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
