/* One mishap often stalls several threads, or one thread by several measures. It is told once, from
 * the side that says the most. */
#ifndef STINT_ANALYSIS_STALLS_FOLD_H
#define STINT_ANALYSIS_STALLS_FOLD_H

#include "analysis/stalls.h"

/* Removes from a list the stalls that another tells of, and leaves the rest in no order. */
void stalls_fold(GPtrArray *list);

#endif
