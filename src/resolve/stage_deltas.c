/* Makes a whole STACK_COPY of each STACK_DELTA, while records are in the order of their sending. */
#include "base/stack_image.h"
#include "format/varint.h"
#include "resolve/stage.h"

/* Past this, which no honest recorder reaches, every thread waits for its next whole stack. */
#define IMAGE_BYTES_MOST ((size_t)512 << 20)

struct deltas {
    struct stage stage;
    struct idmap images; /* by tid */
    size_t image_bytes;
    struct buffer data;
};

static void free_image(void *image)
{
    stack_image_clear(image);
    g_free(image);
}

static void pass_copy(struct deltas *deltas, const struct event *delta,
                      const struct thread_stack *stack)
{
    struct event copy = event_make(KIND_STACK_COPY, delta->time_ns, delta->cpu, delta->tid);
    uint8_t *out = buffer_room(
        &deltas->data, (size_t)(COPIED_REGISTERS + KERNEL_FRAMES_MOST) * VARINT_MOST + stack->size);
    for (unsigned i = 0; i < COPIED_REGISTERS; i++)
        if (stack->valid >> i & 1)
            out = varint_put(out, stack->registers[i]);
    for (unsigned i = 0; i < stack->kernel_frames; i++)
        out = varint_put(out, stack->kernel[i]);
    if (stack->size)
        out = mempcpy(out, stack->bytes, stack->size);
    copy.clock = delta->clock;
    copy.as.stack_copy.pid = stack->pid;
    copy.as.stack_copy.abi = stack->abi;
    copy.as.stack_copy.registers = stack->valid;
    copy.as.stack_copy.kernel_frames = stack->kernel_frames;
    copy.as.stack_copy.address = stack->address;
    event_set_data(&copy, deltas->data.bytes, (size_t)(out - deltas->data.bytes));
    stage_pass(&deltas->stage, &copy);
}

static void forget(struct deltas *deltas, int32_t tid)
{
    struct stack_image *image = idmap_remove(&deltas->images, (uint32_t)tid);
    if (!image)
        return;
    deltas->image_bytes -= sizeof *image + image->window_size;
    free_image(image);
}

static void push(struct stage *stage, struct event *event)
{
    struct deltas *deltas = (struct deltas *)stage;
    if (event->kind == KIND_THREAD_EXIT) { /* the sender forgets the thread at this point too */
        forget(deltas, event->tid);
        stage_pass(stage, event);
        return;
    }
    struct stack_image *image = idmap_get(&deltas->images, (uint32_t)event->tid);
    if (!image) {
        image = g_new0(struct stack_image, 1);
        idmap_put(&deltas->images, (uint32_t)event->tid, image);
        deltas->image_bytes += sizeof *image;
    }
    deltas->image_bytes -= image->window_size;
    if (stack_image_decode(image, event))
        pass_copy(deltas, event, &image->last);
    deltas->image_bytes += image->window_size;
    if (deltas->image_bytes > IMAGE_BYTES_MOST) {
        idmap_free(&deltas->images, free_image);
        deltas->image_bytes = 0;
    }
}

static void free_deltas(struct stage *stage)
{
    idmap_free(&((struct deltas *)stage)->images, free_image);
    buffer_free(&((struct deltas *)stage)->data);
}

const struct stage_type stage_deltas = {
    .size = sizeof(struct deltas),
    .kinds = (const uint8_t[]){KIND_STACK_DELTA, KIND_THREAD_EXIT, 0},
    .push = push,
    .free = free_deltas,
};
