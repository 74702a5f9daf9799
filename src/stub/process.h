/* A Linux process behind gdbserver, seen through the /proc of its machine. */
#ifndef STINT_STUB_PROCESS_H
#define STINT_STUB_PROCESS_H

#include "base/idmap.h"
#include "stub/session.h"
#include "stub/target.h"
#include "symbols/space.h"

struct stub_process {
    struct stub_session *session;
    struct target *target;
    struct address_space *space;
    int32_t pid;
    char *program; /* the target's path of what --elf is a copy of */
    char *code;    /* the executable lines of the map, as last sent */
    struct idmap threads;
};

/* False, with nothing to close, if the stub gives no access to files. */
bool process_open(struct stub_process *process, struct stub_session *session,
                  struct target *target);
void process_close(struct stub_process *process);

/* Brings `space` and the stream up to date with the mappings, and says whether they changed. Fails
 * if the program is not --elf. */
bool process_update_map(struct stub_process *process, bool *changed, struct error *error);

/* Whether a thread is running or ready to, found without stopping it: one that sleeps would be
 * woken, and its call might fail with EINTR. Describes new and renamed threads to the stream. */
bool process_thread_runs(struct stub_process *process, int32_t tid);

/* Forgets the threads that are not among these struct stub_thread. */
void process_keep_threads(struct stub_process *process, const GArray *threads);

#endif
