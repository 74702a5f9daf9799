/* The probe for eCos applications: stint_ecos_start(), and the marks and spans of stint.h. */
#ifndef STINT_ECOS_H
#define STINT_ECOS_H

#include <pkgconf/system.h> /* defines STINT_PROBE */

#include "stint.h"
#include "stint_probe.h"

/* Starts recording and the sender, as the package is configured. Call it once, from
 * cyg_user_start() or a thread. Returns 0 if the serial device is not there. */
STINT_PORT_C int stint_ecos_start(void);

/* The application defines this if CYGDAT_STINT_LINK is OWN. It sends or drops the bytes, and may
 * block. */
STINT_PORT_C void stint_ecos_write(const uint8_t *bytes, size_t size);

#endif
