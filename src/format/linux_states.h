/* Linux's ways of saying what state a thread is in, as an enum thread_state. */
#ifndef STINT_FORMAT_LINUX_STATES_H
#define STINT_FORMAT_LINUX_STATES_H

#include "format/kinds.h"

#include <stdbool.h>
#include <stdint.h>

/* One of ps's letters. R is STATE_READY, whether or not the thread is running. */
static inline enum thread_state state_of_letter(char letter)
{
    switch (letter) {
    case 'R':
        return STATE_READY;
    case 'D':
        return STATE_BLOCKED;
    case 'T':
    case 't':
        return STATE_STOPPED;
    case 'Z':
    case 'X':
    case 'x':
        return STATE_DEAD;
    default:
        return STATE_SLEEPING;
    }
}

/* sched_switch's prev_state. The low four bits have kept their meaning since 2.6. The higher ones
 * have moved, and mean an exit, an idle kernel thread or a preemption, which the thread's own
 * history tells apart. */
static inline enum thread_state state_of_switch_bits(uint32_t bits, bool exited)
{
    enum {
        INTERRUPTIBLE = 1,
        UNINTERRUPTIBLE = 2,
        STOPPED_OR_TRACED = 4 | 8,
        EXITED = 0x10 | 0x20,
        DEAD_OR_PARKED = 0x40,
        IDLE = 0x80,
        NOLOAD = 0x400,
    };
    if (bits & INTERRUPTIBLE)
        return STATE_SLEEPING;
    if (bits & UNINTERRUPTIBLE)
        return bits & NOLOAD ? STATE_SLEEPING : STATE_BLOCKED;
    if (bits & STOPPED_OR_TRACED)
        return STATE_STOPPED;
    if (bits & EXITED || (bits & DEAD_OR_PARKED && exited))
        return STATE_DEAD;
    return bits & (DEAD_OR_PARKED | IDLE) ? STATE_SLEEPING : STATE_READY;
}

/* The reverse, in bits that mean the same in every version. There are none for the unknown. */
static inline int switch_bits_of_state(uint64_t state)
{
    static const uint8_t bits[STATE_COUNT] = {1, 0, 0, 1, 2, 4, 0x10};
    return bits[state < STATE_COUNT ? state : STATE_UNKNOWN];
}

#endif
