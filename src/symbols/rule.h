/*
 * A rule says how to get a caller's registers from its callee's. Every method of unwinding (tables,
 * analysis of code, signal frames) ends in one, so rules are cached and applied in one way.
 */
#ifndef STINT_SYMBOLS_RULE_H
#define STINT_SYMBOLS_RULE_H

#include "symbols/unwind.h"

#include <elfutils/libdw.h>

/* Stands for the rule's anchor where a register's number is expected. */
enum {
    BASE_ANCHOR = REGISTER_COUNT
};

struct operand {
    enum {
        OPERAND_UNKNOWN,
        OPERAND_VALUE,      /* base + offset */
        OPERAND_SAVED,      /* the word in memory at base + offset */
        OPERAND_EXPRESSION, /* DWARF's; it yields an address, or ends in DW_OP_stack_value */
    } kind;
    uint8_t target, base;
    int32_t offset;
    uint32_t step_count;
    const Dwarf_Op *steps; /* owned by libdw */
};

struct rule {
    bool is_outermost; /* there is no caller, and nothing else here matters */
    bool is_signal;    /* the "caller" was interrupted */
    bool is_inferred;  /* from code rather than tables, so its result must be checked */
    bool is_guess;     /* and even a null return address from it is not believed */
    bool keeps_link;   /* returns through another register than the link register */
    bool loses_others; /* registers that it does not list are unknown rather than unchanged */
    /* DWARF's CFA: the caller's stack pointer, unless an operand sets that. */
    struct operand anchor;
    int32_t anchor_addend;
    uint32_t count;
    struct operand operands[REGISTER_COUNT]; /* only `count` of them exist in a rule_copy() */
};

static inline struct operand operand_value(unsigned base, int64_t offset)
{
    return (struct operand){OPERAND_VALUE, .base = (uint8_t)base, .offset = (int32_t)offset};
}

static inline struct operand operand_saved(unsigned base, int64_t offset)
{
    return (struct operand){OPERAND_SAVED, .base = (uint8_t)base, .offset = (int32_t)offset};
}

/* Says where `target` comes from, replacing anything said before. */
void rule_set(struct rule *rule, unsigned target, struct operand operand);

/* Where `target` comes from, or NULL if the rule does not say. */
const struct operand *rule_operand(const struct rule *rule, unsigned target);

/* Says that `count` registers from `first` on lie `stride` bytes apart, from anchor + offset. */
void rule_set_run(struct rule *rule, unsigned first, unsigned count, int offset, int stride);

/* A copy without the unused operands. Use g_free. */
struct rule *rule_copy(const struct rule *rule);

/* What a rule is applied to. */
struct frame_state {
    struct abi abi;
    unsigned stack_pointer;
    const struct target_memory *memory;
    const struct registers *registers;
    uint64_t bias; /* what turns the module's addresses into the process's */
    uint64_t anchor;
    enum unwind_end failure; /* set when a function here returns false */
};

bool frame_read_bytes(const struct target_memory *memory, uint64_t address, void *bytes,
                      size_t size);
bool frame_read_word(struct frame_state *frame, uint64_t address, uint64_t *word);
bool frame_register(struct frame_state *frame, uint64_t number, uint64_t *value);

/* Gives the caller's registers. Its PC is zero if the chain of frames ends in a null pointer. */
bool rule_apply(const struct rule *rule, struct frame_state *frame, struct registers *caller);

/* Runs a DWARF expression. `is_address` tells whether the wanted value is in memory at `result`. */
bool expression_run(const struct operand *operand, struct frame_state *frame, uint64_t *result,
                    bool *is_address);

#endif
