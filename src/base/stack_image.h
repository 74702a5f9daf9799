/* A thread's registers and stack, and the coding of one copy as its difference from the last.
 *
 * Sender and receiver each keep an image for each thread, which starts as zeros and remembers what
 * lies below the stack pointer too. The data of a STACK_DELTA is all varints; a difference is
 * zigzagged:
 *
 *   a mask of the registers that changed, then the difference of each
 *   how many of the outermost kernel frames are as before; then each of the others, innermost
 *     first, as its difference from the one before it
 *   to the end: so many words as before, so many changed, and the difference of each of those */
#ifndef STINT_BASE_STACK_IMAGE_H
#define STINT_BASE_STACK_IMAGE_H

#include "base/cursor.h"
#include "base/memory.h"
#include "format/event.h"

#include <stdbool.h>

struct thread_stack {
    int32_t pid, tid;
    uint32_t abi; /* 0 for a thread that has no user code */
    uint32_t kernel_frames;
    uint64_t valid; /* bit n: registers[n] is known */
    uint64_t registers[COPIED_REGISTERS];
    uint64_t kernel[KERNEL_FRAMES_MOST]; /* innermost first */
    uint64_t address;
    const uint8_t *bytes; /* borrowed */
    size_t size;
};

/* Zeroed, it is ready for a thread's first copy. */
struct stack_image {
    uint64_t next_serial;
    struct thread_stack last;
    uint64_t window_address;
    size_t window_size;
    uint8_t *window;
};

/* Fills the fields of a STACK_DELTA, whose data lives in `scratch`. `stack` is this machine's. */
void stack_image_encode(struct stack_image *image, const struct thread_stack *stack,
                        struct buffer *scratch, struct event *delta);

/* Brings `image->last` up to date. False if the record is malformed or an earlier one is missing;
 * the image then waits for a serial of 0. */
bool stack_image_decode(struct stack_image *image, const struct event *delta);

/* Brings all of a stack but its bytes up to date. Returns the rest of the record's data. */
struct cursor stack_delta_apply_head(struct thread_stack *stack, const struct event *delta);

/* Back to zeros. */
void stack_image_clear(struct stack_image *image);

#endif
