/* Reliable messages between the host and an agent, over a line that may drop bytes or mix kernel
 * messages into them. This is the protocol alone; the caller moves the bytes.
 *
 * Each frame is a checksummed chunk with a sequence number. A line keeps its order, so any frame
 * with an unexpected number proves that one was lost, and the sender goes back to it. That takes no
 * timeout, and so suits any speed. An idle side sends a status frame now and then, which reveals a
 * lost last frame and shows that it is alive.
 *
 * The host's frames travel as lines of "#" and base64: if the agent dies, the shell that then reads
 * the console sees only comments. */
#ifndef STINT_LINK_CHANNEL_H
#define STINT_LINK_CHANNEL_H

#include "base/clock.h"
#include "base/memory.h"

#define CHANNEL_VERSION 1
#define CHANNEL_MESSAGE_MOST (16 * 1024)
#define CHANNEL_HEARTBEAT_NS NS_PER_S

enum message_type {
    MESSAGE_STATUS = 0x40, /* the channel's own */

    /* From the host. */
    MESSAGE_ARGUMENTS, /* adds bytes to the next job's arguments, each ended by a NUL */
    MESSAGE_RUN,
    MESSAGE_INTERRUPT, /* Ctrl-C, for the job and its command */
    MESSAGE_SAVE,      /* SIGUSR1, for a flight recorder */
    MESSAGE_PUT,       /* starts a file beside the agent; data: its name */
    MESSAGE_PUT_DATA,  /* empty at the end */
    MESSAGE_GET,       /* data: a path */
    MESSAGE_GET_STOP,
    MESSAGE_BYE,  /* echoed by the agent, as its last word */
    MESSAGE_STOP, /* SIGTERM, for the job alone */

    /* From the agent. */
    MESSAGE_HELLO = 0x60, /* data: "VERSION CRC", the CRC being that of its own file */
    MESSAGE_OUTPUT,
    MESSAGE_ERRORS,
    MESSAGE_TRACE,
    MESSAGE_EXIT,     /* data: one byte, the job's status */
    MESSAGE_GET_SIZE, /* data: a decimal number */
    MESSAGE_GET_DATA,
    MESSAGE_GET_END, /* empty, or why it failed */
    MESSAGE_FAILURE, /* data: why a file could not be put or a job started */
};

struct message {
    uint8_t type;
    const uint8_t *data;
    size_t size;
};

struct channel {
    struct buffer wire;  /* for the caller to write out and consume */
    size_t message_most; /* the most data that a message of ours should have */
    uint64_t heard_ns;   /* when the last intact frame came */

    bool is_host;
    size_t window_bytes;
    struct buffer queue; /* messages not yet acknowledged, of which `sent_bytes` are on their way */
    size_t sent_bytes;
    uint8_t acknowledged, next_sequence, round;
    uint64_t spoke_ns;

    struct buffer input, line;
    size_t input_used;
    uint64_t input_since_ns;
    uint8_t expected, missed;
    size_t owed_bytes; /* received, and not yet acknowledged */
    bool owes_status;
};

/* On a `console`, frames are small and few are in flight: noise costs less, and a terminal buffers
 * only 4 KB. */
void channel_init(struct channel *channel, bool is_host, bool console, uint64_t now_ns);
void channel_free(struct channel *channel);

/* Queues data as one message, or as several if it is longer than `message_most`. */
void channel_send(struct channel *channel, enum message_type type, const void *data, size_t size);
/* Whether little enough is queued that the caller should read more of what it relays. */
bool channel_has_room(const struct channel *channel);
/* Adds what should be sent now to `wire`, and returns when to be called again at the latest. */
uint64_t channel_transmit(struct channel *channel, uint64_t now_ns);

/* Takes bytes from the line. Then call channel_next() until it returns false. */
void channel_receive(struct channel *channel, const uint8_t *bytes, size_t size, uint64_t now_ns);
/* The next message, whose data lasts until the next call. */
bool channel_next(struct channel *channel, struct message *message, uint64_t now_ns);

#endif
