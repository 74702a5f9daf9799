/* SEGGER's Real-Time Transfer: rings in a target's RAM, which a debug probe empties while the CPU
 * runs. Tools find the control block by its id. Every field is a 32-bit word. */
#ifndef STINT_FORMAT_RTT_H
#define STINT_FORMAT_RTT_H

#include <stdint.h>

/* The ring is empty when the offsets are equal. The host writes `read`, and the target the rest. */
struct rtt_channel {
    uint32_t name, buffer, size;
    uint32_t written, read;
    uint32_t flags;
};

/* The channels to the host follow it, and then those from the host. */
struct rtt_header {
    char id[16];
    uint32_t up_channels, down_channels;
};

#endif
