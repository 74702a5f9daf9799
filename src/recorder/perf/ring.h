/* A set of perf events that write to one ring on each CPU, read back in time order.
 * It works down to the ABI of Linux 2.6.31, where a set can have only one event. */
#ifndef STINT_RECORDER_PERF_RING_H
#define STINT_RECORDER_PERF_RING_H

#include "base/cursor.h"
#include "recorder/recorder.h"

#include <linux/perf_event.h>

#define PERF_EVERY_THREAD (-1)

struct perf_ring {
    int fd; /* -1 until an event is open on this CPU */
    volatile struct perf_event_mmap_page *page;
    const uint8_t *data;
    size_t size; /* a power of two */
    uint64_t tail, head;
    uint64_t next_time; /* of the record at `tail` */
    uint64_t last_time; /* of the one before */
    bool overflowed;    /* it was full, and nothing has come since to say how much was lost */
    uint64_t missed;    /* records lost before the next one that has a time */
    uint64_t first_id;  /* of the first event, in a set for every thread */
    bool has_spoken;    /* a record has come since hotplug.c last looked */
    uint64_t known_ns;  /* until when its CPU was recorded, or offline, for certain */
};

struct perf_set {
    struct recorder *recorder;
    const struct source *source;
    struct perf_ring *rings; /* by CPU */
    size_t ring_bytes;
    unsigned classes; /* what a lost record counts as; 0 if it is no loss */
    struct open_event {
        int fd, cpu;
    } * events;
    size_t event_count;
    bool is_enabled;
    struct perf_hotplug *hotplug; /* NULL unless it is for every thread, on several CPUs */
    uint64_t sample_type;
    size_t largest_record;
    bool old_clock;  /* the kernel cannot time records by CLOCK_MONOTONIC (before Linux 4.1) */
    bool no_trailer; /* nor add the time to those that are not samples (before 2.6.38) */
    struct perf_set *sync; /* takes the samples that compare the old clock with ours */
    uint64_t quickest_sync_ns;
    uint8_t *whole; /* a record that wraps round the end of its ring */
};

struct perf_record {
    unsigned type, misc;
    int cpu;
    struct moment when;
    struct cursor body; /* all that follows the header */
};

/* `source` is stepped when a ring is half full. `ring_bytes` gives way to --buffer, and to the
 * limit on locked memory. */
void perf_set_init(struct perf_set *set, struct recorder *recorder, const struct source *source,
                   size_t ring_bytes, unsigned classes);

/* An event with its type and config set, disabled, that has a time in each sample. */
struct perf_event_attr perf_attr(uint32_t type, uint64_t config, uint64_t sample_type);

/* Opens the event on every CPU, for one thread or PERF_EVERY_THREAD; false with errno. CPUs that
 * come online later get it too. All events of a set must have the same `sample_type`, and be all
 * for threads or all for every thread. `filter` is for a trace event, or NULL. */
bool perf_set_add(struct perf_set *set, const struct perf_event_attr *attr, int32_t tid,
                  const char *filter);
/* Likewise for each thread of the named program, and those that they go on to create. */
bool perf_set_add_program(struct perf_set *set, const struct perf_event_attr *attr,
                          const char *filter);

void perf_set_enable(struct perf_set *set, bool enabled);

/* What an event for every thread says of itself. */
struct perf_reading {
    uint64_t count, enabled_ns, id;
};
struct perf_reading perf_read(int fd);

/* Passes on the records that have arrived. It emits the LOSS and CLOCK_SYNC records itself. */
void perf_set_drain(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                    void *context);

/* Ends a trial before the recording: disables the events and passes on their records, and emits
 * nothing. */
void perf_set_try(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                  void *context);

/* The last drain. It disables the events, and reports what a full ring has not been able to. */
void perf_set_stop(struct perf_set *set, void (*take)(void *context, struct perf_record *record),
                   void *context);

/* Closes the events, after which others can be added. */
void perf_set_close(struct perf_set *set);

/* Says why an event was refused, from errno, and what would allow it. */
bool perf_explain_refusal(struct error *error);

#endif
