/* The words for states and priorities, the same in every output. */
#ifndef STINT_TEXT_LABELS_H
#define STINT_TEXT_LABELS_H

#include "base/duration.h"
#include "format/kinds.h"

/* "running", "ready", "sleeping"... */
const char *state_name(enum thread_state state);
/* As in ps: R, S, D, T or X; ? if unknown. */
char state_letter(enum thread_state state);

/* "FIFO", "OTHER"... */
const char *policy_name(unsigned policy);
/* A priority as its user set it: "FIFO 50", "nice 5", "normal", "prio 3"; "" if unknown. */
struct label priority_label(unsigned policy, int prio);

/* Why a function was not patched, given an enum patch_refusal: "it is too short to hold a jump". */
const char *patch_refusal_text(uint64_t refusal);

#endif
