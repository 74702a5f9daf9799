/* Gives each distinct list of addresses a RAW_STACK id, for those who walk stacks on the host. */
#ifndef STINT_RESOLVE_RAW_STACKS_H
#define STINT_RESOLVE_RAW_STACKS_H

#include "resolve/resolver.h"
#include "symbols/unwind.h"

/* All of a firmware's tasks are threads of this process. No task has it as its tid, or the process
 * would take that task's name. */
#define FIRMWARE_PID 1

/* Zeroed, it is empty. */
struct raw_stacks {
    GHashTable *ids;
    GByteArray *key;
};

/* Sets the stack of `sample` to the id of these frames. If they are new, `sink` gets their
 * RAW_STACK. */
void raw_stacks_name(struct raw_stacks *stacks, const struct unwound_frame *frames,
                     struct unwind_result result, struct event *sample, struct event_sink sink);

void raw_stacks_free(struct raw_stacks *stacks);

#endif
