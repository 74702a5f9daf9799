/* Stacks sent as differences, on random input. */
#include "base/cursor.h"
#include "base/stack_image.h"

#include <glib.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

enum {
    MEMORY_BYTES = 8192
};

struct link {
    struct stack_image sender, receiver;
    struct buffer scratch;
    struct thread_stack stack;
    uint8_t memory[MEMORY_BYTES];
    struct event delta;
};

static void change(struct link *link, GRand *random, uint32_t abi)
{
    struct thread_stack *stack = &link->stack;
    size_t depth = (size_t)g_rand_int_range(random, 0, MEMORY_BYTES / 8) * 8;
    uint64_t base = g_rand_int_range(random, 0, 50) ? 0x7ff00000 : 0x1000000;
    for (int left = g_rand_int_range(random, 0, 40); left > 0; left--)
        link->memory[g_rand_int_range(random, 0, MEMORY_BYTES)] = (uint8_t)g_rand_int(random);
    stack->abi = abi | (native_big_endian() ? ABI_BIG_ENDIAN : 0);
    stack->valid = g_rand_int(random);
    stack->registers[g_rand_int_range(random, 0, COPIED_REGISTERS)] = (uint64_t)g_rand_int(random)
                                                                      << 32;
    stack->kernel_frames = (uint32_t)g_rand_int_range(random, 0, KERNEL_FRAMES_MOST + 1);
    for (uint32_t i = 0; i < stack->kernel_frames; i++)
        stack->kernel[i] = UINT64_MAX - stack->kernel_frames + i - !g_rand_int_range(random, 0, 9);
    stack->address = base - depth;
    stack->bytes = link->memory + MEMORY_BYTES - depth;
    stack->size = depth;
}

static void send(struct link *link)
{
    link->delta = event_make(KIND_STACK_DELTA, 0, 0, 1);
    stack_image_encode(&link->sender, &link->stack, &link->scratch, &link->delta);
}

static void close_link(struct link *link)
{
    stack_image_clear(&link->sender);
    stack_image_clear(&link->receiver);
    buffer_free(&link->scratch);
}

static void every_copy_arrives_unchanged(void **unused)
{
    (void)unused;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct link link = {0};
    const struct thread_stack *got = &link.receiver.last;
    for (int round = 0; round < 4000; round++) {
        change(&link, random, round / 1000 % 2 ? ABI_64_BIT : 0);
        send(&link);
        assert_true(stack_image_decode(&link.receiver, &link.delta));
        assert_int_equal(got->address, link.stack.address);
        assert_int_equal(got->valid, link.stack.valid);
        assert_int_equal(got->size, link.stack.size);
        assert_int_equal(got->kernel_frames, link.stack.kernel_frames);
        assert_memory_equal(got->registers, link.stack.registers, sizeof got->registers);
        assert_memory_equal(got->kernel, link.stack.kernel, got->kernel_frames * sizeof(uint64_t));
        if (got->size)
            assert_memory_equal(got->bytes, link.stack.bytes, got->size);
    }
    send(&link);
    assert_in_range(link.delta.size, 0, 2);
    close_link(&link);
}

static void after_a_loss_nothing_is_made_up(void **unused)
{
    (void)unused;
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    struct link link = {0};
    for (int round = 0; round < 10; round++) {
        change(&link, random, 0);
        if (round == 8)
            stack_image_clear(&link.sender);
        send(&link);
        if (round != 3)
            assert_int_equal(stack_image_decode(&link.receiver, &link.delta),
                             round < 3 || round >= 8);
    }
    close_link(&link);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_copy_arrives_unchanged),
        cmocka_unit_test(after_a_loss_nothing_is_made_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
