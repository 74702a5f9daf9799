/* Findings in words, the same for the terminal and the page. The texts hold names from the target
 * as they are: escape them for where they go. */
#ifndef STINT_WORDING_FINDING_TEXT_H
#define STINT_WORDING_FINDING_TEXT_H

#include "analysis/heap.h"
#include "analysis/locks.h"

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

void finding_text_clear(struct finding_text *text);

/* "malloc", "new"...; and "free", "delete"... */
const char *heap_allocator_name(enum heap_family family);
const char *heap_freer_name(enum heap_family family);

/* What one of enum heap_doubt means for the figures. */
const char *heap_doubt_text(unsigned doubt);

#endif
