#include "analysis/histogram.h"

#include <glib.h>
#include <math.h>

uint64_t *histogram_add_row(struct histogram *histogram, unsigned row)
{
    if (!histogram->rows)
        histogram->rows = g_new0(uint64_t *, HISTOGRAM_ROWS);
    if (!histogram->rows[row])
        histogram->rows[row] = g_new0(uint64_t, HISTOGRAM_STEPS);
    return histogram->rows[row];
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    if (!from->count)
        return;
    for (unsigned row = 0; row < HISTOGRAM_ROWS; row++) {
        uint64_t *buckets = from->rows[row] ? histogram_add_row(into, row) : NULL;
        for (unsigned step = 0; buckets && step < HISTOGRAM_STEPS; step++)
            buckets[step] += from->rows[row][step];
    }
    into->least = into->count ? MIN(into->least, from->least) : from->least;
    into->most = MAX(into->most, from->most);
    into->count += from->count;
    into->sum += from->sum;
}

void histogram_each(const struct histogram *histogram,
                    void (*take)(void *context, uint64_t low, uint64_t high, uint64_t count),
                    void *context)
{
    for (unsigned row = 0; histogram->rows && row < HISTOGRAM_ROWS; row++) {
        uint64_t width = UINT64_C(1) << (row ? row - 1 : 0);
        for (unsigned step = 0; histogram->rows[row] && step < HISTOGRAM_STEPS; step++) {
            uint64_t low = ((row ? HISTOGRAM_STEPS : 0) + step) * width;
            if (histogram->rows[row][step])
                take(context, low, low + (width - 1), histogram->rows[row][step]);
        }
    }
}

struct rank_search {
    uint64_t rank, seen, value;
};

static void find_rank(void *context, uint64_t low, uint64_t high, uint64_t count)
{
    struct rank_search *search = context;
    if (search->seen < search->rank)
        search->value = low + (high - low) / 2;
    search->seen += count;
}

uint64_t histogram_percentile(const struct histogram *histogram, double share)
{
    struct rank_search search = {(uint64_t)ceil(share * (double)histogram->count), 0, 0};
    if (search.rank >= histogram->count)
        return histogram->most;
    histogram_each(histogram, find_rank, &search);
    return CLAMP(search.value, histogram->least, histogram->most);
}

void histogram_free(struct histogram *histogram)
{
    for (unsigned row = 0; histogram->rows && row < HISTOGRAM_ROWS; row++)
        g_free(histogram->rows[row]);
    g_free(histogram->rows);
    *histogram = (struct histogram){0};
}
