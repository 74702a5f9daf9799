/*
 * A site is one place in a module's code where a frame can stand. It remembers the rules for
 * stepping out of it, best first; a later one is worked out only if those before it fail.
 */
#ifndef STINT_SYMBOLS_SITE_H
#define STINT_SYMBOLS_SITE_H

#include "symbols/inference.h"

enum {
    MAX_SITE_RULES = 6
};

struct site {
    struct rule *rules[MAX_SITE_RULES];
    uint8_t rule_count, methods_tried;
    bool has_code;
    bool is_trampoline;
    bool follows_call;
    /* A return address that is a function's first instruction, and follows no call: what an RTOS
     * or makecontext() plants under a new thread. */
    bool is_planted;
    struct module *module;
    struct position position;
};

/* What tells one site from another. */
struct site_key {
    const struct cpu *cpu;
    uint64_t pc; /* in the module */
    bool interrupted;
    bool has_status;
    uint32_t status; /* ARM's, on which conditional instructions depend */
};

struct site *site_find(struct module *module, const struct site_key *key);

/* The site's `index`th rule, or NULL if it has no more. */
const struct rule *site_rule(struct site *site, unsigned index);

void site_free(void *site);

/* The rule that a CPU's conventions give for code of which nothing is known, or false. */
bool rule_by_convention(const struct cpu *cpu, bool interrupted, struct rule *rule);

#endif
