/* Programs that limit themselves, or are large in some way. COUNT sets how large. */
#include "planted.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static pthread_mutex_t outer_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t inner_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t never, arrived;
static char **rest_of_arguments;

static long count(void)
{
    const char *text = getenv("COUNT");
    return text ? atol(text) : 1;
}

FRAME void *work(void *unused)
{
    const struct timespec long_ago = {0, 0};
    pthread_mutex_lock(&outer_lock);
    pthread_mutex_lock(&inner_lock);
    pthread_mutex_unlock(&inner_lock);
    pthread_mutex_unlock(&outer_lock);
    sem_timedwait(&never, &long_ago);
    void *volatile block = malloc(10);
    free(block);
    KEEP_FRAME();
    return unused;
}

static void work_here(void)
{
    for (long i = count(); i > 0; i--)
        work(NULL);
}

static void work_in_threads(void)
{
    for (long i = count(); i > 0; i--) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
}

/* Any call that is not listed kills the process. */
static void allow_only(const int *calls, size_t call_count, int by_prctl)
{
    struct sock_filter steps[80] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    struct sock_fprog filter = {1, steps};
    for (size_t i = 0; i < call_count; i++) {
        steps[filter.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i], 0, 1);
        steps[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    }
    steps[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK((by_prctl ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                    : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) == 0);
}

#define CALLS_FOR_THREADS                                                                          \
    SYS_write, SYS_exit, SYS_exit_group, SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_madvise, \
        SYS_futex, SYS_clone, SYS_clone3, SYS_rseq, SYS_set_robust_list, SYS_rt_sigprocmask,       \
        SYS_getrandom, SYS_clock_gettime

/* glibc sets its signals up with the first thread. */
static void allow_threads(void)
{
    static const int calls[] = {CALLS_FOR_THREADS};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    allow_only(calls, COUNT_OF(calls), 0);
}

static void allow_loading(void)
{
    static const int calls[] = {
        CALLS_FOR_THREADS,   SYS_rt_sigaction, SYS_execve,     SYS_openat, SYS_read,
        SYS_pread64,         SYS_close,        SYS_newfstatat, SYS_fstat,  SYS_getcwd,
#ifdef __x86_64__
        SYS_access,          SYS_arch_prctl,
#else
        SYS_faccessat,
#endif
        SYS_set_tid_address, SYS_prlimit64};
    allow_only(calls, COUNT_OF(calls), 1);
}

static void allow_all(void)
{
    struct sock_filter step = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {1, &step};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

/* The calls whose numbers are in CALLS. */
static void allow_listed(void)
{
    int calls[38];
    size_t call_count = 0;
    for (char *at = getenv("CALLS"); at && *at; call_count++) {
        CHECK(call_count < COUNT_OF(calls));
        calls[call_count] = (int)strtol(at, &at, 10);
    }
    allow_only(calls, call_count, 1);
}

static void be_strict(void)
{
    work(NULL);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    pthread_mutex_lock(&outer_lock);
    pthread_mutex_lock(&inner_lock);
    syscall(SYS_exit, 0);
}

static void forbid_counter(void)
{
    work(NULL);
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV); /* only x86 has it */
}

static void *idle(void *unused)
{
    pthread_mutex_lock(&outer_lock);
    pthread_mutex_unlock(&outer_lock);
    sem_post(&arrived);
    sem_wait(&never);
    return unused;
}

static void start_idlers(void)
{
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    for (long i = count(); i > 0; i--)
        CHECK(pthread_create(&thread, &small, idle, NULL) == 0 && sem_wait(&arrived) == 0);
}

/* mlockall() counts all that is mapped. */
static void print_size(void)
{
    char line[100];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmSize:", 7) == 0)
            printf("%ld\n", atol(line + 7));
    fclose(status);
}

static void pause_for_input(void)
{
    char byte;
    CHECK(write(1, "paused\n", 7) == 7 && read(0, &byte, 1) == 1);
}

/* Prints how often the calls made the thread sleep. Each is a wait that takes no time. */
static void count_sleeps(void)
{
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (long i = count(); i > 0; i--)
        syscall(SYS_futex, &never, 128, -1, NULL);
    getrusage(RUSAGE_THREAD, &after);
    printf("%ld\n", after.ru_nvcsw - before.ru_nvcsw);
    fflush(stdout);
}

static void *print_sleeps(void *unused)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("%ld\n", usage.ru_nvcsw);
    return work(unused);
}

static void count_sleeps_of_new_thread(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, print_sleeps, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    fflush(stdout);
}

/* Two orders. Unless COUNT is 0, the lock is made anew between them as a std::shared_mutex is. */
static void renew_rwlock(void)
{
    static pthread_rwlock_t table;
    for (int round = 0; round < 2; round++) {
        if (count() || !round)
            table = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
        CHECK((round ? pthread_mutex_lock(&outer_lock) : pthread_rwlock_wrlock(&table)) == 0);
        CHECK((round ? pthread_rwlock_wrlock(&table) : pthread_mutex_lock(&outer_lock)) == 0);
        pthread_mutex_unlock(&outer_lock);
        pthread_rwlock_unlock(&table);
    }
}

/* Launchers, which run what follows "--". */

static void close_descriptors(void)
{
    closefrom(3);
}

static void give_up_root(void)
{
    CHECK(setgid(65534) == 0 && setuid(65534) == 0);
}

static void exec_rest(void)
{
    CHECK(execv(rest_of_arguments[0], rest_of_arguments) == 0);
}

static void spawn_rest_bare(void)
{
    char *environment[] = {"COUNT=3", NULL};
    pid_t pid;
    int status;
    CHECK(posix_spawnp(&pid, rest_of_arguments[0], NULL, NULL, rest_of_arguments, environment) ==
          0);
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

static void give_rest_to_shell_bare(void)
{
    clearenv();
    CHECK(system(rest_of_arguments[0]) == 0);
}

int main(int argc, char **argv)
{
    static const struct planted_case cases[] = {
        {"work", work_here},
        {"threads", work_in_threads},
        {"allow-threads", allow_threads},
        {"allow-loading", allow_loading},
        {"allow-all", allow_all},
        {"allow-listed", allow_listed},
        {"strict", be_strict},
        {"forbid-counter", forbid_counter},
        {"idlers", start_idlers},
        {"size", print_size},
        {"pause", pause_for_input},
        {"count-sleeps", count_sleeps},
        {"renew-rwlock", renew_rwlock},
        {"thread-sleeps", count_sleeps_of_new_thread},
        {"close", close_descriptors},
        {"give-up-root", give_up_root},
        {"exec", exec_rest},
        {"spawn-bare", spawn_rest_bare},
        {"system-bare", give_rest_to_shell_bare},
        {NULL, NULL},
    };
    for (int i = argc - 1; i > 0; i--)
        if (strcmp(argv[i], "--") == 0)
            rest_of_arguments = &argv[i + 1];
    if (rest_of_arguments)
        rest_of_arguments[-1] = NULL;
    sem_init(&never, 0, 0);
    sem_init(&arrived, 0, 0);
    return run_cases(cases, argv + 1);
}
