/* Recording through a GDB stub, into raw records: samples of stacks, or the probe's ring. */
#ifndef STINT_STUB_SESSION_H
#define STINT_STUB_SESSION_H

#include "link/link.h"
#include "recorder/output/stream.h"
#include "symbols/store.h"

struct stub_session {
    struct link *link;
    struct symbol_store *store;
    struct module *elf;
    struct raw_stream *stream;
    uint64_t duration_ns; /* 0: sampling goes on until told, and a ring is read once */
    unsigned hz;          /* 0: the default */
    /* Called between stops; false asks for the end. */
    bool (*goes_on)(void *context);
    void *context;

    /* Results. */
    uint64_t samples, whole_stacks;
    uint64_t elapsed_ns, halted_ns;
    bool program_ended;
};

/* Both leave the target running. After a failure, the stream has what was recorded before it. */
bool stub_sample(struct stub_session *session, struct error *error);
bool stub_read_ring(struct stub_session *session, struct error *error);

#endif
