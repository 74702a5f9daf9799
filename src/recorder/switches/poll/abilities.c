#include "recorder/switches/poll/abilities.h"

#include "base/clock.h"
#include "base/duration.h"
#include "base/file.h"
#include "linux/thread_counters.h"
#include "recorder/switches/poll/priority.h"

#include <string.h>

#define COARSE_NS (500 * NS_PER_US)
#define MEASURING_NS (100 * NS_PER_MS)

/* clock_getres() claims 1 ns even where the scheduler's clock is the tick count. */
static uint64_t measure_accounting_step(void)
{
    uint64_t deadline_ns = clock_now_ns() + MEASURING_NS;
    uint64_t last_ns = own_run_ns();
    uint64_t step_ns = MEASURING_NS;
    for (unsigned steps = 0, repeats = 0; steps < 2;) {
        uint64_t run_ns = own_run_ns();
        if (run_ns == last_ns) {
            if (++repeats % 64 == 0 && clock_now_ns() > deadline_ns)
                break;
            continue;
        }
        if (!repeats && steps)
            return 1; /* finer than a reading takes */
        step_ns = run_ns - last_ns < step_ns ? run_ns - last_ns : step_ns;
        last_ns = run_ns;
        steps++;
    }
    return step_ns;
}

static uint64_t measure_timer_step(void)
{
    const struct timespec nap = clock_timespec(20 * NS_PER_US);
    uint64_t step_ns = NEVER_NS;
    nanosleep(&nap, NULL); /* to start at a tick */
    for (int i = 0; i < 3 && step_ns >= COARSE_NS; i++) {
        uint64_t before_ns = clock_now_ns();
        nanosleep(&nap, NULL);
        uint64_t slept_ns = clock_now_ns() - before_ns;
        step_ns = slept_ns < step_ns ? slept_ns : step_ns;
    }
    return step_ns;
}

bool poll_abilities_measure(struct poll_abilities *abilities, struct error *error)
{
    char text[64];
    uint64_t run_ns;
    struct former_priority former;
    memset(abilities, 0, sizeof *abilities);
    if (file_read_text("/proc/loadavg", text, sizeof text) <= 0)
        return error_set_errno(error, "cannot read /proc/loadavg");
    if (!process_run_ns(getpid(), &run_ns))
        return error_set_errno(error, "cannot read a process's CPU clock");

    abilities->accounting_step_ns = measure_accounting_step();
    abilities->coarse_accounting = abilities->accounting_step_ns >= COARSE_NS;
    abilities->may_be_urgent = priority_borrow(&former);
    abilities->timer_step_ns = measure_timer_step();
    abilities->coarse_timers = abilities->timer_step_ns >= COARSE_NS;
    priority_give_back(&former);

    abilities->has_sched = file_read_text("/proc/self/sched", text, sizeof text) > 0;
    /* Where the statistics are switched off, the file is there and says "0 0 0". */
    abilities->has_schedstat =
        file_read_text("/proc/self/schedstat", text, sizeof text) > 0 && text[0] != '0';
    abilities->has_wchan = access("/proc/self/wchan", R_OK) == 0;
    abilities->has_syscall = access("/proc/self/syscall", R_OK) == 0;
    return true;
}

struct poll_outlook poll_outlook(const struct poll_abilities *abilities, bool reads_memory)
{
    struct poll_outlook outlook = {"", NULL};
    const char *read = "processes' CPU clocks and threads' states";
    if (reads_memory) {
        read = "the scheduler's counters in the kernel's memory";
        outlook.result = abilities->coarse_accounting
                             ? "every switch is counted, and placed to within a poll"
                             : "about 99% of running time goes to the right thread, and most "
                               "switches are timed to within 20 us";
    } else if (abilities->coarse_accounting) {
        read = "threads' states and switch counts";
        outlook.result = "about 90% of running time goes to the right thread; runs shorter than a "
                         "poll are counted, but placed only roughly";
    } else if (abilities->has_sched) {
        read = "the scheduler's own record of each thread";
        outlook.result = "97 to 99% of running time goes to the right thread, and most switches "
                         "are timed to within 20 us";
    } else {
        outlook.result = abilities->coarse_timers
                             ? "each process's time is exact, but switches are placed only to "
                               "within a tick"
                             : "about 95% of running time goes to the right thread, far less amid "
                               "forks, and switches are placed to within a poll";
    }
    snprintf(outlook.method, sizeof outlook.method, "%s; accounting %s%s, timers %s%s%s", read,
             abilities->coarse_accounting ? "in steps of " : "fine",
             abilities->coarse_accounting ? duration_label(abilities->accounting_step_ns).text : "",
             abilities->coarse_timers ? "in steps of " : "fine",
             abilities->coarse_timers ? duration_label(abilities->timer_step_ns).text : "",
             abilities->may_be_urgent ? "" : ", no real-time priority");
    return outlook;
}
