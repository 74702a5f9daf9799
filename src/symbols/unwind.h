/*
 * The unwinder: registers and stack bytes to frames, for any supported CPU on any host.
 *
 * How to step out of each address is worked out once, from the module's tables or its code, and
 * kept in the module. It ends on any input, and always says why.
 */
#ifndef STINT_SYMBOLS_UNWIND_H
#define STINT_SYMBOLS_UNWIND_H

#include "symbols/space.h"

/* A target's memory: a copy of part of it, a callback, or both. The copy is tried first. */
struct target_memory {
    const uint8_t *stack;
    uint64_t stack_address;
    size_t stack_size;
    bool (*read)(void *context, uint64_t address, void *bytes, size_t size); /* or NULL */
    void *context;
};

struct unwound_frame {
    uint64_t pc; /* a return address, or where the thread was interrupted; no Thumb bit */
    uint64_t sp;
    /* What to name: ready for module_source(), so already inside the call for a return address. */
    struct module_address place;
    bool interrupted; /* the first frame, or one that a signal or exception stopped */
    bool trampoline;  /* the code through which a signal handler returns */
};

enum unwind_end {
    UNWIND_COMPLETE,    /* reached the thread's entry; every other end is a cut stack */
    UNWIND_TOO_DEEP,    /* more frames than there was room for */
    UNWIND_NO_MEMORY,   /* needs stack bytes that were not copied */
    UNWIND_NO_REGISTER, /* needs a register that was not given */
    UNWIND_NO_FILE,     /* the last frame's file was not found: a better sysroot would go on */
    UNWIND_NO_RULE,     /* neither tables nor code tell where the last frame's caller is */
    UNWIND_BAD_FRAME,   /* the caller found is not a call, or the stack does not advance */
    UNWIND_UNKNOWN_CPU,
};

struct unwind_result {
    size_t count;
    enum unwind_end end;
};

/* Fills `frames`, innermost first. Given a PC and room, there is always at least one. */
struct unwind_result unwind(struct abi abi, struct address_space *space,
                            const struct registers *registers, const struct target_memory *memory,
                            struct unwound_frame *frames, size_t capacity);

/* A phrase for users, such as "the copy of the stack ends here". */
const char *unwind_end_text(enum unwind_end end);

#endif
