/* A child process that stands by, to put things right should its parent be killed. */
#ifndef STINT_BASE_STANDBY_H
#define STINT_BASE_STANDBY_H

#include <stdbool.h>
#include <sys/types.h>

/* Zeroed, there is none. */
struct standby {
    pid_t pid;
    int lifeline; /* each side's end of a pipe that is never written */
};

/* Forks a child called `name`, which no signal but SIGKILL reaches. It calls `run`, and then exits.
 * False, with errno set, if there is no child. */
bool standby_start(struct standby *standby, const char *name, void (*run)(void *context),
                   void *context);

/* For `run`: returns when the parent is dead. */
void standby_await(const struct standby *standby);

/* For the parent, once it has put things right itself. */
void standby_dismiss(struct standby *standby);

#endif
