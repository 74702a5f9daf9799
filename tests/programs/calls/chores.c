/* chores ROUNDS: each round makes 10 umask() calls, and every 10th then sleeps for 30 ms. */
#include "counted.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

static volatile int done;

KEPT void set_mask(void)
{
    umask(022);
    done++;
}

KEPT void do_round(int round)
{
    for (int i = 0; i < 10; i++)
        set_mask();
    if (round % 10 == 9)
        nanosleep(&(struct timespec){0, 30000000}, NULL);
    done++;
}

int main(int count, char **arguments)
{
    for (int round = 0; count > 1 && round < atoi(arguments[1]); round++)
        do_round(round);
    return 0;
}
