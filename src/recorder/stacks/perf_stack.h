/* A thread's registers and stack in a perf sample, and one such sample taken on demand. */
#ifndef STINT_RECORDER_PERF_STACK_H
#define STINT_RECORDER_PERF_STACK_H

#include "recorder/perf/ring.h"
#include "recorder/stacks/cpu_state.h"

#include <string.h>

#define PERF_STACK_BYTES_MOST ((size_t)63 << 10)

/* The next of a sample's words, or 0 past its end. */
static inline uint64_t perf_next_word(struct cursor *body)
{
    uint64_t word = 0;
    const uint8_t *bytes = cursor_bytes(body, sizeof word);
    if (bytes)
        memcpy(&word, bytes, sizeof word);
    return word;
}

/* Makes them the last thing in each of the event's samples. */
void perf_stack_ask(struct perf_event_attr *attr, size_t bytes);

/* Reads that part of a sample. `stack->bytes` points into it, and may go on past the stack's base.
 */
void perf_stack_take(struct cursor *body, struct thread_stack *stack);

/* Samples a running thread once, by an interrupt instead of a stop; `bytes` then holds the stack.
 * False if the kernel refuses, or the thread does not run within a millisecond. */
bool perf_stack_catch(struct thread_stack *stack, struct buffer *bytes);

#endif
