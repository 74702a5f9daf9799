/* Findings in words, the same for the terminal and the page. The texts hold names from the target
 * as they are: escape them for where they go. */
#ifndef STINT_WORDING_FINDING_TEXT_H
#define STINT_WORDING_FINDING_TEXT_H

#include "analysis/heap.h"
#include "analysis/locks.h"
#include "analysis/races.h"

/* A line, and the stack that goes under it, or 0. */
struct finding_part {
    char *text;
    uint32_t stack;
};

struct finding_text {
    const char *title; /* "Double free" */
    char *detail; /* "worker [7] gave free 0x1000, 16 B from malloc,", to go before "at"; or NULL */
    /* Of the first of `count` that are alike. */
    const struct thread *thread;
    uint64_t time_ns;
    uint64_t count;
    GArray *parts; /* struct finding_part */
};

struct finding_text lock_finding_text(const struct catalog *catalog,
                                      const struct lock_finding *finding);
struct finding_text heap_finding_text(const struct heap_finding *finding);
struct finding_text race_finding_text(const struct catalog *catalog, const struct race *race);

void finding_text_clear(struct finding_text *text);

/* "malloc", "new"...; and "free", "delete"... */
const char *heap_allocator_name(enum heap_family family);
const char *heap_freer_name(enum heap_family family);

/* "read", "write" or "free", for bits of enum access_flag. */
const char *access_name(unsigned flags);

/* "counter", "block from make_queue (queue.c:12)", "stack of main" or an address; for g_free(). */
char *race_variable_text(const struct catalog *catalog, const struct race *race);

/* "At exit: 48 B in 2 blocks lost, ...", for g_free(); NULL if no process was searched. */
char *heap_reaches_text(const struct heap *heap);

/* What one of enum heap_doubt means for the figures. */
const char *heap_doubt_text(unsigned doubt);

#endif
