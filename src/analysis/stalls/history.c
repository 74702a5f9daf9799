#include "analysis/stalls/history.h"

#include "analysis/stalls.h"
#include "base/clock.h"

#include <string.h>

/* A ring grows while its oldest item is still needed, within these sizes. */
#define RING_BYTES_MOST (12 << 20)
#define RING_BYTES_LEAST (4 << 10) /* even if all the rings together are then over their limit */
#define RING_ITEMS_LEAST 8
#define HISTORY_BYTES_MOST (80 << 20)
#define HISTORY_BYTES_LEAST (6 << 20) /* below this, rings keep the size that a burst gave them */

uint32_t ring_seek(const struct time_ring *ring, uint64_t time_ns)
{
    uint32_t first = 0;
    for (uint32_t past = ring->count; first < past;) {
        uint32_t middle = first + (past - first) / 2;
        if (((const uint64_t *)ring_at(ring, middle))[1] > time_ns)
            past = middle;
        else
            first = middle + 1;
    }
    return first;
}

static void drop_oldest(struct time_ring *ring, uint32_t count)
{
    ring->first = (ring->first + count) & (ring->capacity - 1);
    ring->count -= count;
}

static uint32_t count_stale(const struct history *history, const struct time_ring *ring)
{
    return ring_seek(ring, history->needed_from_ns - MIN(ring->spare_ns, history->needed_from_ns));
}

static void resize(struct history *history, struct time_ring *ring, uint32_t capacity)
{
    uint8_t *items = g_malloc_n(capacity, ring->item_size);
    if (ring->count) {
        size_t before_wrap = MIN(ring->count, ring->capacity - ring->first);
        uint8_t *rest = mempcpy(items, ring_at(ring, 0), before_wrap * ring->item_size);
        memcpy(rest, ring->items, (ring->count - before_wrap) * ring->item_size);
    }
    history->bytes += (size_t)capacity * ring->item_size - (size_t)ring->capacity * ring->item_size;
    g_free(ring->items);
    ring->items = items;
    ring->capacity = capacity;
    ring->first = 0;
}

static void shrink(struct history *history, struct time_ring *ring)
{
    uint32_t capacity = ring->capacity;
    drop_oldest(ring, count_stale(history, ring));
    while (capacity > RING_ITEMS_LEAST &&
           (capacity / 2 >= ring->count ||
            (size_t)capacity * ring->item_size > history->ring_bytes_most))
        capacity /= 2;
    drop_oldest(ring, ring->count - MIN(ring->count, capacity));
    if (capacity < ring->capacity)
        resize(history, ring, capacity);
}

/* Gives back what is no longer needed, and then takes from the largest rings, so that the busiest
 * threads do not crowd out the one that is stalled. */
static void reclaim(struct history *history)
{
    for (history->ring_bytes_most = RING_BYTES_MOST;; history->ring_bytes_most /= 2) {
        for (size_t i = 0; i < history->thread_count; i++) {
            shrink(history, &history->threads[i].phases);
            shrink(history, &history->threads[i].samples);
            shrink(history, &history->threads[i].waits);
        }
        for (int cpu = 0; cpu < history->state->cpu_count; cpu++) {
            shrink(history, &history->cpus[cpu].stints);
            shrink(history, &history->cpus[cpu].irqs);
            shrink(history, &history->cpus[cpu].real_time);
        }
        if (history->bytes <= HISTORY_BYTES_MOST / 4 * 3 ||
            history->ring_bytes_most <= RING_BYTES_LEAST)
            break;
    }
    history->bytes_most = MAX(CLAMP(2 * history->bytes, HISTORY_BYTES_LEAST, HISTORY_BYTES_MOST),
                              history->bytes / 2 * 3);
}

static void make_room(struct history *history, struct time_ring *ring, uint32_t item_size)
{
    uint32_t stale = count_stale(history, ring);
    ring->item_size = item_size;
    if (stale > ring->count / 4)
        drop_oldest(ring, stale);
    else if (2 * (size_t)ring->capacity * item_size > history->ring_bytes_most)
        drop_oldest(ring, ring->count / 16 + 1);
    else
        resize(history, ring, MAX(2 * ring->capacity, RING_ITEMS_LEAST));
}

static inline void *ring_add(struct history *history, struct time_ring *ring, uint32_t item_size)
{
    if (ring->count == ring->capacity)
        make_room(history, ring, item_size);
    __builtin_prefetch(ring_at(ring, ring->count + 2), 1);
    return ring_at(ring, ring->count++);
}

void history_add(struct history *history, const struct thread *thread, const struct phase *phase)
{
    if (history->bytes > history->bytes_most)
        reclaim(history);
    *(struct phase *)ring_add(history, &history->threads[thread->index].phases, sizeof *phase) =
        *phase;
}

/* In place: a copy of what has just been written field by field would stall the CPU. */
static inline void describe_stint(struct phase *phase, const struct interval *stint,
                                  uint64_t end_ns)
{
    memset(phase, 0, sizeof *phase);
    phase->begin_ns = MIN(stint->begin_ns, end_ns);
    phase->end_ns = end_ns;
    phase->other = stint->thread->index;
    phase->prio = (int16_t)stint->prio;
    phase->cpu = (int16_t)stint->cpu;
    phase->doing = stint->thread->index == THREAD_INDEX_UNKNOWN ? DOING_UNKNOWN : DOING_RUN;
}

static void take_interval(void *self, const struct interval *interval)
{
    struct history *history = self;
    if (interval->state != STATE_RUNNING)
        return;
    struct cpu_history *cpu = &history->cpus[interval->cpu];
    struct time_ring *stints = &cpu->stints;
    if (interval->thread->index == THREAD_INDEX_IDLE && stints->count &&
        ((struct phase *)ring_at(stints, stints->count - 1))->flags & PHASE_LEFT_READY)
        history->forced_idle_ns = interval->end_ns;
    struct phase *stint = ring_add(history, stints, sizeof *stint);
    describe_stint(stint, interval, interval->end_ns);
    if (interval->next_state == STATE_READY && interval->thread->index > THREAD_INDEX_IDLE)
        stint->flags = PHASE_LEFT_READY;
    if (interval->prio < PRIO_FIRST_NICE && !thread_is_of_rtos(interval->thread)) {
        cpu->real_time.spare_ns = RT_PERIOD_NS;
        *(struct phase *)ring_add(history, &cpu->real_time, sizeof *stint) = *stint;
    }
}

static void take_irq(void *self, const struct irq_span *span)
{
    struct history *history = self;
    if (span->depth)
        return;
    struct time_ring *irqs = &history->cpus[span->cpu].irqs;
    struct phase *phase = irqs->count ? ring_at(irqs, irqs->count - 1) : NULL;
    if (phase && phase->other == span->irq && span->begin_ns <= phase->end_ns + IRQS_JOINED_NS) {
        phase->end_ns = span->end_ns;
        return;
    }
    phase = ring_add(history, irqs, sizeof *phase);
    *phase = (struct phase){.begin_ns = span->begin_ns, .end_ns = span->end_ns, .other = span->irq};
}

static void take_lock_name(struct history *history, const struct thread *thread,
                           const struct event *event)
{
    struct idmap *names = idmap_get(&history->lock_names, (uint32_t)thread->pid);
    if (!names)
        idmap_put(&history->lock_names, (uint32_t)thread->pid, names = g_new0(struct idmap, 1));
    g_autofree char *name = g_strndup((const char *)event->data, event->size);
    if (event->size)
        idmap_put(names, event->as.lock_name.lock,
                  g_string_chunk_insert_const(history->names, name));
    else
        idmap_remove(names, event->as.lock_name.lock);
}

static const char *lock_name(const struct history *history, const struct thread *thread,
                             uint64_t lock)
{
    const struct idmap *names = idmap_get(&history->lock_names, (uint32_t)thread->pid);
    return names ? idmap_get(names, lock) : NULL;
}

static void free_lock_names(void *names)
{
    idmap_free(names, NULL);
    g_free(names);
}

static void take_wait(struct history *history, const struct thread *thread,
                      const struct event *event)
{
    struct time_ring *waits = &history->threads[thread->index].waits;
    struct lock_wait *last = waits->count ? ring_at(waits, waits->count - 1) : NULL;
    if (last && last->end_ns == NEVER_NS) {
        last->end_ns = MAX(event->time_ns, last->begin_ns);
        if (event->kind == KIND_WAIT_END && event->as.wait_end.lock == last->lock) {
            last->failed = event->as.wait_end.result;
            last->releaser = state_thread_if_any(history->state, event->as.wait_end.waker_tid);
        }
    }
    uint64_t last_end_ns = last ? last->end_ns : 0;
    if (event->kind == KIND_WAIT_BEGIN &&
        (wait_is_for_lock(event) || event->as.wait_begin.type == LOCK_FUTEX ||
         event->as.wait_begin.type == LOCK_SEMAPHORE))
        *(struct lock_wait *)ring_add(history, waits, sizeof *last) = (struct lock_wait){
            .begin_ns = MAX(time_before(event, event->as.wait_begin.age_ns), last_end_ns),
            .end_ns = NEVER_NS,
            .lock = event->as.wait_begin.lock,
            .lock_name = lock_name(history, thread, event->as.wait_begin.lock),
            .holder = state_thread_if_any(history->state, event->as.wait_begin.holder_tid),
            .stack = (uint32_t)event->as.wait_begin.stack,
            .holder_site = (uint32_t)event->as.wait_begin.holder_site,
            .type = (uint8_t)event->as.wait_begin.type,
            .flags = (uint8_t)event->as.wait_begin.flags,
        };
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct history *history = self;
    (void)selected;
    if (event->kind == KIND_LOCK_NAME) {
        take_lock_name(history, thread, event);
        return;
    }
    if (thread->index <= THREAD_INDEX_IDLE || thread->index >= history->thread_count)
        return;
    struct thread_history *own = &history->threads[thread->index];
    if (event->kind != KIND_SAMPLE)
        take_wait(history, thread, event);
    else if (event->as.sample.counter == COUNTER_TIME)
        *(struct stack_sample *)ring_add(history, &own->samples, sizeof(struct stack_sample)) =
            (struct stack_sample){event->time_ns, event->time_ns, (uint32_t)event->as.sample.stack};
}

/* Where a ring's next items go is known only once the ring itself has been fetched. */
static void expect(void *self, const struct thread *thread)
{
    struct history *history = self;
    const struct time_ring *before = history->expected;
    history->expected = &history->threads[thread->index].phases;
    prefetch_bytes(history->expected, sizeof(struct time_ring));
    for (uint32_t ahead = 0; before && before->capacity && ahead < 3; ahead++)
        __builtin_prefetch(ring_at(before, before->count + ahead));
}

void history_init(struct history *history, struct pass *pass, const struct activity *activity,
                  GStringChunk *names)
{
    static const uint8_t kinds[] = {KIND_WAIT_BEGIN, KIND_WAIT_END, KIND_SAMPLE, KIND_LOCK_NAME, 0};
    size_t thread_count = pass->selection->catalog->threads->len;
    *history = (struct history){.state = &pass->state,
                                .activity = activity,
                                .names = names,
                                .threads = g_new0(struct thread_history, thread_count),
                                .thread_count = thread_count,
                                .bytes_most = HISTORY_BYTES_LEAST,
                                .ring_bytes_most = RING_BYTES_MOST,
                                .cpus = g_new0(struct cpu_history, CPU_LIMIT)};
    pass_add(pass,
             (struct visitor){history, kinds, take_event, take_interval, take_irq, NULL, expect});
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->thread_count; i++) {
        g_free(history->threads[i].phases.items);
        g_free(history->threads[i].samples.items);
        g_free(history->threads[i].waits.items);
    }
    for (size_t i = 0; i < CPU_LIMIT; i++) {
        g_free(history->cpus[i].stints.items);
        g_free(history->cpus[i].irqs.items);
        g_free(history->cpus[i].real_time.items);
    }
    idmap_free(&history->lock_names, free_lock_names);
    g_free(history->threads);
    g_free(history->cpus);
}

uint64_t history_stints_on(const struct history *history, int cpu, uint64_t begin_ns,
                           uint64_t end_ns)
{
    if (cpu < 0 || cpu >= history->state->cpu_count)
        return 0;
    return ring_seek(&history->cpus[cpu].stints, end_ns) -
           ring_seek(&history->cpus[cpu].stints, begin_ns);
}

uint64_t history_stints_in(const struct history *history, uint64_t begin_ns, uint64_t end_ns)
{
    uint64_t count = 0;
    for (int cpu = 0; cpu < history->state->cpu_count; cpu++)
        count += history_stints_on(history, cpu, begin_ns, end_ns);
    return count / (uint64_t)MAX(history->state->cpu_count, 1);
}

static struct phase_walk walk_ring(const struct time_ring *ring, uint64_t begin_ns, uint64_t end_ns)
{
    return (struct phase_walk){ring, ring_seek(ring, begin_ns), begin_ns, end_ns};
}

struct phase_walk walk_thread(const struct history *history, const struct thread *thread,
                              uint64_t begin_ns, uint64_t end_ns)
{
    struct phase_walk walk = walk_ring(&history_of(history, thread)->phases, begin_ns, end_ns);
    walk.activity = history->activity;
    walk.thread = thread;
    return walk;
}

struct phase_walk walk_cpu(const struct history *history, int cpu, uint64_t begin_ns,
                           uint64_t end_ns)
{
    static const struct time_ring empty;
    if (cpu < 0 || cpu >= history->state->cpu_count)
        return walk_ring(&empty, begin_ns, end_ns);
    struct phase_walk walk = walk_ring(&history->cpus[cpu].stints, begin_ns, end_ns);
    walk.open_stint = &history->state->cpus[cpu].stint;
    return walk;
}

struct phase_walk walk_real_time(const struct history *history, int cpu, uint64_t begin_ns,
                                 uint64_t end_ns)
{
    return walk_ring(&history->cpus[cpu].real_time, begin_ns, end_ns);
}

struct phase_walk walk_on(const struct phase_walk *walk, uint64_t end_ns)
{
    struct phase_walk on = *walk;
    on.now_ns = walk->whole.end_ns;
    on.end_ns = end_ns;
    return on;
}

/* The first phase that ends after the walk's time, or the open one, which is put in `open`. */
static const struct phase *next_phase(struct phase_walk *walk, struct phase *open)
{
    for (; walk->at < walk->ring->count; walk->at++) {
        const struct phase *kept = ring_at(walk->ring, walk->at);
        if (kept->end_ns > walk->now_ns)
            return kept;
    }
    if (walk->open_stint)
        describe_stint(open, walk->open_stint, walk->end_ns);
    else if (walk->thread)
        *open = activity_open_phase(walk->activity, walk->thread, walk->end_ns);
    else
        *open = (struct phase){0};
    return open;
}

bool walk_next(struct phase_walk *walk, struct phase *phase)
{
    struct phase open;
    if (walk->now_ns >= walk->end_ns)
        return false;
    const struct phase *next = next_phase(walk, &open);
    if (next->begin_ns > walk->now_ns || next->end_ns <= walk->now_ns)
        walk->whole =
            (struct phase){.begin_ns = walk->now_ns,
                           .end_ns = next->begin_ns > walk->now_ns ? next->begin_ns : walk->end_ns,
                           .prio = PRIO_UNKNOWN,
                           .cpu = CPU_NONE,
                           .syscall = NO_SYSCALL};
    else
        walk->whole = *next;
    *phase = walk->whole;
    phase->begin_ns = walk->now_ns;
    phase->end_ns = walk->now_ns = MIN(phase->end_ns, walk->end_ns);
    return true;
}

const struct lock_wait *history_wait(const struct history *history, const struct thread *thread,
                                     uint64_t begin_ns, uint64_t end_ns)
{
    const struct time_ring *waits = &history_of(history, thread)->waits;
    uint32_t at = ring_seek(waits, end_ns - 1);
    const struct lock_wait *wait = at < waits->count ? ring_at(waits, at) : NULL;
    if (wait && wait->begin_ns < end_ns)
        return wait;
    wait = at ? ring_at(waits, at - 1) : NULL;
    return wait && wait->end_ns > begin_ns ? wait : NULL;
}
