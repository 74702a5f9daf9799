/* Which traced function, of the program or the kernel, each link of a chain fell into. */
#ifndef STINT_ANALYSIS_STALLS_TRACED_CALLS_H
#define STINT_ANALYSIS_STALLS_TRACED_CALLS_H

#include "analysis/stalls.h"

/* Sets `traced_call` in the links of the stalls, in a pass of its own if the trace has calls. */
void stalls_name_traced_calls(struct stalls *stalls, const struct selection *everyone);

#endif
