#include "stub/packets.h"

#include "base/clock.h"

#include <poll.h>
#include <string.h>

enum {
    PACKET_MOST = 1 << 20,
    NOTIFICATIONS_MOST = 1 << 16,
    RETRIES_MOST = 10,
    RUN_BIAS = 29,
    ESCAPE_BITS = 0x20,
};

void packets_init(struct packets *packets, struct link *link)
{
    *packets = (struct packets){.link = link,
                                .acknowledges = true,
                                .reply = g_string_new(""),
                                .input = g_string_new(""),
                                .sent = g_string_new(""),
                                .owes_ack = true};
}

void packets_free(struct packets *packets)
{
    g_string_free(packets->reply, true);
    g_string_free(packets->input, true);
    g_string_free(packets->sent, true);
    g_queue_clear_full(&packets->notifications, g_free);
}

bool packets_fail(struct packets *packets, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!packets->failed)
        error_format(&packets->error, "the stub at %s %s", link_name(packets->link), text);
    packets->failed = true;
    return false;
}

static void put(struct packets *packets, const char *bytes, size_t size)
{
    if (!packets->failed)
        packets->failed = !link_write(packets->link, bytes, size, &packets->error);
}

static uint8_t checksum(const char *bytes, size_t size)
{
    uint8_t sum = 0;
    while (size--)
        sum += (uint8_t)*bytes++;
    return sum;
}

/* An acknowledgement rides in front of the next request, which halves the writes. */
void packets_send(struct packets *packets, const char *text)
{
    g_string_printf(packets->sent, "+$%s#%02x", text, checksum(text, strlen(text)));
    size_t skipped = !packets->owes_ack;
    put(packets, packets->sent->str + skipped, packets->sent->len - skipped);
    packets->owes_ack = false;
    packets->awaits_ack = packets->acknowledges;
    packets->retries = 0;
}

void packets_settle(struct packets *packets)
{
    if (packets->owes_ack)
        put(packets, "+", 1);
    packets->owes_ack = false;
}

void packets_interrupt(struct packets *packets)
{
    packets_settle(packets);
    put(packets, "\3", 1);
}

size_t hex_decode(const char *text, uint8_t *bytes, size_t size)
{
    size_t count = 0;
    for (; count < size && g_ascii_isxdigit(text[0]) && g_ascii_isxdigit(text[1]); text += 2)
        bytes[count++] =
            (uint8_t)(g_ascii_xdigit_value(text[0]) << 4 | g_ascii_xdigit_value(text[1]));
    return count;
}

/* Runs are of the bytes as sent, so they are expanded before escapes are undone. */
static void decode(GString *text, const char *at, const char *end)
{
    g_string_truncate(text, 0);
    for (; at < end && text->len < PACKET_MOST; at++) {
        if (*at == '*' && at + 1 < end && text->len)
            for (int count = (uint8_t)(*++at) - RUN_BIAS; count > 0; count--)
                g_string_append_c(text, text->str[text->len - 1]);
        else
            g_string_append_c(text, *at);
    }
    size_t kept = 0;
    for (size_t i = 0; i < text->len; i++) {
        bool is_escape = text->str[i] == '}' && i + 1 < text->len;
        i += is_escape;
        text->str[kept++] = (char)(text->str[i] ^ (is_escape ? ESCAPE_BITS : 0));
    }
    g_string_truncate(text, kept);
}

static void retry(struct packets *packets, const char *bytes, size_t size)
{
    if (++packets->retries > RETRIES_MOST || !packets->acknowledges)
        packets_fail(packets, "keeps getting or sending damaged packets");
    put(packets, bytes, size);
}

/* Drops what precedes the next frame, and returns the size of that frame if it is all there. */
static size_t find_frame(struct packets *packets)
{
    GString *input = packets->input;
    size_t at = 0;
    /* A console may share the line, so a '%' is not always the start of a frame. */
    while (at < input->len && input->str[at] != '$' &&
           (input->str[at] != '%' || !packets->has_notifications))
        at++;
    if (at && packets->awaits_ack && input->str[0] == '-')
        retry(packets, packets->sent->str + 1, packets->sent->len - 1);
    else if (input->len)
        packets->awaits_ack = false;
    g_string_erase(input, 0, (gssize)at);
    const char *end = memchr(input->str, '#', input->len);
    size_t size = end ? (size_t)(end - input->str) + 3 : 0;
    if (!end && input->len > PACKET_MOST)
        packets_fail(packets, "sent a packet without end");
    return size <= input->len ? size : 0;
}

/* True if `reply` now holds a packet. */
static bool take_frames(struct packets *packets)
{
    for (size_t size; !packets->failed && (size = find_frame(packets));) {
        const char *frame = packets->input->str;
        const char *end = frame + size - 3;
        const char *restart = memrchr(frame, '$', (size_t)(end - frame));
        frame = restart ? restart : frame;
        bool is_notification = *frame++ == '%';
        uint8_t sum;
        bool is_intact =
            hex_decode(end + 1, &sum, 1) && sum == checksum(frame, (size_t)(end - frame));
        decode(packets->reply, frame, end);
        g_string_erase(packets->input, 0, (gssize)size);
        /* A notification is never asked for again; and pyOCD's all have a wrong sum. */
        if (!is_intact && is_notification)
            continue;
        if (!is_intact) {
            retry(packets, "-", 1);
        } else if (!is_notification) {
            packets->owes_ack = packets->acknowledges;
            return true;
        } else if (packets->notifications.length < NOTIFICATIONS_MOST) {
            g_queue_push_tail(&packets->notifications, g_strdup(packets->reply->str));
        }
    }
    return false;
}

/* link_read() counts in milliseconds, which is too coarse for the pause between samples. */
static void read_more(struct packets *packets, uint64_t wait_ns)
{
    char bytes[16 * 1024];
    struct pollfd readable = {link_fd(packets->link), POLLIN, 0};
    struct timespec timeout = clock_timespec(wait_ns);
    if (ppoll(&readable, 1, &timeout, NULL) <= 0)
        return;
    ssize_t size = link_read(packets->link, bytes, sizeof bytes, 0, &packets->error);
    if (size < 0)
        packets->failed = true;
    else
        g_string_append_len(packets->input, bytes, size);
}

const char *packets_receive(struct packets *packets, uint64_t until_ns, bool or_notification)
{
    packets_settle(packets);
    for (bool is_late = false; !packets->failed;) {
        if (take_frames(packets))
            return packets->reply->str;
        if (is_late || packets->failed || (or_notification && packets->notifications.length))
            break;
        uint64_t now_ns = clock_now_ns();
        read_more(packets, until_ns - MIN(now_ns, until_ns));
        is_late = clock_now_ns() >= until_ns;
    }
    return NULL;
}

const char *packets_ask(struct packets *packets, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *request = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    packets_send(packets, request);
    if (!packets_receive(packets, clock_now_ns() + PACKET_PATIENCE_NS, false)) {
        packets_fail(packets, "stopped answering");
        g_string_assign(packets->reply, "E");
    }
    return packets->reply->str;
}
