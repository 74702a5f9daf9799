#include "recorder/perf/hotplug.h"

#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define CHECK_PERIOD_NS (100 * NS_PER_MS)
/* A check interrupts each silent CPU, so it is rare for a set whose gaps lose no recorded event. */
#define RARE_CHECK_PERIOD_NS (10 * NS_PER_S)
#define LONGEST_JIFFY_NS (10 * NS_PER_MS)

struct perf_hotplug {
    struct remembered_event {
        struct perf_event_attr attr;
        char *filter;
    } * events;
    size_t event_count;
    int uevents; /* tells of a CPU at once, where the kernel has it; or -1 */
    uint64_t checked_ns;
};

static int listen_to_uevents(void)
{
    const struct sockaddr_nl from_kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&from_kernel, sizeof from_kernel) == 0)
        return fd;
    close(fd);
    return -1;
}

void perf_hotplug_remember(struct perf_set *set, const struct perf_event_attr *attr,
                           const char *filter)
{
    if (set->recorder->cpus == 1)
        return;
    if (!set->hotplug) {
        set->hotplug = memory_new(1, sizeof *set->hotplug);
        set->hotplug->uevents = listen_to_uevents();
        if (set->hotplug->uevents >= 0)
            recorder_watch(set->recorder, set->hotplug->uevents, set->source);
    }
    struct perf_hotplug *hotplug = set->hotplug;
    hotplug->events =
        memory_resize(hotplug->events, hotplug->event_count + 1, sizeof *hotplug->events);
    hotplug->events[hotplug->event_count++] =
        (struct remembered_event){*attr, filter ? memory_copy_text(filter) : NULL};
}

/* A message begins like "online@/devices/system/cpu/cpu1". */
static bool has_news_of_cpus(const struct perf_hotplug *hotplug)
{
    char start[64] = "";
    bool has_news = false;
    while (hotplug->uevents >= 0 && recv(hotplug->uevents, start, sizeof start - 1, 0) > 0)
        has_news = has_news || strstr(start, "@/devices/system/cpu/");
    return has_news;
}

/* The time for which an event has been enabled stands still once it has ended. So it does between
 * two jiffies, if the scheduler's clock counts those. */
static bool has_ended(const struct perf_ring *ring)
{
    const struct timespec jiffy = clock_timespec(LONGEST_JIFFY_NS + NS_PER_MS);
    uint64_t enabled_ns = perf_read(ring->fd).enabled_ns;
    if (perf_read(ring->fd).enabled_ns != enabled_ns)
        return false;
    nanosleep(&jiffy, NULL);
    return perf_read(ring->fd).enabled_ns == enabled_ns;
}

/* False if the CPU is offline, or refuses. */
static bool open_events(struct perf_set *set, int cpu)
{
    for (size_t i = 0; i < set->hotplug->event_count; i++) {
        const struct remembered_event *event = &set->hotplug->events[i];
        if (!perf_set_add_on_cpu(set, &event->attr, PERF_EVERY_THREAD, cpu, event->filter)) {
            perf_set_close_cpu(set, cpu);
            return false;
        }
    }
    perf_set_enable(set, true);
    return true;
}

static void check_cpu(struct perf_set *set, int cpu, bool is_suspect)
{
    struct recorder *recorder = set->recorder;
    struct perf_ring *ring = &set->rings[cpu];
    bool was_open = ring->fd >= 0;
    uint64_t known_ns = ring->known_ns > recorder->begin_ns ? ring->known_ns : recorder->begin_ns;
    if (was_open && ring->has_spoken && !is_suspect) {
        ring->has_spoken = false;
        ring->known_ns = set->hotplug->checked_ns;
        return;
    }
    if (was_open && !has_ended(ring)) {
        ring->known_ns = recorder->now_ns;
        return;
    }
    if (was_open && !set->old_clock && ring->last_time > known_ns)
        known_ns = ring->last_time;
    perf_set_close_cpu(set, cpu);
    bool is_offline = !open_events(set, cpu) && errno == ENODEV;
    const struct moment now = {ring->known_ns = clock_now_ns(), RAW_CLOCK_MONOTONIC};
    if (!set->classes || (is_offline && !was_open))
        return;
    recorder_emit_loss(recorder, cpu, set->classes, 0, now, now.time - known_ns);
    if (is_offline && set->classes & EVENTS_SWITCHES)
        recorder_emit_running(recorder, cpu, TID_IDLE, now);
    recorder_notice(recorder,
                    "CPU %d went offline or came online, and perf events miss the moments around "
                    "that",
                    cpu);
}

void perf_hotplug_check(struct perf_set *set, bool is_last)
{
    struct perf_hotplug *hotplug = set->hotplug;
    if (!hotplug)
        return;
    bool is_urgent = has_news_of_cpus(hotplug) || is_last;
    uint64_t period_ns = set->classes ? CHECK_PERIOD_NS : RARE_CHECK_PERIOD_NS;
    if (!set->is_enabled || (!is_urgent && set->recorder->now_ns - hotplug->checked_ns < period_ns))
        return;
    for (int cpu = 0; cpu < set->recorder->cpus; cpu++)
        check_cpu(set, cpu, is_urgent);
    hotplug->checked_ns = set->recorder->now_ns;
}

void perf_hotplug_free(struct perf_set *set)
{
    struct perf_hotplug *hotplug = set->hotplug;
    if (!hotplug)
        return;
    if (hotplug->uevents >= 0) {
        recorder_unwatch(set->recorder, hotplug->uevents);
        close(hotplug->uevents);
    }
    while (hotplug->event_count)
        free(hotplug->events[--hotplug->event_count].filter);
    free(hotplug->events);
    free(hotplug);
    set->hotplug = NULL;
}
