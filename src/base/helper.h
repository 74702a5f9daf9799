/* A child process of stint's own, for work that must not be left half done if stint is killed. */
#ifndef STINT_BASE_HELPER_H
#define STINT_BASE_HELPER_H

#include <stdbool.h>
#include <sys/types.h>

/* Zeroed, there is none. */
struct helper {
    pid_t pid;  /* 0 in the child */
    int socket; /* each side's end of a stream, which ends when the other side does */
};

/* Forks a child that calls `run`, and then exits. So as not to share its parent's fate, it answers
 * to `name`, has a session of its own and blocks every signal. So as not to hold open its parent's
 * pipes, rings and files, it has only its socket and the descriptors in `kept`, which ends with -1;
 * NULL keeps them all. False, with errno set, if there is no child. */
bool helper_start(struct helper *helper, const char *name, const int *kept,
                  void (*run)(void *context), void *context);

/* The same for a child that only writes, over a pipe that does not block. Unlike a socket, that
 * works on a kernel built without networking. */
bool helper_start_writer(struct helper *helper, const char *name, const int *kept,
                         void (*run)(void *context), void *context);

/* For `run`, where the parent never writes: returns when that is dead. */
void helper_await_parents_death(const struct helper *helper);

/* For the parent, if there is a child: kills it, unless it has ended, and frees what it had. */
void helper_dismiss(struct helper *helper);

/* Whether this process has started a helper with that pid. */
bool helper_is_ours(pid_t pid);

#endif
