/* The probe for eCos applications: stint_ecos_start(), and the marks and spans of stint.h. */
#ifndef STINT_ECOS_H
#define STINT_ECOS_H

#include <pkgconf/system.h> /* defines STINT_PROBE */

#include "stint.h"
#include "stint_probe.h"

#ifdef __cplusplus
extern "C"
#endif
    /* Starts recording and the sender, as the package is configured. Call it once, from
     * cyg_user_start() or a thread. Returns 0 if the serial device is not there. */
    int
    stint_ecos_start(void);

#endif
