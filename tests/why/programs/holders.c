/* holders SCENE: threads that keep a lock for too long. */
#include "appliance.h"

/* A pool of workers that share a store */

static void *serve_queries(void *name)
{
    become(name, 0);
    for (;;) {
        int64_t query = pop(&requests);
        pthread_mutex_lock(&inner);
        spin_us(300);
        pthread_mutex_unlock(&inner);
        spin_us(1500);
        push(&replies, query);
    }
    return NULL;
}

static NAMED void compact_store(void)
{
    spin_us(160000);
}

static void *vacuum(void *unused)
{
    become("vacuum", 0);
    for (;;) {
        sleep_ms(90);
        pthread_mutex_lock(&inner);
        if (is("vacuum") && trouble_due(&faults))
            compact_store();
        pthread_mutex_unlock(&inner);
    }
    return unused;
}

static void pool(void)
{
    start_thread(serve_queries, "query-0");
    start_thread(serve_queries, "query-1");
    start_thread(serve_queries, "query-2");
    start_thread(vacuum, NULL);
    become("frontend", 0);
    for (unsigned seed = 3; running();) {
        int lull = is("calm-pool") && between(&seed, 0, 14) == 0;
        sleep_ms(lull ? between(&seed, 80, 180) : between(&seed, 4, 28));
        push(&requests, now_ns());
        finish_job(pop(&replies));
    }
}

/* Periodic threads */

static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;

static NAMED void reload_routes(void)
{
    spin_us(135000);
}

static void *configure(void *unused)
{
    become("config", 0);
    for (;;) {
        sleep_ms(110);
        pthread_rwlock_wrlock(&table);
        if (trouble_due(&faults))
            reload_routes();
        pthread_rwlock_unlock(&table);
    }
    return unused;
}

static void look_up_route(void)
{
    pthread_rwlock_rdlock(&table);
    small_job();
    pthread_rwlock_unlock(&table);
}

static void writer_holds(void)
{
    start_thread(configure, NULL);
    become("forwarder", 0);
    on_timerfd(15, look_up_route);
}

static NAMED void upload_snapshot(void)
{
    sleep_ms(150);
}

static void *export_table(void *unused)
{
    become("exporter", 0);
    for (;;) {
        sleep_ms(70);
        pthread_rwlock_rdlock(&table);
        spin_us(300);
        if (trouble_due(&faults))
            upload_snapshot();
        pthread_rwlock_unlock(&table);
    }
    return unused;
}

static void store_sample(void)
{
    pthread_rwlock_wrlock(&table);
    small_job();
    pthread_rwlock_unlock(&table);
}

static void reader_holds(void)
{
    start_thread(export_table, NULL);
    become("sampler", 15);
    on_clock(25, store_sample);
}

static NAMED void erase_sector(void)
{
    sleep_ms(170);
}

static void *store(void *unused)
{
    become("storage", 0);
    for (;;) {
        sleep_ms(80);
        pthread_mutex_lock(&inner);
        if (trouble_due(&faults))
            erase_sector();
        pthread_mutex_unlock(&inner);
    }
    return unused;
}

static void *keep_history(void *unused)
{
    become("history", 0);
    for (unsigned seed = 11;;) {
        sleep_ms(between(&seed, 5, 20));
        pthread_mutex_lock(&outer);
        pthread_mutex_lock(&inner);
        spin_us(200);
        pthread_mutex_unlock(&inner);
        pthread_mutex_unlock(&outer);
    }
    return unused;
}

static void nested_locks(void)
{
    start_thread(store, NULL);
    start_thread(keep_history, NULL);
    become("thermostat", 0);
    on_signal(20, update_state);
}

static int ledger;

static void lock_ledger(short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_len = 64};
    check(fcntl(ledger, F_SETLKW, &range) == 0, "fcntl");
}

static NAMED void audit_ledger(void)
{
    spin_us(165000);
}

static void auditor(void)
{
    become("auditor", 0);
    while (running()) {
        sleep_ms(95);
        lock_ledger(F_WRLCK);
        if (trouble_due(&faults))
            audit_ledger();
        lock_ledger(F_UNLCK);
    }
}

static void book_reading(void)
{
    lock_ledger(F_WRLCK);
    small_job();
    lock_ledger(F_UNLCK);
}

static void record_lock(void)
{
    char path[] = "/tmp/ledger-XXXXXX";
    ledger = mkstemp(path);
    check(ledger >= 0 && unlink(path) == 0, "mkstemp");
    start_child(auditor);
    become("meter", 0);
    on_poll(40, book_reading);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"calm-pool", pool},
        {"vacuum", pool},
        {"writer-holds", writer_holds},
        {"reader-holds", reader_holds},
        {"nested-locks", nested_locks},
        {"record-lock", record_lock},
        {NULL, NULL},
    };
    return play(scenes, argc, argv);
}
