/* How to get from one frame to its caller's. stack.c asks once for each return address. */
#ifndef STINT_PRELOAD_UNWIND_H
#define STINT_PRELOAD_UNWIND_H

#include "preload/internal.h"

#pragma GCC visibility push(hidden)

/* ARM code and Thumb code each have their own frame pointer. */
#ifdef __arm__
#define FRAME_POINTERS 2
#else
#define FRAME_POINTERS 1
#endif

/* What an offset counts from. */
enum unwind_base {
    BASE_NONE, /* the register keeps its value */
    BASE_CFA,  /* the caller's stack pointer */
    BASE_SP,
    BASE_FP, /* and BASE_FP + 1 for Thumb's */
    BASE_COUNT = BASE_FP + FRAME_POINTERS,
};

enum rule_flag {
    RULE_LOADS_CFA = 1 << 0, /* the CFA is stored at its base and offset */
    RULE_OUTERMOST = 1 << 1,
    RULE_UNKNOWN = 1 << 2,    /* the walk is cut after this frame */
    RULE_NOT_A_CALL = 1 << 3, /* and this is no frame: the walk has gone astray */
    RULE_OURS = 1 << 4,       /* a frame of this library, to be left out */
};

/* Where a register is saved. */
struct saved_at {
    signed offset : 29;
    unsigned base : 3;
};

struct unwind_rule {
    int32_t cfa_offset;
    uint8_t cfa_base, flags;
    struct saved_at return_address, frame_pointer[FRAME_POINTERS];
};

static inline struct saved_at saved_at(enum unwind_base base, int32_t offset)
{
    struct saved_at place = {offset, base};
    return place;
}

/* From .eh_frame. `rule` starts zeroed; false if nothing there covers the return address. */
bool unwind_from_cfi(const struct module *module, uintptr_t address, struct unwind_rule *rule);

/* From all that this CPU's ABI and code offer. `module` is NULL for code without a file. */
void unwind_rule_for(const struct module *module, uintptr_t address, struct unwind_rule *rule);

/* The registers at this point of the function that it is written in. */
struct unwind_start {
    uintptr_t pc, sp, frame_pointer[FRAME_POINTERS];
};

#if defined(__x86_64__)
#define UNWIND_CAPTURE "lea 0(%%rip), %%rax; mov %%rax, (%0); mov %%rsp, 8(%0); mov %%rbp, 16(%0)"
#define UNWIND_SCRATCH "rax"
#elif defined(__i386__)
#define UNWIND_CAPTURE "call 1f; 1: popl (%0); mov %%esp, 4(%0); mov %%ebp, 8(%0)"
#define UNWIND_SCRATCH "eax"
#elif defined(__aarch64__)
#define UNWIND_CAPTURE "adr x9, 1f; 1: str x9, [%0]; mov x9, sp; stp x9, x29, [%0, 8]"
#define UNWIND_SCRATCH "x9"
#elif defined(__riscv)
#define UNWIND_CAPTURE "nop; auipc t0, 0; sd t0, 0(%0); sd sp, 8(%0); sd s0, 16(%0)"
#define UNWIND_SCRATCH "t0"
#elif defined(__arm__)
#define UNWIND_CAPTURE \
    "mov r3, pc; str r3, [%0]; str sp, [%0, #4]; str r11, [%0, #8]; str r7, [%0, #12]"
#define UNWIND_SCRATCH "r3"
#elif defined(__mips__)
#define UNWIND_CAPTURE "bal 1f; nop; 1: sw $31, 0(%0); sw $29, 4(%0); sw $30, 8(%0)"
#define UNWIND_SCRATCH "$31"
#elif defined(__powerpc__)
#define UNWIND_CAPTURE "bcl 20, 31, 1f; 1: mflr 0; stw 0, 0(%0); stw 1, 4(%0)"
#define UNWIND_SCRATCH "r0", "lr"
#endif

#ifdef __powerpc__
#define UNWIND_POINTER "b" /* not r0, which reads as zero in an address */
#else
#define UNWIND_POINTER "r"
#endif

#define UNWIND_START(start) \
    __asm__ volatile(UNWIND_CAPTURE : : UNWIND_POINTER(start) : UNWIND_SCRATCH, "memory")

#pragma GCC visibility pop

#endif
