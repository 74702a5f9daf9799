/* The host's standard error: messages, and on a terminal one status line that they write over. */
#ifndef STINT_CLI_STATUS_H
#define STINT_CLI_STATUS_H

#include "base/error.h"

void status_show(const char *format, ...) PRINTF_LIKE(1);
void status_clear(void);

/* Shows "PURPOSE: 42%" once the work has gone on for half a second. It can be called at any
 * rate, by one thread at a time. The line stays until it is cleared. */
void status_show_progress(const char *purpose, double share);

#endif
