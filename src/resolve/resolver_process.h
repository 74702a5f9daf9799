/* A process that takes over the resolving from the recorder, and outlives it if that is killed. */
#ifndef STINT_RESOLVE_RESOLVER_PROCESS_H
#define STINT_RESOLVE_RESOLVER_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Zeroed, there is none. */
struct heir {
    pid_t pid;    /* in the recorder */
    bool is_self; /* in the heir */
    int socket;
};

/* Returns in both processes, or is false. The caller must have no other thread. The heir takes no
 * signals, and keeps only `kept_fd`, standard error and the ordinary files that are not empty. */
bool heir_fork(struct heir *heir, int kept_fd);

/* Tells the heir that there is more. False if it is gone. */
bool heir_wake(const struct heir *heir);

/* In the heir: waits to be woken, at most so long. False once nothing more will come. */
bool heir_wait(const struct heir *heir, int64_t most_us);

/* Tells it that nothing more will come, and waits for its end. */
void heir_join(const struct heir *heir);

#endif
