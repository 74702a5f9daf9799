/* A selection as one HTML file that needs nothing else. The page's own code is in page/. */
#ifndef STINT_VIEW_PAGE_H
#define STINT_VIEW_PAGE_H

#include "analysis/pass.h"

#include <stdio.h>

/* A browser needs over a gigabyte for this many. */
#define PAGE_MOST_EVENTS 20000000

/* Counts the events. If there are too many, the error names a range that would fit. */
bool page_fits(const struct selection *selection, struct error *error);

/* Runs the pass and writes the page; a failed write shows in the stream's error flag. `file` is the
 * trace's name. Stalls are found meanwhile on another thread. */
void page_write(struct pass *pass, const char *file, FILE *out);

/* Whether a file starts as a page does. */
bool page_is_at(const char *path);

#endif
