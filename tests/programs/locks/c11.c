/* C11's threads, which libc does not route through the POSIX functions. */
#include "planted.h"

#include <threads.h>

static mtx_t c11_lock;
static cnd_t c11_ready;
static struct helper helper;
static int is_ready;

FRAME int await_ready(void *unused)
{
    struct timespec limit = after_ms(CLOCK_REALTIME, 1);
    (void)unused;
    CHECK(mtx_trylock(&c11_lock) == thrd_busy);
    CHECK(mtx_timedlock(&c11_lock, &limit) == thrd_timedout);
    helper.tid = (int)syscall(SYS_gettid);
    CHECK(mtx_lock(&c11_lock) == thrd_success);
    for (is_ready = 1; is_ready == 1;)
        CHECK(cnd_wait(&c11_ready, &c11_lock) == thrd_success);
    mtx_unlock(&c11_lock);
    return -7;
}

int main(void)
{
    thrd_t thread;
    int result;
    mtx_init(&c11_lock, mtx_timed);
    cnd_init(&c11_ready);
    mtx_lock(&c11_lock);
    CHECK(thrd_create(&thread, await_ready, NULL) == thrd_success);
    await_blocked(&helper);
    mtx_unlock(&c11_lock);
    while (!*(volatile int *)&is_ready)
        usleep(1000);
    await_blocked(&helper);
    mtx_lock(&c11_lock);
    is_ready = 2;
    mtx_unlock(&c11_lock);
    cnd_signal(&c11_ready);
    CHECK(thrd_join(thread, &result) == thrd_success && result == -7);
    return 0;
}
