#include "text/labels.h"

#include <stdio.h>

const char *state_name(enum thread_state state)
{
    static const char *const names[STATE_COUNT] = {"unknown", "running", "ready", "sleeping",
                                                   "blocked", "stopped", "dead"};
    return names[state < STATE_COUNT ? state : STATE_UNKNOWN];
}

char state_letter(enum thread_state state)
{
    return "?RRSDTX"[state < STATE_COUNT ? state : STATE_UNKNOWN];
}

const char *policy_name(unsigned policy)
{
    static const char *const names[] = {
        [POLICY_OTHER] = "OTHER", [POLICY_FIFO] = "FIFO",          [POLICY_RR] = "RR",
        [POLICY_BATCH] = "BATCH", [POLICY_IDLE] = "IDLE",          [POLICY_DEADLINE] = "DEADLINE",
        [POLICY_RTOS] = "RTOS",   [POLICY_RTOS_INVERTED] = "RTOS",
    };
    return policy < COUNT_OF(names) && names[policy] ? names[policy] : "";
}

struct label priority_label(unsigned policy, int prio)
{
    struct label label = {""};
    const size_t size = sizeof label.text;
    if (prio == PRIO_UNKNOWN)
        return label;
    if (policy == POLICY_RTOS || policy == POLICY_RTOS_INVERTED)
        snprintf(label.text, size, "prio %d", policy == POLICY_RTOS ? prio : -prio);
    else if (prio < 0)
        snprintf(label.text, size, "DEADLINE");
    else if (prio < PRIO_FIRST_NICE)
        snprintf(label.text, size, "%s %d",
                 policy == POLICY_FIFO || policy == POLICY_RR ? policy_name(policy) : "RT",
                 PRIO_FIRST_NICE - 1 - prio);
    else if (policy == POLICY_IDLE || (policy == POLICY_BATCH && prio == PRIO_NORMAL))
        snprintf(label.text, size, "%s", policy_name(policy));
    else if (prio == PRIO_NORMAL)
        snprintf(label.text, size, "normal");
    else
        snprintf(label.text, size, "nice %d", prio - PRIO_NORMAL);
    return label;
}

const char *patch_refusal_text(uint64_t refusal)
{
    static const char *const texts[PATCH_REFUSAL_COUNT] = {
        [PATCH_TOO_SHORT] = "it is too short to hold a jump",
        [PATCH_BRANCH_INTO] = "a branch leads into its first bytes",
        [PATCH_UNMOVABLE] = "its first instructions cannot be moved",
        [PATCH_UNUSUAL_CALL] = "it depends on its return address, or tracing needs it",
        [PATCH_NO_SIZE] = "its symbol has no size",
        [PATCH_INDIRECT] = "it only chooses a variant for the CPU; trace the variants",
        [PATCH_OUT_OF_REACH] = "no memory is free within reach of a jump",
        [PATCH_READ_ONLY] = "the system does not let its code be changed",
        [PATCH_GO] = "Go's run time would notice",
    };
    return refusal && refusal < PATCH_REFUSAL_COUNT ? texts[refusal] : "for an unknown reason";
}
