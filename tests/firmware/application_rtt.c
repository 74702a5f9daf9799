/* Gives the example an RTT control block of its own, with a terminal on channel 0. */
#include "format/rtt.h"
#include "stint_probe.h"

void __real_board_start(void);
void __wrap_board_start(void);

void __wrap_board_start(void)
{
    static char terminal[64];
    static struct {
        struct rtt_header header;
        struct rtt_channel up[3], down[1];
    } block = {.header = {"SEGGER RTT", 3, 1}};
    block.up[0].buffer = (uintptr_t)terminal;
    block.up[0].size = sizeof terminal;
    while (stint_rtt_share(&block) != 2 || block.up[0].buffer != (uintptr_t)terminal)
        continue;
    __real_board_start();
}
