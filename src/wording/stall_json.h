/* Stalls as JSON, for `why` and the exports. docs/why.md has the keys. */
#ifndef STINT_WORDING_STALL_JSON_H
#define STINT_WORDING_STALL_JSON_H

#include "analysis/stalls.h"

#include <jansson.h>

/* One item of "stalls" in `why --format json`. */
json_t *stall_json(const struct stalls *stalls, const struct stall *stall);
/* One item of "threads". */
json_t *timing_json(const struct thread_timing *timing);
/* The whole of it, with the `most` worst stalls and the worst of every group. */
json_t *stalls_json(const struct stalls *stalls, size_t most);

#endif
