/* Linux's ways of saying what state a thread is in, as an enum thread_state. */
#ifndef STINT_FORMAT_LINUX_STATES_H
#define STINT_FORMAT_LINUX_STATES_H

#include "format/event.h"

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

/* sched_switch's prev_state has had three encodings:
 *
 *                       R   S   D   T     t     exited      parked  idle   preempted
 *   to 4.13             0   1   2   4     8     0x40        0x200   0x402  0; from 3.2 a high bit
 *   4.14 to 4.19        1   2   4   8     0x10  0x20, 0x40  0x80    0x100  0x100, at first 0x1000
 *   from 4.20           0   1   2   4     8     0x10, 0x20  0x40    0x80   0x100
 *
 * The second, "shifted", is a mistake that the stable series mended in late 2018, so a version
 * number does not tell it from the third; nor does the event's format. The idle task does, since it
 * always leaves a CPU as R. In the first, 0x200 is the high bit until Linux 3.9 brought parking. */
enum {
    SWITCH_BIT_SHIFTED_READY = 1,
    SWITCH_BIT_SHIFTED_SLEEPING = 2,
    SWITCH_BIT_IDLE_OR_PREEMPTED = 0x100,
    SWITCH_BIT_OLD_PARKED = 0x200,
};

/* For the first and third. The thread's own history tells an exit from parking. */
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

/* Sets the state in a switch that has its priorities, from shifted bits. Only the kernel's workers
 * and RCU's threads go idle, and none of them is above real-time priority 1. Whether such a thread
 * was preempted instead shows later, if wakeups are recorded. */
static inline void switch_set_shifted_state(struct event *event, uint32_t bits, bool is_kernel,
                                            bool has_wakeups)
{
    enum thread_state state = state_of_switch_bits(bits >> 1, false);
    if (bits == SWITCH_BIT_IDLE_OR_PREEMPTED) {
        if (!is_kernel || event->as.sched_switch.prev_prio < PRIO_FIRST_NICE - 2)
            state = STATE_READY;
        else if (has_wakeups)
            event->as.sched_switch.flags |= SWITCH_READY_UNLESS_WOKEN;
    }
    event->as.sched_switch.prev_state = state;
}

/* The reverse, in bits that mean the same in every version. There are none for the unknown. */
static inline int switch_bits_of_state(uint64_t state)
{
    static const uint8_t bits[STATE_COUNT] = {1, 0, 0, 1, 2, 4, 0x10};
    return bits[state < STATE_COUNT ? state : STATE_UNKNOWN];
}

#endif
