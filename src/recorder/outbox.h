/* The agent's output: a file, or standard output for "-". */
#ifndef STINT_RECORDER_OUTBOX_H
#define STINT_RECORDER_OUTBOX_H

#include "recorder/stream.h"

struct outbox {
    const char *path;
    int fd;
};

/* A file is created by the first write, so a recording that fails to start changes nothing. */
struct output outbox_open(struct outbox *outbox, const char *path);
bool outbox_close(struct outbox *outbox, struct error *error);

#endif
