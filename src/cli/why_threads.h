/* The second half of `stint why` in text: each thread's latency, period and competitors. */
#ifndef STINT_CLI_WHY_THREADS_H
#define STINT_CLI_WHY_THREADS_H

#include "analysis/stalls.h"

/* A table of the threads; with `details`, a histogram and a table of competitors for each. */
void why_threads_print(const struct stalls *stalls, bool details);

#endif
