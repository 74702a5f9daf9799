/* Keeps a recorded program's output open once the relay no longer reads it.
 *
 * The program may run on after the recording, the link or the relay itself, and a pipe without a
 * reader would end it with SIGPIPE. */
#ifndef STINT_LINK_SINK_H
#define STINT_LINK_SINK_H

#include "base/helper.h"

struct sink {
    struct helper process;
    int pipes[3]; /* ended by -1 */
};

/* Starts a process that shares these reading ends. False with errno. */
bool sink_start(struct sink *sink, int output, int errors);

/* From now on, as after our death, what is written is thrown away until the last writer is gone.
 */
void sink_take_over(struct sink *sink);

#endif
