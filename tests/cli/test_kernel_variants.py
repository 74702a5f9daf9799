"""One history, printed as different kernels and tools print it, gives one result."""

import subprocess
import time

import pytest
from support import STINT, events, named, needs_root, program, stint, stint_csv, stint_json

IDLE, WORKER, HOG = ("swapper/0", 0, 120), ("worker", 200, 120), ("hog", 300, 29)
KWORKER, FILLER = ("kworker/0:1", 9, 120), ("filler", 400, 139)
IRQ_THREAD = ("irq/40-eth0", 90, 49)
MEANINGS = "ready preempted sleeping blocked stopped traced exited idle".split()
ENCODINGS = {
    "3.10": "R R+ S D|K T|K t|K x S",
    "4.4": "R R+ S D T|K t|K x D|N",
    "4.4 as numbers": "0 2048 1 130 132 136 64 1026",
    "4.14": "S R+ D T t X P R+",
    "4.14 as numbers": "1 256 2 4 8 16 64 256",
    "4.14.0 as numbers": "0x1 0x1000 0x2 0x4 0x8 0x10 0x20 0x100",
    "4.14 by trace-cmd": "S R D T t Z x R",
    "6.1": "R R+ S D T t Z I",
    "6.1 by trace-cmd": "R R S D T t X W",
}


class Text:
    def __init__(self, encoding="6.1"):
        self.states = dict(zip(MEANINGS, ENCODINGS[encoding].split()))
        self.by_plugin = "trace-cmd" in encoding
        self.lines, self.time_us, self.running = [], 100_000_000, {}

    def event(self, after_us, text, cpu=0):
        self.time_us += after_us
        name, tid, _ = self.running.get(cpu, IDLE)
        self.lines.append(f"{name}-{tid} [{cpu:03}] d..2 {self.time_us / 1e6:.6f}: {text}")

    def wake(self, after_us, thread):
        self.event(after_us, "sched_waking: comm=%s pid=%d prio=%d target_cpu=000" % thread)

    def switch(self, after_us, meaning, to, cpu=0):
        form = ("%s:%d [%d] %s ==> %s:%d [%d]" if self.by_plugin else
                "prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s ==> "
                "next_comm=%s next_pid=%d next_prio=%d")
        fields = (*self.running.get(cpu, IDLE), self.states[meaning], *to)
        self.event(after_us, "sched_switch: " + form % fields, cpu)
        self.running[cpu] = to

    def report(self):
        assert "skipped" not in stint("import", "-", input="\n".join(self.lines) + "\n").stderr
        return stint_json("report")


@pytest.mark.parametrize("between", [IDLE, FILLER], ids=["idle at times", "never idle"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_states(encoding, between):
    text = Text(encoding)
    text.running[0] = between
    for rest in ["sleeping"] * 10 + ["blocked", "stopped", "traced", "exited"]:
        text.wake(1000, WORKER)
        text.switch(10, "ready", WORKER)
        for preemption in ("ready", "preempted"):
            text.wake(100, HOG)
            text.switch(0, preemption, HOG)
            text.switch(300, "sleeping", WORKER)
        if rest == "exited":
            text.event(0, "sched_process_exit: comm=worker pid=200 prio=120")
        text.switch(100, rest, between)
    worker = named(text.report()["threads"], "worker")
    left = [row["prev_state"] for row in stint_csv("switches") if row["prev_tid"] == "200"]
    assert "".join(left) == "RRS" * 10 + "RRD" + "RRT" * 2 + "RRX"
    assert (worker["preemptions"], worker["ready_ns"]) == (28, 14 * 610_000)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_kernel_worker_that_goes_idle_is_told_from_one_that_is_preempted(encoding):
    text = Text(encoding)
    for _ in range(3):
        text.wake(5000, KWORKER)
        text.switch(10, "ready", KWORKER)
        text.wake(100, HOG)
        text.switch(0, "preempted", HOG)
        text.switch(300, "sleeping", KWORKER)
        text.switch(100, "idle", IDLE)
    text.wake(5000, HOG)
    assert named(text.report()["threads"], "kworker/0:1")["ready_ns"] == 3 * 310_000


def test_a_tid_that_returns_after_an_exit_is_a_new_thread():
    text = Text()
    for name, pause_us in ("first", 10), ("second", 10), ("second", 500_000):
        text.switch(pause_us, "ready", (name, 50, 120))
        text.switch(100, "exited", IDLE)
    text.switch(10, "ready", ("second", 50, 120))  # a zombie that had to wait for a lock
    text.switch(5, "exited", IDLE)
    assert sorted((row["name"], row["run_ns"]) for row in text.report()["threads"]
                  if row["tid"] == 50) == [("first", 100_000), ("second", 100_000),
                                           ("second", 105_000)]


def preempted_soft_irqs(ends=True):
    """As under PREEMPT_RT. The thread goes on with its soft IRQ on another CPU."""
    text = Text()
    text.switch(0, "ready", FILLER, cpu=1)
    for turn in range(40):
        text.wake(50_000, IRQ_THREAD)
        text.switch(10, "ready", IRQ_THREAD)
        text.event(10, "softirq_entry: vec=3 [action=NET_RX]")
        text.wake(30, HOG)
        text.switch(10, "preempted", HOG)
        text.wake(40, WORKER)
        text.switch(30_000 if turn == 20 else 200, "sleeping", WORKER)
        text.switch(200, "sleeping", IDLE)
        text.switch(0, "ready", IRQ_THREAD, cpu=1)
        if ends:
            text.event(50, "softirq_exit: vec=3 [action=NET_RX]", cpu=1)
        text.switch(10, "sleeping", FILLER, cpu=1)
    return text.report()


def test_a_preempted_soft_irq_has_only_its_own_time():
    irq = named(preempted_soft_irqs()["irqs"], "softirq NET_RX")
    assert (irq["count"], irq["time_ns"], irq["worst_ns"]) == (40, 40 * 90_000, 90_000)
    said = stint("why", "--thread", "worker").stdout
    assert said.splitlines()[1].endswith("not running for 30.0 ms: hog (RT 70) ran")


def test_soft_irqs_whose_ends_were_not_traced_take_next_to_no_time():
    assert sum(irq["time_ns"] for irq in preempted_soft_irqs(ends=False)["irqs"]) <= 100_000


@needs_root
@pytest.mark.parametrize("source, offset_s", [("bpf", 100_000), ("perf", 100_000), ("perf", -5),
                                              ("poll", 100_000)])
def test_a_recording_in_a_time_namespace_is_on_that_clock(source, offset_s):
    before_s = time.monotonic() + offset_s
    subprocess.run(["unshare", "--time", "--fork", f"--monotonic={offset_s}", STINT, "record",
                    "--source", source, "-F", "5000", "--", program("tests/programs/pingpong.c"),
                    "2000"], check=True)
    after_s = time.monotonic() + offset_s
    found = events("trace.stint")
    assert before_s < found[0]["time_ns"] / 1e9 and found[-1]["time_ns"] / 1e9 < after_s
    # What came too early would be moved up to the start.
    assert len({event["time_ns"] for event in found if event["kind"] == "SWITCH"}) > 1
    assert len({event["time_ns"] for event in found if event["kind"] == "SAMPLE"}) > 1
