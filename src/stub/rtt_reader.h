/* Reads the probe's RTT channel through OpenOCD, without halting the target.
 *
 * OpenOCD's own RTT server would need a port, takes 1 KB a poll, and gives up if the firmware has
 * not yet set its channel up, or is reset. */
#ifndef STINT_STUB_RTT_READER_H
#define STINT_STUB_RTT_READER_H

#include "link/link.h"
#include "symbols/module.h"

struct rtt_reader;

/* `configuration` is as for openocd_start(). */
struct rtt_reader *rtt_reader_open(const char *configuration, struct module *elf,
                                   struct error *error);

/* As link_read(), but it waits only for a moment. */
ssize_t rtt_reader_read(struct rtt_reader *reader, uint8_t *bytes, size_t size,
                        struct error *error);

/* It may be NULL. */
void rtt_reader_close(struct rtt_reader *reader);

#endif
