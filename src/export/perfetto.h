/* What the parts of the Perfetto export share. */
#ifndef STINT_EXPORT_PERFETTO_H
#define STINT_EXPORT_PERFETTO_H

#include "base/memory.h"
#include "export/export.h"
#include "perfetto.pb-c.h"
#include "text/escape.h"

struct perfetto {
    struct export_job *job;
    struct buffer packed;
    struct escaped_names thread_names;
    GArray *announced; /* a bool for each thread */
    bool begun;
};

void perfetto_put(struct perfetto *perfetto, Perfetto__Packet *packet);

/* A thread's id, after a packet with its name and process if this is the first mention. */
int32_t perfetto_thread(struct perfetto *perfetto, const struct thread *thread);

/* Each adds a visitor, which frees itself when the pass ends. */
void perfetto_add_scheduling(struct perfetto *perfetto);
void perfetto_add_samples(struct perfetto *perfetto);

#endif
