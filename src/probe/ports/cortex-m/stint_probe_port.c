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
    return stint_cortex_m_describe(index);
}

#endif
