/* Reading one page of the kernel's trace ring, as trace_pipe_raw gives it since Linux 2.6.31. */
#ifndef STINT_RECORDER_SWITCHES_FTRACE_PAGE_H
#define STINT_RECORDER_SWITCHES_FTRACE_PAGE_H

#include "linux/tracefs.h"

/* From events/header_page. The kernel's word may be wider than ours. */
struct ftrace_layout {
    struct trace_field time, commit, data;
    bool marks_loss; /* since Linux 2.6.34 */
};

bool ftrace_layout_parse(const char *header_page, struct ftrace_layout *layout);

struct ftrace_page {
    const uint8_t *at, *end;
    bool follows_loss;
    /* The current record, after ftrace_page_next(). */
    uint64_t ticks;
    const uint8_t *record;
    size_t size;
};

/* `bytes` is aligned. A page that is too short for what its header claims is taken as empty. */
struct ftrace_page ftrace_page_open(const struct ftrace_layout *layout, const uint8_t *bytes,
                                    size_t size);

/* Moves to the next record. At the end it returns false, and `record` is NULL. */
bool ftrace_page_next(struct ftrace_page *page);

#endif
