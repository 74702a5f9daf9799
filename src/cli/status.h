/* The host's standard error: messages, and on a terminal one status line that they write over. */
#ifndef STINT_CLI_STATUS_H
#define STINT_CLI_STATUS_H

#include "base/error.h"

void status_show(const char *format, ...) PRINTF_LIKE(1);
void status_clear(void);

/* True five times a second, from half a second after the first call. It is for one thread at a
 * time. */
bool status_is_due(void);

/* Shows "PURPOSE: 42%" when that is due. The line stays until it is cleared. */
void status_show_progress(const char *purpose, double share);

#endif
