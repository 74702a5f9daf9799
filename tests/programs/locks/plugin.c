/* A library with a lock named by LOCK, used in a function named by WORK. With SIBLING, it opens
 * that library by its own run path. */
#include "planted.h"

#include <dlfcn.h>

#ifndef LOCK
#define LOCK plugin_lock
#define WORK plugin_work
#endif

static pthread_mutex_t LOCK = PTHREAD_MUTEX_INITIALIZER;

FRAME void WORK(void)
{
    pthread_mutex_lock(&LOCK);
    CHECK(pthread_mutex_unlock(&LOCK) == 0);
}

void enter(void)
{
    WORK();
#ifdef SIBLING
    void *sibling = dlopen(SIBLING, RTLD_NOW);
    CHECK(sibling);
    ((void (*)(void))dlsym(sibling, "enter"))();
#endif
    KEEP_FRAME();
}

void enter_in_thread(void)
{
    run_alone("late", enter);
}
