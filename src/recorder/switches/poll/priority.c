#include "recorder/switches/poll/priority.h"

#include "linux/thread_counters.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#define JUDGING_NS (100 * NS_PER_MS)
#define SLEEPLESS_LIMIT_US 100000

static volatile sig_atomic_t is_lowered;

/* musl's sched_setscheduler() only fails. */
static bool set_policy(int policy, int priority)
{
    return syscall(SYS_sched_setscheduler, 0, policy, &priority) == 0;
}

bool priority_borrow(struct former_priority *former)
{
    former->policy = (int)syscall(SYS_sched_getscheduler, 0);
    syscall(SYS_sched_getparam, 0, &former->priority);
    return set_policy(SCHED_FIFO, 99);
}

void priority_give_back(const struct former_priority *former)
{
    set_policy(former->policy, former->priority);
}

static void lower_priority(int signal_number)
{
    (void)signal_number;
    is_lowered = 1;
    set_policy(SCHED_OTHER, 0);
}

/* The limit is set each time, since the kernel adds a second to it whenever it is reached. */
static bool raise_priority(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_RTTIME, &limit);
    limit.rlim_cur = SLEEPLESS_LIMIT_US;
    setrlimit(RLIMIT_RTTIME, &limit);
    is_lowered = 0;
    return set_policy(SCHED_FIFO, 99);
}

void priority_take(struct priority_guard *guard)
{
    struct sigaction action = {.sa_handler = lower_priority, .sa_flags = SA_RESTART};
    sigaction(SIGXCPU, &action, NULL);
    sigaddset(&action.sa_mask, SIGXCPU);
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, NULL);
    guard->is_real_time = raise_priority();
    guard->judged_ns = clock_now_ns();
    guard->judged_run_ns = own_run_ns();
}

void priority_judge(struct priority_guard *guard, uint64_t now_ns)
{
    if (!guard->is_real_time || now_ns < guard->judged_ns + JUDGING_NS)
        return;
    uint64_t run_ns = own_run_ns();
    uint64_t used_ns = run_ns - guard->judged_run_ns;
    uint64_t passed_ns = now_ns - guard->judged_ns;
    if (!is_lowered && 2 * used_ns > passed_ns)
        lower_priority(0);
    else if (is_lowered && 4 * used_ns < passed_ns)
        raise_priority();
    guard->judged_ns = now_ns;
    guard->judged_run_ns = run_ns;
}
