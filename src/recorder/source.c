#include "recorder/source.h"

extern const struct source source_flight, source_bpf, source_ftrace, source_perf, source_mem,
    source_poll, source_lives, source_call_limits, source_causes, source_outbox, source_preload,
    source_syscalls, source_samples, source_stops, source_mappings;

const struct source *const *sources_by_rank(void)
{
    static const struct source *const sources[] = {
        &source_flight,
#ifndef STINT_AGENT
        &source_bpf,
#endif
        &source_ftrace,  &source_perf,        &source_mem,      &source_poll,   &source_lives,
        &source_preload, &source_call_limits, &source_causes,   &source_outbox, &source_syscalls,
        &source_samples, &source_stops,       &source_mappings, NULL,
    };
    return sources;
}
