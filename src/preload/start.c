/* Starting in a program, and again in a forked child.
 *
 * The first interposed call does it, since that can come before any constructor. */
#include "preload/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#define ADVICE_WIPE_ON_FORK 18 /* Linux 4.14 */
/* Between the environment and main()'s frame lie the arguments and libc's start-up code. */
#define MAIN_STACK_SLACK 1024

extern char **environ;

union preload_switch preload_switch __attribute__((aligned(4096)));
struct preload_process preload_process;

static int32_t recorder_pid;

/* Not getenv(), which a shell replaces with its own. */
const char *preload_variable(const char *name)
{
    size_t length = strlen(name);
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, name, length) == 0 && (*each)[length] == '=')
            return *each + length + 1;
    return "";
}

uint64_t preload_read_number(const char **at)
{
    uint64_t number = 0;
    for (; **at >= '0' && **at <= '9'; ++*at)
        number = number * 10 + (uint64_t)(**at - '0');
    *at += **at == ':';
    return number;
}

/* Writes backwards from `end`, and returns the start. */
static char *prepend(char *end, const char *text, uint32_t number)
{
    do
        *--end = (char)('0' + number % 10);
    while (number /= 10);
    for (size_t left = strlen(text); left > 0;)
        *--end = text[--left];
    return end;
}

/* For a program whose parent closed the descriptor. */
static struct area *map_area_through_proc(uint32_t recorders_fd, uint32_t cookie)
{
    char room[32] = "";
    char *path = prepend(prepend(&room[sizeof room - 1], "/fd/", recorders_fd), "/proc/",
                         (uint32_t)recorder_pid);
    long fd = preload_syscall(SYS_openat, AT_FDCWD, (long)path, O_RDWR | O_NOCTTY | O_NONBLOCK, 0);
    if (fd < 0)
        return NULL;
    struct area *area = pages_map_area((int)fd, cookie);
    preload_syscall(SYS_close, fd, 0, 0, 0);
    return area;
}

/* Handlers that were registered before ours run while the thread is busy, on both sides of the
 * fork, so nothing in the child can write to the parent's pages. */
static void before_fork(void)
{
    if (preload_self)
        preload_self->busy++;
}

static void after_fork(void)
{
    if (preload_self && preload_self->busy)
        preload_self->busy--;
}

static void after_fork_in_child(void)
{
    preload_switch.classes = 0;
    after_fork();
}

static void follow_forks(void)
{
    typedef void (*handler)(void);
    int (*at_fork)(handler, handler, handler, void *) = preload_find("__register_atfork");
    int (*page_size)(void) = preload_find("getpagesize");
    if (!at_fork)
        at_fork = preload_find("pthread_atfork");
    if (at_fork)
        at_fork(before_fork, after_fork, after_fork_in_child, NULL);
    /* This also covers clone() and _Fork(), which run no handlers. */
    if (page_size && page_size() == sizeof preload_switch)
        preload_syscall(SYS_madvise, (long)&preload_switch, sizeof preload_switch,
                        ADVICE_WIPE_ON_FORK, 0);
}

static bool start_program(void)
{
    const char *at = preload_variable(AREA_VARIABLE);
    uint32_t fd = (uint32_t)preload_read_number(&at);
    recorder_pid = (int32_t)preload_read_number(&at);
    uint32_t cookie = (uint32_t)preload_read_number(&at);
    if (!cookie || *at)
        return false;
    struct area *area = pages_map_area((int)fd, cookie);
    if (!area && !(area = map_area_through_proc(fd, cookie)))
        return false;
    preload_process.area = area;
    preload_process.clock =
        CYCLES_KIND && area->cycles == CYCLES_KIND ? RAW_CLOCK_CYCLES : RAW_CLOCK_MONOTONIC;
    system_find_clock();
    locks_learn_layout();
    follow_forks();
    return true;
}

bool start_sees_recorder(void)
{
    return preload_syscall(SYS_getpgid, recorder_pid, 0, 0, 0) != -ESRCH;
}

static void learn_namespace(void)
{
    const char *recorders = preload_process.area->pid_namespace;
    char *own = preload_process.pid_namespace;
    memset(own, 0, AREA_NAMESPACE_SIZE);
    if (!*recorders)
        return;
    if (preload_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/ns/pid", (long)own,
                        AREA_NAMESPACE_SIZE - 1) > 0)
        preload_process.in_namespace = strncmp(own, recorders, AREA_NAMESPACE_SIZE) != 0;
    else
        preload_process.in_namespace = !start_sees_recorder();
}

static void start(void)
{
    bool is_child = preload_process.area != NULL;
    if (!environ && !is_child)
        return; /* libc is not ready */
    if ((is_child && preload_self && preload_self->busy) ||
        !shared_replace(&preload_switch.classes, 0, PRELOAD_STARTED))
        return;
    if ((!is_child && !start_program()) || !SHARED(preload_process.area->classes))
        return;
    learn_namespace();
    preload_process.own_epoch++;
    struct preload_thread *thread = threads_adopt_caller(true);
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
    return preload_self ? preload_enter(classes) : threads_adopt_caller(false);
}

/* Before the program can change its environment or close the descriptor. */
__attribute__((constructor)) static void start_with_program(void)
{
    preload_enter_slowly(0);
}
