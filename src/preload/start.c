/* Starting in a program, and again in a forked child.
 *
 * The first interposed call does it, since that can come before any constructor. */
#include "preload/checks.h"
#include "preload/heap.h"
#include "preload/internal.h"

#include <errno.h>
#include <string.h>

#define ADVICE_WIPE_ON_FORK 18 /* Linux 4.14 */
/* Between the environment and main()'s frame lie the arguments and libc's start-up code. */
#define MAIN_STACK_SLACK 1024

extern char **environ;

union preload_switch preload_switch __attribute__((aligned(4096)));
struct preload_process preload_process;

/* Handlers that were registered before ours run while the thread is busy, on both sides of the
 * fork, so nothing in the child can write to the parent's pages. */
static void before_fork(void)
{
    struct preload_thread *thread = preload_own_thread();
    if (thread && thread != &preload_nobody)
        thread->busy++;
}

static void after_fork(void)
{
    struct preload_thread *thread = preload_own_thread();
    if (thread && thread != &preload_nobody && thread->busy)
        thread->busy--;
}

static void after_fork_in_child(void)
{
    preload_switch.classes = 0;
    leaks_are_sought = 0;
    after_fork();
    checks_after_fork();
}

static void follow_forks(void)
{
    typedef void (*handler)(void);
    int (*at_fork)(handler, handler, handler, void *) = preload_find("__register_atfork");
    if (!at_fork)
        at_fork = preload_find("pthread_atfork");
    if (at_fork)
        at_fork(before_fork, after_fork, after_fork_in_child, NULL);
    /* This also covers clone() and _Fork(), which run no handlers. */
    if (system_page_size() == sizeof preload_switch)
        system_call(CALL_MADVISE, (long)&preload_switch, sizeof preload_switch,
                    ADVICE_WIPE_ON_FORK);
}

/* Only LinuxThreads has that function. NPTL needs thread-local storage, so a uClibc without it has
 * LinuxThreads even if the program has not loaded it yet. */
static bool has_linuxthreads(void)
{
    return find_anywhere("pthread_kill_other_threads_np") ||
           (find_anywhere("__uClibc_main") && !find_anywhere("__tls_get_addr"));
}

static void tell_of_absence(enum absence absence)
{
    char *const *name = find_anywhere("program_invocation_name");
    pages_tell_of_program(0, PROGRAM_KEPT_OUT, absence,
                          name && *name && **name ? *name : "a program");
}

static bool start_program(void)
{
    if (!environment_read())
        return false;
    const bool knows_filters = sandbox_knows_filters();
    if (!area_attach())
        return false;
    if (!knows_filters) {
        tell_of_absence(ABSENCE_UNREAD_FILTER);
        preload_process.area = NULL;
        return false;
    }
    preload_process.classes = SHARED(preload_process.area->classes);
    bool has_cycles = CYCLES_KIND && preload_process.area->cycles == CYCLES_KIND;
    preload_process.clock =
        has_cycles && system_allows(CALL_COUNTER) ? RAW_CLOCK_CYCLES : RAW_CLOCK_MONOTONIC;
    system_find_clock();
    preload_process.has_linuxthreads = has_linuxthreads();
    locks_learn_layout();
    heap_start();
    checks_start();
    follow_forks();
    return true;
}

bool start_sees_recorder(void)
{
    return system_call(CALL_GETPGID, (long)area_address.recorder_pid, 0, 0) != -ESRCH;
}

static void learn_namespace(void)
{
    const char *recorders = preload_process.area->pid_namespace;
    char *own = preload_process.pid_namespace;
    memset(own, 0, AREA_NAMESPACE_SIZE);
    if (!*recorders)
        return;
    if (system_read_link(-1, "/proc/self/ns/pid", own, AREA_NAMESPACE_SIZE - 1) > 0)
        preload_process.in_namespace = strncmp(own, recorders, AREA_NAMESPACE_SIZE) != 0;
    else
        preload_process.in_namespace = !start_sees_recorder();
}

static void start(void)
{
    bool is_child = preload_process.area != NULL;
    if (!environ && !is_child)
        return; /* libc is not ready */
    if ((is_child && preload_own_thread() && preload_own_thread()->busy) ||
        !shared_replace(&preload_switch.classes, 0, PRELOAD_STARTED))
        return;
    if ((!is_child && !start_program()) || !SHARED(preload_process.area->classes))
        return;
    learn_namespace();
    if (!sandbox_leaves_clock()) {
        tell_of_absence(ABSENCE_FORBIDDEN);
        return;
    }
    preload_process.own_epoch++;
    struct preload_thread *thread =
        threads_adopt_caller(PAGE_NEW_IMAGE | (is_child ? PAGE_FORKED : 0));
    if (!thread)
        return;
    if (!is_child)
        thread->stack_top = (uintptr_t)environ - MAIN_STACK_SLACK;
    modules_note_objects(thread);
    shared_publish(&preload_switch.classes, preload_process.area->classes | PRELOAD_STARTED);
    preload_leave(thread);
}

struct preload_thread *preload_enter_slowly(unsigned classes)
{
    if (!SHARED(preload_switch.classes))
        start();
    if (!(shared_read(&preload_switch.classes) & classes))
        return NULL;
    return preload_own_thread() ? preload_enter(classes) : threads_adopt_caller(0);
}

/* Makes a function save the registers that it must preserve. The compiler's own way would also save
 * those for floating point, which many boards lack. */
#if defined(__arm__)
#define SAVE_REGISTERS() __asm__ volatile("" ::: "r4", "r5", "r6", "r8", "r9", "r10")
#elif defined(__powerpc__)
#define SAVE_REGISTERS()                                                                         \
    __asm__ volatile("" ::                                                                       \
                         : "r14", "r15", "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", \
                           "r24", "r25", "r26", "r27", "r28", "r29")
#elif defined(__mips__)
#define SAVE_REGISTERS() \
    __asm__ volatile("" ::: "$16", "$17", "$18", "$19", "$20", "$21", "$22", "$23")
#else
#define SAVE_REGISTERS() __builtin_unwind_init()
#endif

/* The search for leaks starts at this frame, which has the registers of those that called exit().
 */
static __attribute__((noinline)) void end_with_program(void *unused)
{
    volatile uintptr_t lowest = (uintptr_t)unused;
    SAVE_REGISTERS();
    struct preload_thread *thread = preload_enter(EVENTS_OF_BLOCKS);
    if (thread) { /* an old kernel does not tell of a change */
        threads_put_name(thread);
        preload_leave(thread);
    }
    checks_exit();
    leaks_seek((uintptr_t)&lowest);
    lowest = 0;
}

/* Before the program can change its environment or close the descriptor. */
__attribute__((constructor)) static void start_with_program(void)
{
    preload_enter_slowly(0);
    environment_restore();
    if (preload_process.area)
        sandbox_allow_for_go();
    /* Being the first, it runs after the program's own handlers, and with glibc its destructors. */
    if (preload_process.classes & EVENTS_OF_BLOCKS)
        PRELOAD_REAL_NAMED(int (*)(void (*)(void *), void *, void *), "__cxa_atexit")
    (end_with_program, NULL, NULL);
}
