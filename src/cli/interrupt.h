/* Ctrl-C, SIGTERM and SIGHUP as requests to end, for routes that wait on a link. */
#ifndef STINT_CLI_INTERRUPT_H
#define STINT_CLI_INTERRUPT_H

#include <stdbool.h>

/* From now on they are counted, and cut short a wait in link_read(). Under nohup, SIGHUP stays
 * ignored. */
void interrupt_catch(void);
int interrupt_count(void);
/* Whether the latest was Ctrl-C, which is meant for a recorded command too. */
bool interrupt_is_ctrl_c(void);

#endif
