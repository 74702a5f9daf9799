/* Finds the stalls on another thread, for those who have a pass of their own to run meanwhile. */
#ifndef STINT_ANALYSIS_STALLS_ASIDE_H
#define STINT_ANALYSIS_STALLS_ASIDE_H

#include "analysis/stalls.h"

struct stalls_aside *stalls_aside_begin(const struct selection *selection);

/* Waits for the result, which lasts until the search is freed. Its threads are copies of the
 * selection's, with the same indexes. */
const struct stalls *stalls_aside_result(struct stalls_aside *aside);

void stalls_aside_free(struct stalls_aside *aside);

#endif
