/* The heap: its size over time, who held it at the peak, what was never freed, and its misuse.
 *
 * Memory follows the live blocks and the distinct stacks. The heaps of several processes are
 * summed. Blocks from before the range count as held, but not as allocated or unfreed. */
#ifndef STINT_ANALYSIS_HEAP_H
#define STINT_ANALYSIS_HEAP_H

#include "analysis/heap_blocks.h"
#include "analysis/weights.h"

/* A block is short-lived if it is freed within this time. */
#define HEAP_SHORT_LIFE_NS 1000000
/* Growth is judged over so many equal parts of the range, and the size is kept for so many. */
#define HEAP_GROWTH_PARTS 8
#define HEAP_TIMELINE_PARTS 60
/* The range is cut into steps that make up both kinds of part. */
#define HEAP_STEPS (2 * HEAP_TIMELINE_PARTS)
/* Of the six changes between the seven parts after start-up, so many must be rises. */
#define HEAP_LEAST_RISES 5

struct heap_amount {
    uint64_t blocks, bytes;
};

/* The blocks that were allocated at one stack. */
struct heap_site {
    uint32_t stack;
    uint64_t allocations, allocated_bytes, short_lived;
    uint64_t peak_bytes; /* what it held when the whole heap was largest */
    uint64_t unfreed_blocks, unfreed_bytes;
    /* Not 0 if the least that it held rose from each part of the range to the next, or nearly. */
    uint64_t growth_bytes_per_s;
    /* By enum block_reach, those of the unfreed that were searched for as their process exited. */
    struct heap_amount at_exit[REACH_COUNT];
};

enum heap_fault {
    HEAP_DOUBLE_FREE,
    HEAP_INVALID_FREE, /* of what was never allocated, or was freed too long ago to remember */
    HEAP_MISMATCHED_FREE,
    /* From `-e accesses`, in the order of enum access_fault. */
    HEAP_OVERRUN,
    HEAP_USE_AFTER_FREE,
    HEAP_UNINITIALISED_READ,
    HEAP_OVERLAP,
    HEAP_LOST, /* a finding only after heap_add_leaks() */
    HEAP_FAULTS,
};

static inline bool heap_fault_is_of_free(enum heap_fault fault)
{
    return fault < HEAP_OVERRUN;
}

/* Those with the same fault and stacks are one finding, which describes the first. */
struct heap_finding {
    enum heap_fault fault;
    uint64_t count, time_ns;
    const struct thread *thread;
    uint64_t address, size; /* the size is the block's; of lost blocks, their sum */
    enum heap_family allocated_by, freed_by;
    uint32_t stack, allocated_at, freed_at; /* 0 where they do not apply */
    /* Of a bad access: the block's start or 0, an ACCESS_HOW(), and the C library's function. */
    uint64_t block, how;
    char routine[16];
};

/* Why the figures are not the whole truth. */
enum heap_doubt {
    HEAP_DOUBT_OWN_MALLOC = 1 << 0,
    HEAP_DOUBT_OWN_NEW = 1 << 1,
    /* Blocks from before the last gap are left out of the unfreed, and bad frees are not looked
     * for. */
    HEAP_DOUBT_LOSS = 1 << 2,
    HEAP_DOUBT_LATE_START = 1 << 3, /* the trace begins after a program did */
    /* It reaches its allocator in ways that are not seen, so bad frees are not looked for. */
    HEAP_DOUBT_OTHER_CALLS = 1 << 4,
};

/* Where blocks come from. */
struct heap_origin {
    const struct thread *thread;
    uint32_t stack;
    enum heap_family family;
    struct site_sums *site; /* NULL if they are not selected */
};

/* What a change does to the figures of its block's site. */
enum heap_effect {
    HEAP_HOLDS = 1 << 0,
    HEAP_LETS_GO = 1 << 1,
    /* The rest are only of blocks that were allocated within the range. */
    HEAP_ALLOCATES = 1 << 2,
    HEAP_ADDS_UNFREED = 1 << 3,
    HEAP_DROPS_UNFREED = 1 << 4,
    HEAP_ENDS_SHORT_LIFE = 1 << 5,
};

struct heap {
    /* These are set when the pass ends. */
    uint64_t allocations, frees, allocated_bytes;
    uint64_t peak_bytes, peak_ns;
    uint64_t unfreed_blocks, unfreed_bytes;
    uint64_t searched_ns; /* when the last process was searched for lost blocks; 0 if none was */
    struct heap_amount at_exit[REACH_COUNT];
    uint64_t timeline[HEAP_TIMELINE_PARTS]; /* the most bytes in each */
    GPtrArray *sites;                       /* struct heap_site *, in order of first use */
    GPtrArray *findings;                    /* struct heap_finding *, likewise */
    GArray *origins;                        /* struct heap_origin; the first is not used */
    unsigned doubts;

    /* These may be set before the pass, to be told of each change to a selected block. Those from
     * before the range come too. `effects` is of enum heap_effect. */
    void *context;
    void (*on_change)(void *context, uint64_t time_ns, struct heap_block block, unsigned effects);
    /* Of each process that has been searched for lost blocks; see heap_block_reach(). */
    void (*on_search)(void *context, uint64_t time_ns, const struct heap_blocks *blocks);
};

struct heap *heap_new(struct pass *pass);
void heap_free(struct heap *heap);

/* How a block of a process that has been searched counts; REACH_UNKNOWN if it does not. */
static inline enum block_reach heap_block_reach(const struct heap *heap, struct heap_block block,
                                                uint64_t begin_ns)
{
    if (!g_array_index(heap->origins, struct heap_origin, block.origin).site ||
        block.time_ns < begin_ns)
        return REACH_UNKNOWN;
    return block.reach ? (enum block_reach)block.reach : REACH_REACHABLE;
}

/* After the pass: adds a finding for each stack that has lost blocks. */
void heap_add_leaks(struct heap *heap);

/* "double-free", "overrun"... */
const char *heap_fault_name(enum heap_fault fault);

/* An allocation's stack from the program's own code outwards. */
uint32_t heap_own_code_in(const struct catalog *catalog, uint32_t stack);

/* Rows of weights_types: the bytes allocated, those held at the peak, and those never freed. */
struct weights heap_allocated_weights(struct pass *pass);
struct weights heap_peak_weights(struct pass *pass);
struct weights heap_unfreed_weights(struct pass *pass);

#endif
