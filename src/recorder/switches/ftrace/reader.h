/* Getting pages out of the kernel's trace rings, and markers into them.
 *
 * Before Linux 2.6.36, reading the rest of a page whose start was read earlier makes the kernel
 * look beyond the page's end, which is an oops if it is the last page of a bank of RAM. There only
 * whole pages are taken, and a page that is wanted before it is full is filled up with long
 * markers. */
#ifndef STINT_RECORDER_SWITCHES_FTRACE_READER_H
#define STINT_RECORDER_SWITCHES_FTRACE_READER_H

#include "recorder/switches/ftrace/page.h"

struct ftrace_reader {
    int directory;
    int cpus;
    struct ftrace_layout layout;
    size_t page_bytes;
    struct ftrace_tap {
        int fd;
        bool whole_pages;
    } * taps; /* by CPU */
    int marker_fd;
    int pipe[2]; /* which whole pages come through; -1 on a kernel that needs none */
};

/* `directory` stays the caller's. The reader must be closed even if this fails. */
bool ftrace_reader_open(struct ftrace_reader *reader, int directory, int cpus, struct error *error);
void ftrace_reader_close(struct ftrace_reader *reader);

/* Writes a short marker to the ring of the current CPU. */
bool ftrace_reader_mark(const struct ftrace_reader *reader);

/* Makes all that the rings hold now available to ftrace_reader_read(). They must be switched on. */
void ftrace_reader_release(struct ftrace_reader *reader);

/* Whether a marker's record of this size is one that only fills a page. */
bool ftrace_reader_is_filler(size_t record_size);

/* Reads a CPU's next page into `page_bytes` of room, and returns its size; 0 if there is none. */
size_t ftrace_reader_read(struct ftrace_reader *reader, int cpu, uint8_t *page);

#endif
