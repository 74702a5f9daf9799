/* The agent's output: a file, or standard output for "-". */
#ifndef STINT_RECORDER_OUTPUT_DESTINATION_H
#define STINT_RECORDER_OUTPUT_DESTINATION_H

#include "recorder/output/stream.h"

/* If set, "-" means this descriptor, and a command keeps the standard output. */
#define TRACE_FD_VARIABLE "STINT_TRACE_FD"

struct destination {
    const char *path;
    int fd;
    bool is_link; /* a pipe, socket or terminal */
    int original_flags;
    uint64_t bytes;
    uint64_t stuck_since_ns; /* 0 while the link takes bytes */
};

/* A file is created by the first write, so a recording that fails to start changes nothing. */
struct output destination_open(struct destination *destination, const char *path);
bool destination_close(struct destination *destination, struct error *error);

#endif
