/* Finds the stalls on another thread, for those who have a pass of their own to run meanwhile. */
#ifndef STINT_ANALYSIS_STALLS_BACKGROUND_H
#define STINT_ANALYSIS_STALLS_BACKGROUND_H

#include "analysis/stalls.h"

struct background_stalls *background_stalls_begin(const struct selection *selection);

/* Waits for the result, which lasts until the search is freed. Its threads are copies of the
 * selection's, with the same indexes. */
const struct stalls *background_stalls_result(struct background_stalls *background);

void background_stalls_free(struct background_stalls *background);

#endif
