/* Takes a poller's priority and then misbehaves, to show that it cannot keep it.
 *
 *   runaway spin    never sleeps
 *   runaway busy    sleeps, but only for a twentieth of the time; then calms down
 *
 * It prints the milliseconds until the priority was lost and, for `busy`, until it came back. */
#include "base/clock.h"
#include "recorder/switches/poll/priority.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

static void work(struct priority_guard *guard, uint64_t work_ns, unsigned rest_us,
                 bool while_urgent)
{
    uint64_t begin_ns = clock_now_ns();
    while (((syscall(SYS_sched_getscheduler, 0) & 0xff) == SCHED_FIFO) == while_urgent &&
           clock_now_ns() < begin_ns + 2 * NS_PER_S) {
        for (uint64_t end_ns = clock_now_ns() + work_ns; clock_now_ns() < end_ns;)
            continue;
        if (rest_us) {
            usleep(rest_us);
            priority_judge(guard, clock_now_ns());
        }
    }
    printf("%u\n", (unsigned)((clock_now_ns() - begin_ns) / NS_PER_MS));
}

int main(int argc, char **argv)
{
    struct priority_guard guard;
    priority_take(&guard);
    if (argc != 2 || !guard.is_real_time)
        return 1;
    bool sleeps = strcmp(argv[1], "busy") == 0;
    work(&guard, 2 * NS_PER_MS, sleeps ? 100 : 0, true);
    if (sleeps)
        work(&guard, 0, 2000, false);
    return 0;
}
