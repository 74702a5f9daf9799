/* The packets of the GDB remote protocol: framing, acknowledgements and notifications.
 *
 * The first failure of the link sticks: every later call fails at once, and `error` keeps the
 * cause. So a caller can make several requests, and check once. */
#ifndef STINT_STUB_PACKETS_H
#define STINT_STUB_PACKETS_H

#include "link/link.h"

#include <glib.h>
#include <stdint.h>

/* How long a stub may take to answer. */
#define PACKET_PATIENCE_NS UINT64_C(10000000000)

struct packets {
    struct link *link;
    bool acknowledges; /* until the stub agrees to do without */
    bool has_notifications;
    bool failed;
    struct error error;
    GString *reply;       /* the last packet, with runs expanded and escapes undone */
    GQueue notifications; /* char *, oldest first */

    GString *input, *sent;
    bool owes_ack, awaits_ack;
    unsigned retries;
};

void packets_init(struct packets *packets, struct link *link);
void packets_free(struct packets *packets);

void packets_send(struct packets *packets, const char *text);
/* Sends the byte that asks a running target to stop. */
void packets_interrupt(struct packets *packets);

/* Returns the next packet; or NULL at `until_ns`, after a failure, or if `or_notification` and
 * there is one. The text lasts until the next call. */
const char *packets_receive(struct packets *packets, uint64_t until_ns, bool or_notification);

/* Sends a request and returns its reply, which is "E" after a failure. */
const char *packets_ask(struct packets *packets, const char *format, ...) PRINTF_LIKE(2);

/* Sends an acknowledgement that was waiting for the next request. */
void packets_settle(struct packets *packets);

/* Makes this the failure, unless there is one. Returns false. */
bool packets_fail(struct packets *packets, const char *format, ...) PRINTF_LIKE(2);

/* Decodes pairs of hex digits, up to `size` bytes or the first other character. */
size_t hex_decode(const char *text, uint8_t *bytes, size_t size);

#endif
