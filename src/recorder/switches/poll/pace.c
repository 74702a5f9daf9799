#include "recorder/switches/poll/pace.h"

#include "base/clock.h"
#include "linux/thread_counters.h"

#include <sched.h>
#include <string.h>

#define RESET_ON_FORK 0x40000000 /* since Linux 2.6.32 */
#define JUDGING_NS (100 * NS_PER_MS)
#define SLEEPLESS_LIMIT_US 100000
#define LONGEST_PERIOD_NS (100 * NS_PER_MS)
#define COSTS_AVERAGED 256
#define POLLS_TO_REPAY 96
#define GRAVE_DEBT_NS 8000000
#define POLLS_TO_REPAY_GRAVE_DEBT 16
#define MOST_SAVED_NS 2000000

static volatile sig_atomic_t urgent_tid, lowered;

/* musl's sched_setscheduler() only fails, and both C libraries lack one for a thread. */
static bool set_policy(int policy, int priority)
{
    return syscall(SYS_sched_setscheduler, (int)urgent_tid, policy, &priority) == 0;
}

/* Children and new threads must not inherit the priority. */
static bool raise_priority(void)
{
    lowered = 0;
    return set_policy(SCHED_FIFO | RESET_ON_FORK, 99) || set_policy(SCHED_FIFO, 99);
}

static void lower_priority(int signal_number)
{
    (void)signal_number;
    lowered = 1;
    if (!set_policy(SCHED_OTHER | RESET_ON_FORK, 0))
        set_policy(SCHED_OTHER, 0);
}

static void limit_sleepless_time(struct pace *pace)
{
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = lower_priority;
    action.sa_flags = SA_RESTART;
    sigaction(SIGXCPU, &action, &pace->former_action);
    getrlimit(RLIMIT_RTTIME, &pace->former_limit);
    struct rlimit limit = {SLEEPLESS_LIMIT_US, pace->former_limit.rlim_max};
    setrlimit(RLIMIT_RTTIME, &limit);
}

bool pace_begin(struct pace *pace)
{
    memset(pace, 0, sizeof *pace);
    urgent_tid = (int)syscall(SYS_gettid);
    pace->former_policy = (int)syscall(SYS_sched_getscheduler, 0);
    syscall(SYS_sched_getparam, 0, &pace->former_priority);
    pace->urgent = raise_priority();
    if (pace->urgent)
        limit_sleepless_time(pace);
    pace->judged_ns = clock_now_ns();
    pace->judged_run_ns = own_run_ns();
    return pace->urgent;
}

void pace_end(struct pace *pace)
{
    if (!pace->urgent)
        return;
    if (!set_policy(pace->former_policy, pace->former_priority))
        lower_priority(0);
    setrlimit(RLIMIT_RTTIME, &pace->former_limit);
    sigaction(SIGXCPU, &pace->former_action, NULL);
    pace->urgent = false;
}

static int32_t bounded(int64_t value, int32_t least, int32_t most)
{
    return value < least ? least : value > most ? most : (int32_t)value;
}

void pace_charge(struct pace *pace, uint64_t cost_ns, uint64_t interval_ns)
{
    /* Everything here fits 32 bits, which spares old CPUs a slow division. */
    int32_t cost = bounded((int64_t)cost_ns, 0, LONGEST_PERIOD_NS);
    int32_t earned =
        bounded((int64_t)interval_ns, 0, LONGEST_PERIOD_NS) / 1000 * (int32_t)pace->share_permille;
    pace->mean_cost_ns += (uint32_t)((cost - (int32_t)pace->mean_cost_ns) / COSTS_AVERAGED);
    pace->debt_ns = bounded(pace->debt_ns + cost - earned, -MOST_SAVED_NS, LONGEST_PERIOD_NS);
    if (pace->polls++ % 8 && pace->debt_ns < GRAVE_DEBT_NS)
        return;
    int32_t planned = (int32_t)pace->mean_cost_ns + pace->debt_ns / POLLS_TO_REPAY;
    if (pace->debt_ns > GRAVE_DEBT_NS)
        planned += (pace->debt_ns - GRAVE_DEBT_NS) / POLLS_TO_REPAY_GRAVE_DEBT;
    pace->period_ns = (uint32_t)bounded((int64_t)(planned / (int32_t)pace->share_permille) * 1000,
                                        (int32_t)pace->shortest_period_ns, LONGEST_PERIOD_NS);
}

uint64_t pace_next_ns(const struct pace *pace, uint64_t began_ns, uint64_t ended_ns)
{
    uint64_t rested_ns = ended_ns + 2 * (ended_ns - began_ns);
    /* Without the priority a poll may have been long only because it was interrupted. */
    return pace->urgent && rested_ns > began_ns + pace->period_ns ? rested_ns
                                                                  : began_ns + pace->period_ns;
}

void pace_judge(struct pace *pace, uint64_t now_ns)
{
    if (!pace->urgent || now_ns < pace->judged_ns + JUDGING_NS)
        return;
    uint64_t run_ns = own_run_ns();
    uint64_t used_ns = run_ns - pace->judged_run_ns;
    uint64_t passed_ns = now_ns - pace->judged_ns;
    if (!lowered && 2 * used_ns > passed_ns) {
        lower_priority(0);
    } else if (lowered && 4 * used_ns < passed_ns) {
        /* The kernel adds a second to the limit each time that it is reached. */
        struct rlimit limit = {SLEEPLESS_LIMIT_US, pace->former_limit.rlim_max};
        setrlimit(RLIMIT_RTTIME, &limit);
        raise_priority();
    }
    pace->judged_ns = now_ns;
    pace->judged_run_ns = run_ns;
}
