#include "stint_probe_port.h"

#if STINT_PROBE_ON

#include "probe_state.h"

/* Every job that has run, newest first. The oldest points to itself, so NULL means "not listed". */
static struct stint_job *jobs;

void stint_probe_run(struct stint_job *job)
{
    if (probe_address(job) == stint_probe.shared.task)
        return;
    if (job && !job->earlier) {
        job->earlier = jobs ? jobs : job;
        jobs = job;
        stint_probe_task(job, job->name, 0);
    }
    stint_probe_switch(job, 0, 0, 0);
}

int stint_port_describe(unsigned index)
{
    for (struct stint_job *job = jobs; job; job = job->earlier == job ? NULL : job->earlier) {
        if (index-- == 0) {
            stint_probe_task(job, job->name, 0);
            return 1;
        }
    }
    return stint_cpu_describe(index);
}

#if STINT_PROBE_STACK_WORDS

static uint32_t main_stack, main_stack_size;

void stint_probe_main_stack(const void *lowest, size_t size)
{
    uint32_t lock = stint_port_lock();
    main_stack = probe_address(lowest);
    main_stack_size = size;
    stint_port_unlock(lock);
}

uint32_t stint_port_stack_top(uint32_t sp)
{
    return sp - main_stack < main_stack_size ? main_stack + main_stack_size
                                             : stint_cpu_handler_stack_top(sp);
}

#endif

#endif
