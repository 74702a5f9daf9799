/* Where the time went in the code: a weight for each thread and stack.
 *
 * functions.h sums a profile by function or line, and call_tree.h into trees. */
#ifndef STINT_ANALYSIS_PROFILE_H
#define STINT_ANALYSIS_PROFILE_H

#include "analysis/pass.h"

enum profile_kind {
    PROFILE_CPU,     /* the samples */
    PROFILE_WALL,    /* the samples, and the time off the CPU at the stack where it was spent */
    PROFILE_OFF_CPU, /* only the latter */
};

struct cost {
    uint64_t samples;
    uint64_t weight; /* nanoseconds, or events of the profile's counter */
};

struct profile_entry {
    const struct thread *thread;
    uint32_t stack; /* 0 for time of that thread whose stack was not seen */
    struct cost cost;
};

struct profile {
    /* These are set when the pass ends. */
    GArray *entries; /* struct profile_entry, by thread index and then by stack */
    struct cost total;
    enum sample_counter counter;

    /* These may be set before the pass. */
    bool waits_in_user_code; /* leaves out the kernel's frames of a wait */
    void *context;
    /* Each wait that has a stack, cut to the range. It can stand for `room_ns` of unseen waits too:
     * those of the thread in the range fill all its waits' rooms alike, as far as they go. */
    void (*on_wait)(void *context, const struct thread *thread, uint32_t stack, uint64_t begin_ns,
                    uint64_t end_ns, uint64_t room_ns);
    void (*on_sample)(void *context, const struct thread *thread, uint32_t stack, uint64_t time_ns,
                      uint64_t weight);

    const struct catalog *catalog;
    const struct selection *selection;
    enum profile_kind kind;
    struct idmap sums;
    GArray *waits;
};

struct profile *profile_new(struct pass *pass, enum profile_kind kind);
void profile_free(struct profile *profile);

/* Brings `entries` up to date in a live pass, which has no end. */
void profile_update(struct profile *profile);

/* Forgets the samples that a live pass has summed. */
void profile_clear(struct profile *profile);

/* Whether the recorder took stacks of a thread, so that its unseen waits count; after the pass. */
bool profile_covers(const struct profile *profile, const struct thread *thread);

/* Sorts an array of struct profile_entry by thread index, and then by stack. */
void profile_entries_sort(GArray *entries);

/* Some of a profile's entries. */
struct profile_part {
    const struct catalog *catalog;
    const struct profile_entry *entries;
    size_t count;
    struct cost total;
};

/* Those of one thread, or all if it is NULL. */
struct profile_part profile_part(const struct profile *profile, const struct thread *thread);

/* Whether its outer frames are missing. */
bool stack_is_cut(const struct catalog *catalog, uint32_t stack);

/* The stack less the kernel's frames; or all of it, if it has no others. */
uint32_t stack_without_kernel(const struct catalog *catalog, uint32_t stack);

/* "time", "page-faults"... */
const char *counter_name(enum sample_counter counter);

static inline void cost_add(struct cost *sum, struct cost more)
{
    sum->samples += more.samples;
    sum->weight += more.weight;
}

#endif
