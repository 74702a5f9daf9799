/* Lets a recording go on in the background, away from the terminal that started it. */
#ifndef STINT_RECORDER_DETACH_H
#define STINT_RECORDER_DETACH_H

#include "base/error.h"

/* Forks, and returns a descriptor in the child alone; or -1. The parent waits: if the child ends,
 * having said what is wrong, it exits with the child's status. */
int detach_begin(struct error *error);

/* Called once the recording is under way. Writes the child's pid to standard output, gives up the
 * standard streams, and lets the parent exit with 0. */
void detach_finish(int fd);

#endif
