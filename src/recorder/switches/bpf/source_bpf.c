/* Switches, wakeups and interrupts from BPF programs on BTF tracepoints: Linux 5.12 and later. */
#include "base/clock.h"
#include "recorder/recorder.h"
#include "recorder/switches/bpf/slots.h"
#include "recorder/switches/interrupts.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DRAIN_PERIOD_NS (20 * NS_PER_MS)
/* A slot is read only once it is this old, by when its stores have reached every CPU. */
#define SLOT_RIPE_NS (100 * NS_PER_US)
#define RING_BYTES_MOST (4U << 20)
#define ALL_RINGS_BYTES (128U << 20)

__asm__(".section .rodata\n.balign 8\n"
        "programs_object: .incbin \"" BPF_OBJECT_PATH "\"\n"
        "programs_object_end:\n.previous");
extern const char programs_object[], programs_object_end[];

static const struct {
    const char *name;
    unsigned classes;
} programs[] = {
    {"on_start", EVENTS_SWITCHES},     {"on_rename", EVENTS_SWITCHES},
    {"on_exit", EVENTS_SWITCHES},      {"on_irq_exit", EVENTS_IRQS},
    {"on_irq_enter", EVENTS_IRQS},     {"on_softirq_exit", EVENTS_IRQS},
    {"on_softirq_enter", EVENTS_IRQS}, {"on_timer_exit", EVENTS_IRQS},
    {"on_timer_enter", EVENTS_IRQS},   {"on_waking", EVENTS_WAKEUPS},
    {"on_wakeup_new", EVENTS_WAKEUPS}, {"on_switch", EVENTS_SWITCHES},
};

struct bpf_cpu_ring {
    uint64_t tail;
    uint64_t last_ns; /* of the last slot read */
    uint64_t missed;  /* not reported yet */
};

struct bpf {
    struct recorder *recorder;
    struct bpf_object *object;
    struct bpf_link *links[COUNT_OF(programs)];
    struct ring_buffer *lives;
    struct bpf_settings settings;
    unsigned ring_count;
    struct bpf_cpu_ring *rings;
    const struct event_slot *slots;
    const struct head *heads;
    uint64_t from_ns, until_ns; /* what lies outside is from attaching and detaching */
    uint64_t uncertainty_ns;
};

static void detach(struct bpf *bpf)
{
    for (size_t i = COUNT_OF(programs); i-- > 0;) {
        bpf_link__destroy(bpf->links[i]);
        bpf->links[i] = NULL;
    }
}

static size_t slots_size(const struct bpf *bpf)
{
    return (size_t)bpf->ring_count * bpf->settings.slots * sizeof(struct event_slot);
}

static void close_bpf(void *self)
{
    struct bpf *bpf = self;
    detach(bpf);
    if (bpf->slots)
        munmap((void *)bpf->slots, slots_size(bpf));
    if (bpf->heads)
        munmap((void *)bpf->heads, bpf->ring_count * sizeof(struct head));
    ring_buffer__free(bpf->lives);
    bpf_object__close(bpf->object);
    free(bpf->rings);
    free(bpf);
}

static int take_life(void *self, void *data, size_t size)
{
    const struct bpf *bpf = self;
    const struct life *life = data;
    struct recorder *recorder = bpf->recorder;
    if (size < sizeof *life || life->tid <= 0)
        return 0;
    uint64_t time_ns = life->time_ns + recorder->kernel_clock_offset_ns;
    if (time_ns > bpf->until_ns)
        return 0;
    struct moment when = {time_ns > bpf->from_ns ? time_ns : bpf->from_ns, 0};
    if (life->type == LIFE_START)
        tasks_start(recorder, life->tid, life->pid, life->parent_tid, when);
    else if (life->type == LIFE_EXIT)
        tasks_exit(recorder, life->tid, when);
    else
        tasks_rename(recorder, tasks_get(recorder, life->tid, when), life->name, sizeof life->name,
                     when);
    return 0;
}

static void choose_settings(struct bpf *bpf)
{
    unsigned bytes = bpf->recorder->settings->buffer_kb * 1024;
    bpf->ring_count = (unsigned)bpf->recorder->cpus * LANES;
    if (!bytes)
        bytes = ALL_RINGS_BYTES / bpf->ring_count < RING_BYTES_MOST
                    ? ALL_RINGS_BYTES / bpf->ring_count
                    : RING_BYTES_MOST;
    for (bpf->settings.slots = 32; bpf->settings.slots * 2 <= bytes / sizeof(struct event_slot);)
        bpf->settings.slots *= 2;
    bpf->settings.pid_namespace = pid_namespace();
}

static struct bpf_map *map_named(const struct bpf *bpf, const char *name)
{
    return bpf_object__find_map_by_name(bpf->object, name);
}

static const void *map_array(const struct bpf *bpf, const char *name, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ, MAP_SHARED, bpf_map__fd(map_named(bpf, name)), 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool load(struct bpf *bpf)
{
    libbpf_set_print(NULL);
    bpf->object = bpf_object__open_mem(
        programs_object, (uintptr_t)programs_object_end - (uintptr_t)programs_object, NULL);
    if (!bpf->object)
        return false;
    bpf_map__set_initial_value(map_named(bpf, ".rodata"), &bpf->settings, sizeof bpf->settings);
    bpf_map__set_max_entries(map_named(bpf, "slots"), bpf->ring_count * bpf->settings.slots);
    bpf_map__set_max_entries(map_named(bpf, "heads"), bpf->ring_count);
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        bpf_program__set_autoload(bpf_object__find_program_by_name(bpf->object, programs[i].name),
                                  recorder_wants(bpf->recorder, programs[i].classes));
    if (bpf_object__load(bpf->object) != 0)
        return false;
    bpf->slots = map_array(bpf, "slots", slots_size(bpf));
    bpf->heads = map_array(bpf, "heads", bpf->ring_count * sizeof(struct head));
    bpf->lives = ring_buffer__new(bpf_map__fd(map_named(bpf, "lives")), take_life, bpf, NULL);
    return bpf->slots && bpf->heads && bpf->lives;
}

static bool attach(struct bpf *bpf)
{
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        struct bpf_program *program =
            bpf_object__find_program_by_name(bpf->object, programs[i].name);
        if (bpf_program__autoload(program) && !(bpf->links[i] = bpf_program__attach(program)))
            return false;
    }
    return true;
}

static void *open_bpf(struct recorder *recorder, struct error *error)
{
    struct bpf *bpf = memory_new(1, sizeof *bpf);
    bpf->recorder = recorder;
    bpf->until_ns = NEVER_NS;
    choose_settings(bpf);
    bpf->rings = memory_new(bpf->ring_count, sizeof *bpf->rings);
    if (!load(bpf) || !attach(bpf)) {
        if (errno == EPERM)
            error_set(error, "it needs root, or CAP_BPF and CAP_PERFMON");
        else if (access("/sys/kernel/btf/vmlinux", R_OK) != 0)
            error_set(error, "the kernel has no BTF");
        else
            error_set_errno(error, "the kernel refuses the programs");
        close_bpf(bpf);
        return NULL;
    }
    recorder_claim(recorder, EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS);
    recorder_fact(recorder, "exact=1");
    bpf->uncertainty_ns = recorder_uncertainty_ns(recorder, 0);
    return bpf;
}

static uint64_t head_of(const struct bpf *bpf, unsigned ring)
{
    return __atomic_load_n(&bpf->heads[ring].position, __ATOMIC_ACQUIRE);
}

static void start(void *self)
{
    struct bpf *bpf = self;
    bpf->from_ns = clock_now_ns();
    for (unsigned ring = 0; ring < bpf->ring_count; ring++) {
        bpf->rings[ring].tail = head_of(bpf, ring);
        bpf->rings[ring].last_ns = bpf->from_ns;
    }
}

/* The bits of task_struct's state, as they have been since Linux 4.14. */
static enum thread_state state_left_in(uint32_t bits)
{
    enum {
        UNINTERRUPTIBLE = 2,
        STOPPED_OR_TRACED = 4 | 8,
        DEAD = 0x80,
        NOLOAD = 0x400,
        RT_LOCK_OR_FROZEN = 0x1000 | 0x8000, /* which the kernel reports as D */
    };
    if (!bits)
        return STATE_READY;
    if (bits & DEAD)
        return STATE_DEAD;
    if (bits & STOPPED_OR_TRACED)
        return STATE_STOPPED;
    if (bits & RT_LOCK_OR_FROZEN)
        return STATE_BLOCKED;
    return (bits & (UNINTERRUPTIBLE | NOLOAD)) == UNINTERRUPTIBLE ? STATE_BLOCKED : STATE_SLEEPING;
}

static void emit_slot(const struct bpf *bpf, const struct event_slot *slot, int cpu)
{
    struct recorder *recorder = bpf->recorder;
    const struct moment when = {slot->time_ns, RAW_CLOCK_MONOTONIC};
    struct event record = event_make(KIND_SWITCH, slot->time_ns, cpu, slot->tid);
    switch (slot->type) {
    case SLOT_SWITCH:
        tasks_reschedule(recorder, tasks_get(recorder, slot->tid, when), slot->policy,
                         slot->base_prio, when);
        tasks_get(recorder, slot->other, when);
        record.as.sched_switch.next_tid = slot->other;
        record.as.sched_switch.prev_state = state_left_in(slot->state);
        record.as.sched_switch.prev_prio = slot->prio;
        record.as.sched_switch.next_prio = slot->other_prio;
        record.as.sched_switch.flags = slot->iowait && slot->state ? SWITCH_IOWAIT : 0;
        record.as.sched_switch.uncertainty_ns = bpf->uncertainty_ns;
        break;
    case SLOT_WAKEUP:
        record.kind = KIND_WAKEUP;
        record.as.wakeup.woken_tid = slot->other;
        record.as.wakeup.prio = slot->other_prio;
        record.as.wakeup.uncertainty_ns = bpf->uncertainty_ns;
        break;
    case SLOT_RUNNING:
        recorder_emit_running(recorder, cpu, slot->tid, when);
        return;
    default:
        record.kind = slot->type == SLOT_IRQ_ENTER ? KIND_IRQ_ENTER : KIND_IRQ_EXIT;
        record.as.irq_enter.irq = (uint32_t)slot->other;
        if (slot->type == SLOT_IRQ_ENTER && slot->other == SLOT_TIMER_IRQ)
            record.as.irq_enter.late_ns = slot->state;
        break;
    }
    recorder_emit(recorder, &record);
}

static void report_missed(struct bpf *bpf, unsigned index, uint64_t until_ns)
{
    struct bpf_cpu_ring *ring = &bpf->rings[index];
    const struct moment end = {until_ns, RAW_CLOCK_MONOTONIC};
    unsigned classes = EVENTS_IRQS;
    if (index % LANES == LANE_QUIET)
        classes |= EVENTS_SWITCHES | EVENTS_WAKEUPS;
    recorder_emit_loss(bpf->recorder, (int)(index / LANES), classes & bpf->recorder->claimed,
                       ring->missed, end, until_ns - ring->last_ns);
    ring->missed = 0;
}

/* Copies slots out in batches, and keeps a batch only if the writer has not come round to it. */
static void drain_ring(struct bpf *bpf, unsigned index, uint64_t ripe_ns)
{
    struct bpf_cpu_ring *ring = &bpf->rings[index];
    const uint32_t slots = bpf->settings.slots;
    struct event_slot batch[256];
    for (uint64_t head = head_of(bpf, index); ring->tail < head;) {
        size_t at = ring->tail & (slots - 1);
        size_t count = head - ring->tail < COUNT_OF(batch) ? head - ring->tail : COUNT_OF(batch);
        if (count > slots - at)
            count = slots - at;
        memcpy(batch, bpf->slots + (size_t)index * slots + at, count * sizeof *batch);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        head = head_of(bpf, index);
        if (head - ring->tail > slots) {
            ring->missed += head - slots / 2 - ring->tail;
            ring->tail = head - slots / 2;
            continue;
        }
        for (struct event_slot *slot = batch; slot < batch + count; slot++, ring->tail++) {
            slot->time_ns += bpf->recorder->kernel_clock_offset_ns;
            if (slot->lap_mark != (uint32_t)(ring->tail + 1) || slot->time_ns > ripe_ns)
                return;
            if (ring->missed)
                report_missed(bpf, index, slot->time_ns);
            if (ring->last_ns == bpf->from_ns) /* its CPU may have only just come online */
                recorder_emit_running(bpf->recorder, (int)(index / LANES), slot->tid,
                                      (struct moment){slot->time_ns, RAW_CLOCK_MONOTONIC});
            ring->last_ns = slot->time_ns;
            emit_slot(bpf, slot, (int)(index / LANES));
        }
    }
}

static void drain(struct bpf *bpf, uint64_t ripe_ns)
{
    ring_buffer__consume(bpf->lives);
    for (unsigned ring = 0; ring < bpf->ring_count; ring++)
        drain_ring(bpf, ring, ripe_ns);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    drain(self, now_ns - SLOT_RIPE_NS);
    return now_ns + DRAIN_PERIOD_NS;
}

static void snapshot(void *self, uint64_t now_ns)
{
    struct bpf *bpf = self;
    int program = bpf_program__fd(bpf_object__find_program_by_name(bpf->object, "who_is_running"));
    for (int cpu = 0; cpu < bpf->recorder->cpus; cpu++) {
        struct bpf_test_run_opts run = {
            .sz = sizeof run, .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = (uint32_t)cpu};
        bpf_prog_test_run_opts(program, &run);
    }
    (void)now_ns;
    if (bpf->recorder->claimed & EVENTS_IRQS)
        interrupts_emit_names(bpf->recorder);
}

static void stop(void *self)
{
    struct bpf *bpf = self;
    bpf->until_ns = bpf->recorder->now_ns;
    detach(bpf);
    drain(bpf, bpf->until_ns);
    for (unsigned ring = 0; ring < bpf->ring_count; ring++)
        if (bpf->rings[ring].missed)
            report_missed(bpf, ring, bpf->until_ns);
}

const struct source source_bpf = {
    .name = "bpf",
    .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS,
    .open = open_bpf,
    .close = close_bpf,
    .start = start,
    .step = step,
    .snapshot = snapshot,
    .stop = stop,
};
