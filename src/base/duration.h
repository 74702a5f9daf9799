/* Durations as people type and read them, without floating point. */
#ifndef STINT_BASE_DURATION_H
#define STINT_BASE_DURATION_H

#include "base/error.h"

#include <stdint.h>

/* Reads "5ms", "0.5 s", "250us", "250µs", "2min" and the like. A bare number is seconds. */
bool duration_parse(const char *text, uint64_t *duration_ns, struct error *error);

/* A short text returned by value: use `.text` within the same expression. */
struct label {
    char text[32];
};

/* Three significant digits and a unit: "51.2 ms". */
struct label duration_label(uint64_t duration_ns);
/* Likewise for a size: "1.50 MB". */
struct label size_label(uint64_t bytes);

#endif
