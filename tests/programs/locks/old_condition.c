/* Uses the condition variables of glibc 2.2, which are a pointer to the real thing. The new
 * functions would write past it. */
#include "planted.h"

__asm__(".symver pthread_cond_init, pthread_cond_init@GLIBC_2.2.5");
__asm__(".symver pthread_cond_wait, pthread_cond_wait@GLIBC_2.2.5");
__asm__(".symver pthread_cond_signal, pthread_cond_signal@GLIBC_2.2.5");

static pthread_mutex_t old_lock = PTHREAD_MUTEX_INITIALIZER;
static union {
    pthread_cond_t condition;
    unsigned char bytes[sizeof(pthread_cond_t)];
} old;
static int is_ready;

static void await_ready(void)
{
    pthread_mutex_lock(&old_lock);
    while (!is_ready)
        pthread_cond_wait(&old.condition, &old_lock);
    pthread_mutex_unlock(&old_lock);
}

int main(void)
{
    struct helper helper;
    memset(old.bytes, 0xaa, sizeof old.bytes);
    pthread_cond_init(&old.condition, NULL);
    start(&helper, "waiter", await_ready);
    await_blocked(&helper);
    pthread_mutex_lock(&old_lock);
    is_ready = 1;
    pthread_cond_signal(&old.condition);
    pthread_mutex_unlock(&old_lock);
    finish(&helper);
    for (size_t i = 16; i < sizeof old.bytes; i++)
        CHECK(old.bytes[i] == 0xaa);
    return 0;
}
