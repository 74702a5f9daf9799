/* What patching needs of a CPU. Each cpu_NAME.c is empty but on its own CPU.
 *
 * Only a function's first instructions are moved, and only branches are looked for in the rest. So
 * this needs no disassembler, and works on the code as the loader has left it. */
#ifndef STINT_PRELOAD_CALLS_CPU_H
#define STINT_PRELOAD_CALLS_CPU_H

#include "base/bits.h"
#include "preload/calls/calls.h"
#include "preload/calls/glue.h"

#pragma GCC visibility push(hidden)

#define JUMP_BYTES_MOST 8
/* No jump leads from one aligned region of this size to another; 0 where there is no such rule. */
#ifdef __mips__
#define JUMP_REGION_BYTES ((uintptr_t)1 << 28)
#else
#define JUMP_REGION_BYTES ((uintptr_t)0)
#endif
/* A `struct patched`, the lead, and the longest that the first instructions can become. */
#define SLOT_BYTES_MOST 256

/* A function that is to be traced. */
struct candidate {
    uintptr_t start;
    uint32_t size, family;
    uint64_t deadline_ns;
    const char *name; /* only with a deadline */
    bool is_thumb;
    uint8_t refusal;    /* enum patch_refusal */
    uint8_t jump_bytes; /* what is to be written over its start */
    uint8_t jump[JUMP_BYTES_MOST];
    struct patched *slot;
};

/* Sorted by address, once they have been chosen. */
struct candidates {
    struct candidate *items;
    uint32_t count, room;
};

/* Code is written at the address where it will run. */
struct emitter {
    uint8_t *at;
};

static inline void emit_bytes(struct emitter *code, const void *bytes, size_t size)
{
    __builtin_memcpy(code->at, bytes, size);
    code->at += size;
}

static inline void emit_16(struct emitter *code, uint32_t value)
{
    const uint16_t half = (uint16_t)value;
    emit_bytes(code, &half, sizeof half);
}

static inline void emit_32(struct emitter *code, uint32_t value)
{
    emit_bytes(code, &value, sizeof value);
}

static inline uintptr_t here(const struct emitter *code)
{
    return (uintptr_t)code->at;
}

static inline uint32_t half_at(uintptr_t address)
{
    return *(const uint16_t *)address;
}

static inline uint32_t word_at(uintptr_t address)
{
    return *(const uint32_t *)address;
}

/* `from` plus a signed distance of `width` bits. */
static inline uintptr_t moved_by(uintptr_t from, uint32_t distance, unsigned width)
{
    return from + (uintptr_t)((int32_t)(distance << (32 - width)) >> (32 - width));
}

/* Whether such a distance leads from one to the other. */
static inline bool reaches(uintptr_t from, uintptr_t to, unsigned width)
{
    return moved_by(from, (uint32_t)(to - from), width) == to;
}

/* How far from the functions their slots may be. */
uintptr_t cpu_reach_bytes(bool has_thumb);

/* Writes, right after `function->slot`, LEAD_BYTES that call its `glue`, and then what does the
 * work of the first instructions and goes on with the rest. Sets the function's `jump`, by writing
 * to `jump`. */
enum patch_refusal cpu_make_slot(const struct candidate *function, struct emitter *code,
                                 struct emitter *jump);

/* Calls candidates_note_branch() for the jumps in that code. */
void cpu_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end,
                       bool is_thumb);
/* patch.c. Refuses a function that the branch leads into. */
void candidates_note_branch(struct candidates *candidates, uintptr_t from, uintptr_t to);

#if defined(__i386__) || defined(__x86_64__)
/* The same for far jumps anywhere in a module, such as from a function's cold part. */
void cpu_find_far_branches(struct candidates *candidates, uintptr_t start, uintptr_t end);
#else
#define cpu_find_far_branches(candidates, start, end) ((void)0)
#endif

/* Makes the CPU see code that has been written. */
void cpu_flush(uintptr_t start, uintptr_t end);

/* Whether these bytes, to which a function returns, go straight into the kernel. */
#define SIGNAL_RETURN_BYTES 12
bool cpu_returns_from_signal(const uint8_t *code);

#ifdef __arm__
/* How GCC's unwinder begins its context. */
struct arm_unwinder {
    uint32_t flags, registers[15], pc;
};

int returns_unwind_stub(int state, void *exception, struct arm_unwinder *unwinder);

enum patch_refusal thumb_make_slot(const struct candidate *function, struct emitter *code,
                                   struct emitter *jump);
void thumb_find_branches(struct candidates *candidates, uintptr_t start, uintptr_t end);
/* The ARM instructions that end every lead. */
void arm_emit_glue_call(struct emitter *code, const struct patched *slot);
#endif

/* choose.c */

/* False if the plan cannot be read, or asks for nothing. */
bool choose_read_plan(void);
/* Fills `candidates` with the object's functions that the plan asks for, in any order. */
void choose_functions(const struct object *object, bool is_program, struct candidates *candidates);
void candidates_free(struct candidates *candidates);

#pragma GCC visibility pop

#endif
