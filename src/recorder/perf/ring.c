#include "recorder/perf/ring.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/file.h"
#include "recorder/perf/hotplug.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    RECORD_MOST_BYTES = 64 * 1024,
    WORD = 8,
    /* Of a fork or exit record, after its four ids. */
    TASK_TIME_AT = 24,
};

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

void perf_set_init(struct perf_set *set, struct recorder *recorder, const struct source *source,
                   size_t ring_bytes, unsigned classes)
{
    /* A small board cannot spare what suits a server. */
    uint64_t affordable =
        (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes() / 64 / (unsigned)recorder->cpus;
    if (ring_bytes > affordable)
        ring_bytes = (size_t)affordable;
    if (recorder->settings->buffer_kb)
        ring_bytes = (size_t)recorder->settings->buffer_kb * 1024;
    memset(set, 0, sizeof *set);
    set->recorder = recorder;
    set->source = source;
    set->classes = classes;
    set->largest_record = 128;
    for (set->ring_bytes = page_bytes(); set->ring_bytes * 2 <= ring_bytes;)
        set->ring_bytes *= 2;
}

struct perf_event_attr perf_attr(uint32_t type, uint64_t config, uint64_t sample_type)
{
    struct perf_event_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.size = sizeof attr;
    attr.type = type;
    attr.config = config;
    attr.sample_period = 1;
    attr.sample_type = sample_type | PERF_SAMPLE_TIME;
    attr.disabled = 1;
    return attr;
}

static int open_as(struct perf_event_attr attr, int32_t tid, int cpu, bool old_clock,
                   bool no_trailer)
{
    attr.use_clockid = !old_clock;
    attr.clockid = old_clock ? 0 : CLOCK_MONOTONIC;
    attr.sample_id_all = !no_trailer;
    if (tid == PERF_EVERY_THREAD)
        attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_ID;
    int fd = (int)syscall(SYS_perf_event_open, &attr, tid, cpu, -1, 0);
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

/* The first event finds out how much the kernel can do, and the rest follow it. */
static int open_event(struct perf_set *set, const struct perf_event_attr *attr, int32_t tid,
                      int cpu)
{
    if (set->event_count)
        return open_as(*attr, tid, cpu, set->old_clock, set->no_trailer);
    int fd = -1;
    for (int age = 0; age < 3 && fd < 0 && (age == 0 || errno == EINVAL || errno == E2BIG); age++) {
        set->old_clock = age > 0;
        set->no_trailer = age > 1;
        fd = open_as(*attr, tid, cpu, set->old_clock, set->no_trailer);
    }
    return fd;
}

static bool map_ring(struct perf_set *set, struct perf_ring *ring, int fd)
{
    void *memory;
    /* An ordinary user may lock 516 KB for each CPU, over all sets, and then RLIMIT_MEMLOCK. */
    size_t share = geteuid() == 0 || set->ring_bytes < 1U << 20 ? set->ring_bytes : 1U << 20;
    for (ring->size = share;; ring->size /= 2) {
        memory = mmap(NULL, page_bytes() + ring->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (memory != MAP_FAILED)
            break;
        if (ring->size == page_bytes() || (errno != EPERM && errno != ENOMEM))
            return false;
    }
    ring->page = memory;
    ring->data = (const uint8_t *)memory + page_bytes();
    ring->fd = fd;
    ring->tail = ring->head = 0;
    if (set->source)
        recorder_watch(set->recorder, fd, set->source);
    return true;
}

bool perf_set_add_on_cpu(struct perf_set *set, const struct perf_event_attr *attr, int32_t tid,
                         int cpu, const char *filter)
{
    const struct open_event event = {open_event(set, attr, tid, cpu), cpu < 0 ? 0 : cpu};
    struct perf_ring *ring = &set->rings[event.cpu];
    if (event.fd < 0)
        return false;
    set->events = memory_resize(set->events, set->event_count + 1, sizeof event);
    set->events[set->event_count++] = event;
    set->sample_type = attr->sample_type;
    if (filter && ioctl(event.fd, PERF_EVENT_IOC_SET_FILTER, filter) != 0)
        return false;
    if (ring->fd >= 0)
        return ioctl(event.fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0;
    if (tid == PERF_EVERY_THREAD)
        ring->first_id = perf_read(event.fd).id;
    return map_ring(set, ring, event.fd);
}

static void make_rings(struct perf_set *set)
{
    if (set->rings)
        return;
    set->rings = memory_new((size_t)set->recorder->cpus, sizeof *set->rings);
    for (int cpu = 0; cpu < set->recorder->cpus; cpu++)
        set->rings[cpu].fd = -1;
}

bool perf_set_add(struct perf_set *set, const struct perf_event_attr *attr, int32_t tid,
                  const char *filter)
{
    const size_t count_before = set->event_count;
    make_rings(set);
    for (int cpu = 0; cpu < set->recorder->cpus; cpu++)
        if (!perf_set_add_on_cpu(set, attr, tid, cpu, filter) && errno != ENODEV /* offline */)
            return false;
    if (set->event_count == count_before)
        return false;
    if (tid == PERF_EVERY_THREAD)
        perf_hotplug_remember(set, attr, filter);
    return true;
}

bool perf_set_add_program(struct perf_set *set, const struct perf_event_attr *attr,
                          const char *filter)
{
    struct perf_event_attr inherited = *attr;
    const struct task *task;
    struct rlimit files;
    bool any = false;
    inherited.inherit = 1;
    /* It takes a descriptor for each thread and CPU. A command was forked before this. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    errno = ESRCH;
    IDMAP_EACH (&set->recorder->tasks, task) {
        if (!(task->flags & THREAD_TRACED))
            continue;
        if (perf_set_add(set, &inherited, task->tid, filter))
            any = true;
        else if (errno != ESRCH)
            return false;
    }
    return any;
}

void perf_set_enable(struct perf_set *set, bool enabled)
{
    set->is_enabled = enabled;
    for (size_t i = 0; i < set->event_count; i++)
        ioctl(set->events[i].fd, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

struct perf_reading perf_read(int fd)
{
    struct perf_reading reading;
    return read(fd, &reading, sizeof reading) == sizeof reading ? reading
                                                                : (struct perf_reading){0};
}

/* Records are multiples of eight bytes, so an aligned word never wraps. */
static const uint8_t *ring_at(const struct perf_ring *ring, uint64_t position)
{
    return ring->data + (position & (ring->size - 1));
}

static struct perf_event_header header_of_next(const struct perf_ring *ring)
{
    struct perf_event_header header;
    memcpy(&header, ring_at(ring, ring->tail), sizeof header);
    return header;
}

/* Where a record's time is, or 0 if it has none. */
static size_t time_offset(const struct perf_set *set, struct perf_event_header header)
{
    const uint64_t before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
    const uint64_t after =
        PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    if (header.type == PERF_RECORD_SAMPLE)
        return WORD * (1 + (size_t)__builtin_popcountll(set->sample_type & before));
    if (!set->no_trailer)
        return header.size - WORD * (1 + (size_t)__builtin_popcountll(set->sample_type & after));
    /* Forks and exits have a place for the time, which 2.6.32 to 2.6.37 fill. */
    bool of_task = header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT;
    return of_task && header.size > TASK_TIME_AT ? TASK_TIME_AT : 0;
}

static void peek_time(const struct perf_set *set, struct perf_ring *ring)
{
    size_t offset = ring->tail == ring->head ? 0 : time_offset(set, header_of_next(ring));
    uint64_t time = 0;
    if (offset)
        memcpy(&time, ring_at(ring, ring->tail + offset), sizeof time);
    if (time && !set->old_clock)
        time += set->recorder->kernel_clock_offset_ns;
    ring->next_time = time ? time : ring->last_time;
}

static void report_missed(struct perf_set *set, struct perf_ring *ring, struct moment end)
{
    uint64_t gap_ns =
        ring->last_time && end.time > ring->last_time ? end.time - ring->last_time : 0;
    if (set->classes)
        recorder_emit_loss(set->recorder, (int)(ring - set->rings), set->classes, ring->missed, end,
                           gap_ns);
    ring->missed = 0;
}

static void take_next(struct perf_set *set, struct perf_ring *ring,
                      void (*take)(void *context, struct perf_record *record), void *context)
{
    struct perf_event_header header = header_of_next(ring);
    const uint8_t *bytes = ring_at(ring, ring->tail);
    size_t to_end = ring->size - (size_t)(ring->tail & (ring->size - 1));
    if (header.size < sizeof header || header.size > ring->head - ring->tail) {
        ring->tail = ring->head;
        ring->missed++;
        return;
    }
    if (header.size > set->largest_record)
        set->largest_record = header.size;
    if (header.size > to_end) {
        set->whole = set->whole ? set->whole : memory_new(RECORD_MOST_BYTES, 1);
        memcpy(set->whole, bytes, to_end);
        memcpy(set->whole + to_end, ring_at(ring, 0), header.size - to_end);
        bytes = set->whole;
    }
    struct perf_record record = {
        header.type,
        header.misc,
        (int)(ring - set->rings),
        {ring->next_time, set->old_clock ? RAW_CLOCK_PERF : RAW_CLOCK_MONOTONIC},
        cursor_over(bytes + sizeof header, header.size - sizeof header, native_big_endian()),
    };
    if (!ring->next_time) {
        record.when.time = set->recorder->begin_ns;
        record.when.clock = RAW_CLOCK_MONOTONIC;
    }
    if (header.type == PERF_RECORD_LOST) {
        cursor_bytes(&record.body, WORD);
        ring->missed += cursor_uint(&record.body, WORD);
    } else {
        if (ring->missed && ring->next_time != ring->last_time)
            report_missed(set, ring, record.when);
        take(context, &record);
        ring->last_time = ring->next_time;
    }
    ring->tail += header.size;
    peek_time(set, ring);
}

static void read_heads(struct perf_set *set)
{
    for (struct perf_ring *ring = set->rings; ring < set->rings + set->recorder->cpus; ring++) {
        if (ring->fd < 0)
            continue;
        /* On 32-bit kernels the head wraps at 32 bits. */
        ring->head = ring->tail + (uint32_t)(ring->page->data_head - ring->tail);
        if (ring->head != ring->tail) {
            ring->overflowed = ring->size - (ring->head - ring->tail) <= set->largest_record;
            ring->has_spoken = true;
        }
        memory_fence();
        peek_time(set, ring);
    }
}

static void take_all(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                     void *context)
{
    struct perf_ring *const end = set->rings + set->recorder->cpus;
    for (;;) {
        struct perf_ring *first = NULL;
        uint64_t second_time = UINT64_MAX;
        for (struct perf_ring *ring = set->rings; ring < end; ring++) {
            if (ring->tail == ring->head)
                continue;
            if (!first || ring->next_time < first->next_time) {
                second_time = first ? first->next_time : second_time;
                first = ring;
            } else if (ring->next_time < second_time) {
                second_time = ring->next_time;
            }
        }
        if (!first)
            return;
        while (first->tail != first->head && first->next_time <= second_time)
            take_next(set, first, take, context);
        memory_fence();
        first->page->data_tail = first->tail;
    }
}

static void note_time(void *time, struct perf_record *record)
{
    *(uint64_t *)time = record->when.time;
}

/* The old clock cannot be read from outside the kernel, but it times a sample of our own page
 * fault, which we can cause between two readings of ours. */
static void sync_clocks(struct perf_set *set)
{
    if (!set->sync) {
        struct perf_event_attr faults = perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, 0);
        faults.exclude_kernel = 1;
        set->sync = memory_new(1, sizeof *set->sync);
        perf_set_init(set->sync, set->recorder, NULL, 0, 0);
        make_rings(set->sync);
        perf_set_add_on_cpu(set->sync, &faults, 0, -1, NULL);
    }
    volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t ticks = 0;
    if (page == MAP_FAILED)
        return;
    perf_set_enable(set->sync, true);
    uint64_t before_ns = clock_now_ns();
    *page = 1;
    uint64_t took_ns = clock_now_ns() - before_ns;
    perf_set_enable(set->sync, false);
    munmap((void *)page, 1);
    read_heads(set->sync);
    take_all(set->sync, note_time, &ticks);
    /* The sample is taken as the fault begins, long before the page has been cleared. */
    if (ticks && (!set->quickest_sync_ns || took_ns < 2 * set->quickest_sync_ns))
        recorder_emit_sync(set->recorder, RAW_CLOCK_PERF, ticks, NS_PER_S, before_ns + took_ns / 8);
    if (ticks && (!set->quickest_sync_ns || took_ns < set->quickest_sync_ns))
        set->quickest_sync_ns = took_ns;
}

void perf_set_drain(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                    void *context)
{
    if (!set->rings)
        return;
    read_heads(set);
    if (set->old_clock)
        sync_clocks(set);
    take_all(set, take, context);
    perf_hotplug_check(set, false);
}

void perf_set_try(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                  void *context)
{
    const unsigned classes = set->classes;
    perf_set_enable(set, false);
    set->classes = 0;
    read_heads(set);
    take_all(set, take, context);
    set->classes = classes;
}

void perf_set_stop(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                   void *context)
{
    const struct moment end = {set->recorder->now_ns, RAW_CLOCK_MONOTONIC};
    if (set->hotplug) {
        perf_set_drain(set, take, context);
        perf_hotplug_check(set, true);
    }
    perf_set_enable(set, false);
    perf_set_drain(set, take, context);
    for (int cpu = 0; set->rings && cpu < set->recorder->cpus; cpu++) {
        struct perf_ring *ring = &set->rings[cpu];
        if (set->old_clock) /* the gap's start is on the other clock; this is no later */
            ring->last_time = set->recorder->begin_ns;
        if (ring->missed || ring->overflowed)
            report_missed(set, ring, end);
    }
}

void perf_set_close_cpu(struct perf_set *set, int cpu)
{
    int cause = errno;
    struct perf_ring *ring = &set->rings[cpu];
    if (ring->fd >= 0) {
        recorder_unwatch(set->recorder, ring->fd);
        munmap((void *)ring->page, page_bytes() + ring->size);
        ring->fd = -1;
    }
    for (size_t i = set->event_count; i-- > 0;) {
        if (set->events[i].cpu == cpu) {
            close(set->events[i].fd);
            set->events[i] = set->events[--set->event_count];
        }
    }
    errno = cause;
}

void perf_set_close(struct perf_set *set)
{
    int cause = errno;
    for (int cpu = 0; set->rings && cpu < set->recorder->cpus; cpu++)
        perf_set_close_cpu(set, cpu);
    perf_hotplug_free(set);
    if (set->sync)
        perf_set_close(set->sync);
    free(set->sync);
    free(set->rings);
    free(set->events);
    free(set->whole);
    set->sync = NULL;
    set->rings = NULL;
    set->events = NULL;
    set->whole = NULL;
    errno = cause;
}

bool perf_explain_refusal(struct error *error)
{
    char level[16] = "?";
    if (errno == ENOSYS)
        return error_set(error, "the kernel has no perf events");
    if (errno != EACCES && errno != EPERM)
        return error_set_errno(error, "the kernel refuses the perf event");
    file_read_text("/proc/sys/kernel/perf_event_paranoid", level, sizeof level);
    return error_set(error, "perf events are not allowed (kernel.perf_event_paranoid is %.*s)",
                     (int)strcspn(level, "\n"), level);
}
