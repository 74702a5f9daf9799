/* What the unwinder knows of one instruction set. A new CPU is one cpu_*.c and a row in cpu.c. */
#ifndef STINT_SYMBOLS_CPU_H
#define STINT_SYMBOLS_CPU_H

#include "base/bits.h"
#include "symbols/machine.h"
#include "symbols/rule.h"

enum {
    NO_REGISTER = 0xff
};

struct register_name {
    const char *name;
    uint8_t number;
};

struct cpu {
    uint16_t machine;
    uint8_t word_bytes;

    uint8_t stack_pointer, frame_pointer;
    uint8_t link;          /* NO_REGISTER where a call pushes its return address */
    uint8_t link_column;   /* the return address's column in CFI */
    uint64_t callee_saved; /* a mask, without the stack pointer */
    /* Debug stubs number registers after one letter, or name them from this list. */
    char register_letter;
    const struct register_name *register_names; /* ends with a NULL name */

    uint8_t instruction_alignment;
    uint8_t longest_call; /* bytes, with a delay slot or the instruction that sets the link */
    /* Runs the instruction under `code` on the machine. */
    struct step (*step)(struct machine *machine, struct cursor *code);

    /* Compilers for other CPUs often describe only the function's body, not its two ends. */
    bool has_exact_tables;
    bool has_delay_slots;
    bool has_back_chain; /* the word at the stack pointer is the caller's stack pointer */
    bool links_frames;   /* by convention, the frame pointer leads to {caller's, return address} */

    uint32_t exit_call; /* Linux's number for ending a thread */
    /* If system call `number` returns from a signal, says where Linux keeps the interrupted
     * registers. The rule's anchor arrives as the stack pointer at that call. */
    bool (*signal_rule)(uint64_t number, struct abi abi, struct rule *rule);

    /* ARM only: the instruction set that bit 0 of a return address selects. */
    const struct cpu *thumb;
};

extern const struct cpu cpu_x86, cpu_x86_64, cpu_arm, cpu_thumb, cpu_aarch64, cpu_powerpc, cpu_mips,
    cpu_riscv32, cpu_riscv64;

/* NULL if unsupported. */
const struct cpu *cpu_for(struct abi abi);

#endif
