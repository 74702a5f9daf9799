#include "recorder/source.h"

#ifdef STINT_AGENT
#define HOST_ONLY(source) /* libbpf is not in the agent */
#else
#define HOST_ONLY(source) source
#endif

#ifdef STINT_WITHOUT_TRAPS
#define WITH_TRAPS(source)
#else
#define WITH_TRAPS(source) source
#endif

/* clang-format off */
#define SOURCES(S) \
    /* First, since it is opened before the command is forked, to set its environment. */ \
    S(preload) \
    /* It takes the calls only if the preload library could not. */ \
    WITH_TRAPS(S(uprobes)) \
    /* Switches, from the most exact and cheapest down. One alone is opened. */ \
    HOST_ONLY(S(bpf)) S(ftrace) S(perf) S(mem) S(poll) \
    /* The kernel's functions, unless ftrace has them in its ring already. */ \
    WITH_TRAPS(S(kernel_calls)) \
    /* Follows the threads if none of those does. */ \
    S(lives) \
    S(cpus) S(fate) S(causes) \
    /* It takes the waits only if the preload library could not. */ \
    S(syscalls) \
    /* Stacks: by perf events, or else by stopping threads. */ \
    S(samples) S(stops) \
    /* Last, since it is wanted if any of the others records addresses. */ \
    S(mappings)
/* clang-format on */

#define DECLARE(name) extern const struct source source_##name;
#define ADDRESS(name) &source_##name,
SOURCES(DECLARE)
const struct source *const all_sources[] = {SOURCES(ADDRESS) NULL};
