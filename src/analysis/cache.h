/* The misses in the caches that a program has simulated, by function, line and data.
 *
 * A program reports its sums about five times a second, so a range of time is only that exact. */
#ifndef STINT_ANALYSIS_CACHE_H
#define STINT_ANALYSIS_CACHE_H

#include "analysis/weights.h"
#include "format/cache_shape.h"

/* In Cachegrind's order: Dr, Dw, D1mr, D1mw, DLmr, DLmw and I1mr. */
enum cache_count {
    CACHE_READS,
    CACHE_WRITES,
    CACHE_READ_MISSES,
    CACHE_WRITE_MISSES,
    CACHE_LAST_READ_MISSES,
    CACHE_LAST_WRITE_MISSES,
    CACHE_FETCH_MISSES,
    CACHE_COUNTS,
};

/* Of one function, line or place in the code. */
struct cache_code {
    uint32_t stack; /* its innermost frame is one of those summed */
    uint64_t counts[CACHE_COUNTS];
};

/* Of one variable, of the heap blocks from one line, of all stacks, or of the rest. */
struct cache_data {
    enum data_place place;
    char *variable; /* or "" */
    uint32_t allocated_at;
    uint64_t misses, last_misses;
};

struct cache {
    /* These are set when the pass ends. Each list has the most misses first. */
    struct cache_shape shapes[CACHE_LEVELS]; /* the last process's */
    enum cache_origin origin;
    struct cache_code total;
    GPtrArray *functions, *lines; /* struct cache_code * */
    /* struct cache_data *. Variables and blocks are counted for whole processes, and for no stack.
     */
    GPtrArray *data;

    /* These may be set before the pass, to be told of each CACHE_SITE and CACHE_DATA that counts.
     */
    void *context;
    void (*on_site)(void *context, const struct event *event, const struct thread *thread);
    void (*on_data)(void *context, const struct event *event, const struct thread *thread,
                    const struct cache_data *data);
};

struct cache *cache_new(struct pass *pass);
void cache_free(struct cache *cache);

/* Reads and writes together, given the count of the reads. */
static inline uint64_t cache_both(const struct cache_code *code, enum cache_count of_reads)
{
    return code->counts[of_reads] + code->counts[of_reads + 1];
}

/* A row of weights_types: accesses and misses, and each of enum cache_count as a further measure.
 */
struct weights cache_weights(struct pass *pass);

#endif
