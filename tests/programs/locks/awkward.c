/* Programs that are hard on a preloaded library. */
#include "planted.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

static pthread_mutex_t plain_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t child_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t handler_lock = PTHREAD_MUTEX_INITIALIZER;
static struct helper helper;
static volatile int stops;
static long count;

FRAME void take(pthread_mutex_t *mutex, long times)
{
    for (long i = 0; i < times; i++) {
        pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
    }
}

static void take_once(void)
{
    take(&plain_lock, 1);
}

static void take_many(void)
{
    take(&plain_lock, count);
}

static void take_in_child(void)
{
    take(&child_lock, 1);
}

static void contend(void)
{
    pthread_mutex_lock(&plain_lock);
    start(&helper, "waiter", take_once);
    await_blocked(&helper);
    pthread_mutex_unlock(&plain_lock);
    finish(&helper);
}

static void die(void)
{
    raise(SIGKILL);
}

static void crash(void)
{
    raise(SIGSEGV);
}

/* Tells the test, and waits for its answer. */
static void pause_for_test(void)
{
    char byte;
    CHECK(write(1, "paused\n", 7) == 7 && read(0, &byte, 1) == 1);
}

static void many_threads(void)
{
    for (long i = 0; i < count; i++)
        run_alone("brief", take_once);
}

static void take_and_linger(void)
{
    take_once();
    usleep((useconds_t)syscall(SYS_gettid) * 7919 % 3000);
}

static void start_lingerers(void)
{
    for (long i = 0; i < count; i++)
        run_alone("brief", take_and_linger);
}

static void threads_come_and_go(void)
{
    struct helper starters[16];
    for (int i = 0; i < 16; i++)
        start(&starters[i], "starter", start_lingerers);
    for (int i = 0; i < 16; i++)
        finish(&starters[i]);
}

static pthread_barrier_t everyone;

static void *meet_everyone(void *unused)
{
    take_once();
    pthread_barrier_wait(&everyone);
    return unused;
}

static void threads_at_once(void)
{
    pthread_t *threads = (pthread_t *)calloc(count, sizeof *threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 65536);
    pthread_barrier_init(&everyone, NULL, (unsigned)count);
    for (long i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], &attributes, meet_everyone, NULL) == 0);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

FRAME void many_mutexes(void)
{
    pthread_mutex_t *mutexes = (pthread_mutex_t *)calloc(count, sizeof *mutexes);
    for (long i = 0; i < count; i++) {
        pthread_mutex_init(&mutexes[i], NULL);
        take(&mutexes[i], 1);
    }
    free(mutexes);
}

static void allocate_and_lock(void)
{
    while (!stops) {
        void *volatile block = malloc(100);
        take_once();
        free(block);
        usleep(50);
    }
}

static void await_child(void)
{
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static void fork_and_exec(void)
{
    struct helper helpers[2];
    for (int i = 0; i < 2; i++)
        start(&helpers[i], "allocator", allocate_and_lock);
    for (long i = 0; i < count; i++) {
        if (fork() == 0) {
            take_in_child();
            execl("/proc/self/exe", "awkward", "take-in-child", (char *)NULL);
            _exit(1);
        }
        await_child();
    }
    stops = 1;
    for (int i = 0; i < 2; i++)
        finish(&helpers[i]);
}

static void fork_without_libc(void)
{
    take_once();
    if (syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L) == 0) {
        take(&child_lock, 5);
        _exit(0);
    }
    await_child();
    take_once();
}

/* And puts a file of its own on each, which must stay empty. */
static void replace_descriptors(void)
{
    int fd = open("own-file", O_RDWR | O_CREAT, 0600);
    for (int i = fd + 1; i < 1000; i++)
        dup2(fd, i);
    take_once();
    execl("/proc/self/exe", "awkward", "take-in-child", (char *)NULL);
}

static void take_in_handler(int number)
{
    (void)number;
    take(&handler_lock, 1);
    stops++;
}

static void interrupted(void)
{
    const struct itimerval often = {{0, 50}, {0, 50}};
    const struct itimerval never = {{0, 0}, {0, 0}};
    long times = 0;
    signal(SIGALRM, take_in_handler);
    setitimer(ITIMER_REAL, &often, NULL);
    for (; stops < 300; times++)
        take_once();
    setitimer(ITIMER_REAL, &never, NULL);
    printf("%ld\n", times);
}

FRAME void time_out(void)
{
    static pthread_cond_t nothing = PTHREAD_COND_INITIALIZER;
    const struct timespec past = {0, 0};
    pthread_mutex_lock(&plain_lock);
    pthread_cond_timedwait(&nothing, &plain_lock, &past);
    CHECK(pthread_mutex_unlock(&plain_lock) == 0);
}

FRAME void recurse(int depth)
{
    if (depth)
        recurse(depth - 1);
    else
        time_out();
    KEEP_FRAME();
}

/* These two reach time_out() at the same depth. */
FRAME void by_north(void)
{
    recurse(3);
    KEEP_FRAME();
    stops = 1;
}

FRAME void by_south(void)
{
    recurse(3);
    KEEP_FRAME();
    stops = 2;
}

FRAME void on_signal(int number)
{
    (void)number;
    time_out();
    KEEP_FRAME();
}

FRAME void in_coroutine(void)
{
    time_out();
    KEEP_FRAME();
}

FRAME void stacks(void)
{
    static char other_stack[65536];
    static ucontext_t here;
    static ucontext_t there;
    for (int i = 0; i < 10; i++)
        (i % 3 ? by_north : by_south)();
    recurse(500);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
#ifdef __GLIBC__
    getcontext(&there);
    there.uc_stack.ss_sp = other_stack;
    there.uc_stack.ss_size = sizeof other_stack;
    there.uc_link = &here;
    makecontext(&there, in_coroutine, 0);
    swapcontext(&here, &there);
#endif
    KEEP_FRAME();
}

/* Each library that PLUGINS lists, in turn, so that they come to the same address. */
static void plugins(void)
{
    for (char *path = strtok(getenv("PLUGINS"), ":"); path; path = strtok(NULL, ":")) {
        void *library = dlopen(path, RTLD_NOW);
        CHECK(library);
        ((void (*)(void))dlsym(library, "enter"))();
        CHECK(dlclose(library) == 0);
    }
}

static void come_and_go(void)
{
    for (long i = 0; i < count; i++) {
        void *library = dlopen(getenv(i % 2 ? "ODD" : "EVEN"), RTLD_NOW);
        CHECK(library);
        pthread_mutex_lock(&child_lock); /* so that the library's lock is nested, and has a stack */
        ((void (*)(void))dlsym(library, "enter"))();
        pthread_mutex_unlock(&child_lock);
        CHECK(dlclose(library) == 0);
    }
}

static void plugins_in_threads(void)
{
    struct helper helpers[3];
    for (int i = 0; i < 3; i++)
        start(&helpers[i], "opener", come_and_go);
    for (int i = 0; i < 3; i++)
        finish(&helpers[i]);
}

int main(int argc, char **argv)
{
    static const struct planted_case cases[] = {
        {"take-many", take_many},
        {"take-in-child", take_in_child},
        {"contend", contend},
        {"die", die},
        {"crash", crash},
        {"pause", pause_for_test},
        {"many-threads", many_threads},
        {"threads-come-and-go", threads_come_and_go},
        {"threads-at-once", threads_at_once},
        {"many-mutexes", many_mutexes},
        {"fork-and-exec", fork_and_exec},
        {"fork-without-libc", fork_without_libc},
        {"replace-descriptors", replace_descriptors},
        {"interrupted", interrupted},
        {"stacks", stacks},
        {"plugins", plugins},
        {"plugins-in-threads", plugins_in_threads},
        {NULL, NULL},
    };
    const char *count_text = getenv("COUNT");
    (void)argc;
    count = count_text ? atol(count_text) : 1;
    return run_cases(cases, argv + 1);
}
