/* A correct program with known counts, holders and signallers, for every kind of lock. */
#include "planted.h"
#include "stint.h"

#define ROUNDS 3
#define BUSY_THREADS 4
#define BUSY_TAKES 5000

pthread_mutex_t config_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t busy_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t timed_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t recursive_lock, inheriting_lock, robust_lock;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static pthread_cond_t never_signalled;
static pthread_spinlock_t spinner;
static pthread_barrier_t meeting;
static sem_t tokens;
static struct {
    char before[0x40];
    pthread_mutex_t lock;
} pool = {"x", PTHREAD_MUTEX_INITIALIZER};
static pthread_mutex_t *contested;
static struct helper helper;
static volatile int queued;

FRAME void load_settings(void)
{
    errno = E2BIG;
    CHECK(pthread_mutex_lock(contested) == 0);
    CHECK(pthread_mutex_unlock(contested) == 0);
    CHECK(errno == E2BIG);
}

/* A frame whose size is known only at run time, and a large one. */
FRAME void prepare(int size)
{
    volatile char room[size];
    room[0] = 0;
    load_settings();
    CHECK(room[0] == 0);
}

FRAME void encode(void)
{
    volatile char room[65536];
    room[sizeof room - 1] = 0;
    prepare(100 + queued);
    CHECK(room[sizeof room - 1] == 0);
}

FRAME void flush_log(pthread_mutex_t *mutex)
{
    contested = mutex;
    pthread_mutex_lock(mutex);
    start(&helper, "encoder", encode);
    await_blocked(&helper);
    pthread_mutex_unlock(mutex);
    finish(&helper);
}

FRAME pthread_mutex_t *make_lock(void)
{
    pthread_mutex_t *mutex = (pthread_mutex_t *)malloc(sizeof *mutex);
    CHECK(pthread_mutex_init(mutex, NULL) == 0);
    return mutex;
}

static void mutexes(void)
{
    pthread_mutex_t *made = make_lock();
    for (int i = 0; i < ROUNDS; i++)
        flush_log(&config_lock);
    flush_log(&pool.lock);
    flush_log(made);
    CHECK(pthread_mutex_destroy(made) == 0);
}

FRAME void hammer(void)
{
    for (int i = 0; i < BUSY_TAKES; i++) {
        pthread_mutex_lock(&busy_lock);
        pthread_mutex_unlock(&busy_lock);
    }
}

static void busy(void)
{
    struct helper helpers[BUSY_THREADS];
    for (int i = 0; i < BUSY_THREADS; i++)
        start(&helpers[i], "hammer", hammer);
    for (int i = 0; i < BUSY_THREADS; i++)
        finish(&helpers[i]);
}

FRAME void give_up(void)
{
    struct timespec limit = after_ms(CLOCK_REALTIME, 2);
    CHECK(pthread_mutex_trylock(&timed_lock) == EBUSY);
    CHECK(pthread_mutex_timedlock(&timed_lock, &limit) == ETIMEDOUT);
}

static void timed(void)
{
    pthread_condattr_t attributes;
    CHECK(pthread_mutex_trylock(&timed_lock) == 0);
    run_alone("impatient", give_up);

    /* Taken for a real-time limit, this one would be long past. */
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&never_signalled, &attributes);
    struct timespec limit = after_ms(CLOCK_MONOTONIC, 20);
    CHECK(pthread_cond_timedwait(&never_signalled, &timed_lock, &limit) == ETIMEDOUT);
    struct timespec now = after_ms(CLOCK_MONOTONIC, 0);
    CHECK(now.tv_sec > limit.tv_sec ||
          (now.tv_sec == limit.tv_sec && now.tv_nsec >= limit.tv_nsec));
    pthread_mutex_unlock(&timed_lock);
}

static void recursive(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&recursive_lock, &attributes);
    for (int i = 0; i < 100; i++)
        CHECK(pthread_mutex_lock(&recursive_lock) == 0);
    for (int i = 0; i < 100; i++)
        CHECK(pthread_mutex_unlock(&recursive_lock) == 0);
}

static void inheriting(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    CHECK(pthread_mutex_init(&inheriting_lock, &attributes) == 0);
    flush_log(&inheriting_lock);
}

FRAME void die_holding(void)
{
    CHECK(pthread_mutex_lock(&robust_lock) == 0);
}

static void robust(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    CHECK(pthread_mutex_init(&robust_lock, &attributes) == 0);
    flush_log(&robust_lock);
    run_alone("doomed", die_holding);
    CHECK(pthread_mutex_lock(&robust_lock) == EOWNERDEAD);
    CHECK(pthread_mutex_unlock(&robust_lock) == 0);
    CHECK(pthread_mutex_lock(&robust_lock) == ENOTRECOVERABLE);
    CHECK(pthread_mutex_lock(&robust_lock) == ENOTRECOVERABLE);
}

FRAME void write_table(void)
{
    pthread_rwlock_wrlock(&table_lock);
    CHECK(pthread_rwlock_unlock(&table_lock) == 0);
}

FRAME void glance(void)
{
    pthread_rwlock_rdlock(&table_lock);
    CHECK(pthread_rwlock_unlock(&table_lock) == 0);
}

FRAME void read_table(void)
{
    pthread_rwlock_rdlock(&table_lock);
    run_alone("glancer", glance);
    start(&helper, "writer", write_table);
    await_blocked(&helper);
    pthread_rwlock_unlock(&table_lock);
    finish(&helper);
}

FRAME void consume(void)
{
    pthread_mutex_lock(&queue_lock);
    while (!queued)
        pthread_cond_wait(&queue_filled, &queue_lock);
    CHECK(pthread_mutex_unlock(&queue_lock) == 0);
}

FRAME void produce(void)
{
    start(&helper, "consumer", consume);
    await_blocked(&helper);
    pthread_mutex_lock(&queue_lock);
    queued = 1;
    pthread_mutex_unlock(&queue_lock);
    pthread_cond_signal(&queue_filled);
    finish(&helper);
}

FRAME void take_tokens(void)
{
    errno = E2BIG;
    CHECK(sem_wait(&tokens) == 0 && sem_wait(&tokens) == 0);
    CHECK(errno == E2BIG || errno == EAGAIN); /* musl itself leaves EAGAIN */
    CHECK(sem_trywait(&tokens) == -1 && errno == EAGAIN);
}

FRAME void give_token(void)
{
    sem_init(&tokens, 0, 1);
    start(&helper, "taker", take_tokens);
    await_blocked(&helper);
    sem_post(&tokens);
    finish(&helper);
}

FRAME void meet(void)
{
    pthread_barrier_wait(&meeting);
    KEEP_FRAME();
}

static void barrier(void)
{
    pthread_barrier_init(&meeting, NULL, 2);
    start(&helper, "early", meet);
    await_blocked(&helper);
    meet();
    finish(&helper);
}

FRAME void spin(void)
{
    pthread_spin_lock(&spinner);
    CHECK(pthread_spin_unlock(&spinner) == 0);
}

static long cpu_ms(clockid_t clock)
{
    struct timespec time = after_ms(clock, 0);
    return (long)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

FRAME void hold_spinner(void)
{
    clockid_t clock;
    pthread_spin_init(&spinner, 0);
    pthread_spin_lock(&spinner);
    start(&helper, "spinner", spin);
    CHECK(pthread_getcpuclockid(helper.handle, &clock) == 0);
    while (!helper.tid)
        usleep(1000);
    for (long from_ms = cpu_ms(clock); cpu_ms(clock) < from_ms + 25;)
        usleep(1000);
    pthread_spin_unlock(&spinner);
    finish(&helper);
}

static void annotated(void)
{
    errno = E2BIG;
    stint_end(); /* with none begun */
    stint_begin_deadline("frame", 40 * STINT_MS);
    stint_begin("scale");
    stint_counter("queue", -7);
    stint_end();
    stint_mark("dropped");
    stint_end();
    CHECK(errno == E2BIG);
}

int main(int argc, char **argv)
{
    static const struct planted_case cases[] = {
        {"mutexes", mutexes},
        {"busy", busy},
        {"timed", timed},
        {"recursive", recursive},
        {"inheriting", inheriting},
        {"robust", robust},
        {"rwlock", read_table},
        {"condition", produce},
        {"semaphore", give_token},
        {"barrier", barrier},
        {"spin", hold_spinner},
        {"annotated", annotated},
        {NULL, NULL},
    };
    (void)argc;
    return run_cases(cases, argv + 1);
}
