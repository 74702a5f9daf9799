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

/* The numbers in AREA_VARIABLE. */
enum {
    ITEM_FD,
    ITEM_PID,
    ITEM_COOKIE,
    ITEM_COUNT
};

struct item {
    const char *text;
    size_t length;
    uint32_t number;
};

static int32_t recorder_pid;

/* Not getenv(), which a shell replaces with its own. */
static bool read_variable(struct item *items)
{
    static const char prefix[] = AREA_VARIABLE "=";
    const char *at = NULL;
    for (char **each = environ; *each && !at; each++)
        if (strncmp(*each, prefix, sizeof prefix - 1) == 0)
            at = *each + sizeof prefix - 1;
    for (int i = 0; at && i < ITEM_COUNT; i++) {
        struct item item = {at, 0, 0};
        for (; *at >= '0' && *at <= '9' && item.length < 10; at++, item.length++)
            item.number = item.number * 10 + (uint32_t)(*at - '0');
        items[i] = item;
        if (*at++ != (i + 1 < ITEM_COUNT ? ':' : '\0'))
            return false;
    }
    return at != NULL;
}

static char *append(char *to, const char *text, size_t length)
{
    return (char *)memcpy(to, text, length) + length;
}

/* For a program whose parent closed the descriptor. */
static struct area *map_area_through_proc(const struct item *items)
{
    char path[48];
    char *at = append(path, "/proc/", 6);
    at = append(at, items[ITEM_PID].text, items[ITEM_PID].length);
    at = append(at, "/fd/", 4);
    *append(at, items[ITEM_FD].text, items[ITEM_FD].length) = '\0';
    long fd = preload_syscall(SYS_openat, AT_FDCWD, (long)path, O_RDWR | O_NOCTTY | O_NONBLOCK, 0);
    if (fd < 0)
        return NULL;
    struct area *area = pages_map_area((int)fd, items[ITEM_COOKIE].number);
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
    struct item items[ITEM_COUNT];
    if (!read_variable(items))
        return false;
    struct area *area = pages_map_area((int)items[ITEM_FD].number, items[ITEM_COOKIE].number);
    if (!area && !(area = map_area_through_proc(items)))
        return false;
    recorder_pid = (int32_t)items[ITEM_PID].number;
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
