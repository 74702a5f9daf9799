/* What a careless preloaded library would corrupt, hang or refuse. */
#include "planted.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_iterating;

static void free_while_held(void)
{
    pthread_mutex_t *mutex =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    pthread_mutex_lock(mutex);
    munmap(mutex, 4096);
    pthread_mutex_lock(&registry_lock);
    pthread_mutex_unlock(&registry_lock);
}

static int register_object(struct dl_phdr_info *info, size_t size, void *context)
{
    is_iterating = 1;
    pthread_mutex_lock(&registry_lock);
    pthread_mutex_unlock(&registry_lock);
    return info || size || context;
}

static void iterate(void)
{
    dl_iterate_phdr(register_object, NULL);
}

/* While another thread has the loader's lock and waits for this one, this one makes its first call
 * of several functions, goes through the library that PLUGINS names, and closes a handle. */
static void lock_beside_loader(void)
{
    static pthread_mutex_t inner = PTHREAD_MUTEX_INITIALIZER;
    static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
    struct helper helper;
    void *library = dlopen(getenv("PLUGINS"), RTLD_NOW);
    void *again = dlopen(getenv("PLUGINS"), RTLD_NOW);
    void (*enter)(void) = (void (*)(void))dlsym(library, "enter");
    pthread_mutex_lock(&registry_lock);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    start(&helper, "iterator", iterate);
    while (!is_iterating)
        usleep(1000);
    pthread_mutex_lock(&inner);
    pthread_mutex_unlock(&inner);
    pthread_rwlock_wrlock(&table);
    pthread_rwlock_unlock(&table);
    enter();
    CHECK(dlclose(again) == 0);
    enter();
    pthread_mutex_unlock(&registry_lock);
    finish(&helper);
}

static void lock_memory(void)
{
    char line[100];
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    pthread_mutex_lock(&registry_lock);
    pthread_mutex_unlock(&registry_lock);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmLck:", 6) == 0)
            printf("%ld\n", atol(line + 6));
    fclose(status);
}

int main(int argc, char **argv)
{
    static const struct planted_case cases[] = {
        {"free-while-held", free_while_held},
        {"lock-beside-loader", lock_beside_loader},
        {"lock-memory", lock_memory},
        {NULL, NULL},
    };
    (void)argc;
    alarm(60);
    return run_cases(cases, argv + 1);
}
