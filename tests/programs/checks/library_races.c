/* Cases in which the threads are ordered by GLib or OpenMP, which were not rebuilt. */
#include "cases.h"

#include <glib.h>
#include <stdbool.h>

int counter, results[64];
GMutex mutex;
GRWLock table_lock;
GAsyncQueue *queue;

static int *lazy_table(void)
{
    static gsize table;
    if (g_once_init_enter(&table))
        g_once_init_leave(&table, (gsize)memset(hide(malloc(16)), 1, NUMBER(16)));
    return (int *)table;
}

/* clang-format off */
IN_TURN(clean, by_mutex, , (g_mutex_lock(&mutex), counter++, g_mutex_unlock(&mutex)), (g_mutex_lock(&mutex), counter++, g_mutex_unlock(&mutex)))
IN_TURN(race, beside_mutex, , (g_mutex_lock(&mutex), g_mutex_unlock(&mutex), counter++), (g_mutex_lock(&mutex), counter++, g_mutex_unlock(&mutex)))
IN_TURN(clean, by_rw_lock, , (g_rw_lock_writer_lock(&table_lock), counter++, g_rw_lock_writer_unlock(&table_lock)), (g_rw_lock_reader_lock(&table_lock), use(counter), g_rw_lock_reader_unlock(&table_lock)))
IN_TURN(clean, by_queue, queue = g_async_queue_new(), (counter++, g_async_queue_push(queue, &counter)), ++*(int *)g_async_queue_pop(queue))
IN_TURN(clean, by_once, , use(*lazy_table()), use(*lazy_table()))
/* clang-format on */

static void square(void *number, void *unused)
{
    *(int *)number *= *(int *)number;
}

CASE(clean, by_pool)
{
    GThreadPool *pool = g_thread_pool_new(square, NULL, 3, false, NULL);
    for (int i = 0; i < 64; i++) {
        results[i] = i;
        g_thread_pool_push(pool, &results[i], NULL);
    }
    g_thread_pool_free(pool, false, true);
    for (int i = 0; i < 64; i++)
        use(results[i]);
}

static void *count(void *unused)
{
    counter++;
    return NULL;
}

CASE(clean, by_thread)
{
    counter++;
    g_thread_join(g_thread_new(NULL, count, NULL));
    counter++;
}

static int count_and_quit(void *loop)
{
    counter++;
    g_main_loop_quit(loop);
    return G_SOURCE_REMOVE;
}

static void *hand_over(void *loop)
{
    counter++;
    g_idle_add(count_and_quit, loop);
    return NULL;
}

CASE(clean, by_main_loop)
{
    GMainLoop *loop = g_main_loop_new(NULL, false);
    GThread *thread = g_thread_new(NULL, hand_over, loop);
    g_main_loop_run(loop);
    g_thread_join(thread);
}

CASE(clean, by_openmp)
{
    for (int round = 0; round < 3; round++) {
#pragma omp parallel for num_threads(3)
        for (int i = 0; i < 64; i++) {
            results[(i + 7 * round) % 64]++;
#pragma omp critical
            counter++;
        }
        use(counter + results[63]);
    }
}

CASE(race, in_openmp)
{
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < 64; i++)
        ++*(int *)hide(&counter);
}
