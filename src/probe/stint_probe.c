/* The probe as one file to add to a firmware's build, beside the port's. */
#include "stint_probe.h"

#if STINT_PROBE_ON
/* First, since eCos declares a `bool` of its own. */
#include "stint_probe_port.h"

#define CHUNK_WRITE_ONLY
#include "format/chunk.c"
#include "format/crc.c"
#include "format/probe_notes.c"
#include "probe.c"
#include "probe_calls.c"
#include "probe_rtt.c"
#include "probe_send.c"
#include "probe_stacks.c"
#include "probe_systick.c"
#endif
