/* Ctrl-C, SIGTERM and SIGHUP as requests to end, for routes that wait on a link. */
#ifndef STINT_CLI_INTERRUPT_H
#define STINT_CLI_INTERRUPT_H

/* From now on they are counted, and cut short a wait in link_read(). Under nohup, SIGHUP stays
 * ignored. */
void interrupt_catch(void);
int interrupt_count(void);

#endif
