/* What ARM and Thumb share, and the frames that are peculiar to them. */
#ifndef STINT_SYMBOLS_CPU_ARM_H
#define STINT_SYMBOLS_CPU_ARM_H

#include "symbols/cpu.h"

enum {
    ARM_SP = 13,
    ARM_LR = 14,
    ARM_PC = 15,
    ARM_ALWAYS = 14,
    ARM_CALLEE_SAVED = 0x0ff0
};

/* The condition flags and the if-then state in a status register. */
#define ARM_CONDITION_BITS 0xf600fc00U

bool arm_status_is_thumb(uint64_t status);
void arm_read_status(uint32_t status, uint16_t *flags, uint8_t *if_then);

/* The rule for the routines that Linux keeps in the vector page, if `pc` is in one. */
bool arm_helper_rule(uint64_t pc, struct rule *rule);

/* On a Cortex-M, a handler returns to one of these in place of an address. */
static inline bool arm_is_exception_return(uint64_t pc)
{
    return pc >= 0xffffff00;
}

/* Replaces the registers at such a return with those that the exception interrupted. */
bool arm_leave_exception(struct frame_state *frame, struct registers *registers);

/* For the two decoders. */

/* False, with what to return in `step`, if the instruction is skipped or may be. */
bool arm_condition_holds(struct machine *machine, unsigned condition, struct step *step);

struct arm_transfer {
    unsigned base;
    int64_t offset;
    bool loads, indexes_first, writes_back;
};

/* Loads or stores `first` and, unless it is NO_REGISTER, `second` in the next word. */
struct step arm_transfer(struct machine *machine, struct arm_transfer how, unsigned first,
                         unsigned second);

/* LDM or STM; the bits of `word` are those of the ARM encoding, which Thumb-2 shares. */
struct step arm_transfer_many(struct machine *machine, uint32_t word);

/* The effect of a coprocessor load or store, such as VPUSH, on its base register. */
void arm_transfer_coprocessor(struct machine *machine, uint32_t word);

bool arm_signal_rule(uint64_t number, struct abi abi, struct rule *rule);

#endif
