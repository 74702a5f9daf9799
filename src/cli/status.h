/* The host's standard error: messages, and on a terminal one status line that they write over. */
#ifndef STINT_CLI_STATUS_H
#define STINT_CLI_STATUS_H

#include "base/error.h"

void status_show(const char *format, ...) PRINTF_LIKE(1);
void status_clear(void);

/* Shows a percentage once the program has been running for a second; 1 clears it. */
void status_show_progress(double share);

#endif
