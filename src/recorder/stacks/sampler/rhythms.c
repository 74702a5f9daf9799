/* Shares the sampler's time out, so that it stays small whatever the program does. */
#include "linux/thread_counters.h"
#include "recorder/stacks/sampler/loop.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

/* What a rhythm that has been quiet may spend at once: about four first checks on a small board,
 * and a thousand on a computer. */
#define SMALL_BOARD_SPARE_NS (4 * NS_PER_MS)
#define SPARE_NS (50 * NS_PER_MS)
#define DORMANT_NS (300 * NS_PER_MS)

enum {
    /* Each takes one part in so many of a CPU. */
    SAMPLING_SHARE = 100,
    WAIT_CHECKS_SHARE = 200,
    FIRST_CHECKS_SHARE = 400,
    LEAST_SHARE = 3, /* whatever rate is asked for, the target must get on */
    /* Costs and debts are spread over so many turns. Were the next turn to follow from the last
     * alone, its time would depend on what that had found, and so would what it finds. */
    SMOOTHING_TURNS = 8,
    FEW_PROCESSES = 16, /* whose clocks can be read at every turn, in 60 us at 250 MIPS */
};

/* A process's CPU clock is much the cheapest thing to read. It lags for a thread that is running on
 * another CPU, by up to a tick of the kernel's. */
bool loop_has_run(struct loop *loop, struct watched_process *process, uint64_t since_ns,
                  uint64_t now_ns)
{
    uint64_t cpu_ns = 0;
    bool is_read = process->tick == loop->tick;
    process->tick = loop->tick;
    /* A run that polls have yet to see must not escape sampling, unless it is a rare one. */
    if (!is_read &&
        !(exchange_shows_rest(loop->sampler.plan.exchange, process->pid, &process->polled_runs) &&
          (process->runs_seen < 2 || loop_is_dormant(loop, process, now_ns)) &&
          loop->sampler.processes.count > FEW_PROCESSES)) {
        if (!process_run_ns(process->pid, &cpu_ns) || cpu_ns != process->cpu_ns) {
            process->ran_ns = now_ns;
            process->runs_seen++;
        }
        process->cpu_ns = cpu_ns;
    }
    return process->ran_ns + (loop->sampler.plan.cpus > 1 ? 2 * CPU_TICK_NS : 0) > since_ns;
}

bool loop_is_dormant(const struct loop *loop, const struct watched_process *process,
                     uint64_t now_ns)
{
    return loop->sampler.processes.count > FEW_PROCESSES && now_ns > process->ran_ns + DORMANT_NS;
}

void loop_beat(struct loop *loop, struct rhythm *rhythm, uint64_t now_ns, uint64_t period_ns)
{
    if (rhythm->share > LEAST_SHARE)
        rhythm->spent_ns = exchange_weigh(loop->sampler.plan.exchange, rhythm->spent_ns);
    if (rhythm->share) {
        rhythm->cost_ns += rhythm->spent_ns / SMOOTHING_TURNS - rhythm->cost_ns / SMOOTHING_TURNS;
        rhythm->spare_ns +=
            (int64_t)((now_ns - rhythm->last_ns) / rhythm->share - rhythm->spent_ns);
        if (rhythm->spare_ns > rhythm->spare_most_ns)
            rhythm->spare_ns = rhythm->spare_most_ns;
        /* To repay a burst in full would be to go blind; the mean cost repays most of it. */
        if (rhythm->spare_ns < -rhythm->spare_most_ns)
            rhythm->spare_ns = -rhythm->spare_most_ns;
    }
    int64_t affordable_ns =
        ((int64_t)rhythm->cost_ns - rhythm->spare_ns / SMOOTHING_TURNS) * rhythm->share;
    if (affordable_ns > (int64_t)period_ns)
        period_ns = (uint64_t)affordable_ns;
    loop->random = loop->random * 1664525 + 1013904223;
    rhythm->due_ns = now_ns + period_ns * 3 / 4 + (period_ns * (loop->random >> 24) >> 9);
    rhythm->last_ns = now_ns;
    rhythm->spent_ns = 0;
    loop->charged = rhythm;
    loop->tick++;
}

void loop_init_rhythms(struct loop *loop)
{
    const struct sampler_plan *plan = &loop->sampler.plan;
    const int64_t spare_ns = plan->is_small_board ? SMALL_BOARD_SPARE_NS : SPARE_NS;
    const struct rhythm quiet = {0, spare_ns, spare_ns, NEVER_NS, clock_now_ns(), 0, 0};
    struct statfs system;
    loop->samples = loop->wait_checks = loop->first_checks = loop->glances = quiet;
    loop->samples.share = plan->snapshots ? 0 : plan->frugal ? SAMPLING_SHARE : LEAST_SHARE;
    loop->samples.spare_ns = loop->samples.spare_most_ns = spare_ns;
    loop->glances.spare_ns = loop->glances.spare_most_ns = spare_ns / 4;
    loop->wait_checks.share = WAIT_CHECKS_SHARE;
    loop->first_checks.share = FIRST_CHECKS_SHARE;
    loop->glances.share = GLANCES_SHARE;
    loop->settle_ns = NEVER_NS;
    loop->awake_ns = quiet.last_ns;
    loop->tick = 1;
    /* In a container, the file may be one that is made up every few seconds. */
    loop->load_fd = open("/proc/loadavg", O_RDONLY);
    if (fstatfs(loop->load_fd, &system) != 0 || system.f_type != PROC_SUPER_MAGIC)
        loop->load_fd = -1;
}

static void do_what_is_due(struct loop *loop, uint64_t now_ns)
{
    const struct sampler_plan *plan = &loop->sampler.plan;
    if (loop->sampler.has_woken || now_ns >= loop->settle_ns) {
        loop_settle(loop, now_ns);
    } else if (now_ns >= loop->samples.due_ns) {
        loop_sample_running(loop, now_ns);
        loop_beat(loop, &loop->samples, now_ns, plan->period_ns);
    } else if (now_ns >= loop->wait_checks.due_ns) {
        /* Where a few threads seldom run, the checks can have what sampling leaves. */
        bool has_spare = loop->samples.cost_ns * 2 * SAMPLING_SHARE <= plan->period_ns &&
                         loop->sampler.threads.count <= FEW_THREADS;
        loop->wait_checks.share = has_spare ? SAMPLING_SHARE : WAIT_CHECKS_SHARE;
        loop_check_waits(loop, now_ns);
    } else if (now_ns >= loop->glances.due_ns) {
        loop_glance_at_waits(loop, now_ns);
    } else if (now_ns >= loop->first_checks.due_ns) {
        loop_take_first_checks(loop, now_ns);
    }
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* A rhythm pays for all that follows its turn: the rest of a stop, the sending, the next wakeup.
 * The CPU clock of some boards moves in steps of 10 ms. At real-time priority the time awake does
 * as well; without it, that may be someone else's. */
void loop_follow_rhythms(struct loop *loop)
{
    uint64_t first_ns = own_run_ns();
    bool goes_by_cpu = !loop->sampler.is_real_time || own_run_ns() != first_ns;
    for (uint64_t before_ns = 0; !loop->ending;) {
        uint64_t now_ns = clock_now_ns();
        uint64_t used_ns = goes_by_cpu ? own_run_ns() : loop->busy_ns + (now_ns - loop->awake_ns);
        if (loop->charged && before_ns)
            loop->charged->spent_ns += used_ns - before_ns;
        before_ns = used_ns;
        do_what_is_due(loop, now_ns);
        if (loop->sampler.gone_count)
            sampler_forget_gone(&loop->sampler);
        if (loop->sampler.has_woken)
            continue;
        uint64_t due_ns = earlier(earlier(loop->samples.due_ns, loop->glances.due_ns),
                                  earlier(loop->wait_checks.due_ns, loop->first_checks.due_ns));
        due_ns = earlier(due_ns, loop->settle_ns);
        /* Two turns that fall due together would make one long burst. */
        if (due_ns < clock_now_ns() + BURST_NS &&
            (loop->sampler.plan.frugal || !loop->sampler.plan.period_ns))
            loop_breathe(loop);
        loop_sleep_until(loop, due_ns, true);
    }
}
