/* Makes a trace from the text of ftrace, trace-cmd, systrace or `perf script`. */
#ifndef STINT_IMPORT_IMPORT_H
#define STINT_IMPORT_IMPORT_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

/* Else a disk image or /dev/zero would be read to its end. */
#define IMPORT_PREAMBLE_MOST_MB 64

struct import_summary {
    uint64_t events;        /* lines that were events */
    uint64_t skipped;       /* lines that were neither events nor the tools' own headings */
    uint64_t other_samples; /* of another event than the first sample's, kept only as marks */
    uint64_t first_skipped_line;
    char first_skipped[100];
};

/* Reads `input` to its end, and writes the trace to `output`, which is called `output_name` in
 * messages. It fails if there is not one event, or none near the start. `progress`, unless it is
 * NULL, is called now and then with the bytes read. */
bool import_text(FILE *input, int output, const char *output_name, void (*progress)(uint64_t bytes),
                 struct import_summary *summary, struct error *error);

#endif
