/* System calls, sorted by what a stop does to them. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_SYSTEM_CALL_H
#define STINT_RECORDER_STACKS_SAMPLER_SYSTEM_CALL_H

#include <stdbool.h>

#define CALL_ARGUMENTS 4
#define CALL_NUMBER_LOST (-1)

struct system_call {
    bool is_compat; /* made by a 32-bit program, which has other numbers than this 64-bit one */
    long number;
    long result; /* a negative errno on failure */
    unsigned long arguments[CALL_ARGUMENTS];
};

enum call_kind {
    CALL_OTHER,
    CALL_RESUMED, /* a wait that the kernel takes up again where it was */
    CALL_EPOLL,   /* the fourth argument is a timeout */
    CALL_READ,
    CALL_GETRANDOM,
    CALL_WRITE,
    CALL_SEND,
    CALL_WRITEV,
    CALL_CLOSE,
};

enum call_kind call_kind(const struct system_call *call);

/* Changes the call's number to that of write(). */
void call_make_write(struct system_call *call);

/* Whether a thread that sleeps in this call goes on with it unchanged after a stop. */
bool call_survives_stop(const struct system_call *call);

#endif
