/*
 * Runs a machine along every path through some code, visiting each instruction once.
 *
 * Paths with the fewest calls come first: what follows a call that never returns is unrelated code,
 * and is so reached by its true path before.
 */
#ifndef STINT_SYMBOLS_PATHS_H
#define STINT_SYMBOLS_PATHS_H

#include "base/idmap.h"
#include "symbols/machine.h"

#include <glib.h>

struct paths {
    struct machine
        machine;      /* on the current path; the caller may change it before the first step */
    struct step step; /* what its last instruction did */
    GQueue waiting;
    struct idmap visited;
};

void paths_start(struct paths *paths, const struct code *code, uint64_t address);

/* Moves the machine to an instruction that has not run yet. False when there is none. */
bool paths_next(struct paths *paths);

/* Runs that instruction. Without this call, the path ends there. */
enum flow paths_step(struct paths *paths);

void paths_end(struct paths *paths);

#endif
