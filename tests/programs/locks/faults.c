/* Misuses of locks, and correct programs that look like them. */
#include "planted.h"

#include <sys/wait.h>

#define PHILOSOPHERS 5

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t second = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t forks[PHILOSOPHERS];
static pthread_rwlock_t left_table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_rwlock_t right_table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t ready = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static int is_ready, seat;

#define NEST(outer, inner)       \
    pthread_mutex_lock(outer);   \
    pthread_mutex_lock(inner);   \
    pthread_mutex_unlock(inner); \
    CHECK(!pthread_mutex_unlock(outer))

FRAME void forwards(void)
{
    NEST(&first, &second);
}

FRAME void backwards(void)
{
    NEST(&second, &first);
}

static void inversion(void)
{
    run_alone("forwards", forwards);
    run_alone("backwards", backwards);
}

static void consistent(void)
{
    run_alone("one", forwards);
    run_alone("other", forwards);
}

FRAME void dine(void)
{
    NEST(&forks[seat], &forks[(seat + 1) % PHILOSOPHERS]);
}

static void philosophers(void)
{
    for (seat = 0; seat < PHILOSOPHERS; seat++)
        run_alone("philosopher", dine);
}

static void gated_forwards(void)
{
    pthread_mutex_lock(&gate);
    forwards();
    pthread_mutex_unlock(&gate);
}

static void gated_backwards(void)
{
    pthread_mutex_lock(&gate);
    backwards();
    pthread_mutex_unlock(&gate);
}

static void gated(void)
{
    run_alone("forwards", gated_forwards);
    run_alone("backwards", gated_backwards);
}

static void gated_but_once(void)
{
    gated();
    run_alone("careless", backwards);
}

static void try_backwards(void)
{
    pthread_mutex_lock(&second);
    CHECK(pthread_mutex_trylock(&first) == 0);
    pthread_mutex_unlock(&first);
    pthread_mutex_unlock(&second);
}

static void tried(void)
{
    run_alone("forwards", forwards);
    run_alone("backwards", try_backwards);
}

static void nest_tables(int (*take)(pthread_rwlock_t *))
{
    for (int turn = 0; turn < 2; turn++) {
        take(turn ? &left_table : &right_table);
        take(turn ? &right_table : &left_table);
        pthread_rwlock_unlock(&left_table);
        pthread_rwlock_unlock(&right_table);
    }
}

static void readers(void)
{
    nest_tables(pthread_rwlock_rdlock);
}

static void writers(void)
{
    nest_tables(pthread_rwlock_wrlock);
}

static void remade(void)
{
    forwards();
    pthread_mutex_destroy(&second);
    pthread_mutex_init(&second, NULL);
    backwards();
}

/* As std::mutex does it, with no call. */
static void reallocated(void)
{
    static const pthread_mutex_t fresh = PTHREAD_MUTEX_INITIALIZER;
    for (int turn = 0; turn < 2; turn++) {
        pthread_mutex_t *own = (pthread_mutex_t *)malloc(sizeof *own);
        memcpy(own, &fresh, sizeof fresh);
        NEST(turn ? &first : own, turn ? own : &first);
        free(own);
    }
}

FRAME void unlock_anothers(void)
{
    pthread_mutex_unlock(&first);
    KEEP_FRAME();
}

FRAME void hand_over(void)
{
    pthread_mutex_lock(&first);
    run_alone("thief", unlock_anothers);
}

static void non_owner(void)
{
    run_alone("owner", hand_over);
}

FRAME void destroy_held(void)
{
    pthread_mutex_lock(&first);
    pthread_mutex_destroy(&first);
    KEEP_FRAME();
}

FRAME void forget_to_unlock(void)
{
    pthread_mutex_lock(&first);
    KEEP_FRAME();
}

static void exit_holding(void)
{
    run_alone("forgetful", forget_to_unlock);
}

static void await_ready(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    while (!is_ready)
        pthread_cond_wait(&ready, mutex);
    pthread_mutex_unlock(mutex);
}

FRAME void await_with_first(void)
{
    await_ready(&first);
    KEEP_FRAME();
}

FRAME void await_with_second(void)
{
    await_ready(&second);
    KEEP_FRAME();
}

static void release_waiters(void)
{
    pthread_mutex_lock(&first);
    pthread_mutex_lock(&second);
    is_ready = 1;
    pthread_cond_broadcast(&ready);
    pthread_mutex_unlock(&second);
    pthread_mutex_unlock(&first);
}

static void two_mutexes(void)
{
    struct helper helpers[2];
    start(&helpers[0], "one", await_with_first);
    await_blocked(&helpers[0]);
    start(&helpers[1], "other", await_with_second);
    await_blocked(&helpers[1]);
    release_waiters();
    finish(&helpers[0]);
    finish(&helpers[1]);
}

static void two_mutexes_in_turn(void)
{
    for (int turn = 0; turn < 2; turn++) {
        struct helper helper;
        is_ready = 0;
        start(&helper, "waiter", turn ? await_with_first : await_with_second);
        await_blocked(&helper);
        release_waiters();
        finish(&helper);
    }
}

static void unlock(void *mutex)
{
    CHECK(pthread_mutex_unlock((pthread_mutex_t *)mutex) == 0);
}

static void await_cancellation(void)
{
    pthread_mutex_lock(&first);
    pthread_cleanup_push(unlock, &first);
    while (!is_ready)
        pthread_cond_wait(&ready, &first);
    pthread_cleanup_pop(0);
}

static void pass_cancellation_point(void)
{
    sem_t available;
    sem_init(&available, 0, 1);
    pthread_cancel(pthread_self());
    sem_wait(&available);
}

static void cancelled(void)
{
    for (int turn = 0; turn < 2; turn++) {
        struct helper helper;
        void *result;
        start(&helper, "cancelled", turn ? pass_cancellation_point : await_cancellation);
        if (!turn) {
            await_blocked(&helper);
            pthread_cancel(helper.handle);
        }
        CHECK(pthread_join(helper.handle, &result) == 0 && result == PTHREAD_CANCELED);
    }
    forwards();
}

static void lock_until_end(void)
{
    pthread_key_t key;
    pthread_key_create(&key, unlock);
    pthread_setspecific(key, &first);
    pthread_mutex_lock(&first);
}

static void unlocked_by_destructor(void)
{
    run_alone("tidy", lock_until_end);
}

static void lock_first(void)
{
    pthread_mutex_lock(&first);
}

static void unlock_first(void)
{
    unlock(&first);
}

static void held_across_fork(void)
{
    int status;
    pthread_atfork(lock_first, unlock_first, unlock_first);
    if (fork() == 0) {
        forwards();
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

FRAME void transfer(void)
{
    pthread_mutex_lock(&first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&second);
    KEEP_FRAME();
}

FRAME void audit(void)
{
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&first);
    KEEP_FRAME();
}

/* Says so once the helpers are stuck, and then waits to be killed, or exits if it is in a guest. */
static void announce_stuck(const struct helper *helpers, int count)
{
    for (int i = 0; i < 2 * count; i++)
        await_blocked(&helpers[i % count]);
    CHECK(write(1, "stuck\n", 6) == 6);
    while (getenv("STAY"))
        pause();
}

static void deadlock(void)
{
    static struct helper helpers[2];
    pthread_barrier_init(&both, NULL, 2);
    start(&helpers[0], "teller", transfer);
    start(&helpers[1], "auditor", audit);
    announce_stuck(helpers, 2);
}

FRAME void join_while_holding(void)
{
    pthread_mutex_lock(&first);
    run_alone("worker", forget_to_unlock);
}

FRAME void relock(void)
{
    pthread_mutex_lock(&second);
    pthread_mutex_lock(&second);
    KEEP_FRAME();
}

static void other_deadlocks(void)
{
    static struct helper helpers[2];
    start(&helpers[0], "boss", join_while_holding);
    start(&helpers[1], "absent-minded", relock);
    /* The mutex shows that it has a waiter, in its own way in each libc. */
    await_blocked(&helpers[0]);
    while (*(volatile int *)&first != 2 && ((volatile int *)&first)[2] != 1)
        usleep(1000);
    announce_stuck(helpers, 2);
}

/* Waiting for a thread that is merely slow. */
static void stuck_behind_main(void)
{
    static struct helper helper;
    pthread_mutex_lock(&second);
    start(&helper, "patient", forwards);
    announce_stuck(&helper, 1);
}

int main(int argc, char **argv)
{
    static const struct planted_case cases[] = {
        {"inversion", inversion},
        {"consistent", consistent},
        {"philosophers", philosophers},
        {"gated", gated},
        {"gated-but-once", gated_but_once},
        {"tried", tried},
        {"readers", readers},
        {"writers", writers},
        {"remade", remade},
        {"reallocated", reallocated},
        {"non-owner", non_owner},
        {"not-locked", unlock_anothers},
        {"destroy-held", destroy_held},
        {"exit-holding", exit_holding},
        {"two-mutexes", two_mutexes},
        {"two-mutexes-in-turn", two_mutexes_in_turn},
        {"cancelled", cancelled},
        {"unlocked-by-destructor", unlocked_by_destructor},
        {"held-across-fork", held_across_fork},
        {"deadlock", deadlock},
        {"other-deadlocks", other_deadlocks},
        {"stuck-behind-main", stuck_behind_main},
        {NULL, NULL},
    };
    (void)argc;
    return run_cases(cases, argv + 1);
}
