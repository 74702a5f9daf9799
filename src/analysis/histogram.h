/* A histogram of durations or sizes, in memory that does not grow with their number. Each power of
 * two has 32 buckets, so a percentile is within 1.6%. Zeroed, it is empty. */
#ifndef STINT_ANALYSIS_HISTOGRAM_H
#define STINT_ANALYSIS_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 5
#define HISTOGRAM_STEPS (1 << HISTOGRAM_STEP_BITS)
#define HISTOGRAM_ROWS (64 - HISTOGRAM_STEP_BITS + 1)

struct histogram {
    uint64_t count, sum, least, most;
    uint64_t **rows; /* made as they are needed */
};

uint64_t *histogram_add_row(struct histogram *histogram, unsigned row);

static inline void histogram_add_many(struct histogram *histogram, uint64_t value, uint64_t count)
{
    unsigned row =
        value < HISTOGRAM_STEPS ? 0 : 64 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(value);
    uint64_t *buckets = histogram->rows ? histogram->rows[row] : 0;
    if (!buckets)
        buckets = histogram_add_row(histogram, row);
    buckets[value >> (row ? row - 1 : 0) & (HISTOGRAM_STEPS - 1)] += count;
    histogram->least = histogram->count && histogram->least < value ? histogram->least : value;
    histogram->most = histogram->most > value ? histogram->most : value;
    histogram->count += count;
    histogram->sum += value * count;
}

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
    histogram_add_many(histogram, value, 1);
}

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The value that `share` (0 to 1) of the values do not exceed; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, double share);

/* Calls `take` for each bucket that is not empty, lowest first; `high` is its last value. */
void histogram_each(const struct histogram *histogram,
                    void (*take)(void *context, uint64_t low, uint64_t high, uint64_t count),
                    void *context);

void histogram_free(struct histogram *histogram);

#endif
