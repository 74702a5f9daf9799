"""Made-up traces for `stint why`, where every time is known."""

from support import make_trace, stint_json

MS = 1_000_000
READY, SLEEPING, BLOCKED, STOPPED, DEAD = 2, 3, 4, 5, 6
MUTEX, SPIN, CONDITION, FUTEX = 0, 3, 4, 8
KERNEL, TRACED, RECORDER = 1, 2, 4
START_MS = 2000
IDLE, VICTIM, HOLDER, MIDDLE, HOG, OTHER = 0, 10, 11, 12, 13, 14


class Story:
    """Writes a trace step by step. Times are milliseconds; priorities are FIFO's, or 0."""

    def __init__(self, events="switches,wakeups,irqs,waits", cpus=1, exact=1):
        self.facts = [f"fact events={events}", f"fact cpus={cpus}", f"fact exact={exact}"]
        self.lines, self.prios, self.running = [], {IDLE: 120}, [IDLE] * cpus
        self.end_ms = 400
        for tid, name, priority in [(VICTIM, "victim", 50), (HOLDER, "holder", 10),
                                    (MIDDLE, "middle", 30), (HOG, "hog", 70), (OTHER, "other", 20)]:
            self.thread(tid, name, priority)
        for cpu in range(cpus if "switches" in events else 0):
            self.say(0, IDLE, "THREAD_STATE state=1 prio=120", cpu)

    def say(self, ms, tid, text, cpu=0):
        self.lines.append((round((START_MS + ms) * MS), f"{cpu} {tid} {text}"))

    def thread(self, tid, name, priority, flags=TRACED):
        self.prios[tid] = 99 - priority if priority else 120
        self.say(0, tid, f"THREAD pid=10 policy={int(priority > 0)} prio={self.prios[tid]} "
                         f"flags={flags} :{name}")

    def switch(self, ms, to, state=READY, cpu=0, more=""):
        leaving, self.running[cpu] = self.running[cpu], to
        self.say(ms, leaving, f"SWITCH next_tid={to} prev_state={state} {more} "
                              f"prev_prio={self.prios[leaving]} next_prio={self.prios[to]}", cpu)

    def wake(self, ms, tid, by_timer=True, cpu=0):
        self.say(ms, self.running[cpu],
                 f"WAKEUP woken_tid={tid} prio={self.prios[tid]} flags={int(by_timer)}", cpu)

    def start(self, ms, tid, **options):
        self.wake(ms, tid, **options)
        self.switch(ms, tid, cpu=options.get("cpu", 0))

    def wait(self, ms, tid, lock, holder, kind=MUTEX):
        self.say(ms, tid, f"WAIT_BEGIN lock={lock} type={kind} holder_tid={holder} "
                          "stack=main;load_settings@config.c:88 holder_site=flush_log@log.c:41")

    def hand_over(self, ms, tid, lock):
        releaser = self.running[0]
        self.start(ms, tid, by_timer=False)
        self.say(ms, tid, f"WAIT_END lock={lock} waker_tid={releaser}")

    def cycles(self, first_ms, count, tid=VICTIM, period_ms=10, work_ms=1):
        for ms in range(first_ms, first_ms + count * period_ms, period_ms):
            self.start(ms, tid)
            self.switch(ms + work_ms, IDLE, SLEEPING)

    def save(self, end_ms=None):
        self.say(end_ms or self.end_ms, -1, "END", -1)
        timed = sorted(self.lines, key=lambda line: line[0])
        return make_trace("trace.stint", self.facts + [f"{ns} {text}" for ns, text in timed])

    def stalls(self, *options):
        return stint_json("why", self.save(), *options)["stalls"]

    def only(self, *options):
        stalls = self.stalls(*options)
        assert len(stalls) == 1, [stall["text"] for stall in stalls]
        return stalls[0]


def verdict(stall):
    return (stall["thread"]["name"], stall["cause"], stall["culprit"]["name"],
            stall["duration_ns"] / MS)
