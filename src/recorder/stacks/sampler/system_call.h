/* System calls, sorted by what a stop does to them. */
#ifndef STINT_RECORDER_STACKS_SAMPLER_SYSTEM_CALL_H
#define STINT_RECORDER_STACKS_SAMPLER_SYSTEM_CALL_H

#include <stdbool.h>

#define CALL_ARGUMENTS 5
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
    CALL_CLOSE,
    /* The rest can be cut short; transfer.h finishes them. */
    CALL_READ,
    CALL_READV,
    CALL_GETRANDOM,
    CALL_WRITE,
    CALL_WRITEV,
    CALL_SEND, /* and sendto() */
    CALL_SENDMSG,
    CALL_SENDMMSG,
    CALL_SENDFILE,
    CALL_RECV, /* and recvfrom() */
    CALL_RECVMSG,
    CALL_RECVMMSG,
    CALL_SOCKETCALL,
    CALL_KINDS,
};

enum call_kind call_kind(const struct system_call *call);

/* Whether a thread that sleeps in this call goes on with it unchanged after a stop. */
bool call_survives_stop(const struct system_call *call);

#endif
