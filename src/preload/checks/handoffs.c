/* Orderings that libraries make with atomic instructions of their own, where there is no hook: code
 * that runs once, stdio's locks, GLib and OpenMP. */
#include "preload/checks/races.h"

/* Once. */

static void run_once(void)
{
    const struct checker *checker = checker_own();
    const uintptr_t once = (uintptr_t)checker->once;
    checker->once_routine();
    clocks_release(once);
}

static int call_once_by(int (*real)(void *, void (*)(void)), void *once, void (*routine)(void))
{
    struct checker *checker = checks_classes & EVENTS_RACES ? checker_own() : NULL;
    if (!checker || checker->thread->busy)
        return real(once, routine);
    checker->once = once;
    checker->once_routine = routine;
    const int result = real(once, run_once);
    clocks_acquire((uintptr_t)once);
    return result;
}

#define ONCE(name)                                                                              \
    WRAPPER(int, name, void *once, void (*routine)(void))                                       \
    {                                                                                           \
        return call_once_by(PRELOAD_REAL_NAMED(__typeof__(&own_##name), #name), once, routine); \
    }

ONCE(pthread_once)
ONCE(call_once)

/* The plain cases. `sync` is where the order is kept, and a condition is of the call's `result`. */

#define AROUND(name, before, after)                \
    WRAPPER(long, name, WORDS)                     \
    {                                              \
        before;                                    \
        const long result = CALL_WITH_WORDS(name); \
        after;                                     \
        return result;                             \
    }

#define LOCK_CALL(lock, type, role) \
    ((struct lock_call){(void *)(lock), PRELOAD_SITE(), type, ORDERS_##role})
#define RELEASES(name, sync) AROUND(name, clocks_release((uintptr_t)(sync)), )
#define ACQUIRES(name, sync) AROUND(name, , clocks_acquire((uintptr_t)(sync)))
#define MEETS(name, sync) \
    AROUND(name, clocks_release((uintptr_t)(sync)), clocks_acquire((uintptr_t)(sync)))
#define LOCKS(name, lock, condition) \
    AROUND(name, , checks_after_lock(LOCK_CALL(lock, LOCK_MUTEX, TAKING), condition))
#define UNLOCKS(name, lock) AROUND(name, checks_before_lock(LOCK_CALL(lock, LOCK_MUTEX, GIVING)), )
#define WAITS(name, lock)                                                      \
    AROUND(name, checks_before_lock(LOCK_CALL(lock, LOCK_CONDITION, WAITING)), \
           checks_after_lock(LOCK_CALL(lock, LOCK_CONDITION, WAITING), true))
#define HANDS_OFF(name) RELEASES(name, SYNC_OF_HANDOFFS)
#define RENEWS(name) \
    AROUND(name, , if (checks_classes & EVENTS_RACES) races_forget((uintptr_t)result, (size_t)a))

/* Only their addresses matter. */
static long openmp_team, openmp_critical, openmp_atomic;

/* clang-format off */
ACQUIRES(__cxa_guard_acquire, a)
RELEASES(__cxa_guard_release, a)
RELEASES(__cxa_guard_abort, a)
LOCKS(flockfile, a, true)
LOCKS(ftrylockfile, a, (int)result == 0)
UNLOCKS(funlockfile, a)

/* GLib's other locks are made of pthread's. */
LOCKS(g_mutex_lock, a, true)
LOCKS(g_mutex_trylock, a, (int)result)
UNLOCKS(g_mutex_unlock, a)
LOCKS(g_bit_lock, a, true)
LOCKS(g_bit_trylock, a, (int)result)
UNLOCKS(g_bit_unlock, a)
WAITS(g_cond_wait, b)
WAITS(g_cond_wait_until, b)
ACQUIRES(g_once_init_enter, a)
RELEASES(g_once_init_leave, a)
LOCKS(g_async_queue_lock, a, true)
UNLOCKS(g_async_queue_unlock, a)
RELEASES(g_async_queue_push, a)
RELEASES(g_async_queue_push_front, a)
RELEASES(g_async_queue_push_sorted, a)
ACQUIRES(g_async_queue_pop, a)
ACQUIRES(g_async_queue_try_pop, a)
ACQUIRES(g_async_queue_timeout_pop, a)
MEETS(g_async_queue_pop_unlocked, a)
MEETS(g_async_queue_timeout_pop_unlocked, a)
HANDS_OFF(g_thread_pool_push)
HANDS_OFF(g_idle_add)
HANDS_OFF(g_idle_add_full)
HANDS_OFF(g_timeout_add)
HANDS_OFF(g_timeout_add_full)
HANDS_OFF(g_source_attach)
HANDS_OFF(g_main_context_invoke)
HANDS_OFF(g_main_context_invoke_full)
HANDS_OFF(g_main_loop_quit)
HANDS_OFF(g_task_run_in_thread)
RENEWS(g_slice_alloc)
RENEWS(g_slice_alloc0)

MEETS(GOMP_barrier, &openmp_team)
MEETS(GOMP_loop_end, &openmp_team)
MEETS(GOMP_sections_end, &openmp_team)
LOCKS(GOMP_critical_start, &openmp_critical, true)
UNLOCKS(GOMP_critical_end, &openmp_critical)
LOCKS(GOMP_critical_name_start, a, true)
UNLOCKS(GOMP_critical_name_end, a)
LOCKS(GOMP_atomic_start, &openmp_atomic, true)
UNLOCKS(GOMP_atomic_end, &openmp_atomic)
LOCKS(omp_set_lock, a, true)
LOCKS(omp_test_lock, a, (int)result)
UNLOCKS(omp_unset_lock, a)
/* clang-format on */

/* Functions that a library calls back, and whose ends it waits for. */

struct errand {
    long (*function)(long, long);
    long argument;
    uintptr_t sync_before, sync_after;
};

static long run_errand(const struct errand *errand)
{
    const uintptr_t sync_after = errand->sync_after;
    clocks_acquire(errand->sync_before);
    const long result = errand->function(errand->argument, 0);
    clocks_release(sync_after);
    return result;
}

WRAPPER(long, g_once_impl, WORDS)
{
    const struct errand errand = {(void *)b, c, (uintptr_t)a, (uintptr_t)a};
    b = (long)run_errand;
    c = (long)&errand;
    const long result = CALL_WITH_WORDS(g_once_impl);
    clocks_acquire((uintptr_t)a);
    return result;
}

/* The longest of these has eight arguments. */
#define RUNS_TEAM(name)                                                                          \
    WRAPPER(void, name, WORDS, long g, long h)                                                   \
    {                                                                                            \
        const struct errand errand = {(void *)a, b, (uintptr_t)&errand, (uintptr_t)&errand + 1}; \
        clocks_release(errand.sync_before);                                                      \
        PRELOAD_REAL_NAMED(__typeof__(&own_##name), #name)                                       \
        ((long)run_errand, (long)&errand, c, d, e, f, g, h);                                     \
        clocks_acquire(errand.sync_after);                                                       \
    }

RUNS_TEAM(GOMP_parallel)
RUNS_TEAM(GOMP_parallel_sections)
RUNS_TEAM(GOMP_parallel_loop_dynamic)
RUNS_TEAM(GOMP_parallel_loop_guided)
RUNS_TEAM(GOMP_parallel_loop_nonmonotonic_dynamic)
RUNS_TEAM(GOMP_parallel_loop_nonmonotonic_guided)

/* The start of a GThreadPool. */
struct pool {
    void *function;
    struct errand *errand;
};

static void run_pool_task(long task, const struct errand *errand)
{
    errand->function(task, errand->argument);
    clocks_release((uintptr_t)errand);
}

WRAPPER(long, g_thread_pool_new, WORDS)
{
    struct errand *errand = a && checks_classes & EVENTS_RACES ? shadow_take(sizeof *errand) : NULL;
    if (errand) {
        *errand = (struct errand){(void *)a, b, 0, 0};
        a = (long)run_pool_task;
        b = (long)errand;
    }
    return CALL_WITH_WORDS(g_thread_pool_new);
}

WRAPPER(long, g_thread_pool_free, WORDS)
{
    const uintptr_t sync = a ? (uintptr_t)((const struct pool *)a)->errand : 0;
    const long result = CALL_WITH_WORDS(g_thread_pool_free);
    clocks_acquire(sync);
    return result;
}
