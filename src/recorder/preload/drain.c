/* Reading the shared area's pages.
 *
 * A page that fills between two drains goes out whole, as one BLOCK record, so a busy program costs
 * the recorder a copy. Any other is decoded here, so that its records are seen at once. */
#include "base/atomic.h"
#include "recorder/preload/area.h"
#include "recorder/stacks/mappings.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fresh_page {
    uint32_t age; /* how many pages have been taken since */
    uint32_t index;
};

static uint8_t known_clock(uint32_t clock)
{
    return clock == RAW_CLOCK_CYCLES ? RAW_CLOCK_CYCLES : RAW_CLOCK_MONOTONIC;
}

static void take_mapping(struct preload_area *area, int32_t pid, const struct event *record)
{
    struct moment when = {record->time_ns, record->clock};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)record->size, (const char *)record->data);
    mappings_add(area->recorder, pid, record->as.mapping.start, record->as.mapping.length,
                 record->as.mapping.offset, path, when);
}

static void take_record(struct preload_area *area, const struct page_state *state,
                        const struct event *record)
{
    if (record->kind == KIND_THREAD || record->kind == KIND_THREAD_START) {
        newcomers_take(&area->newcomers, area->recorder, record);
    } else if (record->kind == KIND_THREAD_EXIT) {
        newcomers_end(&area->newcomers, area->recorder, record->tid);
    } else if (record->kind == KIND_MAPPING) {
        take_mapping(area, state->pid, record);
    } else if (area->recorder->filter.shed & kind_class(record->kind)) {
        area->shed_classes |= kind_class(record->kind);
        area->shed_count++;
    } else if (block_may_hold(record->kind)) {
        recorder_emit(area->recorder, record);
    }
}

static void read_records(struct preload_area *area, struct page_state *state,
                         const struct page *page, bool is_whole)
{
    uint32_t used = shared_read(&page->used);
    if (used > PAGE_RECORDS_BYTES || used <= state->read_bytes)
        return;
    if (is_whole && !state->reader && !(SHARED(page->flags) & PAGE_WATCHED) &&
        !(area->recorder->filter.shed & EVENTS_PRELOADED)) {
        struct event record = event_make(KIND_BLOCK, page->time, CPU_NONE, state->tid);
        record.clock = state->clock;
        record.as.block.span_ticks = page->last_time - page->time;
        event_set_data(&record, page->as.records, used);
        recorder_emit(area->recorder, &record);
        return;
    }
    if (!state->reader) {
        state->reader = memory_new(1, sizeof *state->reader);
        block_reader_init(state->reader, state->tid, state->clock, page->time);
    }
    const uint8_t *at = page->as.records + state->read_bytes;
    struct event record;
    while (block_next(state->reader, &at, page->as.records + used, &record))
        take_record(area, state, &record);
    state->read_bytes = used;
}

/* Counts are not timed now, when the process may have become another program, but when it is known
 * to have had their locks and code. If that is long ago, the resolver moves them up. */
static void read_counts(struct preload_area *area, const struct page_state *state,
                        struct lock_counts *counts)
{
    for (unsigned slot = 0; slot < BLOCK_SLOTS; slot++) {
        struct lock_tally *tally = &counts->tallies[slot];
        /* In this order: the thread moves `reported` before it gives the slot to another lock. */
        uint32_t reported = shared_read(&tally->reported);
        uint32_t count = shared_read(&tally->count);
        if (count == reported)
            continue;
        struct event record =
            event_make(KIND_LOCK_COUNT, SHARED(counts->time), CPU_NONE, SHARED(counts->tid));
        record.clock = known_clock(SHARED(counts->clock));
        record.as.lock_count.lock = SHARED(tally->lock);
        record.as.lock_count.site = TALLY_SITE(SHARED(tally->use));
        record.as.lock_count.type = TALLY_TYPE(SHARED(tally->use));
        record.as.lock_count.count = count - reported;
        if (shared_replace(&tally->reported, reported, count))
            take_record(area, state, &record);
    }
}

static void free_page(struct preload_area *area, uint32_t index)
{
    free(area->states[index].reader);
    memset(&area->states[index], 0, sizeof area->states[index]);
    SHARED(area_page(area->shared, index)->sequence) = 0;
    shared_change_bits(&area->shared->taken[index / 32], 1U << index % 32, 0);
}

static void read_program(struct preload_area *area, const struct page_state *state,
                         const struct page *page)
{
    char path[sizeof page->as.program.path];
    uint32_t absence = SHARED(page->as.program.absence);
    snprintf(path, sizeof path, "%.*s", (int)sizeof path - 1, page->as.program.path);
    absences_take_news(&area->absences, state->pid, (enum program_news)page->as.program.news,
                       absence < ABSENCE_COUNT ? (enum absence)absence : ABSENCE_UNKNOWN, path);
}

/* Returns whether it has freed the page. */
static bool read_page(struct preload_area *area, uint32_t index)
{
    struct page *page = area_page(area->shared, index);
    struct page_state *state = &area->states[index];
    uint32_t flags = shared_read(&page->flags);
    bool is_done = flags & PAGE_CLOSED || state->is_abandoned;
    if (state->is_new_image)
        absences_take_start(&area->absences, state->pid, flags & PAGE_FORKED);
    state->is_new_image = false;
    if (page->use == PAGE_RECORDS) {
        read_records(area, state, page, flags & PAGE_CLOSED);
        if (state->is_abandoned && !state->is_replaced)
            newcomers_end(&area->newcomers, area->recorder, SHARED(page->last_tid));
    } else if (page->use == PAGE_COUNTS) {
        for (unsigned i = 0; i < COUNTS_IN_PAGE; i++)
            read_counts(area, state, &page->as.counts[i]);
    } else if (page->use == PAGE_PROGRAM) {
        read_program(area, state, page);
    } else if (!is_done && !SHARED(page->used)) {
        preload_area_answer(page);
        area->asked_ns = area->recorder->now_ns;
    }
    if (is_done)
        free_page(area, index);
    return is_done;
}

/* exec leaves the process's pages open, though its pid lives on. `firsts` has, by pid, the state of
 * the first page of its latest program. */
static void abandon_earlier_pages(struct preload_area *area, const struct idmap *firsts)
{
    for (uint32_t index = 0; firsts->count && index < area->pages_ever_used; index++) {
        struct page_state *state = &area->states[index];
        const struct page_state *first =
            state->sequence ? idmap_get(firsts, (uint32_t)state->pid) : NULL;
        if (first && (int32_t)(first->sequence - state->sequence) > 0)
            state->is_abandoned = state->is_replaced = true;
    }
}

static void note_page(struct preload_area *area, uint32_t index, uint32_t sequence,
                      struct idmap *firsts)
{
    const struct page *page = area_page(area->shared, index);
    struct page_state *state = &area->states[index];
    state->sequence = sequence;
    state->tid = page->tid;
    state->pid = page->pid;
    state->clock = known_clock(page->clock);
    state->is_new_image = page->flags & PAGE_NEW_IMAGE;
    area->unswept_pages += !(page->flags & PAGE_CLOSED);
    if (index >= area->pages_ever_used)
        area->pages_ever_used = index + 1;
    const struct page_state *other = idmap_get(firsts, (uint32_t)state->pid);
    if (state->is_new_image && (!other || (int32_t)(sequence - other->sequence) > 0))
        idmap_put(firsts, (uint32_t)state->pid, state);
}

/* Notes the pages that are newly in use, up to `last_sequence`: all of their threads' earlier pages
 * are then noted too. Returns how many have been noted, now or before. */
static uint32_t find_new_pages(struct preload_area *area, uint32_t last_sequence)
{
    struct idmap firsts = {0};
    uint32_t noted = 0;
    for (uint32_t word = 0; word < area->page_count / 32; word++) {
        for (uint32_t bits = SHARED(area->shared->taken[word]); bits; bits &= bits - 1) {
            uint32_t index = word * 32 + (uint32_t)__builtin_ctz(bits);
            uint32_t sequence = area->states[index].sequence
                                    ? 0
                                    : shared_read(&area_page(area->shared, index)->sequence);
            if (sequence && (int32_t)(last_sequence - sequence) >= 0)
                note_page(area, index, sequence, &firsts);
            noted += area->states[index].sequence != 0;
        }
    }
    abandon_earlier_pages(area, &firsts);
    idmap_free(&firsts, NULL);
    return noted;
}

/* `*living_pid` is the last that was found alive, since a process's pages tend to be together. */
static bool has_news(struct page_state *state, const struct page *page, unsigned tasks,
                     int32_t *living_pid)
{
    if (SHARED(page->flags) & PAGE_CLOSED || state->is_abandoned || state->is_new_image)
        return true;
    if (tasks & DRAIN_DEAD && state->pid > 0 && state->pid != *living_pid) {
        if ((state->is_abandoned = kill(state->pid, 0) != 0 && errno == ESRCH))
            return true;
        *living_pid = state->pid;
    }
    if (page->use == PAGE_COUNTS)
        return tasks & DRAIN_COUNTS;
    return page->use == PAGE_RECORDS ? SHARED(page->used) != state->read_bytes : !page->used;
}

static int oldest_first(const void *one, const void *other)
{
    uint32_t a = ((const struct fresh_page *)one)->age;
    uint32_t b = ((const struct fresh_page *)other)->age;
    return (a < b) - (a > b);
}

static void report_loss(struct preload_area *area, uint64_t now_ns)
{
    const struct moment now = {now_ns, RAW_CLOCK_MONOTONIC};
    uint32_t lost = shared_read(&area->shared->lost) - area->lost;
    unsigned classes = area->shed_classes | (lost ? SHARED(area->shared->lost_classes) : 0);
    if (lost || area->shed_count)
        recorder_emit_loss(area->recorder, CPU_NONE, classes & EVENTS_PRELOADED,
                           lost + area->shed_count, now, now_ns - area->drained_ns);
    area->lost += lost;
    area->shed_count = area->shed_classes = 0;
}

uint32_t preload_area_drain(struct preload_area *area, unsigned tasks, uint64_t now_ns)
{
    newcomers_settle(&area->newcomers, area->recorder);
    uint32_t last_sequence = shared_read(&area->shared->sequence);
    uint32_t noted = find_new_pages(area, last_sequence);
    uint32_t freed = 0;
    int32_t living_pid = 0;
    if (tasks & DRAIN_DEAD)
        area->unswept_pages = 0;
    area->fresh.size = 0;
    for (uint32_t index = 0; index < area->pages_ever_used; index++) {
        struct page_state *state = &area->states[index];
        struct fresh_page fresh = {last_sequence - state->sequence, index};
        if (state->sequence && has_news(state, area_page(area->shared, index), tasks, &living_pid))
            buffer_append(&area->fresh, &fresh, sizeof fresh);
    }
    struct fresh_page *pages = (struct fresh_page *)area->fresh.bytes;
    size_t count = area->fresh.size / sizeof *pages;
    if (count) {
        qsort(pages, count, sizeof *pages, oldest_first);
        preload_area_sync(area);
    }
    for (size_t i = 0; i < count; i++)
        freed += read_page(area, pages[i].index);
    SHARED(area->shared->page_limit) = area->buffer_pages + noted - freed;
    if (SHARED(area->shared->shortage))
        SHARED(area->shared->shortage) = SHORTAGE_NONE;
    absences_settle(&area->absences, now_ns, false);
    report_loss(area, now_ns);
    area->drained_ns = now_ns;
    return freed;
}
