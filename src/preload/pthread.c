/* The interposed calls on locks, of POSIX and C11.
 *
 * A call that could block is tried first, so only real waits cost a stack and two records. Times
 * and attributes pass through untouched, as words, so their types need not be known: that is why
 * libc's headers are not included, and how one build serves 32-bit and 64-bit time_t. */
#include "preload/checks.h"
#include "preload/locks.h"

#include <errno.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define FUTEX_TID_BITS 0x3fffffff
#define BARRIER_SERIAL_THREAD (-1)
/* In place of the result of trying a lock. */
#define UNTRIED (-1)

typedef int (*real_call)(void *, long, long, long);
#define REAL(name) PRELOAD_REAL_NAMED(real_call, #name)

/* A call that is passed on: the function, and its arguments after the lock. */
struct call {
    real_call real;
    long a, b, c;
    bool is_c11;
};

static const struct lock_holder nobody;

ALWAYS_INLINE int make_call(struct call call, void *lock)
{
    return call.real(lock, call.a, call.b, call.c);
}

/* A result as 0 or an errno value. Every libc numbers C11's results alike. */
ALWAYS_INLINE int outcome(struct call call, int result)
{
    static const int of_c11[] = {0, EBUSY, EINVAL, ENOMEM, ETIMEDOUT};
    if (!call.is_c11 || !result)
        return result;
    return result > 0 && result <= 4 ? of_c11[result] : EINVAL;
}

ALWAYS_INLINE bool means_taken(int error)
{
    return !error || error == EOWNERDEAD;
}

/* Mutexes, read-write locks and spin locks. */

/* Leaves the thread, makes the call, and notes how it went. */
static int take_blocking(struct preload_thread *thread, struct lock_use use, struct call call)
{
    preload_leave(thread);
    int result = make_call(call, use.lock);
    int error = outcome(call, result);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        locks_wait_end(thread, use.lock, error,
                       means_taken(error) ? locks_last_user(thread, use.lock) : nobody);
        if (means_taken(error))
            locks_took_any(thread, use);
        preload_leave(thread);
    }
    return result;
}

static int untried(void *lock, long a, long b, long c)
{
    (void)lock, (void)a, (void)b, (void)c;
    return UNTRIED;
}

/* ThreadSanitizer looks for cycles only among locks that were not tried, so there none is. */
static __attribute__((noinline)) void *find_try(void **found, const char *name)
{
    if (find_past_ours("__tsan_init"))
        return SHARED(*found) = (void *)untried;
    return preload_find_once(found, name);
}

#define TRY(name) PRELOAD_REAL_BY(find_try, real_call, #name)

/* Whether a lock that has not been tried would make the thread wait. */
static bool seems_busy(struct preload_thread *thread, struct lock_use use)
{
    if (locks_own_entry(thread, use.lock))
        return false;
    if (use.flags & LOCK_ROBUST)
        return is_tid(SHARED(((int *)use.lock)[mutex_layout.lock_word]) & FUTEX_TID_BITS);
    const struct held_lock *held = locks_find_holder(thread, use, ASK_BEFORE_WAIT).entry;
    return held && (use.type != LOCK_READ || held->type != LOCK_READ);
}

/* `error` is from trying; a robust mutex has not been tried, because glibc's trylock leaves one
 * that cannot be recovered locked. */
static __attribute__((noinline)) int take_slowly(struct preload_thread *thread, struct lock_use use,
                                                 struct call call, real_call try, int error)
{
    bool is_busy = error == UNTRIED ? seems_busy(thread, use) : error == EBUSY;
    struct lock_holder holder = is_busy ? locks_find_holder(thread, use, ASK_BEFORE_WAIT) : nobody;
    if (error == EBUSY && !holder.site) {
        /* It is changing hands. */
        if (try(use.lock, 0, 0, 0) == 0) {
            locks_took_any(thread, use);
            preload_leave(thread);
            return 0;
        }
        holder = locks_find_holder(thread, use, ASK_BEFORE_WAIT);
    }
    if (is_busy)
        locks_wait_begin(thread, use, holder, NULL);
    return take_blocking(thread, use, call);
}

ALWAYS_INLINE int take(struct lock_use use, struct call call, real_call try)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (!thread)
        return make_call(call, use.lock);
    if (use.type == LOCK_MUTEX)
        use.flags |= mutex_flags(use.lock);
    int result = UNLIKELY(use.flags & LOCK_ROBUST) ? UNTRIED : try(use.lock, 0, 0, 0);
    if (UNLIKELY(result))
        return take_slowly(thread, use, call, try,
                           result == UNTRIED ? UNTRIED : outcome(call, result));
    locks_took(thread, use);
    preload_leave(thread);
    return 0;
}

static __attribute__((noinline)) int take_any(struct lock_use use, struct call call, real_call try)
{
    return take(use, call, try);
}

static __attribute__((noinline)) int try_to_take(struct lock_use use, struct call call)
{
    int result = make_call(call, use.lock);
    struct preload_thread *thread =
        means_taken(outcome(call, result)) ? preload_enter(EVENTS_LOCKING) : NULL;
    if (thread) {
        use.flags |= use.type == LOCK_MUTEX ? mutex_flags(use.lock) : 0;
        locks_took_any(thread, use);
        preload_leave(thread);
    }
    return result;
}

static __attribute__((noinline)) int release_unheld(struct preload_thread *thread,
                                                    struct lock_use use, struct call call)
{
    struct lock_holder holder = locks_find_holder(thread, use, ASK_ALL);
    locks_put_note(thread, use, NOTE_NOT_OWNER, holder);
    int result = make_call(call, use.lock);
    if (result == 0 && holder.entry && SHARED(holder.entry->lock) == use.lock) {
        SHARED(holder.entry->lock) = NULL;
        if (locks_records_all())
            locks_put_release(thread, use.lock);
    }
    preload_leave(thread);
    return result;
}

ALWAYS_INLINE int release(struct lock_use use, struct call call)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (thread) {
        if (UNLIKELY(!locks_release(thread, use.lock)))
            return release_unheld(thread, use, call);
        if (use.type == LOCK_WRITE) /* of several readers, the last to leave wakes a writer */
            locks_claim_hint(thread, use.lock);
        preload_leave(thread);
    }
    return make_call(call, use.lock);
}

static __attribute__((noinline)) int release_any(struct lock_use use, struct call call)
{
    return release(use, call);
}

/* Lives. */

static __attribute__((noinline)) int create(struct lock_use use, struct call call)
{
    int result = make_call(call, use.lock);
    struct preload_thread *thread = result == 0 ? preload_enter(EVENTS_LOCKING) : NULL;
    if (thread) {
        if (locks_own_entry(thread, use.lock)) /* as a forked child does */
            locks_forget(thread, use.lock);
        locks_put_life(thread, use, LOCK_CREATED);
        preload_leave(thread);
    }
    return result;
}

static int destroy(struct lock_use use, struct call call, bool has_result)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (thread) {
        bool is_hinted =
            LOCK_TYPE_IS_HELD(use.type) &&
            (SHARED(hint_of(use.lock)->lock) == use.lock || locks_own_entry(thread, use.lock));
        struct lock_holder holder =
            is_hinted ? locks_find_holder(thread, use, ASK_BEFORE_WAIT) : nobody;
        if (holder.entry)
            locks_put_note(thread, use, NOTE_DESTROYED_HELD, holder);
        preload_leave(thread);
    }
    int result = make_call(call, use.lock);
    if ((result == 0 || !has_result) && (thread = preload_enter(EVENTS_LOCKING))) {
        locks_forget(thread, use.lock);
        locks_put_life(thread, use, LOCK_DESTROYED);
        preload_leave(thread);
    }
    return result;
}

/* Conditions, semaphores, barriers and joins. */

static __attribute__((noinline)) int signal_waiters(struct lock_use use, struct call call)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (thread) {
        locks_signal(thread, use, 0);
        preload_leave(thread);
    }
    return make_call(call, use.lock);
}

static int await_condition(struct lock_use use, struct call call)
{
    struct lock_use mutex = {(void *)call.a, use.site, LOCK_MUTEX, 0};
    unsigned signals = SHARED(hint_of(use.lock)->signals);
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (!thread)
        return make_call(call, use.lock);
    if (!locks_own_entry(thread, mutex.lock) && !thread->held_beyond)
        locks_put_note(thread, mutex, NOTE_NOT_OWNER, locks_find_holder(thread, mutex, ASK_ALL));
    locks_wait_begin(thread, use, nobody, mutex.lock);
    preload_leave(thread);

    int result = make_call(call, use.lock);
    int error = outcome(call, result);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        locks_wait_end(thread, use.lock, error,
                       error ? nobody : locks_signaller_since(thread, use.lock, signals));
        mutex.flags = (uint8_t)mutex_flags(mutex.lock);
        locks_retake(thread, mutex, error != ENOTRECOVERABLE);
        preload_leave(thread);
    }
    return result;
}

static __attribute__((noinline)) int try_semaphore(struct lock_use use, struct call call)
{
    int result = make_call(call, use.lock);
    struct preload_thread *thread = result == 0 ? preload_enter(EVENTS_LOCKING) : NULL;
    if (thread) {
        locks_count(thread, use);
        preload_leave(thread);
    }
    return result;
}

static int await_semaphore(struct lock_use use, struct call call)
{
    if (preload_ignores(EVENTS_LOCKING))
        return make_call(call, use.lock);
    /* The real call is a cancellation point even when it does not block; trying is not. */
    PRELOAD_REAL_NAMED(void (*)(void), "pthread_testcancel")();
    struct call try = {REAL(sem_trywait), 0, 0, 0, false};
    unsigned signals = SHARED(hint_of(use.lock)->signals);
    int *error = system_errno();
    int saved_errno = *error;
    if (try_semaphore(use, try) == 0)
        return 0;
    *error = saved_errno;
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (thread) {
        locks_wait_begin(thread, use, nobody, NULL);
        preload_leave(thread);
    }
    int result = make_call(call, use.lock);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        locks_wait_end(thread, use.lock, result ? *error : 0,
                       result ? nobody : locks_signaller_since(thread, use.lock, signals));
        if (result == 0)
            locks_count(thread, use);
        preload_leave(thread);
    }
    return result;
}

static int await_barrier(struct lock_use use, struct call call)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (!thread)
        return make_call(call, use.lock);
    locks_wait_begin(thread, use, nobody, NULL);
    locks_signal(thread, use, 0);
    unsigned signals = SHARED(hint_of(use.lock)->signals);
    preload_leave(thread);

    int result = make_call(call, use.lock);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        locks_wait_end(thread, use.lock, result == BARRIER_SERIAL_THREAD ? 0 : result,
                       locks_signaller_since(thread, use.lock, signals));
        locks_count(thread, use);
        preload_leave(thread);
    }
    return result;
}

static int join(struct lock_use use, struct call call)
{
    struct preload_thread *thread = preload_enter(EVENTS_LOCKING);
    if (!thread)
        return make_call(call, use.lock);
    /* A thread that has not begun yet cannot be told from an ended one that had its handle. */
    const struct preload_thread *other = threads_find_handle((uintptr_t)use.lock);
    struct lock_holder joined = nobody;
    if (other && SHARED(other->life) == LIFE_RUNNING)
        joined.tid = other->tid;
    locks_wait_begin(thread, use, joined, NULL);
    preload_leave(thread);

    int result = make_call(call, use.lock);
    if ((thread = preload_enter(EVENTS_LOCKING))) {
        if (!joined.tid && (other = threads_find_handle((uintptr_t)use.lock)) &&
            SHARED(other->life) == LIFE_ENDED)
            joined.tid = other->tid;
        locks_wait_end(thread, use.lock, outcome(call, result), result ? nobody : joined);
        preload_leave(thread);
    }
    return result;
}

/* The table. A row has the name, how many arguments follow the lock, the lock's type, flags, its
 * enum lock_role, and what to do with `use` and `call`. */

#define PARAMETERS_0 void *lock
#define PARAMETERS_1 void *lock, long a
#define PARAMETERS_2 void *lock, long a, long b
#define PARAMETERS_3 void *lock, long a, long b, long c
#define ARGUMENTS_0 0, 0, 0
#define ARGUMENTS_1 a, 0, 0
#define ARGUMENTS_2 a, b, 0
#define ARGUMENTS_3 a, b, c

#define INTERPOSE(name, is_c11, count, type, flags, role, action)                                  \
    PRELOAD_EXPORT int name(PARAMETERS_##count)                                                    \
    {                                                                                              \
        struct lock_use use = {lock, PRELOAD_SITE(), type, flags};                                 \
        struct call call = {REAL(name), ARGUMENTS_##count, is_c11};                                \
        const struct lock_call checked = {ORDERS_##role == ORDERS_WAITING ? (void *)call.a : lock, \
                                          use.site, type, ORDERS_##role};                          \
        checks_before_lock(checked);                                                               \
        const int result = action;                                                                 \
        checks_after_lock(checked, means_taken(outcome(call, result)));                            \
        return result;                                                                             \
    }
#define POSIX(name, ...) INTERPOSE(name, false, __VA_ARGS__)
#define C11(name, ...) INTERPOSE(name, true, __VA_ARGS__)

/* A call with a time limit, and on 32-bit CPUs its twins for a 64-bit time_t in glibc and musl. */
#if __SIZEOF_LONG__ == 4
#define TIMED(family, name, count, type, ...)                      \
    family(name, count, type, LOCK_TIMED, __VA_ARGS__)             \
        family(__##name##64, count, type, LOCK_TIMED, __VA_ARGS__) \
            family(__##name##_time64, count, type, LOCK_TIMED, __VA_ARGS__)
#else
#define TIMED(family, name, count, type, ...) family(name, count, type, LOCK_TIMED, __VA_ARGS__)
#endif

/* Trying first would hide that the call refuses a clock other than REALTIME or MONOTONIC. */
#define ON_CLOCK(action) ((unsigned)a > 1 ? make_call(call, lock) : (action))

/* clang-format off */
POSIX(pthread_mutex_init, 1, LOCK_MUTEX, 0, NOTHING, create(use, call))
POSIX(pthread_mutex_destroy, 0, LOCK_MUTEX, 0, NOTHING, destroy(use, call, true))
POSIX(pthread_mutex_lock, 0, LOCK_MUTEX, 0, TAKING, take(use, call, TRY(pthread_mutex_trylock)))
POSIX(pthread_mutex_trylock, 0, LOCK_MUTEX, LOCK_TRIED, TAKING, try_to_take(use, call))
POSIX(pthread_mutex_unlock, 0, LOCK_MUTEX, 0, GIVING, release(use, call))
TIMED(POSIX, pthread_mutex_timedlock, 1, LOCK_MUTEX, TAKING,
      take_any(use, call, TRY(pthread_mutex_trylock)))
TIMED(POSIX, pthread_mutex_clocklock, 2, LOCK_MUTEX, TAKING,
      ON_CLOCK(take_any(use, call, TRY(pthread_mutex_trylock))))

POSIX(pthread_rwlock_init, 1, LOCK_WRITE, 0, NOTHING, create(use, call))
POSIX(pthread_rwlock_destroy, 0, LOCK_WRITE, 0, NOTHING, destroy(use, call, true))
POSIX(pthread_rwlock_rdlock, 0, LOCK_READ, 0, TAKING,
      take_any(use, call, TRY(pthread_rwlock_tryrdlock)))
POSIX(pthread_rwlock_wrlock, 0, LOCK_WRITE, 0, TAKING,
      take_any(use, call, TRY(pthread_rwlock_trywrlock)))
POSIX(pthread_rwlock_tryrdlock, 0, LOCK_READ, LOCK_TRIED, TAKING, try_to_take(use, call))
POSIX(pthread_rwlock_trywrlock, 0, LOCK_WRITE, LOCK_TRIED, TAKING, try_to_take(use, call))
POSIX(pthread_rwlock_unlock, 0, LOCK_WRITE, 0, GIVING, release_any(use, call))
TIMED(POSIX, pthread_rwlock_timedrdlock, 1, LOCK_READ, TAKING,
      take_any(use, call, TRY(pthread_rwlock_tryrdlock)))
TIMED(POSIX, pthread_rwlock_timedwrlock, 1, LOCK_WRITE, TAKING,
      take_any(use, call, TRY(pthread_rwlock_trywrlock)))
TIMED(POSIX, pthread_rwlock_clockrdlock, 2, LOCK_READ, TAKING,
      ON_CLOCK(take_any(use, call, TRY(pthread_rwlock_tryrdlock))))
TIMED(POSIX, pthread_rwlock_clockwrlock, 2, LOCK_WRITE, TAKING,
      ON_CLOCK(take_any(use, call, TRY(pthread_rwlock_trywrlock))))

POSIX(pthread_spin_init, 1, LOCK_SPIN, 0, NOTHING, create(use, call))
POSIX(pthread_spin_destroy, 0, LOCK_SPIN, 0, NOTHING, destroy(use, call, true))
POSIX(pthread_spin_lock, 0, LOCK_SPIN, 0, TAKING, take_any(use, call, TRY(pthread_spin_trylock)))
POSIX(pthread_spin_trylock, 0, LOCK_SPIN, LOCK_TRIED, TAKING, try_to_take(use, call))
POSIX(pthread_spin_unlock, 0, LOCK_SPIN, 0, GIVING, release_any(use, call))

POSIX(pthread_cond_init, 1, LOCK_CONDITION, 0, NOTHING, create(use, call))
POSIX(pthread_cond_destroy, 0, LOCK_CONDITION, 0, NOTHING, destroy(use, call, true))
POSIX(pthread_cond_signal, 0, LOCK_CONDITION, 0, NOTHING, signal_waiters(use, call))
POSIX(pthread_cond_broadcast, 0, LOCK_CONDITION, 0, NOTHING, signal_waiters(use, call))
POSIX(pthread_cond_wait, 1, LOCK_CONDITION, 0, WAITING, await_condition(use, call))
TIMED(POSIX, pthread_cond_timedwait, 2, LOCK_CONDITION, WAITING, await_condition(use, call))
TIMED(POSIX, pthread_cond_clockwait, 3, LOCK_CONDITION, WAITING, await_condition(use, call))

POSIX(sem_init, 2, LOCK_SEMAPHORE, 0, NOTHING, create(use, call))
POSIX(sem_destroy, 0, LOCK_SEMAPHORE, 0, NOTHING, destroy(use, call, true))
POSIX(sem_post, 0, LOCK_SEMAPHORE, 0, GIVING, signal_waiters(use, call))
POSIX(sem_wait, 0, LOCK_SEMAPHORE, 0, TAKING, await_semaphore(use, call))
POSIX(sem_trywait, 0, LOCK_SEMAPHORE, LOCK_TRIED, TAKING, try_semaphore(use, call))
TIMED(POSIX, sem_timedwait, 1, LOCK_SEMAPHORE, TAKING, await_semaphore(use, call))
TIMED(POSIX, sem_clockwait, 2, LOCK_SEMAPHORE, TAKING, ON_CLOCK(await_semaphore(use, call)))

POSIX(pthread_barrier_init, 2, LOCK_BARRIER, 0, NOTHING, create(use, call))
POSIX(pthread_barrier_destroy, 0, LOCK_BARRIER, 0, NOTHING, destroy(use, call, true))
POSIX(pthread_barrier_wait, 0, LOCK_BARRIER, 0, MEETING, await_barrier(use, call))

POSIX(pthread_join, 1, LOCK_JOIN, 0, TAKING, join(use, call))
TIMED(POSIX, pthread_timedjoin_np, 2, LOCK_JOIN, TAKING, join(use, call))
TIMED(POSIX, pthread_clockjoin_np, 3, LOCK_JOIN, TAKING, join(use, call))

C11(mtx_init, 1, LOCK_MUTEX, 0, NOTHING, create(use, call))
C11(mtx_destroy, 0, LOCK_MUTEX, 0, NOTHING, destroy(use, call, false))
C11(mtx_lock, 0, LOCK_MUTEX, 0, TAKING, take_any(use, call, TRY(mtx_trylock)))
C11(mtx_trylock, 0, LOCK_MUTEX, LOCK_TRIED, TAKING, try_to_take(use, call))
C11(mtx_unlock, 0, LOCK_MUTEX, 0, GIVING, release_any(use, call))
TIMED(C11, mtx_timedlock, 1, LOCK_MUTEX, TAKING, take_any(use, call, TRY(mtx_trylock)))
C11(cnd_init, 0, LOCK_CONDITION, 0, NOTHING, create(use, call))
C11(cnd_destroy, 0, LOCK_CONDITION, 0, NOTHING, destroy(use, call, false))
C11(cnd_signal, 0, LOCK_CONDITION, 0, NOTHING, signal_waiters(use, call))
C11(cnd_broadcast, 0, LOCK_CONDITION, 0, NOTHING, signal_waiters(use, call))
C11(cnd_wait, 1, LOCK_CONDITION, 0, WAITING, await_condition(use, call))
TIMED(C11, cnd_timedwait, 2, LOCK_CONDITION, WAITING, await_condition(use, call))
C11(thrd_join, 1, LOCK_JOIN, 0, TAKING, join(use, call))
/* clang-format on */
