"""Made-up traces whose every figure is known."""

from support import make_trace

MS = 1_000_000
ORIGIN = 1000 * MS
ENCODER, LOGGER, INDEXER = 11, 12, 13
PRIO = {0: 120, ENCODER: 49, LOGGER: 89, INDEXER: 69}
RUNNING, READY, SLEEPING, BLOCKED = 1, 2, 3, 4


class Story:
    """Events on one CPU, with times in milliseconds."""

    def __init__(self, events, **facts):
        facts = {"events": events, "source": "test", "exact": 1, "cpus": 1, **facts}
        self.facts = [f"fact {key}={value}" for key, value in facts.items()]
        self.lines = []
        self.running = 0
        self.add(0, "BEGIN", tid=-1)

    def add(self, ms, text, tid=None):
        self.lines.append((ORIGIN + round(ms * MS), self.running if tid is None else tid, text))

    def thread(self, tid, name, pid=ENCODER):
        self.add(0, f"THREAD pid={pid} policy=1 prio={PRIO.get(tid, 49)} flags=2 :{name}", tid)
        self.add(0, f"THREAD_STATE state={SLEEPING} prio={PRIO.get(tid, 49)}", tid)

    def wake(self, ms, tid):
        from_irq = int(not self.running)
        self.add(ms, f"WAKEUP woken_tid={tid} prio={PRIO.get(tid, 49)} flags={from_irq}")

    def switch(self, ms, tid, left=READY, blur_ms=0):
        self.add(ms, f"SWITCH next_tid={tid} prev_state={left} next_prio={PRIO.get(tid, 49)} "
                 f"prev_prio={PRIO.get(self.running, 49)} uncertainty_ns={round(blur_ms * MS)}")
        self.running = tid

    def work(self, begin_ms, end_ms, stack):
        for ms in range(begin_ms, end_ms):
            self.add(ms + 0.5, f"SAMPLE stack={stack} weight={MS}")

    def write(self, path, end_ms):
        self.add(end_ms, "END", tid=-1)
        lines = sorted(self.lines, key=lambda line: line[0])
        return make_trace(path, self.facts + [f"{ns} 0 {tid} {text}" for ns, tid, text in lines])


def plain_frame(story, ms):
    story.wake(ms, ENCODER)
    story.switch(ms + 0.1, ENCODER)
    story.add(ms + 0.2, f"SPAN_BEGIN deadline_ns={10 * MS} :frame")
    story.add(ms + 0.3, "LOCK_ACQUIRE lock=64 site=load_settings@config.c:88")
    story.add(ms + 0.4, "LOCK_RELEASE lock=64")
    finish_frame(story, ms, 0)


def finish_frame(story, ms, then):
    story.add(ms + 1, f"ALLOC address={4096 * (ms + 1)} size=1000 stack=main;encode")
    story.add(ms + 1, "CALL_ENTER function=encode")
    story.work(ms + 1, ms + 3, "main;encode;transform@dct.c:12")
    story.work(ms + 3, ms + 4, "main;encode;encode")
    story.add(ms + 4, "CALL_EXIT")
    story.add(ms + 4, f"COUNTER value={ms % 7} :queue")
    story.add(ms + 4.5, "SPAN_END")
    story.switch(ms + 5, then, SLEEPING)
    story.add(ms + 5, "BLOCKED_AT stack=main;next_frame", ENCODER)


def inversion(path):
    """In 1 s, `encoder` has a frame every 20 ms. At 500 ms it waits 50 ms for config_lock, whose
    holder `logger` is kept from the CPU by `indexer`. Later the logger is blocked for 10 ms."""
    story = Story("switches,wakeups,stacks,waits,locks,heap,calls")
    for tid, name in (ENCODER, "encoder"), (LOGGER, "logger"), (INDEXER, "indexer"):
        story.thread(tid, name)
    story.add(0, "LOCK_NAME lock=64 :config_lock", ENCODER)
    for ms in range(0, 500, 20):
        plain_frame(story, ms)
    story.wake(490, LOGGER)
    story.switch(490, LOGGER)
    story.add(491, "LOCK_ACQUIRE lock=64 site=flush_log@log.c:41")
    story.add(492, "MARK :rotate")
    story.wake(495, INDEXER)
    story.switch(495, INDEXER)
    story.work(495, 500, "main;crunch@index.c:12")
    story.wake(500, ENCODER)
    story.switch(500, ENCODER)
    story.add(500, f"SPAN_BEGIN deadline_ns={10 * MS} :frame")
    story.add(500.1, f"WAIT_BEGIN lock=64 stack=main;load_settings@config.c:88 holder_tid={LOGGER} "
              "holder_site=flush_log@log.c:41")
    story.switch(500.2, INDEXER, SLEEPING)
    story.work(501, 548, "main;crunch@index.c:12")
    story.switch(548, LOGGER, SLEEPING)
    story.add(550, "LOCK_RELEASE lock=64")
    story.wake(550, ENCODER)
    story.switch(550, ENCODER)
    story.add(550.1, f"WAIT_END lock=64 waker_tid={LOGGER}")
    story.add(550.1, "LOCK_ACQUIRE lock=64 site=load_settings@config.c:88")
    story.add(550.2, "LOCK_RELEASE lock=64")
    finish_frame(story, 550, LOGGER)
    story.switch(556, 0, BLOCKED)
    story.wake(566, LOGGER)
    story.switch(566, LOGGER)
    story.switch(567, 0, SLEEPING)
    for ms in range(580, 1000, 20):
        plain_frame(story, ms)
    return story.write(path, 1000)


def crowd_of_names(path):
    """Threads with like names take turns of 1 ms, ten times over. Two are `sort`; `worker-70` is
    always sampled in allocate_stack. Sixty more only sleep, and fill the lanes."""
    story = Story("switches,stacks")
    names = {21: "worker-7", 22: "worker-70", 23: "cat", 31329: "sort", 31330: "sort"}
    for tid, name in [*names.items(), *((tid, f"idler-{tid}") for tid in range(100, 160))]:
        story.thread(tid, name, pid=tid)
    for turn, tid in enumerate([*names] * 10):
        story.switch(turn + 1, tid, SLEEPING)
        stack = {22: "main;allocate_stack", 23: "main;copy"}.get(tid, "main;compare")
        story.work(turn + 1, turn + 2, stack)
    story.switch(51, 0, SLEEPING)
    return story.write(path, 60)


def heaps(path):
    """25 processes each hold 1 MB from 10 to 90 ms. `leaker` leaks 1 kB in each millisecond, and
    frees a block twice at 50.5 ms."""
    story = Story("switches,heap")
    story.thread(11, "leaker")
    story.switch(0.1, 11)
    story.add(0.1, "HEAP_BEGIN", 11)
    for ms in range(1, 100):
        story.add(ms, f"ALLOC address={ms << 12} size=1000 stack=main;remember@notes.c:7", 11)
    story.add(50.1, "ALLOC address=16 size=24 stack=main;open_note@notes.c:20", 11)
    story.add(50.2, "FREE address=16 stack=main;close_note@notes.c:30", 11)
    story.add(50.5, "FREE address=16 stack=main;clean_up@notes.c:40", 11)
    for pid in range(100, 125):
        story.thread(pid, "holder", pid=pid)
        story.add(1, "HEAP_BEGIN", pid)
        story.add(10, "ALLOC address=64 size=1000000 stack=main;load@load.c:3", pid)
        story.add(90, "FREE address=64", pid)
    for ms in range(1, 90):  # ten are possibly lost, and the last ten are still reachable
        story.add(99.2, f"BLOCK_LOST address={ms << 12} reach={3 if 20 <= ms < 30 else 1}", 11)
    story.add(99.2, "BLOCKS_SEARCHED", 11)
    story.add(99.5, "THREAD_EXIT", 11)
    return story.write(path, 100)


def interrupted_inversion(path):
    """`encoder` waits 60 ms for a lock. Its holder is kept from the CPU twice, for 20 ms each time,
    and runs for 15 ms in between."""
    story = Story("switches,wakeups,waits")
    for tid, name in (ENCODER, "encoder"), (LOGGER, "logger"), (INDEXER, "indexer"):
        story.thread(tid, name)
    story.wake(10, ENCODER)
    story.switch(10, ENCODER)
    story.add(10, f"SPAN_BEGIN deadline_ns={10 * MS} :frame")
    story.wake(10, LOGGER)
    story.wake(10, INDEXER)
    story.add(11, f"WAIT_BEGIN lock=64 stack=main;load holder_tid={LOGGER}")
    story.switch(11, INDEXER, SLEEPING)
    story.switch(31, LOGGER, SLEEPING)
    story.wake(46, INDEXER)
    story.switch(46, INDEXER)
    story.switch(66, LOGGER, SLEEPING)
    story.wake(71, ENCODER)
    story.switch(71, ENCODER, SLEEPING)
    story.add(71, f"WAIT_END lock=64 waker_tid={LOGGER}")
    story.add(72, "SPAN_END")
    story.switch(72, 0, SLEEPING)
    return story.write(path, 100)
