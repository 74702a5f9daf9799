/* The link's protocol, over lines that drop, damage and insert bytes. */
#include "link/channel.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <glib.h>

enum {
    TOTAL_BYTES = 100 * 1000,
    TICK_BYTES = 115, /* what 115200 baud carries in a tick */
};
#define TICK_NS (10 * NS_PER_MS)

struct side {
    struct channel channel;
    size_t sent, received, line_bytes;
};

static uint8_t byte_at(size_t offset)
{
    return (uint8_t)(offset * 2654435761U >> 13);
}

static void send_more(struct side *side, GRand *random)
{
    uint8_t data[700];
    while (side->sent < TOTAL_BYTES && channel_has_room(&side->channel)) {
        size_t size = (size_t)g_rand_int_range(random, 1, sizeof data);
        size = MIN(size, TOTAL_BYTES - side->sent);
        for (size_t i = 0; i < size; i++)
            data[i] = byte_at(side->sent++);
        channel_send(&side->channel, MESSAGE_TRACE, data, size);
    }
}

static void carry(struct side *from, struct side *to, GRand *random, double fault_chance,
                  uint64_t now_ns)
{
    static const uint8_t noise[] = "[ 1.5] usb 1-1: new #device\r\n";
    struct buffer *wire = &from->channel.wire;
    struct message message;
    channel_transmit(&from->channel, now_ns);
    size_t size = MIN(wire->size, TICK_BYTES);
    if (!size)
        return;
    int fault = g_rand_double(random) < fault_chance ? g_rand_int_range(random, 1, 4) : 0;
    if (fault == 1)
        wire->bytes[size / 2] ^= 0x10;
    if (fault == 2)
        channel_receive(&to->channel, noise, sizeof noise - 1, now_ns);
    channel_receive(&to->channel, wire->bytes, fault == 3 ? size / 3 : size, now_ns);
    buffer_consume(wire, size);
    from->line_bytes += size;
    while (channel_next(&to->channel, &message, now_ns))
        for (size_t i = 0; i < message.size; i++)
            assert_int_equal(message.data[i], byte_at(to->received++));
}

/* Returns how many bytes the agent put on the line. */
static size_t exchange(uint32_t seed, bool console, double fault_chance)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct side host = {0};
    struct side agent = {0};
    channel_init(&host.channel, true, console, 0);
    channel_init(&agent.channel, false, console, 0);
    for (uint64_t now_ns = 0; host.received < TOTAL_BYTES || agent.received < TOTAL_BYTES;
         now_ns += TICK_NS) {
        assert_true(now_ns < 3600 * NS_PER_S);
        send_more(&host, random);
        send_more(&agent, random);
        carry(&host, &agent, random, fault_chance, now_ns);
        carry(&agent, &host, random, fault_chance, now_ns);
    }
    assert_int_equal(host.received + agent.received, 2 * TOTAL_BYTES);
    channel_free(&host.channel);
    channel_free(&agent.channel);
    return agent.line_bytes;
}

static void a_clean_line_carries_little_else(void **state)
{
    (void)state;
    assert_in_range(exchange(1, true, 0), TOTAL_BYTES, TOTAL_BYTES * 1.1);
    assert_in_range(exchange(1, false, 0), TOTAL_BYTES, TOTAL_BYTES * 1.1);
}

static void everything_arrives_once_and_in_order_despite_faults(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 8; seed++)
        assert_true(exchange(seed, true, seed % 2 ? 0.1 : 0.01) > TOTAL_BYTES * 1.1);
    exchange(9, false, 0.003);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clean_line_carries_little_else),
        cmocka_unit_test(everything_arrives_once_and_in_order_despite_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
