/* An OpenOCD of stint's own, through which a target's memory is read and written while it runs.
 *
 * It is given Tcl on its standard input, listens on no port, and ends when that input does. */
#ifndef STINT_STUB_OPENOCD_H
#define STINT_STUB_OPENOCD_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct openocd;

/* `configuration` is its files, or else its options, as a shell would take them. Returns NULL
 * unless it has reached the target, and that runs. */
struct openocd *openocd_start(const char *configuration, struct error *error);

/* It may be NULL. */
void openocd_end(struct openocd *openocd);

/* Both take aligned 32-bit words. */
bool openocd_read(struct openocd *openocd, uint32_t address, uint32_t *words, size_t count,
                  struct error *error);
bool openocd_write(struct openocd *openocd, uint32_t address, uint32_t word, struct error *error);

/* After a failure: whether OpenOCD itself is gone or silent, so that there is no trying again. */
bool openocd_is_lost(const struct openocd *openocd);

#endif
