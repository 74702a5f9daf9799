#include "recorder/switches/ftrace/reader.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    FILLER_BYTES = 1021 /* four fill a page of 4 KB; the kernel keeps 1,023 at most */
};

/* This goes by the version, since to try it is to risk the oops. */
static bool reads_beyond_pages(void)
{
    struct utsname system;
    return uname(&system) == 0 && strncmp(system.release, "2.6.", 4) == 0 &&
           strtol(system.release + 4, NULL, 10) < 36;
}

static int open_tap(const struct ftrace_reader *reader, int cpu)
{
    char file[48];
    snprintf(file, sizeof file, "per_cpu/cpu%d/trace_pipe_raw", cpu);
    return openat(reader->directory, file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

bool ftrace_reader_open(struct ftrace_reader *reader, int directory, int cpus, struct error *error)
{
    struct buffer text = {0};
    bool whole_pages = reads_beyond_pages();
    reader->directory = directory;
    reader->cpus = cpus;
    reader->marker_fd = openat(directory, "trace_marker", O_WRONLY | O_CLOEXEC);
    reader->pipe[0] = reader->pipe[1] = -1;
    reader->taps = memory_new((size_t)cpus, sizeof *reader->taps);
    for (int cpu = 0; cpu < cpus; cpu++)
        reader->taps[cpu] = (struct ftrace_tap){open_tap(reader, cpu), whole_pages};
    bool understood = tracefs_read(directory, "events/header_page", &text) &&
                      ftrace_layout_parse((char *)text.bytes, &reader->layout);
    buffer_free(&text);
    reader->page_bytes = reader->layout.data.offset + reader->layout.data.size;
    if (!understood)
        return error_set(error, "the kernel does not describe its ring's pages");
    return (reader->taps[0].fd >= 0 && (!whole_pages || pipe2(reader->pipe, O_CLOEXEC) == 0)) ||
           error_set(error, "cannot open the kernel's trace ring");
}

/* Some of these may be -1, which does no harm. */
void ftrace_reader_close(struct ftrace_reader *reader)
{
    for (int cpu = 0; cpu < reader->cpus; cpu++)
        close(reader->taps[cpu].fd);
    close(reader->marker_fd);
    close(reader->pipe[0]);
    close(reader->pipe[1]);
    free(reader->taps);
}

bool ftrace_reader_mark(const struct ftrace_reader *reader)
{
    return write(reader->marker_fd, "stint\n", 6) > 0;
}

/* These are more than a page holds, so the kernel moves on to another. */
static void fill_page(const struct ftrace_reader *reader)
{
    char filler[FILLER_BYTES];
    memset(filler, ' ', sizeof filler);
    for (size_t filled = 0; filled < reader->layout.data.size; filled += sizeof filler)
        if (write(reader->marker_fd, filler, sizeof filler) <= 0)
            return;
}

/* A marker goes to the ring of the CPU that writes it. */
static bool move_to(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    return sched_setaffinity(0, sizeof one, &one) == 0;
}

void ftrace_reader_release(struct ftrace_reader *reader)
{
    cpu_set_t allowed;
    if (reader->pipe[0] < 0)
        return;
    bool moves = reader->cpus > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    for (int cpu = 0; cpu < reader->cpus; cpu++) {
        /* A CPU that is out of reach can only be read in parts. One that is offline may return. */
        reader->taps[cpu].whole_pages = !moves || move_to(cpu);
        if (reader->taps[cpu].whole_pages)
            fill_page(reader);
    }
    if (moves)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

bool ftrace_reader_is_filler(size_t record_size)
{
    return record_size >= FILLER_BYTES;
}

size_t ftrace_reader_read(struct ftrace_reader *reader, int cpu, uint8_t *page)
{
    struct ftrace_tap *tap = &reader->taps[cpu];
    if (tap->fd < 0 || (tap->whole_pages && splice(tap->fd, NULL, reader->pipe[1], NULL,
                                                   reader->page_bytes, SPLICE_F_NONBLOCK) <= 0))
        return 0;
    ssize_t size = read(tap->whole_pages ? reader->pipe[0] : tap->fd, page, reader->page_bytes);
    if (size == 0) {
        /* Old kernels would answer the next read with the previous page again. */
        close(tap->fd);
        tap->fd = open_tap(reader, cpu);
    }
    return size > 0 ? (size_t)size : 0;
}
