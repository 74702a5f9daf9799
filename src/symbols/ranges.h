/* Sorted arrays of things that cover addresses. Each element begins with a `struct range`. */
#ifndef STINT_SYMBOLS_RANGES_H
#define STINT_SYMBOLS_RANGES_H

#include <glib.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
};

/* Sorts by start, keeping the order of equals. */
void ranges_sort(GArray *ranges);

/* How many elements start at or below `address`. */
guint ranges_count_up_to(GArray *ranges, uint64_t address);

/* The last element that covers `address`, or NULL. Ranges may nest a little, as labels do. */
void *ranges_find(GArray *ranges, uint64_t address);

#endif
