#include "base/stack_image.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW_STEP = 1024
};

void stack_image_clear(struct stack_image *image)
{
    free(image->window);
    memset(image, 0, sizeof *image);
}

static size_t word_bytes(uint32_t abi)
{
    return abi & ABI_64_BIT ? 8 : 4;
}

/* Returns the image's bytes at `address`. A stack that is far from the last starts from zeros. */
static uint8_t *cover(struct stack_image *image, uint64_t address, size_t size)
{
    uint64_t old_low = image->window_address;
    uint64_t old_high = old_low + image->window_size;
    if (!size)
        return NULL;
    if (address >= old_low && address + size <= old_high)
        return image->window + (address - old_low);

    uint64_t low = address - address % WINDOW_STEP;
    uint64_t high = address + size;
    uint64_t joint_low = low < old_low ? low : old_low;
    uint64_t joint_high = high > old_high ? high : old_high;
    bool joins = image->window && joint_high - joint_low <= STACK_COPY_MOST;
    if (joins) {
        low = joint_low;
        high = joint_high;
    }
    uint8_t *window = memory_new((size_t)(high - low), 1);
    if (joins)
        memcpy(window + (old_low - low), image->window, image->window_size);
    free(image->window);
    image->window = window;
    image->window_address = low;
    image->window_size = (size_t)(high - low);
    return window + (address - low);
}

static inline uint64_t load_word(const uint8_t *at, size_t width)
{
    uint32_t narrow;
    uint64_t wide;
    if (width == sizeof narrow) {
        memcpy(&narrow, at, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, at, sizeof wide);
    return wide;
}

static uint8_t *put_registers(uint8_t *out, const struct thread_stack *last,
                              const struct thread_stack *stack)
{
    uint64_t changed = 0;
    for (unsigned i = 0; i < COPIED_REGISTERS; i++)
        if (stack->registers[i] != last->registers[i])
            changed |= UINT64_C(1) << i;
    out = varint_put(out, changed);
    for (unsigned i = 0; i < COPIED_REGISTERS; i++)
        if (stack->registers[i] != last->registers[i])
            out = varint_put(out, zigzag(stack->registers[i] - last->registers[i]));
    return out;
}

static uint8_t *put_kernel(uint8_t *out, const struct thread_stack *last,
                           const struct thread_stack *stack)
{
    uint32_t fresh = stack->kernel_frames;
    for (uint32_t old = last->kernel_frames;
         fresh && old && stack->kernel[fresh - 1] == last->kernel[old - 1]; old--)
        fresh--;
    out = varint_put(out, stack->kernel_frames - fresh);
    for (uint32_t i = 0; i < fresh; i++)
        out = varint_put(out, zigzag(stack->kernel[i] - (i ? stack->kernel[i - 1] : 0)));
    return out;
}

/* At least so many are alike at the start. Most of a stack is, and a CPU such as the ARM9 loads a
 * word byte by byte unless it is known to be aligned. */
static size_t same_bytes(const uint8_t *old, const uint8_t *now, size_t size)
{
    typedef unsigned long __attribute__((may_alias)) word;
    size_t count = 0;
    if (((uintptr_t)old | (uintptr_t)now) % sizeof(word))
        return 0;
    while (count < size / sizeof(word) && ((const word *)old)[count] == ((const word *)now)[count])
        count++;
    return count * sizeof(word);
}

/* Inlined for each width, so that comparing words is one instruction. */
static inline uint8_t *put_words(uint8_t *out, uint8_t *old, const uint8_t *now, size_t size,
                                 size_t width)
{
    for (size_t at = 0;;) {
        size_t same_from = at;
        at += same_bytes(old + at, now + at, size - at) / width * width;
        while (at < size && load_word(old + at, width) == load_word(now + at, width))
            at += width;
        if (at == size)
            return out;
        size_t end = at;
        while (end < size && load_word(old + end, width) != load_word(now + end, width))
            end += width;
        out = varint_put(varint_put(out, (at - same_from) / width), (end - at) / width);
        for (; at < end; at += width) {
            out = varint_put(out, zigzag(load_word(now + at, width) - load_word(old + at, width)));
            memcpy(old + at, now + at, width);
        }
    }
}

void stack_image_encode(struct stack_image *image, const struct thread_stack *stack,
                        struct buffer *scratch, struct event *delta)
{
    struct thread_stack *last = &image->last;
    size_t width = word_bytes(stack->abi);
    size_t words = (stack->size < STACK_COPY_MOST ? stack->size : STACK_COPY_MOST) / width;
    scratch->size = 0;
    uint8_t *out = buffer_room(scratch, (words + COPIED_REGISTERS + KERNEL_FRAMES_MOST + 2) *
                                            (VARINT_MOST + 2));
    uint8_t *old = cover(image, stack->address, words * width);
    out = put_kernel(put_registers(out, last, stack), last, stack);
    out = width == 8 ? put_words(out, old, stack->bytes, words * 8, 8)
                     : put_words(out, old, stack->bytes, words * 4, 4);

    delta->as.stack_delta.serial = image->next_serial++;
    delta->as.stack_delta.address_change = (int64_t)(stack->address - last->address);
    delta->as.stack_delta.words = words;
    delta->as.stack_delta.kernel_frames = stack->kernel_frames;
    delta->as.stack_delta.pid_change = stack->pid ^ last->pid;
    delta->as.stack_delta.abi_change = stack->abi ^ last->abi;
    delta->as.stack_delta.registers_change = stack->valid ^ last->valid;
    event_set_data(delta, scratch->bytes, (size_t)(out - scratch->bytes));
    *last = *stack;
    last->bytes = old;
    last->size = words * width;
}

/* One copy of the varint reader, since agents have this code too. */
static __attribute__((noinline)) uint64_t get_number(struct cursor *data)
{
    return cursor_uleb(data);
}

static void get_registers(struct cursor *data, struct thread_stack *stack)
{
    uint64_t changed = get_number(data);
    for (unsigned i = 0; i < COPIED_REGISTERS; i++)
        if (changed >> i & 1)
            stack->registers[i] += unzigzag(get_number(data));
}

static void get_kernel(struct cursor *data, struct thread_stack *stack, uint64_t frames)
{
    uint64_t same = get_number(data);
    if (frames > KERNEL_FRAMES_MOST || same > frames || same > stack->kernel_frames) {
        cursor_fail(data);
        return;
    }
    memmove(stack->kernel + frames - same, stack->kernel + stack->kernel_frames - same,
            (size_t)same * sizeof stack->kernel[0]);
    for (size_t i = 0; i < frames - same; i++)
        stack->kernel[i] = unzigzag(get_number(data)) + (i ? stack->kernel[i - 1] : 0);
    stack->kernel_frames = (uint32_t)frames;
}

static void add_to_word(uint8_t *word, size_t width, bool big_endian, uint64_t difference)
{
    struct cursor old = cursor_over(word, width, big_endian);
    uint64_t value = cursor_uint(&old, width) + difference;
    for (size_t i = 0; i < width; i++, value >>= 8)
        word[big_endian ? width - 1 - i : i] = (uint8_t)value;
}

static void get_words(struct cursor *data, uint8_t *bytes, size_t words, uint32_t abi)
{
    size_t width = word_bytes(abi);
    for (size_t at = 0; cursor_left(data);) {
        uint64_t same = cursor_uleb(data);
        uint64_t changed = cursor_uleb(data);
        if (same > words - at || changed > words - at - same) {
            cursor_fail(data);
            return;
        }
        for (at += (size_t)same; changed--; at++)
            add_to_word(bytes + at * width, width, abi & ABI_BIG_ENDIAN,
                        unzigzag(cursor_uleb(data)));
    }
}

struct cursor stack_delta_apply_head(struct thread_stack *stack, const struct event *delta)
{
    struct cursor data = cursor_over(delta->data, delta->size, false);
    if (!delta->as.stack_delta.serial)
        memset(stack, 0, sizeof *stack);
    stack->tid = delta->tid;
    stack->pid ^= (int32_t)delta->as.stack_delta.pid_change;
    stack->abi ^= (uint32_t)delta->as.stack_delta.abi_change;
    stack->valid ^= delta->as.stack_delta.registers_change;
    stack->address += (uint64_t)delta->as.stack_delta.address_change;
    get_registers(&data, stack);
    get_kernel(&data, stack, delta->as.stack_delta.kernel_frames);
    return data;
}

static bool apply(struct stack_image *image, const struct event *delta)
{
    struct thread_stack *stack = &image->last;
    struct cursor data = stack_delta_apply_head(stack, delta);
    uint64_t words = delta->as.stack_delta.words;
    if (words > STACK_COPY_MOST / word_bytes(stack->abi) ||
        stack->address > UINT64_MAX - STACK_COPY_MOST)
        return false;
    stack->size = (size_t)words * word_bytes(stack->abi);
    uint8_t *bytes = cover(image, stack->address, stack->size);
    stack->bytes = bytes;
    get_words(&data, bytes, (size_t)words, stack->abi);
    return !data.failed;
}

bool stack_image_decode(struct stack_image *image, const struct event *delta)
{
    if (!delta->as.stack_delta.serial)
        stack_image_clear(image);
    if (delta->as.stack_delta.serial == image->next_serial++ && apply(image, delta))
        return true;
    stack_image_clear(image);
    return false;
}
