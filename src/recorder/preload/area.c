/* Making the shared area. drain.c reads it. */
#include "recorder/preload/area.h"

#include "base/atomic.h"
#include "base/cycles.h"
#include "base/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#define MB ((uint64_t)1 << 20)
#define LEAST_PAGES 32
#define MOST_THREAD_LISTS 8
/* Out of the way of the descriptors that programs and shells pick by number. */
#define HIGH_DESCRIPTOR 500
#define MEMFD_ALLOW_SEALING 2
#define FCNTL_ADD_SEALS 1033
#define SEAL_SHRINK 2

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t memory_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* For the full pages that wait for the recorder. Only the pages in use take memory, but a 32-bit
 * program has few addresses to spare. */
static uint64_t buffer_bytes(const struct recorder *recorder, const struct preload_library *library)
{
    if (recorder->settings->buffer_kb)
        return (uint64_t)recorder->settings->buffer_kb * 1024;
    return least(memory_bytes() / 16, library->is_32_bit ? 32 * MB : 128 * MB);
}

/* Beside the buffer, there is room for the open pages of as many threads as are likely to fit in
 * the machine. */
static uint64_t file_bytes(uint64_t buffer, const struct preload_library *library)
{
    struct rlimit limit;
    uint64_t bytes = buffer + least(memory_bytes() / 4, library->is_32_bit ? 32 * MB : 128 * MB);
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        bytes = least(bytes, limit.rlim_cur / 2);
    return bytes;
}

static uint32_t pages_in(uint64_t bytes)
{
    uint32_t pages = (uint32_t)least(bytes / AREA_PAGE_BYTES, AREA_MOST_PAGES) / 32 * 32;
    return pages ? pages : LEAST_PAGES;
}

/* A file without a name. A full file system would kill the program with SIGBUS, so `*bytes` is cut
 * to half of what is free there. */
static int open_nameless(uint64_t *bytes)
{
    static const char *const folders[] = {"/dev/shm", "/tmp", "/run", "/var/run", "/var/tmp", "."};
    int fd = (int)syscall(SYS_memfd_create, "stint", MEMFD_ALLOW_SEALING); /* Linux 3.17 */
    for (size_t i = 0; fd < 0 && i < COUNT_OF(folders); i++) {
        char path[64];
        struct statvfs space;
        snprintf(path, sizeof path, "%s/stint-XXXXXX", folders[i]);
        if (statvfs(folders[i], &space) != 0)
            continue;
        uint64_t room = space.f_blocks ? (uint64_t)space.f_bavail * space.f_frsize / 2 : *bytes;
        if (room >= least(*bytes, MB / 2) && (fd = mkstemp(path)) >= 0) {
            unlink(path);
            *bytes = least(*bytes, room);
        }
    }
    return fd;
}

static int move_high(int fd)
{
    int high = fcntl(fd, F_DUPFD, HIGH_DESCRIPTOR);
    if (high < 0)
        return fd;
    close(fd);
    return high;
}

/* 0 before Linux 3.17. Unlike a descriptor of /proc itself, this is no way out of a sandbox. */
static int open_thread_link(void)
{
    int fd = open("/proc/thread-self", O_PATH | O_NOFOLLOW);
    int high = fcntl(fd, F_DUPFD, HIGH_DESCRIPTOR);
    close(fd);
    return high < 0 ? 0 : high;
}

static bool has_steady_cycles(void)
{
#ifdef CYCLES_CLOCK_SOURCE
    char name[64];
    if (file_read_text("/sys/devices/system/clocksource/clocksource0/current_clocksource", name,
                       sizeof name) > 0 &&
        strcmp(name, CYCLES_CLOCK_SOURCE "\n") == 0)
        return true;
#endif
    return false;
}

static void fill_header(struct preload_area *area, struct program *program)
{
    struct area *shared = area->shared;
    char value[64];
    char status[AREA_STATUS_SIZE] = "";
    shared->cookie = (uint32_t)clock_now_ns() | 1;
    shared->version = AREA_VERSION;
    shared->page_count = area->page_count;
    shared->cycles = area->has_cycles ? CYCLES_KIND : 0;
    shared->classes = area->recorder->settings->classes & EVENTS_PRELOADED;
    shared->page_limit = area->buffer_pages;
    shared->call_depth = area->recorder->settings->call_depth;
    shared->call_least_ns = area->recorder->settings->call_least_ns;
    shared->plan_bytes = (uint32_t)area->plan.size;
    shared->plan_offset = (uint32_t)(area->bytes - area->plan.size);
    area->shared_plan = (char *)shared + shared->plan_offset;
    if (area->plan.size)
        memcpy(area->shared_plan, area->plan.bytes, area->plan.size);
    const struct record_settings *settings = area->recorder->settings;
    snprintf(shared->cache, sizeof shared->cache, "%s", settings->cache ? settings->cache : "");
    shared->check_memory_mb =
        settings->check_memory_mb ? settings->check_memory_mb : (uint32_t)(memory_bytes() / MB) / 3;
    if (readlink("/proc/self/ns/pid", shared->pid_namespace, AREA_NAMESPACE_SIZE - 1) < 0)
        shared->pid_namespace[0] = '\0';
    shared->thread_link = (uint32_t)(area->thread_link = open_thread_link());
    file_read_text("/proc/self/status", status, sizeof status);
    snprintf(value, sizeof value, "%d:%d:%u:%u", area->fd, (int)area->recorder->own_pid,
             (unsigned)shared->cookie, (unsigned)area_filter_mark(status));
    program_setenv(program, AREA_VARIABLE, value);
}

bool preload_area_create(struct preload_area *area, struct recorder *recorder,
                         struct program *program, const struct preload_library *library,
                         struct error *error)
{
    const uint64_t buffer = buffer_bytes(recorder, library);
    uint64_t bytes = file_bytes(buffer, library);
    int fd = open_nameless(&bytes);
    if (fd < 0)
        return error_set(error, "no room in /dev/shm, /tmp or here for the program's buffers");
    memset(area, 0, sizeof *area);
    area->recorder = area->absences.recorder = recorder;
    area->fd = move_high(fd);
    area->page_count = pages_in(bytes);
    area->buffer_pages = pages_in(least(buffer, bytes));
    area->bytes = AREA_HEADER_BYTES + (size_t)area->page_count * AREA_PAGE_BYTES;
    plan_make(recorder->settings, &area->plan, error);
    area->bytes += area->plan.size;
    if (ftruncate(area->fd, (off_t)area->bytes) != 0 ||
        (area->shared = mmap(NULL, area->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, area->fd, 0)) ==
            MAP_FAILED) {
        error_set_errno(error, "cannot make the program's buffers");
        close(area->fd);
        buffer_free(&area->plan);
        return false;
    }
    fcntl(area->fd, FCNTL_ADD_SEALS, SEAL_SHRINK);
    area->has_cycles = has_steady_cycles();
    area->states = memory_new(area->page_count, sizeof *area->states);
    fill_header(area, program);
    return true;
}

void preload_area_free(struct preload_area *area)
{
    shared_publish(&area->shared->classes, 0);
    munmap(area->shared, area->bytes);
    close(area->fd);
    if (area->thread_link)
        close(area->thread_link);
    for (uint32_t i = 0; i < area->page_count; i++)
        free(area->states[i].reader);
    free(area->states);
    buffer_free(&area->fresh);
    buffer_free(&area->plan);
    newcomers_free(&area->newcomers);
    absences_free(&area->absences);
}

static uint64_t rate_hz(uint64_t ticks, uint64_t elapsed_ns)
{
    for (; ticks > UINT64_MAX / NS_PER_S; elapsed_ns /= 2)
        ticks /= 2;
    return elapsed_ns ? ticks * NS_PER_S / elapsed_ns : 0;
}

void preload_area_sync(struct preload_area *area)
{
    uint64_t ticks = 0;
    uint64_t time_ns = 0;
    uint64_t best_spread = UINT64_MAX;
    if (!area->has_cycles)
        return;
    /* The tightest of a few, since any one may be interrupted. */
    for (int i = 0; i < 4; i++) {
        uint64_t before = cycles_now();
        uint64_t now_ns = clock_now_ns();
        uint64_t spread = cycles_now() - before;
        if (spread < best_spread) {
            best_spread = spread;
            ticks = before + spread / 2;
            time_ns = now_ns;
        }
    }
    if (!area->first_sync_ns) {
        area->first_sync_ns = time_ns;
        area->first_sync_ticks = ticks;
    }
    recorder_emit_sync(area->recorder, RAW_CLOCK_CYCLES, ticks,
                       rate_hz(ticks - area->first_sync_ticks, time_ns - area->first_sync_ns),
                       time_ns);
}

struct inquiry {
    struct page *page;
    char pid_namespace[AREA_NAMESPACE_SIZE];
    int32_t pid;
};

/* What a thread calls itself: the last of its "NSpid" line (Linux 4.1). 0 in our own namespace. */
static int32_t innermost_id(int32_t pid, int32_t tid)
{
    char path[64];
    char text[2048];
    snprintf(path, sizeof path, "/proc/%d/task/%d/status", (int)pid, (int)tid);
    char *at = file_read_text(path, text, sizeof text) > 0 ? strstr(text, "\nNSpid:") : NULL;
    long id = 0;
    if (at && strtol(at + strlen("\nNSpid:"), &at, 10))
        while (*at == '\t')
            id = strtol(at, &at, 10);
    return (int32_t)id;
}

static void inquire_of_thread(void *context, int32_t tid)
{
    struct inquiry *inquiry = context;
    struct page *page = inquiry->page;
    if (!page->tid && innermost_id(inquiry->pid, tid) == page->as.question.tid) {
        page->tid = tid;
        page->pid = inquiry->pid;
    }
}

static void inquire_of_process(void *context, int32_t pid)
{
    struct inquiry *inquiry = context;
    char path[64];
    char name[AREA_NAMESPACE_SIZE] = "";
    snprintf(path, sizeof path, "/proc/%d/ns/pid", (int)pid);
    if (inquiry->page->tid || readlink(path, name, sizeof name - 1) < 0 ||
        (*inquiry->pid_namespace && strcmp(name, inquiry->pid_namespace) != 0) ||
        innermost_id(pid, pid) != inquiry->page->as.question.pid)
        return;
    inquiry->pid = pid;
    /* The thread is waiting, so a list without it was cut short. */
    for (int lists = 0; lists < MOST_THREAD_LISTS && !inquiry->page->tid; lists++)
        proc_each(pid, inquire_of_thread, inquiry);
}

void preload_area_answer(struct page *page)
{
    struct inquiry inquiry = {page, "", 0};
    memcpy(inquiry.pid_namespace, page->as.question.pid_namespace, AREA_NAMESPACE_SIZE - 1);
    page->tid = 0;
    proc_each(0, inquire_of_process, &inquiry);
    shared_publish(&page->used, 1);
}
