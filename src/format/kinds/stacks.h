/* Kinds 32 to 47: mappings and stacks. */
#ifndef STINT_FORMAT_KINDS_STACKS_H
#define STINT_FORMAT_KINDS_STACKS_H

/* clang-format off */
#define KINDS_STACKS(K) \
    /* `tid` was running here. `weight` is the nanoseconds, or the events of `counter`, that the \
     * sample stands for. */ \
    K(SAMPLE, sample, 32, NONE, S(stack) U(weight) U(counter)) \
    /* `tid` is off the CPU, and waits here until it next runs. */ \
    K(BLOCKED_AT, blocked_at, 33, NONE, S(stack)) \
    /* Defines stack `id` for the process of `tid`. Data: return addresses as varints, innermost \
     * first. */ \
    K(RAW_STACK, raw_stack, 34, RAW, U(id) U(flags)) \
    /* The process of `tid` has code here. Data: the file's path. */ \
    K(MAPPING, mapping, 35, NONE, U(start) U(length) U(offset))
/* clang-format on */

/* What triggered a sample. */
enum sample_counter {
    COUNTER_TIME,
};

enum raw_stack_flag {
    RAW_STACK_CUT = 1 << 0,          /* the outermost frames are missing */
    RAW_STACK_STARTS_AT_PC = 1 << 1, /* the first address is a program counter */
};

#endif
