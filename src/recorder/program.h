/* The named program: a command that the recorder starts, or a running process. */
#ifndef STINT_RECORDER_PROGRAM_H
#define STINT_RECORDER_PROGRAM_H

#include "base/error.h"

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

struct program {
    int32_t pid; /* 0 if there is none, or the command is not forked yet */
    char *path;  /* of a command's file */
    bool is_child, ended;
    int wait_status; /* of a child that has ended */

    char **environment; /* additions: name, value, name, value... */
    size_t environment_size;
    int gate;      /* the child waits for a byte on this before it runs the command */
    int exec_news; /* and sends errno on this if it cannot */
};

/* Finds a running process by its pid, one of its tids, or its name. */
bool program_find(struct program *program, const char *pid_or_name, struct error *error);

/* Finds a command's file on PATH. On failure errno says why. */
bool program_locate(struct program *program, const char *name, struct error *error);

void program_setenv(struct program *program, const char *name, const char *value);
/* Sets those variables in the calling process, which is about to exec. */
void program_apply_environment(const struct program *program);

/* Forks the child, which waits to be let go and then runs with `signals` as its mask. */
bool program_fork(struct program *program, char **command, const sigset_t *signals,
                  struct error *error);
bool program_let_go(struct program *program, struct error *error);

/* Checks whether it has ended, waiting for a child for up to `wait_ns`. */
bool program_has_ended(struct program *program, uint64_t wait_ns);

/* The shell's form of how the child ended; 0 if it has not. */
int program_exit_status(const struct program *program);

/* A child that was never let go exits. */
void program_free(struct program *program);

#endif
