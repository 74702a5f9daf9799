/* The hot half of the probe: each event is one fixed-size note, written with interrupts off. */
#include "stint_probe.h"

#if STINT_PROBE_ON

#include "probe_state.h"
#include "stint.h"

#define HEAD(type, small) ((type) | (uint32_t)(uint8_t)(small) << 8)

struct probe_state stint_probe;

/* Reads the clock into `shared`. Interrupts are off. */
static void read_clock(struct probe_state *probe)
{
    uint32_t reading = probe->clock();
    uint32_t step = (reading - probe->clock_reading) & probe->clock_mask;
    probe->clock_reading = reading;
    probe->shared.ticks += step;
    probe->shared.ticks_high += probe->shared.ticks < step;
}

void stint_probe_note(uint32_t head, uint32_t a, uint32_t b, uint32_t classes)
{
    struct probe_state *probe = &stint_probe;
    if (!probe_records(classes))
        return;
    uint32_t lock = stint_port_lock();
    read_clock(probe);
    uint32_t made = probe->shared.made;
    if (probe->write && (probe->dropped || made - probe->sent == probe->shared.capacity)) {
        probe->dropped++;
    } else {
        struct note *note = &probe->ring[made & (probe->shared.capacity - 1)];
        note->ticks = probe->shared.ticks;
        note->head = head | probe->shared.ticks_high << 16;
        note->a = a;
        note->b = b;
        /* A debug stub may stop us anywhere, and must not see the count before the note. */
        __asm__ volatile("" ::: "memory");
        probe->shared.made = made + 1;
    }
    stint_port_unlock(lock);
}

void stint_probe_tick(void)
{
    uint32_t lock = stint_port_lock();
    if (probe_records(PROBE_STARTED))
        read_clock(&stint_probe);
    stint_port_unlock(lock);
}

/* A link that is too slow fills the ring. Interrupts are then shed first and samples next, so that
 * the switches survive. */
static __attribute__((noinline)) uint32_t is_shed(uint32_t *count, unsigned reserve_shift)
{
    const struct probe_state *probe = &stint_probe;
    uint32_t capacity = probe->shared.capacity;
    if (!probe->write || probe->shared.made - probe->sent < capacity - (capacity >> reserve_shift))
        return 0;
    uint32_t lock = stint_port_lock();
    ++*count;
    read_clock(&stint_probe);
    stint_port_unlock(lock);
    return 1;
}

void stint_probe_sample(uint32_t pc, uint32_t link)
{
    if (!is_shed(&stint_probe.shed_samples, 3))
        stint_probe_note(NOTE_SAMPLE, pc, link, STINT_PROBE_SAMPLES);
}

uint32_t stint_probe_jitter(uint32_t mean)
{
    stint_probe.random = stint_probe.random * 1664525U + 1013904223U;
    return mean / 2 + (uint32_t)((uint64_t)stint_probe.random * mean >> 32);
}

/* An interrupt that nests leaves `shed_levels` as it found it, so that needs no lock. */
void stint_probe_irq_enter(uint32_t number)
{
    uint32_t shed = is_shed(&stint_probe.shed_irqs, 1);
    stint_probe.shed_levels = stint_probe.shed_levels << 1 | shed;
    if (!shed)
        stint_probe_note(NOTE_IRQ_ENTER, number, 0, STINT_PROBE_IRQS);
}

void stint_probe_irq_exit(void)
{
    uint32_t levels = stint_probe.shed_levels;
    stint_probe.shed_levels = levels >> 1;
    if (!(levels & 1))
        stint_probe_note(NOTE_IRQ_EXIT, 0, 0, STINT_PROBE_IRQS);
}

/* Switches are noted whatever the classes, since they say whose the other notes are. */
void stint_probe_switch(const void *next, unsigned next_priority, unsigned previous_priority,
                        int previous_is_ready)
{
    stint_probe.shared.task = probe_address(next);
    stint_probe_note(HEAD(NOTE_SWITCH, next_priority), probe_address(next),
                     NOTE_LEAVING(previous_priority, previous_is_ready != 0), PROBE_STARTED);
}

void stint_probe_ready(const void *task, unsigned priority, int from_interrupt)
{
    stint_probe_note(HEAD(NOTE_READY, priority), probe_address(task), (uint32_t)from_interrupt,
                     STINT_PROBE_WAKEUPS);
}

void stint_probe_task_start(const void *task)
{
    stint_probe_note(NOTE_TASK_START, probe_address(task), 0, PROBE_STARTED);
}

void stint_probe_task_exit(const void *task)
{
    stint_probe_note(NOTE_TASK_EXIT, probe_address(task), 0, PROBE_STARTED);
}

/* The pieces of a name, up to the one with its NUL, and straight after them the note. */
static __attribute__((noinline)) void note_named(const void *a, const char *name, uint32_t head,
                                                 const void *b)
{
    uint32_t lock = stint_port_lock();
    for (uint32_t text = NOTE_TEXT; name && text < HEAD(0, NOTE_NAME_PIECES); text += HEAD(0, 1)) {
        uint32_t word = 0;
        for (unsigned shift = 0; shift < 32 && *name; shift += 8)
            word |= (uint32_t)(uint8_t)*name++ << shift;
        stint_probe_note(text, word, 0, PROBE_STARTED);
        if (!(word >> 24))
            break;
    }
    stint_probe_note(head, probe_address(a), probe_address(b), PROBE_STARTED);
    stint_port_unlock(lock);
}

void stint_probe_task(const void *task, const char *name, unsigned priority)
{
    note_named(task, name, HEAD(NOTE_TASK, priority), NULL);
}

void stint_probe_idle_task(const void *task)
{
    stint_probe.shared.settings.idle_task = probe_address(task);
}

void stint_probe_irq_handler(uint32_t number, uint32_t handler)
{
    stint_probe_note(NOTE_IRQ_HANDLER, handler, number, STINT_PROBE_IRQS);
}

void stint_probe_wait(const void *lock, unsigned type, const char *name, const void *holder)
{
    if (probe_records(STINT_PROBE_WAITS))
        note_named(lock, name, HEAD(NOTE_WAIT, type), holder);
}

static __attribute__((noinline)) void note_hold(const void *lock, unsigned type,
                                                enum note_type change)
{
    stint_probe_note(HEAD(change, type), probe_address(lock), 0,
                     type == STINT_PROBE_SEMAPHORE ? STINT_PROBE_WAITS : STINT_PROBE_LOCKS);
}

void stint_probe_acquire(const void *lock, unsigned type)
{
    note_hold(lock, type, NOTE_ACQUIRE);
}

void stint_probe_release(const void *lock, unsigned type)
{
    note_hold(lock, type, NOTE_RELEASE);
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
        stint_probe_note(NOTE_WIDE, (uint32_t)(number >> 32), 0, PROBE_STARTED);
    stint_probe_note(types[what], probe_address(name), (uint32_t)number, PROBE_STARTED);
    stint_port_unlock(lock);
}

#endif
