/* The hot half of the probe: each event is one fixed-size note, written with interrupts off. */
#include "stint_probe.h"

#if STINT_PROBE_ON

#include "probe_state.h"
#include "stint.h"

struct probe_state stint_probe;

void stint_probe_read_clock(void)
{
    struct probe_state *probe = &stint_probe;
    uint32_t reading = probe->clock();
    uint32_t step = (reading - probe->clock_reading) & probe->clock_mask;
    probe->clock_reading = reading;
    probe->shared.ticks += step;
    probe->shared.ticks_high += probe->shared.ticks < step;
}

/* Where to count a note that there is no room for; NULL if there is. A link that is too slow fills
 * the ring. Interrupts are then shed first and samples next, so that the switches survive. */
static uint32_t *count_if_refused(struct probe_state *probe, uint8_t type)
{
    uint32_t capacity = probe->shared.capacity;
    uint32_t room = probe_room();
    if (!probe->write)
        return NULL;
    if (type == NOTE_IRQ_ENTER && room * 2 <= capacity)
        return &probe->batch.shed_irqs;
    if (type == NOTE_SAMPLE && room * 8 <= capacity)
        return &probe->batch.shed_samples;
    return probe->dropped || !room ? &probe->dropped : NULL;
}

uint32_t stint_probe_note(uint32_t a, uint32_t small, uint32_t b, uint32_t what)
{
    struct probe_state *probe = &stint_probe;
    if (!(probe->shared.settings.classes >> (what >> NOTE_CLASS_SHIFT) & 1))
        return 0;
    uint32_t head = (what & NOTE_TYPE_MASK) | (uint32_t)(uint8_t)small << 8;
    uint32_t lock = stint_port_lock();
    stint_probe_read_clock();
    uint32_t *refused = count_if_refused(probe, (uint8_t)head);
    if (refused)
        ++*refused;
    else
        probe_put(head, a, b);
    stint_port_unlock(lock);
    return refused != NULL;
}

void stint_probe_tick(void)
{
    uint32_t lock = stint_port_lock();
    if (probe_records(PROBE_STARTED))
        stint_probe_read_clock();
    stint_port_unlock(lock);
}

#if !STINT_PROBE_STACK_WORDS
void stint_probe_sample(uint32_t pc, uint32_t link)
{
    stint_probe_note(pc, 0, link, NOTE_OF(STINT_PROBE_SAMPLES, NOTE_SAMPLE));
}
#endif

uint32_t stint_probe_jitter(uint32_t mean)
{
    stint_probe.random = stint_probe.random * 1664525U + 1;
    return mean / 2 + (uint32_t)((uint64_t)stint_probe.random * mean >> 32);
}

/* An interrupt that nests leaves `shed_levels` as it found it, so that needs no lock. */
void stint_probe_irq_enter(uint32_t number)
{
    uint32_t is_unnoted = stint_probe_note(number, 0, 0, NOTE_OF(STINT_PROBE_IRQS, NOTE_IRQ_ENTER));
    stint_probe.shed_levels = stint_probe.shed_levels << 1 | is_unnoted;
}

void stint_probe_irq_exit(void)
{
    uint32_t levels = stint_probe.shed_levels;
    stint_probe.shed_levels = levels >> 1;
    if (!(levels & 1))
        stint_probe_note(0, 0, 0, NOTE_OF(STINT_PROBE_IRQS, NOTE_IRQ_EXIT));
}

void stint_probe_switch(const void *next, unsigned next_priority, unsigned previous_priority,
                        int previous_is_ready)
{
    stint_probe.shared.task = probe_address(next);
    stint_probe_note(probe_address(next), next_priority,
                     NOTE_LEAVING(previous_priority, previous_is_ready != 0),
                     NOTE_ALWAYS(NOTE_SWITCH));
}

const void *stint_probe_running(void)
{
    return (const void *)(uintptr_t)stint_probe.shared.task; /* NOLINT(performance-no-int-to-ptr) */
}

void stint_probe_ready(const void *task, unsigned priority, int from_interrupt)
{
    stint_probe_note(probe_address(task), priority, (uint32_t)from_interrupt,
                     NOTE_OF(STINT_PROBE_WAKEUPS, NOTE_READY));
}

void stint_probe_task_start(const void *task)
{
    stint_probe_note(probe_address(task), 0, 0, NOTE_ALWAYS(NOTE_TASK_START));
}

void stint_probe_task_exit(const void *task)
{
    stint_probe_note(probe_address(task), 0, 0, NOTE_ALWAYS(NOTE_TASK_EXIT));
}

/* The pieces of a name, up to the one with its NUL. The note that it is for must follow at once, so
 * interrupts are off. */
static __attribute__((noinline)) void note_name(const char *name, uint32_t what)
{
    uint32_t word = 0;
    for (unsigned bytes = 1; name && bytes <= 4 * NOTE_NAME_PIECES; bytes++) {
        word = word >> 8 | (uint32_t)(uint8_t)*name << 24;
        name += *name != '\0';
        if (bytes % 4)
            continue;
        stint_probe_note(word, bytes / 4 - 1, 0, what);
        if (!(word >> 24))
            break;
    }
}

void stint_probe_task(const void *task, const char *name, unsigned priority)
{
    uint32_t lock = stint_port_lock();
    note_name(name, NOTE_ALWAYS(NOTE_TEXT));
    stint_probe_note(probe_address(task), priority, 0, NOTE_ALWAYS(NOTE_TASK));
    stint_port_unlock(lock);
}

void stint_probe_idle_task(const void *task)
{
    stint_probe.shared.settings.idle_task = probe_address(task);
}

void stint_probe_irq_handler(uint32_t number, uint32_t handler)
{
    stint_probe_note(handler, 0, number, NOTE_OF(STINT_PROBE_IRQS, NOTE_IRQ_HANDLER));
}

#if STINT_PROBE_STACK_WORDS

/* Where the locks that are held were taken. Of two that fall on one slot, the later has it. */
static struct held_lock {
    const void *lock, *site;
} stint_held_locks[13];

static struct held_lock *slot_of_lock(const void *lock)
{
    return &stint_held_locks[probe_address(lock) %
                             (sizeof stint_held_locks / sizeof(struct held_lock))];
}

void stint_probe_taken_at(const void *lock, const void *site)
{
    struct held_lock *held = slot_of_lock(lock);
    uint32_t was_locked = stint_port_lock();
    if (site || held->lock == lock)
        *held = (struct held_lock){lock, site};
    stint_port_unlock(was_locked);
}

static void note_holders_site(const void *lock)
{
    const struct held_lock *held = slot_of_lock(lock);
    if (held->lock == lock)
        stint_probe_note(probe_address(held->site), 0, 0, NOTE_OF(STINT_PROBE_WAITS, NOTE_WIDE));
}

#else
#define note_holders_site(lock) ((void)0)
#endif

void stint_probe_wait(const void *lock, unsigned type, const char *name, const void *holder)
{
    uint32_t was_locked = stint_port_lock();
    stint_probe_here(STINT_PROBE_WAITS);
    note_holders_site(lock);
    note_name(name, NOTE_OF(STINT_PROBE_WAITS, NOTE_TEXT));
    stint_probe_note(probe_address(lock), type, probe_address(holder),
                     NOTE_OF(STINT_PROBE_WAITS, NOTE_WAIT));
    stint_port_unlock(was_locked);
}

static __attribute__((noinline)) void stint_probe_hold(const void *lock, unsigned type,
                                                       enum note_type change)
{
    stint_probe_note(probe_address(lock), type, 0,
                     type == STINT_PROBE_SEMAPHORE ? NOTE_OF(STINT_PROBE_WAITS, change)
                                                   : NOTE_OF(STINT_PROBE_LOCKS, change));
}

void stint_probe_acquire(const void *lock, unsigned type)
{
#if STINT_PROBE_STACK_WORDS
    uint32_t was_locked = stint_port_lock();
    stint_probe_here(STINT_PROBE_LOCKS);
    stint_probe_hold(lock, type, NOTE_ACQUIRE);
    stint_port_unlock(was_locked);
#else
    stint_probe_hold(lock, type, NOTE_ACQUIRE);
#endif
}

void stint_probe_release(const void *lock, unsigned type)
{
    stint_probe_taken_at(lock, NULL);
    stint_probe_hold(lock, type, NOTE_RELEASE);
}

void stint_probe_annotate(int what, const char *name, int64_t value)
{
    static const uint8_t types[] = {[STINT_MARK] = NOTE_MARK,
                                    [STINT_COUNTER] = NOTE_COUNTER,
                                    [STINT_BEGIN] = NOTE_SPAN_BEGIN,
                                    [STINT_END] = NOTE_SPAN_END};
    uint64_t number = zigzag((uint64_t)value);
    uint32_t lock = stint_port_lock();
    if (number >> 32)
        stint_probe_note((uint32_t)(number >> 32), 0, 0, NOTE_ALWAYS(NOTE_WIDE));
    stint_probe_note(probe_address(name), 0, (uint32_t)number, NOTE_ALWAYS(types[what]));
    stint_port_unlock(lock);
}

#endif
