/*
 * A make-believe CPU that runs code on unknown inputs, to see what it does to the stack.
 *
 * Each register holds a formula over the registers at the start, such as "the word at sp+12". The
 * cpu_*.c files translate instructions into the few operations here; they need to follow only what
 * prologues and epilogues use, and may forget the result of anything else.
 */
#ifndef STINT_SYMBOLS_MACHINE_H
#define STINT_SYMBOLS_MACHINE_H

#include "base/cursor.h"
#include "symbols/registers.h"

enum {
    FORMULA_CONSTANT = REGISTER_COUNT,
    FORMULA_UNKNOWN
};
enum {
    MAX_LOADS = 2,
    MAX_SLOTS = 32,
    ANY_FLAGS = 0xffff
};

/* Start with base + offset[0]; then, `loads` times, read the word there and add the next offset. */
struct formula {
    uint16_t base, loads;
    int32_t offset[MAX_LOADS + 1];
};

/* A word that the code has stored on the stack. */
struct slot {
    struct formula address, content;
};

/* The bytes that the machine may run. */
struct code {
    const struct cpu *cpu;
    const uint8_t *bytes;
    uint64_t address;
    size_t size;
    bool big_endian;
};

struct elf_file;

/* Fills in all but `cpu`, with the segment of `file` that holds `address`. `file` may be NULL. */
bool code_around(const struct elf_file *file, uint64_t address, struct code *code);

struct machine {
    const struct code *code;
    uint64_t address; /* of the current instruction */
    /* After a return, REGISTER_PC is where it went. */
    struct formula registers[REGISTER_COUNT];
    unsigned calls;              /* how many it has stepped over */
    int32_t highest_call_sp;     /* the stack pointer at any of them, counted from the start */
    bool leans_on_frame_pointer; /* the stack pointer was made unknown, or set from that register */
    bool missed_link_store; /* the return address may have been stored where no slot follows it */
    /* ARM: a bit for each of the 16 states of the condition flags that is still possible, and
     * Thumb's if-then state. */
    uint16_t flags;
    uint8_t if_then;
    unsigned slot_count;
    struct slot slots[MAX_SLOTS];
};

enum flow {
    FLOW_NEXT,
    FLOW_JUMP,   /* to `target` */
    FLOW_BRANCH, /* to `target`, or on */
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_MAYBE_RETURN,
    FLOW_INDIRECT,    /* a jump to who knows where */
    FLOW_SYSTEM_CALL, /* number `target`, or NO_SYSTEM_CALL if that is not known */
    FLOW_UNDECIDED,   /* nothing was done: it runs only with the flags in `target` */
    FLOW_STOP,
};

#define NO_SYSTEM_CALL UINT64_MAX

struct step {
    enum flow flow;
    uint64_t target;
};

static inline struct step flow(enum flow kind)
{
    return (struct step){kind, 0};
}

static inline struct step flow_relative(const struct machine *machine, enum flow kind,
                                        int64_t distance)
{
    return (struct step){kind, machine->address + (uint64_t)distance};
}

bool formula_equal(struct formula a, struct formula b);

/* Whether the formula is what register `number` held at the start. */
bool formula_is_initial(struct formula formula, unsigned number);

void machine_start(struct machine *machine, const struct code *code, uint64_t address);

/* Runs one instruction and moves to the one after it. A call is stepped over. */
struct step machine_step(struct machine *machine);

/* For the cpu_*.c files. Arguments other than offsets and values are register numbers. */
void machine_forget(struct machine *machine, unsigned target);
void machine_constant(struct machine *machine, unsigned target, int64_t value);
bool machine_known(const struct machine *machine, unsigned source, int64_t *value);
void machine_add(struct machine *machine, unsigned target, unsigned source, int64_t value);
void machine_sum(struct machine *machine, unsigned target, unsigned left, unsigned right);
void machine_difference(struct machine *machine, unsigned target, unsigned left, unsigned right);
void machine_or(struct machine *machine, unsigned target, unsigned source, uint32_t value);
void machine_shift_left(struct machine *machine, unsigned target, unsigned source, unsigned count);
void machine_load(struct machine *machine, unsigned target, unsigned base, int64_t offset);
void machine_store(struct machine *machine, unsigned source, unsigned base, int64_t offset);
/* A cursor on the code from `address` on; a failed one if that is outside it. */
struct cursor machine_code_at(const struct machine *machine, uint64_t address);
/* Loads a 32-bit constant that lies among the code. */
void machine_load_literal(struct machine *machine, unsigned target, uint64_t address);
struct step machine_return(struct machine *machine, unsigned source);
struct step machine_system_call(const struct machine *machine, unsigned number_register);

#endif
