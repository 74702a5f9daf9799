/* The heap's totals, by site and over time. heap.c tells it of each block that comes or goes. */
#ifndef STINT_ANALYSIS_HEAP_SUMS_H
#define STINT_ANALYSIS_HEAP_SUMS_H

#include "analysis/heap.h"

/* Each figure that depends on a moment is settled when the site next changes, so that a new peak
 * costs no visit to every site. */
struct site_sums {
    struct heap_site site;
    uint64_t held_bytes;
    uint64_t peak_number; /* the peak that `site.peak_bytes` is of */
    unsigned part;        /* of `least_bytes`, which is filled up to it */
    uint64_t least_bytes[HEAP_GROWTH_PARTS];
};

struct heap_sums {
    struct heap *heap;
    uint64_t begin_ns, end_ns;
    struct idmap sites; /* by stack */
    uint64_t held_bytes, peak_number;
    uint64_t now_ns;
    bool is_in_range;
    unsigned timeline_part, growth_part;
    uint64_t next_part_ns; /* when either of those changes */
};

void heap_sums_init(struct heap_sums *sums, struct heap *heap, uint64_t begin_ns, uint64_t end_ns);

struct site_sums *heap_sums_site(struct heap_sums *sums, uint32_t stack);

/* Moves on to a time, before the changes that happen at it. */
void heap_sums_advance(struct heap_sums *sums, uint64_t time_ns);

/* `effects` is of enum heap_effect. */
void heap_sums_change(struct heap_sums *sums, struct heap_block block, unsigned effects);

/* Adds a block of a process that has been searched to those with its reach at exit. */
void heap_sums_reach(struct heap_sums *sums, struct heap_block block);

/* Completes the heap's public figures. */
void heap_sums_finish(struct heap_sums *sums);

#endif
