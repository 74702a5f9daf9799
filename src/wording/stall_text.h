/* Stalls as sentences, the same for the terminal and the page. Each text is for
 * g_free(), and holds names from the target as they are: escape it for where it goes. */
#ifndef STINT_WORDING_STALL_TEXT_H
#define STINT_WORDING_STALL_TEXT_H

#include "analysis/stalls.h"

#include <string.h>

/* "priority-inversion", as in JSON and CSV. */
const char *cause_name(enum stall_cause cause);

/* The culprit's name, which may be an interrupt's, or "unknown". */
const char *stall_culprit_name(const struct stall *stall);

/* "encoder (FIFO 50) stalled 3 times; worst 51.2 ms at 4.118 s: priority inversion". `group` is
 * the one that it is the worst of, or NULL to tell of it alone. */
char *stall_headline(const struct stalls *stalls, const struct stall *stall,
                     const struct stall_group *group);

/* "at 4.118 s" */
char *stall_time_text(const struct stalls *stalls, uint64_t time_ns);

/* How it was noticed, "its cycle took 31 ms instead of 2 ms"; NULL if it was simply held up. */
char *stall_symptom_text(const struct stalls *stalls, const struct stall *stall);

/* "waited 51.1 ms for mutex config_lock in load_settings (config.c:88)" */
char *link_text(const struct stalls *stalls, const struct stall_link *link);

/* "held by logger (FIFO 10), taken in flush_log (log.c:41)"; NULL for the last link. */
char *link_lead_text(const struct stalls *stalls, const struct stall_link *link);

/* "preempted 30 ms, lock 12 ms"; NULL if the chain has nearly all the time. */
char *stall_split_text(const struct stall *stall);

/* A standard remedy, or for an unknown cause what to record next time; or NULL. */
char *stall_remedy(const struct stalls *stalls, const struct stall *stall);

/* Why the trace could hide a stall, "encoder began a cycle 30 ms late at..."; or NULL. */
char *doubt_text(const struct stalls *stalls);

/* What the trace lacks for a full explanation, as a list of lines for g_strfreev(). */
char **stalls_lacking(const struct stalls *stalls);

/* Appends a thread's name, with its tid if that is needed to tell it from another. */
void add_thread_name(GString *text, const struct stalls *stalls, const struct thread *thread);

static inline const struct stall_link *last_link(const struct stall *stall)
{
    return &stall->chain[stall->links - 1];
}

/* Whether the name is a variable's, and not "made in setup". */
static inline bool lock_has_own_name(const struct stall_link *link)
{
    return link->lock_name && !strchr(link->lock_name, ' ');
}

#endif
