/* Writes a made-up trace of any size, for the page's limits and speed.
 *
 *   crowd FILE EVENTS THREADS CPUS
 *
 * Threads are woken and run at random, for times from a microsecond to a millisecond, so the trace
 * deflates no better than a real one. Now and then one is sampled, or an interrupt comes. */
#include "base/trace_file.h"
#include "trace/writer.h"

#include <stdlib.h>

enum {
    FIRST_TID = 100,
    THREADS_IN_PROCESS = 25,
    STACKS = 5000,
    FUNCTIONS = 800,
};

struct crowd {
    struct trace_writer *writer;
    GRand *random;
    uint64_t now_ns, events;
    int threads, cpus;
    int32_t running[CPU_LIMIT];
};

static int below(struct crowd *crowd, int limit)
{
    return g_rand_int_range(crowd->random, 0, limit);
}

static void put(struct crowd *crowd, struct event event)
{
    crowd->now_ns += 300 + (uint64_t)below(crowd, 1000 << below(crowd, 8));
    event.time_ns = crowd->now_ns;
    trace_writer_put(crowd->writer, &event);
    crowd->events++;
}

static void add_stacks(struct crowd *crowd, struct catalog *catalog)
{
    while (catalog->stacks->len <= STACKS) {
        g_autofree char *name = g_strdup_printf("function_%d", below(crowd, FUNCTIONS));
        struct frame frame = {catalog_add_string(catalog, name),
                              catalog_add_string(catalog, "app")};
        catalog_add_stack(catalog, (uint32_t)below(crowd, (int)catalog->stacks->len),
                          catalog_add_frame(catalog, &frame));
    }
}

static void add_threads(struct crowd *crowd)
{
    for (int i = 0; i < crowd->threads; i++) {
        g_autofree char *name = g_strdup_printf("worker-%d", i);
        struct event event = {.kind = KIND_THREAD, .cpu = CPU_NONE, .tid = FIRST_TID + i};
        event.as.thread.pid = FIRST_TID + i - i % THREADS_IN_PROCESS;
        event.as.thread.prio = PRIO_NORMAL;
        event_set_text(&event, name);
        put(crowd, event);
    }
}

static void step(struct crowd *crowd)
{
    int cpu = below(crowd, crowd->cpus);
    int32_t prev = crowd->running[cpu];
    int32_t next = FIRST_TID + below(crowd, crowd->threads);
    for (int other = 0; other < crowd->cpus; other++)
        if (crowd->running[other] == next)
            next = TID_IDLE;
    struct event event = event_make(KIND_SAMPLE, 0, cpu, prev);
    if (prev && !below(crowd, 8)) {
        event.as.sample.stack = 1 + (uint64_t)below(crowd, STACKS);
        event.as.sample.weight = 1000000;
        put(crowd, event);
    }
    if (!below(crowd, 16)) {
        put(crowd, event_make(KIND_IRQ_ENTER, 0, cpu, prev));
        put(crowd, event_make(KIND_IRQ_EXIT, 0, cpu, prev));
    }
    event = event_make(KIND_WAKEUP, 0, cpu, prev);
    event.as.wakeup.woken_tid = next;
    event.as.wakeup.prio = PRIO_NORMAL;
    if (next)
        put(crowd, event);
    event = event_make(KIND_SWITCH, 0, cpu, prev);
    event.as.sched_switch.next_tid = crowd->running[cpu] = next;
    event.as.sched_switch.prev_state = below(crowd, 10) ? STATE_SLEEPING : STATE_BLOCKED;
    event.as.sched_switch.prev_prio = event.as.sched_switch.next_prio = PRIO_NORMAL;
    if (prev != next)
        put(crowd, event);
}

int main(int argc, char **argv)
{
    static struct crowd crowd;
    struct error error = {"usage: crowd FILE EVENTS THREADS CPUS"};
    int fd = argc == 5 ? trace_file_create(argv[1], &error) : -1;
    if (fd < 0) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    struct catalog *catalog = catalog_new();
    crowd.writer = trace_writer_new(fd, argv[1], catalog);
    crowd.random = g_rand_new_with_seed(1);
    crowd.threads = (int)strtol(argv[3], NULL, 10);
    crowd.cpus = (int)strtol(argv[4], NULL, 10);
    catalog_set_fact(catalog, "source", "crowd");
    catalog_set_fact(catalog, "exact", "1");
    catalog_set_fact(catalog, "cpus", argv[4]);
    catalog_set_fact(catalog, "events", "switches,wakeups,irqs,stacks");
    add_stacks(&crowd, catalog);
    add_threads(&crowd);
    for (uint64_t wanted = strtoull(argv[2], NULL, 10); crowd.events < wanted;)
        step(&crowd);
    bool written = trace_writer_close(crowd.writer, true, &error);
    catalog_free(catalog);
    g_rand_free(crowd.random);
    return !written;
}
