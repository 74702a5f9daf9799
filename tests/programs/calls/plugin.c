#include "counted.h"

static volatile int total;

KEPT static void plugin_step(int value)
{
    total += value;
}

KEPT __attribute__((constructor)) static void plugin_start(void)
{
    total = 100;
}

KEPT int plugin_run(int steps)
{
    while (steps)
        plugin_step(steps--);
    return total;
}
